"""Data sets of images and cameras: reading, validation, writing and batch loading."""
