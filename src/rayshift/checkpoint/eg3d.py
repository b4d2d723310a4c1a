"""Conversion of the `TriPlaneGenerator` in EG3D's pickles. Sizes are inferred from the file."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rayshift.checkpoint import stylegan
from rayshift.checkpoint.model_file import GeneratorHeader
from rayshift.checkpoint.renaming import RenameRule, rename_keys
from rayshift.checkpoint.rigs import DEFAULT_RIG_NAME, RIGS, RigName, infer_rig_name
from rayshift.checkpoint.stylegan_formats import get_module_state, parse_nvidia_network
from rayshift.config.base import from_dict
from rayshift.config.imported_models import EG3DConfig
from rayshift.core import ModelCard, Rig
from rayshift.errors import NotApplicableError
from rayshift.ops.planes import AXIS_NAMES, NUM_PLANES

SUPERRESOLUTION_CLASSES = [
    f"SuperresolutionHybrid{name}" for name in ("8XDC", "8X", "4X", "2X", "Deepfp32")
]
DEFAULT_CAMERA_RADIUS = 2.7
# The radius in the settings of the ShapeNet recipe, whose training cameras are closer.
SHAPENET_NOMINAL_RADIUS = 1.7
DECODER_RULES: list[RenameRule] = [(r"^net\.0\.", "hidden."), (r"^net\.2\.", "output.")]


def is_eg3d_generator(network: Any) -> bool:
    """Whether the unpickled `G_ema` of an NVIDIA checkpoint is a `TriPlaneGenerator`."""
    return isinstance(network, dict) and network.get("class_name") == "TriPlaneGenerator"


def convert_generator(
    network: Any, card: ModelCard, rig: RigName | None
) -> tuple[GeneratorHeader, dict[str, Tensor]]:
    """Return the header and the state dict of an unpickled `TriPlaneGenerator`.

    Args:
        network: The checkpoint's `G_ema`.
        card: Provenance of the checkpoint.
        rig: The kind of subject. None infers it from the rendering settings and from `card`.
    """
    state = get_module_state(network)
    settings, modules = state["rendering_kwargs"], state["_modules"]
    if (clamp_mode := settings.get("clamp_mode")) != "softplus":
        raise NotApplicableError(f"clamp_mode must be 'softplus', got {clamp_mode!r}")
    backbone, tensors = stylegan.convert_generator(parse_nvidia_network(modules["backbone"]))
    tensors |= rename_keys(parse_nvidia_network(modules["decoder"]).tensors, DECODER_RULES)
    superresolution, superresolution_tensors = _convert_superresolution(
        modules["superresolution"], settings.get("superresolution_noise_mode", "none")
    )
    decoder_width, plane_channels = tensors["hidden.weight"].shape
    is_label_zero = settings.get("c_gen_conditioning_zero", False)
    fields = {
        "backbone": dict(backbone.replace(conditioning="none")),
        "superresolution": superresolution,
        "label_scale": 0.0 if is_label_zero else settings.get("c_scale", 0.0),
        "label_radius": settings.get("avg_camera_radius", DEFAULT_CAMERA_RADIUS),
        "plane_axes": _convert_plane_axes(get_module_state(modules["renderer"])["plane_axes"]),
        "plane_channels": plane_channels,
        "box_size": settings["box_warp"],
        "decoder_width": decoder_width,
        "decoder_rate": settings.get("decoder_lr_mul", 1.0),
        "feature_channels": len(tensors["output.weight"]) - 1,
        "ray_size": state["neural_rendering_resolution"],
        "ray_limits": _convert_ray_limits(settings["ray_start"], settings["ray_end"]),
        "samples": settings["depth_resolution"],
        "importance_samples": settings["depth_resolution_importance"],
        "disparity_sampling": bool(settings.get("disparity_space_sampling")),
        "background": "white" if settings.get("white_back") else "black",
    }
    config = from_dict(EG3DConfig, fields)
    x, y, z = map(float, settings.get("avg_camera_pivot", (0, 0, 0)))
    header = GeneratorHeader(config, _create_rig(config, (x, y, z), card, rig), card)
    return header, tensors | superresolution_tensors


def _convert_superresolution(
    module: Any, noise_mode: str
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the fields of `SuperresolutionConfig`, and the network's tensors."""
    if (class_name := module.get("class_name")) not in SUPERRESOLUTION_CLASSES:
        raise NotApplicableError(
            f"the super-resolution module must be one of {', '.join(SUPERRESOLUTION_CLASSES)}, "
            f"got {class_name!r}"
        )
    state = get_module_state(module)
    blocks = [state["_modules"][name] for name in ("block0", "block1")]
    rules: list[RenameRule] = [(r"resample_filter$", None), (r"^", "superresolution.")]
    if noise_mode == "none":
        rules.append((r"\.noise_(strength|const)$", None))
    tensors = rename_keys(parse_nvidia_network(module).tensors, rules)
    fields = {
        "input_size": state["input_resolution"],
        "factor": 2 if blocks[0]["class_name"] == "SynthesisBlockNoUp" else 4,
        "widths": [len(tensors[f"superresolution.block{index}.conv1.bias"]) for index in (0, 1)],
        "clamps": [_get_block_clamp(block) for block in blocks],
        "antialias": bool(state.get("sr_antialias")),
        "noise": noise_mode != "none",
    }
    return fields, tensors


def _get_block_clamp(block: Any) -> float | None:
    layers = get_module_state(block)["_modules"].values()
    clamps = {get_module_state(layer)["conv_clamp"] for layer in layers}
    if len(clamps) != 1:
        raise NotApplicableError(
            f"the layers of a super-resolution block must share one conv_clamp, got {clamps}"
        )
    return clamps.pop()


def _convert_plane_axes(plane_axes: Tensor) -> list[str]:
    """Name the two world axes that each of the matrices [3, 3, 3] projects onto."""
    identity = torch.eye(3)
    indices = plane_axes.argmax(-1)
    if plane_axes.shape != (NUM_PLANES, 3, 3) or not torch.equal(plane_axes, identity[indices]):
        raise NotApplicableError("plane_axes must be three permutations of the world axes")
    # The inverse of a permutation is its transpose, so the first two rows select the coordinates.
    return [AXIS_NAMES[first] + AXIS_NAMES[second] for first, second, _ in indices.tolist()]


def _convert_ray_limits(start: Any, end: Any) -> tuple[Any, Any] | None:
    if (start == "auto") != (end == "auto"):
        raise NotApplicableError(
            f"ray_start and ray_end must both be 'auto' or both numbers, got {start!r} and {end!r}"
        )
    return None if start == "auto" else (start, end)


def _create_rig(
    config: EG3DConfig, pivot: tuple[float, float, float], card: ModelCard, name: RigName | None
) -> Rig:
    """Aim the rig of the subject's kind at `pivot`. Each official recipe has its own pivot."""
    if name is None:
        is_shapenet = config.background == "white" and not any(pivot)
        name = "cars" if is_shapenet else "cats" if pivot[2] < 0 else infer_rig_name(card)
    rig = replace(RIGS[name or DEFAULT_RIG_NAME], pivot=pivot)
    if name == "cars" and config.label_radius == SHAPENET_NOMINAL_RADIUS:
        return rig
    return replace(rig, radius=(config.label_radius, config.label_radius))
