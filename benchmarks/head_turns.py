"""Score turned heads against rendered ground truth.

    python benchmarks/head_turns.py HEADS OUT [--method warp] [--model NAME]

HEADS holds backdrop.png, of two colors, and a directory for each head. That holds the views
yaw+0, yaw±15, yaw±30 and pitch±10 as VIEW.jpg, and the head above the chin as VIEW.mask.png.
Each result is written to OUT/HEAD/VIEW.png, and registered to the truth by one translation.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy import fft, ndimage
from scipy.spatial import KDTree

from rayshift import EditSession, Turn

# For each source view: the row of the report, the expected view, and the yaw and pitch.
TURNS = {
    "yaw+0": [
        *((f"yaw ±{abs(yaw)}°", f"yaw{yaw:+}", yaw, 0) for yaw in (15, -15, 30, -30)),
        *(("pitch ±10°", f"pitch{pitch:+}", 0, pitch) for pitch in (10, -10)),
    ],
    "yaw+30": [("30° to 0°", "yaw+0", -30, 0)],
}
MAX_SHIFT = 64  # pixels
KEY_THRESHOLD = 50 / 255  # distance from the backdrop's colors


def read_image(path, mode="RGB"):
    return np.asarray(Image.open(path).convert(mode)) / 255


def dilate_mask(mask, radius):
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0


def segment_person(image, backdrop):
    """Key out every blend of the backdrop's two colors, and fill holes such as blue eyes."""
    dark, span = backdrop.min((0, 1)), np.ptp(backdrop, axis=(0, 1))
    blend = ((image - dark) @ span / (span @ span)).clip(0, 1)
    differs = np.linalg.norm(image - dark - blend[..., None] * span, axis=2) > KEY_THRESHOLD
    mask = ndimage.uniform_filter(differs.astype(float), 5) > 0.5
    counts = [(mask.cumsum(axis), mask.sum(axis, keepdims=True)) for axis in (0, 1)]
    in_column, in_row = ((count > 0) & (count < total) for count, total in counts)
    return mask | (in_column & in_row)


def find_translation(result, truth, mask):
    """Return the (row, column) roll of `result` with the least squared error inside `mask`."""
    templates = fft.rfft2(np.dstack([-2 * truth * mask[..., None], mask]), axes=(0, 1))
    signals = fft.rfft2(np.dstack([result, (result**2).sum(2)]), axes=(0, 1))
    errors = fft.irfft2((templates * signals.conj()).sum(2), mask.shape)
    window = np.roll(errors, MAX_SHIFT, (0, 1))[: 2 * MAX_SHIFT + 1, : 2 * MAX_SHIFT + 1]
    return np.array(np.unravel_index(window.argmin(), window.shape)) - MAX_SHIFT


def measure_outline_error(person, true_person, head, shift):
    """Return the symmetric mean distance in pixels between two masks' edges above the chin."""
    is_head_region = ~dilate_mask(true_person & ~dilate_mask(head, 4), 4)  # without collars
    chin_row, edges, head_edges = np.argwhere(head)[:, 0].max(), [], []
    for mask, offset in ((person, shift), (true_person, 0)):
        edge = mask & dilate_mask(~mask, 1)
        edges.append(np.argwhere(edge) + offset)
        points = np.argwhere(edge & is_head_region) + offset
        head_edges.append(points[points[:, 0] <= chin_row])
    pairs = zip(head_edges, reversed(edges), strict=True)
    return np.mean([KDTree(target).query(source)[0].mean() for source, target in pairs])


def score_view(result, directory, view, backdrop):
    """Return the outline error in % of the head's width, the PSNR and the backdrop error of 255."""
    truth = read_image(directory / f"{view}.jpg")
    head = read_image(directory / f"{view}.mask.png", "L") > 0.5
    width = read_image(directory / "yaw+0.mask.png", "L").max(0).sum()
    person, true_person = (segment_person(image, backdrop) for image in (result, truth))
    shift = find_translation(result, truth, head)
    return (
        100 * measure_outline_error(person, true_person, head, shift) / width,
        -10 * np.log10(np.mean((np.roll(result, shift, (0, 1)) - truth)[head] ** 2)),
        255 * np.abs(result - truth)[~dilate_mask(person | true_person, 2)].mean(),
    )


def main(heads, out, method, model):
    backdrop, scores = read_image(heads / "backdrop.png"), defaultdict(list)
    for directory in sorted(path.parent for path in heads.glob("*/yaw+0.jpg")):
        (out / directory.name).mkdir(parents=True, exist_ok=True)
        for source, turns in TURNS.items():
            session = EditSession(directory / f"{source}.jpg", model=model, method=method)
            for row, view, yaw, pitch in turns:
                # The rendered eyes turn with the head.
                result = session.render(Turn(yaw, pitch, gaze="head"), force=True)
                result.image.save(out / directory.name / f"{view}.png", compress_level=1)
                (face,) = result.faces
                angle_error = np.abs(np.subtract(face.after, face.before) - (yaw, pitch))
                image = np.asarray(result.image) / 255
                scores[row].append(
                    (*score_view(image, directory, view, backdrop), angle_error[int(yaw == 0)])
                )
    print("turn        outline %  PSNR dB  backdrop  angle error (max)")
    for row, values in scores.items():
        outline, psnr, backdrop_error, angle_error = np.mean(values, axis=0)
        print(
            f"{row:11} {outline:9.2f} {psnr:8.2f} {backdrop_error:9.2f} "
            f"{angle_error:12.1f} ({np.max(values, axis=0)[3]:.1f})"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", type=Path, help="directory of the rendered heads")
    parser.add_argument("out", type=Path, help="output directory")
    parser.add_argument("--method", default="auto", help="as for `rayshift edit`")
    parser.add_argument("--model", help="as for `rayshift edit`")
    main(**vars(parser.parse_args()))
