"""GRAF's conditional radiance field (Schwarz et al. 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.models import GRAFConfig
from rayshift.core import Rig
from rayshift.models.radiance.generator import RadianceGenerator, RawFieldFunction
from rayshift.ops.volume_rendering import positional_encoding

SKIP_LAYER = 5  # index of the layer that receives the position and the shape code again


class GRAF(RadianceGenerator):
    """A NeRF MLP whose density depends on the position and the shape code.

    Color also depends on the view direction and the appearance code. The latent is z itself.
    """

    config: GRAFConfig

    def __init__(self, config: GRAFConfig, rig: Rig) -> None:
        super().__init__(config, rig, shape_code_dim=config.shape_dim)
        width = config.width
        self.position_dim = get_encoding_dim(config.position_octaves)
        self.direction_dim = get_encoding_dim(config.direction_octaves)
        input_dim = self.position_dim + config.shape_dim
        in_features = [input_dim] + [
            input_dim + width if index == SKIP_LAYER else width for index in range(1, config.depth)
        ]
        self.trunk = nn.ModuleList(nn.Linear(count, width) for count in in_features)
        self.density = nn.Linear(width, 1)
        self.feature = nn.Linear(width, width)
        self.view = nn.Linear(width + self.direction_dim + config.appearance_dim, width // 2)
        self.colour = nn.Linear(width // 2, 3)  # the RGB head; its spelling is stored in files

    def map_latent(
        self, z: Tensor, truncation: float, truncation_cutoff: int | None = None
    ) -> Tensor:
        return z * truncation

    def build_raw_field(
        self, shape_code: Tensor, appearance_code: Tensor, dtype: torch.dtype
    ) -> RawFieldFunction:
        config = self.config
        trunk_layers = self._fold_shape_code(shape_code, dtype)
        # No activation follows `feature`, so it is folded into `view`, as is the appearance code.
        feature_weight, direction_weight, code_weight = self.view.weight.split(
            [config.width, self.direction_dim, config.appearance_dim], dim=1
        )
        view_weight = (feature_weight @ self.feature.weight).to(dtype)
        view_bias = (
            appearance_code @ code_weight.T + feature_weight @ self.feature.bias + self.view.bias
        )

        def evaluate_raw(points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
            encoded = positional_encoding(points.flatten(1, 2), config.position_octaves).to(dtype)
            x = encoded
            for index, (weight, bias) in enumerate(trunk_layers):
                if index == SKIP_LAYER:
                    x = torch.cat([encoded, x], dim=-1)
                x = F.linear(x, weight).add_(bias).relu_()
            x = x.unflatten(1, points.shape[1:3])
            ray_bias = view_bias[:, None]
            if config.direction_octaves is not None:
                encoded_directions = positional_encoding(directions, config.direction_octaves)
                ray_bias = ray_bias + encoded_directions @ direction_weight.T
            view_features = F.linear(x, view_weight).add_(ray_bias[:, :, None].to(dtype)).relu_()
            raw_density = F.linear(x, self.density.weight.to(dtype))[..., 0].float()
            logits = F.linear(view_features, self.colour.weight.to(dtype)).float()
            return raw_density + self.density.bias, logits + self.colour.bias

        return evaluate_raw

    def _fold_shape_code(
        self, shape_code: Tensor, dtype: torch.dtype
    ) -> list[tuple[Tensor, Tensor]]:
        """Return each trunk layer's weight and bias [N, 1, width], with the code in the bias."""
        layers = []
        for index, layer in enumerate(self.trunk):
            assert isinstance(layer, nn.Linear)
            weight, bias = layer.weight, layer.bias.expand(shape_code.shape[0], -1)
            if index in (0, SKIP_LAYER):
                position_weight, code_weight, hidden_weight = weight.tensor_split(
                    [self.position_dim, self.position_dim + self.config.shape_dim], dim=1
                )
                weight = torch.cat([position_weight, hidden_weight], dim=1)
                bias = bias + shape_code @ code_weight.T
            layers.append((weight.to(dtype), bias[:, None].to(dtype)))
        return layers


def get_encoding_dim(num_octaves: int | None) -> int:
    """Return the size of a 3D vector's positional encoding; None means that it is not an input."""
    return 0 if num_octaves is None else 3 * (1 + 2 * num_octaves)
