"""Renaming of state dict keys by regular expressions."""

import re
from collections.abc import Callable, Iterable, Mapping

from torch import Tensor

from rayshift.errors import InvalidInputError

# A pattern and its replacement, as `re.sub` takes them. None deletes the keys that match.
RenameRule = tuple[str, str | Callable[[re.Match[str]], str] | None]


def rename_keys(state_dict: Mapping[str, Tensor], rules: Iterable[RenameRule]) -> dict[str, Tensor]:
    """Apply `rules` in order to the keys of an untrusted state dict, which must hold tensors."""
    renamed = dict(state_dict.items())
    for pattern, replacement in rules:
        if replacement is None:
            renamed = {key: value for key, value in renamed.items() if not re.search(pattern, key)}
        else:
            renamed = {re.sub(pattern, replacement, key): value for key, value in renamed.items()}
    for key, value in renamed.items():
        if not isinstance(value, Tensor):
            raise InvalidInputError(f"{key} must be a tensor, got {type(value).__name__}")
    return renamed
