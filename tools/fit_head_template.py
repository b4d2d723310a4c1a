"""Fit the head template in src/rayshift/assets to the mean head of ICT-FaceKit.

    python tools/fit_head_template.py generic_neutral_mesh.obj head_template.safetensors

The mesh is FaceXModel/generic_neutral_mesh.obj of https://github.com/ICT-VGL/ICT-FaceKit (MIT).
The template is a smoothed, symmetric map of its radius about a vertical axis, without the ears.
Renderings of the mesh at several yaws calibrate which points the face mesh network marks.
"""

import math
import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.numpy import save_file
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from rayshift.editing.warp.raster import inpaint_smooth, smoothstep
from rayshift.editing.warp.template import (
    AXIS_Z,
    compute_normals,
    compute_vertices,
    normalize_vectors,
)
from rayshift.perception.faces import detect_faces

SKIN_POLYGON_COUNT = 11144  # the face, head and neck; the mouth's interior and the eyes follow
SAMPLES_PER_SQUARE_CM = 1200
ROW_COUNT, COLUMN_COUNT = 112, 129
NECK_HEIGHT = -9.0  # cm; below it, the neck continues without the shoulders
CALIBRATION_YAWS = (-45, -30, -15, 0, 15, 30, 45)
RESOLUTION, PIXELS_PER_CM = 512, 13


def sample_surface(path):
    """Return random points [N, 3] on the skin of the mesh, and their normals."""
    lines = [line.split() for line in path.read_text().splitlines()]
    vertices = np.array([line[1:] for line in lines if line[:1] == ["v"]], float)
    polygons = [line[1:] for line in lines if line[:1] == ["f"]][:SKIN_POLYGON_COUNT]
    polygons = [[int(corner.split("/")[0]) - 1 for corner in polygon] for polygon in polygons]
    triangles = np.array([(p[0], p[k], p[k + 1]) for p in polygons for k in range(1, len(p) - 1)])
    corners = vertices[triangles]
    cross = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals = np.zeros_like(vertices)
    np.add.at(normals, triangles, cross[:, None])
    counts = np.ceil(np.linalg.norm(cross, axis=1) / 2 * SAMPLES_PER_SQUARE_CM).astype(int)
    indices = np.repeat(triangles, counts, axis=0)
    weights = np.random.default_rng(0).dirichlet(np.ones(3), len(indices))
    return tuple(
        np.einsum("nk,nkd->nd", weights, values[indices])
        for values in (vertices, normalize_vectors(normals))
    )


def fit_radii(points):
    """Return the template's radii, heights and azimuths. The grid is denser on the face."""
    steps = np.linspace(0, 1, ROW_COUNT)
    heights = -12 + (points[:, 1].max() + 12) * (1.25 * steps - 0.25 * steps**5)
    steps = np.linspace(-1, 1, COLUMN_COUNT)
    azimuths = np.pi * (0.55 * steps + 0.45 * steps**3)
    x, y, z = np.concatenate([points, points * [-1, 1, 1]]).T
    is_ear = (np.abs(x) > 5) & (np.hypot((y - 0.7) / 4, (z + 0.22 * y - 0.3) / 2.7) < 1)
    is_used = ~is_ear & (y > heights[0])
    rows = np.rint(np.interp(y, heights, np.arange(ROW_COUNT))).astype(int)
    angles = np.arctan2(x, z - AXIS_Z)
    columns = np.rint(np.interp(angles, azimuths, np.arange(COLUMN_COUNT))).astype(int)
    radii = np.zeros((ROW_COUNT, COLUMN_COUNT), np.float32)
    np.maximum.at(radii, (rows[is_used], columns[is_used]), np.hypot(x, z - AXIS_Z)[is_used])
    is_known = radii > 0
    is_known[rows[is_ear], columns[is_ear]] = False
    is_known[-1], radii[-1] = True, 0.01
    filled = inpaint_smooth(radii, is_known)
    for _ in range(300):
        filled = np.where(is_known, radii, ndimage.uniform_filter(filled, 3, mode="nearest"))
    filled = ndimage.gaussian_filter(filled, 0.8, mode="nearest")
    filled[-1] = 0.01
    neck_row = np.searchsorted(heights, NECK_HEIGHT)
    filled[:neck_row] = np.minimum(filled[:neck_row], filled[neck_row])
    return (filled + filled[:, ::-1]) / 2, heights, azimuths


