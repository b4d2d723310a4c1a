"""The Inception-v3 network of 2015 that defines FID, as implemented by torch-fidelity."""

import io
import re
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from rayshift.downloads import HUB_SCHEME, download_url, resolve_or_download
from rayshift.errors import InvalidInputError, ResourceUnavailableError, require_extra, wrap_errors
from rayshift.files import PathLike, get_cache_directory, read_bytes
from rayshift.perception.batch_norm import fold_batch_norms
from rayshift.restricted_unpickler import is_state_dict, read_pickle

STANDARD_WEIGHTS_HASH = "6726825d"  # prefix of the file's SHA-256 digest
STANDARD_WEIGHTS_NAME = f"weights-inception-2015-12-05-{STANDARD_WEIGHTS_HASH}.pth"
STANDARD_WEIGHTS_URL = (
    f"https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/{STANDARD_WEIGHTS_NAME}"
)
FEATURE_DIM = 2048
NUM_CLASSES = 1008
CLASSIFIER_PREFIXES = ("fc.", "AuxLogits.")
MAX_FILE_GIGABYTES = 1
TORCHVISION_REPOSITORY = "timm/inception_v3.tv_in1k"
REPOSITORY_PATTERN = re.compile(r"\w[\w.-]*/[\w.-]+")
WEIGHT_SUFFIXES = (".pth", ".pt", ".pkl", ".bin", ".safetensors")


def resolve_weights(weights: PathLike | None) -> Path:
    """Return the file for a path, an hf:// URI or a repository name. None is the standard file."""
    if weights is None:
        path = get_cache_directory() / STANDARD_WEIGHTS_NAME
        try:
            return download_url(STANDARD_WEIGHTS_URL, path, STANDARD_WEIGHTS_HASH)
        except ResourceUnavailableError as error:
            raise ResourceUnavailableError(
                f"{error}; pass the file as --inception, or --inception {TORCHVISION_REPOSITORY} "
                "for other than the standard weights"
            ) from error
    is_path = Path(weights).exists() or Path(weights).suffix in WEIGHT_SUFFIXES
    if not is_path and REPOSITORY_PATTERN.fullmatch(str(weights)):
        weights = f"{HUB_SCHEME}{weights}"
    return resolve_or_download(weights, "model.safetensors")


def load_inception(path: Path, device: torch.device) -> nn.Module:
    """Load the network, with the resizing and pooling of the original TensorFlow graph.

    Args:
        path: A .pth or .safetensors file with torchvision's tensor names. Its classifiers are
            ignored.
        device: Device of the network.

    Returns:
        A frozen module that maps uint8 images [N, 3, H, W] to a tuple with one item: the pooled
        features [N, FEATURE_DIM].
    """
    with require_extra("metrics"):
        from torch_fidelity import FeatureExtractorInceptionV3

    state_dict = _read_backbone_weights(path)
    state_dict["fc.weight"] = torch.zeros(NUM_CLASSES, FEATURE_DIM)  # required, but never used
    state_dict["fc.bias"] = torch.zeros(NUM_CLASSES)
    # torch-fidelity unpickles its weights file without restrictions, which can execute code. It
    # therefore reads a copy that holds only tensors, never the user's file.
    buffer = io.BytesIO()
    torch.save(state_dict, buffer)
    buffer.seek(0)
    # Layer initialization must not advance the global RNG, which a training run may be using.
    with torch.random.fork_rng(devices=[]), wrap_errors(path, RuntimeError):
        network: nn.Module = FeatureExtractorInceptionV3("inception", [str(FEATURE_DIM)], buffer)
    fold_batch_norms(network)
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _read_backbone_weights(path: Path) -> dict[str, Tensor]:
    with wrap_errors(f"{path}: cannot read the Inception weights", SafetensorError):
        if path.suffix == ".safetensors":
            state_dict = safetensors.torch.load_file(path)
        else:
            state_dict = read_pickle(read_bytes(path, MAX_FILE_GIGABYTES))
    if not is_state_dict(state_dict):
        raise InvalidInputError(f"{path}: Inception weights must be a state dict of tensors")
    return {
        name: tensor
        for name, tensor in state_dict.items()
        if not name.startswith(CLASSIFIER_PREFIXES)
    }
