"""Shape accuracy of a radiance field trained on toy cars, whose ground-truth meshes are known."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from rayshift.data.toy_cars import make_toy_car
from rayshift.exporters.mesh import extract_mesh
from rayshift.metrics.bootstrap import Estimate
from rayshift.metrics.context import EvaluationContext, MetricResult
from rayshift.metrics.distances import compute_chamfer_distance

SAMPLES_PER_SHAPE = 20  # one shape is evaluated for this many of `config.num_samples`
MIN_SHAPES = 2
MAX_SHAPES = 100
POINTS_PER_SHAPE = 512
MESH_RESOLUTION = 48
NUM_ALIGNMENT_PAIRS = 8
ALIGNMENT_STEP_DEGREES = 15.0


def sample_surface_points(vertices: Tensor, faces: Tensor) -> Tensor:
    """Sample points uniformly on a triangle mesh, with a fixed seed.

    Args:
        vertices: Positions [V, 3].
        faces: Vertex indices [F, 3].

    Returns:
        Points [POINTS_PER_SHAPE, 3].
    """
    rng = torch.Generator().manual_seed(0)
    triangles = vertices[faces]
    a, b, c = triangles.unbind(1)
    double_areas = torch.linalg.cross(b - a, c - a).norm(dim=1)
    # Normalized exponential variates are uniformly distributed barycentric coordinates.
    weights = torch.empty(POINTS_PER_SHAPE, 3, 1).exponential_(generator=rng)
    face_indices = double_areas.multinomial(POINTS_PER_SHAPE, replacement=True, generator=rng)
    return (triangles[face_indices] * weights).sum(1) / weights.sum(1)


def find_z_rotation(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """Search for the rotation about z that best aligns pairs of point clouds [P, 3].

    Returns:
        A matrix R [3, 3] that minimizes the Chamfer distances of `source @ R` to `target`.
    """
    angles = torch.arange(0, 360, ALIGNMENT_STEP_DEGREES).deg2rad()
    z_cross_matrix = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 0]])
    rotations = torch.linalg.matrix_exp(angles[:, None, None] * z_cross_matrix)

    def compute_cost(rotation: Tensor) -> float:
        pairs = zip(sources, targets, strict=True)
        return sum(compute_chamfer_distance(source @ rotation, target) for source, target in pairs)

    return min(rotations, key=compute_cost)


def compute_chamfer_metrics(context: EvaluationContext) -> Iterator[MetricResult]:
    """Yield the mean Chamfer distance from each ground-truth car to its nearest generated shape."""
    num_shapes = min(max(context.config.num_samples // SAMPLES_PER_SHAPE, MIN_SHAPES), MAX_SHAPES)

    def sample_generated_points(sample_indices: range) -> Tensor:
        mesh = extract_mesh(context.model, context.get_latents(sample_indices), MESH_RESOLUTION)
        return sample_surface_points(mesh.vertices, mesh.faces)

    generated_points = context.map_batches(
        sample_generated_points, num_shapes, "meshing", batch_size=1
    )
    ground_truth_points = []
    for index in range(num_shapes):
        car, _ = make_toy_car(index)
        vertices, faces, *_ = car.build_mesh()
        ground_truth_points.append(sample_surface_points(vertices, faces))
    # A field that is trained without camera labels chooses its own forward direction.
    rotation = find_z_rotation(
        generated_points[:NUM_ALIGNMENT_PAIRS], ground_truth_points[:NUM_ALIGNMENT_PAIRS]
    )
    aligned_points = [points @ rotation for points in generated_points]
    nearest_distances = [
        min(compute_chamfer_distance(points, target) for points in aligned_points)
        for target in ground_truth_points
    ]
    metadata = context.get_metadata(
        num_shapes, cameras="none", points=POINTS_PER_SHAPE, unit="world units; a car is 3.7 long"
    )
    yield MetricResult("chamfer", Estimate.from_mean(torch.tensor(nearest_distances)), metadata)
