"""Measure head turns and inversions on portraits, and draw the images of the editing guide.

python benchmarks/editing.py PORTRAITS FACES.zip [--out DIRECTORY] [--identity NET.onnx] [--paper 4]
"""

import argparse
import math
import time
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import mean, median

import torch

from rayshift import EditSession, Turn
from rayshift.data.dataset import Dataset
from rayshift.media.image_grid import make_image_grid
from rayshift.media.images import pil_to_tensor, quantize, tensor_to_pil, write_image
from rayshift.metrics.distances import psnr
from rayshift.ops.image import gaussian_blur
from rayshift.perception.alignment import compute_alignment_box
from rayshift.perception.crop_box import CropBox
from rayshift.perception.faces import detect_largest_faces
from rayshift.perception.identity import FaceEmbedder
from rayshift.perception.lpips import LPIPS

TINY_YAW, SMALL_YAW, MEDIUM_YAW, LARGE_YAW = 0.3, 5, 15, 25
NUM_CALIBRATION_IMAGES = 200
CHEEK_VERTEX_INDICES = [50, 280]
CHEEK_RADIUS = 0.22  # in units of the mean face
DETAIL_SIGMA = 1.5  # pixels
CELL_CROP_SCALE = 1.2
CELL_RESOLUTION = 224
PREVIEW_SIZE, NUM_PREVIEW_FRAMES = 400, 5
# For each image: its number of columns, and each cell's portrait and (yaw, pitch, roll).
EXAMPLE_ANGLES = ((0, 0, 0), (15, 0, 0), (-25, 0, 0), (0, -10, 0), (0, 0, 10))
FIGURES = {
    "turns.jpg": (6, [(n, (yaw, 0, 0)) for n in (9, 13, 1, 14) for yaw in (15, 0, -15)]),
    "editing.jpg": (5, [(n, angles) for n in (8, 20, 4) for angles in EXAMPLE_ANGLES]),
    "editing-limits.jpg": (
        4,
        [(n, (0, 0, 0)) for n in (17, 18, 12, 3)]
        + [(17, (25, 0, 0)), (18, (-25, 0, 0)), (12, (25, 0, 0)), (3, (-25, 0, 0))],
    ),
}

measurements = defaultdict(list)


def record_value(name, value):
    measurements[name].append(float(value))


def print_report():
    for name, values in measurements.items():
        summary = f"median {median(values):.3f}, {min(values):.3f} to {max(values):.3f}"
        print(f"{name}: {mean(values):.3f} ({summary})")


def detect_face(pixels):
    return detect_largest_faces(pixels[None])[0]


def compute_keypoint_offset(face):
    """Return the nose's offset from between the ears: a yaw measure independent of the mesh."""
    _, _, nose, _, left_ear, right_ear = face.detection.keypoints
    ear_to_ear = right_ear - left_ear
    return float((nose - (left_ear + right_ear) / 2) @ ear_to_ear / ear_to_ear.square().sum())


def calibrate_keypoint_yaw(dataset_path):
    """Return the degrees of yaw per unit of keypoint offset, fitted to a labeled data set."""
    dataset, pairs = Dataset(dataset_path), []
    for sample in dataset.iter_samples(max_count=NUM_CALIBRATION_IMAGES):
        if face := detect_face(pil_to_tensor(sample.image)):
            yaw, _ = dataset.rig.get_angles(sample.camera)
            pairs.append((compute_keypoint_offset(face), float(yaw)))
    return sum(yaw * yaw for _, yaw in pairs) / sum(offset * yaw for offset, yaw in pairs)


def compute_cheek_detail(pixels, face):
    """Return the high-frequency energy of both cheeks, at the photo's resolution."""
    radius, energy = round(CHEEK_RADIUS * face.scale), 0.0
    for x, y in face.mesh[CHEEK_VERTEX_INDICES, :2].round().int().tolist():
        patch = pixels[:, y - radius : y + radius, x - radius : x + radius].float().mean(0)
        energy += (patch - gaussian_blur(patch, DETAIL_SIGMA / len(patch))).square().mean()
    return energy


def render_pixels(session, yaw, pitch=0, roll=0):
    return session.render(Turn(yaw, pitch, roll=roll), force=True, measure=False).photo.pixels


def measure_time(name, function, count=1):
    start_time = time.process_time()
    for index in range(count):
        result = function(index)
    record_value(f"CPU seconds: {name}", (time.process_time() - start_time) / count)
    return result


def measure_speed(path):
    """Return a session of the photo at `path`, after timing its first turns."""
    session = measure_time("detection", lambda _: EditSession(path))
    measure_time("first turn", lambda _: render_pixels(session, MEDIUM_YAW + 1))
    measure_time("further turn", lambda _: session.render(Turn(-MEDIUM_YAW - 1), force=True))
    session.preview(Turn(1), PREVIEW_SIZE)
    measure_time(
        "preview", lambda index: session.preview(Turn(10 + index), PREVIEW_SIZE), NUM_PREVIEW_FRAMES
    )
    return session


