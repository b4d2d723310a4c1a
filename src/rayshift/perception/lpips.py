"""The perceptual distance LPIPS (Zhang et al. 2018), on VGG-16 features."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from rayshift.downloads import resolve_or_download
from rayshift.errors import wrap_errors
from rayshift.files import ASSETS_DIRECTORY

VGG16_WEIGHTS = "hf://timm/vgg16.tv_in1k/model.safetensors"
CHANNEL_WEIGHTS_PATH = ASSETS_DIRECTORY / "lpips_heads.safetensors"
# Indices of each stage's convolutions in VGG-16's `features`. Max pooling separates the stages.
STAGE_CONV_INDICES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
# ImageNet's mean and standard deviation, for images in [-1, 1].
INPUT_MEAN = (-0.030, -0.088, -0.188)
INPUT_STD = (0.458, 0.448, 0.450)
MAX_RESOLUTION = 256  # larger images are downsampled, as in StyleGAN's projector
NORM_EPS = 1e-20


class LPIPS:
    """A frozen LPIPS network. The first use downloads VGG-16 (553 MB).

    Args:
        device: Device of the network and of the images.
        dtype: Type in which the convolutions are computed. Distances are float32.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype
        path = resolve_or_download(VGG16_WEIGHTS)
        # Only the convolutions are read. The classifier is nine tenths of the file.
        with wrap_errors(path, SafetensorError), safe_open(path, "pt") as file:
            self.convs = {
                index: (
                    file.get_tensor(f"features.{index}.weight").to(device, dtype),
                    file.get_tensor(f"features.{index}.bias").to(device, dtype),
                )
                for conv_indices in STAGE_CONV_INDICES
                for index in conv_indices
            }
        channel_weights = load_file(CHANNEL_WEIGHTS_PATH)
        self.channel_weights = [
            channel_weights[str(stage)].to(device) for stage in range(len(STAGE_CONV_INDICES))
        ]

    def __call__(self, reference: Tensor, images: Tensor) -> Tensor:
        """Return the mean distance between pairs of images [N, 3, R, R] in [-1, 1], a scalar."""
        return self.build_distance_function(reference)(images)

    def build_distance_function(self, reference: Tensor) -> Callable[[Tensor], Tensor]:
        """Extract the features of `reference` once, for repeated comparisons.

        Args:
            reference: Images [N, 3, R, R] in [-1, 1]. They receive no gradient.

        Returns:
            A differentiable function from such images to their mean distance from `reference`.
        """
        reference_features = [features.detach() for features in self._extract_features(reference)]

        def compute_distance(images: Tensor) -> Tensor:
            stages = zip(
                self._extract_features(images),
                reference_features,
                self.channel_weights,
                strict=True,
            )
            distances = [
                (features - target).square().mean((0, 2, 3)) @ weights
                for features, target, weights in stages
            ]
            return torch.stack(distances).sum()

        return compute_distance

    def _extract_features(self, images: Tensor) -> Iterator[Tensor]:
        """Yield each stage's features [N, C, H, W], normalized to unit length along C."""
        if images.shape[-1] > MAX_RESOLUTION:
            images = F.adaptive_avg_pool2d(images, MAX_RESOLUTION)
        mean, std = images.new_tensor([INPUT_MEAN, INPUT_STD])[..., None, None]
        x = ((images - mean) / std).to(self.dtype, memory_format=torch.channels_last)
        for stage, conv_indices in enumerate(STAGE_CONV_INDICES):
            if stage > 0:
                x = F.max_pool2d(x, 2)
            for index in conv_indices:
                x = F.conv2d(x, *self.convs[index], padding=1).relu()
            yield x * (x.float().square().sum(1, keepdim=True) + NORM_EPS).rsqrt()
