import random
import re
from typing import get_args

import pytest
import yaml

import rayshift
from rayshift import InvalidInputError
from rayshift.checkpoint.migration import migrate_settings
from rayshift.config.aliases import RENAMED_KEYS, SYNONYMS
from rayshift.config.base import apply_overrides, flatten_dict, from_dict, to_dict
from rayshift.config.evaluation import EvaluationConfig
from rayshift.config.messages import FAMILY_TAGS
from rayshift.config.presets import PRESETS, get_preset
from rayshift.config.training import TrainingConfig
from rayshift.config.yaml_io import parse_overrides, to_yaml

STYLEGAN, FIELD = PRESETS["raycond2-tiny"], PRESETS["triplane-tiny"]


def get_keys(config):
    return [key for key, _ in flatten_dict(to_dict(config))]


def get_error_message(config, overrides):
    with pytest.raises(InvalidInputError) as error:
        apply_overrides(config, overrides)
    return str(error.value)


def test_to_yaml_round_trips_every_preset():
    for preset in PRESETS.values():
        assert from_dict(TrainingConfig, yaml.safe_load(to_yaml(preset))) == preset


def test_get_preset_suggests_closest_name():
    with pytest.raises(InvalidInputError, match="did you mean 'graf-tiny'"):
        get_preset("graph-tiny")


def test_parse_overrides_prefers_assignments_to_file_with_bom_and_crlf(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_bytes("\ufeffbatch: 4\r\nrecipe:\r\n  generator_rate: 1e-3\r\n".encode())
    overrides = parse_overrides(path, ["batch=16", "recipe.decay_kimg=[1, 2]"])
    config = apply_overrides(STYLEGAN, overrides)
    assert config.batch == 16
    assert config.recipe.generator_rate == 0.001
    assert config.recipe.decay_kimg == (1, 2)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("batch", "not of the form KEY=VALUE"),
        ("metrics=[dino", "^metrics: "),
        ("micro_batch=", "not of the form KEY=VALUE"),
        ("recipe={r1_gamma: 1, r1_gamma: 2}", "'r1_gamma' occurs 2 times"),
        ("name=2026-13-45", "^name: "),
        ("metrics=[&a dino, *a]", "aliases are not supported"),
    ],
)
def test_parse_overrides_rejects_malformed_assignment(assignment, message):
    with pytest.raises(InvalidInputError, match=message):
        parse_overrides(None, [assignment])


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("batch", "many", "must be an integer, got 'many'"),
        ("batch", True, "must be an integer, got True"),
        ("batch", 8.0, "must be an integer, got 8.0"),
        ("batch", 0, "must be greater than 0, got 0"),
        ("yaw_balance", 50, "must be at most 1, got 50"),
        ("recipe.style_mixing_prob", 90, "must be at most 1, got 90"),
        ("recipe.r1_gamma", -1, "must be at least 0, got -1"),
        ("recipe.r1_gamma", True, "must be a number, got True"),
        ("mirror", 1, "must be true or false, got 1"),
        ("precision", "half", "must be one of 'mixed' or 'float32', got 'half'"),
        ("metrics", "dino", "must be a list, got 'dino'"),
        ("rig.up", [0, 1], "has too few entries, got [0, 1]"),
        ("rig.yaw", [0, 1, 2], "must have 2 entries, got [0, 1, 2]"),
        ("rig.focal", float("inf"), "must be a finite number, got inf"),
        ("recipe.r1_gamma", float("nan"), "must be a finite number, got nan"),
        ("recipe.critic_size", 8, "must be 0 or from 32 to 512, got 8"),
        ("recipe.decay_kimg", [2, 1], "must be (start, end) with start < end, got (2.0, 1.0)"),
        ("generator.size", 48, "must be a power of two from 8 to 4096, got 48"),
        ("evaluation.num_samples", 4, "must be at least 8, got 4"),
    ],
)
def test_apply_overrides_names_key_constraint_and_value(key, value, message):
    assert get_error_message(STYLEGAN, {key: value}) == f"{key} {message}"


def test_apply_overrides_names_invalid_list_entry():
    message = get_error_message(STYLEGAN, {"generator.widths": [8, 0]})
    assert message == "generator.widths[1] must be at least 1, got 0"


