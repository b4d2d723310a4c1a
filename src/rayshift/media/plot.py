"""Line and scatter plots, rendered to images.

Matplotlib is imported on first use, and only its object API is used: pyplot would select a GUI
backend and keep every figure in global state.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Points = Sequence[tuple[float, float]]

DPI = 100
CURVE_PANEL_SIZE = (380, 230)  # width and height, in pixels
SCATTER_SIZE = (720, 420)
# Space for the labels around each panel, in pixels. Matplotlib's automatic layout takes longer
# than the drawing itself, and training redraws its curves at every snapshot.
LEFT_MARGIN, RIGHT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN = 64, 16, 28, 42
TITLE_FONT_SIZE = 10
LABEL_FONT_SIZE = 8
PLAIN_NOTATION_EXPONENTS = (-3, 5)  # beyond these powers of ten, tick labels overflow the margin
DATA_COLOR = "#1c68bc"
GRID_COLOR = "#dededa"
BACKGROUND_COLOR = "#fafaf8"
MAX_OPAQUE_POINTS = 200  # more points are translucent, which shows their density
TRANSLUCENT_ALPHA = 0.3


def plot_curves(curves: Mapping[str, Points], x_label: str, num_columns: int = 3) -> Image.Image:
    """Plot each curve in its own panel of one figure.

    Args:
        curves: The (x, y) points of each curve, by panel title. Non-finite points are omitted.
        x_label: Label of every x axis.
        num_columns: Maximum number of panels per row.
    """
    figure, panels = _create_figure(len(curves), num_columns, CURVE_PANEL_SIZE)
    for axes, (title, points) in zip(panels, curves.items(), strict=True):
        x, y = _get_finite_coordinates(points)
        axes.plot(x, y, color=DATA_COLOR, marker="." if len(x) == 1 else "")
        _label_axes(axes, title, x_label)
    return _render_figure(figure)


def plot_scatter(points: Points, title: str, x_label: str, y_label: str) -> Image.Image:
    """Plot (x, y) `points` as dots. Non-finite points are omitted."""
    figure, (axes,) = _create_figure(1, 1, SCATTER_SIZE)
    x, y = _get_finite_coordinates(points)
    alpha = 1.0 if len(x) <= MAX_OPAQUE_POINTS else TRANSLUCENT_ALPHA
    axes.plot(x, y, ".", color=DATA_COLOR, alpha=alpha, markeredgewidth=0)
    _label_axes(axes, title, x_label, y_label)
    return _render_figure(figure)


def _create_figure(
    num_panels: int, max_columns: int, panel_size: tuple[int, int]
) -> tuple[Figure, list[Axes]]:
    from matplotlib.figure import Figure

    num_columns = max(min(num_panels, max_columns), 1)
    num_rows = max(math.ceil(num_panels / num_columns), 1)
    panel_width, panel_height = panel_size
    width, height = num_columns * panel_width, num_rows * panel_height
    figure = Figure(figsize=(width / DPI, height / DPI), dpi=DPI, facecolor=BACKGROUND_COLOR)
    panels = []
    for index in range(num_panels):
        row, column = divmod(index, num_columns)
        bounds = (
            (column * panel_width + LEFT_MARGIN) / width,
            (height - (row + 1) * panel_height + BOTTOM_MARGIN) / height,
            (panel_width - LEFT_MARGIN - RIGHT_MARGIN) / width,
            (panel_height - TOP_MARGIN - BOTTOM_MARGIN) / height,
        )
        panels.append(figure.add_axes(bounds))
    return figure, panels


def _get_finite_coordinates(points: Points) -> tuple[list[float], list[float]]:
    finite_points = [(x, y) for x, y in points if math.isfinite(x) and math.isfinite(y)]
    return [x for x, _ in finite_points], [y for _, y in finite_points]


def _label_axes(axes: Axes, title: str, x_label: str, y_label: str = "") -> None:
    # Without parse_math=False, text between dollar signs would be parsed as TeX. A fixed `y`
    # skips the search for a title position, which measures every tick label.
    axes.set_title(title, fontsize=TITLE_FONT_SIZE, y=1.0, parse_math=False)
    axes.set_xlabel(x_label, fontsize=LABEL_FONT_SIZE, parse_math=False)
    axes.set_ylabel(y_label, fontsize=LABEL_FONT_SIZE, parse_math=False)
    axes.tick_params(labelsize=LABEL_FONT_SIZE)
    axes.ticklabel_format(axis="y", scilimits=PLAIN_NOTATION_EXPONENTS)
    axes.locator_params(nbins=5)
    axes.grid(color=GRID_COLOR)


def _render_figure(figure: Figure) -> Image.Image:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
