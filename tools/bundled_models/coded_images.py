"""Images with fixed latent codes, which describe each subject independently of its camera.

A code is the leading principal components of image descriptors, after a polynomial in the
camera's angles has been regressed out. Descriptors are split into the part that mirroring an
image keeps and the part that it negates, so that one code also gives the mirror image's.
"""

from dataclasses import dataclass, fields
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from rayshift.data.dataset import Dataset
from rayshift.media.images import pil_to_tensor
from rayshift.ops.resample import make_pixel_grid

SOURCE_RESOLUTION = 256
RESOLUTION = 128
SYMMETRIC_DIMENSIONS = 108
ANTISYMMETRIC_DIMENSIONS = 20
ANGLE_SCALE = 20.0  # degrees
MAX_CODE = 4.0  # standard deviations
RGB_TO_YCC = ((0.299, 0.587, 0.114), (-0.169, -0.331, 0.5), (0.5, -0.419, -0.081))


@dataclass(frozen=True)
class CodedImages:
    """N training images.

    Attributes:
        pixels: Images [N, 3, R, R], uint8.
        weights: Weight of each pixel in the loss [N, 1, R / 2, R / 2].
        angles: Yaw and pitch [N, 2], in degrees.
        codes: Codes [N, D] of unit variance. The antisymmetric dimensions are last.
    """

    pixels: Tensor
    weights: Tensor
    angles: Tensor
    codes: Tensor

    def save(self, path: Path) -> None:
        tensors = {field.name: getattr(self, field.name).contiguous() for field in fields(self)}
        save_file(tensors, path)

    @classmethod
    def load(cls, path: Path) -> CodedImages:
        return cls(**load_file(path))

    def select_batch(self, indices: Tensor) -> CodedImages:
        """Return the rows `indices`. Those from N to 2 N - 1 are the mirror images."""
        rows, is_mirrored = indices % len(self.codes), indices >= len(self.codes)
        pixels, weights, angles, codes = (getattr(self, field.name)[rows] for field in fields(self))
        pixels[is_mirrored] = pixels[is_mirrored].flip(3)
        weights[is_mirrored] = weights[is_mirrored].flip(3)
        angles[is_mirrored, 0] *= -1
        codes[is_mirrored] = mirror_codes(codes[is_mirrored])
        return CodedImages(pixels, weights.float(), angles, codes)


def mirror_codes(codes: Tensor) -> Tensor:
    """Return the codes [N, D] of the mirror images."""
    return torch.cat([codes[:, :SYMMETRIC_DIMENSIONS], -codes[:, SYMMETRIC_DIMENSIONS:]], dim=1)


def read_dataset(path: Path) -> tuple[Tensor, Tensor]:
    """Return a data set's uint8 images [N, 3, 256, 256], and their yaw and pitch [N, 2]."""
    dataset = Dataset(path)
    samples = dataset.iter_samples(SOURCE_RESOLUTION)
    pixels = torch.stack([pil_to_tensor(sample.image) for sample in samples])
    return pixels, torch.stack(dataset.rig.get_angles(dataset.cameras), dim=1)


def convert_to_ycc(rgb: Tensor, chroma_gain: float = 2.0) -> Tensor:
    """Convert images [N, 3, H, W] to luma and two scaled chroma channels."""
    gains = torch.tensor([[1.0], [chroma_gain], [chroma_gain]])
    return torch.einsum("oc,nchw->nohw", gains * torch.tensor(RGB_TO_YCC), rgb)


def make_grid(resolution: int) -> Tensor:
    """Return the pixel centers (x, y) in [-1, 1], [R, R, 2]."""
    return 2 * make_pixel_grid(resolution) - 1


def sample_images(images: Tensor, coords: Tensor) -> Tensor:
    """Sample images [N, C, H, W] bilinearly at coordinates [N, h, w, 2] in [-1, 1]."""
    return F.grid_sample(images, coords, padding_mode="border", align_corners=False)


def compute_edge_strength(luma: Tensor) -> Tensor:
    """Return the square root of the gradient's magnitude, for images [N, 1, H, W]."""
    dy, dx = torch.gradient(luma, dim=(2, 3))
    return (dx.square() + dy.square()).pow(0.25)


def split_by_symmetry(maps: Tensor, yaw: Tensor) -> tuple[Tensor, Tensor]:
    """Return the left half of the symmetric and the antisymmetric part of maps [N, C, H, W].

    The symmetric part favors the side that faces the camera, which is the right at positive `yaw`.
    """
    half_width = maps.shape[3] // 2
    left, right = maps[..., :half_width], maps.flip(3)[..., :half_width]
    right_weight = (yaw / ANGLE_SCALE * 2).sigmoid()[:, None, None, None]
    return left.lerp(right, right_weight), (left - right) / 2


def remove_pose(descriptors: Tensor, angles: Tensor, is_symmetric: bool) -> Tensor:
    """Subtract from descriptors [N, ...] the polynomial in `angles` [N, 2] that fits them best."""
    yaw, pitch = (angles / ANGLE_SCALE).unbind(1)
    bounded_yaw = yaw.tanh()
    if is_symmetric:
        terms = [torch.ones_like(yaw), pitch, pitch.square(), yaw.square(), bounded_yaw.square()]
    else:
        terms = [yaw, bounded_yaw, yaw * pitch]
    basis, _ = torch.linalg.qr(torch.stack(terms, dim=1))
    descriptors = descriptors.flatten(1).float()
    return descriptors - basis @ (basis.T @ descriptors)


def compute_components(descriptors: Tensor, count: int) -> Tensor:
    """Return the `count` leading principal components [N, count] of centered rows [N, D]."""
    u, s, _ = torch.svd_lowrank(descriptors, min(2 * count, descriptors.shape[1]), niter=4)
    return (u * s)[:, :count]


def compute_codes(
    symmetric: list[tuple[Tensor, float]], antisymmetric: list[tuple[Tensor, float]], angles: Tensor
) -> Tensor:
    """Combine descriptors [N, ...], each with its share of the variance, into codes [N, D]."""
    parts = []
    for descriptors, is_symmetric in ((symmetric, True), (antisymmetric, False)):
        blocks = []
        for values, variance in descriptors:
            block = remove_pose(values, angles, is_symmetric)
            blocks.append(block * (variance / block.square().sum(1).mean()).sqrt())
        count = SYMMETRIC_DIMENSIONS if is_symmetric else ANTISYMMETRIC_DIMENSIONS
        parts.append(compute_components(torch.cat(blocks, dim=1), count))
    codes = torch.cat(parts, dim=1)
    return (codes / codes.square().mean(0).sqrt()).clamp(-MAX_CODE, MAX_CODE)
