import hashlib

import httpx2
import huggingface_hub
import pytest

from rayshift import InvalidInputError, ResourceUnavailableError
from rayshift.downloads import download_url, resolve_or_download

URL = "https://example.invalid/weights.pth"
CONTENT = b"weights"
SHA256_PREFIX = hashlib.sha256(CONTENT).hexdigest()[:8]


@pytest.fixture
def mock_transport(monkeypatch):
    """A function that makes a handler answer the requests of the Hub's real client."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)

    def install(handler):
        transport = httpx2.MockTransport(handler)
        monkeypatch.setattr(httpx2.Client, "_transport_for_url", lambda *_: transport)

    return install


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("hf://a/b/c/d.pkl", "model a/b None c/d.pkl"),
        ("hf://a/b@v1/c.pkl", "model a/b v1 c.pkl"),
        ("hf://datasets/a/b@refs/pr/3/c.pkl", "dataset a/b refs/pr/3 c.pkl"),
        ("hf://models/a/b@v1", "model a/b v1 default"),
    ],
)
def test_resolve_or_download_follows_hub_uri_grammar(uri, expected, monkeypatch):
    def describe_request(repository, filename, repo_type, revision):
        return f"{repo_type} {repository} {revision} {filename}"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", describe_request)
    assert resolve_or_download(uri, "default").as_posix() == expected


@pytest.mark.parametrize(
    "uri", ["hf://", "hf://a", "hf://a/b", "hf://a/b@/c", "hf://buckets/a/b/c"]
)
def test_resolve_or_download_rejects_uri_without_file(uri):
    with pytest.raises(InvalidInputError, match="expected hf://owner/repo"):
        resolve_or_download(uri)


@pytest.mark.parametrize("error_type", [OSError, OverflowError, RuntimeError, httpx2.ReadError])
def test_cli_prints_single_line_for_failed_download(error_type, monkeypatch, run_failing_cli):
    def fail_download(*_, **__):
        raise error_type("two\nlines")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail_download)
    assert run_failing_cli("info", "hf://a/b/c") == "error: cannot download hf://a/b/c: two lines"


def test_download_url_follows_redirect_and_caches(mock_transport, tmp_path):
    redirect = httpx2.Response(302, headers={"location": "/stored"})
    responses = [redirect, httpx2.Response(200, content=CONTENT)]
    mock_transport(lambda request: responses.pop(0))
    for _ in range(2):
        assert download_url(URL, tmp_path / "a.pth", SHA256_PREFIX).read_bytes() == CONTENT


@pytest.mark.parametrize(("status", "message"), [(404, "404"), (200, "its SHA-256 is")])
def test_download_url_leaves_no_file_on_failure(status, message, mock_transport, tmp_path):
    mock_transport(lambda request: httpx2.Response(status, content=b"<html>"))
    with pytest.raises(ResourceUnavailableError, match=f"cannot download {URL}: .*{message}"):
        download_url(URL, tmp_path / "a.pth", SHA256_PREFIX)
    assert not list(tmp_path.iterdir())


def test_downloads_send_no_request_when_offline(mock_transport, monkeypatch, tmp_path):
    requests = []
    mock_transport(requests.append)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ResourceUnavailableError, match="HF_HUB_OFFLINE"):
        download_url(URL, tmp_path / "a.pth", SHA256_PREFIX)
    with pytest.raises(ResourceUnavailableError, match="cannot download"):
        resolve_or_download("hf://a/b/c")
    assert not requests
