"""Rotation of all heads in one photo."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from rayshift.editing.face_editor import (
    FaceEdit,
    FaceEditor,
    MaskPatch,
    RenderSettings,
    SourceImages,
)
from rayshift.editing.photo_faces import PhotoFaces
from rayshift.editing.subject import InversionResult
from rayshift.editing.turn import FaceTurn
from rayshift.editing.warp.head import fit_head
from rayshift.editing.warp.raster import Array
from rayshift.media.photo import Photo

MASK_EPSILON = 1e-3  # of 255; a smaller weight cannot change a 16-bit pixel


@dataclass(frozen=True, eq=False)
class PhotoEdit:
    """A photo before and after its heads were turned. The mappings are by face index."""

    original: Photo
    edited: Photo
    patches: list[MaskPatch]
    guessed_fractions: dict[int, float]
    generator_shares: dict[int, float]

    def compute_mask(self, name: Literal["changed", "guessed"]) -> Array:
        """Return a mask of `MaskPatch` over the whole photo, uint8 [H, W]."""
        mask = np.zeros(self.edited.rgb.shape[:2], np.uint8)
        for patch in self.patches:
            values = np.ceil(255 * getattr(patch, name).clip(0, 1) - MASK_EPSILON).astype(np.uint8)
            mask[patch.window] = np.maximum(mask[patch.window], values)
        return mask


def prepare_source_images(photo: Photo, plate: Photo | None) -> SourceImages:
    """Merge a photo's channels. What its transparency hides is erased, or a warp could show it."""
    image = photo.rgb
    if photo.alpha is not None:
        alpha = photo.alpha.numpy()
        colors = np.where(alpha > 0, image.numpy(), np.iinfo(alpha.dtype).max)
        image = torch.from_numpy(np.concatenate([colors, alpha], axis=2))
    return SourceImages(image, None if plate is None else plate.rgb)


class PhotoEditor:
    """Fits each head on first use, and applies turns. It is thread-safe.

    Args:
        photo_faces: The photo and its faces.
        keep_mask: uint8 [1, h, w] at any scale of the photo, white where nothing moves.
        detects_hands: Whether hands stay still too.
    """

    def __init__(
        self, photo_faces: PhotoFaces, keep_mask: Tensor | None, detects_hands: bool
    ) -> None:
        self.photo_faces = photo_faces
        self._keep_mask, self._detects_hands = keep_mask, detects_hands
        self._face_editors: dict[int, FaceEditor] = {}
        self._locks = [threading.Lock() for _ in photo_faces.faces]
        self._preview_cache: tuple[object, list[FaceEdit]] = (None, [])

    def get_face_editor(self, index: int) -> FaceEditor:
        with self._locks[index]:
            if index not in self._face_editors:
                pixels, device = self.photo_faces.pixels, self.photo_faces.device
                other_faces = list(self.photo_faces.faces)
                face = other_faces.pop(index)
                head = fit_head(
                    pixels, face, other_faces, self._keep_mask, self._detects_hands, device
                )
                self._face_editors[index] = FaceEditor(head, pixels, device)
            return self._face_editors[index]

    def apply_turns(
        self,
        photo: Photo,
        source: SourceImages,
        turns: Mapping[int, FaceTurn],
        inversions: Mapping[int, InversionResult],
        settings: RenderSettings,
    ) -> PhotoEdit:
        """Turn the heads in a copy of `photo`.

        Args:
            photo: The photo, at full or reduced size.
            source: Its `prepare_source_images`.
            turns: The turns, by face index.
            inversions: The fits, by face index. A face that has none is only warped.
            settings: The method and its precision.
        """
        active = [item for item in turns.items() if item[1].has_effect]
        # While one head is dragged, those before it in `turns` are rendered only once.
        key, (cached_key, cached_edits) = (source, settings, active[:-1]), self._preview_cache
        edits = list(cached_edits) if key == cached_key else []
        for index, turn in active[len(edits) :]:
            base = edits[-1].image if edits else source.photo
            editor = self.get_face_editor(index)
            edit = editor.apply_turn(source, base, turn, inversions.get(index), settings)
            edits = [*(replace(earlier, image=base) for earlier in edits), edit]  # frees images
        if settings.is_preview:
            self._preview_cache = (key, edits[:-1])
        image = edits[-1].image if edits else source.photo
        alpha = None if photo.alpha is None else image[..., 3:]
        by_index = {index: edit for (index, _), edit in zip(active, edits, strict=True)}
        return PhotoEdit(
            original=photo,
            edited=replace(photo, rgb=image[..., :3], alpha=alpha),
            patches=[patch for edit in edits for patch in edit.patches],
            guessed_fractions={index: edit.guessed_fraction for index, edit in by_index.items()},
            generator_shares={index: edit.generator_share for index, edit in by_index.items()},
        )
