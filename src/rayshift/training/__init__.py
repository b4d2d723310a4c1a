"""Adversarial training: objectives, the training loop and the run directory."""
