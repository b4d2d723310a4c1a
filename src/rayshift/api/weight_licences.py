"""The licenses of the weights that Rayshift bundles or downloads. NOTICE has their full terms."""

from pathlib import Path

from rayshift.checkpoint.bundled import BUNDLED_WEIGHTS
from rayshift.checkpoint.tensor_file import read_file_kind, read_header

MEDIAPIPE = ("Apache-2.0", "The MediaPipe Authors")
# File name in the assets directory -> license and credit. Generators record their own.
BUNDLED_LICENCES = {
    "face_detector.safetensors": MEDIAPIPE,
    "face_mesh.safetensors": MEDIAPIPE,
    "hand_joints.safetensors": MEDIAPIPE,
    "iris_landmarks.safetensors": MEDIAPIPE,
    "palm_detector.safetensors": MEDIAPIPE,
    "person_mask.safetensors": MEDIAPIPE,
    "head_template.safetensors": ("MIT", "ICT-FaceKit (Li et al. 2020)"),
    "lpips_heads.safetensors": ("BSD-2-Clause", "LPIPS (Zhang et al. 2018)"),
    "mean_face.npy": (
        "CC BY-NC-SA 4.0",
        "FFHQ (Karras, Laine and Aila 2019) and One Million Impressions (Peterson et al. 2022)",
    ),
}
# Repository -> the license that its publisher states, and the credit.
DOWNLOADED_LICENCES = {
    "hf://timm/resnet18.a1_in1k": ("Apache-2.0", "timm (Wightman et al. 2021)"),
    "hf://timm/vgg16.tv_in1k": ("BSD-3-Clause", "torchvision's VGG-16"),
    "hf://facebook/dinov2-small": ("Apache-2.0", "DINOv2 (Oquab et al. 2023)"),
    "hf://fal/AuraFace-v1": ("Apache-2.0", "fal's AuraFace"),
    "https://github.com/toshas/torch-fidelity": ("Apache-2.0", "Google's Inception-v3 of 2015"),
}


def list_weight_licences() -> dict[str, dict[str, dict[str, str]]]:
    """Return the `licence` and `credit` of each file, under `bundled` or `downloaded`."""
    bundled = dict(BUNDLED_LICENCES)
    for model in BUNDLED_WEIGHTS:
        card = read_header(model.path)["card"]
        bundled[model.path.name] = card["licence"], card["credit"]
        if model.has_discriminator:
            bundled[model.discriminator_name] = bundled[model.path.name]
    return {
        group: {
            name: {"licence": licence, "credit": credit}
            for name, (licence, credit) in sorted(licences.items())
        }
        for group, licences in (("bundled", bundled), ("downloaded", DOWNLOADED_LICENCES))
    }


def find_auxiliary_licence(path: Path) -> dict[str, str] | None:
    """Return the `licence` and `credit` of a bundled file that is not a generator, if it is one."""
    if read_file_kind(path) == "generator":
        return None
    return list_weight_licences()["bundled"].get(path.name)