def paint_features(points):
    """Return skin with eyes, brows and lips, [N, 3]: the network was trained on photos."""
    x, y, z = np.abs(points[:, 0]), points[:, 1], points[:, 2]
    colors = np.tile([0.87, 0.66, 0.56], (len(points), 1))
    for distance, color in (
        (np.hypot((x - 3.4) / 2.4, (y - 5.6 + 0.12 * (x - 3.2) ** 2) / 0.45), (0.3, 0.2, 0.15)),
        (np.hypot(x / 2.6, (y + 3.45) / 0.95), (0.75, 0.42, 0.4)),
        (np.hypot(x / 2.6, (y + 3.4) / 0.12), (0.3, 0.12, 0.1)),
        (np.hypot((x - 3.15) / 1.5, (y - 3.55) / 0.62), (0.3, 0.2, 0.18)),
        (np.hypot((x - 3.15) / 1.35, (y - 3.48) / 0.5), (0.9, 0.88, 0.85)),
        (np.hypot((x - 3.15) / 0.6, (y - 3.55) / 0.58), (0.2, 0.13, 0.1)),
    ):
        colors += np.where(z > 6, smoothstep(distance, 1.1, 0.9), 0)[:, None] * (color - colors)
    return colors


def render_view(points, normals, yaw):
    """Return the rotation to image axes, the visible points [M, 3] and the detected face."""
    rotation = np.diag([1, -1, -1]) @ Rotation.from_euler("y", -yaw, degrees=True).as_matrix()
    projected = PIXELS_PER_CM * points @ rotation.T + RESOLUTION / 2
    columns, rows = projected[:, :2].astype(int).clip(0, RESOLUTION - 1).T
    z_buffer = np.full((RESOLUTION, RESOLUTION), np.inf)
    np.minimum.at(z_buffer, (rows, columns), projected[:, 2])
    is_visible = projected[:, 2] == z_buffer[rows, columns]
    light = 0.3 + 0.7 * (normals[is_visible] @ rotation.T @ [0, -0.45, -0.89]).clip(0)
    image = np.full((RESOLUTION, RESOLUTION, 3), 0.35)
    colors = paint_features(points[is_visible])
    image[rows[is_visible], columns[is_visible]] = colors * light[:, None]
    pixels = cv2.medianBlur((255 * image.clip(0, 1)).astype(np.uint8), 3)
    (face,) = detect_faces([torch.from_numpy(pixels).permute(2, 0, 1)], math.inf)[0]
    return rotation, points[is_visible], face


def calibrate_landmarks(points, normals):
    """Return the marked points [yaws, 468, 3] and the measured yaws."""
    views = [render_view(points, normals, yaw) for yaw in CALIBRATION_YAWS]
    detected = [(face.mesh[:, :2].numpy() - RESOLUTION / 2) / PIXELS_PER_CM for *_, face in views]
    frontal = CALIBRATION_YAWS.index(0)
    visible = views[frontal][1]
    _, y, z = visible.T
    visible = visible[(z > 3) & (y + z > -1.5)]  # neither ears nor neck
    anchors = visible[KDTree(visible[:, :2] * [1, -1]).query(detected[frontal])[1]]
    landmarks = [
        anchors + (marked - anchors @ rotation[:2].T) @ rotation[:2]
        for marked, (rotation, *_) in zip(detected, views, strict=True)
    ]
    return np.array(landmarks), np.array([face.yaw for *_, face in views])


def main(mesh_path, output_path):
    points, normals = sample_surface(Path(mesh_path))
    radii, heights, azimuths = fit_radii(points)
    # The mesh has holes at the eyes and the mouth. The template, set back a little, closes them.
    caps = cv2.resize(compute_vertices(radii, heights, azimuths), None, fx=8, fy=8)
    is_cap = (caps[..., 2] > 7) & (np.abs(caps[..., 0]) < 5) & (np.abs(caps[..., 1]) < 5)
    points = np.concatenate([points, caps[is_cap] - [0, 0, 0.25]])
    normals = np.concatenate([normals, compute_normals(caps)[is_cap]])
    landmarks, measured_yaws = calibrate_landmarks(points, normals)
    print(f"yaws {CALIBRATION_YAWS} measure {measured_yaws.round(1)}")
    arrays = {"heights": heights, "azimuths": azimuths, "measured_yaws": measured_yaws}
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    arrays |= {"radii": radii.astype(np.float16), "landmarks": landmarks.astype(np.float16)}
    save_file(arrays, output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
