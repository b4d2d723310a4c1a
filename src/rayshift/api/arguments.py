"""Validation of the arguments that callers pass in several forms."""

import numbers
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor

from rayshift.errors import InvalidInputError

# One number, or any sequence, array or tensor of them.
Numbers = float | Sequence[float] | np.ndarray | Tensor

MAX_NUMBER_COUNT = 1_000_000


def to_float_list(name: str, value: Numbers) -> list[float]:
    """Return the argument `name` as a non-empty list of finite floats."""
    values = [float(item) for item in _to_list(name, value, numbers.Real, "numbers")]
    if not np.isfinite(values).all():
        raise InvalidInputError(f"{name} must contain only finite numbers, got {values}")
    return values


def to_integer_list(name: str, value: Numbers) -> list[int]:
    """Return the argument `name` as a non-empty list of integers."""
    return [int(item) for item in _to_list(name, value, numbers.Integral, "integers")]


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raise `InvalidInputError` unless the argument `name` is one of `choices`."""
    if value not in choices:
        raise InvalidInputError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def _to_list(name: str, value: Any, item_type: type, type_name: str) -> list[Any]:
    if isinstance(value, np.ndarray | Tensor):
        value = value.tolist()
    is_single = isinstance(value, str) or not isinstance(value, Iterable)
    items = [value] if is_single else list(islice(value, MAX_NUMBER_COUNT + 1))
    if not 0 < len(items) <= MAX_NUMBER_COUNT:
        actual = "more" if items else "none"
        raise InvalidInputError(f"{name} must have 1 to {MAX_NUMBER_COUNT} entries, got {actual}")
    items = [item.tolist() if isinstance(item, Tensor) else item for item in items]
    for item in items:
        if not isinstance(item, item_type):
            raise InvalidInputError(f"{name} must be one or more {type_name}, got {item!r}")
    return items
