"""The command line. A command imports the API only when it runs, so `--help` needs no PyTorch."""

import gc
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from typing import Any

import click

from rayshift import __version__
from rayshift.cli import bench, data, evaluation, generate, models, photos, training
from rayshift.cli.common import is_main_process, sanitize_text
from rayshift.errors import RayshiftError

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it
# PyTorch raises RuntimeError for a failed allocation; these are its GPU and CPU messages.
OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory")
# Command -> the change that most reduces its memory.
MEMORY_REMEDIES = {
    "generate": "lower --size",
    "export": "lower --resolution",
    "train": "lower --set micro_batch=N, which accumulates gradients to keep the batch size",
    "evaluate": "lower --batch",
    "bench": "lower --batch",
    "prepare": "lower --size",
    **dict.fromkeys(("edit", "invert"), "use --quality fast or a smaller --model"),
}


@click.group(
    "rayshift", context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(__version__, prog_name="rayshift")
def command_group() -> None:
    """Generate images with camera control and turn heads in photos. Start with `rayshift demo`."""


def _import_torch_first(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Make a command import PyTorch with the garbage collector off, which is a fifth faster."""

    @wraps(callback)
    def run_command(**options: Any) -> Any:
        if "torch" not in sys.modules:
            gc.disable()
            import_module("torch")
            gc.freeze()  # these objects are permanent, so no later collection scans them
            gc.enable()
        return callback(**options)

    return run_command


for module in (generate, photos, models, data, training, evaluation, bench):
    for command in module.COMMANDS:
        assert command.callback is not None
        command.callback = _import_torch_first(command.callback)
        command_group.add_command(command)


def run_cli(arguments: Sequence[str]) -> int:
    """Run one command line in this process. A user error is printed as one line.

    Args:
        arguments: The command line without the program name.

    Returns:
        The exit status.
    """
    with _log_to_stderr() as logger:
        try:
            # `gpus_option` reads the arguments from `obj` to repeat them under torchrun.
            status = command_group.main(
                arguments or ["--help"], "rayshift", standalone_mode=False, obj=arguments
            )
        except click.Abort:
            logger.error("interrupted")
            return EXIT_INTERRUPTED
        except click.ClickException as error:
            logger.error("%s", error.format_message())
            return error.exit_code
        except (RayshiftError, OSError) as error:
            logger.error("%s", error)
            return EXIT_FAILURE
        except (MemoryError, RuntimeError) as error:
            if not _is_out_of_memory(error):
                raise
            logger.error("%s", _describe_out_of_memory(error, arguments[0]))
            return EXIT_FAILURE
    return status if isinstance(status, int) else EXIT_SUCCESS


def main() -> None:
    """Configure the process, run the command line in `sys.argv`, and exit."""
    # Without Linux's transparent huge pages, page faults take a quarter of a large image's time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Pillow's warnings duplicate Rayshift's own pixel limit and its reports of damaged files.
    warnings.filterwarnings("ignore", module="PIL")
    for decoder in ("PIL", "tifffile", "imagecodecs"):
        logging.getLogger(decoder).setLevel(logging.CRITICAL)
    sys.exit(run_cli(sys.argv[1:]))


class _SingleLineFormatter(logging.Formatter):
    """Formats a record as one line, with the level as a prefix on warnings and errors."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        return prefix + sanitize_text(record.getMessage())


@contextmanager
def _log_to_stderr() -> Iterator[logging.Logger]:
    """Print the `rayshift` logger's records in the block; errors only, except on rank 0."""
    logger, handler = logging.getLogger("rayshift"), logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if is_main_process() else logging.ERROR)
    try:
        yield logger
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def _describe_out_of_memory(error: Exception, command_name: str) -> str:
    remedy = MEMORY_REMEDIES.get(command_name, "close other programs")
    if isinstance(error, MemoryError) or "CPU" in str(error):
        return f"out of memory; {remedy}"
    return f"out of GPU memory; {remedy}; or pass --device cpu"


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError):
        return True
    return any(message in str(error) for message in OUT_OF_MEMORY_MESSAGES)
