"""StyleGAN2 and StyleGAN3, conditioned on rays, on the pose, or on nothing."""
