"""Multi-view consistency, measured by how many points COLMAP triangulates from generated views."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from rayshift.core import Camera, Rig
from rayshift.data.formats.colmap import format_text_model
from rayshift.errors import require_extra
from rayshift.files import write_bytes
from rayshift.media.images import tensor_to_pil, write_image
from rayshift.metrics.bootstrap import Estimate
from rayshift.metrics.context import EvaluationContext, MetricResult
from rayshift.ops.resample import resize_images

SAMPLES_PER_SCENE = 100  # one scene is evaluated for this many of `config.num_samples`
MIN_SCENES = 2
MAX_SCENES = 100

NUM_VIEWS = 16
ARC_FRACTION = 0.8  # of the yaw range
YAW_RANGE_FOR_360 = (-45.0, 45.0)  # adjacent views must be close for their features to match
MAX_PITCH = 25
PITCH_OFFSET = 4  # degrees added to every second view

MIN_RESOLUTION = 256  # SIFT finds almost no keypoints in smaller images
MIN_MATCHES = 8  # per pair of images
MAX_RANSAC_TRIALS = 200
COLMAP_LOG_LEVEL_FATAL = 3


def build_arc_cameras(rig: Rig) -> Camera:
    """Return NUM_VIEWS cameras along an arc of yaw, at two alternating pitch angles."""
    low, high = YAW_RANGE_FOR_360 if rig.is_360 else rig.yaw
    pitch = min(rig.default_pitch, MAX_PITCH) + PITCH_OFFSET * (torch.arange(NUM_VIEWS) % 2)
    return rig.camera(ARC_FRACTION * torch.linspace(low, high, NUM_VIEWS), pitch)


def triangulate_views(images: Tensor, cameras: Camera) -> tuple[int, int]:
    """Match SIFT features and triangulate them with known cameras.

    Args:
        images: Views of one scene [N, 3, R, R] in [-1, 1].
        cameras: Their N cameras.

    Returns:
        The number of 3D points, and the total number of their observations in the images.
    """
    with require_extra("metrics"):
        import pycolmap
    pycolmap.logging.minloglevel = COLMAP_LOG_LEVEL_FATAL
    pycolmap.set_random_seed(0)
    with tempfile.TemporaryDirectory() as directory:
        image_directory = Path(directory, "images")
        model_directory = Path(directory, "model")
        database_path = Path(directory, "features.db")
        _write_scene(images, cameras, image_directory, model_directory)
        pycolmap.extract_features(
            database_path,
            image_directory,
            camera_mode=pycolmap.CameraMode.PER_IMAGE,
            reader_options=pycolmap.ImageReaderOptions(camera_model="PINHOLE"),
            # One thread assigns image IDs in file order, which matches the text model.
            extraction_options=pycolmap.FeatureExtractionOptions(num_threads=1),
            device=pycolmap.Device.cpu,
        )
        pycolmap.match_exhaustive(
            database_path,
            pycolmap.FeatureMatchingOptions(num_threads=1, sift={"cpu_brute_force_matcher": True}),
            verification_options=pycolmap.TwoViewGeometryOptions(
                min_num_inliers=MIN_MATCHES,
                ransac={"random_seed": 0, "max_num_trials": MAX_RANSAC_TRIALS},
            ),
            device=pycolmap.Device.cpu,
        )
        reconstruction = pycolmap.triangulate_points(
            pycolmap.Reconstruction(model_directory),
            database_path,
            image_directory,
            model_directory,
            options=pycolmap.IncrementalPipelineOptions(
                min_num_matches=MIN_MATCHES, random_seed=0, num_threads=1
            ),
        )
        return reconstruction.num_points3D(), reconstruction.compute_num_observations()


def _write_scene(
    images: Tensor, cameras: Camera, image_directory: Path, model_directory: Path
) -> None:
    resolution = max(images.shape[-1], MIN_RESOLUTION)
    names = [f"{index:03d}.png" for index in range(len(images))]
    for name, rgb in zip(names, resize_images(images, resolution), strict=True):
        write_image(tensor_to_pil(rgb), image_directory / name, compress_level=1)
    for name, text in format_text_model(names, cameras, resolution).items():
        write_bytes(model_directory / name, text.encode())


def compute_triangulation_metrics(context: EvaluationContext) -> Iterator[MetricResult]:
    """Yield the mean number of points per scene, and of observations per point."""
    model = context.model
    cameras = build_arc_cameras(model.rig)
    num_scenes = min(max(context.config.num_samples // SAMPLES_PER_SCENE, MIN_SCENES), MAX_SCENES)

    def triangulate_sample(sample_indices: range) -> tuple[int, int]:
        latent = context.get_latents(sample_indices)
        images = torch.cat([model(latent, cameras[view]).rgb.cpu() for view in range(NUM_VIEWS)])
        return triangulate_views(images, cameras)

    counts = context.map_batches(triangulate_sample, num_scenes, "triangulating", batch_size=1)
    num_points, num_observations = torch.tensor(counts, dtype=torch.float64).T
    track_length = float(num_observations.sum() / num_points.sum().clamp(min=1))
    # The influence function of a ratio of means.
    influence = (num_observations - track_length * num_points) / num_points.mean().clamp(min=1)
    metadata = context.get_metadata(
        num_scenes,
        cameras=f"{NUM_VIEWS} on an arc",
        resizing=f"to at least {MIN_RESOLUTION} px",
        network="COLMAP's SIFT",
    )
    yield MetricResult("triangulated_points", Estimate.from_mean(num_points), metadata)
    yield MetricResult("track_length", Estimate(track_length, (influence,)), metadata)
