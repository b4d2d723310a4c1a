import math

import pytest
import torch
from PIL import Image
from samples import assert_close, load_face_crop, make_random_image

from rayshift import Rig
from rayshift.media.images import pil_to_tensor, tensor_to_pil
from rayshift.perception.alignment import compute_alignment_box, detect_alignment, estimate_camera
from rayshift.perception.crop_box import CropBox
from rayshift.perception.faces import Face, detect_faces, detect_largest_faces, load_mean_face

FOREHEAD_INDEX = 151  # in the face mesh


def test_detect_faces_orders_faces_of_very_different_sizes():
    photo = make_random_image(size=(1400, 700))
    for resolution, corner in ((120, (40, 500)), (600, (300, 50)), (200, (1100, 100))):
        photo.paste(load_face_crop(resolution), corner)
    background = make_random_image(1, (300, 300))
    faces, background_faces = detect_faces([pil_to_tensor(photo), pil_to_tensor(background)])
    assert [face.size for face in faces] == pytest.approx([49, 246, 82], rel=0.15)
    assert background_faces == []


def test_detect_faces_keeps_one_of_two_faces_on_one_skull(monkeypatch):
    photo = load_face_crop(1024)
    (face,) = detect_faces([pil_to_tensor(photo)])[0]
    x, y = face.mesh[FOREHEAD_INDEX, :2].int().tolist()
    photo.paste(load_face_crop(200).crop((45, 45, 155, 165)), (x - 55, y - 45))
    forehead = Image.new("RGB", photo.size)
    forehead.paste(photo.crop((x - 55, y - 45, x + 55, y + 75)), (x - 55, y - 45))
    (small_face,) = detect_faces([pil_to_tensor(forehead)])[0]
    detections = [[face.detection, small_face.detection]]
    monkeypatch.setattr("rayshift.perception.faces.detect_face_boxes", lambda *_: detections)
    assert len(detect_faces([pil_to_tensor(photo)])[0]) == 1


def test_detect_faces_finds_face_that_fills_the_image():
    close_up = load_face_crop().crop((80, 60, 180, 180))
    assert len(detect_faces([pil_to_tensor(close_up)])[0]) == 1


@pytest.mark.parametrize(("yaw", "pitch"), [(25, 0), (-10, 15), (33, -12)])
def test_estimate_camera_recovers_camera_of_mean_face(yaw, pitch):
    camera = Rig().camera(yaw, pitch)
    face = Face(100 + 30 * load_mean_face() @ camera.rotation[0], None)
    assert (face.yaw, face.pitch, face.scale) == pytest.approx((yaw, pitch, 30), abs=0.01)
    ffhq_camera = estimate_camera(face, compute_alignment_box(face, "ffhq"), "ffhq")
    assert_close(ffhq_camera.label, camera.label)
    eg3d_camera = estimate_camera(face, compute_alignment_box(face, "eg3d"), "eg3d")
    assert_close(eg3d_camera.position.norm(), 2.7)
    assert_close(eg3d_camera.project_points(torch.tensor([[0, 0, 0.2]])), 0.5)


@pytest.mark.parametrize(("yaw", "pitch", "roll"), [(0, 0, 20), (25, 15, 0), (-30, -10, -12)])
def test_face_roll_matches_camera_roll(yaw, pitch, roll):
    camera = Rig().camera(yaw, pitch).reframed(roll=roll)
    face = Face(load_mean_face() @ camera.rotation[0], None)
    assert (face.yaw, face.pitch, face.roll) == pytest.approx((yaw, pitch, roll), abs=0.01)


def test_face_roll_increases_with_counterclockwise_image_rotation():
    images = [pil_to_tensor(load_face_crop().rotate(degrees)) for degrees in (0, 15)]
    upright, rotated = detect_largest_faces(torch.stack(images))
    assert rotated.roll - upright.roll == pytest.approx(15, abs=2)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_detect_faces_measures_face_that_is_sideways_or_upside_down(degrees):
    images = [pil_to_tensor(load_face_crop().rotate(angle)) for angle in (0, degrees)]
    upright, rotated = detect_largest_faces(torch.stack(images))
    assert (rotated.roll - upright.roll) % 360 == pytest.approx(degrees, abs=3)
    assert (rotated.yaw, rotated.pitch) == pytest.approx((upright.yaw, upright.pitch), abs=3)
    assert not rotated.is_profile


@pytest.mark.parametrize("crop", ["ffhq", "eg3d"])
def test_detect_alignment_recognizes_only_aligned_images(crop):
    pixels = pil_to_tensor(load_face_crop())
    (face,) = detect_largest_faces(pixels[None])
    aligned = compute_alignment_box(face, crop).extract_crop(pixels, 128)
    assert detect_alignment([tensor_to_pil(2 * aligned[0] - 1)]) == crop
    assert detect_alignment([load_face_crop(), make_random_image()]) is None


def test_crop_box_extracts_rotated_region():
    image = make_random_image(size=(32, 32))
    crop = CropBox(16, 16, 32, math.pi / 2).extract_crop(pil_to_tensor(image), 32)
    assert_close(255 * crop[0], pil_to_tensor(image.transpose(Image.Transpose.ROTATE_90)), 0.01)


def test_crop_box_coordinates_round_trip():
    crop_box, points = CropBox(5, 9, 40, 0.7), torch.rand(9, 2)
    assert_close(crop_box.to_crop_coords(crop_box.to_image_coords(points)), points)
