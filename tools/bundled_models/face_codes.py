"""Compute the codes of a data set of FFHQ-aligned faces with cameras.

    python tools/bundled_models/face_codes.py faces256.zip faces-coded.safetensors

A code describes the face mesh in the head's frame, the face's texture in the frame of the mean
mesh, and the outline and colors of the hair, clothes and background.
"""

import math
import sys
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from coded_images import (
    RESOLUTION,
    SOURCE_RESOLUTION,
    CodedImages,
    compute_codes,
    compute_edge_strength,
    convert_to_ycc,
    make_grid,
    read_dataset,
    sample_images,
    split_by_symmetry,
)
from scipy.optimize import linear_sum_assignment
from scipy.spatial import Delaunay
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

from rayshift.perception.faces import Face, detect_largest_faces, load_mean_face
from rayshift.perception.tflite import load_tflite_model

TEXTURE_RESOLUTION = 96
HEAD_SHIFT = 0.0075  # of the skull in an aligned image, in half widths per degree of yaw
BACKGROUND_WEIGHT = 0.3
CHUNK_SIZE = 256


def compute_shapes(faces: list[Face]) -> tuple[Tensor, Tensor]:
    """Return the symmetric and antisymmetric part of each mesh [N, 468, 3] in the head's frame."""
    mean_face, reflection = load_mean_face(), torch.tensor([-1.0, 1.0, 1.0])
    _, mirrored_indices = linear_sum_assignment(torch.cdist(mean_face, mean_face * reflection))
    shapes = torch.stack(
        [(face.mesh - face.mesh.mean(0)) @ face.rotation.T / face.scale for face in faces]
    )
    mirrored = shapes[:, mirrored_indices] * reflection
    return (shapes + mirrored) / 2, (shapes - mirrored) / 2


def compute_framings(faces: list[Face]) -> tuple[Tensor, Tensor]:
    """Return each face's (y, size) and (x, roll) in its image, [N, 2] in comparable pixels."""
    centers = torch.stack([face.mesh.mean(0) for face in faces]) - SOURCE_RESOLUTION / 2
    sizes = torch.tensor([50 * math.log(face.scale) for face in faces])
    rolls = torch.tensor([face.roll for face in faces])
    return torch.stack([centers[:, 1], sizes], dim=1), torch.stack([centers[:, 0], rolls], dim=1)


@cache
def compute_texture_basis() -> tuple[Tensor, Tensor]:
    """Return each texel's barycentric weights on the vertices [T, T, 468], and if it has any."""
    points = load_mean_face()[:, :2] * torch.tensor([1, -1])
    low, high = points.aminmax(dim=0)
    triangulation = Delaunay(2 * (points - low) / (high - low) - 1)
    texels = make_grid(TEXTURE_RESOLUTION).flatten(0, 1)
    triangles = triangulation.find_simplex(texels)
    transforms = torch.from_numpy(triangulation.transform[triangles]).float()
    weights = (transforms[:, :2] @ (texels - transforms[:, 2])[..., None])[..., 0]
    weights = torch.cat([weights, 1 - weights.sum(1, keepdim=True)], dim=1)
    vertices = torch.from_numpy(triangulation.simplices[triangles]).long()
    basis = torch.zeros(len(texels), len(points)).scatter_(1, vertices, weights)
    is_inside = torch.from_numpy(triangles >= 0).view(TEXTURE_RESOLUTION, -1)
    return basis.unflatten(0, is_inside.shape), is_inside


def compute_maps(pixels: Tensor, meshes: Tensor, masks: Tensor, yaw: Tensor) -> dict[str, Tensor]:
    """Return named maps [N, C, H, W] of N images, in frames that move with the head."""
    basis, is_inside = compute_texture_basis()
    image = convert_to_ycc(F.avg_pool2d(pixels / 255, 2))
    image = torch.cat([image, compute_edge_strength(image[:, :1])], dim=1)
    coords = torch.einsum("hwv,nvc->nhwc", basis, 2 * meshes[..., :2] / SOURCE_RESOLUTION - 1)
    texture = sample_images(image, coords) * is_inside
    mean_color = texture[:, :3].sum((2, 3), keepdim=True) / is_inside.sum()
    shift = F.pad(HEAD_SHIFT * yaw[:, None], (0, 1))[:, None, None]
    grid = make_grid(masks.shape[-1])
    head = sample_images(torch.cat([F.avg_pool2d(image, 2), masks], dim=1), grid + shift)
    head, mask = head[:, :4], head[:, 4:]
    is_face = ((grid - torch.tensor([0, 0.12])) / torch.tensor([0.42, 0.6])).norm(dim=2) < 1

    def compute_masked_mean(weight: Tensor, size: int) -> Tensor:
        mean = (head * weight).sum((2, 3), keepdim=True) / (weight.sum((2, 3), keepdim=True) + 1e-3)
        weighted = F.adaptive_avg_pool2d(head * weight + 0.05 * mean, size)
        return weighted / (F.adaptive_avg_pool2d(weight, size) + 0.05)

    return {
        "skin": mean_color.expand(-1, -1, 1, 2),
        "texture": F.avg_pool2d((texture[:, :3] - mean_color) * is_inside, 3),
        "edges": F.avg_pool2d(texture[:, 3:], 4),
        "outline": F.avg_pool2d(mask, 2),
        "hair": compute_masked_mean(mask * ~is_face, 16),
        "background": compute_masked_mean(1 - mask, 4)[:, :3],
    }


