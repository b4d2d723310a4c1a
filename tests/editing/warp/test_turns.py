import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from samples import ASTRONAUT, ASTRONAUT_FACE_BOX
from scipy import ndimage
from scipy.spatial.transform import Rotation

from rayshift.editing.warp import renderer as renderer_module
from rayshift.editing.warp.accessories import find_accessories
from rayshift.editing.warp.checks import (
    find_largest_turn,
    find_measurement_problem,
    find_reliable_range,
    find_turn_problem,
)
from rayshift.editing.warp.ears import locate_ear
from rayshift.editing.warp.field import compute_warp
from rayshift.editing.warp.head import EYE_POLYGONS, fit_head
from rayshift.editing.warp.materials import Materials
from rayshift.editing.warp.mirroring import compute_mirror_layer
from rayshift.editing.warp.motion import compute_rotation, decompose_rotation
from rayshift.editing.warp.neck import NeckJunction, locate_neck_junction
from rayshift.editing.warp.raster import (
    MAP_RESOLUTION,
    make_canvas_grid,
    resize_map,
    sample_map,
    transform_coords,
)
from rayshift.editing.warp.renderer import HeadRenderer
from rayshift.editing.warp.second_layer import build_second_layer
from rayshift.editing.warp.shape import fit_shape
from rayshift.editing.warp.template import load_head_template
from rayshift.perception.faces import detect_faces

LOWER_LIP_INDEX, FAR_CHIN_INDEX = 17, 150  # in the face mesh
FOREHEAD_INDICES = [10, 109]


def detect_all_faces(image):
    return detect_faces([image.permute(2, 0, 1)], math.inf)[0]


def get_angles(face):
    return np.array([face.yaw, face.pitch, face.roll])


def build_renderer(image, plate=None, **options):
    face, *other_faces = detect_all_faces(image)
    head = fit_head(image.permute(2, 0, 1), face, other_faces, detects_hands=False, **options)
    return HeadRenderer(head, image, plate)


def render_turn(renderer, *angles, **options):
    return renderer.render(compute_warp(renderer.head, *angles), **options)


def expand_mask(layer, mask):
    left, top, right, bottom = layer.bounds
    expanded = np.zeros(layer.image.shape[:2], np.float32)
    expanded[top:bottom, left:right] = mask
    return expanded


@pytest.fixture(scope="module")
def photo():
    return torch.from_numpy(np.array(Image.open(ASTRONAUT).convert("RGB").crop(ASTRONAUT_FACE_BOX)))


@pytest.fixture(scope="module")
def renderer(photo):
    return build_renderer(photo)


@pytest.fixture(scope="module")
def head(renderer):
    return renderer.head


