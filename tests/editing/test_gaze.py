import numpy as np
import pytest
import torch
from PIL import ImageDraw
from samples import load_face_crop

from rayshift import EditSession, InvalidInputError, Rig, Turn, TurnRefusedError
from rayshift.editing.eye_warp import is_eye_open, is_iris_visible, shift_iris
from rayshift.editing.gaze import IRIS_LEVER, FaceGaze
from rayshift.media.images import pil_to_tensor
from rayshift.perception.eyes import Eye
from rayshift.perception.faces import Face, detect_largest_faces, load_mean_face


def draw_eye(iris_x=0.0, opening=1.0):
    """An almond eye at (100, 80) on gray skin, with a black iris of radius 16."""
    x = torch.linspace(-40, 40, 9)
    arc = 14 * opening * (1 - (x / 40) ** 2)
    upper, lower = (torch.stack([100 + x, 80 + sign * arc], dim=1) for sign in (-1, 1))
    iris = torch.tensor([[0.0, 0], [16, 0], [0, -16], [-16, 0], [0, 16]]) + torch.tensor(
        [100 + iris_x, 80]
    )
    y, x = np.mgrid[:160, :200] + 0.5
    is_inside = np.abs(y - 80) < 14 * opening * (1 - ((x - 100) / 40) ** 2)
    values = np.where(is_inside, np.where(np.hypot(x - 100 - iris_x, y - 80) < 16, 0, 255), 128)
    return np.repeat(values[..., None], 3, axis=2).astype(np.uint8), Eye(upper, lower, iris)


def measure_gaze(image):
    pixels = pil_to_tensor(image)
    return FaceGaze.measure(pixels, detect_largest_faces(pixels[None])[0], "cpu").angles


@pytest.fixture(scope="module")
def session():
    return EditSession(load_face_crop(512))


@pytest.mark.parametrize(("start", "end"), [(0, 9), (0, -14), (20, 0), (-18, 6)])
def test_shift_iris_matches_eye_drawn_at_target(start, end):
    image, eye = draw_eye(start)
    expected, _ = draw_eye(end)
    error_before = np.abs(image.astype(int) - expected).sum()
    window, values, is_moved = shift_iris(image, eye, np.array([end - start, 0.0]))
    image[window][is_moved] = values[is_moved]
    assert np.abs(image.astype(int) - expected).sum() < 0.3 * error_before
    assert np.flatnonzero(image[80, :, 0] < 64).mean() + 0.5 == pytest.approx(100 + end, abs=1)


def test_shift_iris_changes_nothing_without_shift_and_stays_near_eye():
    rng = np.random.default_rng(0)
    for _ in range(20):
        image, eye = draw_eye(rng.uniform(-28, 28), rng.uniform(0.4, 1.3))
        assert not shift_iris(image, eye, np.zeros(2))[2].any()
        _, _, is_moved = shift_iris(image, eye, rng.uniform(-1, 1, 2) * (25, 10))
        assert is_moved.any()
        assert not is_moved[[0, -1]].any()
        assert not is_moved[:, [0, -1]].any()


def test_closed_eye_and_dark_lens_are_not_edited():
    image, eye = draw_eye()
    assert is_eye_open(eye)
    assert is_iris_visible(image, eye)
    assert not is_eye_open(draw_eye(opening=0.2)[1])
    assert not is_iris_visible(np.full_like(image, 20), eye)


def test_compute_iris_motion_undoes_turn_of_head():
    frontal, turned = (
        Face(100 * load_mean_face() @ Rig().camera(yaw).rotation[0], None) for yaw in (0, 30)
    )
    gaze = FaceGaze(frontal, [], torch.tensor([0.0, 0.0, -1.0]))
    for target, sine in (("keep", 0.5), ("camera", 0.5), ("head", 0), ((30, 0), 0)):
        motion = gaze.compute_iris_motion(turned.rotation, target)
        assert motion.shift.tolist() == pytest.approx([100 * IRIS_LEVER * sine, 0], abs=0.01)
        assert motion.shortfall == pytest.approx(0, abs=0.01)
    assert gaze.compute_iris_motion(turned.rotation, (-20, 0)).shortfall == pytest.approx(18, 0.01)


def test_render_keeps_gaze_by_default(session):
    original, _ = measure_gaze(load_face_crop(512))
    kept, _ = measure_gaze(session.render(Turn(20), measure=False).image)
    turned, _ = measure_gaze(session.render(Turn(20, gaze="head"), measure=False).image)
    assert abs(kept - original) < 8 < turned - kept


def test_render_with_gaze_alone_changes_only_eyes(session):
    result = session.render(Turn(gaze=(-20, 0)), measure=False)
    assert measure_gaze(result.image)[0] < measure_gaze(load_face_crop(512))[0] - 10
    mask = np.array(result.masks["changed"])
    assert 0 < (mask > 0).mean() < 0.02
    assert np.array_equal(
        np.array(result.image)[mask == 0], np.array(load_face_crop(512))[mask == 0]
    )


def test_check_turns_refuses_gaze_that_cannot_be_drawn(session):
    with pytest.raises(TurnRefusedError, match="than eyes can turn"):
        session.check_turns(Turn(15, gaze=(-45, 0)))
    photo = load_face_crop(512).copy()
    (face,) = detect_largest_faces(pil_to_tensor(photo)[None])
    for center in face.landmarks[:2].tolist():
        ImageDraw.Draw(photo).circle(center, 0.55 * face.scale, (15, 15, 18))
    with pytest.raises(TurnRefusedError, match="eyes are closed, hidden"):
        EditSession(photo).check_turns(Turn(gaze="camera"))


@pytest.mark.parametrize("gaze", ["lens", (1, 2, 3), (120, 0), None])
def test_turn_rejects_invalid_gaze(gaze):
    with pytest.raises(InvalidInputError, match="gaze must be one of"):
        Turn(gaze=gaze)
