"""Writing a data set as a zip archive in EG3D's format."""

import io
import json
import zipfile
from array import array
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

import numpy as np
import safetensors.torch
from numpy.typing import NDArray
from torch import Tensor

from rayshift.config.base import to_dict
from rayshift.core import Camera, ModelCard, Rig
from rayshift.data.dataset import Sample
from rayshift.data.formats import eg3d
from rayshift.data.index import CAMERA_LABEL_SIZE, PoseLabelMetadata
from rayshift.errors import InvalidInputError
from rayshift.files import atomic_write
from rayshift.runtime.threads import map_in_threads

IMAGES_PER_DIRECTORY = 1000  # as in StyleGAN's dataset_tool.py


def write_dataset(
    samples: Iterable[Sample],
    output_path: Path,
    rig: Rig | None,
    card: ModelCard,
    pose_label_metadata: PoseLabelMetadata | None = None,
    pose_estimator_state: Mapping[str, Tensor] | None = None,
) -> int:
    """Write `samples` atomically as a zip archive that the official code can also read.

    Args:
        samples: The images, all with or all without a camera.
        output_path: Path of the zip archive.
        rig: Rig of the cameras. Its ranges are refitted to the cameras of `samples`.
        card: Name, license and credit of the data.
        pose_label_metadata: Provenance of the cameras, if pose labeling estimated them.
        pose_estimator_state: State dict of the network that estimated them.

    Returns:
        The number of images written.
    """
    label_values = array("f")
    image_count = 0
    # Entries are written by ZipInfo, whose fixed timestamp makes the output reproducible.
    with (
        atomic_write(output_path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        for sample, png_bytes in map_in_threads(_encode_sample, samples):
            archive.writestr(zipfile.ZipInfo(format_image_name(image_count)), png_bytes)
            image_count += 1
            if sample.camera is not None:
                label_values.extend(sample.camera.label[0].tolist())
        if image_count == 0:
            raise InvalidInputError(f"no image was usable, so {output_path} was not written")

        labels = np.frombuffer(label_values, np.float32).reshape(-1, CAMERA_LABEL_SIZE)
        rig = rig.fit_ranges(Camera.from_label(labels)) if rig and label_values else None
        if pose_estimator_state:
            state = {key: value.cpu().contiguous() for key, value in pose_estimator_state.items()}
            entry = zipfile.ZipInfo(eg3d.POSE_ESTIMATOR_NAME)
            archive.writestr(entry, safetensors.torch.save(state))
        metadata = eg3d.DatasetMetadata(rig=rig, card=card, learned=pose_label_metadata)
        with archive.open(zipfile.ZipInfo(eg3d.INDEX_NAME), "w") as index_file:
            _write_index(index_file, metadata, labels)
    return image_count


def _write_index(
    file: IO[bytes], metadata: eg3d.DatasetMetadata, labels: NDArray[np.float32]
) -> None:
    """Write dataset.json row by row: `labels` [N, 25] would be many times larger as lists."""
    file.write(f'{{"{eg3d.METADATA_KEY}": {json.dumps(to_dict(metadata))},\n"labels": '.encode())
    if len(labels) == 0:
        file.write(b"null}")
        return
    file.write(b"[")
    for index, label in enumerate(labels):
        # str() gives the shortest decimal that reads back as the same float32.
        entry = json.dumps([format_image_name(index), [float(str(value)) for value in label]])
        separator = "," if index > 0 else ""
        file.write(f"{separator}\n{entry}".encode())
    file.write(b"]}")


def format_image_name(index: int) -> str:
    """Return the path in the written archive of the image at `index`."""
    return f"{index // IMAGES_PER_DIRECTORY:05d}/img{index:08d}.png"


def _encode_sample(sample: Sample) -> tuple[Sample, bytes]:
    buffer = io.BytesIO()
    sample.image.save(buffer, "PNG", compress_level=1, icc_profile=None)
    return sample, buffer.getvalue()