@pytest.mark.parametrize("yaw", [-30, 0, 15])
def test_fit_shape_recovers_pose_of_template(yaw, head):
    rotation = np.diag([1, -1, -1]) @ Rotation.from_euler("y", -yaw, degrees=True).as_matrix()
    mesh = 12 * load_head_template().interpolate_landmarks(yaw) @ rotation.T + 200
    shape = fit_shape(replace(head.face, mesh=torch.from_numpy(mesh).float()))
    assert Rotation.from_matrix(shape.rotation @ rotation.T).magnitude() < math.radians(2)
    assert shape.scale == pytest.approx(12, rel=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_decompose_rotation_preserves_rotation(seed, head):
    rotation = compute_rotation(head, *np.random.default_rng(seed).uniform(-30, 30, 3))
    motion = replace(decompose_rotation(head, rotation), depth_scale=1.0)
    moved = motion.move_points(np.vstack([np.zeros(3), np.eye(3)]))
    assert pytest.approx(rotation, abs=1e-5) == (moved[1:] - moved[0]).T


@pytest.mark.parametrize("angles", [(15, 0, 0), (-15, 0, 0), (0, -10, 0), (0, 6, 0), (10, 0, -12)])
def test_render_reaches_requested_angles(angles, renderer, head):
    warp = compute_warp(head, *angles)
    (face,) = detect_all_faces(renderer.render(warp).image)
    assert get_angles(face) - get_angles(head.face) == pytest.approx(angles, abs=3)
    assert (face.landmarks - warp.face.landmarks).norm(dim=1).max() < 0.05 * face.size


def test_render_changes_no_pixel_without_turn(renderer, photo):
    assert torch.equal(render_turn(renderer, 0, 0, 0).image, photo)


def test_render_converges_to_photo_for_small_turn(renderer, photo):
    difference = (render_turn(renderer, 0.01, 0, 0).image.int() - photo.int()).abs()
    assert difference.max() <= 2


def test_render_keeps_background_still(renderer, photo):
    layer = render_turn(renderer, 20, 0, 0)
    is_person = expand_mask(layer, layer.alpha) > 0.02
    left, top, right, bottom = renderer.layers.bounds
    is_person[top:bottom, left:right] |= renderer.layers.foreground[..., 3] > 0.02
    is_far = ndimage.distance_transform_edt(~is_person) > 2.5 * renderer.head.pixels_per_cm
    assert (layer.image.int() - photo.int()).abs().numpy()[is_far].max() <= 1


def test_render_keeps_grain_of_plain_background(renderer, photo):
    left, top, right, bottom = renderer.layers.bounds
    alpha = np.zeros((*photo.shape[:2], 1))
    alpha[top:bottom, left:right] = renderer.layers.foreground[..., 3:]
    backdrop = np.random.default_rng(0).normal(200, 1, alpha.shape)
    image = torch.from_numpy(
        (backdrop + alpha * (photo.numpy() - backdrop)).round().astype("uint8")
    )
    layer = render_turn(build_renderer(image), 20, 0, 0)
    is_person = (expand_mask(layer, layer.alpha) > 0.01) | (alpha[..., 0] > 0.01)
    distance = ndimage.distance_transform_edt(~is_person)[:130]
    assert 0.7 < layer.image.numpy()[:130][(distance > 3) & (distance < 9)].std() < 1.25


def test_changed_mask_is_solid_and_covers_edit(renderer, photo):
    layer = render_turn(renderer, 20, 0, 0)
    is_masked = expand_mask(layer, layer.changed) > 0
    assert not (layer.image != photo).any(2).numpy()[~is_masked].any()
    assert ndimage.label(is_masked)[1] == 1
    assert np.array_equal(ndimage.binary_fill_holes(is_masked), is_masked)


def test_guessed_mask_grows_with_angle_on_approaching_side(renderer, head):
    small, large = (render_turn(renderer, yaw, 0, 0) for yaw in (8, 25))
    guessed = expand_mask(large, large.guessed * large.alpha)
    assert guessed.sum() > 3 * (small.guessed * small.alpha).sum()
    center = round(head.canvas.x)
    assert (guessed[:, center:] > 0.5).sum() > 3 * (guessed[:, :center] > 0.5).sum()


def test_render_takes_uncovered_background_from_plate(renderer, head, photo):
    is_hidden = np.zeros(photo.shape[:2], bool)
    left, top, right, bottom = renderer.layers.bounds
    is_hidden[top:bottom, left:right] = renderer.layers.foreground[..., 3] > 0.99
    plate = photo.clone()
    plate[is_hidden] = torch.tensor([0, 0, 255], dtype=torch.uint8)
    layer = render_turn(HeadRenderer(head, photo, plate), 0, 0, 15)
    is_uncovered = is_hidden & (expand_mask(layer, layer.alpha < 0.01) > 0)
    assert is_uncovered.sum() > 100
    assert np.median(layer.image.numpy()[is_uncovered], axis=0) == pytest.approx([0, 0, 255], abs=5)


def test_render_gives_same_result_in_strips(renderer, monkeypatch):
    expected = render_turn(renderer, 20, 5, 5).image
    monkeypatch.setattr(renderer_module, "STRIP_PIXELS", 1)
    assert (render_turn(renderer, 20, 5, 5).image.int() - expected.int()).abs().max() <= 1


def test_render_gives_same_result_at_16_bits_with_alpha(renderer, head, photo):
    deep = (torch.cat([photo, torch.full_like(photo[..., :1], 255)], 2).int() * 257).to(
        torch.uint16
    )
    result = render_turn(HeadRenderer(head, deep), 15, 0, 0).image.int()
    assert (result[..., :3] / 257 - render_turn(renderer, 15, 0, 0).image).abs().max() < 1
    assert (result[..., 3] == 65535).all()


@pytest.mark.parametrize("step", [3, 64, 256])
def test_render_accepts_reduced_photo(step, head, photo):
    reduced = photo[::step, ::step].contiguous()
    layer = HeadRenderer(head, reduced).render(compute_warp(head, 15, 0, 0, is_draft=True))
    assert layer.image.shape == reduced.shape
    assert np.isfinite(layer.guessed).all()


@pytest.mark.parametrize("angles", [(90, 0, 0), (-180, 0, 0), (0, 90, 0), (70, -70, 170)])
def test_render_stays_finite_at_forced_angles(angles, renderer, head):
    layer = renderer.render(compute_warp(head, *angles, is_draft=True))
    assert np.isfinite([layer.alpha, layer.guessed, layer.changed]).all()


def test_get_source_coords_inverts_transform_points(head):
    warp, points = compute_warp(head, 12, 5, 8), head.face.landmarks.numpy()
    restored = warp.get_source_coords(warp.transform_points(points)[None])[0]
    assert restored == pytest.approx(points, abs=0.3)


@pytest.mark.parametrize("angles", [(-15, 0, 0), (0, 10, 0), (0, 0, -12)])
def test_warp_reads_nothing_beyond_frame(angles, photo):
    cropped = photo[35:, 80:].contiguous()  # cuts the hair at the top and on the left
    head = build_renderer(cropped).head
    points = np.dstack(np.meshgrid(np.arange(100), np.arange(100))) + 0.5
    sources = compute_warp(head, *angles).get_source_coords(points)
    alpha = sample_map(head.matte, transform_coords(sources, head.photo_to_canvas))
    assert sources[alpha > 0.1].min() > -1


def test_render_leaves_touching_head_unchanged(photo):
    pair = torch.cat([photo[:, 30:190], photo[:, 30:190].flip(1)], dim=1)
    renderer = build_renderer(pair)
    for angles in ((20, 0, 0), (-20, 0, 0), (0, 0, -12)):
        assert torch.equal(render_turn(renderer, *angles).image[:, 172:], pair[:, 172:])


def test_compute_mirror_layer_supplies_hidden_side_only(renderer, head):
    assert compute_mirror_layer(compute_warp(head, 15, 0)) is None
    turned = build_renderer(render_turn(renderer, 28, 0, 0).image)
    assert compute_mirror_layer(compute_warp(turned.head, 5, 0)) is None
    warp = compute_warp(turned.head, -turned.head.face.yaw, 0)
    weight = compute_mirror_layer(warp).weight
    assert weight[:, : len(weight) // 2].max() > 0.9
    assert weight[make_canvas_grid(len(weight))[..., 0] > 2].max() < 0.01
    for own_points in (EYE_POLYGONS[0], FOREHEAD_INDICES):
        points = turned.head.shape.project_points(turned.head.shape.landmarks[own_points])[:, :2]
        assert sample_map(weight, warp.move_points(points)).mean() < 0.05
    (face,) = detect_all_faces(turned.render(warp).image)
    assert abs(face.yaw) < 3


def test_find_reliable_range_agrees_with_find_turn_problem(head):
    for axis, limits in zip(np.eye(3), find_reliable_range(head), strict=True):
        for limit in limits:
            assert abs(limit) >= 10
            assert find_turn_problem(head, tuple(limit * axis)) is None
            assert find_turn_problem(head, tuple((limit + np.sign(limit)) * axis)) is not None


def test_find_largest_turn_keeps_direction(head):
    assert "yaw would reach" in find_turn_problem(head, (60, 6, 0))
    yaw, pitch, roll = find_largest_turn(head, (60, 6, 0))
    assert 25 <= yaw <= 36
    assert (pitch, roll) == (round(yaw / 10), 0)


def test_find_turn_problem_reports_distortion_by_keep_mask(photo, head):
    mask, (x, y) = torch.zeros(1, 256, 256, dtype=torch.uint8), head.face.landmarks[2].int()
    mask[:, y - 50 : y + 50, x - 40 : x - 10] = 255
    renderer = build_renderer(photo, keep_mask=mask)
    assert "distorted" in find_turn_problem(renderer.head, (25, 0, 0))
    assert torch.equal(render_turn(renderer, 25, 0, 5).image[mask[0] > 0], photo[mask[0] > 0])


@pytest.mark.parametrize(
    ("measured", "expected"),
    [((14, 1, 0), None), ((1, 0, 0), "yaw changed by 1° instead of 15°"), (None, "no face")],
)
def test_find_measurement_problem_compares_angles(measured, expected):
    problem = find_measurement_problem((15, 0, 0), measured)
    assert problem is None if expected is None else expected in problem


def test_warp_keeps_width_of_chin_occluder_and_refuses_large_turn(photo, head):
    image, scale = photo.clone(), head.pixels_per_cm
    x, y = head.face.mesh[LOWER_LIP_INDEX, :2].tolist()
    left, right, top = round(x - 1.3 * scale), round(x + 1.3 * scale), round(y + 0.6 * scale)
    image[top : top + round(9 * scale), left:right] = torch.tensor([60, 62, 70], dtype=torch.uint8)
    occluded = fit_head(image.permute(2, 0, 1), head.face, detects_hands=False)
    assert not head.obstacles.chin_occluder.any()
    assert find_turn_problem(occluded, (15, 0, 0)) is None
    assert "in front of the chin" in find_turn_problem(occluded, (25, 0, 0))
    edges = np.array([[left, top + 2 * scale], [right, top + 2 * scale]], np.float32)
    moved = compute_warp(occluded, 15, 0).transform_points(edges)
    assert moved[1, 0] - moved[0, 0] == pytest.approx(right - left, rel=0.05)


def test_fit_head_does_not_take_chin_shadow_for_occluder(photo, head):
    image, scale = photo.clone(), head.pixels_per_cm
    x, y = head.face.mesh[LOWER_LIP_INDEX, :2].tolist()
    image[round(y + 0.6 * scale) :, round(x - 1.3 * scale) : round(x + 1.3 * scale)] //= 6
    shaded = fit_head(image.permute(2, 0, 1), head.face, detects_hands=False)
    assert not shaded.obstacles.chin_occluder.any()


def make_synthetic_matte(head, ear_offset=0):
    """Return an outline with ears, and a neck 4 cm in radius that ends in shoulders."""
    x, y = np.moveaxis(make_canvas_grid(len(head.face_distance)), -1, 0)
    y = y - head.shape.project_points(head.shape.ears[1])[:, 1].mean()
    half_width = np.select([np.abs(y - ear_offset) < 3, y < 3, y < 14], [9.0, 7.5, 4.0], 15.0)
    return ((np.abs(x) < half_width) | (head.face_distance < 0)).astype(np.float32)


def locate_synthetic_ear(head, ear_offset):
    matte = make_synthetic_matte(head, ear_offset)
    return locate_ear(head.shape, head.shape.ears[1], matte, matte, head.face_distance)


def test_locate_ear_follows_height_of_bulge_in_outline(head):
    high, low = (locate_synthetic_ear(head, offset).root[1] for offset in (-1, 1))
    assert low - high == pytest.approx(2, abs=0.3)


def test_locate_neck_junction_finds_outline_of_neck_below_jaw(head):
    matte, ear = make_synthetic_matte(head), locate_synthetic_ear(head, 0)
    materials = Materials(matte, *np.zeros((3, *matte.shape), np.float32))
    point, _ = locate_neck_junction(head.shape, ear, matte, materials, head.face_distance)
    assert point[0] == pytest.approx(4, abs=0.25)
    assert 0.5 < sample_map(head.face_distance, point[None]) < 1.1
    covered = replace(ear, exposure=0.0)
    assert locate_neck_junction(head.shape, covered, matte, materials, head.face_distance) is None


@pytest.mark.parametrize("yaw", [-25, 25])
def test_render_continues_still_neck_behind_jaw(yaw, head, photo):
    matte, side = make_synthetic_matte(head), int(yaw > 0)
    zeros, ears = np.zeros_like(matte), [replace(ear, exposure=1.0) for ear in head.ears]
    materials = Materials(matte, zeros, zeros, zeros)
    junction = locate_neck_junction(head.shape, ears[side], matte, materials, head.face_distance)
    bare = replace(
        head,
        matte=resize_map(matte, len(head.matte)),
        ears=ears,
        neck_junctions=(junction, junction),
        behind_ears=build_second_layer(head.image, matte, ears, matte),
    )
    warp = compute_warp(bare, yaw, 0)
    below, above = junction.point + np.array([[0, 1], [-0.3 * np.sign(yaw), -1]])
    assert warp.move_points(below[None])[0] == pytest.approx(below, abs=0.15)
    assert sample_map(bare.matte, sample_map(warp.source_map, above[None])) < 0.5
    layer = HeadRenderer(bare, photo).render(warp)
    x, y = (head.canvas_to_photo @ (*above, 1)).astype(int)
    assert expand_mask(layer, layer.alpha)[y, x] > 0.9


def test_warp_keeps_width_of_earring(head, photo):
    image, scale = photo.clone(), head.pixels_per_cm
    center = head.ears[1].root[:2] + np.array([0.6, 3.5])
    x, y = head.canvas_to_photo @ (*center, 1)
    rows, columns = np.indices(photo.shape[:2])
    radii = np.hypot(columns - x, rows - y) / scale
    image[radii < 0.9], image[radii < 0.5] = 20, 255
    image_map = head.canvas.extract_crop(image.permute(2, 0, 1), 512)[0].permute(1, 2, 0).numpy()
    accessories = find_accessories(
        image_map, np.ones_like(head.matte), head.face_distance, head.ears[1].root[1]
    )
    plain, adorned = (
        sample_map(compute_warp(replace(head, accessories=values), 25, 0).stretch, center[None])
        for values in (0 * accessories, accessories)
    )
    assert abs(adorned - 1) < 0.2 < abs(plain - 1)


def test_find_turn_problem_reports_face_that_would_leave_photo(photo, head):
    cropped = build_renderer(photo[:, head.face.box[0] + 6 :].contiguous()).head
    assert "would move beyond the photo's edge" in find_turn_problem(cropped, (20, 0, 0))


def test_warp_carries_far_chin_away_from_clothes_behind_it(renderer):
    turned = build_renderer(render_turn(renderer, 28, 0, 0).image).head
    rim = turned.shape.project_points(turned.shape.landmarks[[FAR_CHIN_INDEX]])[:, :2] - (0.3, 0)
    is_clothes = (turned.face_distance > 0.5) & (make_canvas_grid(MAP_RESOLUTION)[..., 1] > 6)
    occluded = replace(
        turned,
        matte=np.maximum(turned.matte, resize_map(is_clothes, len(turned.matte))),
        skin=(turned.face_distance <= 0.5).astype(np.float32),
        ears=[replace(ear, exposure=1.0, is_visible=ear.root[0] > 0) for ear in turned.ears],
        neck_junctions=(NeckJunction(rim[0] + (2, 2), 0.8), None),
        obstacles=replace(turned.obstacles, clothes=is_clothes.astype(np.float32)),
    )
    assert sample_map(compute_warp(occluded, -25, 0).stretch, rim) < 2


def test_long_hair_weight_needs_covered_ear_and_hair_beside_chin(head):
    def compute_weight(exposure, matte):
        ears = [replace(ear, exposure=exposure) for ear in head.ears]
        return replace(head, ears=ears, matte=matte).long_hair_weight

    assert compute_weight(0.0, np.ones_like(head.matte)) == 1
    assert compute_weight(1.0, np.ones_like(head.matte)) == 0
    assert compute_weight(0.0, make_synthetic_matte(head)) == 0
