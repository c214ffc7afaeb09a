"""Readers of other data sets' formats. Each lists a source's images and says how to decode their labels."""
