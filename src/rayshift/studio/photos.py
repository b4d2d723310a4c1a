"""Uploaded photos with their edit sessions and fits. Nothing is written to disk."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import wait
from http import HTTPStatus
from statistics import fmean

from fastapi import HTTPException

from rayshift.api.edit_session import EditSession
from rayshift.editing.turn import Turn
from rayshift.errors import InvalidInputError
from rayshift.media.images import open_image
from rayshift.media.photo import Photo
from rayshift.studio.keep_mask import Stroke, rasterize_strokes
from rayshift.studio.registry import Registry
from rayshift.studio.workers import Job, JobStatus, Workers

MAX_PHOTOS = 6
MAX_PIXELS = 40_000_000
MAX_EDITORS_PER_PHOTO = 2


class PhotoEditor:
    """The edit session of one photo and one model, with its background fits.

    Attributes:
        lock: Hold it from `apply_strokes` until the render that should use those strokes is done.
    """

    def __init__(self, session: EditSession, workers: Workers) -> None:
        self.session = session
        self.lock = threading.Lock()
        self._workers = workers
        self._strokes: Sequence[Stroke] = []
        self._fits: dict[int, Job[None]] = {}
        self._fit_lock = threading.Lock()

    @property
    def is_fitting(self) -> bool:
        return any(job.is_running for job in self._fits.values())

    def apply_strokes(self, strokes: Sequence[Stroke]) -> None:
        if strokes != self._strokes:
            mask = rasterize_strokes(strokes, self.session.size) if strokes else None
            self.session.set_keep_mask(mask, detect_hands=True)
            self._strokes = strokes

    def start_fits(self, turns: Sequence[Turn]) -> None:
        """Start fitting each face whose turn needs it. A fit that is running continues."""
        face_indices = [
            turn.face
            for turn in turns
            if isinstance(turn.face, int) and self.session.needs_fit(turn)
        ]
        with self._fit_lock:
            # Finished fits count towards the progress only while others are running.
            fits = dict(self._fits) if self.is_fitting or not face_indices else {}
            for index in face_indices:
                if index not in fits or not fits[index].is_running:
                    fits[index] = self._start_fit(index)
            self._fits = fits

    def cancel_fits(self) -> None:
        with self._fit_lock:
            for job in self._fits.values():
                job.cancel()
            self._fits = {}

    def wait_for_fits(self) -> None:
        """Wait until no fit is running. Raises the exception of one that failed."""
        wait([job.future for job in self._fits.values()])
        self.get_fit_status()

    def get_fit_status(self) -> JobStatus:
        """Return the joint status of the fits. Raises the exception of one that failed."""
        statuses = [job.get_status() for job in self._fits.values()]
        if any(status.state == "running" for status in statuses):
            return JobStatus(state="running", progress=fmean(each.progress for each in statuses))
        return JobStatus(state="finished", progress=1.0)

    def _start_fit(self, face_index: int) -> Job[None]:
        return self._workers.start_job(
            "fit", lambda report_progress: self.session.fit(face_index, on_progress=report_progress)
        )


class Upload:
    """A decoded photo, and an editor for each of the models that it was last used with."""

    def __init__(self, content: bytes, name: str, registry: Registry, workers: Workers) -> None:
        with open_image(content, name) as image:
            if (pixel_count := image.width * image.height) > MAX_PIXELS:
                raise InvalidInputError(
                    f"a photo must have at most {MAX_PIXELS / 1e6:g} megapixels, "
                    f"got {pixel_count / 1e6:.1f}"
                )
        self.name = name
        self.byte_count = len(content)
        self.photo = Photo.decode(content, name)
        self._registry = registry
        self._workers = workers
        self._editors: OrderedDict[str, PhotoEditor] = OrderedDict()
        self._lock = threading.Lock()

    def get_editor(self, model_name: str) -> PhotoEditor:
        """Return the editor for a model. Creating it detects the faces, and requires one."""
        with self._lock:
            if model_name not in self._editors:
                model = self._registry.load_model(model_name).base
                session = EditSession(self.photo, model=model, device=self._registry.device)
                if not session.faces:
                    raise InvalidInputError(f"no face was found in {self.name}")
                self._editors[model_name] = PhotoEditor(session, self._workers)
            self._editors.move_to_end(model_name)
            if len(self._editors) > MAX_EDITORS_PER_PHOTO:
                self._editors.popitem(last=False)[1].cancel_fits()
            return self._editors[model_name]

    def cancel_fits(self) -> None:
        for editor in list(self._editors.values()):
            editor.cancel_fits()


class UploadStore:
    """The MAX_PHOTOS most recently used uploads, each under a random key that its page chose."""

    def __init__(self) -> None:
        self._uploads: OrderedDict[str, Upload] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, key: str, upload: Upload) -> None:
        with self._lock:
            self._uploads.setdefault(key, upload)
            if len(self._uploads) > MAX_PHOTOS:
                self._uploads.popitem(last=False)[1].cancel_fits()

    def get(self, key: str) -> Upload:
        """Raises status 404 for an unknown key, upon which the page uploads the photo again."""
        with self._lock:
            if key not in self._uploads:
                raise HTTPException(HTTPStatus.NOT_FOUND, "the studio no longer holds this photo")
            self._uploads.move_to_end(key)
            return self._uploads[key]

    def remove(self, key: str) -> None:
        with self._lock:
            if upload := self._uploads.pop(key, None):
                upload.cancel_fits()
