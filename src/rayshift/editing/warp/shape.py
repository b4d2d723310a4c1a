"""Fits the head template to a face mesh, and grows it to the outline of the hair."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from rayshift.editing.warp.raster import Array, blur_map, sample_map, smoothstep
from rayshift.editing.warp.template import (
    EAR_OUTLINE,
    MIRROR,
    SKULL_CENTER,
    compute_normals,
    compute_scalp_weight,
    load_head_template,
    normalize_vectors,
)
from rayshift.perception.faces import FACE_OVAL_INDICES, Face

CM_PER_MEAN_FACE_UNIT = 5.1
FITTED_INDICES = np.union1d(FACE_OVAL_INDICES, np.arange(0, 468, 3))
POSE_ITERATIONS = 4
LANDMARK_NOISE = 0.2  # cm
# Gaussian process priors, as (standard deviation, length scale) in centimeters.
SYMMETRIC_PRIOR, ASYMMETRIC_PRIOR = (0.4, 4.0), (0.15, 3.0)
SYMMETRIC_HAIR_PRIOR, ASYMMETRIC_HAIR_PRIOR = (1.5, 6.0), (0.6, 3.5)
BACK_HAIR_PRIOR = (3.0, 8.0)  # of the hair that lengthens the head backward, such as a bun
OUTLINE_NOISE = 0.3  # cm
OUTLINE_BIN_COUNT = 64
GROWTH_ITERATIONS = 3
MIN_HAIR_THICKNESS, MAX_HAIR_THICKNESS = -2.0, 10.0  # cm
EAR_MARGIN = 2.6  # cm; the farthest that an ear stands out from the skull


@dataclass(frozen=True)
class HeadShape:
    """A fitted head. Its points are in template coordinates."""

    rotation: Array  # [3, 3], from the template's axes to the image's
    translation: Array  # [3]
    scale: float  # of the image's units per centimeter
    vertices: Array  # [rows, columns, 3], with the hair
    skin_vertices: Array  # the same without it
    landmarks: Array  # [468, 3]
    ears: Array  # [2, N, 3]: the outlines of the ears at negative and positive x

    def project_points(self, points: Array) -> Array:
        """Transform template `points` [..., 3] to the image's coordinates."""
        projected: Array = self.scale * points @ self.rotation.T + self.translation
        return projected


def fit_shape(face: Face) -> HeadShape:
    """Fit the template's pose and a smooth, mostly symmetric deformation to `face`.

    The deformation is a Gaussian process, which is marginalized while Gauss-Newton steps solve for
    the scaled orthographic pose. The result projects to the photo's pixels.
    """
    template = load_head_template()
    landmarks = template.interpolate_landmarks(face.yaw)
    anchors, target = landmarks[FITTED_INDICES], face.mesh.double().numpy()[FITTED_INDICES, :2]
    rotation, scale = face.rotation.double().numpy().T, face.scale / CM_PER_MEAN_FACE_UNIT
    translation = target.mean(0) - scale * anchors.mean(0) @ rotation[:2].T
    facing = -normalize_vectors((anchors - SKULL_CENTER) * [1, 0, 1]) @ rotation[2]
    noise = np.repeat(LANDMARK_NOISE * (1 + 2 * smoothstep(facing, 0.2, -0.2)), 2)
    kernels = _compute_shape_kernels(anchors, anchors)
    for _ in range(POSE_ITERATIONS):
        covariance = np.diag(noise**2)
        for kernel, axis in zip(kernels, rotation[:2].T, strict=True):
            covariance += np.kron(kernel, np.outer(axis, axis))
        factor, points = cho_factor(covariance), anchors @ rotation.T
        columns = [np.cross(axis, points)[:, :2] for axis in np.eye(3)] + [points[:, :2]]
        columns += [np.broadcast_to(axis, target.shape) for axis in np.eye(2)]
        jacobian = np.stack(columns, axis=-1).reshape(-1, len(columns))
        residual = ((target - translation) / scale - points[:, :2]).ravel()
        whitened = cho_solve(factor, jacobian)
        step = np.linalg.solve(whitened.T @ jacobian, whitened.T @ residual)
        coefficients = cho_solve(factor, residual - jacobian @ step).reshape(-1, 2) @ rotation[:2]
        rotation = Rotation.from_rotvec(step[:3]).as_matrix() @ rotation
        scale, translation = scale * float(np.exp(step[3])), translation + scale * step[4:]

    def deform_points(points: Array) -> Array:
        kernels = _compute_shape_kernels(points.reshape(-1, 3), anchors)
        offsets = [kernel @ values for kernel, values in zip(kernels, coefficients.T, strict=True)]
        return points + np.stack(offsets, axis=-1).reshape(points.shape)

    vertices = deform_points(template.vertices)
    ears = deform_points(np.stack([EAR_OUTLINE * MIRROR, EAR_OUTLINE]))
    return HeadShape(
        rotation,
        np.append(translation, 0),
        scale,
        vertices,
        vertices,
        deform_points(landmarks),
        ears,
    )


