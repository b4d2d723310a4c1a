"""Requests to rotate a head, and their limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from rayshift.core.rig import AngleAxis, Rig
from rayshift.errors import InvalidInputError, NotApplicableError

GazeMode = Literal["keep", "camera", "head"]
type Gaze = GazeMode | tuple[float, float]

FORCE_HINT = "; --force turns it anyway"
MAX_GAZE_ANGLE = 90.0


class TurnRefusedError(NotApplicableError):
    """A turn cannot be done well, and `force` was not given."""

    @property
    def reason(self) -> str:
        """The message without its hint about the command line."""
        return str(self).removesuffix(FORCE_HINT)


class Rotation(NamedTuple):
    """A change of a head's angles, in degrees."""

    yaw: float
    pitch: float
    roll: float = 0.0

    def scale(self, fraction: float) -> Rotation:
        return Rotation(*(fraction * angle for angle in self))

    def describe(self) -> str:
        """Return text such as "yaw 15°, roll -3°", which omits the angles that are 0."""
        angles = zip(self._fields, self, strict=True)
        return ", ".join(f"{axis} {angle:.0f}°" for axis, angle in angles if angle)


class FaceTurn(NamedTuple):
    """A `Turn` that has been resolved for one face."""

    rotation: Rotation
    gaze: Gaze = "keep"

    @property
    def redirects_gaze(self) -> bool:
        """Whether the eyes were given a target of their own."""
        return self.gaze not in ("keep", "head")

    @property
    def has_effect(self) -> bool:
        """Whether the turn can change any pixel."""
        return any(self.rotation) or self.redirects_gaze


@dataclass(frozen=True)
class TurnRange:
    """The (low, high) limits of a relative turn about one axis, in degrees. Each includes 0."""

    yaw: tuple[float, float]
    pitch: tuple[float, float]
    roll: tuple[float, float]


@dataclass(frozen=True)
class Turn:
    """A rotation of one head, and where its eyes look afterward.

    Attributes:
        yaw: Degrees; positive moves the nose to the image's left. None leaves the yaw unchanged.
        pitch: Degrees; positive lowers the nose. None leaves the pitch unchanged.
        face: Index of the face from the left, "all", or None for the largest.
        absolute: Whether the angles are the final pose, instead of changes to the present one.
        roll: Degrees; positive leans the head counterclockwise. None leaves the roll unchanged.
        gaze: "keep" holds the eyes on what they looked at, "camera" turns them to the lens, and
            "head" lets them turn with the head. A (yaw, pitch) pair is a direction in degrees
            from the lens, with the signs of the head's angles.
    """

    yaw: float | None = None
    pitch: float | None = None
    face: int | Literal["all"] | None = None
    absolute: bool = False
    roll: float | None = None
    gaze: Gaze = "keep"

    def __post_init__(self) -> None:
        for axis in Rotation._fields:
            angle = getattr(self, axis)
            if angle is not None and not _is_finite_number(angle):
                raise InvalidInputError(f"{axis} must be a finite number, got {angle!r}")
        if not _is_valid_gaze(self.gaze):
            raise InvalidInputError(
                f"gaze must be one of {get_args(GazeMode)}, or a yaw and a pitch within "
                f"±{MAX_GAZE_ANGLE:.0f}°, got {self.gaze!r}"
            )

    def resolve_deltas(self, yaw: float, pitch: float, roll: float = 0.0) -> Rotation:
        """Return the rotation of a head that now has the given angles, in degrees."""

        def resolve_delta(requested: float | None, current: float) -> float:
            if requested is None:
                return 0.0
            return float(requested) - current if self.absolute else float(requested)

        return Rotation(
            resolve_delta(self.yaw, yaw),
            resolve_delta(self.pitch, pitch),
            resolve_delta(self.roll, roll),
        )


type Turns = Turn | Sequence[Turn]


def list_turns(turns: Turns) -> list[Turn]:
    """Return one turn or a sequence of turns as a list."""
    items = list(turns) if isinstance(turns, Sequence) else [turns]
    if not all(isinstance(item, Turn) for item in items):
        raise InvalidInputError(f"turns must be a Turn or a sequence of them, got {turns!r}")
    return items


def check_trained_range(rig: Rig, yaw: float, pitch: float, rotation: Rotation) -> None:
    """Refuse a `rotation` that ends outside both the rig's trained range and the present pose."""
    axes: tuple[AngleAxis, ...] = ("yaw", "pitch")
    deltas = (rotation.yaw, rotation.pitch)
    for axis, current, delta in zip(axes, (yaw, pitch), deltas, strict=True):
        if not rig.is_in_trained_range(axis, current + delta, current):
            low, high = rig.get_trained_range(axis)
            raise TurnRefusedError(
                f"the turn would take {axis} from {current:.0f}° to {current + delta:.0f}°, "
                f"outside the model's trained range of {low:.0f}° to {high:.0f}°{FORCE_HINT}"
            )


def _is_finite_number(value: Any) -> bool:
    return hasattr(value, "__float__") and math.isfinite(value)


def _is_valid_gaze(gaze: object) -> bool:
    if isinstance(gaze, tuple | list):
        return len(gaze) == 2 and all(
            _is_finite_number(angle) and abs(angle) <= MAX_GAZE_ANGLE for angle in gaze
        )
    return isinstance(gaze, str) and gaze in get_args(GazeMode)
