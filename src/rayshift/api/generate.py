"""Generating images, in memory or as a grid, a video or a directory."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from PIL import Image
from torch import Tensor

from rayshift.api.arguments import Numbers, to_float_list, to_integer_list
from rayshift.api.models import ModelSource, get_model_path, resolve_generator
from rayshift.api.rendering import (
    Framing,
    Layer,
    Motion,
    ViewAngles,
    ViewRenderer,
    check_has_camera,
    render_mixed_images,
    render_mixing_grid,
    render_video_frames,
    render_view_grid,
)
from rayshift.checkpoint import read_file_kind
from rayshift.core import Generator
from rayshift.core.nvidia_keywords import explain_nvidia_keywords
from rayshift.core.render_options import NoiseMode
from rayshift.core.rig import AngleAxis
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.files import PathLike, check_output_path, is_directory_path
from rayshift.media import images, video
from rayshift.progress import create_progress_bar, logger
from rayshift.runtime.accelerate import accelerate

if TYPE_CHECKING:
    from rayshift.api.subjects import Subject

OutputKind = Literal["memory", "grid", "video", "directory"]

DEFAULT_YAW_COUNT = 5
MAX_FRAMES = 100_000


@overload
def generate(model: ModelSource | Subject, out: PathLike, **options: Any) -> Path: ...
@overload
def generate(
    model: ModelSource | Subject, out: None = None, **options: Any
) -> list[Image.Image]: ...
@explain_nvidia_keywords  # type: ignore[misc]  # the overloads do not repeat the options
def generate(
    model: ModelSource | Subject,
    out: PathLike | None = None,
    *,
    seeds: Numbers = range(4),
    yaw: Numbers | None = None,
    pitch: Numbers | None = None,
    zoom: float = 1.0,
    shift: Numbers = (0.0, 0.0),
    roll: float = 0.0,
    truncation: float = 1.0,
    truncation_cutoff: int | None = None,
    noise_mode: NoiseMode = "const",
    size: int | None = None,
    layer: Layer = "rgb",
    mix: bool = False,
    motion: Motion | None = None,
    vary: str | None = None,
    frames: int = 90,
    overwrite: bool = False,
    device: str = "auto",
) -> Path | list[Image.Image]:
    """Render each seed from each combination of `yaw` and `pitch`.

    Args:
        model: A generator, anything that `load` accepts, or a subject or its file, which replaces
            `seeds`.
        out: An image file for a grid, an `.mp4` or `.gif` file for a video, or a directory for
            one PNG file per view together with the cameras. None returns the images.
        seeds: Random seeds of the latents. Like `yaw` and `pitch`, it is a number or a sequence.
        yaw: Yaw angles in degrees. The default is five angles across the trained range, or 0 for
            a video or a mixing grid, which take only one yaw and one pitch.
        pitch: Pitch angles in degrees. The default is the rig's default pitch.
        zoom: Factor on the focal length.
        shift: Offset of the frame to the right and down, in image widths.
        roll: Clockwise rotation of the camera about its optical axis, in degrees.
        truncation: Truncation psi. Values below 1 trade diversity for quality.
        truncation_cutoff: Number of leading (coarse) ws to truncate. None truncates all.
        noise_mode: StyleGAN2's per-pixel noise: the stored maps ("const"), new maps for every
            image ("random"), or "none".
        size: Height and width of each image in pixels. Changing it requires geometry.
        layer: The output to render. Depth and opacity require a model with geometry.
        mix: Render a style mixing grid, which combines the two latent parts of each pair of seeds.
        motion: The camera trajectory of a video, or "walk" to interpolate between the seeds. The
            default is "orbit", or "walk" with `vary` or a model that has no camera.
        vary: For "walk", the only one of `model.latent_parts` to interpolate.
        frames: Length of a video, at 30 frames per second.
        overwrite: For a directory, whether to replace files that `generate` did not write or that
            have been changed since, and views of another model, size or truncation.
        device: PyTorch device that a model file is loaded onto. "auto" prefers CUDA.

    Returns:
        `out`, as a path. Without `out`, a list of PIL images: all views of the first seed (yaw
        varies fastest), then of the second, and so on; with `mix`, the grid's cells row by row;
        with `motion` or `vary`, the frames.

    Raises:
        RayshiftError: An argument is invalid, or does not apply to the model or the output.
    """
    output_kind = _get_output_kind(out)
    is_video = output_kind == "video" or bool(motion or vary)
    if is_video and output_kind not in ("video", "memory"):
        raise InvalidInputError(f"motion and vary require out to end in .mp4 or .gif, got {out}")
    if mix and (is_video or output_kind == "directory"):
        raise InvalidInputError(f"mix requires out to be an image file, such as .png, got {out}")
    if is_video and not 0 < frames <= MAX_FRAMES:
        raise InvalidInputError(f"frames must be between 1 and {MAX_FRAMES}, got {frames}")
    seed_list = to_integer_list("seeds", seeds)
    framing = Framing(zoom, tuple(to_float_list("shift", shift)), roll)
    if out is not None and output_kind != "directory":
        _check_output_file(out, model)

    generator, subject_latent = _load_generator(model, device)
    if subject_latent is not None:
        if mix or vary or motion == "walk":
            raise NotApplicableError(
                "mix, vary and walk need several seeds, but a subject has none"
            )
        seed_list = [0]
    renderer = ViewRenderer(
        generator,
        truncation,
        resolution=generator.size if size is None else size,
        layer=layer,
        fixed_latent=subject_latent,
        framing=framing,
        truncation_cutoff=truncation_cutoff,
        noise_mode=noise_mode,
    )
    views = _resolve_views(generator, yaw, pitch, single_view=mix or is_video)

    if is_video:
        motion = motion or ("walk" if vary or not generator.needs_camera else "orbit")
        video_frames = render_video_frames(renderer, seed_list, views[0], motion, vary, frames)
        progress = create_progress_bar(video_frames, "rendering", total=frames)
        if out is None:
            renderer.check_grid_size(frames * (1 if motion == "walk" else len(seed_list)))
            return list(progress)
        video.write_video(progress, out, provenance=renderer.provenance)
    elif out is None:
        if mix:
            return render_mixed_images(renderer, seed_list, views[0])
        renderer.check_grid_size(len(seed_list) * len(views))
        return list(renderer.render_views(seed_list, views))
    elif output_kind == "directory":
        from rayshift.api.view_dataset import write_view_dataset  # slow to import

        write_view_dataset(renderer, seed_list, views, Path(out), overwrite)
    elif mix:
        images.write_image(
            render_mixing_grid(renderer, seed_list, views[0]), out, renderer.provenance
        )
    else:
        images.write_image(render_view_grid(renderer, seed_list, views), out, renderer.provenance)
    return Path(out)


def _get_output_kind(path: PathLike | None) -> OutputKind:
    if path is None:
        return "memory"
    if is_directory_path(path):
        return "directory"
    return "video" if Path(path).suffix.lower() in video.OUTPUT_SUFFIXES else "grid"


def _is_subject(model: ModelSource | Subject) -> bool:
    if isinstance(model, str | os.PathLike):
        return read_file_kind(Path(model)) == "subject"
    return not isinstance(model, Generator)


def _check_output_file(path: PathLike, model: ModelSource | Subject) -> None:
    # The image of a real person must state that it is synthetic, which not every format can.
    image_suffixes = images.MARKED_SUFFIXES if _is_subject(model) else images.OUTPUT_SUFFIXES
    model_path = get_model_path(model) if isinstance(model, str | os.PathLike) else None
    check_output_path(path, (*image_suffixes, *video.OUTPUT_SUFFIXES), model_path)


def _load_generator(model: ModelSource | Subject, device: str) -> tuple[Generator, Tensor | None]:
    """Return the accelerated generator and, if `model` is a subject, its latent [1, ...]."""
    if isinstance(model, Generator | str | os.PathLike) and not _is_subject(model):
        return accelerate(resolve_generator(model, device)), None
    from rayshift.api.subjects import Subject  # slow to import

    subject = Subject.load(model, device=device) if isinstance(model, str | os.PathLike) else model
    if not isinstance(subject, Subject):
        raise InvalidInputError(
            f"model must be a name, a path, a Generator or a Subject, got {type(model).__name__}"
        )
    return accelerate(subject.model), subject.latent


def _resolve_views(
    model: Generator,
    yaw: Numbers | None,
    pitch: Numbers | None,
    single_view: bool,
) -> list[ViewAngles]:
    """Validate the requested angles, fill in the defaults, and return all combinations."""
    has_sweep = model.needs_camera and not single_view
    default_yaws = model.rig.get_yaw_steps(DEFAULT_YAW_COUNT) if has_sweep else [0.0]
    yaws = default_yaws if yaw is None else _resolve_angles(model, "yaw", yaw)
    pitches = [model.rig.default_pitch] if pitch is None else _resolve_angles(model, "pitch", pitch)
    views = [ViewAngles(yaw, pitch) for pitch in pitches for yaw in yaws]
    if single_view and len(views) > 1:
        raise InvalidInputError(
            "a video or mixing grid takes one yaw and one pitch, "
            f"got {len(yaws)} and {len(pitches)}"
        )
    return views


def _resolve_angles(model: Generator, axis: AngleAxis, value: Numbers) -> list[float]:
    """Return `value` as a list, and warn if any angle is outside the trained range."""
    check_has_camera(model, axis)
    angles = to_float_list(axis, value)
    if not all(model.rig.is_in_trained_range(axis, angle) for angle in angles):
        low, high = model.rig.get_trained_range(axis)
        logger.warning("the model was trained on %s from %.0f° to %.0f°", axis, low, high)
    return angles
