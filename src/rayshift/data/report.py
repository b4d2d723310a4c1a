"""Summaries, sample grids, camera plots and warnings for a data set."""

from collections import defaultdict
from typing import Any

import torch
from PIL import Image

from rayshift.config.base import to_dict
from rayshift.data.dataset import Dataset
from rayshift.data.own_outputs import SKIP_LIST_SUFFIX
from rayshift.media.image_grid import make_image_grid
from rayshift.media.plot import plot_scatter
from rayshift.progress import logger

GRID_IMAGE_COUNT = 64
GRID_COLUMN_COUNT = 8
GRID_RESOLUTION = 128
MAX_PLOTTED_CAMERAS = 4000
MAX_LOGGED_SKIPS = 50
MAX_LOGGED_PER_REASON = 10


def summarize_dataset(dataset: Dataset) -> dict[str, Any]:
    """Return the fields that `rayshift info` prints for a data set. Angles are in degrees."""
    errors = dataset.get_errors()
    rig = None if errors else dataset.rig
    summary: dict[str, Any] = {
        "kind": "data set",
        "format": dataset.format,
        "images": len(dataset),
        "size": list(dataset.first_sample.image.size),
        "cameras": dataset.cameras is not None,
        "learned cameras": True if dataset.pose_label_metadata else None,
        "licence": dataset.card.licence,
        "credit": dataset.card.credit,
    }
    if rig is not None and dataset.cameras is not None:
        summary["rig"] = to_dict(rig)
        for name, angles in zip(("yaw", "pitch"), rig.get_angles(dataset.cameras), strict=True):
            std, mean = torch.std_mean(angles, correction=0)
            summary[name] = {"mean": round(float(mean), 1), "spread": round(float(std), 1)}
    return {**summary, "problems": errors + dataset.get_warnings(), "skipped": dataset.skipped}


def make_sample_grid(dataset: Dataset) -> Image.Image:
    """Arrange up to GRID_IMAGE_COUNT evenly spaced images of `dataset` in a grid."""
    samples = dataset.iter_samples(GRID_RESOLUTION, max_count=GRID_IMAGE_COUNT)
    return make_image_grid([sample.image for sample in samples], GRID_COLUMN_COUNT)


def plot_cameras(dataset: Dataset) -> Image.Image | None:
    """Draw a scatter plot of pitch against yaw. Return None without valid cameras."""
    if dataset.cameras is None or dataset.get_errors() or dataset.rig is None:
        return None
    cameras = dataset.cameras[dataset.get_strided_indices(MAX_PLOTTED_CAMERAS)]
    yaw, pitch = dataset.rig.get_angles(cameras)
    points = list(zip(yaw.tolist(), pitch.tolist(), strict=True))
    return plot_scatter(points, "Cameras", x_label="yaw (degrees)", y_label="pitch (degrees)")


def log_dataset_warnings(dataset: Dataset) -> None:
    """Log the warnings of `dataset` and the files that it has skipped so far."""
    for warning in dataset.get_warnings():
        logger.warning("%s: %s", dataset.name, warning)
    log_skipped_files(dataset.skipped)


def log_skipped_files(skipped: dict[str, str]) -> None:
    """Log a few files for each reason, up to MAX_LOGGED_SKIPS, and count the others."""
    names_by_reason = defaultdict(list)
    for name, reason in sorted(skipped.items()):
        names_by_reason[reason].append(name)
    examples = [
        name for names in names_by_reason.values() for name in names[:MAX_LOGGED_PER_REASON]
    ]
    logged_names = examples[:MAX_LOGGED_SKIPS]
    for name in logged_names:
        logger.warning("skipped %s", format_skipped_file(name, skipped[name]))
    if (other_count := len(skipped) - len(logged_names)) > 0:
        logger.warning(
            "skipped %d more files; `prepare` lists all in NAME%s", other_count, SKIP_LIST_SUFFIX
        )


def format_skipped_file(name: str, reason: str) -> str:
    """Return one line, in which control characters and undecodable bytes are escaped."""
    line = f"{name}: {reason}"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
