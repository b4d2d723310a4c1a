"""The files that `prepare` and `train` write, which must not be read back as training images."""

import posixpath
import re
from collections.abc import Collection
from pathlib import Path

from rayshift.files import CHECKPOINT_NAME
from rayshift.outputs import OutputGuard

PREPARE_COMMAND = "prepare"
# The suffixes that replace ".zip" in the names of the files written next to a data set.
SAMPLE_GRID_SUFFIX = ".sheet.png"
CAMERA_PLOT_SUFFIX = ".cameras.png"
SKIP_LIST_SUFFIX = ".skipped.txt"
POSE_GRID_SUFFIX = ".poses.png"
POSE_TABLE_SUFFIX = ".poses.csv"
GEOMETRY_SUFFIX = ".geometry.zip"
FIELD_SUFFIX = ".field.safetensors"
SIDE_FILE_SUFFIXES = (
    SAMPLE_GRID_SUFFIX,
    CAMERA_PLOT_SUFFIX,
    SKIP_LIST_SUFFIX,
    POSE_GRID_SUFFIX,
    POSE_TABLE_SUFFIX,
    GEOMETRY_SUFFIX,
    FIELD_SUFFIX,
)
# A run can share its directory with the user's images, so its files are matched one by one.
RUN_FILE_PATTERN = re.compile(
    r"(?P<directory>|.*?/)(?:"
    r"(?P<snapshot>(?:samples|snapshots)/kimg-[\d.]+\.\w+)"
    r"|tensorboard/events\.[^/]+|cameras/data\.(?:zip|poses\.\w+)|log\.jsonl|settings\.yaml"
    r"|status\.json|curves\.png|(?:checkpoint|model|discriminator|best)\.safetensors)"
)


def find_run_outputs(names: Collection[str]) -> dict[str, str]:
    """Return the run directory (with a trailing slash, or empty) of each file of a run."""
    return {
        match[0]: match["directory"]
        for match in map(RUN_FILE_PATTERN.fullmatch, names)
        if match and (match["snapshot"] or match["directory"] + CHECKPOINT_NAME in names)
    }


def find_prepare_outputs(root: Path, names: Collection[str]) -> list[str]:
    """Return the files under `root` that accompany a zip archive, or that `prepare` recorded."""
    guard = OutputGuard(PREPARE_COMMAND)

    def is_output(name: str) -> bool:
        stem = posixpath.splitext(posixpath.splitext(name)[0])[0]
        return f"{stem}.zip" in names or guard.is_unchanged_output(root / name)

    return [name for name in names if name.endswith(SIDE_FILE_SUFFIXES) and is_output(name)]
