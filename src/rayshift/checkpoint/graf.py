"""Official GRAF checkpoints. They contain only weights; the settings come from a YAML file."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from rayshift.checkpoint.model_file import GeneratorHeader
from rayshift.checkpoint.renaming import RenameRule, rename_keys
from rayshift.config.base import flatten_dict, from_dict, to_dict
from rayshift.config.graf_datasets import GRAF_DATASETS, GRAFDatasetConfig
from rayshift.config.models import GRAFConfig, PatchDiscriminatorConfig
from rayshift.config.yaml_io import read_yaml
from rayshift.core import ModelCard, Rig
from rayshift.core.rig import create_graf_rig
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.models.radiance.graf import get_encoding_dim

MAX_INHERITANCE_DEPTH = 8
# The values that the official code uses for keys that a settings file omits.
DEFAULT_SETTINGS = {
    "data.imsize": 64,
    "data.white_bkgd": True,
    "data.near": 1,
    "data.far": 6,
    "data.radius": 3.4,
    "data.fov": 90,
    "data.umin": 0,
    "data.umax": 1,
    "data.vmin": 0,
    "data.vmax": 0.45642212862617093,
    "nerf.multires": 10,
    "nerf.multires_views": 4,
    "nerf.use_viewdirs": True,
    "nerf.N_samples": 64,
}
UNSUPPORTED_SETTINGS = ("data.orthographic", "nerf.N_importance", "nerf.i_embed")
# Data set names in published file names -> keys of GRAF_DATASETS, where they differ.
DATASET_ALIASES = {"celeba_hq": "celebahq", "cub": "birds"}
GENERATOR_RULES: list[RenameRule] = [
    (r"^pts_linears", "trunk"),
    (r"^alpha_linear", "density"),
    (r"^feature_linear", "feature"),
    (r"^views_linears\.0", "view"),
    (r"^rgb_linear", "colour"),
]
DISCRIMINATOR_MAX_WIDTH_MULTIPLIER = 8  # the last convolution has 8 x `width` input channels


def convert_generator(
    state_dict: Any, checkpoint_path: Path, card: ModelCard
) -> tuple[GeneratorHeader, dict[str, Tensor]]:
    """Return the header and state dict of a generator. `checkpoint_path` locates its settings."""
    tensors = rename_keys(state_dict, GENERATOR_RULES)
    settings = DEFAULT_SETTINGS | _find_settings(checkpoint_path)
    for key in UNSUPPORTED_SETTINGS:
        if settings.get(key):
            raise NotApplicableError(f"the setting {key}={settings[key]!r} is not supported")
    return GeneratorHeader(_infer_config(tensors, settings), _build_rig(settings), card), tensors


def convert_discriminator(state_dict: Any) -> tuple[PatchDiscriminatorConfig, dict[str, Tensor]]:
    """Return the architecture of a patch discriminator, and its state dict."""
    # The convolutions are the only modules of the official `nn.Sequential` that have tensors.
    conv_indices = sorted({int(name.split(".")[1]) for name in state_dict})
    rules: list[RenameRule] = [
        (r"^main\.(\d+)", lambda match: f"convs.{conv_indices.index(int(match[1]))}"),
        (r"weight_orig", "weight"),
        (r"weight_([uv])", r"\1"),
    ]
    tensors = rename_keys(state_dict, rules)
    num_convs = len(conv_indices)
    in_channels = tensors[f"convs.{num_convs - 1}.weight"].shape[1]
    config = PatchDiscriminatorConfig(
        size=2 * 2**num_convs, width=in_channels // DISCRIMINATOR_MAX_WIDTH_MULTIPLIER
    )
    return config, tensors


def _infer_config(tensors: dict[str, Tensor], settings: dict[str, Any]) -> GRAFConfig:
    position_octaves = int(settings["nerf.multires"])
    direction_octaves = None
    if settings["nerf.use_viewdirs"]:
        direction_octaves = int(settings["nerf.multires_views"])
    width, trunk_in_features = tensors["trunk.0.weight"].shape
    view_in_features = tensors["view.weight"].shape[1]
    return GRAFConfig(
        size=settings["data.imsize"],
        shape_dim=trunk_in_features - get_encoding_dim(position_octaves),
        appearance_dim=view_in_features - width - get_encoding_dim(direction_octaves),
        near=settings["data.near"],
        far=settings["data.far"],
        samples=settings["nerf.N_samples"],
        background="white" if settings["data.white_bkgd"] else "black",
        depth=sum(name.startswith("trunk.") for name in tensors) // 2,  # a weight and a bias each
        width=width,
        position_octaves=position_octaves,
        direction_octaves=direction_octaves,
    )


def _build_rig(settings: dict[str, Any]) -> Rig:
    # GRAF samples the sphere by u and v in [0, 1]: azimuth = 360° u and sin(pitch) = 1 - 2 v.
    radii = [float(radius) for radius in str(settings["data.radius"]).split(",")]
    min_pitch, max_pitch = (
        math.degrees(math.asin(1 - 2 * settings[key])) for key in ("data.vmax", "data.vmin")
    )
    rig = create_graf_rig(
        fov=float(settings["data.fov"]),
        radius=(radii[0], radii[-1]),
        azimuth=(360 * float(settings["data.umin"]), 360 * float(settings["data.umax"])),
        pitch=(min_pitch, max_pitch),
    )
    center = 0.5 + 0.5 / settings["data.imsize"]  # the official rays lack the half-pixel offset
    # `from_dict` rejects values that are not finite.
    return from_dict(Rig, to_dict(replace(rig, principal=(center, center))))


def _find_settings(checkpoint_path: Path) -> dict[str, Any]:
    # An official run keeps its checkpoints in a subdirectory, next to its config.yaml.
    run_files = (directory / "config.yaml" for directory in checkpoint_path.absolute().parents[:2])
    for settings_path in (checkpoint_path.with_suffix(".yaml"), *run_files):
        if settings_path.is_file():
            return _read_settings(settings_path)
    name, _, resolution = checkpoint_path.stem.lower().rpartition("_")
    dataset = GRAF_DATASETS.get(DATASET_ALIASES.get(name, name))
    if dataset is None or not resolution.isdecimal():
        raise InvalidInputError(
            f"a GRAF checkpoint needs its settings in {checkpoint_path.stem}.yaml "
            "in the same directory"
        )
    return _get_published_settings(dataset, int(resolution))


def _get_published_settings(dataset: GRAFDatasetConfig, resolution: int) -> dict[str, Any]:
    max_v, min_v = ((1 - math.sin(math.radians(pitch))) / 2 for pitch in dataset.pitch)
    return {
        "data.imsize": resolution,
        "data.white_bkgd": dataset.background == "white",
        "data.near": 7.5,
        "data.far": 12.5,
        "data.radius": ",".join(map(str, dataset.radius)),
        "data.fov": dataset.fov,
        "data.umax": dataset.azimuth_span / 360,
        "data.vmin": min_v,
        "data.vmax": max_v,
        "nerf.use_viewdirs": dataset.view_dependent,
    }


def _read_settings(path: Path, depth: int = 0) -> dict[str, Any]:
    """Read a settings file and those that it inherits from, as values by dotted key."""
    if depth > MAX_INHERITANCE_DEPTH:
        raise InvalidInputError(
            f"{path}: inherit_from is nested more than {MAX_INHERITANCE_DEPTH} levels deep"
        )
    settings = dict(flatten_dict(read_yaml(path)))
    if not (parent := settings.get("inherit_from")):
        return settings
    # The official code resolves `inherit_from` against its working directory, which is unknown.
    candidates = (directory / parent for directory in (*path.absolute().parents, Path()))
    parent_path = next(filter(Path.is_file, candidates), path.parent / Path(parent).name)
    return _read_settings(parent_path, depth + 1) | settings
