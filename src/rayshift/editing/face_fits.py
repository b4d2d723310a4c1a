"""The inversions of the faces in one photo."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from itertools import batched

from rayshift.config.inversion import InversionConfig, Quality
from rayshift.core import Generator
from rayshift.editing.face_inversion import get_face_batch_size, invert_faces
from rayshift.editing.inversion import track_inversion_progress
from rayshift.editing.photo_editor import PhotoEditor
from rayshift.editing.subject import InversionResult

type ProgressCallback = Callable[[float], None]

UNTUNED_CONFIG = InversionConfig(pivot_steps=8, tuning_steps=0)


class FaceFits:
    """Fits each face once. It is thread-safe, and only `fit_faces` waits for a running fit.

    Args:
        quality: "paper" fits with PTI's published schedule.
        config: Settings of the fit.
    """

    def __init__(self, quality: Quality, config: InversionConfig) -> None:
        self.inversions: dict[int, InversionResult] = {}
        self._quality: Quality = quality
        self._config = config
        self._untuned_indices: set[int] = set()
        self._lock = threading.Lock()

    def fit_faces(
        self,
        generator: Generator,
        editor: PhotoEditor,
        indices: Sequence[int],
        needs_likeness: bool,
        on_progress: ProgressCallback | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        """Fit `generator` to those of the faces `indices` that have no sufficient fit yet.

        Args:
            generator: The base model.
            editor: The photo.
            indices: Valid face indices.
            needs_likeness: Whether the generator must draw the whole face. If it only supplies
                uncovered regions, the default settings skip the fine-tuning on a CPU, where that
                takes most of the time.
            on_progress: Receives the completed fraction.
            cancel: Raises `CancelledError` within one step after it is set.
        """
        is_default = self._quality == "fast" and self._config == InversionConfig()
        skips_tuning = is_default and not needs_likeness and generator.device.type == "cpu"
        config = UNTUNED_CONFIG if skips_tuning else self._config

        def report_progress(num_done: int, batch_size: int, batch_fraction: float) -> None:
            if cancel is not None and cancel.is_set():
                raise CancelledError
            if on_progress is not None:
                on_progress((num_done + batch_size * batch_fraction) / len(pending))

        with self._lock:
            sufficient = self.inversions.keys() - (self._untuned_indices if needs_likeness else ())
            pending = [index for index in indices if index not in sufficient]
            max_batch_size = get_face_batch_size(generator, self._quality)
            for batch in batched(pending, max_batch_size, strict=False):
                callback = partial(report_progress, pending.index(batch[0]), len(batch))
                callback(0.0)
                heads = [editor.get_face_editor(index).head for index in batch]
                is_observed = on_progress is not None or cancel is not None
                with track_inversion_progress(callback if is_observed else None, not skips_tuning):
                    results = invert_faces(
                        generator, editor.photo_faces.pixels, heads, self._quality, config
                    )
                self.inversions = self.inversions | dict(zip(batch, results, strict=True))
                self._untuned_indices -= set(batch)
                self._untuned_indices |= set(batch if skips_tuning else ())
        if on_progress is not None:
            on_progress(1.0)
