"""A layer's maps over a set of images, and what turns maps into other maps."""
