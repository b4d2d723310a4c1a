"""The commands that work on photos: faces, invert and edit."""

import logging
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import click

from rayshift.cli.common import (
    device_option,
    json_option,
    overwrite_option,
    parse_floats,
    print_json,
    print_line,
)

if TYPE_CHECKING:
    from rayshift.api.edit_result import EditResult
    from rayshift.config.inversion import InversionConfig
    from rayshift.editing.turn import Gaze

type FaceArgument = int | Literal["all"] | None

AXES = ("yaw", "pitch", "roll")


def parse_faces(text: str) -> list[FaceArgument]:
    """Parse "all", or comma-separated face indices."""
    return ["all"] if text == "all" else [int(index) for index in text.split(",")]


def parse_camera(text: str) -> tuple[float, float]:
    """Parse "YAW,PITCH", in degrees."""
    angles = parse_floats(text)
    if len(angles) != 2:
        raise ValueError(f"a camera is a yaw and a pitch, such as 20,5, got {text!r}")
    return angles[0], angles[1]


def parse_gaze(text: str) -> Gaze:
    """Parse "keep", "camera", "head" or "YAW,PITCH", in degrees."""
    if text in ("keep", "camera", "head"):
        return cast("Gaze", text)
    try:
        return parse_camera(text)
    except ValueError:
        raise ValueError(f"expected keep, camera, head or YAW,PITCH, got {text!r}") from None


