"""The edit session that the library, the command line and the studio share."""

import math
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from rayshift.api.base_models import LoadedModel, check_camera_control, load_base_model
from rayshift.api.edit_result import EditResult, FaceResult
from rayshift.api.image_inputs import (
    ImageSource,
    downscale_photo,
    get_source_path,
    load_keep_mask,
    load_photo,
    load_plate,
    wrap_source_errors,
)
from rayshift.api.models import ModelSource
from rayshift.api.subjects import Subject
from rayshift.config.inversion import InversionConfig, Quality, get_default_inversion_config
from rayshift.core import Generator
from rayshift.editing.aligned import check_quality
from rayshift.editing.face_editor import Method, RenderSettings, SourceImages
from rayshift.editing.face_fits import FaceFits, ProgressCallback
from rayshift.editing.generator_view import get_resolution_share
from rayshift.editing.inversion import get_inversion_resolution
from rayshift.editing.photo_editor import PhotoEdit, PhotoEditor, prepare_source_images
from rayshift.editing.photo_faces import PhotoFaces
from rayshift.editing.subject import THUMBNAIL_RESOLUTION
from rayshift.editing.turn import (
    FORCE_HINT,
    FaceTurn,
    Rotation,
    TurnRange,
    TurnRefusedError,
    Turns,
    check_trained_range,
    list_turns,
)
from rayshift.editing.warp.checks import find_measurement_problem
from rayshift.errors import InvalidInputError, NotApplicableError, wrap_errors
from rayshift.files import PathLike
from rayshift.media.photo import Photo
from rayshift.runtime.device import resolve_device

MAX_CACHED_SIZES = 4  # of the photo

type FaceSelection = int | Iterable[int] | Literal["all"] | None


