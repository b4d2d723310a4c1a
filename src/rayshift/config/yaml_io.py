"""Settings as YAML: configuration files and KEY=VALUE assignments."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from rayshift.config.base import flatten_dict, to_dict
from rayshift.errors import InvalidInputError, wrap_errors

MAX_YAML_BYTES = 2**20
DECIMAL_INTEGER_PATTERN = r"[-+]?[0-9][0-9_]*"
INTEGER_TAG, FLOAT_TAG = "tag:yaml.org,2002:int", "tag:yaml.org,2002:float"


class _SettingsLoader(yaml.SafeLoader):
    """Reads numbers as decimal, and refuses repeated keys.

    PyYAML implements YAML 1.1, in which 016 is 14, 1:30 is 90, and a later key replaces an earlier.
    """

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        if re.fullmatch(DECIMAL_INTEGER_PATTERN, node.value):
            return int(node.value.replace("_", ""))
        if node.tag == FLOAT_TAG and ":" not in node.value:
            return self.construct_yaml_float(node)
        return str(node.value)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, count in Counter(str(key_node.value) for key_node, _ in node.value).items():
            if count > 1:
                raise InvalidInputError(f"the key {key!r} occurs {count} times")
        return super().construct_mapping(node, deep)


_SettingsLoader.add_implicit_resolver(
    INTEGER_TAG, re.compile(f"{DECIMAL_INTEGER_PATTERN}$"), list("+-0123456789")
)
_SettingsLoader.add_constructor(INTEGER_TAG, _SettingsLoader.construct_number)
_SettingsLoader.add_constructor(FLOAT_TAG, _SettingsLoader.construct_number)


def _parse_yaml(text: str | bytes, context: object) -> Any:
    # PyYAML raises ValueError for a malformed date or number.
    with wrap_errors(context, yaml.YAMLError, ValueError, RecursionError):
        # With aliases, a few lines can expand to an exponentially large tree.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise InvalidInputError("YAML aliases are not supported")
        return yaml.load(text, _SettingsLoader)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file of at most 1 MB that contains a mapping. An empty file gives `{}`."""
    with wrap_errors(path, OSError):
        if (size := path.stat().st_size) > MAX_YAML_BYTES:
            raise InvalidInputError(f"a settings file must be at most 1 MB, got {size} bytes")
        text = path.read_bytes()
    data = _parse_yaml(text, path) or {}
    if not isinstance(data, dict):
        raise InvalidInputError(
            f"{path}: expected a mapping of settings, got {type(data).__name__}"
        )
    return data


def parse_overrides(path: Path | None, assignments: Iterable[str]) -> dict[str, Any]:
    """Collect overrides for `apply_overrides`.

    Args:
        path: A YAML file with nested or dotted keys, or None.
        assignments: KEY=VALUE strings whose values are YAML. They take precedence over the file.

    Returns:
        Values by dotted key.
    """
    overrides = dict(flatten_dict(read_yaml(path))) if path else {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not (separator and value.strip()):
            raise InvalidInputError(f"{assignment!r} is not of the form KEY=VALUE")
        overrides[key.strip()] = _parse_yaml(value, key)
    return overrides


def to_yaml(config: object) -> str:
    """Serialize a `Config` or a dataclass, with its fields in declaration order."""
    data = json.loads(json.dumps(to_dict(config)))  # converts tuples to lists
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=None)
