"""The result of an edit, and the files that it is saved as."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import get_args

from PIL import Image

from rayshift import __version__
from rayshift.editing.auxiliary_outputs import (
    AuxiliaryOutput,
    FrameRenderer,
    build_auxiliary_image,
    get_auxiliary_path,
    write_wiggle_video,
)
from rayshift.editing.photo_editor import PhotoEdit
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.files import PathLike, check_output_path
from rayshift.media.images import OUTPUT_SUFFIXES
from rayshift.media.photo import Photo
from rayshift.outputs import OutputGuard

SOFTWARE_TAG = f"Rayshift {__version__}: edited, head turned with a generative model"
COMMAND_NAME = "edit"  # under which the overwrite rule records the outputs

type AuxiliaryOutputs = AuxiliaryOutput | Collection[AuxiliaryOutput]


@dataclass(frozen=True)
class FaceResult:
    """The measurements of one turned face. Angles are in degrees.

    Attributes:
        face: Index of the face.
        before: Yaw and pitch in the original photo.
        after: Yaw and pitch as measured in the result. None if that was not measured, or if no
            face was detected there.
        roll_before: Roll in the original photo. None unless it is a human face in a photo.
        roll_after: Roll as measured in the result, or None.
        guessed_fraction: The part of the turned head's area that is stretched from too few pixels.
        generator_share: The generator's weight in the uncovered regions, from 0 to 1.
    """

    face: int
    before: tuple[float, float]
    after: tuple[float, float] | None
    roll_before: float | None = None
    roll_after: float | None = None
    guessed_fraction: float = 0.0
    generator_share: float = 0.0


@dataclass(frozen=True, eq=False)
class EditResult:
    """An edited photo, in memory, in a file or both.

    Attributes:
        source: Path of the original photo, or None if that was given in memory.
        path: The file that `edit`, `edit_angles` or `edit_folder` wrote, if any.
        faces: The measurements of each turned face.
        error: Why the photo failed. Only `edit_folder` sets it; other functions raise.
    """

    source: Path | None
    path: Path | None = None
    faces: list[FaceResult] = field(default_factory=list)
    error: str | None = None
    # A `Photo` alone is a generated view. None is a result that is only in the file `path`.
    content: PhotoEdit | Photo | None = field(default=None, repr=False)
    render_frame: FrameRenderer | None = field(default=None, repr=False)
    input_paths: tuple[Path | None, ...] = field(default=(), repr=False)  # `save` protects these

    @cached_property
    def photo(self) -> Photo:
        """The edited photo, with the original's bit depth and metadata."""
        if isinstance(self.content, PhotoEdit):
            return self.content.edited
        if self.content is not None:
            return self.content
        if self.path is None:
            raise NotApplicableError(f"the edit failed, so it has no image: {self.error}")
        return Photo.read(self.path)

    @cached_property
    def image(self) -> Image.Image:
        """The edited photo as an 8-bit image: RGB, or RGBA if it has transparency."""
        return self.photo.to_pil(keep_alpha=True)

    @cached_property
    def masks(self) -> dict[str, Image.Image]:
        """Grayscale masks by name; none for an aligned image, or a result of `edit_folder`.

        "changed" is solid over the edit, with a feathered edge, and black where no pixel changed.
        "guessed" is white where pixels are stretched, mirrored, filled in or generated.
        """
        if not isinstance(self.content, PhotoEdit):
            return {}
        return {
            "changed": Image.fromarray(self.content.compute_mask("changed")),
            "guessed": Image.fromarray(self.content.compute_mask("guessed")),
        }

    def save(
        self,
        path: PathLike,
        also: AuxiliaryOutputs = (),
        *,
        jpeg_quality: int | None = None,
        keep_gps: bool = False,
        overwrite: bool = False,
    ) -> Path:
        """Write the photo with its metadata, in the format that the suffix of `path` names.

        Args:
            path: The image file to write. It must not be one of the edit's inputs.
            also: Any of "layer", "mask", "guessed", "compare" and "wiggle", to write beside it.
            jpeg_quality: Quality of a JPEG, WebP or AVIF file, from 1 to 100. None keeps that of a
                JPEG photo, and is otherwise 95.
            keep_gps: Whether to copy the photo's GPS coordinates.
            overwrite: Whether `also` may replace files that are not unchanged outputs of an edit.
        """
        output_path = check_output_path(path, OUTPUT_SUFFIXES, *self.input_paths)
        guard = OutputGuard(COMMAND_NAME, overwrite, self.input_paths)
        guard.check_paths(get_auxiliary_paths(output_path, also).values())
        self.write_auxiliary_files(output_path, also, guard, keep_gps)
        self.photo.write(output_path, SOFTWARE_TAG, keep_gps=keep_gps, jpeg_quality=jpeg_quality)
        return output_path

    def write_auxiliary_files(
        self, path: Path, also: AuxiliaryOutputs, guard: OutputGuard, keep_gps: bool
    ) -> None:
        """Write the files `also` beside `path`, under the overwrite rule of `guard`."""
        for kind, auxiliary_path in get_auxiliary_paths(path, also).items():
            if not isinstance(self.content, PhotoEdit) or self.render_frame is None:
                raise NotApplicableError("`also` needs the result of turning a head in one photo")
            with guard.atomic_write(auxiliary_path) as temporary_path:
                if kind == "wiggle":
                    write_wiggle_video(temporary_path, self.render_frame)
                else:
                    image = build_auxiliary_image(kind, self.content)
                    image.write(temporary_path, SOFTWARE_TAG, keep_gps=keep_gps)


def get_auxiliary_paths(path: Path, also: AuxiliaryOutputs) -> dict[AuxiliaryOutput, Path]:
    """Validate `also`, and return the path of each of its files beside `path`."""
    kinds = [also] if isinstance(also, str) else also
    for kind in kinds:
        if kind not in get_args(AuxiliaryOutput):
            raise InvalidInputError(f"also must be among {get_args(AuxiliaryOutput)}, got {kind!r}")
    return {kind: get_auxiliary_path(kind, path) for kind in kinds}
