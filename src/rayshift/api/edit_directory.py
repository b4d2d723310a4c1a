"""Editing every photo in a directory."""

import math
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rayshift.api.edit_job import EditJob, EditOutput, check_variants, name_outputs
from rayshift.api.edit_result import EditResult
from rayshift.editing.turn import Turns
from rayshift.errors import InvalidInputError, RayshiftError
from rayshift.files import PathLike, read_bytes, require_path
from rayshift.media.images import MARKED_SUFFIXES, is_image, read_geometry
from rayshift.media.photo import MAX_FILE_GIGABYTES
from rayshift.progress import logger

MAX_THREADS = 4  # each holds a photo and its layers in memory
MAX_PARALLEL_PIXELS = (
    16_000_000  # larger photos, which can take gigabytes, are edited one at a time
)

type ResultCallback = Callable[[EditResult], None]


def edit_folder(
    folder: PathLike,
    out: PathLike,
    turns: Turns,
    *,
    on_result: ResultCallback | None = None,
    **options: Any,
) -> list[EditResult]:
    """Apply `edit` to each photo in the directory `folder` and its subdirectories.

    Args:
        folder: The input directory. Hidden files are skipped, and others that are not photos are
            named in a warning.
        out: The output directory, which gets the same relative paths.
        turns: As for `edit`.
        on_result: Called with each result as soon as it and all earlier ones are done.
        options: Keyword arguments of `edit`.

    Returns:
        One result for each photo, in name order. It holds no pixels: its `image` is read from its
        `path`. A photo that fails has an `error`, and does not stop the others.
    """
    return edit_directory(folder, out, [turns], EditJob(**options), on_result)


def edit_directory(
    directory: PathLike,
    out: PathLike,
    variants: Sequence[Turns],
    job: EditJob,
    on_result: ResultCallback | None = None,
) -> list[EditResult]:
    """Implement `edit_folder`. With several `variants`, each output is named after its angles."""
    turn_lists = check_variants(variants)
    input_directory, output_directory = require_path(directory), Path(out)
    if not input_directory.is_dir():
        raise InvalidInputError(f"{input_directory} is not a directory")
    if output_directory.exists() and (
        not output_directory.is_dir() or output_directory.samefile(input_directory)
    ):
        raise InvalidInputError(f"{output_directory} must be a directory other than the input")
    outputs: dict[Path, list[EditOutput]] = {}
    for source_path in _list_photos(input_directory, output_directory):
        path = output_directory / source_path.relative_to(input_directory)
        if path.suffix.lower() not in MARKED_SUFFIXES:
            path = path.with_name(f"{path.name}.png")
        single_output = [EditOutput(turn_lists[0], path, is_derived=True)]
        outputs[source_path] = name_outputs(path, turn_lists) if variants[1:] else single_output
    all_outputs = [output for group in outputs.values() for output in group]
    path_counts = Counter(path for each in all_outputs for path in job.list_derived_paths(each))
    guard = job.create_guard(list(outputs), all_outputs)
    large_photo_lock = threading.Lock()

    def edit_photo(source_path: Path) -> list[EditResult]:
        try:
            for output in outputs[source_path]:
                for path in job.list_derived_paths(output):
                    if path_counts[path] > 1:
                        raise InvalidInputError(f"{source_path}: another photo also writes {path}")
            geometry = read_geometry(read_bytes(source_path, MAX_FILE_GIGABYTES), str(source_path))
            is_large = math.prod(geometry.size) > MAX_PARALLEL_PIXELS
            with large_photo_lock if is_large else nullcontext():
                edits = job.edit_photo(source_path, outputs[source_path], guard)
        except (RayshiftError, OSError) as error:
            return [EditResult(source_path, error=str(error))]
        return [replace(edit, content=None, render_frame=None) for edit in edits]

    # The warp uses one core. A CUDA graph cannot be captured while other threads use the device.
    is_parallel = job.base.generator.device.type == "cpu" or not job.can_invert()
    results = []
    executor = ThreadPoolExecutor(min(torch.get_num_threads(), MAX_THREADS) if is_parallel else 1)
    try:
        for group in executor.map(edit_photo, outputs):
            for result in group:
                results.append(result)
                if on_result is not None:
                    on_result(result)
    finally:
        executor.shutdown(cancel_futures=True)
    return results


def _list_photos(root: Path, output_directory: Path) -> list[Path]:
    """Return the photos below `root`, following links, and name every other visible file."""
    photo_paths, visited = [], {output_directory.resolve(), root.resolve()}

    def report_error(error: OSError) -> None:
        logger.warning("%s was skipped: %s", error.filename, error.strerror)

    for parent, directory_names, file_names in os.walk(root, True, report_error, followlinks=True):
        for name in sorted(directory_names):
            target = Path(parent, name).resolve()
            if name.startswith(".") or target in visited:
                directory_names.remove(name)
            visited.add(target)
        for name in sorted(name for name in file_names if not name.startswith(".")):
            if is_image(name):
                photo_paths.append(Path(parent, name))
            else:
                logger.warning("%s was skipped: it is not a photo", Path(parent, name))
    if not photo_paths:
        raise InvalidInputError(f"{root} has no photos")
    return sorted(photo_paths)
