"""Checkpoints as people really have them: repacked, stripped, renamed or from early versions."""

import pickle
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from samples import CASES, assert_close, load_reference_arrays

import rayshift
from rayshift import NotApplicableError
from rayshift.checkpoint import stylegan
from rayshift.checkpoint.model_file import load_discriminator_state
from rayshift.checkpoint.rigs import infer_rig_name
from rayshift.checkpoint.stylegan_formats import parse_nvidia_network
from rayshift.core import ModelCard
from rayshift.restricted_unpickler import read_pickle


def read_state_dict(name, key="G_ema"):
    network = read_pickle((CASES / name).read_bytes())[key]
    return parse_nvidia_network(network).tensors if name.endswith(".pkl") else dict(network)


def load_checkpoint(content, directory):
    torch.save(content, directory / "weights.pt")
    return rayshift.load(directory / "weights.pt")


def render_seeds(model, **options):
    latent = model.latent(rayshift.seeded_z([0, 1], model.z_dim))
    return model(latent, model.rig.camera(), **options).rgb


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("stylegan2_posecond.pkl", "G_ema"),
        ("stylegan3_t.pkl", "G_ema"),
        ("rosinality_converted.pt", "g_ema"),
        ("graf_celeba.pt", "generator_test"),
    ],
)
def test_load_bare_state_dict_matches_its_checkpoint(name, key, tmp_path):
    shutil.copy(CASES / "graf_celeba.yaml", tmp_path / "weights.yaml")
    state_dict = {f"module.{k}": v.clone() for k, v in read_state_dict(name, key).items()}
    expected = render_seeds(rayshift.load(CASES / name))
    assert_close(render_seeds(load_checkpoint(state_dict, tmp_path)), expected)
    safetensors.torch.save_file(state_dict, tmp_path / "weights.safetensors")
    assert_close(render_seeds(rayshift.load(tmp_path / "weights.safetensors")), expected)


def test_load_bare_state_dict_asks_for_pickle_if_clamp_matters(tmp_path):
    state_dict = read_state_dict("stylegan2_posecond.pkl")
    state_dict["synthesis.b4.conv1.bias"] += 1000
    with pytest.raises(NotApplicableError, match=r"conv_clamp.*\.pkl"):
        load_checkpoint(state_dict, tmp_path)


def test_load_rosinality_without_noise_buffers_is_deterministic(tmp_path):
    state_dict = read_state_dict("rosinality_converted.pt", "g_ema")
    content = {"g_ema": {k: v for k, v in state_dict.items() if not k.startswith("noises.")}}
    model = load_checkpoint(content, tmp_path)
    expected = render_seeds(rayshift.load(CASES / "rosinality_converted.pt"), noise_mode="none")
    assert_close(render_seeds(model, noise_mode="none"), expected)
    assert not torch.allclose(render_seeds(model), expected)
    assert torch.equal(render_seeds(model), render_seeds(load_checkpoint(content, tmp_path)))


def test_load_grayscale_generator_renders_gray_as_rgb(tmp_path):
    state_dict = read_state_dict("rosinality_converted.pt", "g_ema")
    for name, tensor in state_dict.items():
        if name.startswith("to_rgb") and "modulation" not in name and "kernel" not in name:
            state_dict[name] = tensor[:, :1]
    red = render_seeds(rayshift.load(CASES / "rosinality_converted.pt"))[:, :1]
    assert_close(render_seeds(load_checkpoint(state_dict, tmp_path)), red.expand(-1, 3, -1, -1))


def test_convert_discriminator_of_grayscale_images_accepts_gray_as_rgb():
    source = parse_nvidia_network(read_pickle((CASES / "stylegan2_ada.pkl").read_bytes())["D"])
    reference = load_reference_arrays(CASES / "stylegan2_ada.pkl")
    gray = reference["d_img"][:, :1].expand(-1, 3, -1, -1)
    color_network = load_discriminator_state(*stylegan.convert_discriminator(source))
    weight = source.tensors["b32.fromrgb.weight"]
    source.tensors["b32.fromrgb.weight"] = weight.sum(1, keepdim=True) / 3**0.5
    gray_network = load_discriminator_state(*stylegan.convert_discriminator(source))
    label = reference["d_c"]
    assert_close(gray_network(gray, label).logits, color_network(gray, label).logits)


@pytest.mark.parametrize("protocol", range(2, 6))
def test_read_pickle_decodes_arrays_of_every_protocol_and_layout(protocol):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    read_only = np.frombuffer(array.tobytes(), ">f4")
    arrays = [array, array.T, array.transpose(1, 2, 0), array[:, ::2], read_only]
    for actual, expected in zip(read_pickle(pickle.dumps(arrays, protocol)), arrays, strict=True):
        assert actual.to_tensor().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("file_name", "dataset_name", "expected"),
    [
        ("afhqcat.pkl", "", "cats"),
        ("stylegan3-r-afhqv2-512x512.pkl", "", "cats"),
        ("network-snapshot-000100.pkl", "srncars.zip", "cars"),
        ("network-snapshot-000100.pkl", "cars_train", "cars"),
        ("shapenetcars128-64.pkl", "", "cars"),
        ("myCarsModel.pkl", "", "cars"),
        ("ffhq-to-cats.pkl", "", "cats"),
        ("afhq-raycond2.pkl", "cars.zip", "cats"),
        ("ffhqrebalanced512.pkl", "cats.zip", "faces"),
        ("oscar-cartoon-concat.pkl", "category", None),
    ],
)
def test_infer_rig_name_prefers_file_name_to_dataset_name(file_name, dataset_name, expected):
    assert infer_rig_name(ModelCard(source=file_name, data=dataset_name)) == expected


def test_load_warns_if_no_name_determines_rig_of_conditioned_model(caplog, tmp_path):
    load_checkpoint(read_state_dict("stylegan2_posecond.pkl"), tmp_path)
    assert "those of faces are assumed" in caplog.text
