"""The studio's server, without a browser."""

import io
import math
import re
import socket

import numpy as np
import pytest
import uvicorn
from fastapi.testclient import TestClient
from PIL import Image, ImageCms, ImageDraw
from samples import CASES, encode_image, load_face_crop
from studio.browser_harness import TIMEOUT_SECONDS
from studio.studio_inputs import TRAINED_MODEL, write_run

import rayshift
from rayshift.checkpoint import BUNDLED_MODELS
from rayshift.studio import create_app, keep_mask, photos, runs
from rayshift.studio import registry as registry_module
from rayshift.studio.faces import trace_outline
from rayshift.studio.keep_mask import Stroke, rasterize_strokes
from rayshift.studio.registry import Registry

MODEL = "heads.safetensors"


def upload_photo(client, key, content=None):
    path = f"/api/photos/{key * 32}"
    content = content or encode_image(load_face_crop())
    client.put(path, params={"model": MODEL, "name": "me.png"}, content=content).raise_for_status()
    return path


def decode_response(response):
    return Image.open(io.BytesIO(response.raise_for_status().content))


def test_serve_prints_token_only_for_other_hosts(run_cli, run_failing_cli, monkeypatch):
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\n", run_cli("studio", "--port", 0))
    assert re.search(r"/#token=[\w-]{32}$", run_cli("studio", "--port", 0, "--host", "0.0.0.0"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "cannot listen" in run_failing_cli("studio", "--port", listener.getsockname()[1])


def test_registry_names_entries_relative_to_their_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(registry_module, "INSPECTION_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    model = rayshift.create("graf-tiny")
    for name in ("first/run", "second/run", "single"):
        rayshift.save(model, write_run(tmp_path / name, [1.0]) / "model.safetensors")
    (tmp_path / "first/notes.pkl").write_text("not a model")
    (tmp_path / "first/.partial-0.safetensors").write_text("still being written")
    registry = Registry(str(tmp_path / "single"), [tmp_path / "first", tmp_path / "second"])

    colliding_name = (tmp_path / "second/run").as_posix()
    assert list(registry.list_runs()) == ["run", colliding_name, "single"]
    entries = [e for e in registry.list_models() if e.name not in BUNDLED_MODELS]
    assert [(entry.name, entry.error is None) for entry in entries] == [
        ("single/model.safetensors", True),
        ("notes.pkl", False),
        ("run/model.safetensors", True),
        (f"{colliding_name}/model.safetensors", True),
    ]
    assert str(tmp_path) not in entries[1].error


def test_render_matches_generate_and_follows_replaced_model(client, served_directory, tmp_path):
    model_path = served_directory / "training.safetensors"
    view = {"model": model_path.name, "seed": 3, "yaw": 10, "pitch": -5, "truncation": 0.5}
    frames = []
    for index in range(2):
        rayshift.save(rayshift.create("raycond2-tiny"), model_path)
        frames.append(np.array(decode_response(client.post("/api/render", json=view))))
        output_directory = rayshift.generate(
            model_path, tmp_path / str(index), seeds=[3], yaw=[10], pitch=[-5], truncation=0.5
        )
        assert np.array_equal(frames[-1], Image.open(next(output_directory.glob("*.png"))))
    assert not np.array_equal(*frames)


@pytest.mark.parametrize("case_name", ["eg3d_ffhq.pkl", "gmpi_tiny"])
def test_render_supports_imported_3d_models(client, served_directory, case_name):
    (CASES / case_name).copy_into(served_directory)
    entries = client.get("/api/models").json()
    (name,) = (entry["name"] for entry in entries if entry["name"].startswith(case_name))
    description = client.get("/api/model", params={"name": name}).json()
    final, draft, depth = (
        decode_response(client.post("/api/render", json={"model": name, "mix": 1, **options}))
        for options in ({}, {"quality": "draft"}, {"layer": "depth"})
    )
    assert np.array_equal(draft, final) != description["has_draft"]
    assert description["has_geometry"]
    assert not np.array_equal(depth, final)


def test_upload_store_evicts_least_recently_used_photo(client, monkeypatch):
    monkeypatch.setattr(photos, "MAX_PHOTOS", 2)

    def get_status_code(path):
        return client.get(f"{path}/fit", params={"model": MODEL}).status_code

    paths = [upload_photo(client, key) for key in "ab"]
    get_status_code(paths[0])
    paths.append(upload_photo(client, "c"))
    assert [get_status_code(path) for path in paths] == [200, 404, 200]


def test_export_waits_for_fit_and_keeps_color_profile(client, fit_gate):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    path = upload_photo(client, "a", encode_image(load_face_crop(), icc_profile=profile))
    edit = {"model": TRAINED_MODEL, "turns": {0: {"yaw": 20}}, "force": True}
    fit_gate.open()
    unfitted = decode_response(client.post(f"{path}/export", json=edit | {"fit": False}))
    assert fit_gate.start_count == 0
    fitted = decode_response(client.post(f"{path}/export", json=edit))
    assert fit_gate.start_count == 1
    assert not np.array_equal(fitted, unfitted)
    preview = decode_response(client.post(f"{path}/preview", json=edit))
    assert preview.info["icc_profile"] == fitted.info["icc_profile"] == profile


def test_shutdown_cancels_running_jobs(registry, video_gate):
    with TestClient(create_app(registry), base_url="http://localhost") as client:
        client.post("/api/videos", json={"model": MODEL})
        assert video_gate.entered.wait(TIMEOUT_SECONDS)
    assert video_gate.cancelled.wait(TIMEOUT_SECONDS)


def test_rasterize_strokes_paints_round_strokes_and_erases(monkeypatch):
    monkeypatch.setattr(keep_mask, "MASK_RESOLUTION", 400)
    painted = Stroke(radius=0.05, points=[(0.25, 0.5), (0.75, 0.5)])
    erased = Stroke(radius=0.02, erases=True, points=[(0.5, 0.5)])
    mask = np.array(rasterize_strokes([painted, erased], (4000, 2000))) / 255
    assert mask.shape == (200, 400)
    assert mask.sum() == pytest.approx(200 * 40 + math.pi * (20**2 - 8**2), rel=0.04)
    assert [mask[100, x] for x in (75, 85, 200, 315)] == [0, 1, 0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_trace_outline_encloses_mask_tightly(seed):
    center_y, center_x, radius_y, radius_x = np.random.default_rng(seed).uniform(3, 60, 4)
    y, x = np.mgrid[:90, :120]
    mask = ((y - center_y) / radius_y) ** 2 + ((x - center_x) / radius_x) ** 2 < 1
    polygon = Image.new("1", (1200, 900))
    ImageDraw.Draw(polygon).polygon([(1200 * x, 900 * y) for x, y in trace_outline(mask)], 1)
    enclosed = np.array(polygon)[5::10, 5::10]
    assert enclosed[mask].all()
    assert enclosed.sum() < 1.1 * mask.sum()


@pytest.mark.parametrize("point_count", [1, 399, 400, 401, 5000])
def test_downsample_curve_keeps_last_finite_point(point_count):
    points = [(index, 1.0) for index in range(point_count)]
    result = runs.downsample_curve([*points, (point_count, math.nan)])
    assert min(point_count, runs.MAX_CURVE_POINTS // 2) <= len(result) <= runs.MAX_CURVE_POINTS
    assert result == sorted(result)
    assert result[-1] == points[-1]
