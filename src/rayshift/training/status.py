"""The status of a run, which other processes can read without its tensors or its lock."""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from rayshift.config.base import from_dict
from rayshift.errors import RayshiftError, wrap_errors
from rayshift.files import write_bytes

HEARTBEAT_SECONDS = 2
HEARTBEAT_TIMEOUT_SECONDS = 20  # a "running" status file that is older was left by a killed trainer
ABSOLUTE_DIRECTORY_PATTERN = re.compile(r"(?<![\w.:/\\])(?:[A-Za-z]:)?(?:[/\\][^\s/\\]+)+[/\\]")


class DivergenceError(RayshiftError):
    """Training has diverged. The run directory still holds the last good save."""


@dataclass(frozen=True)
class RunStatus:
    """The content of `status.json`.

    Attributes:
        state: "finished" means that the run reached its end, and "stopped" that it was
            interrupted, killed or paused before that.
        kimg: Thousands of real images so far.
        target_kimg: Total at which the last command stops, or None if it has only a time limit.
        seconds_remaining: Estimated time until it stops. None unless it is running.
        message: Why the run diverged or failed.
        warnings: The warnings of the diagnostics at the latest save.
    """

    state: Literal["running", "finished", "stopped", "diverged", "failed"]
    kimg: float
    target_kimg: float | None = None
    seconds_remaining: float | None = None
    message: str = ""
    warnings: tuple[str, ...] = ()


def read_status_file(path: Path) -> RunStatus:
    """Read a status file. A running status whose heartbeat has ended is returned as "stopped"."""
    with wrap_errors(path.name, ValueError):
        status = from_dict(RunStatus, json.loads(path.read_bytes()))
    if status.state == "running" and time.time() - path.stat().st_mtime > HEARTBEAT_TIMEOUT_SECONDS:
        return replace(status, state="stopped", seconds_remaining=None)
    return status


class StatusWriter:
    """A context manager that rewrites a status file periodically, and on exit with the outcome.

    The writes run in a thread, so that a long step, such as a compilation, keeps the heartbeat.
    """

    def __init__(self, path: Path, status: RunStatus) -> None:
        self.path = path
        self.status = status
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._write_periodically, daemon=True)

    def update_status(self, **changes: Any) -> None:
        """Change fields of the status for the next write."""
        self.status = replace(self.status, **changes)

    def __enter__(self) -> Self:
        self._write_status()
        self._thread.start()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._is_closed.set()
        self._thread.join()
        if isinstance(error, Exception):
            self.update_status(
                state="diverged" if isinstance(error, DivergenceError) else "failed",
                message=ABSOLUTE_DIRECTORY_PATTERN.sub("", str(error).partition("\n")[0]),
            )
        elif self.status.state == "running":
            self.update_status(state="stopped")
        self.update_status(seconds_remaining=None)
        self._write_status()

    def _write_periodically(self) -> None:
        while not self._is_closed.wait(HEARTBEAT_SECONDS):
            self._write_status()

    def _write_status(self) -> None:
        # A failed write must neither stop training nor hide the error that is being reported.
        with suppress(RayshiftError):
            write_bytes(self.path, json.dumps(asdict(self.status)).encode())
