"""Converting photos, videos and other programs' data sets into a training set."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from torch import Tensor

from rayshift import checkpoint
from rayshift.config.presets import PRESETS
from rayshift.config.training import PoseLabelingConfig
from rayshift.core import ModelCard, Rig
from rayshift.core.rig import CARLA_RIG, FaceCrop
from rayshift.data import own_outputs, report
from rayshift.data.dataset import Dataset, Sample
from rayshift.data.index import PoseLabelMetadata
from rayshift.data.sources import ImageSource
from rayshift.data.toy_car_dataset import (
    TOY_CARS_CARD,
    render_toy_car_samples,
    write_toy_car_geometry,
)
from rayshift.data.toy_cars import TOY_CARS
from rayshift.data.writer import write_dataset
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.files import PathLike, check_output_path
from rayshift.media.images import write_image
from rayshift.outputs import OutputGuard
from rayshift.perception.alignment import FACE_RIGS
from rayshift.pose_labeling.face_alignment import align_faces
from rayshift.pose_labeling.labeling import train_pose_estimator
from rayshift.pose_labeling.outputs import write_labeled_dataset
from rayshift.progress import logger
from rayshift.runtime.device import resolve_device
from rayshift.runtime.distributed import DistributedContext

CameraMode = Literal["keep", "faces", "learn", "none"]

MIN_RESOLUTION = 8
MAX_RESOLUTION = 4096
DEFAULT_FIELD_KIMG = PoseLabelingConfig().kimg


@dataclass(frozen=True)
class PrepareResult:
    """The result of `prepare`.

    Attributes:
        path: Path of the zip archive.
        images: Number of images written.
        skipped: The reason why each skipped input was skipped, by name.
    """

    path: Path
    images: int
    skipped: dict[str, str]


@dataclass(frozen=True)
class _SampleStream:
    """Lazily loaded samples and their metadata. `skipped` grows as `samples` is consumed."""

    samples: Iterator[Sample]
    rig: Rig | None
    card: ModelCard
    skipped: dict[str, str]
    pose_label_metadata: PoseLabelMetadata | None = None
    pose_estimator_state: dict[str, Tensor] | None = None


def prepare(
    source: PathLike,
    out: PathLike,
    *,
    size: int = 128,
    cameras: CameraMode = "keep",
    crop: FaceCrop = "ffhq",
    field: str | None = None,
    kimg: float = DEFAULT_FIELD_KIMG,
    mirror: bool = False,
    every: int = 10,
    count: int = 10_000,
    seed: int = 0,
    geometry: bool = False,
    licence: str = "",
    credit: str = "",
    device: str = "auto",
    overwrite: bool = False,
) -> PrepareResult:
    """Write a data set of square images as a zip archive in EG3D's format.

    A sample grid, a camera plot and a list of the skipped inputs are written next to it.

    Args:
        source: A directory, a zip archive, a video file, or "toy-cars" for procedural cars.
        out: Path of the output, which must end in `.zip`.
        size: Height and width of the images in pixels, from 8 to 4096.
        cameras: "keep" copies the source's cameras, "faces" aligns each face and estimates its
            camera, "learn" trains a pose estimator on the images, and "none" stores no cameras.
        crop: The face alignment for `cameras="faces"`.
        field: For `cameras="learn"`, the radiance field that the pose estimator is distilled
            from: a trained model, or a preset to train first. By default it depends on the images.
        kimg: Training length of that preset, in thousands of images.
        mirror: Also store a horizontally flipped copy of each image.
        every: One in this many video frames is read.
        count: Number of toy cars.
        seed: Random seed of the toy cars.
        geometry: Also write the depth map and mesh of each toy car.
        licence: License of the images, which models trained on them inherit. By default it is
            the source's.
        credit: Attribution for the images, which models trained on them inherit.
        device: PyTorch device for face alignment, pose labeling and the toy cars.
        overwrite: Also replace files next to `out` that `prepare` did not write, or that have
            been changed since.

    Raises:
        RayshiftError: An argument is invalid, or the source has no usable image.
    """
    output_path = check_output_path(out, (".zip",), source)
    _check_numeric_arguments(size, every, count, seed)
    _check_argument_combination(source, cameras, crop, field, geometry)
    # A wrong name or an occupied output fails before the images are read.
    field_path = checkpoint.resolve_model_path(field) if field and field not in PRESETS else None
    guard = OutputGuard(own_outputs.PREPARE_COMMAND, overwrite, [field_path])
    suffixes = _get_side_file_suffixes(cameras, geometry, trains_field=field_path is None)
    guard.check_paths(map(output_path.with_suffix, suffixes))
    labeling_config = PoseLabelingConfig(field=field, kimg=kimg)
    distributed = DistributedContext(resolve_device(device))

    if source == TOY_CARS:
        samples = render_toy_car_samples(count, size, seed, distributed.device)
        stream = _SampleStream(samples, CARLA_RIG, TOY_CARS_CARD, skipped={})
    else:
        output_paths = [output_path, *map(output_path.with_suffix, own_outputs.SIDE_FILE_SUFFIXES)]
        images = ImageSource(source, every, with_cameras=cameras == "keep", ignore=output_paths)
        if cameras == "faces":
            stream = _stream_aligned_faces(images, size, crop, str(distributed.device))
        else:
            stream = _stream_center_crops(images, size)
        del images  # so that its index is freed with the last sample, before the output is opened

    samples, rig = stream.samples, stream.rig
    if cameras in ("none", "learn"):
        samples, rig = (sample._replace(camera=None) for sample in samples), None
    if mirror and cameras != "learn":  # pose labeling mirrors the images once they have cameras
        samples = (variant for sample in samples for variant in (sample, sample.mirror(rig)))
    card = replace(
        stream.card, licence=licence or stream.card.licence, credit=credit or stream.card.credit
    )
    try:
        if cameras == "learn":
            image_count = _write_with_pose_labels(
                samples, output_path, card, mirror, labeling_config, distributed, guard
            )
        else:
            pose_labels = stream.pose_label_metadata, stream.pose_estimator_state
            image_count = write_dataset(samples, output_path, rig, card, *pose_labels)
    finally:
        report.log_skipped_files(stream.skipped)

    if geometry:
        with guard.atomic_write(output_path.with_suffix(own_outputs.GEOMETRY_SUFFIX)) as path:
            write_toy_car_geometry(count, size, seed, path, distributed.device)
    if size.bit_count() != 1:
        logger.warning("size %d is not a power of two, which StyleGAN models require", size)
    dataset = Dataset(output_path)
    if cameras == "learn":
        report.log_dataset_warnings(dataset)
    # The other files would describe a previous output. A trained field stays useful.
    for suffix in set(own_outputs.SIDE_FILE_SUFFIXES) - {*suffixes, own_outputs.FIELD_SUFFIX}:
        guard.remove_stale_output(output_path.with_suffix(suffix))
    _write_reports(dataset, output_path, stream.skipped, guard)
    return PrepareResult(output_path, image_count, stream.skipped)


def _check_numeric_arguments(size: int, every: int, count: int, seed: int) -> None:
    if not MIN_RESOLUTION <= size <= MAX_RESOLUTION:
        raise InvalidInputError(
            f"size must be between {MIN_RESOLUTION} and {MAX_RESOLUTION}, got {size}"
        )
    for name, value in (("every", every), ("count", count)):
        if value <= 0:
            raise InvalidInputError(f"{name} must be positive, got {value}")
    if seed < 0:
        raise InvalidInputError(f"seed must not be negative, got {seed}")


def _check_argument_combination(
    source: PathLike, cameras: CameraMode, crop: FaceCrop, field: str | None, geometry: bool
) -> None:
    for name, value, choices in (("cameras", cameras, CameraMode), ("crop", crop, FaceCrop)):
        if value not in get_args(choices):
            raise InvalidInputError(f"{name} must be one of {get_args(choices)}, got {value!r}")
    if geometry and source != TOY_CARS:
        raise NotApplicableError(f"geometry requires the source {TOY_CARS}, got {source}")
    if field and cameras != "learn":
        raise InvalidInputError(f"field requires cameras to be 'learn', got {cameras!r}")
    if cameras == "faces" and source == TOY_CARS:
        raise NotApplicableError(f"cameras cannot be 'faces' for {TOY_CARS}, which has no faces")


def _get_side_file_suffixes(cameras: CameraMode, geometry: bool, trains_field: bool) -> list[str]:
    """Return the suffixes of the files that may be written next to the data set."""
    is_written = {
        own_outputs.SAMPLE_GRID_SUFFIX: True,
        own_outputs.SKIP_LIST_SUFFIX: True,
        own_outputs.CAMERA_PLOT_SUFFIX: cameras != "none",
        own_outputs.POSE_GRID_SUFFIX: cameras == "learn",
        own_outputs.POSE_TABLE_SUFFIX: cameras == "learn",
        own_outputs.FIELD_SUFFIX: cameras == "learn" and trains_field,
        own_outputs.GEOMETRY_SUFFIX: geometry,
    }
    return [suffix for suffix in is_written if is_written[suffix]]


def _stream_center_crops(images: ImageSource, resolution: int) -> _SampleStream:
    stream = _SampleStream(images.iter_samples(resolution), images.rig, images.card, images.skipped)
    if images.dataset is None:
        return stream
    return replace(
        stream,
        pose_label_metadata=images.dataset.pose_label_metadata,
        pose_estimator_state=images.dataset.pose_estimator_state,
    )


def _stream_aligned_faces(
    images: ImageSource, resolution: int, crop: FaceCrop, device: str
) -> _SampleStream:
    named_images = ((sample.name, sample.image) for sample in images.iter_samples())
    faces = align_faces(named_images, resolution, crop, images.skipped, device)
    samples = (Sample(face.name, face.image, face.camera) for face in faces)
    return _SampleStream(samples, FACE_RIGS[crop], images.card, images.skipped)


def _write_with_pose_labels(
    samples: Iterator[Sample],
    output_path: Path,
    card: ModelCard,
    mirror: bool,
    config: PoseLabelingConfig,
    distributed: DistributedContext,
    guard: OutputGuard,
) -> int:
    """Train a pose estimator on `samples`, write them with its labels, and return their number.

    Intermediate files go to a hidden directory, from which an interrupted call resumes.
    """
    work_directory = output_path.with_name(f".{output_path.name}.learning")
    unlabeled_path = work_directory / "images.zip"
    source_names: list[str] = []

    def record_name(sample: Sample) -> Sample:
        source_names.append(sample.name)
        return sample

    write_dataset(map(record_name, samples), unlabeled_path, rig=None, card=card)
    unlabeled = Dataset(unlabeled_path)
    field_directory = work_directory / unlabeled.compute_fingerprint()
    result = train_pose_estimator(unlabeled, field_directory, config, distributed)
    assert result is not None  # only a time limit leaves training unfinished
    resolution = unlabeled.first_sample.image.width
    image_count = write_labeled_dataset(
        unlabeled,
        result,
        output_path,
        resolution,
        mirror,
        guard=guard,
        source_names=dict(zip(unlabeled.names, source_names, strict=True)),
    )
    if result.field is not None and (config.field is None or config.field in PRESETS):
        with guard.atomic_write(output_path.with_suffix(own_outputs.FIELD_SUFFIX)) as path:
            checkpoint.save_network(result.field, path)
    shutil.rmtree(work_directory)
    return image_count


def _write_reports(
    dataset: Dataset, output_path: Path, skipped: dict[str, str], guard: OutputGuard
) -> None:
    """Write the sample grid, camera plot and skip list next to `dataset`, or delete stale ones."""
    images = {
        own_outputs.SAMPLE_GRID_SUFFIX: report.make_sample_grid(dataset),
        own_outputs.CAMERA_PLOT_SUFFIX: report.plot_cameras(dataset),
    }
    for suffix, image in images.items():
        if image is None:
            guard.remove_stale_output(output_path.with_suffix(suffix))
        else:
            with guard.atomic_write(output_path.with_suffix(suffix)) as path:
                write_image(image, path)

    skip_list_path = output_path.with_suffix(own_outputs.SKIP_LIST_SUFFIX)
    if skipped:
        lines = (report.format_skipped_file(*entry) for entry in sorted(skipped.items()))
        guard.write_bytes(skip_list_path, "".join(f"{line}\n" for line in lines).encode())
    else:
        guard.remove_stale_output(skip_list_path)
