"""GAN inversion and head rotation in photos, for any generator."""
