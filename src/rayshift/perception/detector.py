"""Face detection with MediaPipe's full-range BlazeFace."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor

from rayshift.ops.resample import make_pixel_grid
from rayshift.perception.crop_box import CropBox
from rayshift.perception.tflite import CHUNK_SIZE, load_tflite_model

INPUT_RESOLUTION = 192
ANCHOR_GRID_RESOLUTION = 48
NUM_KEYPOINTS = 6
CANDIDATE_SIZE = 4 + 2 * NUM_KEYPOINTS + 1  # box, keypoints, score

MIN_SCORE = 0.5
MIN_TILE_SCORE = 0.65  # tiles produce false positives just above MIN_SCORE
MIN_ROTATED_SCORE = 0.7  # a rotated tile is a guess, so it must show a clear face
MIN_FACE_FRACTION = 1 / 10  # of a tile's side; smaller faces are often missed
MAX_TILE_LEVELS = 4
TILE_STRIDE_FRACTION = 0.75
FULL_IMAGE_SCALE = 1.4  # side of the first tile, relative to the image's longer side
CLOSE_UP_SCALE = 2.5  # the same for the second attempt, which finds a face that fills the image
MERGE_IOU = 0.3
SUPPRESSION_OVERLAP = 0.5  # intersection over the smaller area


class Detection(NamedTuple):
    """A detected face, in pixels of the image."""

    box: Tensor  # [4]: center x, center y, width, height
    keypoints: Tensor  # [6, 2]: both eyes, nose, mouth, both ears
    score: float


def detect_face_boxes(
    images: Sequence[Tensor], min_face_size: float, device: str
) -> list[list[Detection]]:
    """Detect the faces in each image.

    Args:
        images: Images [3, H, W], uint8, of any sizes.
        min_face_size: Size in pixels down to which the images are tiled. It is not a filter.
        device: Device that runs the network.

    Returns:
        The detections of each image, by descending score.
    """
    tiles = [_make_tiles(image, min_face_size) for image in images]
    candidates = _detect_in_tiles(images, tiles, device)
    fallback_tiles = [
        [] if len(image_candidates) else _make_fallback_tiles(image)
        for image, image_candidates in zip(images, candidates, strict=True)
    ]
    fallback_candidates = _detect_in_tiles(images, fallback_tiles, device)
    return [
        _apply_weighted_nms(torch.cat(attempts))
        for attempts in zip(candidates, fallback_candidates, strict=True)
    ]


def _make_fallback_tiles(image: Tensor) -> list[CropBox]:
    """Return tiles for a face that fills the image, lies on its side or is upside down."""
    box = _get_enclosing_box(image)
    rotated = [replace(box.scale(FULL_IMAGE_SCALE), angle=k * math.pi / 2) for k in (1, 2, 3)]
    return [box.scale(CLOSE_UP_SCALE), *rotated]


def _get_enclosing_box(image: Tensor) -> CropBox:
    _, height, width = image.shape
    return CropBox(width / 2, height / 2, max(width, height))


def _make_tiles(image: Tensor, min_face_size: float) -> list[CropBox]:
    """Return the padded full image, then levels of overlapping tiles that halve in size."""
    _, height, width = image.shape
    tiles = [_get_enclosing_box(image).scale(FULL_IMAGE_SCALE)]
    for level in range(MAX_TILE_LEVELS):
        if tiles[-1].side * MIN_FACE_FRACTION <= min_face_size:
            break
        side = max(width, height) / 2**level
        centers_x, centers_y = _get_tile_centers(width, side), _get_tile_centers(height, side)
        tiles += [CropBox(x, y, side) for x in centers_x for y in centers_y]
    return tiles


def _get_tile_centers(length: int, tile_side: float) -> list[float]:
    num_strides = math.ceil((length - tile_side) / (TILE_STRIDE_FRACTION * tile_side))
    if num_strides <= 0:
        return [length / 2]
    return torch.linspace(tile_side / 2, length - tile_side / 2, num_strides + 1).tolist()


def _detect_in_tiles(
    images: Sequence[Tensor], tiles: list[list[CropBox]], device: str
) -> list[Tensor]:
    """Return each image's candidates [K, CANDIDATE_SIZE] before NMS, in pixels."""
    candidates = [[torch.zeros(0, CANDIDATE_SIZE)] for _ in images]
    indexed_tiles = (
        (index, tile) for index, image_tiles in enumerate(tiles) for tile in image_tiles
    )
    anchors = make_pixel_grid(ANCHOR_GRID_RESOLUTION).view(-1, 1, 2)
    for chunk in batched(indexed_tiles, CHUNK_SIZE, strict=False):
        crops = [
            tile.extract_crop(images[index], INPUT_RESOLUTION, "zeros") for index, tile in chunk
        ]
        regressions, logits = load_tflite_model("face_detector", device)(2 * torch.cat(crops) - 1)
        outputs = zip(chunk, regressions, logits.sigmoid(), strict=True)
        for (index, tile), regression, scores in outputs:
            covers_image = tile.side >= max(images[index].shape)
            min_score = MIN_SCORE if covers_image else MIN_TILE_SCORE
            is_face = scores[:, 0] > (MIN_ROTATED_SCORE if tile.angle else min_score)
            # Each anchor predicts a center offset, a size and the offsets of the keypoints.
            offsets = regression[is_face].view(-1, 2 + NUM_KEYPOINTS, 2) / INPUT_RESOLUTION
            points = tile.to_image_coords(anchors[is_face] + offsets)
            points[:, 1] = offsets[:, 1] * tile.side
            candidates[index].append(torch.cat([points.flatten(1), scores[is_face]], dim=1))
    return [torch.cat(image_candidates) for image_candidates in candidates]


def _apply_weighted_nms(candidates: Tensor) -> list[Detection]:
    """Average the candidates of each face by score, and suppress those on parts of it."""
    candidates = candidates[candidates[:, -1].argsort(descending=True)]
    candidates = candidates[(candidates[:, 2:4] > 1).all(1)]
    detections = []
    while len(candidates):
        centers, sizes = candidates[:, :2], candidates[:, 2:4]
        low, high, areas = centers - sizes / 2, centers + sizes / 2, sizes.prod(1)
        intersections = (high.minimum(high[0]) - low.maximum(low[0])).clamp(min=0).prod(1)
        cluster = candidates[intersections / (areas + areas[0] - intersections) > MERGE_IOU]
        mean = (cluster * cluster[:, -1:]).sum(0) / cluster[:, -1].sum()
        keypoints = mean[4:-1].view(NUM_KEYPOINTS, 2)
        detections.append(Detection(mean[:4], keypoints, float(candidates[0, -1])))
        candidates = candidates[intersections / areas.minimum(areas[0]) < SUPPRESSION_OVERLAP]
    return detections
