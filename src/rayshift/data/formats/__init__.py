"""One module per camera format. Each converts its own convention to camera labels."""

import re
from contextlib import suppress

from rayshift.data.archive import Archive
from rayshift.data.formats import carla, colmap, eg3d, nerf, srn
from rayshift.data.index import DatasetIndex
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.media.images import is_image
from rayshift.media.video import is_video

# In order of precedence. A reader returns None if the archive is not in its format.
FORMATS = (eg3d, nerf, colmap, srn, carla)
CAMERA_FILE_PATTERN = re.compile(
    "(?:.*/)?(?:" + "|".join(module.FILE_PATTERN for module in FORMATS) + ")"
)


def read_index(archive: Archive, with_cameras: bool = True) -> DatasetIndex:
    """Detect the format of `archive` and read its index.

    If no format matches or `with_cameras` is false, all images are listed without cameras. Every
    file but the camera files ends up in either `names` or `skipped`.
    """
    image_names = [name for name in archive.names if is_image(name)]
    with wrap_errors(archive.path):
        index = _read_camera_index(archive, image_names) if with_cameras else None
    if index is None:
        index = DatasetIndex("images", image_names)
    if index.format != eg3d.FORMAT_NAME:
        eg3d.add_model_cards(archive, index)
    used_names = set(index.names)
    for name in archive.names:
        if name not in used_names and not CAMERA_FILE_PATTERN.fullmatch(name):
            index.skipped.setdefault(name, _get_skip_reason(name, index.format))
    index.skipped |= archive.skipped
    return index


def _read_camera_index(archive: Archive, image_names: list[str]) -> DatasetIndex | None:
    """Return the index of the first format, unless a later one describes more, other images."""
    best_index: DatasetIndex | None = None
    for module in FORMATS:
        if best_index is None:
            best_index = module.read_index(archive)
            continue
        remaining_names = set(image_names).difference(best_index.names, best_index.skipped)
        if archive.as_v1 or len(remaining_names) <= len(best_index.names):
            break
        with suppress(InvalidInputError):  # the images of a damaged alternative are named
            index = module.read_index(archive)
            if index is not None and remaining_names.issuperset(index.names):
                best_index = max(best_index, index, key=lambda candidate: len(candidate.names))
    return best_index


def _get_skip_reason(name: str, format_name: str) -> str:
    if is_image(name):
        return f"it has no camera in the {format_name} data"
    if is_video(name):
        return "only `rayshift prepare` reads videos"
    if name.lower().endswith(".zip"):
        return "a zip archive inside the source is not opened"
    return "not a supported type of image or video"
