"""Listing the files of a directory or zip archive, with the reason for each that is left out."""

import os
import posixpath
import re
import unicodedata
import zipfile
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from rayshift.files import CHECKPOINT_NAME, DIRECTORY_LOCK_NAME, TEMPORARY_PREFIX
from rayshift.outputs import MANIFEST_NAME

ZIP_UTF8_FLAG = 0x800  # general purpose bit 11: the entry name is UTF-8, not code page 437
# Bookkeeping of operating systems and of Rayshift, which is left out without being named.
SYSTEM_NAME_PATTERN = re.compile(
    r"__MACOSX|\._.*|\.DS_Store|Thumbs\.db|desktop\.ini|\.lock|\..*\.learning"
    rf"|{re.escape(MANIFEST_NAME)}|{re.escape(DIRECTORY_LOCK_NAME)}"
    rf"|{re.escape(TEMPORARY_PREFIX)}.*"
)


@dataclass
class Listing:
    """Files by normalized relative path.

    Attributes:
        stored_names: The path of each file as the directory or zip archive spells it.
        skipped: The reason why each other file was left out. A directory's name ends in a slash.
        aliases: For each link to a directory that is already listed, that directory.
    """

    stored_names: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)

    def add_file(self, name: str, stored_name: str) -> None:
        """Add a file unless it is hidden. Of two with the same normalized name, the last stays."""
        if self.skip_if_hidden(name):
            return
        if (previous_name := self.stored_names.get(name)) is not None:
            self.skipped[f"{previous_name} (duplicate)"] = "another file has the same name"
        self.stored_names[name] = stored_name

    def skip_if_hidden(self, name: str) -> bool:
        """Return whether a component of `name` is hidden, and record the first such one."""
        parts = name.split("/")
        for depth, part in enumerate(parts, start=1):
            if SYSTEM_NAME_PATTERN.fullmatch(part):
                return True
            if part.startswith("."):
                suffix = "/" if depth < len(parts) else ""
                self.skipped["/".join(parts[:depth]) + suffix] = "its name starts with a dot"
                return True
        return False


def normalize_path(path: str) -> str:
    """Convert a relative path to NFC with forward slashes and no empty or `.` components."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def list_zip(zip_file: zipfile.ZipFile) -> Listing:
    """List the files of a zip archive."""
    listing = Listing()
    for entry in zip_file.infolist():
        if not entry.is_dir():
            listing.add_file(normalize_path(_decode_entry_name(entry)), entry.filename)
    return listing


def list_directory(root: Path, as_v1: bool = False) -> Listing:
    """List the files under `root`. A directory that several links lead to is listed once.

    Args:
        root: The directory.
        as_v1: Leave out linked directories and whole run directories, as version 0.1 did.
    """
    listing = Listing()
    real_root = root.resolve()
    name_by_real_path: dict[Path, str] = {}
    pending = deque([""])  # links are queued last, so that a directory keeps its own name
    while pending:
        directory = pending.popleft()
        name, real_path = normalize_path(directory), (root / directory).resolve()
        if real_path in name_by_real_path:
            listing.aliases[name] = name_by_real_path[real_path]
            listing.skipped[f"{name}/"] = f"a link to {listing.aliases[name] or '.'}/"
        elif real_path in real_root.parents:
            listing.skipped[f"{name}/"] = "a link to a directory that contains the source"
        elif not (as_v1 and (real_path / CHECKPOINT_NAME).is_file()):
            name_by_real_path[real_path] = name
            subdirectories, links = _scan_directory(root, directory, listing)
            pending.extendleft(reversed(subdirectories))
            pending.extend([] if as_v1 else links)
    return listing


def _scan_directory(root: Path, directory: str, listing: Listing) -> tuple[list[str], list[str]]:
    """Add the files of one directory, and return its subdirectories and linked directories."""
    subdirectories: list[str] = []
    links: list[str] = []
    try:
        entries = sorted(os.scandir(root / directory), key=lambda entry: entry.name)
    except OSError as error:
        listing.skipped[f"{normalize_path(directory) or '.'}/"] = error.strerror or str(error)
        return subdirectories, links
    for entry in entries:
        stored_name = posixpath.join(directory, entry.name)
        name = normalize_path(stored_name)
        if os.path.isfile(entry):
            listing.add_file(name, stored_name)
        elif os.path.isdir(entry):
            if not listing.skip_if_hidden(f"{name}/"):
                (links if entry.is_symlink() else subdirectories).append(stored_name)
        elif not listing.skip_if_hidden(name):
            listing.skipped[name] = "a broken link" if entry.is_symlink() else "not a regular file"
    return subdirectories, links


def _decode_entry_name(entry: zipfile.ZipInfo) -> str:
    """Decode a name as UTF-8 if possible: macOS and Info-ZIP write it without the UTF-8 flag."""
    if entry.flag_bits & ZIP_UTF8_FLAG:
        return entry.filename
    try:
        return entry.filename.encode("cp437").decode("utf-8")
    except UnicodeError:
        return entry.filename
