import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from pretrained import write_random_vgg16
from samples import assert_close, create_perturbed_model, load_face_crop, make_random_image, psnr

import rayshift
from rayshift import InversionConfig, RayshiftError, Subject, Turn
from rayshift.core.hashing import hash_weights
from rayshift.editing.aligned import invert_aligned
from rayshift.editing.subject import (
    InversionResult,
    decode_subject,
    encode_subject,
    get_weight_deltas,
)
from rayshift.media.images import normalize_uint8, pil_to_tensor, quantize, tensor_to_pil
from rayshift.perception import lpips
from rayshift.perception.faces import detect_largest_faces

SHORT_CONFIG = InversionConfig(pivot_steps=3, tuning_steps=6)
MINIMAL_CONFIG = InversionConfig(pivot_steps=1, tuning_steps=2)


@pytest.fixture
def _random_vgg16(tmp_path, monkeypatch):
    monkeypatch.setattr(lpips, "VGG16_WEIGHTS", write_random_vgg16(tmp_path / "vgg.safetensors"))


@pytest.mark.parametrize(
    "preset", ["raycond2-tiny", "posecond-tiny", "raycond3-tiny", "graf-tiny", "triplane-tiny"]
)
def test_invert_aligned_fits_every_family_and_preserves_base_model(preset):
    model = create_perturbed_model(preset)
    initial_hash, camera = hash_weights(model), model.rig.camera(10, 10)
    image = pil_to_tensor(make_random_image(size=(32, 32)))[None] / 255 - 0.3
    config = InversionConfig(pivot_steps=5, tuning_steps=15)
    result = invert_aligned(model, image, camera, config=config)
    mean_image = model(model.mean_latent(), camera).rgb.detach()
    assert psnr(result.render_view(), image) > psnr(mean_image, image) + 5
    assert hash_weights(model) == initial_hash


def test_invert_aligned_keeps_distant_view_sharp():
    model = rayshift.load("faces-64")
    latent = model.latent(rayshift.seeded_z([0], model.z_dim), 0.7)
    source, expected = model(latent, model.rig.camera([35, -35], 5)).rgb.detach().split(1)
    view = invert_aligned(model, source.clamp(-1, 1), model.rig.camera(35, 5)).render_view(-70)
    actual_face, expected_face = detect_largest_faces(quantize(torch.cat([view, expected])))
    assert actual_face.yaw == pytest.approx(expected_face.yaw, abs=4)
    actual_edges, expected_edges = (
        x[..., 34:54, 28:48].diff().abs().mean() for x in (view, expected)
    )
    assert actual_edges > 0.6 * expected_edges


def test_invert_replaces_camera_that_face_mesh_contradicts(caplog):
    model = rayshift.load("faces-64")
    image = model(model.latent(rayshift.seeded_z([0], model.z_dim), 0.7), model.rig.camera(-8, 5))
    config = InversionConfig(pivot_steps=1, tuning_steps=0)
    subject = rayshift.invert(image.rgb, model=model, camera=(2, 5), inversion=config)
    assert subject.angles == pytest.approx((-8, 5), abs=2)
    assert "the face mesh reads" in caplog.text


def test_invert_measures_camera_of_aligned_face():
    subject = rayshift.invert(load_face_crop(), aligned=True, inversion=SHORT_CONFIG)
    (face,) = detect_largest_faces(pil_to_tensor(load_face_crop())[None])
    assert subject.angles == pytest.approx((face.yaw, face.pitch), abs=2)


def test_invert_gives_same_subject_for_accelerated_model(tmp_path):
    model, image = create_perturbed_model("raycond2-tiny"), make_random_image(size=(32, 32))
    expected, actual = (
        rayshift.invert(image, model=source, camera=(0, 0), inversion=MINIMAL_CONFIG)
        for source in (model, rayshift.accelerate(model))
    )
    assert_close(actual.render_view(10), expected.render_view(10))
    loaded = Subject.load(actual.save(tmp_path / "subject.safetensors"), model)
    assert torch.equal(loaded.latent, expected.latent)


