"""Cameras, rigs and the generator interface, which all other packages share."""

from rayshift.core.camera import Camera
from rayshift.core.frame import Frame
from rayshift.core.generator import Generator, ModelCard, seeded_z
from rayshift.core.render_options import NoiseMode, RenderOptions
from rayshift.core.rig import Rig

__all__ = [
    "Camera",
    "Frame",
    "Generator",
    "ModelCard",
    "NoiseMode",
    "RenderOptions",
    "Rig",
    "seeded_z",
]
