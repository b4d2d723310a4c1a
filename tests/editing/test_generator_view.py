from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import ASTRONAUT, load_face_crop, load_imported_model, make_random_image

import rayshift
from rayshift import EditSession, InversionConfig, Turn
from rayshift.core.rig import EG3D_FACE_RIG
from rayshift.editing.face_inversion import _get_turned_frame, _locate_face
from rayshift.editing.generator_view import (
    PlacedImage,
    blend_uncovered_regions,
    get_resolution_share,
)
from rayshift.editing.subject import InversionResult
from rayshift.editing.warp.field import compute_warp
from rayshift.editing.warp.head import fit_head
from rayshift.editing.warp.renderer import HeadRenderer
from rayshift.media.images import pil_to_tensor
from rayshift.perception.alignment import compute_alignment_box
from rayshift.perception.faces import detect_largest_faces

PIXELS = pil_to_tensor(load_face_crop())
MINIMAL_CONFIG = InversionConfig(pivot_steps=1, tuning_steps=1)


@pytest.fixture(scope="module")
def head():
    return fit_head(PIXELS, detect_largest_faces(PIXELS[None])[0], detects_hands=False)


def load_face_model(family):
    model = load_imported_model(family)
    if family == "eg3d":
        model.rig = EG3D_FACE_RIG
    return model


def place_image(pixels, face):
    box = compute_alignment_box(face, "ffhq")
    return PlacedImage(2 * box.extract_crop(pixels, 256) - 1, box)


def test_get_resolution_share_grows_with_model_size():
    assert [get_resolution_share(size) for size in (32, 64, 128, 256, 512)] == [0, 0, 0.5, 1, 1]


def test_blend_uncovered_regions_restores_guessed_pixels_from_good_view_only(head):
    warp = compute_warp(head, 10, 0)
    layer = HeadRenderer(head, PIXELS.permute(1, 2, 0).contiguous()).render(warp)
    truth, (left, top, _, _) = layer.image.clone(), layer.bounds
    x, y = warp.face.mesh[425, :2].int().tolist()  # on the cheek
    layer.image[y - 4 : y + 4, x - 4 : x + 4] //= 2
    layer.guessed[y - 10 - top : y + 10 - top, x - 10 - left : x + 10 - left] = 1

    def blend(view_pixels):
        copy = replace(layer, image=layer.image.clone(), guessed=layer.guessed.copy())
        views = (place_image(PIXELS, head.face), place_image(view_pixels, warp.face))
        return blend_uncovered_regions(copy, warp, views, 1.0), copy.image.float()

    share, image = blend(truth.permute(2, 0, 1))
    region = np.s_[y - 3 : y + 3, x - 3 : x + 3]
    assert share == 1
    assert (image - truth)[region].abs().mean() < 0.15 * truth[region].float().mean()
    assert (image - truth).abs().mean() < 1
    share, image = blend(pil_to_tensor(make_random_image(size=(256, 256))))
    assert share == 0
    assert torch.equal(image, layer.image.float())


def test_blend_uncovered_regions_keeps_guessed_eye_of_photo(head):
    warp = compute_warp(head, 10, 0)
    layer = HeadRenderer(head, PIXELS.permute(1, 2, 0).contiguous()).render(warp)
    view = layer.image.permute(2, 0, 1).clone()
    x, y = warp.face.landmarks[1].int().tolist()
    eye = np.s_[y - 2 : y + 2, x - 3 : x + 3]
    layer.image[eye] = 0
    left, top, _, _ = layer.bounds
    layer.guessed[y - 10 - top : y + 10 - top, x - 10 - left : x + 10 - left] = 1
    views = (place_image(PIXELS, head.face), place_image(view, warp.face))
    assert blend_uncovered_regions(layer, warp, views, 1.0) == 1
    assert layer.image[eye].max() < 10


@pytest.mark.parametrize("angles", [(0, 0, 15), (25, 12, 0), (-20, -8, -10)])
def test_turned_eg3d_camera_projects_head_onto_warp(head, angles):
    model = load_face_model("eg3d")
    crop_box, camera = _locate_face(model, head.face)
    warp = compute_warp(head, *angles, is_draft=True)
    box, turned = _get_turned_frame(InversionResult(model, None, camera, crop_box), warp)
    # The world's up axis must run along the turned head's, whatever the crop takes of the roll.
    ends = turned.project_points(torch.tensor([[0, -0.1, 0.2], [0, 0.1, 0.2]]))
    dx, dy = box.to_image_coords(ends.view(2, 2)).diff(dim=0)[0].tolist()
    assert np.degrees(np.arctan2(-dx, -dy)) == pytest.approx(warp.face.roll, abs=1)
    assert warp.face.roll - head.face.roll == pytest.approx(angles[2], abs=3)


@pytest.mark.parametrize("family", ["eg3d", "gmpi"])
def test_imported_model_inverts_and_edits(family, tmp_path):
    model, photo = load_face_model(family), load_face_crop()
    path = rayshift.invert(photo, tmp_path / "a.safetensors", model=model, inversion=MINIMAL_CONFIG)
    session = EditSession(photo, subject=path, method="generator")
    result = session.render(Turn(5, roll=5), force=True, measure=False)
    assert result.faces[0].generator_share == 1
    assert result.image.size == photo.size
    assert result.image != photo


def test_generator_method_redraws_head_and_keeps_background(astronaut_subject):
    warped, generated = (
        rayshift.edit(ASTRONAUT, turns=Turn(15), subject=astronaut_subject, method=method)
        for method in ("auto", "generator")
    )
    assert (warped.faces[0].generator_share, generated.faces[0].generator_share) == (0, 1)
    assert generated.faces[0].after == pytest.approx(warped.faces[0].after, abs=5)
    difference = np.abs(np.array(generated.image).astype(int) - np.array(warped.image))
    assert 1 < difference[90:170, 190:260].mean() < 20
    assert not difference[280:].any()