def test_apply_overrides_names_rig_field_once():
    message = get_error_message(STYLEGAN, {"rig.yaw": [5, -5]})
    assert message.startswith("rig.yaw must")


@pytest.mark.parametrize(
    ("config", "key", "suggestion"),
    [
        (STYLEGAN, "recipe.r1_gama", "'recipe.r1_gamma'"),
        (STYLEGAN, "r1_gamma", "'recipe.r1_gamma'"),
        (STYLEGAN, "recipe.batch", "'batch'"),
        (STYLEGAN, "mixing", "'recipe.style_mixing_prob'"),
        (STYLEGAN, "lr", "'recipe.generator_rate' or 'recipe.discriminator_rate'"),
        (STYLEGAN, "batch-gpu", "'micro_batch'"),
        (STYLEGAN, "gamma", "'recipe.r1_gamma'"),
        (FIELD, "gamma", "'recipe.r1_weight'"),
    ],
)
def test_apply_overrides_suggests_key_by_spelling_or_meaning(config, key, suggestion):
    message = get_error_message(config, {key: 1})
    assert message == f"unknown setting {key!r}; did you mean {suggestion}?"


def test_apply_overrides_suggests_new_name_of_every_renamed_key():
    for old_key, new_key in RENAMED_KEYS.items():
        config = STYLEGAN if new_key in get_keys(STYLEGAN) else FIELD
        assert get_error_message(config, {old_key: 1}).endswith(f"did you mean {new_key!r}?")


def test_synonyms_refer_to_existing_keys():
    suggested_keys = {key for keys in SYNONYMS.values() for key in keys}
    assert suggested_keys <= {*get_keys(STYLEGAN), *get_keys(FIELD)}


def test_family_tags_cover_every_union_member():
    unions = [
        TrainingConfig.model_fields[name] for name in ("generator", "discriminator", "recipe")
    ]
    members = [member for union in unions for member in get_args(union.annotation)]
    assert {member().family for member in members} == FAMILY_TAGS


def test_apply_overrides_round_trips_or_raises_single_line_for_random_values():
    rng = random.Random(0)
    values = [None, True, -1, 0, 16, 0.5, 10**400, "a\nb", "1e-3", [], [1, 2], [[1]], b"\xff"]
    num_rejected = 0
    for _ in range(500):
        config = rng.choice([STYLEGAN, FIELD])
        key = rng.choice(get_keys(config))
        try:
            changed = apply_overrides(config, {key: rng.choice(values)})
        except InvalidInputError as error:
            num_rejected += 1
            assert re.fullmatch(r".{1,200}", str(error))
        else:
            assert from_dict(TrainingConfig, yaml.safe_load(to_yaml(changed))) == changed
    assert 250 < num_rejected < 500


def test_config_validates_in_constructor_and_replace():
    with pytest.raises(InvalidInputError, match=r"^seed must be at least 0, got -1$"):
        EvaluationConfig(seed=-1)
    with pytest.raises(InvalidInputError, match=r"^unknown setting 'sed'$"):
        EvaluationConfig().replace(sed=1)
    with pytest.raises(InvalidInputError, match=r"^recipe\.family must be 'stylegan'"):
        STYLEGAN.replace(recipe=FIELD.recipe)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("016", 16), ("09", 9), ("-010", -10), ("50_000", 50_000), ("01.5", 1.5), ("1:30", "1:30")],
)
def test_parse_overrides_reads_numbers_as_decimal(text, expected):
    assert parse_overrides(None, [f"a={text}", f"b=[{text}]"]) == {"a": expected, "b": [expected]}


def test_migrate_settings_clamps_values_that_format_1_accepted():
    migrated = migrate_settings({"balance": 50, "recipe": {"mixing": 0.5, "path_weight": -1}})
    assert migrated["yaw_balance"] == 1
    assert migrated["recipe"] == {"style_mixing_prob": 0.5, "pl_weight": 0}


def test_presets_lists_names_and_returns_settings_that_apply_overrides_accepts():
    assert rayshift.presets() == sorted(PRESETS)
    assert apply_overrides(STYLEGAN, rayshift.presets(STYLEGAN.name)) == STYLEGAN
