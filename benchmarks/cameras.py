"""Estimate the cameras of a data set that has true ones, and report the errors.

python benchmarks/cameras.py DATA.zip OUT.zip [--field PRESET|MODEL]
"""

import argparse
import csv
import time

import torch

import rayshift
from rayshift.data.dataset import Dataset

MAX_ALIGNMENT_ERROR = 30  # degrees; larger errors are clamped, so outliers do not set the offset


def compute_correlation(first, second):
    return float(torch.corrcoef(torch.stack([first, second]))[0, 1])


def read_pose_table(path):
    """Return the yaw, pitch and confidence columns as a tensor [3, N]."""
    with path.open() as file:
        rows = list(csv.DictReader(file))
    columns = ("yaw", "pitch", "confidence")
    return torch.tensor([[float(row[column]) for row in rows] for column in columns])


def compute_yaw_errors(yaw, true_yaw, is_360):
    """Return absolute errors [N] in degrees, after the best global rotation if `is_360`."""
    offsets = torch.arange(360 if is_360 else 1)[:, None]
    errors = ((yaw + offsets - true_yaw + 180) % 360 - 180).abs()
    return errors[errors.clamp(max=MAX_ALIGNMENT_ERROR).mean(1).argmin()]


def main(data, out, field):
    start_time, dataset = time.process_time(), Dataset(data)
    resolution = dataset.first_sample.image.width
    path = rayshift.prepare(data, out, size=resolution, cameras="learn", field=field).path
    yaw, pitch, confidence = read_pose_table(path.with_suffix(".poses.csv"))
    true_yaw, true_pitch = dataset.rig.get_angles(dataset.cameras)
    yaw_errors = compute_yaw_errors(yaw, true_yaw, dataset.rig.is_360)
    is_confident = confidence >= confidence.median()
    results = {
        "CPU minutes": (time.process_time() - start_time) / 60,
        "yaw correlation": compute_correlation(yaw, true_yaw),
        "pitch correlation": compute_correlation(pitch, true_pitch),
        "median yaw error": yaw_errors.median(),
        "mean yaw error, confidence at or above the median": yaw_errors[is_confident].mean(),
        "mean yaw error, confidence below the median": yaw_errors[~is_confident].mean(),
        "fraction of front-back confusions": (yaw_errors > 90).float().mean(),
    }
    for name, value in results.items():
        print(f"{name}: {value:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data set with true cameras")
    parser.add_argument("out", help="the relabeled data set to write")
    parser.add_argument("--field", help="a radiance field preset or model to use as the teacher")
    main(**vars(parser.parse_args()))
