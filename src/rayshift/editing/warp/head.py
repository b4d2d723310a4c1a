"""A head in a photo: everything about it that does not depend on the turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage
from torch import Tensor

from rayshift.editing.warp.accessories import find_accessories
from rayshift.editing.warp.ears import Ear, locate_ear
from rayshift.editing.warp.glasses import find_glasses
from rayshift.editing.warp.materials import classify_materials
from rayshift.editing.warp.matting import refine_matte, segment_person
from rayshift.editing.warp.neck import NeckJunction, locate_neck_junction
from rayshift.editing.warp.obstacles import Obstacles, find_obstacles
from rayshift.editing.warp.raster import (
    CANVAS_SIDE,
    IMAGE_RESOLUTION,
    MAP_RESOLUTION,
    Array,
    blur_map,
    compute_distance,
    compute_signed_distance,
    lerp,
    make_canvas_grid,
    rasterize_polygon,
    rasterize_surface,
    resize_map,
    smoothstep,
    transform_coords,
)
from rayshift.editing.warp.second_layer import SecondLayer, build_second_layer
from rayshift.editing.warp.shading import estimate_light
from rayshift.editing.warp.shape import HeadShape, fit_shape, grow_hair
from rayshift.editing.warp.template import (
    SKULL_CENTER,
    compute_normals,
    compute_turn_weight,
    load_head_template,
)
from rayshift.perception.crop_box import CropBox
from rayshift.perception.faces import FACE_OVAL_INDICES, Face

# Degrees of a turn toward the hidden side, and of the yaw that remains, where mirroring begins.
MIRROR_TURNS, MIRROR_REMAINING_YAWS = (6.0, 8.0), (28.0, 26.0)
MIN_MIRRORED_CHEEK_YAW = 9.0  # degrees; with less, a cheek that hair surrounds is only stretched
FEATURE_POLYGONS = (  # face mesh indices: each eye with its brow, the mouth and the nose
    [70, 63, 105, 66, 107, 133, 145, 226],
    [300, 293, 334, 296, 336, 362, 374, 446],
    [61, 37, 267, 291, 314, 84],
    [168, 358, 2, 129],
)
EYE_POLYGONS = ([33, 160, 158, 133, 153, 144], [263, 387, 385, 362, 380, 373])


@dataclass(frozen=True, eq=False)
class Head:
    """A fitted head. Maps cover `canvas`, and distances are in centimeters."""

    face: Face
    canvas: CropBox  # level with the head, and centered on the skull
    image_size: tuple[int, int]  # the photo's (width, height)
    shape: HeadShape  # projects to canvas coordinates
    image: Array  # colors in [0, 1]
    is_in_photo: Array  # 0 beyond the photo's frame
    matte: Array  # the person's alpha
    skin: Array  # 1 where the person has the face's colors
    depth: Array  # of the fitted surface, extrapolated outside it
    lateral: Array  # that surface's x in the template
    height: Array  # and its y
    turn_weight: Array  # the fraction of a turn that it follows
    normals: Array  # its normals in the canvas's axes
    outline_distance: Array  # signed, to the fitted surface's outline
    face_distance: Array  # signed, to the face oval
    feature_distance: Array  # to the eyes, brows, nose and mouth
    eye_distance: Array  # to the openings of the eyes
    glasses: Array  # 1 on the lenses, if there are any
    accessories: Array  # 1 on earrings
    ears: tuple[Ear, Ear]  # at negative and positive template x
    neck_junctions: tuple[
        NeckJunction | None, ...
    ]  # on the same sides: where the jaw hides the neck
    behind_ears: SecondLayer
    obstacles: Obstacles
    light: Array  # [3]: the gradient of log luminance with respect to the normal

    @property
    def pixels_per_cm(self) -> float:
        """The scale of the head in the photo."""
        return self.canvas.side / CANVAS_SIDE

    @property
    def canvas_to_photo(self) -> Array:
        """The affine matrix [2, 3] from canvas coordinates to the photo's pixels."""
        return _get_canvas_to_photo(self.canvas)

    @property
    def photo_to_canvas(self) -> Array:
        """The inverse of `canvas_to_photo`."""
        return cv2.invertAffineTransform(self.canvas_to_photo)

    @property
    def far_ear(self) -> Ear:
        """The ear that is turned away from the camera."""
        return self.ears[0 if self.face.yaw > 0 else 1]

    def compute_mirror_strength(self, yaw: float) -> float:
        """Return 1 if a turn by `yaw` degrees uncovers a side that the photo lacks, or else 0."""
        side = math.copysign(1, self.face.yaw)
        is_covered = self.far_ear.exposure < 0.5 and abs(self.face.yaw) < MIN_MIRRORED_CHEEK_YAW
        if (self.far_ear.is_visible and self.far_ear.exposure >= 0.5) or is_covered:
            return 0.0
        is_uncovered = smoothstep(side * (self.face.yaw + yaw), *MIRROR_REMAINING_YAWS)
        return float(is_uncovered * smoothstep(-side * yaw, *MIRROR_TURNS))

    def compute_ear_mirror_strength(self, yaw: float) -> float:
        """Return `compute_mirror_strength`, or 0 if hair covers the far ear and is not mirrored."""
        return self.compute_mirror_strength(yaw) if self.far_ear.exposure >= 0.5 else 0.0

    @cached_property
    def region(self) -> Array:
        """Map of the head with its hair, without the neck, other heads and the frame's outside."""
        is_own = (self.outline_distance < 2.5) * (1 - self.obstacles.neighbors) * self.is_in_photo
        is_head = np.maximum(smoothstep(self.turn_weight, 0.5, 0.9), self.face_distance < 0)
        region: Array = resize_map(self.matte, MAP_RESOLUTION) * is_own * is_head
        return region

    @cached_property
    def long_hair_weight(self) -> float:
        """From 0 to 1: the degree to which hair covers an ear and hangs beside the chin."""
        x, y = np.moveaxis(make_canvas_grid(MAP_RESOLUTION), -1, 0)
        is_beside_chin = (np.abs(y - 10) < 1.5) & (np.abs(np.abs(x) - 7.5) < 1)
        coverage = resize_map(self.matte, MAP_RESOLUTION)[is_beside_chin].mean()
        return float(smoothstep(coverage, 0.6, 0.85)) * (1 - min(ear.exposure for ear in self.ears))

    @cached_property
    def contact_point(self) -> Array | None:
        """The mean canvas coordinates [3] at which a hand or the user's mask touches the face."""
        is_touched = (self.obstacles.occluders > 0.5) & (self.face_distance < 0.3)
        if not is_touched.any():
            return None
        x, y = make_canvas_grid(MAP_RESOLUTION)[is_touched].mean(0)
        return np.array([x, y, self.depth[is_touched].mean()])

    @cached_property
    def spin_weight(self) -> Array:
        """Map of the fraction of a roll that each point follows."""
        obstacles, grid = self.obstacles, make_canvas_grid(MAP_RESOLUTION)
        is_person = resize_map(self.matte, MAP_RESOLUTION) > 0.5
        is_still = (np.maximum(obstacles.body, obstacles.clothes) > 0.8) & is_person
        is_still |= np.maximum(obstacles.protected, obstacles.torso) > 0.5
        is_still |= np.linalg.norm(grid, axis=-1) > CANVAS_SIDE / 2 - 1
        is_head = (self.face_distance < 0) | (self.region > 0.5) & (self.height > 1)
        head_distance = compute_distance(is_head)
        still_distance = compute_distance(is_still & (head_distance > 2))
        return blur_map(still_distance / (still_distance + head_distance), 0.4)


