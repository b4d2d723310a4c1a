"""Turning a head that is not human, such as a cat's, in an ordinary photo."""

import math
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from rayshift.api.base_models import LoadedModel
from rayshift.api.edit_aligned import estimate_angles
from rayshift.api.edit_result import EditResult, FaceResult
from rayshift.api.image_inputs import downscale_photo
from rayshift.api.subjects import Subject
from rayshift.config.inversion import InversionConfig, Quality
from rayshift.core import Camera, Generator
from rayshift.editing.aligned import invert_aligned
from rayshift.editing.inversion import find_nearest_sample, get_inversion_resolution
from rayshift.editing.object_editor import ObjectEditor, check_object_rotation, locate_object
from rayshift.editing.turn import (
    FORCE_HINT,
    FaceTurn,
    Rotation,
    Turn,
    TurnRefusedError,
    check_trained_range,
)
from rayshift.errors import NotApplicableError, ResourceUnavailableError
from rayshift.media.photo import Photo
from rayshift.perception.crop_box import CropBox
from rayshift.progress import logger

ALIGNED_SIDE_FRACTION = 0.8  # a square image is aligned if the model's frame covers this much of it
MIN_PHOTO_SIZE_FACTOR = 2  # or if it has at most this many times the model's size
MAX_ANGLE_ERROR = 11.0  # degrees; a pose estimator is itself about 5 degrees off


def find_object_box(model: Generator, photo: Photo) -> CropBox | None:
    """Return the model's frame in `photo`, or None if that is the whole image."""
    height, width, _ = photo.rgb.shape
    is_square = width == height
    if model.rig.is_360 or (is_square and width <= MIN_PHOTO_SIZE_FACTOR * model.size):
        return None
    try:
        box = locate_object(model, photo.pixels)
    except (NotApplicableError, ResourceUnavailableError) as error:
        if not is_square:
            raise
        logger.warning("%s, so the whole image is taken as the model's frame", error)
        return None
    return None if is_square and box.side > ALIGNED_SIDE_FRACTION * width else box


class ObjectSession:
    """Turns the head in `crop_box` of `photo`. The other arguments are those of `edit`."""

    def __init__(
        self,
        photo: Photo,
        crop_box: CropBox,
        base: LoadedModel,
        subject: Subject | None,
        quality: Quality,
        inversion: InversionConfig | None,
    ) -> None:
        self._photo, self._crop_box, self._base, self._subject = photo, crop_box, base, subject
        self._quality: Quality = quality
        self._config, self._model = inversion, base.generator
        self._image = self._extract_image(photo)
        if subject is not None:
            subject.check_image(self._image)
        self._editor = ObjectEditor(self._model, crop_box, self._camera, photo.rgb.shape[1])

    def get_subject(self) -> Subject:
        """Return the generator tuned to the head, after fitting it if necessary."""
        if self._subject is None:
            result = invert_aligned(
                self._model, self._image, self._camera, self._quality, self._config
            )
            self._subject = Subject.from_inversion(
                replace(result, crop_box=self._crop_box), self._base
            )
        return self._subject

    def resolve_turn(self, turn: Turn, force: bool) -> Rotation:
        """Return the rotation that `turn` asks for, after checking it."""
        yaw, pitch = map(float, self._model.rig.get_angles(self._camera))
        rotation = turn.resolve_deltas(yaw, pitch, -math.degrees(self._crop_box.angle))
        if turn.face not in (None, 0) or FaceTurn(rotation, turn.gaze).redirects_gaze:
            raise NotApplicableError("--face and --gaze are for human faces")
        if not force:
            check_trained_range(self._model.rig, yaw, pitch, rotation)
            check_object_rotation(rotation)
        return rotation

    def render(self, turn: Turn, uses_generator: bool, force: bool) -> EditResult:
        """Warp the head, and if `uses_generator`, blend the generator's new view over it."""
        rotation = self.resolve_turn(turn, force)
        subject = self.get_subject() if uses_generator else None
        edit = self._editor.apply_rotation(self._photo, rotation, subject)

        def render_frame(fraction: float, size: int) -> Photo:
            photo = downscale_photo(self._photo, size)
            return self._editor.apply_rotation(photo, rotation, subject, fraction).edited

        yaw, pitch = map(float, self._model.rig.get_angles(self._camera))
        after = estimate_angles(self._model, self._extract_image(edit.edited))
        if after is not None and not force:
            error = math.dist(after, (yaw + rotation.yaw, pitch + rotation.pitch))
            if error > MAX_ANGLE_ERROR:
                raise TurnRefusedError(
                    f"the result measures {error:.0f}° from the requested pose; try a smaller "
                    f"turn{FORCE_HINT}"
                )
        face = FaceResult(0, (yaw, pitch), after, generator_share=float(uses_generator))
        return EditResult(None, faces=[face], content=edit, render_frame=render_frame)

    @cached_property
    def _camera(self) -> Camera:
        if angles := estimate_angles(self._model, self._image):
            return self._model.rig.camera(*angles)
        return find_nearest_sample(self._model, self._image.to(self._model.device), None)[1]

    @torch.no_grad()
    def _extract_image(self, photo: Photo) -> Tensor:
        resolution = get_inversion_resolution(self._model)
        return 2 * self._crop_box.extract_crop(photo.pixels, resolution) - 1
