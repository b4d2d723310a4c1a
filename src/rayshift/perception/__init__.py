"""Pretrained networks for image analysis: faces, hands, poses and perceptual features."""
