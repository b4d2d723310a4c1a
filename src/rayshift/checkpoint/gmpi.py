"""Conversion of GMPI's checkpoint directories: `ema.pth`, `config.pth` and `generator.pth`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rayshift.checkpoint import stylegan
from rayshift.checkpoint.model_file import GeneratorHeader
from rayshift.checkpoint.renaming import RenameRule, rename_keys
from rayshift.config.imported_models import GMPIConfig
from rayshift.config.models import RESOLUTIONS
from rayshift.core import ModelCard, Rig
from rayshift.core.rig import FaceCrop, fov_to_focal_length
from rayshift.errors import InvalidInputError, NotApplicableError, wrap_errors
from rayshift.files import read_bytes
from rayshift.restricted_unpickler import read_pickle

EMA_NAME, CONFIG_NAME, BUFFERS_NAME = "ema.pth", "config.pth", "generator.pth"
MAX_FILE_GIGABYTES = 2
CONV_CLAMP = 256.0
MAX_UNCLAMPED_SIZE = 128
MAX_MAPPING_LAYERS = 64
NUM_EMBEDDING_LAYERS = 4
# The settings of the paper's variant, under config.GMPI.
REQUIRED_SETTINGS = {
    "MODEL.STYLEGAN2.torgba_cond_on_pos_enc": "normalize_add_z",
    "MODEL.STYLEGAN2.torgba_cond_on_pos_enc_embed_func": "modulated_lrelu",
    "MODEL.STYLEGAN2.pos_enc_multires": 0,
    "MODEL.STYLEGAN2.G_final_img_act": "tanh",
    "MODEL.STYLEGAN2.torgba_sep_background": True,
    "MODEL.STYLEGAN2.build_background_from_rgb": True,
    "MODEL.STYLEGAN2.cond_on_pos_enc_only_alpha": True,
    "MODEL.STYLEGAN2.background_alpha_full": True,
    "MPI.distance_sample_method": "inverse",
    "MPI.align_corners": True,
    "MPI.use_confined_volume": True,
    "TRAIN.use_normalized_xyz": True,
    "TRAIN.normalized_xyz_range": "01",
}
ALPHA_RULES: list[RenameRule] = [
    (r"^synthesis\.b(\d+)\.", lambda match: f"alpha_heads.{stylegan.get_block_index(match[1])}."),
    (r"pos_enc_embed\.affine(\d)", lambda match: f"embedding.{int(match[1]) - 1}.affine"),
    (r"pos_enc_embed\.([a-z]+)(\d)", lambda match: f"embedding.{int(match[2]) - 1}.{match[1]}"),
]


class SceneGeometry(NamedTuple):
    """The geometry of a data set, which the official code holds and its files do not."""

    near: float
    far: float
    fov: float  # degrees
    radius: float
    max_yaw: float  # radians
    max_pitch: float  # radians
    background_extent: tuple[float, float]  # width and height
    crop: FaceCrop | None


GEOMETRY_BY_DATASET_PREFIX = {
    "FFHQ": SceneGeometry(0.95, 1.12, 12.6, 1.0, 0.578, 0.254, (0.4944749, 0.4146447), "ffhq"),
    "AFHQCat": SceneGeometry(2.55, 2.8, 13.39, 2.7, 0.57, 0.45, (1.0477694, 1.2142088), None),
    "MetFaces": SceneGeometry(0.95, 1.12, 12.6, 1.0, 0.678, 0.266, (0.5684171, 0.4507745), "ffhq"),
}


def find_ema_path(path: Path) -> Path | None:
    """Return `ema.pth` if `path` is a GMPI directory or one of its other files."""
    if not path.is_dir() and path.name not in (CONFIG_NAME, BUFFERS_NAME):
        return None
    ema_path = (path if path.is_dir() else path.parent) / EMA_NAME
    return ema_path if ema_path.is_file() else None


def convert_generator(
    parameters: list[Tensor], path: Path, card: ModelCard
) -> tuple[GeneratorHeader, dict[str, Tensor]]:
    """Return the header and the state dict of a GMPI.

    Without `generator.pth`, the noise maps are seeded and `w_avg` is zero.

    Args:
        parameters: The unnamed `shadow_params` of `ema.pth`.
        path: That file. The other two are read from its directory.
        card: Provenance of the checkpoint.
    """
    if not (config_path := path.with_name(CONFIG_NAME)).is_file():
        raise InvalidInputError(f"a GMPI checkpoint needs {CONFIG_NAME} in the same directory")
    settings = _read_file(config_path)["config"]["GMPI"]
    _check_variant(settings)
    model_settings, dataset = settings["MODEL"]["STYLEGAN2"], str(settings["TRAIN"]["dataset"])
    size, alpha_size = model_settings["max_out_dim"], model_settings["gen_alpha_largest_res"]
    mapping_layers = min(model_settings["mapping_kwargs"]["num_layers"], MAX_MAPPING_LAYERS)
    names = list(_iterate_parameter_names(size, alpha_size, mapping_layers))
    if len(names) != len(parameters):
        raise InvalidInputError(
            f"it has {len(parameters)} tensors, but {CONFIG_NAME} describes {len(names)}"
        )
    tensors = dict(zip(names, parameters, strict=True))
    alpha_tensors = {
        name: tensors.pop(name) for name in names if "pos_enc" in name or "toalpha" in name
    }
    tensors["mapping.w_avg"] = torch.zeros_like(parameters[-1])
    if (buffers_path := path.with_name(BUFFERS_NAME)).is_file():
        buffers = _read_file(buffers_path).items()
        tensors |= {name: x for name, x in buffers if name.endswith(("noise_const", "w_avg"))}
    clamp = CONV_CLAMP if size > MAX_UNCLAMPED_SIZE else None
    backbone, state_dict = stylegan.convert_generator(stylegan.SourceStateDict(tensors, clamp))
    assert backbone.family == "stylegan2"
    for name, tensor in rename_keys(alpha_tensors, ALPHA_RULES).items():
        is_pointwise_weight = ".embedding." in name and tensor.ndim == 4
        state_dict[name] = tensor.flatten(1) if is_pointwise_weight else tensor

    geometry = _get_geometry(dataset)
    config = GMPIConfig(
        backbone=backbone,
        alpha_size=alpha_size,
        border_fraction=model_settings["build_background_from_rgb_ratio"],
        near=geometry.near,
        far=geometry.far,
        fov=geometry.fov,
        background_extent=geometry.background_extent,
    )
    card = replace(card, data=dataset, source=path.absolute().parent.name)
    return GeneratorHeader(config, create_gmpi_rig(geometry), card), state_dict


def create_gmpi_rig(geometry: SceneGeometry) -> Rig:
    """Create a rig in GMPI's world, where y is down and the frontal camera is at the origin."""
    yaw, pitch = (math.degrees(angle) for angle in (geometry.max_yaw, geometry.max_pitch))
    return Rig(
        up=(0.0, -1.0, 0.0),
        front=(0.0, 0.0, -1.0),
        center=(0.0, 0.0, geometry.radius),
        pivot=(0.0, 0.0, geometry.radius),
        focal=fov_to_focal_length(geometry.fov),
        radius=(geometry.radius, geometry.radius),
        yaw=(-yaw, yaw),
        pitch=(-pitch, pitch),
        crop=geometry.crop,
    )


