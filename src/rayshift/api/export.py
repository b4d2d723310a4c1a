"""Export of a generator as ONNX, as a Hugging Face Hub repository or as a mesh."""

from pathlib import Path

from rayshift.api.arguments import to_float_list
from rayshift.api.models import ModelSource, get_model_path, resolve_generator, save
from rayshift.checkpoint import MODEL_NAME
from rayshift.checkpoint.model_file import strip_card_paths
from rayshift.core import Generator, seeded_z
from rayshift.exporters.mesh import MESH_SUFFIXES, extract_mesh, write_mesh
from rayshift.exporters.model_card import format_model_card
from rayshift.exporters.onnx import write_onnx
from rayshift.files import PathLike, check_output_path, is_directory_path
from rayshift.media.image_grid import render_sample_grid
from rayshift.media.images import write_image
from rayshift.media.provenance import Provenance
from rayshift.outputs import OutputGuard
from rayshift.runtime.accelerate import accelerate

MODEL_CARD_NAME = "README.md"
SAMPLE_IMAGE_NAME = "samples.jpg"
HUB_FILE_NAMES = (MODEL_NAME, SAMPLE_IMAGE_NAME, MODEL_CARD_NAME)
MAX_SAMPLE_RESOLUTION = 256


def export(
    model: ModelSource,
    out: PathLike,
    *,
    seed: int = 0,
    truncation: float = 1.0,
    resolution: int = 128,
    overwrite: bool = False,
    device: str = "auto",
) -> Path:
    """Export a generator, in the format that `out` implies.

    Args:
        model: A generator, or anything that `load` accepts.
        out: An `.onnx` file; a `.glb`, `.ply` or `.obj` file for the mesh of one sample of a
            radiance field; or a directory for the model file, a model card and samples.
        seed: Seed of the mesh's latent.
        truncation: Truncation psi of the mesh's latent or of the ONNX graph.
        resolution: Grid resolution of marching cubes.
        overwrite: For a directory, whether to replace files that `export` did not write, or that
            have been changed since.
        device: The device to load `model` onto. "auto" prefers CUDA.

    Returns:
        The path that was written.
    """
    (truncation,) = to_float_list("truncation", truncation)
    if is_directory_path(out):
        guard = OutputGuard("export", overwrite, [get_model_path(model)])
        guard.check_paths(Path(out, name) for name in HUB_FILE_NAMES)
        _write_hub_repository(resolve_generator(model, device), Path(out), guard)
        return Path(out)
    output_path = check_output_path(out, (".onnx", *MESH_SUFFIXES), get_model_path(model))
    generator = resolve_generator(model, device).get_base_model()
    if output_path.suffix.lower() == ".onnx":
        write_onnx(generator, output_path, truncation)
    else:
        latent = generator.latent(seeded_z([seed], generator.z_dim), truncation)
        write_mesh(extract_mesh(generator, latent, resolution), generator, output_path)
    return output_path


def _write_hub_repository(generator: Generator, directory: Path, guard: OutputGuard) -> None:
    card = strip_card_paths(generator.card)
    with guard.atomic_write(directory / MODEL_NAME) as temporary_path:
        save(generator, temporary_path)
    with guard.atomic_write(directory / SAMPLE_IMAGE_NAME) as temporary_path:
        grid = render_sample_grid(accelerate(generator), max_resolution=MAX_SAMPLE_RESOLUTION)
        write_image(grid, temporary_path, Provenance.from_card(card))
    model_card = format_model_card(generator, card, SAMPLE_IMAGE_NAME)
    guard.write_bytes(directory / MODEL_CARD_NAME, model_card.encode())
