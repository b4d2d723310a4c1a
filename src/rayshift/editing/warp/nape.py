"""The second layer of one turn: the back of the head and the neck, behind the approaching side.

Its outline is an arc between two points of the person's own outline, one above the ear and one on
the neck. It therefore joins the warped photo wherever the warp takes those points.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from rayshift.editing.warp.ears import Ear
from rayshift.editing.warp.field import Warp
from rayshift.editing.warp.raster import (
    Array,
    blur_map,
    inpaint_smooth,
    lerp,
    make_canvas_grid,
    sample_map,
    smoothstep,
    transform_coords,
)
from rayshift.editing.warp.second_layer import SecondLayer

APPEARANCE_ANGLES = (0.03, 0.2)  # radians of a turn over which the layer appears
NAPE, CHEEK = np.array([[5.6, -1.0, 0.0], [4.2, -0.3, 7.5]])  # in template coordinates
MAX_NECK_SLOPE = 0.15  # by which the neck widens upward
TEXTURE_RADIUS = 0.9  # cm of the cheek and of the hair, whose texture is repeated
JAW_SHADOW, OUTLINE_SHADOW = 0.16, 0.12  # fractions of light lost behind the jaw, and at the edge
WIDTH = 5.5  # cm inside the arc
OVERLAP = 1.2  # cm by which the layer continues down the neck, where it fades out
GAP_STRETCH = (1.7, 2.6)  # factors between which the layer replaces the neck's stretched pixels


@dataclass(frozen=True)
class Nape:
    """The layer in the result."""

    source: SecondLayer
    ear: Ear
    to_arc_coords: Array  # affine [2, 3], to the fraction along the chord and the cm outside it
    length: float  # of the chord, in cm
    bulge: float  # 1 if the arc follows the skull, and 0 if it only follows the neck
    progress: float  # from 0 to 1, as the layer slides out from behind the head
    cheek: Array  # [2]: its canvas coordinates in the photo
    neck_colors: Array  # map over the result
    visibility: Array  # map over the result: 0 near hands and other heads
    gap: Array  # map over the result: 1 where the warp tears the neck from the jaw

    def find_points(self, points: Array) -> Array:
        """Return the uint8 mask of the result's `points` [H, W, 2] that the layer may cover."""
        coords = transform_coords(points, self.to_arc_coords)
        return cv2.inRange(coords, (0, -WIDTH), (1 + (OVERLAP + WIDTH / 2) / self.length, 1))

    def sample(self, points: Array, sources: Array, softness: float) -> tuple[Array, Array, Array]:
        """Return the opacity, the smooth colors and the canvas coordinates of the grain.

        Args:
            points: Canvas coordinates [H, W, 2] in the result.
            sources: Those from which the warp takes them.
            softness: Half the width of the outline, in centimeters.
        """
        source, side = self.source, float(np.sign(self.ear.root[0]))
        fraction, distance = cv2.split(transform_coords(points, self.to_arc_coords))
        below = (fraction - 1) * self.length
        arc = 2 * self.bulge * fraction * (1 - fraction) * (1 - 1.5 * fraction)
        outside = distance - arc + 1.5 * (1 - self.progress) * smoothstep(below, 0, -4)
        cover = smoothstep(outside, softness, -softness) * smoothstep(distance, -WIDTH, 1 - WIDTH)
        cover *= np.maximum(1 - sample_map(source.opacity, sources), sample_map(self.gap, points))
        cover *= smoothstep(fraction, 0, 0.05) * smoothstep(
            below + distance / 2, OVERLAP, OVERLAP / 3
        )
        cover *= sample_map(self.visibility, points) * min(4 * self.progress, 1)
        start, end = self.ear.anchors.astype(np.float32)
        back = start + (1 - self.bulge * (1 - fraction))[..., None] * (end - start)
        back[..., 1] += (1 - self.bulge) * below
        back[..., 0] += side * distance
        is_neck = 1 - self.bulge * smoothstep(fraction, 0.65, 0.5)
        folded = np.abs(points % (4 * TEXTURE_RADIUS) - 2 * TEXTURE_RADIUS) - TEXTURE_RADIUS
        hair_coords = source.hair_points[int(side > 0)] + folded
        hair = sample_map(source.colors, back) + sample_map(source.texture, hair_coords)
        colors = lerp(hair, sample_map(self.neck_colors, points), is_neck)
        is_behind = smoothstep(sample_map(source.matte_distance, sources), -0.8, 0.3)
        shadow = JAW_SHADOW * is_behind + OUTLINE_SHADOW * is_neck * smoothstep(outside, -1.2, 0.2)
        colors *= (1 - shadow * smoothstep(below, 0.5, -4))[..., None]
        # The neck repeats the cheek's grain, because its own has the edges of a collar or beard.
        return cover, colors, np.where(is_neck[..., None] > 0.3, self.cheek + folded, hair_coords)


