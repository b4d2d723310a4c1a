"""Routes of the Runs page: the status, curves and sample sheets of training runs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel

from rayshift.checkpoint import MODEL_NAME
from rayshift.errors import InvalidInputError, RayshiftError
from rayshift.studio.registry import Registry, get_file_version
from rayshift.training.run import RunDirectory

MAX_CURVE_POINTS = 400
SHEET_NAME = re.compile(r"kimg-(\d+(?:\.\d+)?)\.jpg")

CurvePoint = tuple[float, float]  # kimg, value


class RunSummary(BaseModel):
    """One row of the run list."""

    name: str
    version: str  # changes when the log or the sample sheets do
    model: str | None  # the name of its model in the model list
    state: Literal["running", "finished", "stopped", "diverged", "failed", "unreadable"]
    kimg: float = 0.0
    target_kimg: float | None = None
    seconds_remaining: float | None = None
    message: str = ""  # why it diverged, failed or cannot be read
    warnings: list[str] = []


class SampleSheet(BaseModel):
    """A file in a run's `samples` directory."""

    name: str
    kimg: float


class RunDetails(BaseModel):
    """A run's logged values and sample sheets, in order of kimg."""

    curves: dict[str, list[CurvePoint]]
    sheets: list[SampleSheet]


def downsample_curve(points: Sequence[CurvePoint]) -> list[CurvePoint]:
    """Return at most MAX_CURVE_POINTS of the finite points, evenly spaced, including the last."""
    finite_points = [point for point in points if all(map(math.isfinite, point))]
    stride = len(finite_points) // MAX_CURVE_POINTS + 1
    return finite_points[::-stride][::-1]


def list_sample_sheets(directory: Path) -> list[SampleSheet]:
    """List a run's sheets. Symbolic links that lead out of the run are ignored."""
    sheets = [
        SampleSheet(name=path.name, kimg=float(match[1]))
        for path in directory.glob("samples/*")
        if (match := SHEET_NAME.fullmatch(path.name))
        and path.resolve().is_relative_to(directory.resolve())
    ]
    return sorted(sheets, key=lambda sheet: sheet.kimg)


def summarize_run(name: str, directory: Path, model_names: Mapping[Path, str]) -> RunSummary:
    """Summarize a run. One that cannot be read is listed too, with the reason."""
    fields: dict[str, Any]
    try:
        fields = asdict(RunDirectory(directory).read_status())
    except (RayshiftError, OSError) as error:
        fields = {"state": "unreadable", "message": str(error).replace(str(directory), name)}
    return RunSummary(
        name=name,
        version="/".join(get_file_version(directory / part) for part in ("log.jsonl", "samples")),
        model=model_names.get((directory / MODEL_NAME).resolve()),
        **fields,
    )


def create_router(registry: Registry) -> APIRouter:
    router = APIRouter()

    def find_run(name: str) -> Path:
        directory = registry.list_runs().get(name)
        if directory is None:
            raise InvalidInputError(f"there is no run named {name!r}")
        return directory

    @router.get("/runs")
    def list_runs() -> list[RunSummary]:
        model_names = registry.get_model_names()
        return [summarize_run(*run, model_names) for run in registry.list_runs().items()]

    @router.get("/run")
    def get_run(name: str) -> RunDetails:
        directory = find_run(name)
        time_series = RunDirectory(directory).read_time_series()
        curves = {key: downsample_curve(points) for key, points in time_series.items()}
        return RunDetails(
            curves={key: points for key, points in curves.items() if points},
            sheets=list_sample_sheets(directory),
        )

    @router.get("/run/sheet")
    def get_sample_sheet(name: str, sheet: str) -> Response:
        directory = find_run(name)
        if all(listed.name != sheet for listed in list_sample_sheets(directory)):
            raise InvalidInputError(f"run {name!r} has no sample sheet named {sheet!r}")
        return Response((directory / "samples" / sheet).read_bytes(), media_type="image/jpeg")

    return router
