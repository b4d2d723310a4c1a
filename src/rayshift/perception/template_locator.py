"""Finds in a photo the square that is framed like a set of aligned images.

The detector is a linear discriminant on ResNet-18 features (Hariharan et al. 2012). It needs no
training, so a generator's own samples can define it.
"""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.perception.crop_box import CropBox
from rayshift.perception.resnet import ResNetBackbone

FEATURE_STRIDE = 16  # pixels
TEMPLATE_CELLS = 6
TEMPLATE_RESOLUTION = TEMPLATE_CELLS * FEATURE_STRIDE
SHRINKAGE = 0.3  # of the features' covariance, relative to their mean variance
MAX_SIDE_FACTOR = 1.15  # of the photo's shorter side
MIN_SIDE_FRACTION = 1 / 7  # of its longer side
SCALE_STEP = 2 ** (1 / 3)
# The first steps of the local search: a shift in box widths, a log scale, and radians.
REFINEMENT_STEPS = (0.06, 0.12, 0.3)
REFINEMENT_FACTORS = (1.0, 1.0, 0.5, 0.25)


class TemplateLocator:
    """Scores squares of a photo: 1 for a typical sample, and below about 0.25 for anything else.

    Args:
        samples: Aligned images [N, 3, R, R] in [-1, 1], where N is a square number.
        device: Device that runs the network.
    """

    @torch.no_grad()
    def __init__(self, samples: Tensor, device: torch.device) -> None:
        self._network, self._device = ResNetBackbone(device, torch.float32), device
        count = math.isqrt(len(samples))
        tiles = F.interpolate(samples, TEMPLATE_RESOLUTION, mode="bicubic", antialias=True)
        # In a mosaic, as in a photo, the network sees content around each sample and not padding.
        mosaic = tiles.unflatten(0, (count, count)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
        features = self._extract_features(mosaic[None])[0]
        covariance = features.flatten(1).cov()
        covariance.diagonal().add_(SHRINKAGE * covariance.diagonal().mean())
        mean = features.reshape(-1, count, TEMPLATE_CELLS, count, TEMPLATE_CELLS).mean((1, 3))
        contrast = mean - mean.mean((1, 2), keepdim=True)
        template = torch.linalg.solve(covariance, contrast.flatten(1)).view_as(mean)
        self._template = (template / (template * mean).sum())[None]

    @torch.no_grad()
    def find_best_box(self, pixels: Tensor) -> tuple[CropBox, float]:
        """Return the best square in the uint8 image `pixels` [3, H, W], and its score."""
        _, height, width = pixels.shape
        side = MAX_SIDE_FACTOR * min(width, height)
        candidates: list[tuple[CropBox, float]] = []
        while not candidates or side > MIN_SIDE_FRACTION * max(width, height):
            candidates.append(self._scan_image(pixels, side))
            side /= SCALE_STEP
        box, score = max(candidates, key=lambda candidate: candidate[1])
        for factor in REFINEMENT_FACTORS:
            shift, log_scale, angle = (factor * step for step in REFINEMENT_STEPS)
            boxes = [box]
            for sign in (-1, 1):
                boxes += [
                    replace(box, x=box.x + sign * shift * box.side),
                    replace(box, y=box.y + sign * shift * box.side),
                    replace(box, angle=box.angle + sign * angle),
                    box.scale(math.exp(sign * log_scale)),
                ]
            scores = self._score_boxes(pixels, boxes)
            box, score = boxes[int(scores.argmax())], float(scores.max())
        return box, score

    def _scan_image(self, pixels: Tensor, side: float) -> tuple[CropBox, float]:
        scale = TEMPLATE_RESOLUTION / side
        shape = [max(round(scale * length), 1) for length in pixels.shape[1:]]
        image = F.interpolate(pixels[None], shape, mode="bilinear", antialias=True) / 127.5 - 1
        padded = F.pad(image, (FEATURE_STRIDE,) * 4, mode="replicate")
        scores = F.conv2d(self._extract_features(padded), self._template)[0, 0]
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        x, y = ((index - 1) * FEATURE_STRIDE / scale + side / 2 for index in (column, row))
        return CropBox(x, y, side), float(scores.max())

    def _score_boxes(self, pixels: Tensor, boxes: list[CropBox]) -> Tensor:
        resolution = TEMPLATE_RESOLUTION + 2 * FEATURE_STRIDE
        crops = [
            box.scale(resolution / TEMPLATE_RESOLUTION).extract_crop(pixels, resolution, "border")
            for box in boxes
        ]
        features = self._extract_features(2 * torch.cat(crops) - 1)
        return (features[..., 1:-1, 1:-1] * self._template).sum((1, 2, 3))

    def _extract_features(self, images: Tensor) -> Tensor:
        _, fine, coarse = self._network(images.to(self._device))
        levels = (F.avg_pool2d(fine, 2, ceil_mode=True), coarse)
        return torch.cat([F.normalize(level, dim=1) for level in levels], dim=1)
