"""Closed camera trajectories and latent interpolations for looping videos."""

import math
from typing import Literal

import torch
from torch import Tensor

from rayshift.core.camera import Camera
from rayshift.core.rig import Range, Rig

CameraMotion = Literal["orbit", "rotation", "elevation"]
AMPLITUDE_FRACTION = 0.7  # of the trained range, because quality is lowest at its limits


def build_trajectory(
    rig: Rig, motion: CameraMotion, frame_count: int, yaw: float, pitch: float
) -> Camera:
    """Build a closed camera trajectory inside the rig's trained range.

    Args:
        rig: Rig of the model.
        motion: "rotation" varies yaw, "elevation" varies pitch, and "orbit" varies both. On a
            360-degree rig, "rotation" and "orbit" both make one full turn at constant pitch.
        frame_count: Number of cameras.
        yaw: Yaw in degrees where `motion` keeps it constant, or the start of a full turn.
        pitch: Pitch in degrees where `motion` keeps it constant.
    """
    phase = torch.arange(frame_count) / frame_count
    sine, cosine = (2 * math.pi * phase).sin(), (2 * math.pi * phase).cos()
    if motion == "elevation":
        return rig.camera(yaw, _scale_to_range(sine, rig.pitch))
    if rig.is_360:
        return rig.camera(yaw + 360 * phase, pitch)
    pitches = _scale_to_range(cosine, rig.pitch) if motion == "orbit" else pitch
    return rig.camera(_scale_to_range(sine, rig.yaw), pitches)


def _scale_to_range(wave: Tensor, limits: Range) -> Tensor:
    """Map values in [-1, 1] to the central AMPLITUDE_FRACTION of `limits`."""
    low, high = limits
    return (low + high + AMPLITUDE_FRACTION * (high - low) * wave) / 2


def interpolate_latents(latents: Tensor, progress: float) -> Tensor:
    """Interpolate along a closed loop through keyframes, with smoothstep easing.

    Args:
        latents: Keyframes [K, *latent_shape].
        progress: Position on the loop, in [0, 1).

    Returns:
        One latent [1, *latent_shape].
    """
    index, fraction = divmod(progress * len(latents), 1)
    start, end = latents[int(index)], latents[(int(index) + 1) % len(latents)]
    return start.lerp(end, fraction * fraction * (3 - 2 * fraction))[None]
