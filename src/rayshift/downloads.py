"""Cached downloads. All of them use the Hub's client, so `HF_HUB_OFFLINE` stops every one."""

from contextlib import AbstractContextManager
from pathlib import Path

from rayshift.errors import InvalidInputError, ResourceUnavailableError, wrap_errors
from rayshift.files import PathLike, atomic_write, hash_file, require_path

HUB_SCHEME = "hf://"
TIMEOUT_SECONDS = 30  # without a response or further data


def is_hub_uri(location: object) -> bool:
    return str(location).startswith(HUB_SCHEME)


def resolve_or_download(location: PathLike, default_file_name: str | None = None) -> Path:
    """Return an existing local path, or the cached download of a file on the Hugging Face Hub.

    Args:
        location: A path, or `hf://[TYPE/]OWNER/REPO[@REVISION]/FILE`.
        default_file_name: The FILE of a URI that names only a repository.
    """
    if not is_hub_uri(location):
        return require_path(location)
    from huggingface_hub import hf_hub_download, parse_hf_uri

    expected_form = f"{location}: expected {HUB_SCHEME}owner/repo[@revision]/file"
    with wrap_errors(expected_form, ValueError):
        uri = parse_hf_uri(str(location))
    file_name = uri.path_in_repo or default_file_name
    if uri.is_bucket or not file_name:
        raise InvalidInputError(expected_form)
    with _wrap_download_errors(location):
        return Path(hf_hub_download(uri.id, file_name, repo_type=uri.type, revision=uri.revision))


def download_url(url: str, path: Path, sha256_prefix: str) -> Path:
    """Download `url` to `path`, unless that exists, and return `path`.

    Raises:
        ResourceUnavailableError: The download failed, or its SHA-256 digest does not start with
            `sha256_prefix`. Nothing is then left at `path`.
    """
    if path.exists():
        return path
    from huggingface_hub import get_session

    with atomic_write(path) as temporary_path, _wrap_download_errors(url):
        request = get_session().stream("GET", url, follow_redirects=True, timeout=TIMEOUT_SECONDS)
        with request as response, temporary_path.open("wb") as file:
            file.writelines(response.raise_for_status().iter_bytes())
        if not (digest := hash_file(temporary_path)).startswith(sha256_prefix):
            raise ResourceUnavailableError(f"its SHA-256 is {digest}, expected {sha256_prefix}...")
    return path


def _wrap_download_errors(location: object) -> AbstractContextManager[None]:
    # The errors of the Hub's client, of HTTPX and of the Xet backend share no narrower base class.
    return wrap_errors(
        f"cannot download {location}", Exception, error_type=ResourceUnavailableError
    )
