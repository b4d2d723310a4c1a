"""Tells skin, hair and clothes apart by the colors that the head itself has."""

from dataclasses import dataclass

import numpy as np

from rayshift.editing.warp.color_model import estimate_density, quantize_colors
from rayshift.editing.warp.raster import Array, blur_map, make_canvas_grid, smoothstep

LIKELIHOOD_RAMP = (0.008, 0.05)  # relative to a typical color of the sample
SHADOW_GAINS = (1.0, 0.65, 0.4)  # the neck has the face's colors, in the shade of the chin
MOUTH_INDEX, NOSE_INDEX, BROW_INDEX = 13, 1, 9  # in the face mesh
EAR_REACH = 2.8  # cm from the face oval
MIN_OCCLUDER_DENSITY = 0.7  # of pixels without the skin's colors; stubble has less
MAX_OCCLUDER_WIDTH = 4.0  # cm
MAX_OCCLUDER_RED_BLUE_RATIO = 0.4  # fraction of the skin's log ratio of red to blue


@dataclass(frozen=True)
class Materials:
    """Maps in [0, 1] of the pixels within the matte."""

    skin: Array  # with the face's colors, which include those of a beard
    clothes: Array  # below the mouth, with the colors of neither skin nor hair
    chin_occluder: Array  # an object in front of the chin, such as a microphone
    foreign: Array  # beside the head and beyond the ears, without the hair's colors


def classify_materials(
    image: Array, matte: Array, face_distance: Array, is_skin: Array, mesh: Array
) -> Materials:
    """Classify the person's pixels.

    Args:
        image: Map of the colors.
        matte: Map of the person's alpha, of the same resolution.
        face_distance: Map of the signed distance to the face oval.
        is_skin: Boolean map of the face without its eyes, nose and mouth.
        mesh: The face mesh [468, 2] in canvas coordinates.
    """
    x, y = np.moveaxis(make_canvas_grid(len(image)), -1, 0)
    bins, is_person = quantize_colors(image), smoothstep(matte, 0.5, 0.9)

    def compute_similarity(sample: Array) -> Array:
        if not len(sample):
            return np.zeros_like(x)
        density = estimate_density(sample)
        return smoothstep(density[bins] / np.median(density[sample]), *LIKELIHOOD_RAMP)

    def remove_specks(mask: Array) -> Array:
        return smoothstep(blur_map(mask * is_person, 0.3), 0.4, 0.8)

    skin = compute_similarity(
        np.concatenate([quantize_colors(gain * image[is_skin]) for gain in SHADOW_GAINS])
    )
    is_hair = (blur_map(matte, 0.4) > 0.98) & (face_distance > 0.3) & (face_distance < 5)
    is_crown = (y < mesh[BROW_INDEX, 1] - 2) & (np.abs(x) < 7) & (face_distance > 2.5)
    hair = compute_similarity(bins[is_hair & is_crown])
    foreign = remove_specks(1 - hair) * smoothstep(face_distance, EAR_REACH, EAR_REACH + 1)
    foreign *= smoothstep(y - mesh[BROW_INDEX, 1], -4, -1)
    # Hair can lie below the mouth only on a side where it also lies beside the nose.
    long_hair = compute_similarity(bins[is_hair & (y < mesh[BROW_INDEX, 1] + 4)])
    is_beside_nose = (np.abs(y - mesh[NOSE_INDEX, 1] - 1) < 1) & (np.abs(face_distance - 2) < 1)
    for is_side in (x < mesh[MOUTH_INDEX, 0], x >= mesh[MOUTH_INDEX, 0]):
        probe = is_side & is_beside_nose
        if not probe.any() or matte[probe].mean() < 0.5:
            long_hair[is_side] = 0
    clothes = remove_specks(1 - np.maximum(skin, long_hair)) * smoothstep(face_distance, 0.2, 0.9)
    clothes *= smoothstep(y - mesh[MOUTH_INDEX, 1], -1, 1)
    # The sample omits the chin, where an object would add its own colors to those of the skin.
    is_chin = is_skin & (y > mesh[MOUTH_INDEX, 1] + 0.5)
    upper_face = image[is_skin & ~is_chin]
    upper_skin = compute_similarity(
        np.concatenate([quantize_colors(gain * upper_face) for gain in SHADOW_GAINS])
    )
    is_solid = blur_map(is_chin * (1 - upper_skin), 0.4) > MIN_OCCLUDER_DENSITY
    is_seed = is_solid & (face_distance < -0.8)
    chin_occluder = np.zeros_like(skin)
    if is_seed.any() and len(upper_face):
        object_ratio, skin_ratio = map(_measure_red_blue_ratio, (image[is_seed], upper_face))
        if object_ratio < MAX_OCCLUDER_RED_BLUE_RATIO * skin_ratio:  # a shadow keeps the skin's hue
            chin_occluder = _extend_chin_occluder(is_seed, upper_skin)
    return Materials(skin * is_person, clothes, chin_occluder, foreign)


def _measure_red_blue_ratio(colors: Array) -> float:
    """Return the log ratio of red to blue in the mean of `colors` [N, 3]."""
    red, _, blue = colors.mean(0) + 0.01
    return float(np.log(red / blue))


def _extend_chin_occluder(is_seed: Array, skin: Array) -> Array:
    """Return the map of the object that covers `is_seed` and continues below it, or zeros.

    A beard is wider than such an object, and a goatee or a shadow has skin below it.
    """
    x, y = np.moveaxis(make_canvas_grid(len(skin)), -1, 0)
    if np.ptp(x[is_seed]) > MAX_OCCLUDER_WIDTH:
        return np.zeros_like(skin)
    lateral_distance, depth = np.abs(x - x[is_seed].mean()), y - y[is_seed].min()
    if skin[(lateral_distance < 0.7) & (depth > 0) & (depth < 4)].mean() > 0.5:
        return np.zeros_like(skin)
    radius = np.ptp(x[is_seed]) / 2 + 1
    is_column = smoothstep(lateral_distance, radius + 0.4, radius)
    occluder: Array = is_column * smoothstep(depth, -1, -0.5) * smoothstep(depth, 7, 5)
    return occluder.astype(np.float32)
