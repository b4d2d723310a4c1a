"""Image, plot and video input and output."""
