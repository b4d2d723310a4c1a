"""Data set files that several test modules build."""

import json

from PIL import Image
from samples import encode_image

from rayshift import Rig

GRAY_LEVEL_AT_ZERO_YAW = 100


def make_labeled_files(yaws):
    """Return the files of an EG3D data set whose gray levels are GRAY_LEVEL_AT_ZERO_YAW + yaw."""
    files = {
        f"{index}.png": encode_image(Image.new("L", (16, 16), GRAY_LEVEL_AT_ZERO_YAW + yaw))
        for index, yaw in enumerate(yaws)
    }
    labels = list(zip(files, Rig().camera(yaws).label.tolist(), strict=True))
    # Reversed, so that a reader must match the labels to the images by name.
    return files | {"dataset.json": json.dumps({"labels": labels[::-1]})}
