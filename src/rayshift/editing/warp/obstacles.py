"""What does not turn with a head: the body, other heads, hands and the user's mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rayshift.editing.warp.materials import Materials
from rayshift.editing.warp.raster import (
    CANVAS_SIDE,
    MAP_RESOLUTION,
    Array,
    blur_map,
    compute_distance,
    make_canvas_grid,
    rasterize_polygon,
    smoothstep,
)
from rayshift.editing.warp.shape import CM_PER_MEAN_FACE_UNIT, HeadShape
from rayshift.editing.warp.template import NECK_CENTER
from rayshift.perception.crop_box import CropBox
from rayshift.perception.faces import FACE_OVAL_INDICES, SKULL_CENTER_IN_MEAN_FACE, Face
from rayshift.perception.hands import detect_hands, rasterize_hand_mask

NECK_RADIUS = 5.5  # cm
MAX_TOUCH_DISTANCE = 2.0  # cm between a hand and the face
HAND_SEARCH_SCALES = (0.7, 1.1)  # of the canvas
SKULL_RADII = (9.5, 12.0)  # cm, horizontal with the ears and vertical


@dataclass(frozen=True)
class Obstacles:
    """Maps in [0, 1] at MAP_RESOLUTION."""

    body: Array  # the shoulders and the chest, rising from 0 along the neck
    torso: Array  # 1 where the body is far enough from the neck never to move
    clothes: Array  # collars and whatever else near the jaw has neither skin's nor hair's colors
    foreign: Array  # whatever adjoins the hair, such as a shoulder or a face that was not detected
    neighbors: Array  # other people's heads
    occluders: Array  # hands, an object in front of the chin, or the user's mask
    chin_occluder: Array  # that object alone
    protected: Array  # where no pixel may change: other heads and the user's mask


def find_obstacles(
    pixels: Tensor,
    canvas: CropBox,
    shape: HeadShape,
    mesh: Array,
    materials: Materials,
    other_faces: Sequence[Face],
    keep_mask: Tensor | None,
    detects_hands: bool,
    device: str,
) -> Obstacles:
    """Find the obstacles around a head.

    Args:
        pixels: The photo [3, H, W], uint8.
        canvas: The head's canvas in the photo.
        shape: The fitted template, which projects to canvas coordinates.
        mesh: The face mesh [468, 2] in canvas coordinates.
        materials: What the person's pixels show.
        other_faces: The photo's other faces.
        keep_mask: Image [1, h, w], uint8, at any scale of the photo. Its white parts stay still.
        detects_hands: Whether to look for hands, which keep their shape.
        device: Device that runs the hand networks.
    """
    x, y = np.moveaxis(make_canvas_grid(MAP_RESOLUTION), -1, 0)
    oval = rasterize_polygon(mesh[FACE_OVAL_INDICES])
    face_distance = compute_distance(oval)
    neck_x, chin_y = float(shape.project_points(NECK_CENTER)[0]), float(mesh[:, 1].max())
    below_chin = y - chin_y + 0.6 * (np.abs(x - neck_x) - NECK_RADIUS + 2).clip(0, 8)
    body = smoothstep(below_chin, 1.0, 5.5) * smoothstep(face_distance, 1.0, 4.0)
    torso = smoothstep(below_chin, 4, 7) * smoothstep(face_distance, 3, 5)
    occluders = materials.chin_occluder
    if detects_hands:
        hands = _find_hands(pixels, canvas, face_distance < MAX_TOUCH_DISTANCE, device)
        occluders = np.maximum(occluders, hands)
    # A hand that touches the face takes its wrist along.
    is_clear = 1 - smoothstep(blur_map(occluders, 1), 0.05, 0.3) * smoothstep(face_distance, 12, 6)
    neighbors = _find_neighbors(canvas, face_distance, other_faces)
    protected = smoothstep(neighbors, 0.9, 1)
    if keep_mask is not None:
        mask_canvas = canvas.resize_image(keep_mask.shape[2] / pixels.shape[2])
        kept = mask_canvas.extract_crop(keep_mask, MAP_RESOLUTION, "border")[0, 0].numpy()
        occluders = np.maximum(occluders, kept)
        protected = np.maximum(protected, smoothstep(compute_distance(kept > 0.02), 0.7, 0.3))
    return Obstacles(
        body=body * is_clear,
        torso=torso * is_clear,
        clothes=materials.clothes * is_clear,
        foreign=materials.foreign * is_clear,
        neighbors=neighbors,
        occluders=occluders,
        chin_occluder=materials.chin_occluder,
        protected=protected,
    )


def _find_hands(pixels: Tensor, canvas: CropBox, is_near_face: Array, device: str) -> Array:
    """Return the map of the hands that reach into the boolean map `is_near_face`."""
    mask = np.zeros((MAP_RESOLUTION, MAP_RESOLUTION), np.float32)
    with torch.no_grad():
        hands = detect_hands(
            pixels, [canvas.scale(factor) for factor in HAND_SEARCH_SCALES], device
        )
    for joints in hands:
        hand = rasterize_hand_mask(canvas.to_crop_coords(joints), MAP_RESOLUTION)
        if hand[0, 0].numpy()[is_near_face].any():
            mask = np.maximum(mask, hand[0, 0].numpy())
    return mask


def _find_neighbors(canvas: CropBox, face_distance: Array, other_faces: Sequence[Face]) -> Array:
    """Return 1 on the other faces, and on whatever is nearer to their skulls than to this one."""
    grid = make_canvas_grid(MAP_RESOLUTION)
    own_radii = np.linalg.norm(grid / SKULL_RADII, axis=-1)
    neighbors = np.zeros_like(face_distance)
    for other in other_faces:
        points = torch.cat([other.mesh, other.transform_point(SKULL_CENTER_IN_MEAN_FACE)[None]])
        coords = CANVAS_SIDE * (canvas.to_crop_coords(points[:, :2]).numpy() - 0.5)
        size = other.scale / CM_PER_MEAN_FACE_UNIT * CANVAS_SIDE / canvas.side
        if np.linalg.norm(coords[-1]) > CANVAS_SIDE / 2 * (1 + size):
            continue
        radii = np.linalg.norm((grid - coords[-1]) / SKULL_RADII, axis=-1) / size
        is_nearer = smoothstep(radii - own_radii, 0.1, -0.1) * smoothstep(face_distance, 0.5, 2)
        oval = blur_map(rasterize_polygon(coords[FACE_OVAL_INDICES]), 0.2) * (face_distance > 0)
        neighbors = np.maximum(neighbors, np.maximum(is_nearer, oval))
    return neighbors.astype(np.float32)