def compute_nape(warp: Warp, gain: Array | None) -> Nape | None:
    """Return the layer that `warp` uncovers, if any. `gain` is the map of its change of shading."""
    head, direction = warp.head, float(warp.motion.axes[0, 0])
    side = -1 if direction > 0 else 1
    ear, junction = head.ears[side > 0], head.neck_junctions[side > 0]
    progress = float(smoothstep(warp.motion.angle * abs(direction), *APPEARANCE_ANGLES))
    has_skull = ear.exposure >= 0.5 and ear.is_bare and ear.is_visible
    if progress == 0 or (junction is None and not has_skull):
        return None
    top, bottom = warp.move_points(ear.anchors)
    if junction is not None:
        below = np.array([0, OVERLAP])  # clear of the cut in the warp
        bottom = warp.move_points(junction.point[None] + below)[0] - below
    if not has_skull:
        top = warp.motion.move_points(head.shape.project_points(NAPE * (side, 1, 1))[None])[0, :2]
        top[0] = side * min(side * top[0], side * bottom[0] + MAX_NECK_SLOPE * (bottom - top)[1])
    length = float(np.linalg.norm(bottom - top))
    along = (bottom - top) / length
    axes = np.stack([along / length, side * np.array([along[1], -along[0]])])

    sources, obstacles = warp.source_map, head.obstacles
    gap = (
        np.zeros(sources.shape[:2], np.float32) if junction is None else _find_gap(warp, bottom[1])
    )
    colors = sample_map(head.image, sources)
    if gain is not None:
        colors *= sample_map(gain, sources)[..., None]
    # The neck supplies the colors rather than the jaw, which may have a beard.
    weight = head.behind_ears.source_weight * (0.05 + smoothstep(head.face_distance, 0.9, 1.5))
    weight = sample_map(weight.clip(max=1), sources) * (1 - gap)
    beside_neck = obstacles.occluders - obstacles.chin_occluder + obstacles.neighbors
    return Nape(
        source=head.behind_ears,
        ear=ear,
        to_arc_coords=np.column_stack([axes, -axes @ top]),
        length=length,
        bulge=float(has_skull),
        progress=progress,
        cheek=head.shape.project_points(CHEEK * (side, 1, 1))[:2].astype(np.float32),
        neck_colors=blur_map(inpaint_smooth(colors, weight), 0.3),
        visibility=sample_map(smoothstep(blur_map(beside_neck, 1.5), 0.1, 0.02), sources),
        gap=gap,
    )


def _find_gap(warp: Warp, junction_y: float) -> Array:
    """Return the map over the result of what the warp smears between the jaw and the still neck."""
    head, sources = warp.head, warp.source_map
    grid = make_canvas_grid(len(sources))
    face_distance, skin = (
        sample_map(values, sources) for values in (head.face_distance, head.skin)
    )
    is_stretched = smoothstep(sample_map(warp.stretch, sources), *GAP_STRETCH)
    gap = is_stretched * skin * smoothstep(face_distance, -0.1, 0.3)
    # The edge of a collar is dragged to where the jaw was.
    was_jaw = np.maximum(head.skin, smoothstep(head.face_distance, -0.3, -0.7))
    was_jaw = sample_map(was_jaw * smoothstep(head.face_distance, 2.4, 2.0), grid)
    gap += was_jaw * (1 - skin) * smoothstep(face_distance, -0.8, -0.4)
    gap *= smoothstep(grid[..., 1] - junction_y, -3, -2)
    return smoothstep(blur_map(gap, 0.15), 0, 0.6)
