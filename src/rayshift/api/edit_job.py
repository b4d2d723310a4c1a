"""The options of `edit`, and the steps from a photo and its turns to files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rayshift.api.base_models import LoadedModel, check_camera_control, load_base_model
from rayshift.api.edit_aligned import (
    CameraSource,
    get_model_input,
    invert_aligned_photo,
    render_aligned_view,
)
from rayshift.api.edit_object import ObjectSession, find_object_box
from rayshift.api.edit_result import (
    COMMAND_NAME,
    SOFTWARE_TAG,
    AuxiliaryOutputs,
    EditResult,
    get_auxiliary_paths,
)
from rayshift.api.edit_session import EditSession, check_method
from rayshift.api.image_inputs import ImageSource, get_source_path, load_photo, wrap_source_errors
from rayshift.api.models import ModelSource
from rayshift.api.subjects import Subject, check_view_turn
from rayshift.config.inversion import InversionConfig, Quality
from rayshift.editing.aligned import check_quality
from rayshift.editing.face_editor import Method
from rayshift.editing.generator_view import get_resolution_share
from rayshift.editing.inversion import get_inversion_resolution
from rayshift.editing.turn import Rotation, Turn, Turns, list_turns
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.files import PathLike
from rayshift.media.photo import Photo
from rayshift.outputs import OutputGuard
from rayshift.progress import logger

type TurnRenderer = Callable[[list[Turn]], EditResult]


class EditOutput(NamedTuple):
    """One result to make from a photo."""

    turns: list[Turn]
    path: Path | None
    is_derived: bool = False  # whether the command chose its name, so the overwrite rule applies


@dataclass(kw_only=True)
class EditJob:
    """The keyword arguments of `edit`, which documents them. The model is loaded once."""

    model: ModelSource | LoadedModel | None = None
    subject: PathLike | Subject | None = None
    method: Method = "auto"
    quality: Quality = "fast"
    inversion: InversionConfig | None = None
    force: bool = False
    keep: ImageSource | None = None
    plate: ImageSource | None = None
    aligned: bool = False
    camera: CameraSource | None = None
    also: AuxiliaryOutputs = ()
    jpeg_quality: int | None = None
    keep_gps: bool = False
    overwrite: bool = False
    device: str = "auto"

    def __post_init__(self) -> None:
        check_quality(self.quality)
        check_method(self.method)
        if self.jpeg_quality is not None and self.jpeg_quality not in range(1, 101):
            raise InvalidInputError(f"jpeg_quality must be from 1 to 100, got {self.jpeg_quality}")

    @cached_property
    def loaded_subject(self) -> Subject | None:
        if self.subject is None or isinstance(self.subject, Subject):
            return self.subject
        return Subject.load(self.subject, self.model, self.device)

    @cached_property
    def base(self) -> LoadedModel:
        subject = self.loaded_subject
        return load_base_model(self.model, self.device) if subject is None else subject.base

    @property
    def input_paths(self) -> tuple[Path | None, ...]:
        """The files that every edit of this job reads."""
        return (*map(get_source_path, (self.subject, self.keep, self.plate)), self.base.path)

    def create_guard(
        self, photo_paths: Sequence[Path | None], outputs: Sequence[EditOutput]
    ) -> OutputGuard:
        """Check the model, and check the names that the command chooses by the overwrite rule."""
        check_camera_control(self.base.generator)
        paths = [path for output in outputs for path in self.list_derived_paths(output)]
        guard = OutputGuard(COMMAND_NAME, self.overwrite, [*photo_paths, *self.input_paths])
        guard.check_paths(paths)
        return guard

    def list_derived_paths(self, output: EditOutput) -> list[Path]:
        if output.path is None:
            if self.also:
                raise InvalidInputError("`also` writes files beside `out`, which was not given")
            return []
        paths = list(get_auxiliary_paths(output.path, self.also).values())
        return [output.path, *paths] if output.is_derived else paths

    def edit_photo(
        self, source: ImageSource | None, outputs: Sequence[EditOutput], guard: OutputGuard
    ) -> list[EditResult]:
        """Make and write `outputs` from one photo, or with None from the subject alone."""
        source_path = get_source_path(source)
        photo = None if source is None else load_photo(source)
        for output in outputs:
            if photo is not None and output.path is not None:
                photo.check_output_path(output.path)
        with wrap_source_errors(source_path):
            render_turns = self._prepare_renderer(photo, [output.turns for output in outputs])
        results = []
        for turns, path, is_derived in outputs:
            with wrap_source_errors(source_path):
                result = render_turns(turns)
            if path is not None:
                self._write_files(result, path, is_derived, guard)
            input_paths = (source_path, *self.input_paths)
            results.append(replace(result, source=source_path, path=path, input_paths=input_paths))
        return results

    def invert_photo(self, photo: Photo, face: int | None) -> Subject:
        """Tune the model to one face of `photo`, or to the whole image if that is aligned."""
        session = self._create_session(photo)
        if session is None:
            return self._invert_aligned(photo)
        if isinstance(session, ObjectSession):
            return session.get_subject()
        if face is None:
            _log_largest_face(session)
        return session.get_subject(face)

    def _is_aligned(self) -> bool:
        """Return whether the options make the whole image the model's frame."""
        if self.loaded_subject is not None and self.loaded_subject.crop_box is None:
            return True
        return self.aligned or self.camera is not None

    def can_invert(self) -> bool:
        """Return whether any photo or turn could make this job invert."""
        share = get_resolution_share(get_inversion_resolution(self.base.generator))
        is_used = self.method == "generator" or (self.method == "auto" and share > 0)
        return is_used or self._is_aligned() or self.base.generator.rig.crop is None

    def _invert_aligned(self, photo: Photo) -> Subject:
        return invert_aligned_photo(self.base, photo, self.camera, self.quality, self.inversion)

    def _create_session(self, photo: Photo) -> EditSession | ObjectSession | None:
        """Find the heads in `photo`. None means that the whole image is the model's frame."""
        if self._is_aligned():
            return None
        model, subject = self.base.generator, self.loaded_subject
        if model.rig.crop is None:
            box = find_object_box(model, photo) if subject is None else subject.crop_box
            if box is None:
                return None
            return ObjectSession(photo, box, self.base, subject, self.quality, self.inversion)
        return EditSession(
            photo,
            model=self.base,
            subject=self.loaded_subject,
            keep=self.keep,
            plate=self.plate,
            method=self.method,
            quality=self.quality,
            inversion=self.inversion,
            device=self.device,
        )

    def _prepare_renderer(self, photo: Photo | None, variants: list[list[Turn]]) -> TurnRenderer:
        """Check all `variants`, and do the work that they share."""
        session = None if photo is None else self._create_session(photo)
        if not isinstance(session, EditSession):
            if self.keep is not None or self.plate is not None:
                raise NotApplicableError("--keep and --plate are for human faces in photos")
            if (count := max(map(len, variants))) > 1:
                raise InvalidInputError(f"this image takes one turn, got {count}")
        if session is None:
            return self._prepare_aligned_renderer(photo, variants)
        if isinstance(session, ObjectSession):
            for turns in variants:
                session.resolve_turn(turns[0], self.force)
            return lambda turns: session.render(turns[0], self.method == "generator", self.force)
        if self.subject is None and any(turn.face is None for turn in variants[0]):
            _log_largest_face(session)
        if len(variants) > 1 and not self.force:
            for turns in variants:
                session.check_turns(turns)
        return lambda turns: session.render(turns, force=self.force)

    def _prepare_aligned_renderer(
        self, photo: Photo | None, variants: list[list[Turn]]
    ) -> TurnRenderer:
        if self.also or self.method == "warp":
            raise NotApplicableError(
                "--also and --method warp are for heads in photos, not aligned images"
            )
        for turns in variants:
            check_view_turn(self.base, turns[0])
        subject = self.loaded_subject
        if subject is None:
            assert photo is not None
            subject = self._invert_aligned(photo)
        elif photo is not None:
            subject.check_image(get_model_input(subject.model, photo))
        return lambda turns: render_aligned_view(subject, photo, turns, self.force)

    def _write_files(
        self, result: EditResult, path: Path, is_derived: bool, guard: OutputGuard
    ) -> None:
        def write_photo(target_path: Path) -> None:
            result.photo.write(
                target_path, SOFTWARE_TAG, keep_gps=self.keep_gps, jpeg_quality=self.jpeg_quality
            )

        if is_derived:
            with guard.atomic_write(path) as temporary_path:
                write_photo(temporary_path)
        else:
            write_photo(path)
        result.write_auxiliary_files(path, self.also, guard, self.keep_gps)


def check_variants(variants: Sequence[Turns]) -> list[list[Turn]]:
    """Return each of `variants` as a list of turns. There must be one, and none may be empty."""
    turn_lists = [list_turns(turns) for turns in variants]
    if not (turn_lists and all(turn_lists)):
        raise InvalidInputError("turns must have at least one Turn, such as Turn(yaw=10)")
    return turn_lists


def name_outputs(path: Path, variants: Sequence[list[Turn]]) -> list[EditOutput]:
    """Append each variant's angles to the stem of `path`, as in "out_yaw+15_pitch-5.jpg"."""
    outputs = []
    for turns in variants:
        label = "".join(
            f"_{axis}{angle + 0:+g}"
            for turn in turns
            for axis in Rotation._fields
            if (angle := getattr(turn, axis)) is not None
        )
        outputs.append(EditOutput(turns, path.with_stem(path.stem + label), is_derived=True))
    if len({output.path for output in outputs}) < len(outputs):
        raise InvalidInputError("two of the outputs have the same angles, and so the same name")
    return outputs


def _log_largest_face(session: EditSession) -> None:
    index = session.resolve_face_index()
    if len(session.faces) > 1:
        logger.info("using face %d, the largest of %d", index, len(session.faces))
