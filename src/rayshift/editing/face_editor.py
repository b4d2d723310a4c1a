"""Rotation of one head in one photo: the warp, then the generator's content, then the gaze."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayshift.editing.eye_warp import is_eye_editable, shift_iris
from rayshift.editing.face_inversion import render_turned_view
from rayshift.editing.gaze import FaceGaze
from rayshift.editing.generator_view import (
    PlacedImage,
    blend_uncovered_regions,
    blend_whole_view,
    get_resolution_share,
    get_turn_share,
)
from rayshift.editing.inversion import get_inversion_resolution
from rayshift.editing.subject import InversionResult
from rayshift.editing.turn import FORCE_HINT, FaceTurn, Rotation, TurnRange, TurnRefusedError
from rayshift.editing.warp.checks import find_largest_turn, find_reliable_range, find_turn_problem
from rayshift.editing.warp.field import Warp, compute_warp
from rayshift.editing.warp.head import Head
from rayshift.editing.warp.layers import make_canvas_points
from rayshift.editing.warp.raster import Array, sample_map
from rayshift.editing.warp.renderer import HeadLayer, HeadRenderer
from rayshift.perception.eyes import Eye, detect_eyes

Method = Literal["auto", "warp", "generator"]

MAX_CACHED_RENDERERS = 4  # one for each size of the photo
MAX_CACHED_WARPS = 4
IRIS_WIDTH_FACTORS = (0.6, 1.25)  # limits of the correction of an iris's width
MAX_GAZE_SHORTFALL = 10.0  # degrees between a requested gaze and the nearest possible one


class MaskPatch(NamedTuple):
    """Masks over a part of the photo, float32 [h, w] in [0, 1]."""

    window: tuple[slice, slice]  # rows and columns
    changed: Array  # where it is 0, no pixel changed
    guessed: Array  # 1 where the photo lacked the pixels that the result shows


@dataclass(frozen=True, eq=False)
class SourceImages:
    """A photo at one size, [H, W, 3 or 4] as uint8 or uint16, and its clean plate if any."""

    photo: Tensor
    plate: Tensor | None = None


@dataclass(frozen=True)
class RenderSettings:
    """How a turn is rendered."""

    method: Method = "auto"
    is_preview: bool = False  # whether the warp is computed on a coarse grid
    fraction: float = 1.0  # of the turn and of the change of gaze, for an animation


@dataclass
class FaceEdit:
    """The result of turning one head."""

    image: Tensor
    patches: list[MaskPatch] = field(default_factory=list)
    guessed_fraction: float = 0.0  # of the head's area
    generator_share: float = 0.0  # weight of the generator in the guessed regions


class FaceEditor:
    """Holds the data that all turns of one head share.

    Args:
        head: The fitted head.
        pixels: Its photo [3, H, W], uint8.
        device: Device that runs the perception networks.
    """

    def __init__(self, head: Head, pixels: Tensor, device: str) -> None:
        self.head, self._pixels, self._device = head, pixels, device
        self._renderers: dict[SourceImages, HeadRenderer] = {}
        self._compute_warp = lru_cache(MAX_CACHED_WARPS)(partial(compute_warp, head))

    @cached_property
    def reliable_range(self) -> TurnRange:
        return TurnRange(*find_reliable_range(self.head))

    @cached_property
    def gaze(self) -> FaceGaze | None:
        """The eyes, or None if they are closed or hidden."""
        return FaceGaze.measure(self._pixels, self.head.face, self._device)

    def check_turn(self, turn: FaceTurn) -> None:
        """Raise `TurnRefusedError` if the result of `turn` would look wrong."""
        if problem := find_turn_problem(self.head, turn.rotation):
            largest = Rotation(*find_largest_turn(self.head, turn.rotation)).describe()
            advice = f"a turn by {largest} would work" if largest else "no such turn would work"
            raise TurnRefusedError(f"{problem}; {advice}{FORCE_HINT}")
        if not turn.redirects_gaze:
            return
        if self.gaze is None:
            raise TurnRefusedError(
                f"the eyes are closed, hidden or too small, so the gaze cannot be set{FORCE_HINT}"
            )
        face = self._compute_warp(*turn.rotation, True).face
        shortfall = self.gaze.compute_iris_motion(face.rotation, turn.gaze).shortfall
        if shortfall > MAX_GAZE_SHORTFALL:
            raise TurnRefusedError(
                f"the gaze is {shortfall:.0f}° farther from the head's direction than eyes can "
                f"turn{FORCE_HINT}"
            )

    def needs_generator(self, rotation: Rotation) -> bool:
        """Return whether `rotation` uncovers enough of the head for a generator to draw."""
        return any(rotation) and get_turn_share(self._compute_warp(*rotation, True)) > 0

    @torch.no_grad()
    def apply_turn(
        self,
        source: SourceImages,
        base: Tensor,
        turn: FaceTurn,
        inversion: InversionResult | None,
        settings: RenderSettings,
    ) -> FaceEdit:
        """Turn the head in a copy of `base`.

        Args:
            source: The photo, at full or reduced size.
            base: The same, with any other heads already turned.
            turn: The rotation and the gaze.
            inversion: The generator's fit. None only warps.
            settings: The method and its precision.
        """
        rotation = turn.rotation.scale(settings.fraction)
        warp = self._compute_warp(*rotation, settings.is_preview) if any(rotation) else None
        if warp is None:
            edit = FaceEdit(base.clone())
        else:
            layer = self._get_renderer(source).render(warp, base)
            left, top, right, bottom = layer.bounds
            patch = MaskPatch(np.s_[top:bottom, left:right], layer.changed, layer.guessed)
            edit = FaceEdit(layer.image, [patch])
            if not settings.is_preview:
                edit.guessed_fraction = warp.guessed_fraction
            if inversion is not None:
                edit.generator_share = self._blend_generator(layer, warp, inversion, settings)
        if turn.gaze != "head" and self.gaze is not None:
            is_redrawn = settings.method == "generator" and edit.generator_share > 0
            fraction = settings.fraction if turn.redirects_gaze else 1.0
            self._redirect_gaze(edit, warp, turn, fraction, is_redrawn)
        return edit

    def _blend_generator(
        self, layer: HeadLayer, warp: Warp, inversion: InversionResult, settings: RenderSettings
    ) -> float:
        if settings.method == "generator":
            blend_whole_view(layer, warp, render_turned_view(inversion, warp), self._device)
            return 1.0
        share = get_resolution_share(get_inversion_resolution(inversion.model))
        if settings.method == "warp" or (share := share * get_turn_share(warp)) == 0:
            return 0.0
        assert inversion.crop_box is not None
        source_view = PlacedImage(inversion.reconstruction, inversion.crop_box)
        views = (source_view, render_turned_view(inversion, warp))
        return blend_uncovered_regions(layer, warp, views, share, self._device)

    def _redirect_gaze(
        self, edit: FaceEdit, warp: Warp | None, turn: FaceTurn, fraction: float, is_redrawn: bool
    ) -> None:
        assert self.gaze is not None
        face = self.head.face if warp is None else warp.face
        image = edit.image.numpy()
        scale = image.shape[1] / self.head.image_size[0]
        motion = self.gaze.compute_iris_motion(face.rotation, turn.gaze)
        eyes = [self._move_eye(eye, warp, scale) for eye in self.gaze.eyes]
        widths = [
            scale * motion.foreshortening * eye.iris_radius / moved.iris_radius
            for eye, moved in zip(self.gaze.eyes, eyes, strict=True)
        ]
        if is_redrawn:  # the generator's eyes are near the warp's, but not at the same pixels
            pixels = torch.from_numpy((image[..., :3] >> 8 * (image.itemsize - 1)).astype(np.uint8))
            eyes = detect_eyes(pixels.permute(2, 0, 1), face.resize_image(scale), self._device)
            widths = [1.0] * len(eyes)
        for eye, width in zip(eyes, np.clip(widths, *IRIS_WIDTH_FACTORS), strict=True):
            if not is_eye_editable(eye):
                continue
            shift = scale * fraction * motion.shift.numpy()
            window, values, is_moved = shift_iris(image, eye, shift, 1 + fraction * (width - 1))
            if not is_moved.any():
                continue
            is_moved &= ~self._find_still_pixels(window, scale)
            image[window][is_moved] = values[is_moved]
            changed = is_moved.astype(np.float32)
            edit.patches.append(MaskPatch(window, changed, np.zeros_like(changed)))

    def _find_still_pixels(self, window: tuple[slice, slice], scale: float) -> Array:
        """Return where a hand, the keep mask or another head covers `window` of the image."""
        (rows, columns), obstacles = window, self.head.obstacles
        canvas_to_image = self.head.canvas_to_photo * scale - [[0, 0, 0.5], [0, 0, 0.5]]
        bounds = (columns.start, rows.start, columns.stop, rows.stop)
        points = make_canvas_points(canvas_to_image, bounds)
        return sample_map(np.maximum(obstacles.occluders, obstacles.protected), points) > 0.5

    @staticmethod
    def _move_eye(eye: Eye, warp: Warp | None, scale: float) -> Eye:
        if warp is not None:
            eye = eye.map_points(lambda xy: torch.from_numpy(warp.transform_points(xy.numpy())))
        return eye.map_points(lambda xy: scale * xy)

    def _get_renderer(self, source: SourceImages) -> HeadRenderer:
        if (renderer := self._renderers.get(source)) is None:
            renderer = HeadRenderer(self.head, source.photo, source.plate)
            recent = list(self._renderers.items())[1 - MAX_CACHED_RENDERERS :]
            self._renderers = dict([*recent, (source, renderer)])
        return renderer