def measure_turns(original, face, results, embedder, degrees_per_offset):
    """Record the measurements of `results`, which maps each yaw to its uint8 image."""
    embedding = embedder.compute_embedding(original, face)
    for yaw, pixels in results.items():
        turned, prefix, sign = detect_face(pixels), f"{abs(yaw)}°", math.copysign(1, yaw)
        if yaw == TINY_YAW:
            left, top, right, bottom = face.box
            before, after = (x[:, top:bottom, left:right] / 127.5 for x in (original, pixels))
            color_shift = 127.5 * (before - after).mean((1, 2)).abs().max()
            record_value(f"{prefix}: PSNR", psnr(before, after))
            record_value(f"{prefix}: color shift of 255", color_shift)
        elif yaw == SMALL_YAW:
            ratio = compute_cheek_detail(pixels, turned) / compute_cheek_detail(original, face)
            record_value(f"{prefix}: cheek detail kept", ratio)
        else:
            offset = compute_keypoint_offset(turned) - compute_keypoint_offset(face)
            distance = (embedder.compute_embedding(pixels, turned) - embedding).norm()
            record_value(f"{prefix}: mesh", sign * (turned.yaw - face.yaw))
            record_value(f"{prefix}: within 3°", abs(turned.yaw - face.yaw - yaw) <= 3)
            record_value(f"{prefix}: detector", sign * degrees_per_offset * offset)
            record_value(f"{prefix}: identity distance", distance)


def measure_inversion(session, quality):
    start_time = time.process_time()
    subject = session.get_subject()
    record_value(f"{quality}: CPU seconds", time.process_time() - start_time)
    target = 2 * subject.crop_box.extract_crop(session.photo.pixels, subject.model.size) - 1
    reconstruction = subject.render_view().clamp(-1, 1)
    record_value(f"{quality}: PSNR", psnr(reconstruction, target))
    record_value(f"{quality}: LPIPS", LPIPS(torch.device("cpu"))(target, reconstruction))
    views = torch.cat([subject.render_view(-MEDIUM_YAW), subject.render_view(MEDIUM_YAW)])
    left, right = detect_largest_faces(quantize(views))
    if left and right:
        record_value(f"{quality}: generator's turn for {MEDIUM_YAW}°", (right.yaw - left.yaw) / 2)


def draw_figures(paths, out):
    """Write the images of FIGURES, whose portraits are indices into `paths`."""
    open_session = cache(lambda index: EditSession(paths[index]))
    for name, (num_columns, cells) in FIGURES.items():
        images = []
        for index, angles in cells:
            session = open_session(index)
            box = compute_alignment_box(detect_face(session.photo.pixels), "ffhq")
            side = min(CELL_CROP_SCALE * box.side, *session.size)
            x, y = (
                min(max(center, side / 2), length - side / 2)
                for center, length in zip((box.x, box.y), session.size, strict=True)
            )
            pixels = render_pixels(session, *angles)
            crop = CropBox(x, y, side).extract_crop(pixels, CELL_RESOLUTION)
            images.append(tensor_to_pil(2 * crop[0] - 1))
        write_image(make_image_grid(images, num_columns), out / name, quality=78)


def main(portraits, faces, out, identity, count, paper):
    paths = sorted(portraits.iterdir())
    if out:
        draw_figures(paths, out)
    if not count:
        return
    degrees_per_offset, embedder = calibrate_keypoint_yaw(faces), FaceEmbedder(identity)
    for index, path in enumerate(paths[:: max(len(paths) // count, 1)][:count]):
        session = measure_speed(path)
        original = session.photo.pixels
        face = detect_face(original)
        large_yaw = -LARGE_YAW if face.yaw > 0 else LARGE_YAW  # across the front, to stay in range
        yaws = (TINY_YAW, SMALL_YAW, MEDIUM_YAW, -MEDIUM_YAW, large_yaw)
        results = {yaw: render_pixels(session, yaw) for yaw in yaws}
        measure_turns(original, face, results, embedder, degrees_per_offset)
        if index < paper:
            measure_inversion(session, "fast")
            measure_inversion(EditSession(path, quality="paper"), "paper")
    print_report()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("portraits", type=Path, help="directory of photos")
    parser.add_argument("faces", type=Path, help="data set of aligned faces with cameras")
    parser.add_argument("--out", type=Path, help="directory for the images")
    parser.add_argument("--count", type=int, default=24, help="photos to measure")
    parser.add_argument("--identity", help="an ONNX face embedder to use instead of ArcFace")
    parser.add_argument("--paper", type=int, default=4, help="photos to invert with both qualities")
    main(**vars(parser.parse_args()))
