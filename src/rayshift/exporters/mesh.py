"""Extraction of a radiance field's surface as a triangle mesh with vertex colors."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rayshift.core import Generator, ModelCard, Rig
from rayshift.core.generator import RadianceField
from rayshift.errors import InvalidInputError, NotApplicableError, require_extra
from rayshift.files import atomic_write
from rayshift.progress import track_steps

MESH_SUFFIXES = (".glb", ".ply", ".obj")
MIN_GRID_RESOLUTION, MAX_GRID_RESOLUTION = 8, 512
VERTICES_PER_CHUNK = 2**15
# The isosurface's density times the bounding radius. A layer of that density that is a seventh of
# the radius thick has a transmittance of 0.5.
SURFACE_DENSITY = 5.0
MIN_PEAK_DENSITY = 1e-3  # a field that nowhere exceeds it is empty
NUM_VISIBILITY_CAMERAS = 12
MARGIN_GRID_RESOLUTION = 40
DISPLAY_GAMMA = 2.2


class Mesh(NamedTuple):
    """A closed triangle mesh, on the CPU."""

    vertices: Tensor  # [V, 3], in the model's world coordinates
    faces: Tensor  # [F, 3] vertex indices, counter-clockwise when seen from outside
    colors: Tensor  # [V, 3] sRGB in [0, 1]


@torch.no_grad()
def extract_mesh(model: Generator, latent: Tensor, resolution: int = 128) -> Mesh:
    """Extract an isosurface of the density with marching cubes.

    Args:
        model: A radiance field generator.
        latent: One latent, [1, ...].
        resolution: Grid points along each axis of the field's bounding cube, from 8 to 512.

    Returns:
        The surface. Each vertex has the color that a ray along its inward normal would see.
    """
    field = model.get_base_model().get_field(latent)
    if not MIN_GRID_RESOLUTION <= resolution <= MAX_GRID_RESOLUTION:
        raise InvalidInputError(
            f"resolution must be between {MIN_GRID_RESOLUTION} and {MAX_GRID_RESOLUTION}, "
            f"got {resolution}"
        )
    with require_extra("mesh"):
        from skimage.measure import marching_cubes

    center = torch.tensor(model.rig.center, device=model.device)
    radius = field.bounding_radius
    volume = _sample_density(field, model.rig, center, resolution)
    peak_density = float(volume.max())
    if not peak_density > MIN_PEAK_DENSITY:
        raise NotApplicableError(
            f"the field is empty (maximum density {peak_density:.2g}), so it has no surface"
        )

    level = min(SURFACE_DENSITY / radius, peak_density / 2)
    grid_coords, faces, normals, _ = marching_cubes(volume, level, allow_degenerate=False)
    voxel_size = 2 * radius / (resolution - 1)
    vertices = center.cpu() + (torch.from_numpy(grid_coords.copy()) - 1) * voxel_size - radius
    inward_normals = -torch.from_numpy(normals.copy())
    chunks = torch.cat([vertices, inward_normals], dim=1).to(model.device).split(VERTICES_PER_CHUNK)
    colors = torch.cat(
        [_evaluate_field(field, *chunk.split(3, dim=1))[1] for chunk in chunks]
    ).cpu()
    # scikit-image winds the faces as if the higher values were outside.
    return Mesh(vertices, torch.from_numpy(faces[:, ::-1].copy()).long(), colors)


def write_mesh(mesh: Mesh, model: Generator, path: Path) -> None:
    """Write a mesh of `model` in the format of `path`'s suffix, which is one of `MESH_SUFFIXES`."""
    with require_extra("mesh"):
        import trimesh

    vertices, colors, rig = mesh.vertices, mesh.colors, model.rig
    file_type = path.suffix.lower().removeprefix(".")
    if file_type == "glb":  # glTF specifies +y as up, +z as front and linear vertex colors
        vertices = vertices @ torch.tensor([rig.right, rig.up, rig.front]).T
        colors = colors**DISPLAY_GAMMA
    colors_uint8 = (255 * colors).round().byte().numpy()
    geometry = trimesh.Trimesh(
        vertices.numpy(), mesh.faces.numpy(), vertex_colors=colors_uint8, process=False
    )
    options: dict[str, Any] = {}
    if file_type == "glb":
        complete_tree = partial(_complete_gltf_tree, card=model.card)
        options = {"include_normals": True, "tree_postprocessor": complete_tree}
    with atomic_write(path) as temporary_path:
        geometry.export(temporary_path, file_type, **options)


def _complete_gltf_tree(tree: dict[str, Any], card: ModelCard) -> None:
    """Add the license, and a matte material: glTF's default one is metallic, and looks dark."""
    tree["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0.0, "roughnessFactor": 1.0}}]
    tree["meshes"][0]["primitives"][0]["material"] = 0
    if notice := "; ".join(filter(None, (card.credit, card.licence))):
        tree["asset"]["copyright"] = notice


def _evaluate_field(
    field: RadianceField, points: Tensor, directions: Tensor
) -> tuple[Tensor, Tensor]:
    """Map points and view directions [P, 3] to densities [P] and colors [P, 3]."""
    density, color = field.evaluate(points[None, :, None], directions[None])
    return density.flatten(), color.reshape(-1, 3)


def _sample_density(field: RadianceField, rig: Rig, center: Tensor, resolution: int) -> np.ndarray:
    """Return the density on a grid [R + 2, R + 2, R + 2], whose zero border closes the mesh.

    The density is zero outside the bounding sphere, and where most cameras of the pose prior do
    not look. There it was hardly supervised in training, and is often high.
    """
    radius = field.bounding_radius
    axis = torch.linspace(-radius, radius, resolution, device=center.device)
    resize = partial(F.interpolate, mode="bilinear", align_corners=True)
    # The margin is smooth, so it is interpolated from a coarse grid: first along x, then by slice.
    coarse_margins = _compute_view_margins(rig, radius).to(center.device)
    margin_slices = resize(coarse_margins[None], (resolution, MARGIN_GRID_RESOLUTION))
    volume = torch.zeros([resolution + 2] * 3)
    for index in track_steps(resolution, "sampling the density"):
        offsets = torch.cartesian_prod(axis[index, None], axis, axis)
        margins = resize(margin_slices[None, :, :, index], (resolution, resolution))
        mask = (offsets.norm(dim=1) < radius) & (margins.flatten() > 0)
        if len(points := center + offsets[mask]):
            density = torch.zeros_like(offsets[:, 0])
            density[mask] = _evaluate_field(field, points, torch.zeros_like(points))[0]
            volume[index + 1, 1:-1, 1:-1] = density.view(resolution, resolution).cpu()
    return volume.numpy()


def _compute_view_margins(rig: Rig, radius: float) -> Tensor:
    """Return the median distance of grid points [y, x, z] from the edge of the prior's images.

    It is in image widths, and positive for a point that most cameras have in view.
    """
    axis = torch.linspace(-radius, radius, MARGIN_GRID_RESOLUTION)
    points = torch.tensor(rig.center) + torch.cartesian_prod(axis, axis, axis)
    cameras = rig.sample_cameras(NUM_VISIBILITY_CAMERAS, torch.Generator().manual_seed(0))
    margins = 0.5 - (cameras.project_points(points) - 0.5).abs().amax(-1)
    median_margins = margins.nan_to_num(-1).clamp(min=-1).median(0).values
    return median_margins.view([MARGIN_GRID_RESOLUTION] * 3).transpose(0, 1)
