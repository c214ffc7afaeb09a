"""Naming units from plain photographs, with an image-text encoder."""
