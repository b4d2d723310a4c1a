import runpy
from pathlib import Path

import pytest

from rayshift.config.base import flatten_dict, to_dict
from rayshift.config.presets import PRESETS

SCRIPT = Path(__file__).parents[2] / "tools/generate_settings_reference.py"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


def test_settings_reference_is_current(script):
    page = script["OUTPUT_PATH"].read_text(encoding="utf-8")
    assert page == script["format_page"](), f"run python tools/{SCRIPT.name}"


def test_settings_reference_lists_every_preset_key(script):
    page = script["OUTPUT_PATH"].read_text(encoding="utf-8")
    keys = {key for preset in PRESETS.values() for key, _ in flatten_dict(to_dict(preset))}
    assert [key for key in sorted(keys) if f"| `{key}` |" not in page] == []
