"""Separates a person from the background."""

import cv2
import numpy as np
import torch

from rayshift.editing.warp.color_model import estimate_density, quantize_colors
from rayshift.editing.warp.raster import (
    IMAGE_RESOLUTION,
    Array,
    blur_map,
    compute_distance,
    compute_signed_distance,
    inpaint_smooth,
    lerp,
    make_canvas_grid,
    resize_map,
    smoothstep,
)
from rayshift.perception.tflite import load_tflite_model

NETWORK_RESOLUTION = 256
CLOSE_UP_MARGIN = IMAGE_RESOLUTION // 8
UNCERTAIN_WIDTH = 0.9  # cm on each side of the network's outline
MIN_DENSITY = 3e-6  # of a histogram bin; bounds the evidence of a rare color
COLOR_NOISE = 0.02  # of values in [0, 1]


def segment_person(image: Array, device: str = "cpu") -> Array:
    """Return the network's probability of a person for the canvas `image`, at its resolution.

    The network is small, so it is averaged over two zooms and their mirror images.
    """
    inner = slice(CLOSE_UP_MARGIN, -CLOSE_UP_MARGIN)
    views = np.stack(
        [resize_map(view, NETWORK_RESOLUTION) for view in (image, image[inner, inner])]
    )
    batch = torch.from_numpy(views).permute(0, 3, 1, 2)
    with torch.no_grad():
        masks = load_tflite_model("person_mask", device)(torch.cat([batch, batch.flip(3)]))[0]
    wide, close_up = ((masks[:2] + masks[2:].flip(3)) / 2)[:, 0].numpy()
    probability = resize_map(wide, IMAGE_RESOLUTION)
    close_up = resize_map(close_up, IMAGE_RESOLUTION - 2 * CLOSE_UP_MARGIN)
    probability[inner, inner] = (probability[inner, inner] + close_up) / 2
    return probability


def refine_matte(image: Array, probability: Array, certain: Array) -> Array:
    """Return an alpha matte that follows the edges of `image`.

    Near the network's outline, each pixel is classified by its distance to the local colors of
    the person and of the background. Where those are alike, the network decides.

    Args:
        image: Canvas colors [R, R, 3] in [0, 1].
        probability: Result of `segment_person`.
        certain: Boolean map of the pixels that are known to be the person's, such as the face.
    """
    prior = np.maximum(smoothstep(probability, 0.15, 0.75), blur_map(certain, 0.15))
    prior = _apply_color_evidence(image, prior, certain)
    _, labels = cv2.connectedComponents((prior > 0.5).astype(np.uint8))
    is_person = np.isin(labels, labels[certain]) & (labels > 0)
    prior *= smoothstep(compute_distance(is_person), 1.5, 0.5)
    matte = prior
    for width in (UNCERTAIN_WIDTH, UNCERTAIN_WIDTH / 2):
        distance = compute_signed_distance(matte > 0.5)
        foreground, foreground_variance = _estimate_local_colors(image, distance < -width / 2)
        background, background_variance = _estimate_local_colors(image, distance > width)
        difference = foreground - background
        separation = _sum_channels(difference**2) + COLOR_NOISE**2
        projection = _sum_channels((image - background) * difference) / separation
        confidence = smoothstep(separation / (foreground_variance + background_variance), 1, 5)
        confidence *= smoothstep(np.abs(distance), 2 * width + 0.3, width)
        matte = lerp(matte, smoothstep(projection, 0.05, 0.75), confidence)
        matte = np.maximum(matte, certain)
    return smoothstep(apply_guided_filter(matte, image), 0.03, 0.9)


def apply_guided_filter(values: Array, image: Array, radius: int = 3) -> Array:
    """Fit `values` [R, R] locally by each channel of `image` (He et al. 2010), and average."""
    window = (2 * radius + 1, 2 * radius + 1)
    mean_color, mean_value = cv2.blur(image, window), cv2.blur(values, window)
    covariance = cv2.blur(image * values[..., None], window) - mean_color * mean_value[..., None]
    variance = _sum_channels(cv2.blur(image * image, window) - mean_color**2) + COLOR_NOISE**2
    slopes = covariance / variance[..., None]
    offsets = mean_value - _sum_channels(slopes * mean_color)
    return _sum_channels(cv2.blur(slopes, window) * image) + cv2.blur(offsets, window)


def _apply_color_evidence(image: Array, prior: Array, certain: Array) -> Array:
    """Correct `prior` around the head where a color occurs on only one side of its outline."""
    bins, distance = quantize_colors(image), compute_signed_distance(prior > 0.5)
    face_distance = compute_distance(certain)
    is_near = face_distance < 12
    is_head = (distance < -0.7) & (
        face_distance < 4 + 6 * (make_canvas_grid(len(image))[..., 1] < 0)
    )
    person = estimate_density(bins[is_head])
    background = estimate_density(bins[(distance > 0.7) & (distance < 5) & is_near])
    evidence = blur_map(np.log((person + MIN_DENSITY) / (background + MIN_DENSITY))[bins], 0.1)
    logits = 5 * (prior - 0.5) - 1.2 * distance.clip(-4, 4) + evidence.clip(-5, 3)
    corrected = np.maximum(smoothstep(logits, -2, 2), certain)
    return lerp(prior, corrected, smoothstep(face_distance, 12, 8))


def _estimate_local_colors(image: Array, mask: Array) -> tuple[Array, Array]:
    """Return the mean color and the total variance of the nearest pixels of `mask`."""
    moments = resize_map(np.dstack([image, _sum_channels(image**2)]), len(image) // 4)
    moments = blur_map(inpaint_smooth(moments, resize_map(mask, len(moments)) > 0.9), 0.4)
    moments = resize_map(moments, len(image))
    mean = moments[..., :3]
    return mean, np.maximum(moments[..., 3] - _sum_channels(mean**2), 0) + COLOR_NOISE**2


def _sum_channels(image: Array) -> Array:
    total: Array = image[..., 0] + image[..., 1] + image[..., 2]
    return total
