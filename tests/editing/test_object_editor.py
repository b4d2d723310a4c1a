import numpy as np
import pytest
from PIL import Image
from samples import make_random_image

import rayshift
from rayshift import (
    InversionConfig,
    NotApplicableError,
    ResourceUnavailableError,
    Turn,
    TurnRefusedError,
)
from rayshift.editing.object_editor import check_object_rotation
from rayshift.editing.turn import Rotation
from rayshift.perception import resnet

PRETRAINED_WEIGHTS = resnet.RESNET18_WEIGHTS  # read before a fixture replaces them


@pytest.fixture
def _pretrained_resnet(monkeypatch):
    monkeypatch.setattr(resnet, "RESNET18_WEIGHTS", PRETRAINED_WEIGHTS)
    try:
        resnet.download_weights()
    except ResourceUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def cat_photo():
    """A generated cat, which was not among the detector's samples, centered at (170, 70)."""
    model = rayshift.load("cats-64")
    frame = model(model.latent(rayshift.seeded_z([100], model.z_dim), 0.6), model.rig.camera())
    photo = make_random_image(size=(260, 140))
    photo.paste(frame.to_pil().resize((120, 120), Image.Resampling.BICUBIC), (110, 10))
    return photo


@pytest.mark.usefixtures("_pretrained_resnet")
@pytest.mark.parametrize("model", ["cats-64", "cats-128"])
def test_edit_turns_cat_in_photo(model, cat_photo):
    result = rayshift.edit(cat_photo, turns=Turn(15), model=model)
    (face,) = result.faces
    assert face.after[0] - face.before[0] == pytest.approx(15, abs=6)
    mask = np.array(result.masks["changed"]) > 0
    assert mask[70, 170]
    assert not mask[:, :40].any()
    assert np.array_equal(np.array(result.image)[~mask], np.array(cat_photo)[~mask])


@pytest.mark.usefixtures("_pretrained_resnet")
def test_subject_of_cat_in_photo_redraws_head(cat_photo):
    config = InversionConfig(pivot_steps=1, tuning_steps=1)
    subject = rayshift.invert(cat_photo, model="cats-64", inversion=config)
    box = subject.crop_box
    assert (box.x, box.y, box.side) == pytest.approx((170, 70, 120), abs=15)
    turn = Turn(roll=5)
    result = rayshift.edit(cat_photo, turns=turn, subject=subject, method="generator", force=True)
    assert np.array(result.masks["guessed"])[70, 170] == 255


def test_edit_refuses_photo_without_cat():
    with pytest.raises(NotApplicableError, match="nothing like the model's images"):
        rayshift.edit(Image.new("RGB", (200, 20), "gray"), turns=Turn(5), model="cats-64")


def test_check_object_rotation_names_turn_that_passes():
    with pytest.raises(TurnRefusedError, match="by yaw -20°, pitch 5° would work"):
        check_object_rotation(Rotation(-40, 10))
    check_object_rotation(Rotation(-20, 5))