def fit_head(
    pixels: Tensor,
    face: Face,
    other_faces: Sequence[Face] = (),
    keep_mask: Tensor | None = None,
    detects_hands: bool = True,
    device: str = "cpu",
) -> Head:
    """Fit the template to one face, and analyze the photo around it.

    Args:
        pixels: The photo [3, H, W], uint8.
        face: The face whose head will turn.
        other_faces: The photo's other faces, whose heads stay still.
        keep_mask: Image [1, h, w], uint8, at any scale of the photo. Its white parts stay still.
        detects_hands: Whether to look for hands on the face, which then keep their shape.
        device: Device that runs the networks.
    """
    canvas, shape = _place_canvas(fit_shape(face))
    image = canvas.extract_crop(pixels, IMAGE_RESOLUTION, "border")[0].permute(1, 2, 0)
    colors = np.ascontiguousarray(image.numpy())
    mesh = CANVAS_SIDE * (canvas.to_crop_coords(face.mesh[:, :2]).numpy() - 0.5)
    face_distance = compute_signed_distance(rasterize_polygon(mesh[FACE_OVAL_INDICES]))
    is_face = resize_map(face_distance, IMAGE_RESOLUTION) < -0.7
    matte = refine_matte(colors, segment_person(colors, device), is_face)
    image_size = (pixels.shape[2], pixels.shape[1])
    coords = transform_coords(make_canvas_grid(MAP_RESOLUTION), _get_canvas_to_photo(canvas))
    is_in_photo = ((coords > 0) & (coords < image_size)).all(-1)
    feature_distance = compute_distance(_rasterize_polygons(mesh, FEATURE_POLYGONS))
    coarse_image, coarse_matte = (resize_map(values, MAP_RESOLUTION) for values in (colors, matte))
    is_skin = (face_distance < -0.4) & (feature_distance > 0.4) & is_in_photo
    materials = classify_materials(coarse_image, coarse_matte, face_distance, is_skin, mesh)
    obstacles = find_obstacles(
        pixels, canvas, shape, mesh, materials, other_faces, keep_mask, detects_hands, device
    )
    own_matte = coarse_matte * (1 - obstacles.neighbors)
    is_reliable = is_in_photo & (obstacles.occluders + obstacles.clothes < 0.5)
    shape = grow_hair(shape, own_matte, is_reliable)

    # Hair can grow over the fitted face, but the face mesh shows that the face is visible.
    coverage, hair_surface = _render_surface(shape, shape.vertices)
    _, skin_surface = _render_surface(shape, shape.skin_vertices)
    surface = blur_map(lerp(hair_surface, skin_surface, smoothstep(face_distance, 1.5, 0.3)), 0.2)
    depth, lateral, height, turn_weight = (surface[..., index].copy() for index in range(4))
    normals, outline_distance = surface[..., 4:].copy(), compute_signed_distance(coverage)
    ears = [
        locate_ear(shape, ear, own_matte, materials.skin * is_in_photo, face_distance)
        for ear in shape.ears
    ]
    # Above the ears, hair supplies the second layer's colors. Below them, only skin does.
    ear_y = float(ears[0].root[1] + ears[1].root[1]) / 2
    is_below_ears = make_canvas_grid(MAP_RESOLUTION)[..., 1] > ear_y
    source_weight = ((materials.clothes < 0.1) & (feature_distance > 1)) * np.where(
        is_below_ears, materials.skin, np.where(face_distance < 0, 0.1, 1)
    )
    return Head(
        face=face,
        canvas=canvas,
        image_size=image_size,
        shape=shape,
        image=colors,
        is_in_photo=is_in_photo.astype(np.float32),
        matte=matte,
        skin=materials.skin,
        depth=depth,
        lateral=lateral,
        height=height,
        turn_weight=turn_weight,
        normals=normals,
        outline_distance=outline_distance,
        face_distance=face_distance,
        feature_distance=feature_distance,
        eye_distance=compute_distance(_rasterize_polygons(mesh, EYE_POLYGONS)),
        glasses=find_glasses(colors, mesh, face_distance),
        accessories=find_accessories(colors, matte, face_distance, ear_y),
        ears=(ears[0], ears[1]),
        neck_junctions=tuple(
            locate_neck_junction(shape, ear, own_matte, materials, face_distance) for ear in ears
        ),
        behind_ears=build_second_layer(colors, matte, ears, source_weight),
        obstacles=obstacles,
        light=estimate_light(coarse_image, normals, is_skin & (obstacles.occluders < 0.1)),
    )


