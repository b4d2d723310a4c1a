"""Color distributions, as smoothed histograms of log luminance and chroma."""

import numpy as np
from scipy import ndimage

from rayshift.editing.warp.raster import Array

BIN_COUNT = 40
BLACK_LEVEL = 0.08  # added before the logarithm, so that noise in shadows has little chroma
SMOOTHING = (2.2, 1.1, 1.1)  # bins; shading changes luminance most


def quantize_colors(colors: Array) -> Array:
    """Return the histogram bin [...] of `colors` [..., 3] in [0, 1]."""
    red, green, blue = np.moveaxis(np.log(colors.clip(0, 1) + BLACK_LEVEL), -1, 0)
    features = (0.97 + green / 2.6, 0.35 + (red - green) / 1.4, 0.35 + (green - blue) / 1.4)
    indices = [(feature * BIN_COUNT).astype(np.intp) for feature in features]
    return np.asarray(np.ravel_multi_index(indices, (BIN_COUNT,) * 3, mode="clip"))


def estimate_density(bins: Array) -> Array:
    """Return the probability of every bin, given the `bins` [N] of a sample. It is 0 if N is 0."""
    counts = np.bincount(bins, minlength=BIN_COUNT**3).astype(np.float32) / max(len(bins), 1)
    density: Array = ndimage.gaussian_filter(counts.reshape((BIN_COUNT,) * 3), SMOOTHING).ravel()
    return density
