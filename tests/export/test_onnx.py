import re

import pytest
import torch
from samples import IMPORTED_MODELS, assert_close, create_perturbed_model, load_imported_model

from rayshift import seeded_z
from rayshift.api.export import export
from rayshift.core import ModelCard
from rayshift.models import build_generator


def create_smallest_model(preset):
    """Return a model with few layers, since each takes about a second to export."""
    if preset in IMPORTED_MODELS:
        model = load_imported_model(preset)
        backbone = model.config.backbone.replace(size=8, widths=(8, 8), mapping_layers=1)
        changes = {"alpha_size": 4} if preset == "gmpi" else {}
        # Zero biases and a zero label give the EG3D a zero norm, which only its epsilon guards.
        return build_generator(model.config.replace(backbone=backbone, **changes), model.rig).eval()
    overrides = {"generator.size": 16}
    if preset == "triplane-tiny":
        overrides["generator.plane_size"] = 8
    elif preset in ("posecond-tiny", "stylegan2-tiny"):
        overrides["generator.size"] = 8
    return create_perturbed_model(preset, **overrides)


@pytest.mark.parametrize(
    "preset",
    [
        "raycond2-tiny",
        "posecond-tiny",
        "stylegan2-tiny",
        "raycond3-r-tiny",
        "graf-tiny",
        "triplane-tiny",
        "eg3d",
        "gmpi",
    ],
)
def test_export_onnx_matches_pytorch_at_any_batch_size(preset, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")
    model = create_smallest_model(preset)
    model.card = ModelCard(licence="MIT")
    path = export(model, tmp_path / "model.onnx", truncation=0.8)
    assert not re.search(rb"site-packages|rayshift[/\\]", path.read_bytes())
    session = onnxruntime.InferenceSession(path)
    assert session.get_modelmeta().custom_metadata_map["model_license"] == "MIT"
    for batch_size in (1, 5):
        z, camera = seeded_z(range(batch_size), model.z_dim), model.rig.sample_cameras(batch_size)
        outputs = session.run(None, {"z": z.numpy(), "camera": camera.label.numpy()})
        frame = model(model.latent(z, 0.8), camera)
        expected_outputs = [output for output in frame if output is not None]
        for actual, expected in zip(outputs, expected_outputs, strict=True):
            assert_close(torch.from_numpy(actual), expected.detach(), 1e-3)
