"""Conversion of frames to images, and the errors for NVIDIA's keyword arguments."""

import io

import pytest
import torch
from PIL import Image

import rayshift
from rayshift import Frame, InvalidInputError


def test_frame_converts_to_pil_and_displays_as_png():
    frame = Frame(torch.linspace(-1, 1, 10).view(10, 1, 1, 1).expand(10, 3, 4, 4))
    images, grid = frame.to_pil_images(), frame.to_pil()
    assert [images[index].getpixel((0, 0)) for index in (0, 9)] == [(0, 0, 0), (255, 255, 255)]
    assert grid.size == (32, 8)
    assert grid.crop((0, 4, 4, 8)).tobytes() == images[8].tobytes()
    assert Frame(frame.rgb[:1]).to_pil().tobytes() == images[0].tobytes()
    assert Image.open(io.BytesIO(frame._repr_png_())).tobytes() == grid.tobytes()


def test_generator_names_replacement_of_nvidia_keywords():
    model = rayshift.create("raycond2-tiny")
    z, label = torch.zeros(1, model.z_dim), model.rig.camera().label
    with pytest.raises(InvalidInputError, match=r"use model.latent\(z, truncation=psi\)"):
        model(z, label, truncation_psi=0.7, noise_mode="const")
    with pytest.raises(InvalidInputError, match="truncation_psi= is an argument of NVIDIA's"):
        model.latent(z, truncation_psi=0.7)
    assert model.latent(z=z, truncation_cutoff=2).shape == (1, *model.latent_shape)
