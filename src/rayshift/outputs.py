"""The overwrite rule, for the files whose names a command chooses itself.

A command replaces only the file that it was told to write (see `files.check_output_path`), or
files that the same command wrote and that are unchanged since. Any other needs `overwrite`.
"""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rayshift.errors import InvalidInputError
from rayshift.files import PathLike, atomic_write, check_writable, hash_file
from rayshift.progress import logger

# A hidden file in each output directory, with a line [command, file name, SHA-256] for each
# output. It is only appended to, so concurrent commands need no lock.
MANIFEST_NAME = ".rayshift-outputs"

ManifestEntry = tuple[str, str, str]


class OutputGuard:
    """Checks, writes and deletes the derived output files of one run of a command.

    Several threads may write different files through one guard.

    Args:
        command: The command's name. Files that another command wrote are protected.
        overwrite: Whether to replace protected files. Inputs and read-only files never are.
        input_paths: The files that the command reads. None is ignored.
    """

    def __init__(
        self, command: str, overwrite: bool = False, input_paths: Iterable[PathLike | None] = ()
    ) -> None:
        self.command = command
        self.overwrite = overwrite
        self._input_ids = {
            _get_file_id(Path(path)) for path in input_paths if path and Path(path).exists()
        }
        self._manifests: dict[Path, _Manifest] = {}

    def check_paths(self, paths: Iterable[PathLike]) -> None:
        """Raise if any of `paths` may not be written. Call it before doing any work."""
        conflicts = []
        for path in map(Path, paths):
            if self._is_input(path):
                raise InvalidInputError(f"{path} is also an input; choose another output")
            check_writable(path)
            exists = path.exists(follow_symlinks=False)
            if exists and not self.overwrite and not self.is_unchanged_output(path):
                conflicts.append(path)
        if conflicts:
            others = f" (and {len(conflicts) - 1} more)" if len(conflicts) > 1 else ""
            raise InvalidInputError(
                f"{conflicts[0]}{others} exists and is not an unchanged output of "
                f"`{self.command}`; choose another output, or pass --overwrite to replace it"
            )

    @contextmanager
    def atomic_write(self, path: PathLike) -> Iterator[Path]:
        """Like `files.atomic_write`, but check `path` and record the new content as an output.

        The temporary path can be passed to any function that writes a file.
        """
        path = Path(path)
        self.check_paths([path])
        with atomic_write(path) as temporary_path:
            yield temporary_path
            # Recorded before the rename, so that a killed command leaves no unrecorded output.
            entry = (self.command, path.name, hash_file(temporary_path))
            self._get_manifest(path).add_entry(entry)

    def write_bytes(self, path: PathLike, content: bytes) -> None:
        """Check, write and record `path`."""
        with self.atomic_write(path) as temporary_path:
            temporary_path.write_bytes(content)

    def remove_stale_output(self, path: PathLike) -> None:
        """Delete `path` if it is an unchanged, writable output of this command. Keep any other."""
        path = Path(path)
        if not path.exists() or self._is_input(path):
            return
        if self.is_unchanged_output(path):
            with suppress(InvalidInputError):  # raised for a read-only file
                check_writable(path)
                path.unlink(missing_ok=True)
                return
        logger.info("%s was kept; it is not part of this output", path)

    def is_unchanged_output(self, path: Path) -> bool:
        """Return whether `path` holds exactly what some run of this command wrote there."""
        if path.is_symlink() or not path.is_file():
            return False
        return self._get_manifest(path).has_entry((self.command, path.name, hash_file(path)))

    def _is_input(self, path: Path) -> bool:
        return path.exists() and _get_file_id(path) in self._input_ids

    def _get_manifest(self, path: Path) -> _Manifest:
        return self._manifests.setdefault(path.parent, _Manifest(path.with_name(MANIFEST_NAME)))


class _Manifest:
    """The manifest of one directory. It is read incrementally, as other processes append."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: set[ManifestEntry] = set()
        self._read_offset = 0
        self._read_lock = threading.Lock()

    def has_entry(self, entry: ManifestEntry) -> bool:
        if entry not in self._entries and self._path.exists():
            with self._read_lock:
                self._read_new_lines()
        return entry in self._entries

    def add_entry(self, entry: ManifestEntry) -> None:
        if not self.has_entry(entry):
            # The leading newline ends a line that a full disk or a crash left incomplete.
            with self._path.open("ab") as file:
                file.write(f"\n{json.dumps(entry)}".encode())

    def _read_new_lines(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._read_offset)
            content = file.read()
        for line in content.splitlines():
            with suppress(ValueError, TypeError):  # a damaged line only protects its file
                self._entries.add(tuple(json.loads(line)))
        # Another process may still be writing the last line, so it is read again next time.
        self._read_offset += max(content.rfind(b"\n"), 0)


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
