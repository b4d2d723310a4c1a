"""The `train` and `presets` commands."""

from pathlib import Path
from typing import Any

import click

from rayshift.cli.common import (
    device_option,
    gpus_option,
    is_main_process,
    print_fields,
    print_line,
)


@click.command()
@click.argument("data")
@click.option("--out", required=True, help="Train in this directory, or resume the run in it.")
@click.option(
    "--preset",
    help="Start a new run from this preset; `rayshift presets` lists them. The default is the "
    "preset that --init was trained with.",
)
@click.option(
    "--kimg", type=float, help="Stop at this total, in thousands of real images. Schedules fit it."
)
@click.option(
    "--minutes",
    type=float,
    help="Stop after training for this many more minutes. Without --kimg, schedules fit it.",
)
@click.option("--seed", type=int, help="Seed a new run with this number. The default is 0.")
@click.option("--init", help="Fine-tune this pretrained model.")
@click.option("--init-discriminator", help="Load the discriminator of --init from this file.")
@click.option("--grow", is_flag=True, help="Add blocks to --init, up to the preset's resolution.")
@click.option("--config", type=Path, help="Override settings with those in this YAML file.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override one setting. The option can be repeated.",
)
@click.option("--dry-run", is_flag=True, help="Measure speed and memory, and write nothing.")
@device_option
@gpus_option
def train(config: Path | None, assignments: tuple[str, ...], dry_run: bool, **options: Any) -> None:
    """Train a model, or resume a run.

    \b
    rayshift train data.zip --preset raycond2-faces-64 --out runs/faces --minutes 60
    """
    from rayshift.api import train as api
    from rayshift.config.yaml_io import parse_overrides

    options["changes"] = parse_overrides(config, assignments)
    if dry_run:
        estimate = api.dry_run(**options)
        fields = {
            "seconds per kimg": round(estimate.seconds_per_kimg, 1),
            "peak memory": f"{estimate.peak_memory / 1e9:.2f} GB",
            "finish": f"{estimate.finish:%Y-%m-%d %H:%M}",
        }
        if is_main_process():
            print_fields(fields)
    else:
        model_path = api.train(**options)
        if model_path is not None and is_main_process():
            print_line(model_path)


@click.command()
@click.argument("name", required=False)
def presets(name: str | None) -> None:
    """List the presets, or print the settings of one as YAML.

    \b
    rayshift presets raycond2-faces-64
    """
    from rayshift.config.presets import PRESETS, get_preset
    from rayshift.config.yaml_io import to_yaml

    click.echo(to_yaml(get_preset(name)).rstrip() if name else "\n".join(sorted(PRESETS)))


COMMANDS = (train, presets)
