import numpy as np
import pytest
import torch
from samples import load_face_crop, make_random_image, psnr

import rayshift
from rayshift import EditSession, InversionConfig, Turn
from rayshift.editing import object_editor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

CONFIG = InversionConfig(pivot_steps=3, tuning_steps=14)


def to_tensor(result):
    return torch.from_numpy(np.array(result.image)).float()


def test_edit_on_cuda_matches_cpu():
    cpu, cuda = (
        rayshift.edit(load_face_crop(), turns=Turn(12, roll=4, gaze="camera"), device=device)
        for device in ("cpu", "cuda")
    )
    assert cuda.faces[0].after == pytest.approx(cpu.faces[0].after, abs=1)
    assert psnr(to_tensor(cuda), to_tensor(cpu), 255) > 30


@pytest.mark.usefixtures("full_generator_share")
@pytest.mark.parametrize("method", ["auto", "generator"])
def test_generator_is_fitted_and_blended_on_cuda(method, tmp_path):
    session = EditSession(load_face_crop(), model="faces-64", method=method, inversion=CONFIG)
    assert session.render(Turn(20), force=True).faces[0].generator_share == 1
    subject = session.get_subject()
    assert subject.model.device.type == "cuda"
    path = subject.save(tmp_path / "subject.safetensors")
    assert psnr(rayshift.Subject.load(path).render_view(10), subject.render_view(10)) > 30


def test_object_is_located_and_redrawn_on_cuda(monkeypatch):
    monkeypatch.setattr(object_editor, "MIN_SCORE", -1e9)  # the ResNet has random weights
    model = rayshift.load("cats-64", "cuda")
    photo = make_random_image(size=(260, 140))
    photo.paste(
        model(model.mean_latent(), model.rig.camera()).to_pil().resize((120, 120)), (110, 10)
    )
    result = rayshift.edit(
        photo, turns=Turn(10), model=model, method="generator", inversion=CONFIG, force=True
    )
    assert np.array(result.masks["guessed"]).max() == 255
