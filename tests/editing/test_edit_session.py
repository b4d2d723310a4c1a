import math
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from samples import ASTRONAUT, load_face_crop

import rayshift
from rayshift import EditSession, InvalidInputError, InversionConfig, NotApplicableError, Turn
from rayshift.editing.turn import (
    TurnRefusedError,
)

SHORT_CONFIG = InversionConfig(pivot_steps=2, tuning_steps=2)


@pytest.fixture(scope="module")
def pair_session():
    """Two faces, centered at x = 100 and x = 300. The model does not exist."""
    photo = Image.new("RGB", (400, 256))
    for index in range(2):
        photo.paste(load_face_crop().crop((28, 0, 228, 256)), (200 * index, 0))
    return EditSession(photo, model="missing.safetensors")


def test_find_face_at_covers_face_and_hair_only(pair_session):
    points = {(100, 120): 0, (300, 120): 1, (300, 45): 1, (390, 20): None, (100, 250): None}
    assert {point: pair_session.find_face_at(*point) for point in points} == points
    assert pair_session.find_face_at(-1, 120) is None
    index_map = pair_session.get_face_index_map(max_size=200)
    assert index_map.shape == (128, 200)
    assert [index_map[y // 2, x // 2] for x, y in points] == [0, 1, 1, -1, -1]


def test_preview_turns_head_without_model(pair_session):
    preview = pair_session.preview(Turn(15, face=1), max_size=300)
    assert preview.size == (300, 192)
    faces = zip(pair_session.faces, rayshift.faces(preview), strict=True)
    assert [new["yaw"] - old.yaw for old, new in faces] == pytest.approx([0, 15], abs=5)
    assert not pair_session.is_fitted(1)


@pytest.mark.parametrize(
    ("size", "method", "expected"),
    [
        (64, "auto", [False, False, False]),
        (128, "auto", [False, False, True]),
        (128, "warp", [False, False, False]),
        (64, "generator", [False, True, True]),
    ],
)
def test_needs_fit_only_where_generator_adds_something(size, method, expected):
    model = rayshift.load("faces-64")
    model.size = size
    session = EditSession(load_face_crop(), model=model, method=method)
    assert [session.needs_fit(Turn(yaw)) for yaw in (0, 5, 32)] == expected


def test_preview_of_dragged_face_equals_uncached_preview(pair_session):
    pair_session.preview([Turn(10, face=0), Turn(5, face=1)], 200)
    cached = pair_session.preview([Turn(10, face=0), Turn(-8, face=1)], 200)
    pair_session.preview([], 200)
    assert cached == pair_session.preview([Turn(10, face=0), Turn(-8, face=1)], 200)


@pytest.mark.parametrize(
    ("turns", "message"),
    [
        (Turn(5, face=2), "no face 2"),
        (Turn(5, face="left"), "index or 'all', got 'left'"),
        ([Turn(5, face="all"), Turn(5, face=1)], "face 1 is given two turns"),
    ],
)
def test_preview_rejects_invalid_face(turns, message, pair_session):
    with pytest.raises(InvalidInputError, match=message):
        pair_session.preview(turns)


@pytest.mark.usefixtures("full_generator_share")
def test_fit_can_be_cancelled_and_then_runs_once():
    session = EditSession(load_face_crop(), inversion=SHORT_CONFIG)
    cancel, fractions = threading.Event(), []

    def cancel_after_first_step(fraction):
        if fraction > 0:
            # Another thread can preview while this one is in the middle of the fit.
            with ThreadPoolExecutor() as executor:
                assert executor.submit(session.preview, Turn(5), 64).result().size == (64, 64)
            cancel.set()

    with pytest.raises(CancelledError):
        session.fit(on_progress=cancel_after_first_step, cancel=cancel)
    session.render(Turn(5), fit=False, measure=False)
    assert not session.is_fitted()

    session.render(Turn(5), on_progress=fractions.append, measure=False)
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1], len(set(fractions))) == (0, 1, 5)
    assert not session.needs_fit(Turn(-10))
    assert session.get_subject().model is session.get_subject(0).model


def test_set_keep_mask_changes_result_without_refitting(astronaut_subject):
    session = EditSession(ASTRONAUT, subject=astronaut_subject)
    mask = np.zeros((512, 512), bool)
    mask[90:130, 190:230] = True
    region = np.s_[94:126, 194:226]
    assert np.array(session.render(Turn(15), measure=False).masks["changed"])[region].any()
    session.set_keep_mask(mask)
    assert not session.needs_fit(Turn(15))
    changed = np.array(session.render(Turn(15), force=True, measure=False).masks["changed"])
    assert changed.any()
    assert not changed[region].any()
    with pytest.raises(InvalidInputError, match="512 x 512, got 512 x 100"):
        session.set_keep_mask(mask[:100])


def test_render_measures_downscaled_result_and_protects_source(astronaut_subject, tmp_path):
    (source_path := tmp_path / "photo.png").write_bytes(ASTRONAUT.read_bytes())
    result = EditSession(source_path, subject=astronaut_subject).render(Turn(15), max_size=300)
    (face,) = result.faces
    assert face.after[0] - face.before[0] == pytest.approx(15, abs=5)
    assert Image.open(result.save(tmp_path / "small.jpg")).size == (300, 300)
    with pytest.raises(InvalidInputError, match="also an input"):
        result.save(source_path)


def test_render_refuses_turn_beyond_reliable_range_before_fitting():
    session = EditSession(load_face_crop())
    _, max_yaw = session.get_reliable_range().yaw
    with pytest.raises(TurnRefusedError, match=r"face 0: yaw .* would work") as refusal:
        session.render(Turn(max_yaw + 1))
    assert "--force" in str(refusal.value)
    assert "--force" not in refusal.value.reason
    assert not session.is_fitted()


def test_fit_rejects_model_without_face_crop():
    with pytest.raises(NotApplicableError, match="aligned faces"):
        EditSession(load_face_crop(), model="cars").fit()


def test_turn_resolves_relative_and_absolute_angles():
    assert Turn(10).resolve_deltas(4, 7) == (10, 0, 0)
    assert Turn(pitch=0, absolute=True).resolve_deltas(4, 7) == (0, -7, 0)


@pytest.mark.parametrize("angle", [math.nan, math.inf, "10", [10]])
def test_turn_rejects_angle_that_is_not_a_finite_number(angle):
    with pytest.raises(InvalidInputError, match="pitch must be a finite number"):
        Turn(pitch=angle)
