"""The base class of all configurations, and conversion to and from JSON-like data."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, Self, cast

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from rayshift.config.aliases import find_keys_by_meaning
from rayshift.config.messages import format_validation_error
from rayshift.errors import InvalidInputError

_VALIDATION_RULES = ConfigDict(extra="forbid", allow_inf_nan=False)


class Config(BaseModel):
    """An immutable group of settings. The docstring under each field is its description.

    Field names are keys of stored files: renaming one takes an entry in `config.aliases`.
    An invalid value raises `InvalidInputError`. A validator raises that error too, with a message
    that starts with the field's name, to which the enclosing sections are then prefixed.
    """

    model_config = _VALIDATION_RULES | ConfigDict(
        frozen=True, use_attribute_docstrings=True, defer_build=True
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InvalidInputError(format_validation_error(error)) from None

    # Without this marker, pydantic calls `__init__` for nested sections too, and their errors
    # lose their structure.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy in which the fields in `changes` have new values."""
        return type(self)(**(dict(self) | changes))


@cache
def _get_adapter(cls: Any) -> TypeAdapter[Any]:
    # pydantic accepts no rules for a top-level dataclass, but applies them to one in a container.
    return TypeAdapter(tuple[cls], config=_VALIDATION_RULES)


def to_dict(config: object) -> dict[str, Any]:
    """Convert a `Config` or a dataclass, and those nested in it, to dictionaries."""
    cls: Any = type(config)
    (data,) = _get_adapter(cls).dump_python((config,), warnings=False)
    return data


def from_dict[T](cls: type[T], data: object) -> T:
    """Build a `Config` or a dataclass from JSON-like data.

    Raises:
        InvalidInputError: A key is unknown or missing, or a value is invalid.
    """
    try:
        (config,) = _get_adapter(cast(Any, cls)).validate_python((data,))
    except ValidationError as error:
        raise InvalidInputError(format_validation_error(error, skip_levels=1)) from None
    return config


def flatten_dict(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested mappings as (dotted key, value)."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from flatten_dict(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def apply_overrides[T](config: T, overrides: Mapping[str, Any]) -> T:
    """Return a validated copy of `config` with `overrides`, whose keys are nested or dotted."""
    data = to_dict(config)
    known_keys = [key for key, _ in flatten_dict(data)]
    for key, value in flatten_dict(overrides):
        if key not in known_keys:
            if matches := find_keys_by_meaning(key, known_keys):
                suggestions = " or ".join(map(repr, matches))
                raise InvalidInputError(f"unknown setting {key!r}; did you mean {suggestions}?")
            raise make_unknown_name_error("setting", key, known_keys)
        *section_names, field_name = key.split(".")
        section = data
        for section_name in section_names:
            section = section[section_name]
        section[field_name] = value
    result = from_dict(type(config), data)
    # pydantic converts a boolean to a float, so `r1_gamma=yes` would mean 1.
    new_values = dict(flatten_dict(to_dict(result)))
    for key, value in flatten_dict(overrides):
        if isinstance(value, bool) and not isinstance(new_values[key], bool):
            raise InvalidInputError(f"{key} must be a number, got {value}")
    return result


def make_unknown_name_error(
    kind: str, name: object, known_names: Iterable[str]
) -> InvalidInputError:
    """Create the error for an unknown `name`, with the most similarly spelled known name."""
    (closest,) = difflib.get_close_matches(str(name), list(known_names), n=1, cutoff=0)
    return InvalidInputError(f"unknown {kind} {name!r}; did you mean {closest!r}?")
