"""Read-only access to the files of a directory or a zip archive."""

import lzma
import posixpath
import zipfile
import zlib
from collections.abc import Iterable
from compression import zstd
from pathlib import Path

from rayshift.data.listing import list_directory, list_zip, normalize_path
from rayshift.data.own_outputs import find_prepare_outputs, find_run_outputs
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.files import CHECKPOINT_NAME, PathLike, require_path

MAX_FILE_BYTES = 2**30
# What `zipfile` raises for a damaged, encrypted or unsupported entry. Each codec has its own type.
ZIP_READ_ERRORS = (
    zipfile.BadZipFile,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    zlib.error,
    zstd.ZstdError,
)


class Archive:
    """The files of a directory or zip archive, addressed by normalized relative path.

    Hidden files and the outputs of `prepare` and `train` are excluded.

    Args:
        path: A directory or a zip archive.
        ignore: Further files to exclude, without naming them in `skipped`.
        as_v1: Select the files as version 0.1 did, to recompute the fingerprints of its runs.

    Attributes:
        names: The normalized paths of all files, sorted.
        skipped: The reason why each excluded file or directory was excluded, by name.
    """

    def __init__(self, path: PathLike, ignore: Iterable[Path] = (), as_v1: bool = False) -> None:
        self.path = require_path(path)
        self.as_v1 = as_v1
        self._zip = None if self.path.is_dir() else _open_zip(self.path)
        listing = list_directory(self.path, as_v1) if self._zip is None else list_zip(self._zip)
        self._stored_names, self._aliases = listing.stored_names, listing.aliases
        self.skipped = listing.skipped
        root = self.path.resolve()
        for ignored_path in map(Path.resolve, ignore):
            if ignored_path.is_relative_to(root):
                self._stored_names.pop(normalize_path(str(ignored_path.relative_to(root))), None)
        if not as_v1:
            self._exclude_own_outputs()
        self.names = sorted(self._stored_names)

    def _exclude_own_outputs(self) -> None:
        for name, directory in find_run_outputs(self._stored_names).items():
            del self._stored_names[name]
            self.skipped[directory + CHECKPOINT_NAME] = "the files of a training run are not data"
        for name in find_prepare_outputs(self.path, self._stored_names):
            del self._stored_names[name]
            self.skipped[name] = "an output of `rayshift prepare`"

    def resolve_path(self, referring_name: str, relative_path: str) -> str:
        """Return the name of `relative_path`, seen from the directory of `referring_name`."""
        directory = posixpath.dirname(referring_name)
        name = posixpath.normpath(posixpath.join(directory, normalize_path(relative_path)))
        for link, target in self._aliases.items():
            if name.startswith(f"{link}/"):
                return posixpath.join(target, name.removeprefix(f"{link}/"))
        return name

    def __contains__(self, name: str) -> bool:
        return name in self._stored_names

    def get_path(self, name: str) -> Path:
        """Return the path of the file `name`. It exists only if the archive is a directory."""
        return self.path / self._stored_names[name]

    def get_size(self, name: str) -> int:
        """Return the uncompressed size of the file `name`, in bytes."""
        if self._zip is None:
            return self.get_path(name).stat().st_size
        return self._zip.getinfo(self._stored_names[name]).file_size

    def read_bytes(self, name: str) -> bytes:
        """Read the file `name`. Raise `InvalidInputError` if it is missing, damaged or too big."""
        if name not in self:
            raise InvalidInputError(f"{self.path} has no file {name}")
        with wrap_errors(name, OSError):
            byte_count = self.get_size(name)
            if byte_count > MAX_FILE_BYTES:
                raise InvalidInputError(f"file size must be at most 1 GB, got {byte_count} bytes")
            if self._zip is None:
                return self.get_path(name).read_bytes()
        with wrap_errors(name, *ZIP_READ_ERRORS):
            return self._zip.read(self._stored_names[name])

    def read_text(self, name: str) -> str:
        """Read the file `name` as UTF-8, with or without a byte order mark."""
        content = self.read_bytes(name)
        with wrap_errors(name, UnicodeDecodeError):
            return content.decode("utf-8-sig")


def _open_zip(path: Path) -> zipfile.ZipFile:
    context = f"{path} is neither a directory nor a valid zip archive"
    with wrap_errors(context, zipfile.BadZipFile, ValueError, NotImplementedError):
        return zipfile.ZipFile(path)
