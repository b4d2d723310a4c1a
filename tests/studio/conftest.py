"""Fixtures of the studio's tests. All browser tests share one browser and one server."""

import shutil

import pytest
from fastapi.testclient import TestClient
from studio.browser_harness import Page, StudioServer, start_browser
from studio.studio_inputs import JobGate, hold_fits, write_tiny_models

from rayshift.studio import create_app, explore
from rayshift.studio.registry import Registry


@pytest.fixture(autouse=True)
def _short_jobs(short_inversion, monkeypatch):
    monkeypatch.setattr(explore, "VIDEO_FRAME_COUNT", 3)


@pytest.fixture(scope="session")
def registry_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("studio")
    write_tiny_models(directory)
    return directory


@pytest.fixture(scope="session")
def registry(registry_directory):
    return Registry(str(registry_directory / "heads.safetensors"), [registry_directory])


@pytest.fixture
def served_directory(registry_directory):
    """The directory that `registry` lists. What a test adds to it is removed afterwards."""
    initial_paths = set(registry_directory.iterdir())
    yield registry_directory
    for path in set(registry_directory.iterdir()) - initial_paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


@pytest.fixture
def client(registry):
    with TestClient(create_app(registry), base_url="http://localhost:7860") as test_client:
        yield test_client


@pytest.fixture
def fit_gate(monkeypatch, full_generator_share):
    with hold_fits(monkeypatch) as gate:
        yield gate


@pytest.fixture
def video_gate(monkeypatch):
    gate, encode_video = JobGate(), explore.encode_orbit_video

    def encode_after_gate(model, view, report_progress):
        gate.hold(report_progress)
        return encode_video(model, view, report_progress)

    monkeypatch.setattr(explore, "encode_orbit_video", encode_after_gate)
    yield gate
    gate.open()


@pytest.fixture(scope="session")
def server(registry):
    studio_server = StudioServer(registry)
    studio_server.start()
    yield studio_server
    studio_server.stop()


@pytest.fixture(scope="session")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("needs chromedriver")
    with start_browser() as driver:
        yield driver


@pytest.fixture
def page(browser, server, tmp_path):
    """A desktop-sized tab with empty storage. The test fails if a script raised an exception."""
    studio_page = Page(browser, server, tmp_path)
    yield studio_page
    script_errors = studio_page.close()
    assert not script_errors
