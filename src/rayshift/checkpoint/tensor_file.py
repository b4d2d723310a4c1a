"""The container of all Rayshift files: safetensors with a versioned JSON header and no code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from rayshift.checkpoint.migration import migrate_checkpoint
from rayshift.config.base import to_dict
from rayshift.errors import InvalidInputError, RayshiftError, wrap_errors
from rayshift.files import PathLike, check_output_path, write_bytes

FileKind = Literal["generator", "discriminator", "checkpoint", "subject"]

# The format that is written for each kind. Every earlier format can be read.
FORMAT_VERSIONS: dict[FileKind, int] = {
    "generator": 1,
    "discriminator": 1,
    "checkpoint": 2,
    "subject": 2,
}
SUFFIX = ".safetensors"
METADATA_KEY = "rayshift"
# A safetensors file starts with the length of its JSON index, then the index.
INDEX_LENGTH_BYTES = 8
INDEX_START = b'{"'


def check_tensor_output_path(path: PathLike, kind: FileKind, *input_paths: PathLike | None) -> Path:
    """Like `check_output_path`, and also refuse to replace a Rayshift file of another `kind`."""
    output_path = check_output_path(path, (SUFFIX,), *input_paths)
    _check_same_kind(output_path, kind)
    return output_path


def write_tensor_file(
    path: PathLike, kind: FileKind, header: object, tensors: Mapping[str, Tensor]
) -> None:
    """Atomically write `tensors`, with a `Config` or a dataclass as the header."""
    _check_same_kind(Path(path), kind)
    metadata = json.dumps({"format": FORMAT_VERSIONS[kind], "kind": kind, **to_dict(header)})
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(cpu_tensors, {METADATA_KEY: metadata}))


@contextmanager
def open_tensor_file(
    path: Path, kind: FileKind
) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    """Yield a file's header and tensors, migrated to the current format of `kind`.

    A `RayshiftError` that is raised in the block is prefixed with `path`.
    """
    with _open_safetensors(path) as file, wrap_errors(path):
        header = _read_header(file)
        version, actual_kind = header.pop("format", None), header.pop("kind", None)
        if actual_kind != kind:
            raise InvalidInputError(f"expected a {kind} file, got a {actual_kind} file")
        if version not in range(1, FORMAT_VERSIONS[kind] + 1):
            raise InvalidInputError(
                f"the file has format {version}, but the latest known {kind} format is "
                f"{FORMAT_VERSIONS[kind]}; upgrade Rayshift to read it"
            )
        with wrap_errors("cannot read its tensors", SafetensorError):
            # Copies, since a view keeps the file mapped, and Windows cannot replace such a file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if kind == "checkpoint" and version == 1:
            header, tensors = migrate_checkpoint(header, tensors)
    del file
    with wrap_errors(path):
        yield header, tensors


def read_header(path: Path) -> dict[str, Any]:
    """Return the header of a Rayshift file as it is stored, without reading its tensors."""
    with _open_safetensors(path) as file, wrap_errors(path):
        return _read_header(file)


def read_file_kind(path: Path) -> str | None:
    """Return the `kind` in a file's header, or None if `path` is not a readable Rayshift file."""
    try:
        kind = read_header(path).get("kind")
    except RayshiftError, OSError:
        return None
    return kind if isinstance(kind, str) else None


def is_safetensors_content(content: bytes) -> bool:
    """Return whether `content` starts as a safetensors file does."""
    return content.startswith(INDEX_START, INDEX_LENGTH_BYTES)


def is_rayshift_file(path: Path) -> bool:
    """Return whether `path` is a safetensors file with Rayshift's header, whatever its suffix."""
    with path.open("rb") as stream:
        if not is_safetensors_content(stream.read(INDEX_LENGTH_BYTES + len(INDEX_START))):
            return False
    with _open_safetensors(path) as file:
        return METADATA_KEY in (file.metadata() or {})


def _check_same_kind(path: Path, kind: FileKind) -> None:
    if path.is_file() and (existing_kind := read_file_kind(path)) not in (None, kind):
        raise InvalidInputError(
            f"{path} is a {existing_kind} file, which a {kind} file must not replace; "
            "choose another output"
        )


def _open_safetensors(path: Path) -> Any:
    with wrap_errors(f"{path} is damaged or not a safetensors file", SafetensorError):
        return safetensors.safe_open(path, "pt")


def _read_header(file: Any) -> dict[str, Any]:
    text = (file.metadata() or {}).get(METADATA_KEY, "null")
    with wrap_errors("the header is not valid JSON", ValueError, RecursionError):
        header = json.loads(text)
    if not isinstance(header, dict):
        raise InvalidInputError("this safetensors file was not written by Rayshift")
    return header