def grow_hair(shape: HeadShape, matte: Array, is_reliable: Array) -> HeadShape:
    """Grow the scalp until its outline meets that of the map `matte`.

    Two Gaussian processes move it: a mostly symmetric one along its normals, so that the hidden
    side resembles the visible one, and one straight back, which only a turned head shows.

    Args:
        shape: A fitted head that projects to canvas coordinates.
        matte: Map of the person's alpha.
        is_reliable: Boolean map of where the matte's outline is that of the head.
    """
    positions = load_head_template().vertices.reshape(-1, 3)
    directions = _compute_growth_directions(np.zeros(len(positions)))
    skin, amounts = shape.skin_vertices.reshape(-1, 3), np.zeros(directions.shape[:2])
    reliability = blur_map(is_reliable, 0.3)
    for _ in range(GROWTH_ITERATIONS):
        points = shape.project_points(skin + np.einsum("kn,knd->nd", amounts, directions))
        indices, outward, gaps = _measure_outline_gaps(points, positions, shape, matte)
        ends = points[indices, :2] + gaps[:, None] * outward
        gains = (directions[:, indices] @ shape.rotation[:2].T * outward).sum(-1)
        observed = (gaps + (gains * amounts[:, indices]).sum(0)).clip(max=MAX_HAIR_THICKNESS)
        # An outline that is no farther out than an ear is the ear's, and says nothing of hair.
        _, y, z = positions[indices].T
        is_ear = (np.abs(y - 0.7) < 4) & (np.abs(z) < 3) & (observed > 0) & (observed < EAR_MARGIN)
        is_used = (gains[0] > 0.3) & ~is_ear & (sample_map(reliability, ends) > 0.9)
        if not is_used.any():
            break
        amounts = _regress_growth(positions, indices[is_used], gains[:, is_used], observed[is_used])
        directions = _compute_growth_directions(amounts[0])
    grown = skin + np.einsum("kn,knd->nd", amounts, directions)
    return replace(shape, vertices=grown.reshape(shape.vertices.shape))


def _compute_growth_directions(thickness: Array) -> Array:
    """Return each vertex's motion [2, N, 3] for 1 cm of hair along its normal, and backward."""
    vertices = load_head_template().vertices
    positions = vertices.reshape(-1, 3)
    _, y, z = positions.T
    normals = compute_normals(ndimage.gaussian_filter(vertices, (3, 2, 0), mode="nearest"))
    normals[-1] = (0, 1, 0)
    normals = normals.reshape(-1, 3)
    normals[:, 1] *= smoothstep(y, -2, 4)  # hair hangs
    outward = normalize_vectors(normals) * compute_scalp_weight(positions, thickness)[:, None]
    backward = (smoothstep(z, 1, -5) * smoothstep(y, -11, -3))[:, None] * (0, 0, -1)
    return np.stack([outward, backward])


