"""A reader for each format of data. It lists a source's images, and says how to decode their labels."""
