"""Writes a data set with estimated cameras, and the reports with which a user checks them."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path

import torch
from PIL import Image

from rayshift.core import Rig
from rayshift.data.dataset import Dataset, Sample
from rayshift.data.index import PoseLabelMetadata
from rayshift.data.own_outputs import POSE_GRID_SUFFIX, POSE_TABLE_SUFFIX
from rayshift.data.writer import format_image_name, write_dataset
from rayshift.media.image_grid import make_image_grid
from rayshift.media.images import normalize_uint8, pil_to_tensor, write_image
from rayshift.outputs import OutputGuard
from rayshift.perception.pose_estimator import INPUT_RESOLUTION, PoseEstimate
from rayshift.pose_labeling.distillation import PoseTrainingResult
from rayshift.progress import create_progress_bar, logger

MIN_RELIABILITY = 0.65
LABELING_BATCH_SIZE = 256
GRID_ROWS = 9
GRID_COLUMNS = 12
GRID_CELL_RESOLUTION = 128


def write_labeled_dataset(
    dataset: Dataset,
    result: PoseTrainingResult,
    output_path: Path,
    resolution: int,
    mirror: bool = False,
    *,
    guard: OutputGuard | None = None,
    source_names: Mapping[str, str] | None = None,
) -> int:
    """Write a copy of `dataset` with estimated cameras, and with the estimator's weights.

    Args:
        dataset: The images to label.
        result: The trained estimator.
        output_path: The zip to write. An image grid sorted by yaw and a CSV table of the poses are
            written beside it.
        resolution: Height and width of the written images, in pixels.
        mirror: Whether each image is followed by its horizontal flip.
        guard: Protects existing files from the grid and the table. By default it is `train`'s.
        source_names: The user's name of each image, if `dataset` is a renamed copy of them.

    Returns:
        The number of images written.
    """
    guard = guard or OutputGuard("train")
    grid_path = output_path.with_suffix(POSE_GRID_SUFFIX)
    logger.info("the cameras' trust score is %.2f; see %s", result.reliability, grid_path)
    metadata = PoseLabelMetadata(dataset.compute_fingerprint(), _get_warnings(result))
    # A field's axes and scale are arbitrary. The default ones allow fine-tuning face models.
    rig = Rig() if result.field is None else Rig(focal=result.field.rig.focal)
    confidences: list[float] = []
    names: list[str] = []

    def iterate_labeled_samples() -> Iterator[Sample]:
        for sample, confidence in _estimate_cameras(dataset, resolution, result, rig):
            for variant in (sample, sample.mirror(rig)) if mirror else (sample,):
                confidences.append(confidence)
                names.append(sample.name if source_names is None else source_names[sample.name])
                yield variant

    estimator_state = result.estimator.state_dict()
    image_count = write_dataset(
        iterate_labeled_samples(), output_path, rig, dataset.card, metadata, estimator_state
    )
    labeled_dataset = Dataset(output_path)
    assert labeled_dataset.cameras is not None
    poses = PoseEstimate(*rig.get_angles(labeled_dataset.cameras), torch.tensor(confidences))
    with guard.atomic_write(grid_path) as temporary_path:
        write_image(_make_grid_by_yaw(labeled_dataset, poses), temporary_path)
    table = format_pose_table(names, poses, mirror).encode(errors="backslashreplace")
    guard.write_bytes(output_path.with_suffix(POSE_TABLE_SUFFIX), table)
    return image_count


def _get_warnings(result: PoseTrainingResult) -> tuple[str, ...]:
    if result.reliability >= MIN_RELIABILITY:
        return ()
    if result.field is None:
        cause = "the subjects do not rotate like one rigid object"
    else:
        cause = "the field's renders do not resemble the images"
    score = f"score {result.reliability:.2f}, under {MIN_RELIABILITY}"
    return (f"its learned cameras cannot be trusted ({score}): {cause}",)


def _estimate_cameras(
    dataset: Dataset, resolution: int, result: PoseTrainingResult, rig: Rig
) -> Iterator[tuple[Sample, float]]:
    """Yield each sample with its estimated camera, and the confidence of that estimate."""
    samples = create_progress_bar(dataset.iter_samples(resolution), "labeling", total=len(dataset))
    for batch in batched(samples, LABELING_BATCH_SIZE, strict=False):
        images = [pil_to_tensor(sample.center_crop(INPUT_RESOLUTION).image) for sample in batch]
        poses = result.estimator.estimate_poses(normalize_uint8(torch.stack(images)))
        cameras = rig.camera(poses.yaw, poses.pitch).to("cpu")
        for index, confidence in enumerate(poses.confidence.tolist()):
            yield batch[index]._replace(camera=cameras[index]), confidence


def _make_grid_by_yaw(dataset: Dataset, poses: PoseEstimate) -> Image.Image:
    """Show images at evenly spaced yaw ranks, so that they are typical rather than the best."""
    indices = poses.yaw.argsort()[dataset.get_strided_indices(GRID_ROWS * GRID_COLUMNS)]
    images = [
        dataset.load_sample(index).center_crop(GRID_CELL_RESOLUTION).image
        for index in indices.tolist()
    ]
    row_labels = [
        f"{yaw[0]:.0f}° to {yaw[-1]:.0f}°" for yaw in poses.yaw[indices].split(GRID_COLUMNS)
    ]
    return make_image_grid(images, GRID_COLUMNS, row_labels=row_labels)


def format_pose_table(names: Sequence[str], poses: PoseEstimate, mirror: bool) -> str:
    """Return CSV with one row for each written image. With `mirror`, every second is flipped."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_STRINGS)
    writer.writerow(["image", "yaw", "pitch", "confidence", "mirrored", "stored_as"])
    rows = zip(names, torch.stack(poses, dim=1).tolist(), strict=True)
    for index, (name, values) in enumerate(rows):
        # A spreadsheet evaluates a cell that starts with = + - or @. The prefix keeps the path.
        path = name if name[0].isalnum() else f"./{name}"
        is_mirrored = mirror and index % 2 == 1
        rounded_values = (round(value, 2) for value in values)
        writer.writerow([path, *rounded_values, int(is_mirrored), format_image_name(index)])
    return text.getvalue()
