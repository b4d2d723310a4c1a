"""Bare state dicts: a generator's tensors, without the rest of its checkpoint."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rayshift.checkpoint.model_file import GeneratorHeader, load_generator_state
from rayshift.core import Generator, seeded_z
from rayshift.errors import InvalidInputError, NotApplicableError

# A tensor that identifies the program -> the generator's key in that program's checkpoints.
GENERATOR_KEY_BY_TENSOR = {
    "mapping.fc0.weight": "G_ema",
    "style.1.weight": "g_ema",
    "pts_linears.0.weight": "generator_test",
}
EG3D_TENSOR = "backbone.mapping.fc0.weight"
DATA_PARALLEL_PREFIX = "module."
CLAMP_CHECK_SEEDS = range(4)
MAX_CLAMP_EFFECT = 1e-4  # on images in [-1, 1]


def wrap_state_dict(state_dict: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Return a checkpoint that holds only `state_dict`, under the key that its program uses."""
    tensors = {name.removeprefix(DATA_PARALLEL_PREFIX): value for name, value in state_dict.items()}
    if EG3D_TENSOR in tensors:
        raise NotApplicableError(
            "an EG3D state dict lacks the rendering settings; use the .pkl file"
        )
    for tensor_name, generator_key in GENERATOR_KEY_BY_TENSOR.items():
        if tensor_name in tensors:
            return {generator_key: tensors}
    raise InvalidInputError(
        "the file was not written by Rayshift, and its tensors are not those of a StyleGAN or "
        "GRAF generator"
    )


@torch.no_grad()
def check_clamp_is_inactive(generator: Generator) -> None:
    """Raise if a StyleGAN's images depend on `conv_clamp`, which a state dict does not record."""
    header = GeneratorHeader(generator.config.replace(clamp=None), generator.rig, generator.card)
    unclamped = load_generator_state(header, generator.state_dict())
    camera = generator.rig.camera()
    for latent in generator.latent(seeded_z(CLAMP_CHECK_SEEDS, generator.z_dim)).split(1):
        difference = generator(latent, camera).rgb - unclamped(latent, camera).rgb
        if not difference.abs().max() <= MAX_CLAMP_EFFECT:
            raise NotApplicableError(
                "this network's images depend on conv_clamp, which a state dict does not record; "
                "use the .pkl file"
            )