def _regress_growth(positions: Array, indices: Array, gains: Array, observed: Array) -> Array:
    """Return both processes [2, N] at `positions` [N, 3].

    At the vertices `indices` [M], their sum with weights `gains` [2, M] was `observed` [M].
    """
    anchors = positions[indices]
    mean = np.median(observed / gains[0]) * smoothstep(positions[:, 1], -5, 5)
    residuals = observed - gains[0] * mean[indices]
    outward = _compute_kernel(positions, anchors, ASYMMETRIC_HAIR_PRIOR)
    backward = np.zeros_like(outward)
    for points in (anchors, anchors * MIRROR):
        outward += _compute_kernel(positions, points, SYMMETRIC_HAIR_PRIOR)
        backward += _compute_kernel(positions, points, BACK_HAIR_PRIOR)
    kernels = np.stack([outward, backward]) * gains[:, None]
    covariance = (gains[..., None] * kernels[:, indices]).sum(0)
    covariance += np.diag((OUTLINE_NOISE / gains[0]) ** 2)
    # Distrust what the other observations do not predict, such as an object behind the head.
    precision = np.linalg.inv(covariance)
    covariance += np.diag((precision @ residuals / np.diag(precision)) ** 2 / 2)
    amounts: Array = kernels @ np.linalg.solve(covariance, residuals)
    amounts[0] += mean
    return amounts.clip(MIN_HAIR_THICKNESS, MAX_HAIR_THICKNESS)


def _measure_outline_gaps(
    points: Array, positions: Array, shape: HeadShape, matte: Array
) -> tuple[Array, Array, Array]:
    """Return outline vertices, their outward directions [N, 2] and their distances to the matte.

    Directions are radial above the skull's center and horizontal below it.
    """
    x, y = (points - shape.project_points(SKULL_CENTER))[:, :2].T
    radial = np.stack([x, np.minimum(y, 0)], axis=1)
    radii = np.linalg.norm(radial, axis=1)
    angles = np.arctan2(x, np.abs(radial[:, 1])) + np.sign(x) * np.maximum(y, 0) / 8
    bins = np.rint(angles * OUTLINE_BIN_COUNT / (2 * np.pi)).astype(int)
    bins = (bins - bins.min() + 1) * (positions[:, 1] > -9)
    max_radii = np.zeros(bins.max() + 1)
    np.maximum.at(max_radii, bins, radii)
    indices = np.flatnonzero((radii == max_radii[bins]) & (bins > 0) & (radii > 3))
    outward = normalize_vectors(radial[indices])
    steps = np.arange(MIN_HAIR_THICKNESS - 0.5, MAX_HAIR_THICKNESS, 0.1)
    rays = points[indices, None, :2] + steps[:, None] * outward[:, None]
    is_outside = sample_map(matte, rays) < 0.5
    is_valid = is_outside.any(1)
    return indices[is_valid], outward[is_valid], steps[is_outside.argmax(1)][is_valid]


def _compute_kernel(points: Array, anchors: Array, prior: tuple[float, float]) -> Array:
    std, length_scale = prior
    exponents = cdist(points, anchors, "sqeuclidean").astype(np.float32) / (-2 * length_scale**2)
    kernel: Array = std**2 * np.exp(np.maximum(exponents, -30))
    return kernel


def _compute_shape_kernels(points: Array, anchors: Array) -> tuple[Array, Array, Array]:
    """Return the covariance of the x, y and z offsets. A symmetric x offset is odd in x."""
    direct = _compute_kernel(points, anchors, SYMMETRIC_PRIOR)
    direct += _compute_kernel(points, anchors, ASYMMETRIC_PRIOR)
    mirrored = _compute_kernel(points, anchors * MIRROR, SYMMETRIC_PRIOR)
    even = direct + mirrored
    return direct - mirrored, even, even
