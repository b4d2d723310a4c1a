"""Selection and execution of the metric groups."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from rayshift.config.evaluation import METRIC_NAMES_BY_GROUP, resolve_metric_groups
from rayshift.core import Generator
from rayshift.data.dataset import Dataset
from rayshift.data.toy_cars import TOY_CARS
from rayshift.metrics.chamfer import compute_chamfer_metrics
from rayshift.metrics.context import EvaluationContext, MetricFunction
from rayshift.metrics.distribution import compute_dino_metrics, compute_inception_metrics
from rayshift.metrics.faces import compute_pose_metrics
from rayshift.metrics.identity import compute_identity_metrics, group_views_by_seed
from rayshift.metrics.inversion import compute_inversion_metrics
from rayshift.metrics.speed import compute_speed_metrics
from rayshift.metrics.triangulation import compute_triangulation_metrics
from rayshift.perception.features import DINO_METRIC_NAMES, INCEPTION_METRIC_NAMES


@dataclass(frozen=True)
class MetricGroup:
    """Metrics that are computed together.

    Attributes:
        compute_metrics: Yields the results.
        main_metric_names: The names under which the group is reported if it is skipped.
    """

    compute_metrics: MetricFunction
    main_metric_names: tuple[str, ...]


# The keys are those of config.evaluation.METRIC_NAMES_BY_GROUP.
METRIC_GROUPS = {
    "inception": MetricGroup(compute_inception_metrics, INCEPTION_METRIC_NAMES),
    "dino": MetricGroup(compute_dino_metrics, DINO_METRIC_NAMES),
    "identity": MetricGroup(compute_identity_metrics, ("identity",)),
    "pose": MetricGroup(compute_pose_metrics, ("pose_mse",)),
    "inversion": MetricGroup(compute_inversion_metrics, ("inversion_psnr",)),
    "triangulation": MetricGroup(
        compute_triangulation_metrics, ("triangulated_points", "track_length")
    ),
    "chamfer": MetricGroup(compute_chamfer_metrics, ("chamfer",)),
    "speed": MetricGroup(compute_speed_metrics, ("fps",)),
}


def get_skip_reason(group_name: str, source: Generator | Dataset) -> str | None:
    """Return why a group does not apply to a model or a set of images, or None if it does."""
    if isinstance(source, Dataset):
        if group_name == "pose" and source.cameras is None:
            return "the images have no cameras"
        if group_name == "identity" and len(group_views_by_seed(source)) < 2:
            return "the paths must show which images are views of one sample, as in seed0007_*.png"
        if group_name not in ("inception", "dino", "identity", "pose"):
            return "a model is required, not a set of images"
        return None
    if group_name in ("identity", "pose", "triangulation") and not source.needs_camera:
        return "the model has no camera"
    if group_name in ("identity", "pose") and source.rig.crop is None:
        return "the model was not trained on aligned faces"
    if group_name == "chamfer" and not (source.has_geometry and source.card.data == TOY_CARS):
        return "the model is not a radiance field trained on toy cars"
    return None


@torch.no_grad()
def run_metrics(context: EvaluationContext, names: Collection[str] = ()) -> dict[str, Any]:
    """Compute metric groups. A group that raises a `RayshiftError` is reported as skipped.

    Args:
        context: The model, the real data and the configuration.
        names: Names of groups, or of metrics, each of which selects its group. If empty, every
            group that applies to the model is run.

    Returns:
        `{"metrics": {name: {"value", "interval", "protocol"}}, "skipped": {name: reason},
        "notes": [...]}`.
    """
    metrics = {}
    for group_name in resolve_metric_groups(names) or METRIC_GROUPS:
        group = METRIC_GROUPS[group_name]
        if reason := get_skip_reason(group_name, context.source):
            if names:  # only a group that was requested by name is reported
                context.skipped |= dict.fromkeys(group.main_metric_names, reason)
            continue
        if group_name == "dino" and not names and context.is_trained_against("dinov2"):
            reason = "the model was trained against DINOv2; --metrics dino computes it regardless"
            context.skipped |= dict.fromkeys(group.main_metric_names, reason)
            continue
        with context.skip_on_error(*group.main_metric_names):
            for name, estimate, protocol in group.compute_metrics(context):
                interval = estimate.compute_interval()
                metrics[name] = {
                    "value": estimate.value,
                    "interval": None if interval is None else list(interval),
                    "protocol": protocol,
                }
    return {"metrics": metrics, "skipped": context.skipped, "notes": sorted(set(context.notes))}


def get_failure_reason(name: str, results: Mapping[str, Any]) -> str | None:
    """Return why the group or metric `name` is missing from the result of `run_metrics`."""
    (group_name,) = resolve_metric_groups([name])
    main_name, skipped = METRIC_GROUPS[group_name].main_metric_names[0], results["skipped"]
    if reason := skipped.get(main_name) or skipped.get(name):
        return reason
    # With other than the standard weights, the Inception metrics are reported under other names.
    is_renamed = group_name == "inception" or name in ("new_view_fid", "new_view_kid")
    if name in METRIC_NAMES_BY_GROUP or name in results["metrics"] or is_renamed:
        return None
    return f"{name} does not apply to this model"
