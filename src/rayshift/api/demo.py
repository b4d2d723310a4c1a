"""A demonstration that uses only the bundled face model and photo."""

from pathlib import Path
from tempfile import TemporaryDirectory

from rayshift.api.edit import edit
from rayshift.api.generate import generate
from rayshift.api.models import load
from rayshift.editing.turn import Turn
from rayshift.files import ASSETS_DIRECTORY, PathLike
from rayshift.outputs import OutputGuard
from rayshift.progress import logger

PHOTO_PATH = ASSETS_DIRECTORY / "astronaut.png"
OUTPUT_NAMES = (
    "people.png",
    "orbit.mp4",
    "photo-before.png",
    "photo-after.png",
    "photo-after.compare.png",
)
GRID_YAWS = (-30, -15, 0, 15, 30)  # degrees
TRUNCATION = 0.7


def demo(
    out: PathLike = "rayshift-demo", *, overwrite: bool = False, device: str = "auto"
) -> list[Path]:
    """Generate faces from several cameras, and turn the head in a photo. Nothing is downloaded.

    Args:
        out: The output directory.
        overwrite: Whether to replace files that `demo` did not write, or that have been changed.
        device: PyTorch device to compute on. "auto" prefers CUDA.

    Returns:
        The paths of an image grid, an orbit video, the original photo, the edited photo, and a
        side-by-side comparison of the two.
    """
    paths = [Path(out, name) for name in OUTPUT_NAMES]
    guard = OutputGuard("demo", overwrite)
    guard.check_paths(paths)
    model = load("faces", device)
    with TemporaryDirectory() as directory:
        staged_paths = [Path(directory, name) for name in OUTPUT_NAMES]
        grid_path, video_path, original_path, edited_path, _ = staged_paths

        logger.info("generating faces from %d cameras", len(GRID_YAWS))
        generate(model, grid_path, seeds=range(6), yaw=GRID_YAWS, truncation=TRUNCATION)
        generate(model, video_path, seeds=range(9), truncation=TRUNCATION, frames=60)

        logger.info("turning the head in a photo")
        original_path.write_bytes(PHOTO_PATH.read_bytes())
        turn = Turn(yaw=18, face=0)
        edit(original_path, edited_path, turn, model=model, also=["compare"], device=device)
        for path, staged_path in zip(paths, staged_paths, strict=True):
            guard.write_bytes(path, staged_path.read_bytes())
    return paths
