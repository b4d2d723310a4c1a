"""Hand detection with MediaPipe's palm detector and 21-joint landmark model."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from rayshift.ops.image import rasterize_capsule
from rayshift.ops.resample import make_pixel_grid
from rayshift.perception.crop_box import CropBox
from rayshift.perception.tflite import load_tflite_model

PALM_INPUT_RESOLUTION = 192
JOINT_INPUT_RESOLUTION = 224
ANCHORS_PER_CELL = {24: 2, 12: 6}  # by the resolution of the anchor grid
NUM_PALM_KEYPOINTS = 7
NUM_JOINTS = 21

MIN_PALM_SCORE = 0.4  # a palm in front of a face scores low
MIN_HAND_SCORE = 0.8
MAX_PALMS = 4
MIN_PALM_DISTANCE = 0.4  # between two detections, relative to the palm's side
HAND_CROP_SCALE = 2.6  # side of the landmark model's input, relative to the palm's

WRIST_INDEX = 0
THUMB_BASE_INDEX = 1
KNUCKLE_INDICES = [5, 9, 13, 17]
JOINTS_PER_FINGER = 4
FINGER_CHAINS = [
    (WRIST_INDEX, *range(base, base + JOINTS_PER_FINGER))
    for base in (THUMB_BASE_INDEX, *KNUCKLE_INDICES)
]

# Dimensions of the hand mask, in palm lengths.
PALM_ASPECT_RATIO = 1.3  # length over width
FINGER_RADIUS = 0.17
FOREARM_RADIUS = 0.42
FOREARM_START = 0.6  # from the wrist toward the knuckles
FOREARM_LENGTH = 1.5  # from the wrist away from the knuckles


def detect_hands(pixels: Tensor, regions: Sequence[CropBox], device: str = "cpu") -> list[Tensor]:
    """Detect the hands in `regions` of the uint8 image `pixels` [3, H, W].

    Returns:
        The joints (x, y) [21, 2] of each hand, in pixels.
    """
    hands = []
    for crop_box in _detect_palms(pixels, regions, device):
        crop = crop_box.extract_crop(pixels, JOINT_INPUT_RESOLUTION, "zeros")
        joints, score, *_ = load_tflite_model("hand_joints", device)(crop)
        if score > MIN_HAND_SCORE:
            crop_coords = joints.view(NUM_JOINTS, 3)[:, :2] / JOINT_INPUT_RESOLUTION
            hands.append(crop_box.to_image_coords(crop_coords))
    return hands


def _detect_palms(pixels: Tensor, regions: Sequence[CropBox], device: str) -> list[CropBox]:
    """Return a box around each candidate hand, rotated so that its fingers point up."""
    anchors = torch.cat(
        [
            make_pixel_grid(resolution).view(-1, 2).repeat_interleave(count, 0)
            for resolution, count in ANCHORS_PER_CELL.items()
        ]
    )
    crops = [region.extract_crop(pixels, PALM_INPUT_RESOLUTION, "zeros") for region in regions]
    regressions, logits = load_tflite_model("palm_detector", device)(torch.cat(crops))
    scores = logits.flatten().sigmoid()
    num_candidates = int((scores > MIN_PALM_SCORE).sum())
    crop_boxes: list[CropBox] = []
    for candidate in scores.argsort(descending=True)[:num_candidates].tolist():
        region_index, anchor_index = divmod(candidate, len(anchors))
        region = regions[region_index]
        # Each anchor predicts a center offset, a size and the offsets of the keypoints.
        regression = regressions[region_index, anchor_index].view(2 + NUM_PALM_KEYPOINTS, 2)
        offsets = regression / PALM_INPUT_RESOLUTION
        center, _, wrist, _, knuckle, *_ = region.to_image_coords(anchors[anchor_index] + offsets)
        side = float(offsets[1].max()) * region.side
        dx, dy = (knuckle - wrist).tolist()
        angle = math.atan2(dx, -dy)
        x, y = (center + side / 2 * torch.tensor([math.sin(angle), -math.cos(angle)])).tolist()
        is_distinct = all(
            math.hypot(x - other.x, y - other.y) > MIN_PALM_DISTANCE * side for other in crop_boxes
        )
        if side > 1 and is_distinct:
            crop_boxes.append(CropBox(x, y, HAND_CROP_SCALE * side, angle))
    return crop_boxes[:MAX_PALMS]


def rasterize_hand_mask(joints: Tensor, resolution: int) -> Tensor:
    """Draw a mask that covers a hand and its forearm with a margin.

    Args:
        joints: Joints (x, y) [21, 2], in [0, 1] across the mask.
        resolution: Height and width R of the mask, in pixels.

    Returns:
        Mask [1, 1, R, R] in [0, 1].
    """
    wrist, knuckles = joints[WRIST_INDEX], joints[KNUCKLE_INDICES]
    palm = knuckles.mean(0) - wrist
    palm_width = float((knuckles[0] - knuckles[-1]).norm())
    palm_length = max(float(palm.norm()), PALM_ASPECT_RATIO * palm_width)  # may be foreshortened
    capsules = [
        (joints[start], joints[end], FINGER_RADIUS)
        for chain in FINGER_CHAINS
        for start, end in pairwise(chain)
    ]
    capsules.append((wrist + FOREARM_START * palm, wrist - FOREARM_LENGTH * palm, FOREARM_RADIUS))
    masks = [
        rasterize_capsule(start, end, radius * palm_length, resolution)
        for start, end, radius in capsules
    ]
    return torch.stack(masks).amax(0)[None, None]
