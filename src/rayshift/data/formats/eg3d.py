"""StyleGAN and EG3D data sets: images with a `dataset.json`. `data.writer` writes this format."""

import json
import posixpath
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import safetensors.torch

from rayshift.config.base import from_dict
from rayshift.core import ModelCard, Rig
from rayshift.data.archive import Archive
from rayshift.data.index import (
    CAMERA_LABEL_SIZE,
    DatasetIndex,
    PoseLabelMetadata,
    parse_array,
)
from rayshift.data.listing import normalize_path
from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.media.images import is_image

FORMAT_NAME = "EG3D"
INDEX_NAME = "dataset.json"
FILE_PATTERN = r"dataset\.json|estimator\.safetensors"
POSE_ESTIMATOR_NAME = "estimator.safetensors"
METADATA_KEY = "rayshift"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class DatasetMetadata:
    """The value of METADATA_KEY, which the official code ignores. Field names are stored keys."""

    format: int = FORMAT_VERSION
    rig: Rig | None = None
    card: ModelCard = field(default_factory=ModelCard)
    learned: PoseLabelMetadata | None = None  # present if pose labeling estimated the cameras


def read_index(archive: Archive) -> DatasetIndex | None:
    """Read the outermost `dataset.json` that has cameras, or return None if there is none."""
    index_files = {}
    for path in _find_outermost_index_files(archive):
        metadata, entries = _read_index_file(archive, path)
        if not all(isinstance(label, int) for _, label in entries):  # class labels are ignored
            index_files[path] = metadata, entries
        elif archive.as_v1:
            directory = path.removesuffix(INDEX_NAME)
            names = [name for name in filter(is_image, archive.names) if name.startswith(directory)]
            return DatasetIndex("images", names)
    if not index_files:
        return None
    index_path, *other_paths = index_files
    if other_paths:
        raise InvalidInputError(
            f"found several data sets with cameras, {index_path} and {other_paths[0]}, whose world "
            "frames may differ; pass one of them, or prepare them with another --cameras than keep"
        )
    metadata, entries = index_files[index_path]
    index = DatasetIndex(
        FORMAT_NAME, rig=metadata.rig, card=metadata.card, pose_label_metadata=metadata.learned
    )
    if metadata.learned is not None:
        index.warnings += metadata.learned.doubts
        content = archive.read_bytes(archive.resolve_path(index_path, POSE_ESTIMATOR_NAME))
        with wrap_errors(POSE_ESTIMATOR_NAME, safetensors.SafetensorError):
            index.pose_estimator_state = safetensors.torch.load(content)
    labels = {archive.resolve_path(index_path, name): values for name, values in entries}
    with np.errstate(over="ignore"):  # an infinite camera is skipped later
        for name in sorted(labels):
            with index.skip_on_error(name):
                label = parse_array(
                    labels[name], f"its label in {index_path}", (CAMERA_LABEL_SIZE,)
                )
                index.add_image(archive, name, label.astype(np.float32))
    return index


def add_model_cards(archive: Archive, index: DatasetIndex) -> None:
    """Give `index` the license and credit of each `dataset.json` that has its images below it."""
    cards = []
    for path in _find_index_files(archive):
        directory = path.removesuffix(INDEX_NAME)
        if any(name.startswith(directory) for name in index.names):
            with index.skip_on_error(path):
                cards.append(_read_index_file(archive, path)[0].card)
                if all(name.startswith(directory) for name in index.names):
                    index.card = cards[-1]
    index.card = replace(
        index.card,
        licence="; ".join(dict.fromkeys(card.licence for card in cards if card.licence)),
        credit="; ".join(dict.fromkeys(card.credit for card in cards if card.credit)),
    )


def _find_index_files(archive: Archive) -> list[str]:
    return [name for name in archive.names if posixpath.basename(name) == INDEX_NAME]


def _find_outermost_index_files(archive: Archive) -> list[str]:
    return [
        path
        for path in _find_index_files(archive)
        if not any(
            normalize_path(f"{parent}/{INDEX_NAME}") in archive
            for parent in PurePosixPath(path).parents[1:]
        )
    ]


def _read_index_file(archive: Archive, path: str) -> tuple[DatasetMetadata, list[Any]]:
    """Return the metadata and the [name, label] pairs of a `dataset.json`."""
    content = archive.read_bytes(path)
    with wrap_errors(path, ValueError, RecursionError):
        document = json.loads(content)
    with wrap_errors(path):
        if not isinstance(document, dict) or "labels" not in document:
            raise InvalidInputError('expected a JSON object with the key "labels"')
        entries = document["labels"] or []
        if not isinstance(entries, list) or not all(map(_is_label_entry, entries)):
            raise InvalidInputError('"labels" must be null or a list of [name, label] pairs')
        metadata = document.get(METADATA_KEY, {})
        if not isinstance(metadata, dict):
            raise InvalidInputError(f'"{METADATA_KEY}" must be a JSON object')
        if (version := metadata.get("format", FORMAT_VERSION)) != FORMAT_VERSION:
            raise InvalidInputError(
                f"format must be {FORMAT_VERSION}, got {version}; upgrade Rayshift to read it"
            )
        return from_dict(DatasetMetadata, metadata), entries


def _is_label_entry(entry: object) -> bool:
    return isinstance(entry, list) and len(entry) == 2 and isinstance(entry[0], str)
