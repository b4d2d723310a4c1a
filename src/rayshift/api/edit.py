"""Detecting, inverting and turning the heads in photos, in one call each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

from rayshift import checkpoint
from rayshift.api.base_models import LoadedModel
from rayshift.api.edit_aligned import CameraSource
from rayshift.api.edit_job import EditJob, EditOutput, check_variants, name_outputs
from rayshift.api.edit_result import AuxiliaryOutputs, EditResult
from rayshift.api.edit_session import EditSession
from rayshift.api.image_inputs import ImageSource, get_source_path, load_photo, wrap_source_errors
from rayshift.api.models import ModelSource
from rayshift.api.subjects import Subject
from rayshift.checkpoint.tensor_file import check_tensor_output_path
from rayshift.config.inversion import InversionConfig, Quality
from rayshift.editing.face_editor import Method
from rayshift.editing.turn import Turns
from rayshift.errors import InvalidInputError
from rayshift.files import PathLike, check_output_path
from rayshift.media.images import MARKED_SUFFIXES


def faces(photo: ImageSource, *, device: str = "auto") -> list[dict[str, Any]]:
    """Detect the faces in a photo: a path, a PIL image, an array or a tensor, as for `edit`.

    Returns:
        From left to right, each face's index as "face", its "box" (left, top, right, bottom) in
        pixels, and its "yaw", "pitch" and "roll" in degrees.
    """
    return [
        {
            "face": face.index,
            "box": list(face.box),
            "yaw": round(face.yaw, 1),
            "pitch": round(face.pitch, 1),
            "roll": round(face.roll, 1),
        }
        for face in EditSession(photo, device=device).faces
    ]


@overload
def invert(
    photo: ImageSource,
    out: None = None,
    *,
    face: int | None = ...,
    model: ModelSource = ...,
    quality: Quality = ...,
    inversion: InversionConfig | None = ...,
    aligned: bool = ...,
    camera: CameraSource | None = ...,
    device: str = ...,
) -> Subject: ...
@overload
def invert(
    photo: ImageSource,
    out: PathLike,
    *,
    face: int | None = ...,
    model: ModelSource = ...,
    quality: Quality = ...,
    inversion: InversionConfig | None = ...,
    aligned: bool = ...,
    camera: CameraSource | None = ...,
    device: str = ...,
) -> Path: ...
def invert(
    photo: ImageSource,
    out: PathLike | None = None,
    *,
    face: int | None = None,
    model: ModelSource = "faces",
    quality: Quality = "fast",
    inversion: InversionConfig | None = None,
    aligned: bool = False,
    camera: CameraSource | None = None,
    device: str = "auto",
) -> Subject | Path:
    """Tune a copy of `model` to one face, or to an aligned image.

    `face` is an index from the left, or None for the largest. The other arguments are `edit`'s.

    Returns:
        The subject. If `out` is given, it is saved as that .safetensors file and the path is
        returned.
    """
    job = EditJob(
        model=model,
        quality=quality,
        inversion=inversion,
        aligned=aligned,
        camera=camera,
        device=device,
    )
    source_path = get_source_path(photo)
    if out is not None:
        check_tensor_output_path(out, "subject", source_path, job.base.path)
    image = load_photo(photo)
    with wrap_source_errors(source_path):
        subject = job.invert_photo(image, face)
    return subject if out is None else subject.save(out)


def edit(
    photo: ImageSource | Subject,
    out: PathLike | None = None,
    turns: Turns = (),
    *,
    model: ModelSource | LoadedModel | None = None,
    subject: PathLike | Subject | None = None,
    method: Method = "auto",
    quality: Quality = "fast",
    inversion: InversionConfig | None = None,
    force: bool = False,
    keep: ImageSource | None = None,
    plate: ImageSource | None = None,
    aligned: bool = False,
    camera: CameraSource | None = None,
    also: AuxiliaryOutputs = (),
    jpeg_quality: int | None = None,
    keep_gps: bool = False,
    overwrite: bool = False,
    device: str = "auto",
) -> EditResult:
    """Turn heads in a photo, at its full size. To try turns one by one, use an `EditSession`.

    Args:
        photo: A path, a PIL image, or an array or tensor of shape [H, W], [H, W, C], [C, H, W] or
            [1, C, H, W]. Floats are in [0, 1], or in [-1, 1] if any is below -0.25. A subject or a
            subject file is rendered by itself.
        out: The image file to write. None writes nothing.
        turns: One turn for each face to change.
        model: The generator, or its name or path. None is "faces", or the subject's base model.
        subject: A result of `invert` for this photo, which saves inverting it again.
        method: "auto" warps the photo, and lets a generator of over 64 px draw what the turn
            uncovers. "warp" uses no generator. "generator" blends its whole new view in.
        quality: "paper" inverts with PTI's published schedule, and downloads VGG16.
        inversion: Settings of the inversion. None uses the defaults.
        force: Whether to accept a turn that would otherwise be refused.
        keep: A mask at any scale of the photo, white or opaque where nothing moves. With None, the
            hands that are detected stay still.
        plate: A photo of the same scene without the people, which supplies uncovered background.
        aligned: Whether the whole image is the model's frame. The result is then the model's new
            view. It is implied by `camera`.
        camera: The camera of an aligned image, or its yaw and pitch. None estimates it.
        also: Any of "layer", "mask", "guessed", "compare" and "wiggle", to write beside `out`.
        jpeg_quality: Quality of a JPEG, WebP or AVIF file, from 1 to 100. None keeps that of a JPEG
            photo, and is otherwise 95.
        keep_gps: Whether to copy the photo's GPS coordinates.
        overwrite: Whether files other than `out` may replace any that are not unchanged outputs of
            an earlier edit.
        device: Device that runs the networks.

    Raises:
        TurnRefusedError: If a turn cannot be done well. The message names one that can.
    """
    job = EditJob(
        model=model,
        subject=subject,
        method=method,
        quality=quality,
        inversion=inversion,
        force=force,
        keep=keep,
        plate=plate,
        aligned=aligned,
        camera=camera,
        also=also,
        jpeg_quality=jpeg_quality,
        keep_gps=keep_gps,
        overwrite=overwrite,
        device=device,
    )
    (result,) = _run_job(job, photo, out, [turns], names_outputs=False)
    return result


def edit_angles(
    photo: ImageSource | Subject,
    out: PathLike | None = None,
    angles: Sequence[Turns] = (),
    **options: Any,
) -> list[EditResult]:
    """Make several edits of one photo, which is analyzed once. All are checked before the first.

    Args:
        photo: As for `edit`.
        out: A file name to which each edit's angles are added: "a.jpg" gives "a_yaw+15.jpg". None
            writes nothing.
        angles: The `turns` of each edit.
        options: Keyword arguments of `edit`.
    """
    return _run_job(EditJob(**options), photo, out, angles, names_outputs=True)


def _run_job(
    job: EditJob,
    photo: ImageSource | Subject,
    out: PathLike | None,
    variants: Sequence[Turns],
    names_outputs: bool,
) -> list[EditResult]:
    output_path, source_path = get_source_path(out), get_source_path(photo)
    if out is not None and output_path is None:
        raise InvalidInputError(f"out must be a path or None, got {out!r}; pass turns as `turns=`")
    turn_lists = check_variants(variants)
    image: ImageSource | None = None
    if isinstance(photo, Subject):
        job.subject = photo
    elif source_path is not None and checkpoint.read_file_kind(source_path) == "subject":
        job.subject = source_path
    else:
        image = photo
    if output_path is not None and names_outputs:
        outputs = name_outputs(output_path, turn_lists)
    else:
        outputs = [EditOutput(turns, output_path) for turns in turn_lists]
    for output in outputs:
        if output.path is not None:
            check_output_path(output.path, MARKED_SUFFIXES, source_path, *job.input_paths)
    return job.edit_photo(image, outputs, job.create_guard([source_path], outputs))
