"""Validated, immutable configurations of networks, training, evaluation and inversion."""
