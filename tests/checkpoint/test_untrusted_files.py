import io
import json
import pickle
import random

import pytest
import safetensors.torch
import torch
from samples import CASES, assert_close

import rayshift
from rayshift import InvalidInputError, RayshiftError
from rayshift.checkpoint import model_file
from rayshift.restricted_unpickler import read_pickle


class PickledCall:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def serialize_torch_zip(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def serialize_torch_legacy(value):
    return serialize_torch_zip(value, _use_new_zipfile_serialization=False)


def serialize_nested_storage(value):
    storage = PickledCall(torch.storage._load_from_bytes, serialize_torch_legacy(value))
    return pickle.dumps({"G_ema": storage})


SERIALIZERS = [pickle.dumps, serialize_torch_zip, serialize_torch_legacy]


@pytest.mark.parametrize("serialize", [*SERIALIZERS, serialize_nested_storage])
def test_read_pickle_refuses_function_call(serialize, run_failing_cli, tmp_path):
    marker_path = tmp_path / "marker"
    (tmp_path / "model.pkl").write_bytes(serialize(PickledCall(open, str(marker_path), "w")))
    assert "refused" in run_failing_cli("info", "model.pkl")
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (b"\x89PNG and so on", "not a model file"),
        (pickle.dumps({"weights": 1}), "no StyleGAN, GRAF, EG3D or GMPI"),
        (pickle.dumps({"G_ema": 1}), "model.pkl"),
        (pickle.dumps({"generator_test": {"weight": 1}}), "weight must be a tensor"),
        ((CASES / "raycond2_cars.pkl").read_bytes()[:200_000], "truncated"),
        ((CASES / "graf_celeba.pt").read_bytes()[:200_000], "truncated"),
        (serialize_torch_zip({"g_ema": torch.ones(9)})[:-30], "truncated"),
        (
            serialize_torch_zip({"g_ema": torch.ones(1).expand(10**6, 10**6)}),
            "declares 4000000000000 bytes",
        ),
        (b"\x80\x05\x96" + (2**40).to_bytes(8, "little"), "truncated"),
        (b"\x80\x03})" + b"2\x86" * 99 + b"Ns.", "nested tuples"),
        (safetensors.torch.save({"x": torch.ones(9)}), "not written by Rayshift"),
        (safetensors.torch.save({"x": torch.ones(9)})[:-3], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_convert_prints_single_line_error_for_invalid_file(
    content, message, run_failing_cli, tmp_path
):
    (tmp_path / "model.pkl").write_bytes(content)
    assert message in run_failing_cli("convert", "model.pkl", "--out", "model.safetensors")


@pytest.mark.parametrize("serialize", SERIALIZERS)
def test_read_pickle_restores_views_and_dtypes(serialize):
    tensors = [torch.randn(4, 6)[1:, ::2].T, torch.randn(3).half(), torch.arange(3), torch.zeros(0)]
    for actual, expected in zip(read_pickle(serialize(tensors)), tensors, strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, 0)


def test_load_raises_only_rayshift_error_for_corrupted_bytes(tmp_path):
    rng, num_rejected = random.Random(0), 0
    for name in ("stylegan2_tf.pkl", "rosinality_converted.pt") * 30:
        content = bytearray((CASES / name).read_bytes())
        for _ in range(4):
            content[rng.randrange(6000)] = rng.randrange(256)
        (tmp_path / name).write_bytes(content)
        try:
            rayshift.load(tmp_path / name)
        except RayshiftError:
            num_rejected += 1
    assert num_rejected > 10


@pytest.mark.parametrize("model", ["faces", CASES / "stylegan2_tf.pkl"], ids=["own", "external"])
def test_load_does_not_report_internal_error_as_damaged_file(model, monkeypatch):
    def raise_internal_error(config, rig):
        raise AttributeError("a bug")

    monkeypatch.setattr(model_file, "build_generator", raise_internal_error)
    with pytest.raises(AttributeError, match="a bug"):
        rayshift.load(model)


@pytest.mark.parametrize(
    ("section", "changes", "message"),
    [
        (None, {"format": 99}, "upgrade Rayshift"),
        (None, {"kind": "subject"}, "expected a generator file, got a subject file"),
        ("architecture", {"channel_max": 8192, "channel_base": 10**9}, "has shape"),
        ("architecture", {"size": 2**40}, "power of two"),
        ("architecture", {"mapping_layers": 10**9}, "mapping_layers"),
        ("architecture", {"family": "os.system"}, "architecture.family must be one of"),
        ("rig", {"focal": "wide"}, "rig.focal must be a finite number"),
        ("rig", {"focal": float("nan")}, "rig.focal must be a finite number"),
        ("card", {"author": ""}, "unknown setting 'card.author'"),
    ],
)
def test_load_rejects_invalid_header(section, changes, message, tmp_path):
    rayshift.save(rayshift.create("raycond2-tiny"), path := tmp_path / "model.safetensors")
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["rayshift"])
    header.get(section, header).update(changes)
    path.write_bytes(
        safetensors.torch.save(safetensors.torch.load_file(path), {"rayshift": json.dumps(header)})
    )
    with pytest.raises(InvalidInputError, match=message):
        rayshift.load(path)
