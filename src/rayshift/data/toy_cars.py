"""Procedural toy cars with ground-truth cameras, depth and meshes, as a substitute for CARLA.

World frame: x points to the front of the car, y to its left, and z up.
"""

import colorsys
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.core import Camera, Frame
from rayshift.core.rig import CARLA_RIG
from rayshift.ops.constants import get_constant

TOY_CARS = "toy-cars"  # the source name that selects this data set
OUTLINE_VERTEX_COUNT = 8
SHAPE_PARAMETER_COUNT = 9
GROUND_Z = -0.8
CHAMFER_LENGTH = 0.12  # world units
MAX_CHAMFER_FRACTION = 0.2  # of the length of an edge

# The light lies in the cars' plane of symmetry, so mirrored images are shaded correctly.
LIGHT_DIRECTION = (0.35, 0.0, 0.94)
AMBIENT_INTENSITY = 0.7
DIFFUSE_INTENSITY = 0.3
WINDOW_COLOR = (0.15, 0.22, 0.3)
HEADLIGHT_COLOR = (1.0, 0.95, 0.6)
TAILLIGHT_COLOR = (0.7, 0.05, 0.05)
TIRE_COLOR = (0.1, 0.1, 0.1)

Color = tuple[float, float, float]  # RGB in [0, 1]
Outline = list[tuple[float, float]]  # vertices (x, z) of a convex polygon, counterclockwise


class _Prism(NamedTuple):
    outline: Outline
    y_range: tuple[float, float]
    color: Color


