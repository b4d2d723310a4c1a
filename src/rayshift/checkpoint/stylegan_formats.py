"""The three StyleGAN checkpoint formats, each parsed into the names of NVIDIA's PyTorch code."""

import re
from typing import Any

import torch
from torch import Tensor

from rayshift.checkpoint.renaming import RenameRule, rename_keys
from rayshift.checkpoint.stylegan import DEFAULT_MAPPING_LR_MULTIPLIER, SourceStateDict
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.restricted_unpickler import PickledArray, PickledObject, is_state_dict

DEFAULT_CONV_CLAMP = 256.0  # of NVIDIA's training code; a state dict does not record it
MAX_MODULES = 2000
MAX_MODULE_NAME_LENGTH = 200
MAX_BLOCK_INDEX = 20  # bounds the power of two that is computed from an untrusted name
MIN_TENSORFLOW_VERSION = 4  # of the pickled network; StyleGAN 1 wrote lower ones


def get_module_state(module: Any) -> Any:
    """Return the attributes of an unpickled module, whether or not its class is persistent."""
    return module.state if isinstance(module, PickledObject) else module["state"]


def parse_nvidia_network(network: Any) -> SourceStateDict:
    """Parse a module or state dict of stylegan3, stylegan2-ada-pytorch or Ray Conditioning."""
    if is_state_dict(network):
        return SourceStateDict(dict(network), conv_clamp=DEFAULT_CONV_CLAMP)
    source = SourceStateDict()
    modules = [("", network)]  # extended while it is iterated: a breadth-first traversal
    for prefix, module in modules:
        if len(modules) >= MAX_MODULES or len(prefix) >= MAX_MODULE_NAME_LENGTH:
            raise InvalidInputError(
                f"the module tree is cyclic or exceeds the limit of {MAX_MODULES} modules and "
                f"names of {MAX_MODULE_NAME_LENGTH} characters"
            )
        state = get_module_state(module)
        for name, tensor in {**state["_parameters"], **state["_buffers"]}.items():
            if isinstance(tensor, Tensor):
                source.tensors[prefix + name] = tensor
        children = state["_modules"].items()
        modules += [(f"{prefix}{name}.", child) for name, child in children if child is not None]
        activation = state.get("activation", "lrelu")
        if activation not in ("lrelu", "linear"):
            raise NotApplicableError(f"activation {activation!r} is not supported")
        if state.get("conv_clamp") is not None:
            source.conv_clamp = state["conv_clamp"]
        if prefix == "mapping.fc0.":
            source.mapping_lr_multiplier = state["bias_gain"]
        if prefix == "b4.mbstd.":
            source.mbstd_group_size = state["group_size"]
    return source


def _format_block_name(block_index: int) -> str:
    return f"synthesis.b{4 * 2 ** min(block_index, MAX_BLOCK_INDEX)}"


def _format_layer_name(layer_index: int) -> str:
    """Name the synthesis convolutions in order: b4.conv1, b8.conv0, b8.conv1, b16.conv0, ..."""
    block_index, conv_index = divmod(layer_index + 1, 2)
    return f"{_format_block_name(block_index)}.conv{conv_index}"


def _rename_noise(match: re.Match[str]) -> str:
    return f"{_format_layer_name(int(match[1]))}.noise_const"


TENSORFLOW_RULES: list[RenameRule] = [
    (r"(^|\.)lod$", None),
    (r"^dlatent_avg", "mapping.w_avg"),
    (r"^synthesis\.noise(\d+)", _rename_noise),
    (r"(\d+)x\d+\.", r"b\1."),
    (r"^mapping\.dense", "mapping.fc"),
    (r"const\.const", "const"),
    (r"^synthesis\.b4\.conv\.", "synthesis.b4.conv1."),
    (r"_(up|down)\.", "."),
    (r"mod_", "affine."),
    (r"b4\.dense0", "b4.fc"),
    (r"^output", "b4.out"),
]


