"""The training presets."""

from typing import Any, overload

from rayshift.config.base import to_dict
from rayshift.config.presets import PRESETS, get_preset


@overload
def presets() -> list[str]: ...
@overload
def presets(name: str) -> dict[str, Any]: ...
def presets(name: str | None = None) -> list[str] | dict[str, Any]:
    """List the training presets, or return the settings of one.

    Args:
        name: The name of a preset.

    Returns:
        The sorted names if `name` is None. Otherwise the preset's settings as nested dictionaries,
        which `train` and `create` accept as `changes`.
    """
    return sorted(PRESETS) if name is None else to_dict(get_preset(name))