@dataclass(frozen=True)
class ToyCar:
    """A union of P convex prisms, each a side-view outline extruded along y."""

    outlines: Tensor  # [P, OUTLINE_VERTEX_COUNT, 2]: vertices (x, z), counterclockwise
    y_ranges: Tensor  # [P, 2]: minimum and maximum y
    colors: Tensor  # [P, 3]: RGB in [0, 1]

    def render(self, camera: Camera, resolution: int, supersample: int = 2) -> Frame:
        """Ray-trace the car in front of a white background.

        Args:
            camera: One camera. The image is rendered on its device.
            resolution: Height and width R of the image, in pixels.
            supersample: Rays per pixel along each axis.

        Returns:
            RGB [1, 3, R, R] in [-1, 1], z-depth [1, 1, R, R] in world units (0 on the background)
            and opacity [1, 1, R, R] in [0, 1].
        """
        size, device = resolution * supersample, camera.pose.device
        directions = camera.get_pixel_rays(size)[0]
        normals, offsets, face_colors = (tensor.to(device) for tensor in self.compute_faces())
        plane_distances = offsets - normals @ camera.position[0]
        depth = torch.full((size, size), math.inf, device=device)
        rgb = torch.ones(size, size, 3, device=device)

        # Slab method: a ray is inside a convex prism from its last entry to its first exit.
        for index, (left, top, right, bottom) in enumerate(self._compute_bounds(camera, size)):
            window = slice(top, bottom), slice(left, right)
            window_directions = directions[window]
            normal_components = normals[index] @ window_directions.reshape(-1, 3).T  # [faces, rays]
            plane_depths = plane_distances[index, :, None] / normal_components
            near, face_indices = plane_depths.where(normal_components < 0, -math.inf).max(0)
            far = plane_depths.where(normal_components >= 0, math.inf).amin(0)
            near = near.where(near < far, math.inf).view(window_directions.shape[:2])
            colors = face_colors[index].index_select(0, face_indices).view(window_directions.shape)
            rgb[window] = colors.where((near < depth[window])[..., None], rgb[window])
            depth[window] = depth[window].minimum(near)

        is_hit = depth.isfinite()
        image = torch.stack([*(2 * rgb - 1).unbind(2), depth.where(is_hit, 0.0), is_hit])[None]
        rgb, weighted_depth, opacity = F.avg_pool2d(image, supersample).split([3, 1, 1], dim=1)
        return Frame(rgb, weighted_depth / opacity.clamp(min=1e-6), opacity)

    def build_mesh(self) -> tuple[Tensor, Tensor, Tensor]:
        """Triangulate the prisms.

        Returns:
            Vertices [V, 3] in world coordinates, outward-facing triangles [F, 3] as vertex indices,
            and vertex colors [V, 3] in [0, 1].
        """
        vertices = self._compute_vertices().flatten(0, 1)
        count = OUTLINE_VERTEX_COUNT
        triangles = []
        for i in range(count):
            j = (i + 1) % count
            triangles += [(i, count + i, j), (j, count + i, count + j)]  # one lateral face
            if 0 < i < count - 1:
                triangles += [(0, i, j), (count, count + j, count + i)]  # fans over the two caps
        faces = (
            torch.tensor(triangles) + 2 * count * torch.arange(len(self.outlines))[:, None, None]
        )
        return vertices, faces.view(-1, 3), self.colors.repeat_interleave(2 * count, dim=0)

    def _compute_vertices(self) -> Tensor:
        """Return the vertices of each prism [P, 2 * OUTLINE_VERTEX_COUNT, 3]."""
        x, z = self.outlines[:, None].expand(-1, 2, -1, -1).unbind(-1)
        return torch.stack([x, self.y_ranges[..., None].expand_as(x), z], dim=-1).flatten(1, 2)

    def _compute_bounds(self, camera: Camera, size: int) -> list[list[int]]:
        """Return (left, top, right, bottom) of the pixels that each prism can cover."""
        camera, vertices = camera.to("cpu"), self._compute_vertices()
        if ((vertices - camera.position[0]) @ camera.forward[0]).min() <= 0:
            return [[0, 0, size, size]] * len(vertices)  # a projection from behind bounds nothing
        low, high = (size * camera.project_points(vertices)).aminmax(dim=1)
        return torch.cat([low.floor(), high.ceil()], dim=1).clamp(0, size).int().tolist()

    def compute_faces(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return outward normals [P, faces, 3], offsets [P, faces] and shaded colors [P, faces, 3].

        A point x is inside a prism if normal · x <= offset for all of its faces.
        """
        dx, dz = F.normalize(self.outlines.roll(-1, 1) - self.outlines, dim=-1).unbind(-1)
        lateral_normals = torch.stack([dz, torch.zeros_like(dx), -dx], dim=-1)
        lateral_offsets = (lateral_normals[..., ::2] * self.outlines).sum(-1)
        cap_normals = torch.tensor([[0.0, -1, 0], [0, 1, 0]]).expand(len(self.outlines), 2, 3)
        cap_offsets = self.y_ranges * torch.tensor([-1, 1])
        normals = torch.cat([lateral_normals, cap_normals], dim=1)
        offsets = torch.cat([lateral_offsets, cap_offsets], dim=1)
        light = get_constant(LIGHT_DIRECTION, normals)
        shading = AMBIENT_INTENSITY + DIFFUSE_INTENSITY * normals @ light
        return normals, offsets, self.colors[:, None] * shading[..., None]


def make_toy_car(index: int, seed: int = 0) -> tuple[ToyCar, Camera]:
    """Return car `index` of the data set with this `seed`, and the camera of its image."""
    rng = np.random.default_rng([seed, index])
    quantiles = rng.random(SHAPE_PARAMETER_COUNT).tolist()
    body_color = colorsys.hsv_to_rgb(rng.uniform(), rng.uniform(0.5, 1), rng.uniform(0.55, 1))
    camera = CARLA_RIG.sample_cameras(1, torch.Generator().manual_seed(int(rng.integers(2**32))))
    return build_toy_car(quantiles, body_color), camera


def build_toy_car(quantiles: Sequence[float], body_color: Color) -> ToyCar:
    """Return the car whose `SHAPE_PARAMETER_COUNT` dimensions are at `quantiles` in [0, 1]."""
    prisms = _build_prisms(iter(quantiles), body_color)
    return ToyCar(
        outlines=torch.tensor([prism.outline for prism in prisms]).float(),
        y_ranges=torch.tensor([prism.y_range for prism in prisms]).float(),
        colors=torch.tensor([prism.color for prism in prisms]).float(),
    )


def _build_prisms(quantiles: Iterator[float], body_color: Color) -> list[_Prism]:
    """Return the body, cabin, roof, lights and wheels. Lengths are in world units."""

    def take_value(low: float, high: float) -> float:
        return low + (high - low) * next(quantiles)

    half_length = take_value(1.6, 2.1)
    half_width = take_value(0.7, 0.95)
    wheel_radius = take_value(0.3, 0.45)
    body_bottom = GROUND_Z + 0.7 * wheel_radius
    body_top = body_bottom + take_value(0.55, 0.8)
    cabin_top = body_top + take_value(0.4, 0.7)
    cabin_rear = -half_length * take_value(0.35, 0.95)
    cabin_front = half_length * take_value(0.35, 0.6)
    roof_rear = cabin_rear + take_value(0.1, 0.4)
    roof_front = cabin_front - take_value(0.3, 0.55)

    def make_inset_prism(quad: Outline, inset: float, color: Color) -> _Prism:
        return _Prism(_chamfer_corners(quad), (inset - half_width, half_width - inset), color)

    body = _make_rectangle(-half_length, half_length, body_bottom, body_top)
    cabin = [
        (cabin_rear, body_top),
        (cabin_front, body_top),
        (roof_front, cabin_top),
        (roof_rear, cabin_top),
    ]
    roof = _make_rectangle(roof_rear, roof_front, cabin_top - 0.04, cabin_top + 0.06)
    prisms = [
        make_inset_prism(body, inset=0.0, color=body_color),
        make_inset_prism(cabin, inset=0.1, color=WINDOW_COLOR),
        make_inset_prism(roof, inset=0.08, color=body_color),
    ]
    for x, color in ((half_length, HEADLIGHT_COLOR), (-half_length, TAILLIGHT_COLOR)):
        light = _make_rectangle(x - 0.08, x + 0.04, body_top - 0.35, body_top - 0.15)
        prisms.append(make_inset_prism(light, inset=0.12, color=color))
    right_wheel_range = (-half_width - 0.06, 0.25 - half_width)
    left_wheel_range = (half_width - 0.25, half_width + 0.06)
    for axle_x in (-0.6 * half_length, 0.6 * half_length):
        wheel = _make_wheel_outline(axle_x, wheel_radius)
        prisms.append(_Prism(wheel, right_wheel_range, TIRE_COLOR))
        prisms.append(_Prism(wheel, left_wheel_range, TIRE_COLOR))
    return prisms


def _make_rectangle(min_x: float, max_x: float, min_z: float, max_z: float) -> Outline:
    return [(min_x, min_z), (max_x, min_z), (max_x, max_z), (min_x, max_z)]


def _make_wheel_outline(axle_x: float, radius: float) -> Outline:
    count = OUTLINE_VERTEX_COUNT
    angles = [2 * math.pi * (index + 0.5) / count for index in range(count)]
    return [
        (axle_x + radius * math.cos(angle), GROUND_Z + radius * (1 + math.sin(angle)))
        for angle in angles
    ]


def _chamfer_corners(quad: Outline) -> Outline:
    """Convert a quadrilateral to an octagon by cutting off each corner."""
    octagon = []
    for index, (x, z) in enumerate(quad):
        for neighbor in (quad[index - 1], quad[(index + 1) % len(quad)]):
            fraction = min(CHAMFER_LENGTH / math.dist((x, z), neighbor), MAX_CHAMFER_FRACTION)
            octagon.append((x + fraction * (neighbor[0] - x), z + fraction * (neighbor[1] - z)))
    return octagon
