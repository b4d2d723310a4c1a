"""Path validation and atomic writes."""

import hashlib
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout

from rayshift.errors import InvalidInputError, ResourceUnavailableError
from rayshift.progress import logger

PathLike = str | os.PathLike[str]

ASSETS_DIRECTORY = Path(__file__).with_name("assets")
CHECKPOINT_NAME = "checkpoint.safetensors"  # a directory that contains it is a training run
TEMPORARY_PREFIX = ".partial-"  # of the files that `atomic_write` has not yet renamed
TEMPORARY_NAME_PATTERN = re.compile(re.escape(TEMPORARY_PREFIX) + r"[0-9a-f]{8}(\.[^.]*)?")
LOCK_SUFFIX = ".lock"
DIRECTORY_LOCK_NAME = ".rayshift-lock"
BYTES_PER_GIGABYTE = 2**30


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds.

    The temporary path has the directory and suffix of `path`. Missing parent directories are
    created. If the block raises, an existing file at `path` is unchanged; otherwise the new file
    takes its permissions. If `path` is itself such a temporary path, it is yielded as it is.

    Raises:
        InvalidInputError: `path` is read-only, or not a regular file.
        ResourceUnavailableError: The operating system reported an error, such as a full disk.
    """
    path = Path(path)
    if TEMPORARY_NAME_PATTERN.fullmatch(path.name):
        yield path
        return
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        check_writable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_temporary_files_once(path.parent.absolute())
        with _lock_temporary_file(temporary_path, blocking=True):
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            with suppress(OSError):  # `path` is new, or the file system has no permissions
                shutil.copymode(path, temporary_path)
            temporary_path.replace(path)
    except OSError as error:
        raise ResourceUnavailableError(f"cannot write {path}: {error.strerror or error}") from error


def remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files that killed processes left in `directory`, but no live one."""
    for path in directory.glob(f"{TEMPORARY_PREFIX}*"):
        if TEMPORARY_NAME_PATTERN.fullmatch(path.name):
            with suppress(Timeout, OSError), _lock_temporary_file(path, blocking=False):
                pass


# Listing the directory for each of the files written to it would take quadratic time.
_remove_stale_temporary_files_once = lru_cache(remove_stale_temporary_files)


@contextmanager
def _lock_temporary_file(temporary_path: Path, *, blocking: bool) -> Iterator[None]:
    """Hold the lock that marks `temporary_path` as live, and then delete the file and the lock.

    The operating system releases the lock of a killed process.
    """
    lock_path = temporary_path.with_suffix(LOCK_SUFFIX)
    with FileLock(lock_path, blocking=blocking):
        try:
            yield
        finally:
            temporary_path.unlink(missing_ok=True)
            with suppress(OSError):  # Windows deletes a lock file only on release
                lock_path.unlink()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and wait until no other thread or process holds this lock on it."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / DIRECTORY_LOCK_NAME)
    try:
        acquired_lock = lock.acquire(blocking=False)
    except Timeout:
        logger.info("waiting for another command that is writing to %s", directory)
        acquired_lock = lock.acquire()
    with acquired_lock:
        yield


def write_bytes(path: PathLike, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_bytes(path: PathLike, max_gigabytes: int) -> bytes:
    """Read a regular file of at most `max_gigabytes`."""
    file_path = require_path(path)
    if not file_path.is_file():
        raise InvalidInputError(f"{path} is not a file")
    if file_path.stat().st_size > max_gigabytes * BYTES_PER_GIGABYTE:
        raise InvalidInputError(
            f"{path} is larger than {max_gigabytes} GB, the limit for this file type"
        )
    return file_path.read_bytes()


def get_cache_directory() -> Path:
    """Return `RAYSHIFT_CACHE` if it is set, else `rayshift` in the XDG cache directory."""
    xdg_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RAYSHIFT_CACHE") or xdg_cache / "rayshift")


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_path(path: PathLike) -> Path:
    """Return `path` as a `Path`, or raise `InvalidInputError` if it does not exist."""
    if not Path(path).exists():
        raise InvalidInputError(f"{path}: no such file or directory")
    return Path(path)


def is_directory_path(path: PathLike) -> bool:
    """Return whether `path` is an existing directory, ends in a separator or has no suffix."""
    return os.fspath(path).endswith(("/", os.sep)) or Path(path).is_dir() or not Path(path).suffix


def check_output_path(
    output_path: PathLike, suffixes: tuple[str, ...], *input_paths: PathLike | None
) -> Path:
    """Validate the path of an output file, so that a job can fail before it does any work.

    Args:
        output_path: The file to be written.
        suffixes: Allowed suffixes, in lower case and with the dot.
        input_paths: Files that must not be overwritten. None is ignored.

    Returns:
        `output_path` as a `Path`.
    """
    path = Path(output_path)
    if path.suffix.lower() not in suffixes:
        raise InvalidInputError(f"{path}: the file name must end in {', '.join(suffixes)}")
    for input_path in input_paths:
        if input_path and path.exists() and Path(input_path).exists() and path.samefile(input_path):
            raise InvalidInputError(f"{path} is also an input; choose another output")
    check_writable(path)
    return path


def check_writable(path: Path) -> None:
    """Raise unless `path` is new or a writable regular file, in a writable directory."""
    if path.is_dir():
        raise InvalidInputError(f"{path} is a directory")
    if path.exists():
        if not path.is_file():
            raise InvalidInputError(f"{path} is not a regular file")
        # A rename ignores the file's permissions, and `os.access` ignores them for root.
        if not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
            raise InvalidInputError(f"{path} is read-only; choose another output")
    ancestor = next(parent for parent in path.absolute().parents if parent.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise ResourceUnavailableError(f"cannot write into {ancestor}")
