"""The `evaluate` command."""

from collections.abc import Mapping
from typing import Any

import click

from rayshift.cli.common import (
    device_option,
    gpus_option,
    is_main_process,
    json_option,
    print_json,
    print_line,
    truncation_option,
)
from rayshift.errors import MetricError
from rayshift.progress import logger

NAME_WIDTH = 34
VALUE_WIDTH = 20


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option("--data", help="Compare with the real images of this data set.")
@click.option(
    "--samples", default=2000, help="Generate this many images. Published results use 50000."
)
@click.option(
    "--metrics",
    default="",
    metavar="LIST",
    help="Run only these comma-separated groups: inception, dino, identity, pose, inversion, "
    "triangulation, chamfer or speed. A metric's name, such as fid, selects its group. If one "
    "fails, the exit status is 1. By default, all that apply to the model are run.",
)
@click.option("--seed", default=0, help="Sample the latents and cameras with this seed.")
@click.option("--batch", default=16, help="Process this many images per forward pass.")
@truncation_option
@click.option(
    "--turn",
    default=30.0,
    help="Compute identity_at_turn between views whose measured yaw differs by this many degrees.",
)
@click.option(
    "--inception",
    help="Use the Inception-v3 weights in this file or Hugging Face repository. By default, the "
    "standard FID weights are downloaded.",
)
@click.option(
    "--dino",
    default="facebook/dinov2-small",
    help="Use the DINOv2 model in this Hugging Face repository or local directory.",
)
@click.option("--dino-size", default=224, help="Resize images to this resolution for DINOv2.")
@click.option(
    "--identity", help="Use this ONNX face embedding network. By default, ArcFace is downloaded."
)
@click.option("--out", help="Also write the results to this .html or .json file.")
@json_option
@device_option
@gpus_option
def evaluate(models: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Measure realism, pose, identity, 3D consistency and speed, or compare models by them.

    Each MODEL is a model, or a directory or zip file of images that another program generated.

    \b
    rayshift evaluate runs/faces --data data.zip --out report.html
    rayshift evaluate runs/faces ffhq512-128.pkl images/ --data data.zip --metrics fid,pose
    """
    from rayshift.api import evaluate as api

    try:
        results = api.evaluate(models[0] if len(models) == 1 else models, **options)
    except MetricError as error:
        _print_results(error.results, as_json)
        raise
    _print_results(results, as_json)


def _print_results(results: Mapping[str, Any], as_json: bool) -> None:
    from rayshift.metrics.tables import collect_notes

    if not is_main_process():
        return
    for note in collect_notes(results.get("models", {"": results})):
        logger.warning("%s", note)
    if as_json:
        print_json(results)
    elif "models" in results:
        _print_comparison(results["models"])
    else:
        _print_metrics(results)


def _print_metrics(results: Mapping[str, Any]) -> None:
    """Print one line per metric, with its protocol unless the line above has the same."""
    from rayshift.metrics.tables import format_metric, format_protocol

    previous_protocol = None
    for name, metric in results["metrics"].items():
        line = f"{name:<{NAME_WIDTH}} {format_metric(metric):<{VALUE_WIDTH}}"
        if metric["protocol"] != previous_protocol:
            line += f"  {format_protocol(metric['protocol'])}"
        print_line(line.rstrip())
        previous_protocol = metric["protocol"]
    for name, reason in results["skipped"].items():
        print_line(f"{name:<{NAME_WIDTH}} {'skipped':<{VALUE_WIDTH}}  {reason}")


def _print_comparison(results_by_model: Mapping[str, Any]) -> None:
    from rayshift.metrics import tables

    comparison = tables.build_comparison_tables(results_by_model)
    for table in comparison:
        for line in (*tables.format_text_table(table), ""):
            print_line(line)
    skip_messages = tables.merge_model_messages(
        {name: tables.describe_skipped(results) for name, results in results_by_model.items()}
    )
    for line in (*tables.get_table_legend(comparison), *skip_messages):
        print_line(line)


COMMANDS = (evaluate,)
