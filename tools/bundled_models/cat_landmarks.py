"""Locate the eyes and the nose in loosely aligned images of cats, without labels.

Each landmark's detector is a linear discriminant on ResNet-18 features. It starts from the
landmark's usual position and is re-estimated from its own detections.
"""

import torch
import torch.nn.functional as F
from coded_images import RESOLUTION, make_grid, sample_images
from torch import Tensor

from rayshift.media.images import normalize_uint8
from rayshift.perception.resnet import ResNetBackbone

# The left eye, the right eye and the nose of AFHQ's mean image: (x, y) in [-1, 1].
MEAN_LANDMARKS = ((-0.24, 0.02), (0.24, 0.02), (0.0, 0.37))
POSITION_STDS = (0.08, 0.12, 0.16, 0.2, 0.2, 0.2)  # of the prior, for each iteration
HEATMAP_RESOLUTION = 64
HEATMAP_SHARPNESS = 12.0  # the logit of an average landmark
SHRINKAGE = 0.1
CHUNK_SIZE = 64


def extract_features(pixels: Tensor) -> list[Tensor]:
    """Return each ResNet stage's whitened float16 features [N, C, H, W] of uint8 images."""
    backbone = ResNetBackbone(torch.device("cpu"), torch.float32)
    chunks = []
    for batch in pixels.split(16):
        images = F.interpolate(normalize_uint8(batch), RESOLUTION, mode="area")
        chunks.append([F.normalize(stage, dim=1).half() for stage in backbone(images)])
    return [whiten_features(torch.cat(stage)) for stage in zip(*chunks, strict=True)]


def whiten_features(features: Tensor) -> Tensor:
    rows = features[:: len(features) // 200].float().movedim(1, 0).flatten(1)
    variances, basis = torch.linalg.eigh(rows.cov())
    matrix = basis / (variances + SHRINKAGE * variances.mean()).sqrt()
    for chunk in features.movedim(1, 3).split(CHUNK_SIZE):
        chunk.copy_((chunk.float() - rows.mean(1)) @ matrix)
    return features


def estimate_templates(features: Tensor, landmarks: Tensor) -> Tensor:
    """Return kernels [L, C, 3, 3] whose mean response at the `landmarks` [N, L, 2] is 1."""
    offsets = 3 * make_grid(3).flatten(0, 1) / features.shape[-1]
    total = sum(
        sample_images(chunk.float(), points[:, :, None] + offsets).sum(0)
        for chunk, points in zip(
            features.split(CHUNK_SIZE), landmarks.split(CHUNK_SIZE), strict=True
        )
    )
    templates = (total / len(features)).movedim(1, 0).unflatten(2, (3, 3))
    return templates / templates.square().sum((1, 2, 3), keepdim=True)


def locate_peaks(logits: Tensor) -> Tensor:
    """Return the expected position [N, L, 2] around the maximum of each map [N, L, R, R]."""
    grid, logits = make_grid(logits.shape[-1]).flatten(0, 1), logits.flatten(2)
    is_near = torch.cdist(grid[logits.argmax(2)], grid) < 0.12
    return logits.where(is_near, -torch.inf).softmax(2) @ grid


def locate_landmarks(stages: list[Tensor]) -> Tensor:
    """Return the eyes and the nose [N, 3, 2] in [-1, 1], given `extract_features`' result."""
    means = torch.tensor(MEAN_LANDMARKS)
    landmarks = means.expand(len(stages[0]), -1, -1)
    distances = (make_grid(HEATMAP_RESOLUTION) - means[:, None, None]).square().sum(3)
    for position_std in POSITION_STDS:
        templates = [estimate_templates(features, landmarks) for features in stages]
        peaks = []
        for chunks in zip(*(features.split(CHUNK_SIZE) for features in stages), strict=True):
            responses = [
                F.interpolate(F.conv2d(x.float(), w, padding=1), HEATMAP_RESOLUTION, mode="bicubic")
                for x, w in zip(chunks, templates, strict=True)
            ]
            logits = HEATMAP_SHARPNESS * torch.stack(responses).mean(0)
            peaks.append(locate_peaks(logits - distances / (2 * position_std**2)))
        landmarks = torch.cat(peaks)
    return landmarks
