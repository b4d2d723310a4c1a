import math

import numpy as np
from PIL import ImageColor

from rayshift.media import plot


def find_data_pixels(image):
    """Return the x and y coordinates of the pixels that have the color of the data."""
    y, x = (np.asarray(image) == ImageColor.getrgb(plot.DATA_COLOR)).all(2).nonzero()
    return x, y


def test_plot_curves_draws_each_curve_in_its_panel():
    curves = {
        "rising": [(0, 0), (1, math.nan), (2, 2)],
        "empty, with $invalid^$ TeX": [(0, math.inf)],
        "one point": [(1, 1)],
    }
    image = plot.plot_curves(curves, "kimg", num_columns=2)
    width, height = plot.CURVE_PANEL_SIZE
    assert image.size == (2 * width, 2 * height)
    x, y = find_data_pixels(image)
    assert set(zip(y // height, x // width, strict=True)) == {(0, 0), (1, 0)}
    assert np.corrcoef(x[y < height], y[y < height])[0, 1] < -0.99  # image y points down


def test_plot_curves_accepts_no_curves():
    assert plot.plot_curves({}, "kimg").size == plot.CURVE_PANEL_SIZE


def test_plot_scatter_does_not_join_points():
    image = plot.plot_scatter([(0, 0), (10, 5)], "cameras", "yaw", "pitch")
    x, _ = find_data_pixels(image)
    assert np.ptp(x) > image.width / 2
    assert len(set(x)) < 20
