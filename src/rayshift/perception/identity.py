"""Face identity embeddings, from any ONNX network that takes ArcFace's aligned crop."""

import os
from typing import Any

import torch
from torch import Tensor

from rayshift.downloads import resolve_or_download
from rayshift.errors import require_extra, wrap_errors
from rayshift.files import PathLike
from rayshift.perception.crop_box import CropBox
from rayshift.perception.faces import Face

ARCFACE_WEIGHTS = "hf://fal/AuraFace-v1/glintr100.onnx"
CROP_RESOLUTION = 112
CUDA_PROVIDER = "CUDAExecutionProvider"
# ArcFace's template: both eyes, the nose tip and both mouth corners, as (x, y) in crop pixels.
TEMPLATE_LANDMARKS = (
    (38.2946, 51.6963),
    (73.5318, 51.5014),
    (56.0252, 71.7366),
    (41.5493, 92.3655),
    (70.7299, 92.2041),
)


class FaceEmbedder:
    """A face recognition network, run by ONNX Runtime.

    Args:
        weights: Path or hf:// location of an ONNX model whose input is an RGB crop
            [1, 3, 112, 112] in [-1, 1]. None downloads ArcFace.
        device: Device of the network. CUDA is used only if `onnxruntime-gpu` is installed.

    Attributes:
        name: File name of the model, for reports.
    """

    def __init__(self, weights: PathLike | None = None, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        with require_extra("metrics"):
            import onnxruntime
        path = resolve_or_download(weights or ARCFACE_WEIGHTS)
        self.name = path.name
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        providers: list[Any] = ["CPUExecutionProvider"]
        if self.device.type == "cuda" and CUDA_PROVIDER in onnxruntime.get_available_providers():
            providers.insert(0, (CUDA_PROVIDER, {"device_id": self.device.index or 0}))
        probe = torch.zeros(1, 3, CROP_RESOLUTION, CROP_RESOLUTION).numpy()
        # ONNX Runtime's errors have no common base class, so the block holds only calls into it.
        with wrap_errors(path, Exception):
            self.session = onnxruntime.InferenceSession(path, options, providers)
            self.input_name = self.session.get_inputs()[0].name
            self.session.run(None, {self.input_name: probe})  # rejects any other input shape

    def compute_embedding(self, pixels: Tensor, face: Face) -> Tensor:
        """Return the unnormalized embedding [D] of `face` in the uint8 image `pixels` [3, H, W]."""
        crop = 2 * fit_template_box(face.landmarks).extract_crop(pixels, CROP_RESOLUTION) - 1
        outputs = self.session.run(None, {self.input_name: crop.contiguous().numpy()})
        return torch.from_numpy(outputs[0]).flatten()


def fit_template_box(landmarks: Tensor) -> CropBox:
    """Return the crop that best aligns `landmarks` [5, 2], in image pixels, with the template."""
    # With points as complex numbers, the least-squares similarity transform is a linear regression.
    template = torch.view_as_complex(torch.tensor(TEMPLATE_LANDMARKS) / CROP_RESOLUTION - 0.5)
    observed = torch.view_as_complex(landmarks)
    centered = template - template.mean()
    slope = (observed * centered.conj()).sum() / centered.abs().square().sum()
    center = observed.mean() - slope * template.mean()
    return CropBox(
        x=float(center.real),
        y=float(center.imag),
        side=float(slope.abs()),
        angle=float(slope.angle()),
    )
