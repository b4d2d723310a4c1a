"""Routes of the Explore page: the model list, frames and orbit videos."""

import json
import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from PIL import Image
from pydantic import BaseModel, Field

from rayshift.api.rendering import Layer, ViewAngles, ViewRenderer, render_video_frames
from rayshift.core import Generator
from rayshift.errors import InvalidInputError
from rayshift.media.provenance import Provenance
from rayshift.media.video import write_video
from rayshift.runtime.accelerate import accelerate
from rayshift.studio.registry import ModelEntry, Registry
from rayshift.studio.responses import create_png_response, create_preview_response, encode_file
from rayshift.studio.workers import Job, JobStatus, Workers

DRAFT_RESOLUTION = 64  # of a radiance field while the user drags
MIN_FIELD_RESOLUTION = 128  # a radiance field renders at any resolution, so small ones get this
THUMBNAIL_RESOLUTION = 128
VIDEO_FRAME_COUNT = 90
MAX_VIDEO_JOBS = 4
JOB_ID_BYTE_COUNT = 16

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class ViewRequest(BaseModel):
    """Everything that determines a rendered image. Angles are in degrees."""

    model: str
    seed: Seed = 0
    mix: Seed | None = None  # the seed that gives the second part of the latent
    truncation: float = Field(default=0.7, ge=0, le=2)
    yaw: float = Field(default=0, ge=-180, le=180)
    pitch: float = Field(default=0, ge=-90, le=90)
    layer: Layer = "rgb"

    @property
    def angles(self) -> ViewAngles:
        return ViewAngles(yaw=self.yaw, pitch=self.pitch)

    def create_provenance(self, model: Generator) -> Provenance:
        """Return the metadata of a saved file, whose description is this view as JSON."""
        view = json.dumps(self.model_dump(include=set(ViewRequest.model_fields)))
        return Provenance.from_card(model.card, description=view)


class RenderRequest(ViewRequest):
    """A view, and what the image is for."""

    quality: Literal["final", "draft", "thumbnail"] = "final"


class ModelDescription(BaseModel):
    """What the page needs to offer the right controls for a model. Angles are in degrees."""

    summary: str
    needs_camera: bool
    has_geometry: bool
    has_draft: bool  # whether a draft differs from a final frame
    is_360: bool
    yaw_range: tuple[float, float]
    pitch_range: tuple[float, float]
    default_pitch: float
    mixed_part: str  # what the mix seed contributes


def describe_model(model: Generator) -> ModelDescription:
    facts = (model.config.family, f"{model.size} px", model.card.licence)
    part = model.latent_parts[1]
    return ModelDescription(
        summary=" · ".join(filter(None, facts)),
        needs_camera=model.needs_camera,
        has_geometry=model.has_geometry,
        has_draft=model.has_draft or model.traces_every_pixel,
        is_360=model.rig.is_360,
        yaw_range=model.rig.yaw,
        pitch_range=model.rig.pitch,
        default_pitch=model.rig.default_pitch,
        mixed_part=part if model.traces_every_pixel else f"{part} styles",
    )


def create_renderer(model: Generator, view: ViewRequest, is_draft: bool = False) -> ViewRenderer:
    """Create a renderer whose fixed latent is that of the view's seed, mixed with its mix seed."""
    resolution = model.size
    if model.traces_every_pixel:
        resolution = DRAFT_RESOLUTION if is_draft else max(model.size, MIN_FIELD_RESOLUTION)
    # One image at a time, so that a video reports progress and can be cancelled after each.
    renderer = ViewRenderer(
        model, view.truncation, resolution, view.layer, is_draft=is_draft, max_batch_size=1
    )
    latent = renderer.get_latents([view.seed])
    if view.mix is not None:
        latent = model.mix(latent, renderer.get_latents([view.mix]))
    return replace(renderer, fixed_latent=latent)


def render_view(model: Generator, request: RenderRequest) -> Response:
    """Render one frame. All but thumbnails are PNG files that the page can save as they are."""
    renderer = create_renderer(model, request, is_draft=request.quality != "final")
    (image,) = renderer.render_views([request.seed], [request.angles])
    if request.quality == "thumbnail":
        image.thumbnail((THUMBNAIL_RESOLUTION, THUMBNAIL_RESOLUTION))
        return create_preview_response(image)
    return create_png_response(image, request.create_provenance(model))


def encode_orbit_video(
    model: Generator, view: ViewRequest, report_progress: Callable[[float], None]
) -> bytes:
    """Return an MP4 file of an orbit about `view`."""
    renderer = create_renderer(accelerate(model), view)  # a copy that no other thread calls

    def render_frames() -> Iterator[Image.Image]:
        frames = render_video_frames(
            renderer, [view.seed], view.angles, "orbit", None, VIDEO_FRAME_COUNT
        )
        for index, frame in enumerate(frames, start=1):
            report_progress(index / VIDEO_FRAME_COUNT)
            yield frame

    provenance = view.create_provenance(model)
    comment = provenance.description  # for players, which do not read XMP
    return encode_file(
        ".mp4",
        lambda path: write_video(render_frames(), path, comment=comment, provenance=provenance),
    )


def create_router(registry: Registry, workers: Workers) -> APIRouter:
    router = APIRouter()
    video_jobs: dict[str, Job[bytes]] = {}

    def get_video_job(job_id: str) -> Job[bytes]:
        if job_id not in video_jobs:
            raise InvalidInputError("the studio no longer holds this video; save it again")
        return video_jobs[job_id]

    @router.get("/models")
    def list_models() -> list[ModelEntry]:
        return registry.list_models()

    @router.get("/model")
    def get_model(name: str) -> ModelDescription:
        return describe_model(registry.load_model(name).base)

    @router.post("/render")
    async def render_frame(request: Request, body: RenderRequest) -> Response:
        return await workers.render_frame(
            request, lambda: render_view(registry.load_model(body.model).accelerated, body)
        )

    @router.post("/videos")
    def start_video(view: ViewRequest) -> str:
        model = registry.load_model(view.model).base
        job_id = secrets.token_hex(JOB_ID_BYTE_COUNT)
        video_jobs[job_id] = workers.start_job(
            "video", lambda report_progress: encode_orbit_video(model, view, report_progress)
        )
        for old_job_id in list(video_jobs)[:-MAX_VIDEO_JOBS]:
            delete_video(old_job_id)
        return job_id

    @router.get("/videos/{job_id}")
    def get_video_status(job_id: str) -> JobStatus:
        return get_video_job(job_id).get_status()

    @router.get("/videos/{job_id}/file")
    def get_video_file(job_id: str) -> Response:
        return Response(get_video_job(job_id).future.result(), media_type="video/mp4")

    @router.delete("/videos/{job_id}")
    def delete_video(job_id: str) -> None:
        if job := video_jobs.pop(job_id, None):
            job.cancel()

    return router
