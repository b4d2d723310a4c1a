"""Export of generators to formats that other programs read."""
