"""Summaries of models, subjects and data sets."""

from pathlib import Path
from typing import Any

from rayshift import checkpoint
from rayshift.api.models import load
from rayshift.api.subjects import SubjectHeader
from rayshift.api.weight_licences import find_auxiliary_licence, list_weight_licences
from rayshift.checkpoint.tensor_file import open_tensor_file, read_header
from rayshift.config.base import from_dict, to_dict
from rayshift.core import Generator, ModelCard
from rayshift.data import report
from rayshift.data.dataset import Dataset
from rayshift.errors import NotApplicableError
from rayshift.files import PathLike, check_output_path
from rayshift.media.image_grid import stack_vertically
from rayshift.media.images import OUTPUT_SUFFIXES, write_image
from rayshift.progress import logger


def info(source: PathLike | None = None, *, picture: PathLike | None = None) -> dict[str, Any]:
    """Summarize a model, a subject or a data set.

    Args:
        source: Anything that `load` accepts, a subject file, or a data set's zip or directory.
            None lists the license of every weight file that Rayshift bundles or downloads.
        picture: For a data set, the path of an image to write with its samples and cameras.

    Returns:
        JSON-serializable properties. `kind` is "model", "subject", "data set" or "weights".
    """
    if source is not None and _is_dataset(source):
        dataset = Dataset(source)
        if picture:
            _write_overview_image(dataset, Path(source), picture)
        return report.summarize_dataset(dataset)
    if picture is not None:
        raise NotApplicableError("an overview image needs a data set; use `generate` for a model")
    if source is None:
        return {"kind": "weights", **list_weight_licences()}
    if checkpoint.read_file_kind(Path(source)) == "subject":
        return _summarize_subject(Path(source))
    if Path(source).is_file() and (licence := find_auxiliary_licence(Path(source))):
        return {"kind": "weights", **licence}
    return _summarize_model(load(source))


def _is_dataset(source: PathLike) -> bool:
    path = Path(source)
    if source in checkpoint.BUNDLED_MODELS:
        if path.is_dir():
            logger.info("write ./%s to describe the directory of that name", source)
        return False
    if path.is_dir():
        return not checkpoint.is_model_directory(path)
    return path.suffix.lower() == ".zip"


def _summarize_subject(path: Path) -> dict[str, Any]:
    with open_tensor_file(path, "subject") as (fields, _):
        header = from_dict(SubjectHeader, fields)
    card = header.generator.card if header.generator else ModelCard()
    if bundled := checkpoint.find_bundled_by_hash(header.base_hash):
        card = from_dict(ModelCard, read_header(bundled.path)["card"])
    return {"kind": "subject", "licence": card.licence, "credit": card.credit, **fields}


def _summarize_model(model: Generator) -> dict[str, Any]:
    return {
        "kind": "model",
        "family": model.config.family,
        "size": model.size,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        **to_dict(model.card),
        "architecture": to_dict(model.config),
        "rig": to_dict(model.rig),
    }


def _write_overview_image(dataset: Dataset, source_path: Path, path: PathLike) -> None:
    # Only an image with the same file name could be overwritten.
    input_paths = [
        source_path / name for name in dataset.names if Path(name).name == Path(path).name
    ]
    output_path = check_output_path(path, OUTPUT_SUFFIXES, *input_paths)
    panels = (report.make_sample_grid(dataset), report.plot_cameras(dataset))
    write_image(stack_vertically([panel for panel in panels if panel]), output_path)