def parse_tensorflow_network(network: Any) -> SourceStateDict:
    """Parse a pickled `dnnlib.tflib.Network` of the TensorFlow StyleGAN2."""
    state = network.state
    if state["version"] < MIN_TENSORFLOW_VERSION:
        raise NotApplicableError("checkpoints of the first StyleGAN are not supported")
    components = {"": network, **{f"{name}/": net for name, net in state["components"].items()}}
    tensors = {}
    for prefix, component in components.items():
        for name, value in component.state["variables"]:
            if "_lod" in name:
                raise NotApplicableError("progressively grown networks are not supported")
            if "Label" in name:
                raise NotApplicableError("class-conditional networks are not supported")
            is_array = isinstance(value, PickledArray)
            tensor = value.to_tensor() if is_array else torch.tensor(float(value))
            key = (prefix + name).lower().replace("/", ".")
            tensors[key] = _convert_tensorflow_variable(name, tensor)
    options = state["static_kwargs"]
    return SourceStateDict(
        rename_keys(tensors, TENSORFLOW_RULES),
        conv_clamp=options.get("conv_clamp"),
        mapping_lr_multiplier=options.get("mapping_lrmul", DEFAULT_MAPPING_LR_MULTIPLIER),
        mbstd_group_size=options.get("mbstd_group_size"),
    )


def _convert_tensorflow_variable(name: str, tensor: Tensor) -> Tensor:
    if name.endswith("weight"):
        # [in, out] -> [out, in], and [K, K, in, out] -> [out, in, K, K]
        tensor = tensor.T if tensor.ndim == 2 else tensor.permute(3, 2, 0, 1)
        return tensor.flip(2, 3) if name.endswith("_up/weight") else tensor
    if name.endswith("mod_bias"):  # TensorFlow adds this 1 in the forward pass
        return tensor + 1
    # The constant input [1, C, 4, 4] -> [C, 4, 4], and noise [1, 1, H, W] -> [H, W]
    return tensor.flatten(0, -3).squeeze(0) if tensor.ndim == 4 else tensor


ROSINALITY_GENERATOR_RULES: list[RenameRule] = [
    (r"\.kernel$", None),
    (r"^style\.(\d+)", lambda match: f"mapping.fc{int(match[1]) - 1}"),
    (r"^input\.input", "synthesis.b4.const"),
    (r"^conv1\.", "synthesis.b4.conv1."),
    (r"^convs\.(\d+)\.", lambda match: f"{_format_layer_name(int(match[1]) + 1)}."),
    (r"^to_rgb1", "synthesis.b4.torgb"),
    (r"^to_rgbs\.(\d+)", lambda match: f"{_format_block_name(int(match[1]) + 1)}.torgb"),
    (r"^noises\.noise_(\d+)", _rename_noise),
    (r"\.conv\.modulation", ".affine"),
    (r"\.(conv|activate)\.", "."),
    (r"\.noise\.weight", ".noise_strength"),
]


def parse_rosinality_generator(state_dict: Any, w_avg: Tensor | None) -> SourceStateDict:
    """Parse `g_ema` of rosinality's stylegan2-pytorch. A missing `w_avg` becomes zeros."""
    tensors = {
        # Convolution weights are [1, C_out, C_in, K, K]; other tensors have broadcast dimensions.
        name: tensor[0] if tensor.ndim == 5 else tensor.squeeze()
        for name, tensor in rename_keys(state_dict, ROSINALITY_GENERATOR_RULES).items()
    }
    w_dim = len(tensors["mapping.fc0.bias"])
    tensors["mapping.w_avg"] = torch.zeros(w_dim) if w_avg is None else w_avg.flatten()
    return SourceStateDict(tensors)


def parse_rosinality_discriminator(state_dict: Any) -> SourceStateDict:
    """Parse `d` of rosinality's stylegan2-pytorch."""
    resolution = 4 * 2 ** sum(name.endswith("skip.1.weight") for name in state_dict)
    rules: list[RenameRule] = [
        (r"\.kernel$", None),
        (r"^final_linear\.0", "b4.fc"),
        (r"^final_linear\.1", "b4.out"),
        (r"^final_conv", "b4.conv"),
        (r"^convs\.0\.", f"b{resolution}.fromrgb."),
        (r"^convs\.(\d+)\.", lambda match: f"b{resolution >> (int(match[1]) - 1)}."),
        (r"\.conv(\d)\.", lambda match: f".conv{int(match[1]) - 1}."),
        (r"\.\d\.(weight|bias)$", r".\1"),
    ]
    return SourceStateDict(rename_keys(state_dict, rules))
