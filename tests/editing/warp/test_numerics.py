import numpy as np
import pytest

from rayshift.editing.warp.field import invert_displacement
from rayshift.editing.warp.patches import PATCH_RADIUS, blend_patches, match_patches
from rayshift.editing.warp.raster import (
    compute_signed_distance,
    inpaint_smooth,
    make_canvas_grid,
    rasterize_surface,
    sample_map,
)
from rayshift.editing.warp.shading import estimate_light
from rayshift.editing.warp.template import compute_normals, load_head_template
from rayshift.editing.warp.thin_plate import solve_thin_plate


@pytest.mark.parametrize("seed", range(3))
def test_solve_thin_plate_matches_dense_least_squares(seed):
    rng, shape, spacing = np.random.default_rng(seed), (5 + seed, 7 - seed), 0.5
    weights, values = rng.random(shape), rng.normal(size=shape)
    stiffness, tension_x, tension_y = rng.random(3)
    basis = np.eye(weights.size).reshape(-1, *shape)
    system = np.diag(weights.ravel())
    for weight, derivative in (
        (stiffness, np.diff(basis, 2, axis=1) / spacing**2),
        (stiffness, np.diff(basis, 2, axis=2) / spacing**2),
        (2 * stiffness, np.diff(np.diff(basis, axis=1), axis=2) / spacing**2),
        (tension_x, np.diff(basis, axis=2) / spacing),
        (tension_y, np.diff(basis, axis=1) / spacing),
    ):
        operator = derivative.reshape(weights.size, -1)
        system += weight * operator @ operator.T
    expected = np.linalg.solve(system, (weights * values).ravel()).reshape(shape)
    ones = np.ones(shape)
    tension = (tension_x * ones, tension_y * ones)
    actual = solve_thin_plate([(weights, values)], stiffness * ones, tension, spacing)
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_invert_displacement_undoes_smooth_field(seed):
    frequency_x, frequency_y, phase = np.random.default_rng(seed).uniform(0.1, 0.3, 3).tolist()
    x, y = np.moveaxis(make_canvas_grid(128), -1, 0)
    field = 2 * np.sin(frequency_x * x + frequency_y * y + phase)
    offsets = invert_displacement(field, 300)
    sources = make_canvas_grid(300) + np.dstack([offsets, 0 * offsets])
    assert np.abs(offsets + sample_map(field, sources))[30:-30, 30:-30].max() < 0.04


def test_invert_displacement_shows_near_surface_at_fold():
    x = make_canvas_grid(256)[..., 0]
    offsets = invert_displacement(np.where(x < 0, np.float32(3), np.float32(0)), 256)
    assert offsets[(x > -10) & (x < 2.5)] == pytest.approx(-3, abs=1e-4)
    assert offsets[x > 3.5] == pytest.approx(0, abs=1e-4)


def test_rasterize_surface_keeps_front_of_template():
    vertices = load_head_template().vertices * (1, -1, -1)
    coverage, depth = rasterize_surface(vertices, vertices[..., 2:])
    assert sample_map(depth[..., 0], np.array([[0.0, 0.0]])) == pytest.approx(-13, abs=0.4)
    assert depth[compute_signed_distance(coverage) < -1.5].max() < 0


def test_head_template_is_symmetric_with_outward_normals():
    template = load_head_template()
    assert template.vertices[:, ::-1] * (-1, 1, 1) == pytest.approx(template.vertices, abs=1e-2)
    radial = (template.vertices - (0, 0, 1)) * (1, 0, 1)
    assert ((compute_normals(template.vertices) * radial).sum(-1) > 0).all()
    assert (np.diff(template.measured_yaws) > 0).all()


@pytest.mark.parametrize("shape", [(1, 1), (9, 14), (64, 33)])
def test_inpaint_smooth_keeps_known_pixels_and_their_range(shape):
    rng = np.random.default_rng(0)
    image, is_known = rng.uniform(2, 3, (*shape, 3)), rng.random(shape) < 0.1
    is_known[0, 0] = True
    filled = inpaint_smooth(np.where(is_known[..., None], image, 100), is_known)
    assert filled[is_known] == pytest.approx(image[is_known])
    assert 2 <= filled.min() <= filled.max() <= 3


def test_match_patches_continues_stripes_into_hole():
    rows, columns = np.indices((96, 96))
    image = np.dstack([(rows + columns) % 12 < 4] * 3).astype(np.float32)
    is_hole = (np.abs(rows - 48) < 10) & (np.abs(columns - 48) < 10)
    smooth = inpaint_smooth(image, ~is_hole)
    patches = match_patches(smooth, ~is_hole, is_hole)
    filled = blend_patches(smooth, smooth, patches, PATCH_RADIUS)
    assert np.abs(filled - image)[is_hole].max() < 0.02


def test_estimate_light_ignores_dark_outliers():
    rng, light = np.random.default_rng(0), np.array([0.3, -0.2, -0.4])
    normals = rng.normal(size=(40, 40, 3))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    luminance = np.where(normals[..., 0] > 0.7, 0.02, 0.5 * np.exp(normals @ light) - 0.05)
    estimate = estimate_light(np.dstack([luminance] * 3), normals, np.ones((40, 40), bool))
    assert estimate == pytest.approx(light, abs=0.05)
