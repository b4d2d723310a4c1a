"""How a subject file finds its base model, and which photos it is accepted for."""

import pytest
from PIL import Image, ImageOps
from samples import ASTRONAUT, assert_close, create_perturbed_model, make_random_image

import rayshift
from rayshift import InvalidInputError, InversionConfig, Subject, Turn
from rayshift.api import subjects
from rayshift.media.images import tensor_to_pil

IMAGE = make_random_image(size=(32, 32))


@pytest.fixture
def model_path(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSHIFT_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "private-directory/model.safetensors"
    rayshift.save(create_perturbed_model("raycond2-tiny"), path)
    return path


@pytest.fixture
def _large_models(monkeypatch):
    monkeypatch.setattr(subjects, "MAX_STORED_VALUES", 10)


def invert_image(model):
    config = InversionConfig(pivot_steps=0, tuning_steps=1)
    return rayshift.invert(IMAGE, model=model, camera=(0, 10), inversion=config)


@pytest.mark.usefixtures("_large_models")
def test_subject_of_run_opens_after_run_trains_on(model_path, tmp_path):
    model_path.with_name("checkpoint.safetensors").touch()
    subject = invert_image(model_path.parent)
    path = subject.save(tmp_path / "subject.safetensors")
    rayshift.save(rayshift.create("raycond2-tiny"), model_path)
    copy_path = Subject.load(path, model_path.parent).save(tmp_path / "copy.safetensors")
    assert_close(Subject.load(copy_path).render_view(10), subject.render_view(10), 0.02)
    assert b"private-directory" not in path.read_bytes()


@pytest.mark.usefixtures("_large_models")
def test_subject_finds_large_model_without_storing_its_path(model_path, tmp_path):
    path = invert_image(model_path).save(tmp_path / "subject.safetensors")
    assert b"private-directory" not in path.read_bytes()
    assert Subject.load(path).base.path == model_path
    moved_path = model_path.rename(model_path.with_name("moved.safetensors"))
    with pytest.raises(InvalidInputError, match=r"made with model\.safetensors; pass that as"):
        Subject.load(path)
    assert Subject.load(path, moved_path).base.path == moved_path
    assert moved_path.rename(tmp_path / "model.safetensors") == Subject.load(path).base.path


def test_subject_of_bundled_model_in_memory_refers_to_it_by_name(tmp_path):
    subject = invert_image(rayshift.load("faces-64"))
    path = subject.save(tmp_path / "subject.safetensors")
    assert rayshift.info(path)["base"] == Subject.load(path).base.name == "faces-64"


def test_aligned_subject_is_refused_for_another_image(model_path):
    subject = invert_image(model_path)
    assert rayshift.edit(IMAGE.resize((64, 64)), turns=Turn(5), subject=subject).image.width == 64
    with pytest.raises(InvalidInputError, match="made from another photo"):
        rayshift.edit(make_random_image(1, (32, 32)), turns=Turn(5), subject=subject)


def test_subject_is_refused_for_another_person_at_the_same_position(astronaut_subject):
    subject, model = Subject.load(astronaut_subject), rayshift.load("faces-64")
    latent = model.latent(rayshift.seeded_z([1], model.z_dim), 0.7)
    box, photo = subject.crop_box, Image.open(ASTRONAUT).convert("RGB")
    rayshift.EditSession(ImageOps.autocontrast(photo.convert("L")), subject=subject)
    face = tensor_to_pil(model(latent, model.rig.camera()).rgb[0]).resize((round(box.side),) * 2)
    photo.paste(face, (round(box.x - box.side / 2), round(box.y - box.side / 2)))
    with pytest.raises(InvalidInputError, match="made from another photo: the two correlate"):
        rayshift.EditSession(photo, subject=subject)
