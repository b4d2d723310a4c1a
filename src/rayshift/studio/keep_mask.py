"""Brush strokes, and their rasterization into a mask of what stays still."""

from collections.abc import Sequence
from typing import Annotated

from PIL import Image, ImageDraw
from pydantic import BaseModel, Field

MASK_RESOLUTION = 1024  # fixed, so that a stroke's cost does not grow with the photo
MAX_STROKE_RADIUS = 0.1

Fraction = Annotated[float, Field(ge=0, le=1)]


class Stroke(BaseModel):
    """A polyline with round caps and joins."""

    radius: float = Field(gt=0, le=MAX_STROKE_RADIUS)  # fraction of the photo's longer side
    erases: bool = False
    points: list[tuple[Fraction, Fraction]] = Field(min_length=1)  # fractions of (width, height)


def rasterize_strokes(strokes: Sequence[Stroke], size: tuple[int, int]) -> Image.Image:
    """Draw strokes in order.

    Args:
        strokes: The strokes.
        size: Width and height of the photo, which give the mask's aspect ratio.

    Returns:
        An "L" image whose longer side is MASK_RESOLUTION, 255 where paint remains.
    """
    width, height = (max(round(side * MASK_RESOLUTION / max(size)), 1) for side in size)
    mask = Image.new("L", (width, height))
    draw = ImageDraw.Draw(mask)
    for stroke in strokes:
        value = 0 if stroke.erases else 255
        radius = stroke.radius * MASK_RESOLUTION
        points = [(x * width, y * height) for x, y in stroke.points]
        draw.line(points, value, width=round(2 * radius))
        for point in points:
            draw.circle(point, radius, value)
    return mask
