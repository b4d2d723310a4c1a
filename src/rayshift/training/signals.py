"""Deferred handling of the signals that stop a run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, so that the current step can finish and be saved."""
    received: list[int] = []
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set handlers
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[signal_number] = signal.signal(
                signal_number, lambda number, _frame: received.append(number)
            )
    try:
        yield received
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
