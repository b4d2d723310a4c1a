"""Test inputs and assertions that several test modules share."""

import copy
import io
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import rayshift
from rayshift.files import ASSETS_DIRECTORY

CASES = Path(__file__).with_name("cases")
ASTRONAUT = ASSETS_DIRECTORY / "astronaut.png"
ASTRONAUT_FACE_BOX = (95, 0, 351, 256)  # left, top, right, bottom
FAMILIES = [
    "raycond2-tiny",
    "posecond-tiny",
    "stylegan2-tiny",
    "raycond3-t-tiny",
    "raycond3-r-tiny",
    "graf-tiny",
    "triplane-tiny",
]
# Reference cases, with fewer samples so that they render quickly.
IMPORTED_MODELS = {
    "eg3d": ("eg3d_cars.pkl", {"ray_size": 8, "samples": 8, "importance_samples": 4}),
    "gmpi": ("gmpi_tiny", {"planes": 4}),
}


@cache
def _read_imported_model(family):
    name, changes = IMPORTED_MODELS[family]
    return rayshift.load(CASES / name, changes=changes)


def load_imported_model(family):
    """Return a new copy of the tiny "eg3d" or "gmpi" generator."""
    return copy.deepcopy(_read_imported_model(family))


def load_reference_arrays(path):
    """Load the .npz file that has the stem of `path`, as a dict of tensors."""
    arrays = np.load(path.with_suffix(".npz"))
    return {name: torch.from_numpy(np.asarray(array)) for name, array in arrays.items()}


def create_perturbed_model(preset, **changes):
    """Create an untrained model and add noise to its weights, so that none of them is zero."""
    model = rayshift.create(preset, changes=changes)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def assert_close(actual, expected, tolerance=1e-4):
    """Assert an absolute error of at most `tolerance`. `expected` is broadcast to `actual`."""
    expected = torch.as_tensor(expected, dtype=actual.dtype).expand_as(actual)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def psnr(first, second, peak=2.0):
    return float(10 * torch.log10(peak**2 / (first.float() - second.float()).square().mean()))


def make_random_image(seed=0, size=(16, 16)):
    """Return a smooth random RGB PIL image."""
    pixels = np.random.default_rng(seed).integers(256, size=(3, 3, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def write_tree(path, files):
    """Write `files` (relative name to content) to a directory, or to a zip if `path` names one."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def load_face_crop(resolution=256):
    """Return a square PIL crop around the astronaut's head."""
    crop = Image.open(ASTRONAUT).crop(ASTRONAUT_FACE_BOX)
    return crop.resize((resolution, resolution), Image.Resampling.LANCZOS)
