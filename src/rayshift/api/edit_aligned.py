"""Inverting and turning an image that is framed like the model's training data."""

import math
from collections.abc import Sequence

from torch import Tensor

from rayshift.api.base_models import LoadedModel
from rayshift.api.edit_result import EditResult, FaceResult
from rayshift.api.subjects import Subject
from rayshift.config.inversion import InversionConfig, Quality
from rayshift.core import Camera, Generator
from rayshift.editing.aligned import invert_aligned
from rayshift.editing.inversion import get_inversion_resolution
from rayshift.editing.turn import Turn
from rayshift.errors import InvalidInputError
from rayshift.media.images import normalize_uint8
from rayshift.media.photo import Photo
from rayshift.ops.resample import resize_images
from rayshift.perception.faces import detect_largest_faces
from rayshift.perception.pose_estimator import PoseEstimator
from rayshift.progress import logger

type CameraSource = Camera | tuple[float, float]

# How far a given camera may be from the measured one, in degrees. The face mesh reads large angles
# too low, so its tolerance grows with the angle.
MESH_TOLERANCE, MESH_RELATIVE_TOLERANCE = 5.0, 0.2
ESTIMATOR_TOLERANCE = 20.0


def invert_aligned_photo(
    base: LoadedModel,
    photo: Photo,
    camera: CameraSource | None,
    quality: Quality,
    config: InversionConfig | None,
) -> Subject:
    """Invert the whole square `photo`. Its `camera` is measured, or else checked and refined."""
    model = base.generator
    image = get_model_input(model, photo)
    if camera is not None and not isinstance(camera, Camera):
        camera = model.rig.camera(*camera)
    camera = _choose_camera(model, photo.pixels[None], camera) if model.needs_camera else camera
    return Subject.from_inversion(invert_aligned(model, image, camera, quality, config), base)


def get_model_input(model: Generator, photo: Photo) -> Tensor:
    """Return the square `photo` at the model's inversion resolution, [1, 3, R, R] in [-1, 1]."""
    height, width, _ = photo.rgb.shape
    if height != width:
        raise InvalidInputError(f"this model takes a square, aligned image, got {width} x {height}")
    return resize_images(normalize_uint8(photo.pixels[None]), get_inversion_resolution(model))


def render_aligned_view(
    subject: Subject, photo: Photo | None, turns: Sequence[Turn], force: bool
) -> EditResult:
    """Render the model's new view, with the size, profile, metadata and alpha of `photo` if any."""
    if photo is None:
        view = Photo.from_pil(subject.render(turns[0], force=force))
    else:
        view = photo.with_image(subject.render(turns[0], size=len(photo.rgb), force=force))
    face = FaceResult(0, subject.angles, None, generator_share=1.0)
    return EditResult(None, faces=[face], content=view)


def estimate_angles(model: Generator, image: Tensor) -> tuple[float, float] | None:
    """Return the yaw and pitch of `image` [1, 3, R, R] by the model's pose estimator, if any."""
    if not model.pose_estimator_state:
        return None
    pose = PoseEstimator.from_state_dict(model.pose_estimator_state).estimate_poses(image)
    return float(pose.yaw), float(pose.pitch)


def _choose_camera(model: Generator, images: Tensor, given: Camera | None) -> Camera | None:
    """Return the camera that an inversion of the uint8 `images` [1, 3, R, R] starts from."""
    rig = model.rig
    face = detect_largest_faces(images, str(model.device))[0] if rig.crop else None
    measured = (face.yaw, face.pitch) if face else estimate_angles(model, normalize_uint8(images))
    if measured is None:
        if given is None:
            logger.info("no camera was given, so it is estimated by fitting")
        return given
    if given is None:
        return rig.camera(*measured)
    yaw, pitch = map(float, rig.get_angles(given))
    error = math.hypot(math.remainder(yaw - measured[0], 360), pitch - measured[1])
    message = "the camera is at yaw %.1f°, pitch %.1f°, but %s reads %.1f°, %.1f°"
    if face is None:
        if error > ESTIMATOR_TOLERANCE:
            logger.warning(message, yaw, pitch, "the model's pose estimator", *measured)
    elif not face.is_profile and error > MESH_TOLERANCE + MESH_RELATIVE_TOLERANCE * abs(yaw):
        logger.warning(f"{message}; starting from that", yaw, pitch, "the face mesh", *measured)
        return rig.orbit_camera(given, measured[0] - yaw, measured[1] - pitch)
    return given