def blur_backgrounds(pixels: Tensor, masks: Tensor) -> Tensor:
    """Defocus the backgrounds of uint8 images [N, 3, R, R], given person masks [N, 1, r, r].

    A small generator draws a cluttered background as noise. Against a smooth one, the
    discriminators attend to the head's outline.
    """
    images, resolution = pixels.float(), pixels.shape[-1]
    masks = F.interpolate(masks, resolution, mode="bicubic")
    weights = (1 - 4 * masks).clamp(min=0) + 1e-4
    sums = F.adaptive_avg_pool2d(torch.cat([images * weights, weights], dim=1), 16)
    sums = gaussian_blur(sums, [15, 15], [1.5, 1.5]) + 0.02 * sums.mean((2, 3), keepdim=True)
    backgrounds = F.interpolate(sums[:, :3] / sums[:, 3:], resolution, mode="bicubic")
    return backgrounds.lerp(images, (2 * masks - 0.5).clamp(0, 1)).round().clamp(0, 255).byte()


def encode_faces(pixels: Tensor, angles: Tensor, faces: list[Face], masks: Tensor) -> CodedImages:
    """Return the training images, given each image's face and person mask [N, 1, 64, 64]."""
    meshes, yaw = torch.stack([face.mesh for face in faces]), angles[:, 0]
    splits = (values.split(CHUNK_SIZE) for values in (pixels, meshes, masks, yaw))
    chunks = [compute_maps(*chunk) for chunk in zip(*splits, strict=True)]
    parts = {
        name: split_by_symmetry(torch.cat([chunk[name] for chunk in chunks]), yaw)
        for name in chunks[0]
    }
    parts |= {"shape": compute_shapes(faces), "framing": compute_framings(faces)}
    symmetric = {"shape": 1.2, "framing": 0.2, "skin": 0.3, "texture": 1.3, "edges": 0.6}
    symmetric |= {"outline": 0.7, "hair": 1.2, "background": 0.4}
    antisymmetric = {"shape": 0.3, "framing": 0.2, "texture": 0.8, "outline": 1.0, "hair": 0.5}
    codes = compute_codes(
        [(parts[name][0], variance) for name, variance in symmetric.items()],
        [(parts[name][1], variance) for name, variance in antisymmetric.items()],
        angles,
    )
    pixels = F.interpolate(pixels, RESOLUTION, mode="bicubic", antialias=True)
    chunk_pairs = zip(pixels.split(CHUNK_SIZE), masks.split(CHUNK_SIZE), strict=True)
    pixels = torch.cat([blur_backgrounds(*pair) for pair in chunk_pairs])
    center = (
        1 + (-(((make_grid(masks.shape[-1]) - torch.tensor([0, 0.15])) / 0.5) ** 4)).sum(2).exp()
    )
    weights = center * (BACKGROUND_WEIGHT + (1 - BACKGROUND_WEIGHT) * masks)
    return CodedImages(pixels, weights.half(), angles, codes)


@torch.no_grad()
def main() -> None:
    dataset_path, output_path = map(Path, sys.argv[1:])
    pixels, angles = read_dataset(dataset_path)
    faces = [face for batch in pixels.split(16) for face in detect_largest_faces(batch)]
    indices = [index for index, face in enumerate(faces) if face is not None]
    pixels, angles, faces = pixels[indices], angles[indices], [faces[index] for index in indices]
    segment = load_tflite_model("person_mask", "cpu")
    masks = torch.cat([F.avg_pool2d(segment(batch / 255)[0], 4) for batch in pixels.split(4)])
    encode_faces(pixels, angles, faces, masks).save(output_path)


if __name__ == "__main__":
    main()
