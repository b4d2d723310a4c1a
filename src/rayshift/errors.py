"""The exceptions that Rayshift raises for problems that the user can fix."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MAX_CAUSE_LENGTH = 300  # characters of a third-party error message that are kept


class RayshiftError(ValueError):
    """Base class of all user-facing errors. The message is one line and names the cause."""


class InvalidInputError(RayshiftError):
    """An argument, a setting or the content of a file is invalid."""


class NotApplicableError(RayshiftError):
    """The request is valid, but does not apply to this model, data set or image."""


class ResourceUnavailableError(RayshiftError):
    """A device, download, optional dependency, lock or writable location is unavailable."""


class MetricError(RayshiftError):
    """A metric that was requested by name failed. `results` holds those that did not."""

    def __init__(self, message: str, results: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.results = results or {}


@contextmanager
def wrap_errors(
    context: object,
    *exception_types: type[Exception],
    error_type: type[RayshiftError] = InvalidInputError,
) -> Iterator[None]:
    """Prefix the message of errors raised in the block with `context`.

    Args:
        context: The file, setting or operation that the error concerns.
        exception_types: Third-party exceptions to convert. List them only around the call that
            raises them, so that a bug in Rayshift is not reported as invalid input.
        error_type: Class that `exception_types` are converted to. A `RayshiftError` keeps its own.
    """
    try:
        yield
    except RayshiftError as error:
        raise type(error)(f"{context}: {error}") from error
    except MemoryError:  # not a property of the input, so callers must not skip a file for it
        raise
    except exception_types as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise error_type(f"{context}: {' '.join(cause.split())[:MAX_CAUSE_LENGTH]}") from error


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import into an error that names the optional dependency to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ResourceUnavailableError(
            f'{error.name} is not installed; run pip install ".[{extra}]" in the Rayshift checkout'
        ) from error