class EditSession:
    """Turns the heads in one photo. Each face is analyzed once, and can then be turned often.

    Creating a session only detects the faces. Every method may be called from any thread, and
    only `fit`, `render` and `get_subject` wait for a running fit.

    Args:
        photo: A path, a PIL image, an array or a tensor, as for `rayshift.edit`.
        model: A generator trained on aligned faces, or its name or path. None is "faces", or the
            base model of `subject`. It is loaded on first use.
        subject: An earlier fit of one face, or its file. Only that face can then be turned.
        keep: A mask as for `set_keep_mask`.
        plate: A photo of the same scene without the people, which supplies uncovered background.
        method: "auto" warps the photo, and lets a generator of over 64 px draw what a turn
            uncovers. "warp" uses no generator. "generator" blends its whole new view in.
        quality: "paper" fits with PTI's published schedule.
        inversion: Settings of the fit. None uses the defaults.
        device: Device that runs the networks.

    Attributes:
        faces: The detected faces from left to right, with `index`, `box`, `yaw`, `pitch`, `roll`.
        size: Width and height of the upright photo, in pixels.
    """

    def __init__(
        self,
        photo: ImageSource,
        *,
        model: ModelSource | LoadedModel | None = None,
        subject: PathLike | Subject | None = None,
        keep: ImageSource | None = None,
        plate: ImageSource | None = None,
        method: Method = "auto",
        quality: Quality = "fast",
        inversion: InversionConfig | None = None,
        device: str = "auto",
    ) -> None:
        check_quality(quality)
        check_method(method)
        self.photo = load_photo(photo)
        self.size = (self.photo.rgb.shape[1], self.photo.rgb.shape[0])
        self._source_path, self._plate_path = get_source_path(photo), get_source_path(plate)
        with wrap_source_errors(self._source_path):
            self._plate = None if plate is None else load_plate(plate, self.photo)
        self._model_source, self._device = model, str(resolve_device(device))
        self._settings = RenderSettings(method)
        self._photo_faces = PhotoFaces(self.photo, self._device)
        self.faces = self._photo_faces.describe_faces()
        self._fits = FaceFits(quality, inversion or get_default_inversion_config())
        self._sources: dict[int | None, tuple[Photo, SourceImages]] = {}
        self._subject_face: int | None = None
        self.set_keep_mask(keep)
        if subject is not None:
            self._use_subject(
                subject if isinstance(subject, Subject) else Subject.load(subject, model, device)
            )

    def resolve_face_index(self, face: int | None = None) -> int:
        """Validate a face's index. None selects the subject's face, or else the largest."""
        with wrap_source_errors(self._source_path):
            index = self._photo_faces.resolve_face_index(
                self._subject_face if face is None else face
            )
            if self._subject_face not in (None, index):
                raise InvalidInputError(
                    f"the subject is face {self._subject_face}, not face {index}"
                )
        return index

    def find_face_at(self, x: float, y: float) -> int | None:
        """Return the index of the face whose head or hair covers a pixel of the photo, if any."""
        width, height = self.size
        if not (0 <= x < width and 0 <= y < height):
            return None
        index = int(self._photo_faces.find_face_indices(torch.tensor([[[float(x), float(y)]]])))
        return None if index < 0 else index

    def get_face_index_map(self, max_size: int = 256) -> NDArray[np.int16]:
        """Return `find_face_at` for each pixel of `preview([], max_size)`, with -1 for None."""
        height, width, _ = self._get_source(max_size)[0].rgb.shape
        x = (torch.arange(width) + 0.5) * self.size[0] / width
        y = (torch.arange(height) + 0.5) * self.size[1] / height
        points = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)
        return self._photo_faces.find_face_indices(points).numpy().astype(np.int16)

    def get_reliable_range(self, face: int | None = None) -> TurnRange:
        """Return the relative turns about one axis that pass `check_turns`, in whole degrees."""
        return self._editor.get_face_editor(self.resolve_face_index(face)).reliable_range

    def set_keep_mask(self, mask: ImageSource | None, *, detect_hands: bool = False) -> None:
        """Choose the parts of the photo that stay still. The fits remain valid.

        Args:
            mask: An image at any scale of the photo, white or opaque where nothing moves. With
                None, the hands that are detected stay still.
            detect_hands: Whether those hands stay still in addition to a mask.
        """
        with wrap_source_errors(self._source_path):
            pixels = None if mask is None else load_keep_mask(mask, self.size)
        self._keep_path: Path | None = get_source_path(mask)
        self._editor = PhotoEditor(self._photo_faces, pixels, detect_hands or mask is None)

    def is_fitted(self, face: int | None = None) -> bool:
        """Return whether the model has been fitted to a face."""
        return self.resolve_face_index(face) in self._fits.inversions

    def needs_fit(self, turns: Turns) -> bool:
        """Return whether `render(turns)` would have to fit a face first."""
        return bool(self._get_faces_to_fit(self._resolve_turns(turns)))

    def fit(
        self,
        faces: FaceSelection = None,
        *,
        on_progress: ProgressCallback | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        """Fit the model to those of `faces` that are not fitted yet.

        Args:
            faces: An index, several indices, "all", or None for the largest face.
            on_progress: Receives the completed fraction, rising from 0 to 1, in place of the
                progress bars.
            cancel: Once it is set, the fit stops within one step.

        Raises:
            concurrent.futures.CancelledError: If `cancel` was set. The session stays usable.
        """
        indices, is_whole = self._resolve_face_indices(faces), self._settings.method == "generator"
        generator = self._base.generator
        self._fits.fit_faces(generator, self._editor, indices, is_whole, on_progress, cancel)

    def get_subject(self, face: int | None = None) -> Subject:
        """Return the generator tuned to one face, after fitting it if necessary."""
        index = self.resolve_face_index(face)
        self._fits.fit_faces(self._base.generator, self._editor, [index], needs_likeness=True)
        return Subject.from_inversion(self._fits.inversions[index], self._base)

    def check_turns(self, turns: Turns) -> None:
        """Raise `TurnRefusedError` if a turn would look wrong, and name one that would not."""
        for index, turn in self._resolve_turns(turns).items():
            if not turn.has_effect:
                continue
            with wrap_source_errors(self._source_path), wrap_errors(f"face {index}"):
                self._editor.get_face_editor(index).check_turn(turn)
                if self._settings.method == "generator":
                    yaw, pitch, _ = self._get_angles(index)
                    check_trained_range(self._get_generator().rig, yaw, pitch, turn.rotation)

    def preview(self, turns: Turns, max_size: int = 512) -> Image.Image:
        """Turn the heads by a coarse warp alone. It loads no model, and accepts any angle.

        Args:
            turns: At most one turn for each face. With none, the photo is only downscaled.
            max_size: Limit of the result's longer side, in pixels.
        """
        settings = RenderSettings("warp", is_preview=True)
        edit = self._apply_turns(self._resolve_turns(turns), max_size, settings)
        return edit.edited.to_pil(keep_alpha=True)

    def render(
        self,
        turns: Turns,
        *,
        max_size: int | None = None,
        force: bool = False,
        fit: bool = True,
        measure: bool = True,
        on_progress: ProgressCallback | None = None,
        cancel: threading.Event | None = None,
    ) -> EditResult:
        """Turn the heads. All turns are checked before any face is fitted.

        Args:
            turns: At most one turn for each face.
            max_size: Limit of the result's longer side, in pixels. None keeps the photo's size
                and bit depth.
            force: Whether to accept turns that fail `check_turns`, or miss their angle.
            fit: Whether to fit the faces that need it. If not, they are only warped.
            measure: Whether to measure each face's angles in the result, and check them.
            on_progress: As for `fit`.
            cancel: As for `fit`.

        Raises:
            TurnRefusedError: If a turn cannot be done well. Its `reason` names one that can.
        """
        face_turns = self._resolve_turns(turns)
        if not force:
            self.check_turns(turns)
        if fit and (pending := self._get_faces_to_fit(face_turns)):
            self.fit(pending, on_progress=on_progress, cancel=cancel)
        edit = self._apply_turns(face_turns, max_size, self._settings)

        def render_frame(fraction: float, frame_size: int) -> Photo:
            settings = replace(self._settings, fraction=fraction)
            return self._apply_turns(face_turns, frame_size, settings).edited

        faces = []
        for index, turn in face_turns.items():
            before = self._get_angles(index)
            after = self._photo_faces.measure_angles(index, edit.edited) if measure else None
            if measure and not force and any(turn.rotation):
                self._check_measurement(index, turn.rotation, after)
            result = FaceResult(
                face=index,
                before=before[:2],
                after=None if after is None else after[:2],
                roll_before=before.roll,
                roll_after=None if after is None else after.roll,
                guessed_fraction=edit.guessed_fractions.get(index, 0.0),
                generator_share=edit.generator_shares.get(index, 0.0),
            )
            faces.append(result)
        input_paths = (self._source_path, self._keep_path, self._plate_path)
        return EditResult(self._source_path, None, faces, None, edit, render_frame, input_paths)

    @cached_property
    def _base(self) -> LoadedModel:
        base = load_base_model(self._model_source, self._device)
        if base.generator.rig.crop is None:
            raise NotApplicableError(
                "this model was not trained on aligned faces, so it cannot turn a head in a photo"
            )
        return base

    def _get_generator(self) -> Generator:
        check_camera_control(self._base.generator)
        return self._base.generator

    def _get_angles(self, index: int) -> Rotation:
        face = self.faces[index]
        return Rotation(face.yaw, face.pitch, face.roll)

    def _use_subject(self, subject: Subject) -> None:
        with wrap_source_errors(self._source_path):
            if subject.crop_box is None:
                raise NotApplicableError(
                    "the subject was made from an aligned image, not from a face in a photo"
                )
            self._subject_face = self._photo_faces.match_crop_box(subject.crop_box)
            crop = subject.crop_box.extract_crop(self._photo_faces.pixels, 2 * THUMBNAIL_RESOLUTION)
            subject.check_image(2 * crop - 1)
        self._model_source = subject.base
        self._fits.inversions[self._subject_face] = subject

    def _resolve_face_indices(self, faces: FaceSelection) -> list[int]:
        selected: Iterable[int | None]
        if isinstance(faces, str):
            if faces != "all":
                raise InvalidInputError(f"face must be an index or 'all', got {faces!r}")
            with wrap_source_errors(self._source_path):
                selected = self._photo_faces.get_face_indices()
        else:
            selected = faces if isinstance(faces, Iterable) else [faces]
        return list(dict.fromkeys(self.resolve_face_index(face) for face in selected))

    def _resolve_turns(self, turns: Turns) -> dict[int, FaceTurn]:
        face_turns: dict[int, FaceTurn] = {}
        for turn in list_turns(turns):
            for index in self._resolve_face_indices(turn.face):
                if index in face_turns:
                    with wrap_source_errors(self._source_path):
                        raise InvalidInputError(f"face {index} is given two turns")
                rotation = turn.resolve_deltas(*self._get_angles(index))
                face_turns[index] = FaceTurn(rotation, turn.gaze)
        return face_turns

    def _get_faces_to_fit(self, face_turns: Mapping[int, FaceTurn]) -> list[int]:
        method = self._settings.method
        rotations = {
            index: turn.rotation
            for index, turn in face_turns.items()
            if any(turn.rotation) and index not in self._fits.inversions
        }
        if method == "warp" or not rotations:
            return []
        share = get_resolution_share(get_inversion_resolution(self._get_generator()))
        return [
            index
            for index, rotation in rotations.items()
            if method == "generator"
            or (share > 0 and self._editor.get_face_editor(index).needs_generator(rotation))
        ]

    def _apply_turns(
        self, face_turns: Mapping[int, FaceTurn], max_size: int | None, settings: RenderSettings
    ) -> PhotoEdit:
        photo, source = self._get_source(max_size)
        return self._editor.apply_turns(photo, source, face_turns, self._fits.inversions, settings)

    def _check_measurement(self, index: int, requested: Rotation, after: Rotation | None) -> None:
        measured = None
        if after is not None:
            pairs = zip(after, self._get_angles(index), strict=True)
            measured = Rotation(*(math.remainder(new - old, 360) for new, old in pairs))
        if problem := find_measurement_problem(requested, measured):
            with wrap_source_errors(self._source_path):
                raise TurnRefusedError(f"face {index}: {problem}; try a smaller turn{FORCE_HINT}")

    def _get_source(self, max_size: int | None) -> tuple[Photo, SourceImages]:
        if (entry := self._sources.get(max_size)) is None:
            photo, plate = self.photo, self._plate
            if max_size is not None:
                photo = downscale_photo(photo, max_size)
                plate = None if plate is None else downscale_photo(plate, max_size)
            entry = (photo, prepare_source_images(photo, plate))
            recent = list(self._sources.items())[1 - MAX_CACHED_SIZES :]
            self._sources = dict([*recent, (max_size, entry)])
        return entry


def check_method(method: Method) -> None:
    if method not in get_args(Method):
        raise InvalidInputError(f"method must be one of {get_args(Method)}, got {method!r}")