def _rasterize_polygons(mesh: Array, polygons: Sequence[list[int]]) -> Array:
    """Return the boolean map of the union of `polygons`, which list vertices of `mesh`."""
    return np.asarray(np.any([rasterize_polygon(mesh[indices]) for indices in polygons], axis=0))


def _place_canvas(shape: HeadShape) -> tuple[CropBox, HeadShape]:
    """Return the canvas of a `shape` that projects to pixels, and the shape on that canvas."""
    center, (up_x, up_y, _) = shape.project_points(SKULL_CENTER), shape.rotation[:, 1]
    side = CANVAS_SIDE * shape.scale
    canvas = CropBox(float(center[0]), float(center[1]), side, math.atan2(up_x, -up_y))
    leveling = np.eye(3)
    leveling[:2, :2] = canvas.axes.numpy()
    rotation = leveling @ shape.rotation
    return canvas, replace(shape, rotation=rotation, translation=-rotation @ SKULL_CENTER, scale=1)


def _get_canvas_to_photo(canvas: CropBox) -> Array:
    axes = canvas.axes.double().numpy().T * canvas.side / CANVAS_SIDE
    return np.column_stack([axes, (canvas.x, canvas.y)])


def _render_surface(shape: HeadShape, vertices: Array) -> tuple[Array, Array]:
    """Return the coverage, and the maps of depth, template x and y, turn weight and normal."""
    points, mean_vertices = shape.project_points(vertices), load_head_template().vertices
    smoothed = ndimage.gaussian_filter(vertices, (2, 2, 0), mode="nearest")
    attributes = [points[..., 2], mean_vertices[..., :2], compute_turn_weight(mean_vertices)]
    attributes.append(compute_normals(smoothed) @ shape.rotation.T)
    return rasterize_surface(points, np.dstack(attributes))
