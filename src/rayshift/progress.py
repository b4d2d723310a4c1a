"""Log messages and progress bars on standard error, shown if the `rayshift` logger is at INFO."""

import io
import logging
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from tqdm import tqdm

DISPLAY_DELAY_SECONDS = 1  # a job that finishes sooner shows no bar
TERMINAL_REFRESH_SECONDS = 0.2
LOG_FILE_REFRESH_SECONDS = 20

logger = logging.getLogger("rayshift")


class Progress(NamedTuple):
    """The state of one `track_steps` loop."""

    description: str  # for display only
    fraction: float  # of the steps that are complete, in [0, 1)
    stage: str | None = None  # a stable identifier of the loop, for code to compare


ProgressCallback = Callable[[Progress], None]

_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


class _ProgressBar(tqdm):  # type: ignore[type-arg]
    """A bar with a thread lock, since tqdm's default semaphore starts a tracker process."""

    _lock = threading.RLock()


class _LineWriter(io.StringIO):
    """Writes each tqdm update to standard error as a new line, since a file cannot be redrawn."""

    def write(self, text: str) -> int:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)
        return len(text)


def create_progress_bar(
    items: Iterable[Any] | None, description: str, **tqdm_options: Any
) -> tqdm[Any]:
    """Create a tqdm bar over `items`, or one that is updated manually if `items` is None."""
    is_terminal = sys.stderr.isatty()
    return _ProgressBar(
        items,
        desc=description,
        disable=not logger.isEnabledFor(logging.INFO),
        delay=DISPLAY_DELAY_SECONDS,
        miniters=0,
        mininterval=TERMINAL_REFRESH_SECONDS if is_terminal else LOG_FILE_REFRESH_SECONDS,
        dynamic_ncols=is_terminal,
        file=sys.stderr if is_terminal else _LineWriter(),
        **tqdm_options,
    )


def track_steps(num_steps: int, description: str, *, stage: str | None = None) -> Iterator[int]:
    """Yield `range(num_steps)`, and report each step to the progress callback or else to a bar."""
    callback = _callback.get()
    if callback is None:
        yield from create_progress_bar(range(num_steps), description)
        return
    for step in range(num_steps):
        callback(Progress(description, step / num_steps, stage))
        yield step


@contextmanager
def use_progress_callback(callback: ProgressCallback) -> Iterator[None]:
    """Call `callback` before each step of this thread's `track_steps` loops, in place of a bar.

    An exception raised by `callback` propagates through the loop, which cancels the job.
    """
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)
