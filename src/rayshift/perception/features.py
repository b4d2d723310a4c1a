"""Pretrained feature extractors for whole images. Each is downloaded on first use."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from torch import Tensor

from rayshift.errors import ResourceUnavailableError, require_extra, wrap_errors
from rayshift.files import PathLike, hash_file
from rayshift.ops.resample import resize_images
from rayshift.perception import inception

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
DINO_BATCH_SIZE = 32

type FeatureFunction = Callable[[Tensor], Tensor]  # uint8 images [N, 3, R, R] to features


class DistributionMetricNames(NamedTuple):
    """Report keys of the metrics that are computed from one extractor's features."""

    frechet_distance: str
    kid: str
    precision: str
    recall: str

    @classmethod
    def from_prefix(cls, prefix: str) -> DistributionMetricNames:
        return cls(f"{prefix}_fd", f"{prefix}_kid", f"{prefix}_precision", f"{prefix}_recall")


INCEPTION_METRIC_NAMES = DistributionMetricNames("fid", "kid", "precision", "recall")
OTHER_INCEPTION_METRIC_NAMES = DistributionMetricNames.from_prefix("other_inception")
DINO_METRIC_NAMES = DistributionMetricNames.from_prefix("dino")


class FeatureExtractor(NamedTuple):
    """A feature network, with what a report must say about it.

    Attributes:
        extract_features: Maps uint8 images [N, 3, R, R] to features [N, D] on the CPU.
        network: Description of the network and its weights.
        resizing: Description of how images are resized.
        metric_names: Report keys of the metrics.
        cache_key: Differs between extractors that compute different features.
    """

    extract_features: FeatureFunction
    network: str
    resizing: str
    metric_names: DistributionMetricNames
    cache_key: str


def load_inception_extractor(weights: PathLike | None, device: torch.device) -> FeatureExtractor:
    """Load Inception-v3.

    Args:
        weights: As in `inception.resolve_weights`. None is the standard weights. Only those
            give FID, so the metrics of any others are named `other_inception_*`.
        device: Device of the network.
    """
    path = inception.resolve_weights(weights)
    network = inception.load_inception(path, device)
    digest = hash_file(path)
    short_digest = digest[: len(inception.STANDARD_WEIGHTS_HASH)]
    is_standard = short_digest == inception.STANDARD_WEIGHTS_HASH
    return FeatureExtractor(
        extract_features=lambda pixels: network(pixels.to(device))[0].cpu(),
        network=f"Inception-v3 with {'' if is_standard else 'non-'}standard weights {short_digest}",
        resizing="to 299 px, bilinear as in TensorFlow 1",
        metric_names=INCEPTION_METRIC_NAMES if is_standard else OTHER_INCEPTION_METRIC_NAMES,
        cache_key=f"inception:{digest}",
    )


def load_dino_extractor(model_name: str, resolution: int, device: torch.device) -> FeatureExtractor:
    """Load DINOv2, with its class token as the feature vector.

    Args:
        model_name: Hugging Face model name, or a local directory.
        resolution: Height and width to which images are resized, in pixels.
        device: Device of the network.
    """
    extract_tokens = _load_dino(model_name, resolution, device)
    return FeatureExtractor(
        extract_features=lambda pixels: extract_tokens(pixels)[:, 0].cpu(),
        network=f"{model_name}, class token",
        resizing=f"to {resolution} px, bicubic",
        metric_names=DINO_METRIC_NAMES,
        cache_key=f"dino:{model_name}:{resolution}",
    )


def get_imagenet_statistics(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return ImageNet's mean and standard deviation [3, 1, 1], for images in [0, 1]."""
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=device)[..., None, None]
    return mean, std


def _load_dino(model_name: str, resolution: int, device: torch.device) -> FeatureFunction:
    """Return a function from uint8 images to tokens [N, 1 + P, D], the class token first."""
    with require_extra("metrics"):
        from transformers import Dinov2Model
    with wrap_errors(
        f"cannot load {model_name}",
        OSError,
        ValueError,
        SafetensorError,
        error_type=ResourceUnavailableError,
    ):
        model = Dinov2Model.from_pretrained(model_name, use_safetensors=True)
    model = model.eval().requires_grad_(False).to(device)
    mean, std = get_imagenet_statistics(device)

    def extract_tokens(pixels: Tensor) -> Tensor:
        tokens = []
        for batch in pixels.split(DINO_BATCH_SIZE):
            images = resize_images(batch.to(device) / 255, resolution).clamp(0, 1)
            tokens.append(model((images - mean) / std).last_hidden_state)
        return torch.cat(tokens)

    return extract_tokens
