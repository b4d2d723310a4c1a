"""The threads that render frames and run long jobs."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Literal
from weakref import WeakSet

from fastapi import HTTPException, Request
from pydantic import BaseModel

CLIENT_CLOSED_REQUEST = 499  # nginx's status for a reply that nobody will read


class JobStatus(BaseModel):
    """The state of one job, or of several taken together."""

    state: Literal["running", "finished", "cancelled"]
    progress: float  # in [0, 1]


class Job[Result]:
    """A background computation that reports its progress and can be cancelled."""

    future: Future[Result]

    def __init__(self) -> None:
        self.progress = 0.0
        self._cancel_event = threading.Event()

    @property
    def is_running(self) -> bool:
        """Whether it is queued or computing, and has not been cancelled."""
        return not (self.future.done() or self._cancel_event.is_set())

    def report_progress(self, fraction: float) -> None:
        """Record progress from the job's thread. Raises CancelledError once it is cancelled."""
        if self._cancel_event.is_set():
            raise CancelledError
        self.progress = fraction

    def cancel(self) -> None:
        self._cancel_event.set()
        self.future.cancel()

    def get_status(self) -> JobStatus:
        """Return the job's status, or raise the exception that it failed with."""
        if self.is_running:
            return JobStatus(state="running", progress=self.progress)
        if self._cancel_event.is_set():
            return JobStatus(state="cancelled", progress=self.progress)
        self.future.result()
        return JobStatus(state="finished", progress=1.0)


class Workers:
    """One thread each for interactive frames, fits and videos, so none waits for another kind."""

    def __init__(self) -> None:
        self._frame_executor = ThreadPoolExecutor(1, "frames")
        self._frame_lock = asyncio.Lock()
        self._job_executors = {kind: ThreadPoolExecutor(1, kind) for kind in ("fit", "video")}
        self._jobs: WeakSet[Job[Any]] = WeakSet()

    async def render_frame[Result](self, request: Request, render: Callable[[], Result]) -> Result:
        """Call `render` on the frame thread, unless the client aborts `request` while it waits."""
        async with self._frame_lock:
            await check_connected(request)
            return await asyncio.wrap_future(self._frame_executor.submit(render))

    def start_job[Result](
        self, kind: Literal["fit", "video"], run: Callable[[Callable[[float], None]], Result]
    ) -> Job[Result]:
        """Queue `run`, which must call its argument regularly with the fraction that is done."""
        job: Job[Result] = Job()
        job.future = self._job_executors[kind].submit(run, job.report_progress)
        self._jobs.add(job)
        return job

    def shut_down(self) -> None:
        """Cancel all jobs, so that the process can exit without finishing them."""
        for job in list(self._jobs):
            job.cancel()
        for executor in (self._frame_executor, *self._job_executors.values()):
            executor.shutdown(wait=False)


async def check_connected(request: Request) -> None:
    """End the handling of `request` if its client has aborted it."""
    if await request.is_disconnected():
        raise HTTPException(CLIENT_CLOSED_REQUEST, "the request was aborted")
