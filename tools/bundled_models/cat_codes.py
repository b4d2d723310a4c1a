"""Align a data set of cats by their eyes, and compute their cameras and codes.

    python tools/bundled_models/cat_codes.py cats256.zip cats-coded.safetensors

A code describes the coat's colors, its edges and ResNet-18's features, in the aligned frame.
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from cat_landmarks import CHUNK_SIZE, extract_features, locate_landmarks
from coded_images import (
    RESOLUTION,
    SOURCE_RESOLUTION,
    CodedImages,
    compute_codes,
    compute_edge_strength,
    convert_to_ycc,
    make_grid,
    read_dataset,
    split_by_symmetry,
)
from torch import Tensor

EYE_DISTANCE = 0.51  # of a frontal cat in an aligned image, in half widths
EYE_LEVEL = 0.08
EYE_SHIFT = 0.003  # of the eyes in an aligned image, in half widths per degree of yaw
NOSE_DEPTH = 0.4  # in front of the eyes, in eye distances
PITCH_SHARE = 0.6  # of the nose's vertical offset; the rest is the length of the muzzle
MAX_ROLL = 25.0  # degrees
MAX_SCALE_CHANGE = 0.3
REPEAT_YAW = 14.0  # most cats are frontal, so each is repeated once per this many degrees
MAX_YAW_DISAGREEMENT = 25.0  # between the data set's yaw and the landmarks', in degrees
BACKGROUND_WEIGHT = 0.3


def compute_geometry(landmarks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Derive each image's alignment and angles from its landmarks [N, 3, 2].

    The angles are those of the nose about the eyes, relative to its median position.

    Returns:
        The similarity from aligned to source coordinates as a complex factor [N] and a complex
        offset [N], and the yaw and pitch [N, 2].
    """
    left, right, nose = torch.view_as_complex(landmarks.contiguous()).unbind(1)
    center, axis = (left + right) / 2, right - left
    relative_nose = (nose - center) / axis
    yaw = ((relative_nose.real.median() - relative_nose.real) / NOSE_DEPTH).atan()
    downward = relative_nose.imag * yaw.cos()
    pitch = PITCH_SHARE * ((downward - downward.median()) / NOSE_DEPTH).atan().rad2deg()
    factor, yaw = axis / (EYE_DISTANCE * yaw.cos()), yaw.rad2deg()
    aligned_center = torch.complex(-EYE_SHIFT * yaw, torch.full_like(yaw, EYE_LEVEL))
    return factor, center - factor * aligned_center, torch.stack([yaw, pitch], dim=1)


def align_maps(maps: Tensor, factor: Tensor, offset: Tensor, resolution: int) -> Tensor:
    """Resample maps [N, C, H, W] in the aligned frame, keeping their type."""
    grid, chunks = torch.view_as_complex(make_grid(resolution)), []
    splits = (values.split(CHUNK_SIZE) for values in (maps, factor, offset))
    for chunk, factors, offsets in zip(*splits, strict=True):
        coords = torch.view_as_real(factors[:, None, None] * grid + offsets[:, None, None])
        aligned = F.grid_sample(chunk.float(), coords, "bicubic", "reflection", align_corners=False)
        is_uint8 = maps.dtype == torch.uint8
        chunks.append((aligned.round().clamp(0, 255) if is_uint8 else aligned).to(maps.dtype))
    return torch.cat(chunks)


def compute_weights(resolution: int) -> Tensor:
    """Return the weight [R, R] of each pixel: most at the eyes and nose, least in the corners."""

    def compute_window(center_y: float, radius: float) -> Tensor:
        distances = (make_grid(resolution) - torch.tensor([0, center_y])).norm(dim=2)
        return (-((distances / radius) ** 4)).exp()

    head = compute_window(-0.05, 0.95)
    return BACKGROUND_WEIGHT + (1 - BACKGROUND_WEIGHT) * head + compute_window(0.22, 0.5)


def encode_cats(
    pixels: Tensor, labels: Tensor, stages: list[Tensor], landmarks: Tensor
) -> CodedImages:
    """Return the aligned training images, without those whose landmarks are doubtful."""
    factor, offset, angles = compute_geometry(landmarks)
    is_kept = (angles - labels)[:, 0].abs() < MAX_YAW_DISAGREEMENT
    is_kept &= factor.angle().rad2deg().abs() < MAX_ROLL
    is_kept &= factor.abs().log().abs() < MAX_SCALE_CHANGE
    factor, offset, angles = factor[is_kept], offset[is_kept], angles[is_kept]
    pixels = align_maps(pixels[is_kept], factor, offset, SOURCE_RESOLUTION)
    pixels = F.interpolate(pixels, RESOLUTION, mode="bicubic", antialias=True)
    colors = convert_to_ycc(pixels / 255)
    maps = {
        "colors": F.avg_pool2d(colors, 4),
        "edges": F.avg_pool2d(compute_edge_strength(colors[:, :1]), 4),
        "features": align_maps(stages[2][is_kept], factor, offset, 8).float(),
    }
    maps["coat"] = F.avg_pool2d(maps["colors"], 8)
    maps["colors"] = maps["colors"] - F.interpolate(maps["coat"], scale_factor=8, mode="bilinear")
    parts = {
        name: split_by_symmetry(values * compute_weights(values.shape[-1]), angles[:, 0])
        for name, values in maps.items()
    }
    variances = {"coat": 0.3, "colors": 1.0, "edges": 0.6, "features": 3.0}
    codes = compute_codes(
        [(parts[name][0], variance) for name, variance in variances.items()],
        [(parts[name][1], variance) for name, variance in variances.items()],
        angles,
    )
    rows = torch.repeat_interleave(1 + (angles[:, 0].abs() / REPEAT_YAW).long().clamp(max=2))
    weights = compute_weights(RESOLUTION // 2).half().expand(len(rows), 1, -1, -1)
    return CodedImages(pixels[rows], weights, angles[rows], codes[rows])


@torch.no_grad()
def main() -> None:
    dataset_path, output_path = map(Path, sys.argv[1:])
    pixels, labels = read_dataset(dataset_path)
    stages = extract_features(pixels)
    encode_cats(pixels, labels, stages, locate_landmarks(stages)).save(output_path)


if __name__ == "__main__":
    main()
