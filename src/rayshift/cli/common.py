"""Options, argument parsers and output functions that the commands share."""

import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, NoReturn

import click

MAX_SEED_COUNT = 1_000_000
FIELD_NAME_WIDTH = 19  # characters in the name column of `print_fields`
INDENT = "  "

device_option = click.option(
    "--device",
    default="auto",
    envvar="RAYSHIFT_DEVICE",
    help="Compute on this PyTorch device, such as cpu, cuda or cuda:1; auto is CUDA if present. "
    "The environment variable RAYSHIFT_DEVICE sets the default.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Also replace files that this command did not write, or that have been changed since.",
)
truncation_option = click.option(
    "--truncation",
    default=1.0,
    help="Apply this truncation psi to the latents. Values below 1 trade diversity for quality.",
)


def is_main_process() -> bool:
    """Return whether this process has rank 0 under torchrun, or is not under torchrun."""
    return os.environ.get("RANK", "0") == "0"


def gpus_option(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--gpus` to a command that has `--device`. More than one GPU restarts it in torchrun."""

    @click.option(
        "--gpus",
        "gpu_count",
        type=click.IntRange(min=1),
        help="Use this many GPUs of this machine, with one process for each.",
    )
    @wraps(command)
    def run_command(gpu_count: int | None, **options: Any) -> None:
        context = click.get_current_context()
        if gpu_count is not None:
            if options["device"] == "auto":
                options["device"] = "cuda"
            if gpu_count > 1 and "RANK" not in os.environ:
                _exec_torchrun(context.obj, options["device"], gpu_count)
        command(**options)

    return run_command


def _exec_torchrun(arguments: Sequence[str], device_type: str, process_count: int) -> NoReturn:
    """Replace this process with torchrun, which runs `arguments` in `process_count` processes."""
    from rayshift.runtime.device import resolve_device

    resolve_device(f"{device_type}:{process_count - 1}")  # raises if there are too few devices
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    workers = [f"--nproc-per-node={process_count}", "-m", "--", "rayshift", *arguments]
    os.execv(sys.executable, [sys.executable, *torchrun, *workers])


def parse_seeds(text: str) -> list[int]:
    """Parse comma-separated seeds and inclusive ranges: "0-2,7" gives [0, 1, 2, 7].

    Raises:
        ValueError: The text is malformed. Click reports this with the name of the option.
    """
    seeds: list[int] = []
    for item in text.split(","):
        first, dash, last = (token.strip() for token in item.partition("-"))
        if not dash:
            last = first
        if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last)):
            raise ValueError(f"expected a seed or an ascending range like 0-7, got {item!r}")
        seed_count = len(seeds) + int(last) - int(first) + 1
        if seed_count > MAX_SEED_COUNT:
            raise ValueError(f"expected at most {MAX_SEED_COUNT} seeds, got {seed_count}")
        seeds += range(int(first), int(last) + 1)
    return seeds


def parse_floats(text: str) -> list[float]:
    """Parse comma-separated finite numbers, or raise `ValueError`."""
    values = [float(item) for item in text.split(",")]
    if not all(map(math.isfinite, values)):
        raise ValueError(f"expected finite numbers, got {text!r}")
    return values


def sanitize_text(text: str) -> str:
    """Replace control characters with spaces, so that file names cannot inject terminal escapes."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_line(value: object) -> None:
    """Print `value` on standard output as one sanitized line."""
    click.echo(sanitize_text(str(value)))


def print_json(value: Any) -> None:
    """Print `value` on standard output as indented JSON."""
    click.echo(json.dumps(value, indent=2))


def print_fields(fields: Mapping[str, Any], indent: str = "") -> None:
    """Print names and values in two columns. Mappings are indented and empty values omitted.

    A list of strings is printed one item per line, and other sequences on one line.
    """
    for name, value in fields.items():
        if value is None or value in ("", [], (), {}):
            continue
        if isinstance(value, Mapping):
            print_line(indent + name)
            print_fields(value, indent + INDENT)
        elif isinstance(value, list) and isinstance(value[0], str):
            print_line(indent + name)
            for line in value:
                print_line(f"{indent}{INDENT}{line}")
        else:
            items = value if isinstance(value, list | tuple) else [value]
            texts = (f"{item:.6g}" if isinstance(item, float) else str(item) for item in items)
            print_line(f"{indent + name:<{FIELD_NAME_WIDTH}} {', '.join(texts)}")