def _read_file(path: Path) -> Any:
    content = read_bytes(path, MAX_FILE_GIGABYTES)
    with wrap_errors(path.name):
        return read_pickle(content)


def _check_variant(settings: Any) -> None:
    for key, expected in REQUIRED_SETTINGS.items():
        actual = settings
        for name in key.split("."):
            actual = actual[name]
        if actual != expected:
            raise NotApplicableError(
                f"only the paper's GMPI is supported: GMPI.{key} must be {expected!r}, "
                f"got {actual!r}"
            )


def _get_geometry(dataset: str) -> SceneGeometry:
    for prefix, geometry in GEOMETRY_BY_DATASET_PREFIX.items():
        if dataset.startswith(prefix):
            return geometry
    raise NotApplicableError(
        f"GMPI's plane geometry is known only for {', '.join(GEOMETRY_BY_DATASET_PREFIX)}, "
        f"got the data set {dataset!r}"
    )


def _iterate_parameter_names(size: int, alpha_size: int, mapping_layers: int) -> Iterator[str]:
    """Yield the official parameter names in the order of `shadow_params`."""
    linear_names, affine_names = ["weight", "bias"], ["affine.weight", "affine.bias"]
    for resolution in (value for value in (4, *RESOLUTIONS) if value <= size):
        is_first, has_alpha = resolution == 4, resolution <= alpha_size
        names = ["const"] if is_first else []
        if has_alpha:
            layers = list(product(range(1, NUM_EMBEDDING_LAYERS + 1), linear_names))
            names += [f"pos_enc_embed.{name}{layer}" for layer, name in layers]
            names += [f"pos_enc_embed.affine{layer}.{name}" for layer, name in layers]
        for conv in ["conv1"] if is_first else ["conv0", "conv1"]:
            names += [
                f"{conv}.{name}" for name in ("weight", "noise_strength", "bias", *affine_names)
            ]
        for head in ["torgb", "toalpha"] if has_alpha else ["torgb"]:
            names += [f"{head}.{name}" for name in linear_names + affine_names]
        yield from (f"synthesis.b{resolution}.{name}" for name in names)
    for layer, name in product(range(mapping_layers), linear_names):
        yield f"mapping.fc{layer}.{name}"
