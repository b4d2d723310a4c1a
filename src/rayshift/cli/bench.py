"""The `bench` command."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from rayshift.cli.common import device_option, json_option, print_json, print_line

if TYPE_CHECKING:
    from rayshift.api.bench import Timing, Workload

WORKLOADS = ["render", "train", "invert", "load", "evaluate", "start"]
ROW_FORMAT = "{:<58}{:>10}{:>10}{:>9}{:>9}{:>8}"
COLUMN_NAMES = ("work", "ms/image", "memory", "ceiling", "PSNR", "peer")


@click.command()
@click.option("--full", is_flag=True, help="Add the large models, GRAF training and inversion.")
@click.option(
    "--preset", "models", multiple=True, help="Time this preset or model. It can be repeated."
)
@click.option(
    "--work",
    "workload",
    type=click.Choice(WORKLOADS),
    help="Time only this workload. With --preset, the default is render.",
)
@click.option("--batch", "batch_size", type=int, help="Use this batch size with --preset.")
@click.option("--seconds", default=1.0, help="Measure each row for at least this many seconds.")
@click.option("--compile", is_flag=True, help="Render with torch.compile.")
@click.option(
    "--peer", help="Compare with a JSON file that maps row names to another program's milliseconds."
)
@device_option
@json_option
def bench(
    full: bool,
    models: tuple[str, ...],
    workload: Workload | None,
    batch_size: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Benchmark rendering, training, inversion, data loading, evaluation and startup.

    \b
    rayshift bench --preset raycond2-faces-64 --work train
    """
    from rayshift.api import bench as api

    if models:
        cases = [api.BenchmarkCase(workload or "render", model, batch_size) for model in models]
    else:
        default_cases = api.get_default_cases(full or workload is not None, options["device"])
        cases = [case for case in default_cases if workload in (None, case.workload)]
    system_info, timings = api.get_system_info(options["device"]), api.bench(cases, **options)
    if as_json:
        print_json({"machine": system_info, "timings": [asdict(timing) for timing in timings]})
        return
    print_line(", ".join(f"{name} {value}" for name, value in system_info.items()))
    print_line(ROW_FORMAT.format(*COLUMN_NAMES))
    for timing in timings:
        print_line(_format_row(timing))


def _format_row(timing: Timing) -> str:
    return ROW_FORMAT.format(
        timing.work,
        f"{timing.milliseconds:.2f}",
        f"{timing.peak_memory / 1e9:.2f} GB" if timing.peak_memory else "",
        f"{timing.ceiling_share:.0%}" if timing.ceiling_share else "",
        f"{timing.psnr:.0f} dB" if timing.psnr else "",
        f"{timing.speedup:.1f}x" if timing.speedup else "",
    ).rstrip()


COMMANDS = (bench,)