def inversion_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `invert` and `edit` share."""
    options = (
        click.option(
            "--quality",
            type=click.Choice(["fast", "paper"]),
            default="fast",
            help="Choose the inversion's schedule. With paper it is PTI's, which downloads VGG16.",
        ),
        click.option(
            "--set",
            "assignments",
            metavar="KEY=VALUE",
            multiple=True,
            help="Change a setting of the inversion, such as tuning_steps=100.",
        ),
        click.option("--aligned", is_flag=True, help="Take the whole image as the model's frame."),
        click.option(
            "--camera",
            type=parse_camera,
            metavar="YAW,PITCH",
            help="Give the camera of an aligned image, in degrees. By default it is estimated.",
        ),
        device_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("photo")
@json_option
@device_option
def faces(photo: str, as_json: bool, device: str) -> None:
    """List the faces in a photo, from left to right.

    \b
    rayshift faces group.jpg
    """
    from rayshift.api.edit import faces as describe_faces

    descriptions = describe_faces(photo, device=device)
    if as_json:
        print_json(descriptions)
        return
    if not descriptions:
        raise click.ClickException(f"{photo}: no face was found")
    for face in descriptions:
        angles = _format_angles(face["yaw"], face["pitch"], face["roll"])
        print_line(f"face {face['face']}: box {face['box']}, {angles}")


@click.command()
@click.argument("photo")
@click.option("--out", required=True, help="Write the subject to this .safetensors file.")
@click.option("--face", type=int, help="Invert the face with this index instead of the largest.")
@click.option("--model", default="faces", help="Tune this model, given by name or path.")
@inversion_options
def invert(photo: str, out: str, assignments: Sequence[str], **options: Any) -> None:
    """Fit a model to one face, and save it as a subject.

    \b
    rayshift invert photo.jpg --out subject.safetensors
    """
    from rayshift.api.edit import invert as invert_photo

    print_line(invert_photo(photo, out, inversion=_build_inversion_config(assignments), **options))


@click.command()
@click.argument("photo")
@click.option("--out", required=True, help="Write this image, or this directory if PHOTO is one.")
@click.option(
    "--yaw",
    type=parse_floats,
    metavar="LIST",
    help="Turn by these degrees. Positive values move the nose to the left. A list has one angle "
    "for each of several --face indices, and otherwise writes one image for each angle.",
)
@click.option(
    "--pitch",
    type=parse_floats,
    metavar="LIST",
    help="Tilt by these degrees. Positive values lower the nose.",
)
@click.option(
    "--roll",
    type=parse_floats,
    metavar="LIST",
    help="Lean by these degrees. Positive values are counterclockwise.",
)
@click.option(
    "--gaze",
    type=parse_gaze,
    metavar="keep|camera|head|YAW,PITCH",
    help="Hold the eyes on what they looked at (the default), turn them to the lens, let them turn "
    "with the head, or aim them by degrees from the lens.",
)
@click.option(
    "--face",
    type=parse_faces,
    metavar="LIST|all",
    help="Turn the faces with these indices instead of the largest.",
)
@click.option("--absolute", is_flag=True, help="Turn to the angles instead of by them.")
@click.option("--frontal", is_flag=True, help="Turn the head to face the camera, and level it.")
@click.option("--force", is_flag=True, help="Accept a turn that would otherwise be refused.")
@click.option(
    "--keep",
    metavar="MASK",
    help="Hold the white or opaque parts of this image still, instead of detected hands.",
)
@click.option(
    "--plate",
    metavar="IMAGE",
    help="Take uncovered background from this photo of the same scene without the people.",
)
@click.option(
    "--also",
    type=click.Choice(["layer", "mask", "guessed", "compare", "wiggle"]),
    multiple=True,
    help="Write this file beside the output. It can be repeated.",
)
@click.option(
    "--jpeg-quality",
    type=click.IntRange(1, 100),
    help="Compress JPEG, WebP or AVIF with this quality. By default a JPEG keeps its own.",
)
@click.option("--keep-gps", is_flag=True, help="Copy the photo's GPS coordinates.")
@overwrite_option
@click.option(
    "--method",
    type=click.Choice(["auto", "warp", "generator"]),
    default="auto",
    help="With auto, warp the photo and let a generator of over 64 px draw what the turn uncovers. "
    "With warp, use no generator. With generator, blend its whole new view in, as the paper does.",
)
@click.option("--model", help="Use this model, given by name or path, instead of faces.")
@click.option("--subject", help="Use this file from `invert` instead of inverting again.")
@inversion_options
def edit(
    photo: str,
    out: str,
    gaze: Gaze | None,
    face: list[FaceArgument] | None,
    absolute: bool,
    frontal: bool,
    assignments: Sequence[str],
    **options: Any,
) -> None:
    """Turn heads in a photo, or in a directory of photos.

    \b
    rayshift edit photo.jpg --yaw 15 --out turned.jpg
    rayshift edit photo.jpg --yaw -15,-5,10 --gaze camera --out turned.jpg
    rayshift edit group.jpg --face 0,2 --yaw 10,-15 --out turned.jpg
    """
    angles = {axis: values for axis in AXES if (values := options.pop(axis)) is not None}
    if frontal and angles:
        raise click.UsageError("give either --yaw, --pitch and --roll, or --frontal")
    if not (frontal or angles or gaze):
        raise click.UsageError("give --yaw, --pitch, --roll, --gaze or --frontal")
    if frontal:
        angles, absolute = {axis: [0.0] for axis in AXES}, True
    selected_faces = face or [None]
    is_per_face = len(selected_faces) > 1
    rows = _broadcast_angles(angles, len(selected_faces) if is_per_face else None)
    from rayshift.api.edit import edit as edit_photo
    from rayshift.api.edit import edit_angles
    from rayshift.api.edit_directory import edit_directory
    from rayshift.api.edit_job import EditJob
    from rayshift.editing.turn import Turn

    turns = [
        Turn(**row, face=selected_face, absolute=absolute, gaze=gaze or "keep")
        for row, selected_face in zip(rows, cycle(selected_faces))
    ]
    variants = [turns] if is_per_face else [[turn] for turn in turns]
    options["inversion"] = _build_inversion_config(assignments)
    if Path(photo).is_dir():
        results = edit_directory(photo, out, variants, EditJob(**options), _print_result)
        if any(result.error for result in results):
            raise click.exceptions.Exit(1)
    elif len(variants) == 1:
        _print_result(edit_photo(photo, out, variants[0], **options))
    else:
        for result in edit_angles(photo, out, variants, **options):
            _print_result(result)


def _broadcast_angles(
    angles: Mapping[str, list[float]], num_faces: int | None
) -> list[dict[str, float]]:
    """Return the angles by axis for each of `num_faces` faces, or with None for each output."""
    count = num_faces or max(map(len, angles.values()), default=1)
    for axis, values in angles.items():
        if len(values) not in (1, count):
            raise click.UsageError(
                f"--{axis} takes one angle, or one for each {'--face' if num_faces else 'output'} "
                f"({count}), got {len(values)}"
            )
    return [
        {axis: values[index % len(values)] for axis, values in angles.items()}
        for index in range(count)
    ]


def _build_inversion_config(assignments: Sequence[str]) -> InversionConfig:
    from rayshift.config.base import apply_overrides
    from rayshift.config.inversion import get_default_inversion_config
    from rayshift.config.yaml_io import parse_overrides

    return apply_overrides(get_default_inversion_config(), parse_overrides(None, assignments))


def _print_result(result: EditResult) -> None:
    if result.error:
        logging.getLogger("rayshift").error("%s", result.error)
    for face in result.faces:
        before = _format_angles(*face.before, face.roll_before)
        line = f"{result.path}: face {face.face} was at {before}"
        if face.after:
            line += f", and measures {_format_angles(*face.after, face.roll_after)}"
        print_line(line)


def _format_angles(yaw: float, pitch: float, roll: float | None) -> str:
    text = f"yaw {round(yaw)}°, pitch {round(pitch)}°"
    return text if roll is None else f"{text}, roll {round(roll)}°"


COMMANDS = (faces, invert, edit)
