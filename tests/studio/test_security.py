"""The guards of the studio's server."""

import pytest
from fastapi.testclient import TestClient
from PIL import Image
from samples import encode_image, load_face_crop, make_random_image
from studio.studio_inputs import write_run

import rayshift
from rayshift.studio import create_app, security

KEY = "a" * 32
PHOTO_QUERY = {"model": "heads.safetensors", "name": "me.png"}


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"Origin": "http://localhost:7860"}, 200),
        ({"Host": "localhost.example.test"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://localhost:9999"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_security_middleware_answers_only_same_origin_requests(client, headers, expected_status):
    response = client.get("/api/runs", headers=headers)
    assert response.status_code == expected_status
    assert response.headers["Content-Security-Policy"].startswith("default-src 'self'")


def test_security_middleware_requires_token_on_other_hosts(registry):
    client = TestClient(create_app(registry, "secret"), base_url="http://localhost:7860")
    statuses = [
        client.get("/api/runs", headers={"Host": "lab", "X-Token": token}).status_code
        for token in ("", "wrong", "secret")
    ]
    assert statuses == [401, 401, 200]


def test_security_middleware_refuses_unbounded_bodies(client):
    assert client.post("/api/render", content=iter([b"{}"])).status_code == 411
    assert client.post("/api/render", content=bytes(security.MAX_JSON_BYTES + 1)).status_code == 413


def test_registry_refuses_paths(client, served_directory, tmp_path):
    outside_path = tmp_path / "outside.safetensors"
    rayshift.save(rayshift.create("graf-tiny"), outside_path)
    (served_directory / "link.safetensors").symlink_to(outside_path)
    relative_path = outside_path.relative_to(served_directory, walk_up=True)
    names = ["field.safetensors", str(outside_path), str(relative_path), "link.safetensors"]
    statuses = [client.get("/api/model", params={"name": name}).status_code for name in names]
    assert statuses == [200, 400, 400, 400]

    outside_run = write_run(tmp_path / "outside", [1.0], [1])
    (served_directory / "linked-run").symlink_to(outside_run)
    assert client.get("/api/runs").json() == []
    assert client.get("/api/run", params={"name": str(outside_run)}).status_code == 400


def test_sample_sheet_route_serves_only_listed_sheets(client, served_directory, tmp_path):
    run = write_run(served_directory / "run", [1.0], [1])
    make_random_image().save(tmp_path / "private.jpg")
    (run / "samples/kimg-2.jpg").symlink_to(tmp_path / "private.jpg")
    statuses = [
        client.get("/api/run/sheet", params={"name": "run", "sheet": sheet}).status_code
        for sheet in ("kimg-000001.000.jpg", "kimg-2.jpg", "../log.jsonl")
    ]
    assert statuses == [200, 400, 400]


def test_upload_refuses_invalid_photos_with_reason(client, monkeypatch):
    monkeypatch.setattr(security, "MAX_UPLOAD_BYTES", 100_000)
    for content, reason in (
        (bytes(100_001), "at most"),
        (encode_image(Image.new("1", (7000, 7000))), "40 megapixels"),
        (b"text", "not an image"),
        (encode_image(make_random_image()), "no face"),
    ):
        response = client.put(f"/api/photos/{KEY}", params=PHOTO_QUERY, content=content)
        assert reason in response.json()["detail"]


def test_photo_requires_its_key_and_can_be_deleted(client):
    def get_preview_status(key):
        return client.post(f"/api/photos/{key}/preview", json=PHOTO_QUERY).status_code

    content = encode_image(load_face_crop())
    assert client.put("/api/photos/abc", params=PHOTO_QUERY, content=content).status_code == 400
    client.put(f"/api/photos/{KEY}", params=PHOTO_QUERY, content=content)
    assert [get_preview_status(key) for key in (KEY, "b" * 32)] == [200, 404]
    client.delete(f"/api/photos/{KEY}")
    assert get_preview_status(KEY) == 404
