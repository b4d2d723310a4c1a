"""Evaluation and comparison of models, with an optional JSON or HTML report."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

from rayshift.api.models import ModelSource, get_model_path, resolve_generator
from rayshift.checkpoint import BUNDLED_MODELS, is_model_directory
from rayshift.config.evaluation import EvaluationConfig, resolve_metric_groups
from rayshift.core import Generator
from rayshift.core.rig import Range
from rayshift.data.dataset import Dataset, DatasetSource
from rayshift.data.formats import eg3d, nerf
from rayshift.data.report import make_sample_grid
from rayshift.errors import InvalidInputError, MetricError
from rayshift.files import PathLike, check_output_path, write_bytes
from rayshift.media.image_grid import render_sample_grid
from rayshift.metrics.context import EvaluationContext, MetricNetworks
from rayshift.metrics.report import format_html_report
from rayshift.metrics.suite import get_failure_reason, get_skip_reason, run_metrics
from rayshift.metrics.tables import merge_model_messages
from rayshift.progress import logger
from rayshift.runtime.accelerate import accelerate
from rayshift.runtime.distributed import init_distributed

type Source = Generator | Dataset

DEFAULT_CONFIG = EvaluationConfig()
REPORT_SUFFIXES = (".html", ".json")


def evaluate(
    model: ModelSource | Sequence[ModelSource] | Mapping[str, ModelSource],
    data: DatasetSource | None = None,
    *,
    metrics: str | Collection[str] = (),
    out: PathLike | None = None,
    device: str = "auto",
    samples: int = DEFAULT_CONFIG.num_samples,
    seed: int = DEFAULT_CONFIG.seed,
    batch: int = DEFAULT_CONFIG.batch_size,
    truncation: float = DEFAULT_CONFIG.truncation,
    turn: float = DEFAULT_CONFIG.identity_turn,
    inception: PathLike | None = None,
    dino: PathLike = DEFAULT_CONFIG.dino_model,
    dino_size: int = DEFAULT_CONFIG.dino_resolution,
    identity: PathLike | None = None,
) -> dict[str, Any]:
    """Compute metrics of one model, or compare several.

    Args:
        model: A generator, its name or path, or a directory or zip file of generated images.
            A sequence of these, or a mapping from row names to them, is compared.
        data: Real images, which the inception, dino and inversion groups need.
        metrics: Names of groups (inception, dino, identity, pose, inversion, triangulation,
            chamfer, speed) or of metrics, such as "fid", as a collection or separated by commas.
            If empty, all groups that apply are run, and one that fails is listed as skipped.
        out: A .html or .json file to write the results to.
        device: Device to compute on, such as "cuda".
        samples: Number of generated images, from which each group derives its own count.
        seed: Seed of the sampled latents and cameras.
        batch: Images per forward pass. Results do not depend on it, beyond rounding.
        truncation: Truncation psi of the sampled latents. Published results use 1.
        turn: Measured yaw between the two views of `identity_at_turn`, in degrees.
        inception: File or Hugging Face repository of Inception-v3 weights. None downloads the
            standard FID weights.
        dino: Hugging Face repository or local directory of the DINOv2 model.
        dino_size: Input resolution of DINOv2, in pixels.
        identity: Face embedding network in ONNX format. None downloads ArcFace.

    Returns:
        `{"metrics": {name: {"value", "interval", "protocol"}}, "skipped": {name: reason},
        "notes": [...]}` for one model, and `{"models": {name: results}}` for a comparison.
        `interval` is the 95% bootstrap interval `[low, high]`, or None.

    Raises:
        MetricError: One of `metrics` could not be computed. The others are in the exception's
            `results`, and in `out`.
    """
    parts = metrics.split(",") if isinstance(metrics, str) else metrics
    metric_names = [name for part in parts if (name := part.strip().lower())]
    resolve_metric_groups(metric_names)
    config = EvaluationConfig(
        num_samples=samples,
        seed=seed,
        batch_size=batch,
        truncation=truncation,
        identity_turn=turn,
        inception_weights=os.fspath(inception) if inception else None,
        dino_model=os.fspath(dino),
        dino_resolution=dino_size,
        identity_model=os.fspath(identity) if identity else None,
    )
    is_single = isinstance(model, str | os.PathLike | Generator)
    models = _name_models([model] if isinstance(model, str | os.PathLike | Generator) else model)
    dataset = None if data is None else Dataset(data)
    with init_distributed(device) as distributed:
        sources = {
            name: Dataset(each)
            if _is_image_set(each)
            else resolve_generator(each, distributed.device)
            for name, each in models.items()
        }
        if out:
            _check_report_path(out, models, sources, dataset)
        networks = MetricNetworks(config, distributed.device)
        angle_ranges = _intersect_face_ranges(sources.values())
        results_by_model = {}
        for name, source in sources.items():
            if not is_single:
                logger.info("evaluating %s", name)
            ranges = angle_ranges if _is_face_model(source) else None
            context = EvaluationContext(source, dataset, config, distributed, networks, ranges)
            results_by_model[name] = run_metrics(context, metric_names)
    results = next(iter(results_by_model.values())) if is_single else {"models": results_by_model}
    if out and distributed.is_main_process:
        if Path(out).suffix.lower() == ".html":
            text = _format_html_report(results_by_model, sources, dataset)
        else:
            text = json.dumps(results, indent=2)
        write_bytes(out, text.encode())
    if failures := _collect_failures(metric_names, results_by_model, sources):
        raise MetricError("; ".join(failures), results)
    return results


def _name_models(
    models: Sequence[ModelSource] | Mapping[str, ModelSource],
) -> dict[str, ModelSource]:
    if len(models) == 0:
        raise InvalidInputError("at least one model is required")
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    named_models: dict[str, ModelSource] = {}
    for number, model in enumerate(models, start=1):
        name = f"model {number}" if isinstance(model, Generator) else os.fspath(model)
        # A report is often shared, so it shows a directory only to tell two models apart.
        candidates = (Path(name).name or name, name, f"{name} ({number})")
        is_ambiguous = any(
            not isinstance(other, Generator)
            and other != model
            and Path(other).name == candidates[0]
            for other in models
        )
        name = next(each for each in candidates[is_ambiguous:] if each not in named_models)
        named_models[name] = model
    return named_models


def _is_image_set(model: ModelSource) -> TypeGuard[PathLike]:
    if isinstance(model, Generator) or model in BUNDLED_MODELS:
        return False
    if (path := Path(model)).is_dir():
        return not is_model_directory(path)
    return path.suffix.lower() == ".zip"


def _is_face_model(source: Source) -> TypeGuard[Generator]:
    return isinstance(source, Generator) and source.needs_camera and source.rig.crop is not None


def _intersect_face_ranges(sources: Collection[Source]) -> tuple[Range, Range] | None:
    """Return the yaw and pitch ranges that all face models cover, if there are several models."""
    rigs = [source.rig for source in sources if _is_face_model(source)]
    if len(rigs) < 2:
        return None
    yaw = max(rig.yaw[0] for rig in rigs), min(rig.yaw[1] for rig in rigs)
    pitch = max(rig.pitch[0] for rig in rigs), min(rig.pitch[1] for rig in rigs)
    return (yaw, pitch) if yaw[0] <= yaw[1] and pitch[0] <= pitch[1] else None


def _check_report_path(
    path: PathLike,
    models: Mapping[str, ModelSource],
    sources: Mapping[str, Source],
    dataset: Dataset | None,
) -> None:
    input_paths = [get_model_path(model) for model in models.values() if not _is_image_set(model)]
    for images in (dataset, *sources.values()):
        if isinstance(images, Dataset) and images.path is not None:
            input_paths += [images.path / eg3d.INDEX_NAME, images.path / nerf.INDEX_NAME]
    check_output_path(path, REPORT_SUFFIXES, *input_paths)


def _collect_failures(
    metric_names: Sequence[str], results_by_model: Mapping[str, Any], sources: Mapping[str, Source]
) -> list[str]:
    """Describe each requested metric that is missing.

    In a comparison, a group that does not apply to a model, such as the pose of one without a
    camera, leaves an empty cell. That is a failure only if the group applies to no model.
    """
    failures: dict[str, list[str]] = {name: [] for name in sources}
    for metric_name in metric_names:
        (group_name,) = resolve_metric_groups([metric_name])
        applicable = [name for name in sources if not get_skip_reason(group_name, sources[name])]
        for name in applicable or sources:
            if reason := get_failure_reason(metric_name, results_by_model[name]):
                failures[name].append(f"cannot compute {metric_name}: {reason}")
    return merge_model_messages(failures)


def _format_html_report(
    results_by_model: Mapping[str, Any], sources: Mapping[str, Source], dataset: Dataset | None
) -> str:
    images = {
        f"Samples of {name}": (
            make_sample_grid(source)
            if isinstance(source, Dataset)
            else render_sample_grid(accelerate(source))
        )
        for name, source in sources.items()
    }
    if dataset is not None:
        images["Real images"] = make_sample_grid(dataset)
    return format_html_report(results_by_model, images)