@pytest.mark.usefixtures("_random_vgg16")
def test_invert_with_paper_quality_optimizes_latent_then_weights():
    model, image = create_perturbed_model("raycond2-tiny"), make_random_image(size=(32, 32))
    target = normalize_uint8(pil_to_tensor(image)[None])

    def invert(**settings):
        config = InversionConfig(pti_pivot_steps=5, pti_tuning_steps=5, **settings)
        return rayshift.invert(image, model=model, camera=(0, 0), quality="paper", inversion=config)

    untuned, tuned = invert(pti_lpips_threshold=1e6), invert(pti_lpips_threshold=0)
    assert get_weight_deltas(untuned.model, model) == {}
    w_delta = untuned.latent - model.mean_latent()
    assert w_delta.any()
    assert_close(w_delta, w_delta[:, :1])
    assert torch.equal(tuned.latent, untuned.latent)
    assert psnr(tuned.render_view(), target) > psnr(untuned.render_view(), target)


@pytest.mark.usefixtures("_random_vgg16")
def test_edit_command_turns_face_with_paper_quality(run_cli):
    load_face_crop().save("face.png")
    settings = ["--set", "pti_pivot_steps=2", "--set", "pti_tuning_steps=1"]
    run_cli(
        "edit",
        "face.png",
        "--yaw",
        "15",
        "--quality",
        "paper",
        "--method",
        "generator",
        "--force",
        *settings,
        "--out",
        "out.png",
    )
    (before,), (after,) = rayshift.faces("face.png"), rayshift.faces("out.png")
    assert after["yaw"] - before["yaw"] == pytest.approx(15, abs=5)


def test_invert_command_rejects_invalid_setting(run_failing_cli):
    arguments = ("invert", "face.png", "--out", "subject.safetensors", "--set", "tuning_steps=-1")
    assert "tuning_steps" in run_failing_cli(*arguments)


def test_edit_turns_aligned_image_with_radiance_field_and_no_camera(tmp_path):
    model = create_perturbed_model("triplane-tiny")
    image = tensor_to_pil(model(model.mean_latent(), model.rig.camera(0, 20), 48).rgb[0])
    result = rayshift.edit(image, tmp_path / "a.png", Turn(90), model=model, inversion=SHORT_CONFIG)
    assert Image.open(result.path).size == result.image.size == (48, 48)


def test_subject_file_is_small_and_renders_without_photo(astronaut_subject, run_cli):
    assert astronaut_subject.stat().st_size < 10_000_000
    run_cli("generate", astronaut_subject, "--yaw", "-20,20", "--out", "views/")
    paths = [Path(f"views/seed0000_yaw{yaw:+}_pitch+0.png") for yaw in (-20, 20)]
    assert [rayshift.faces(path)[0]["yaw"] for path in paths] == pytest.approx([-20, 20], abs=8)
    run_cli("edit", astronaut_subject, "--yaw", "10", "--out", "view.png")
    assert Image.open("view.png").width == rayshift.load("faces").size
    assert json.loads(run_cli("info", astronaut_subject, "--json"))["base"].startswith("faces-")


def test_subject_round_trips_through_file(astronaut_subject, tmp_path):
    subject = Subject.load(astronaut_subject)
    loaded = Subject.load(subject.save(tmp_path / "copy.safetensors"))
    assert loaded.crop_box == subject.crop_box
    assert_close(loaded.render_view(10), subject.render_view(10), 1e-3)
    assert rayshift.edit(loaded, turns=Turn(10)).image == loaded.render(Turn(10))
    assert loaded.render(size=100).size == (100, 100)


def test_subject_load_rejects_other_base_model(astronaut_subject):
    with pytest.raises(RayshiftError, match="another model"):
        Subject.load(astronaut_subject, rayshift.create("raycond2-tiny"))


def test_encode_subject_stores_large_deltas_at_low_rank():
    base_model = create_perturbed_model("raycond2-tiny")
    tuned_model = base_model.copy_frozen()
    for parameter in tuned_model.get_tunable_parameters():
        parameter += 0.1
    result = InversionResult(tuned_model, base_model.mean_latent(), base_model.rig.camera())
    tensors = encode_subject(result, base_model, max_values=5000)
    assert sum(tensor.numel() for name, tensor in tensors.items() if "/" in name) <= 5000
    decoded = decode_subject(tensors, base_model, None)
    for actual, expected in zip(decoded.model.parameters(), tuned_model.parameters(), strict=True):
        assert_close(actual, expected, 1e-3)
