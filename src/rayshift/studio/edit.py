"""Routes of the Edit page.

Each request holds the whole edit, so a reply depends on no earlier request but the upload.
"""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from rayshift.editing.turn import GazeMode, Turn, TurnRange
from rayshift.files import ASSETS_DIRECTORY
from rayshift.studio.faces import FaceDescription, describe_faces
from rayshift.studio.keep_mask import Stroke
from rayshift.studio.photos import PhotoEditor, Upload, UploadStore
from rayshift.studio.registry import Registry
from rayshift.studio.responses import create_preview_response, encode_file
from rayshift.studio.workers import JobStatus, Workers, check_connected

SAMPLE_PHOTO_PATH = ASSETS_DIRECTORY / "astronaut.png"
MAX_PREVIEW_SIZE = 4096

PhotoKey = Annotated[str, Path(pattern=r"^[0-9a-f]{32}$")]
Angle = Annotated[float, Field(ge=-90, le=90)]


class TurnRequest(BaseModel):
    """A change of one face's angles, in degrees."""

    yaw: Angle = 0
    pitch: Angle = 0
    roll: Angle = 0
    gaze: GazeMode | tuple[Angle, Angle] = "keep"


class EditRequest(BaseModel):
    """The whole edit of a photo."""

    model: str
    turns: dict[int, TurnRequest] = {}  # by face index
    strokes: list[Stroke] = []
    fit: bool = True  # True starts the fits that the turns need; False cancels those that run

    def get_turns(self) -> list[Turn]:
        return [Turn(face=index, **dict(turn)) for index, turn in self.turns.items()]


class PreviewRequest(EditRequest):
    """An edit to show on the page."""

    size: int = Field(default=1024, ge=64, le=MAX_PREVIEW_SIZE)  # limit of the longer side
    is_draft: bool = False  # a draft uses the geometry alone, and starts no fit
    active_face: int | None = None


class ExportRequest(EditRequest):
    """An edit to download at full size."""

    format: Literal["png", "jpg", "tif", "webp"] = "png"
    quality: int | None = Field(default=None, ge=1, le=100)  # of JPEG; None follows the photo
    force: bool = False  # whether to return an edit that fails its checks


class RangeRequest(BaseModel):
    """A face whose reliable range is needed. What stays still can narrow it."""

    model: str
    face: int
    strokes: list[Stroke] = []


class PhotoDescription(BaseModel):
    """An uploaded photo, upright."""

    name: str
    byte_count: int
    width: int
    height: int
    has_alpha: bool
    faces: list[FaceDescription]


def render_preview(editor: PhotoEditor, request: PreviewRequest) -> Response:
    """Render an edit without waiting for a fit.

    The header `X-Is-Fitting` says whether a fit is running, and `X-Lacks-Fit` whether a fit would
    change the image.
    """
    session, turns = editor.session, request.get_turns()
    lacks_fit = session.needs_fit(turns)
    starts_fit = lacks_fit and request.fit and not request.is_draft
    if starts_fit:
        editor.start_fits(turns)
    elif not request.fit:
        editor.cancel_fits()
    # Read before rendering: if a fit ends meanwhile, the page must still ask for a new preview.
    is_fitting = starts_fit or editor.is_fitting
    with editor.lock:
        editor.apply_strokes(request.strokes)
        if request.is_draft or not turns:
            # The session reuses its image of all turns but the last.
            turns.sort(key=lambda turn: turn.face == request.active_face)
            image = session.preview(turns, max_size=request.size)
        else:
            image = session.render(
                turns, max_size=request.size, force=True, fit=False, measure=False
            ).image
    response = create_preview_response(image, session.photo.icc_profile)
    response.headers["X-Is-Fitting"] = str(is_fitting).lower()
    response.headers["X-Lacks-Fit"] = str(lacks_fit).lower()
    return response


def export_photo(editor: PhotoEditor, request: ExportRequest) -> Response:
    """Render an edit at full size, after the fits that it needs, with the photo's metadata."""
    turns = request.get_turns()
    if not request.force:  # before waiting, so that a refusal is immediate
        with editor.lock:
            editor.apply_strokes(request.strokes)
            editor.session.check_turns(turns)
    if request.fit:
        editor.start_fits(turns)
        editor.wait_for_fits()
    with editor.lock:
        editor.apply_strokes(request.strokes)
        result = editor.session.render(turns, force=request.force, fit=False)
    quality = request.quality if request.format == "jpg" else None
    content = encode_file(f".{request.format}", partial(result.save, jpeg_quality=quality))
    return Response(content, media_type="application/octet-stream")


def create_router(registry: Registry, workers: Workers) -> APIRouter:
    router = APIRouter()
    uploads = UploadStore()

    @router.get("/sample-photo")
    def get_sample_photo() -> Response:
        return Response(SAMPLE_PHOTO_PATH.read_bytes(), media_type="image/png")

    @router.put("/photos/{key}")
    async def upload_photo(request: Request, key: PhotoKey, model: str, name: str) -> None:
        upload = await run_in_threadpool(Upload, await request.body(), name, registry, workers)
        await run_in_threadpool(upload.get_editor, model)
        await check_connected(request)  # a superseded upload must not evict a photo in use
        uploads.add(key, upload)

    @router.get("/photos/{key}")
    def describe_photo(key: PhotoKey, model: str) -> PhotoDescription:
        upload = uploads.get(key)
        session = upload.get_editor(model).session
        width, height = session.size
        return PhotoDescription(
            name=upload.name,
            byte_count=upload.byte_count,
            width=width,
            height=height,
            has_alpha=upload.photo.alpha is not None,
            faces=describe_faces(session),
        )

    @router.delete("/photos/{key}")
    def delete_photo(key: PhotoKey) -> None:
        uploads.remove(key)

    @router.post("/photos/{key}/preview")
    async def get_preview(request: Request, key: PhotoKey, body: PreviewRequest) -> Response:
        return await workers.render_frame(
            request, lambda: render_preview(uploads.get(key).get_editor(body.model), body)
        )

    @router.post("/photos/{key}/range")
    def get_reliable_range(key: PhotoKey, body: RangeRequest) -> TurnRange:
        editor = uploads.get(key).get_editor(body.model)
        with editor.lock:
            editor.apply_strokes(body.strokes)
        return editor.session.get_reliable_range(body.face)

    @router.get("/photos/{key}/fit")
    def get_fit_status(key: PhotoKey, model: str) -> JobStatus:
        return uploads.get(key).get_editor(model).get_fit_status()

    @router.post("/photos/{key}/export")
    def get_export(key: PhotoKey, body: ExportRequest) -> Response:
        return export_photo(uploads.get(key).get_editor(body.model), body)

    return router
