"""Writing generated views as a directory that is also a data set, in three camera formats."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched, chain, product
from pathlib import Path

import torch
from PIL import Image

from rayshift.api.rendering import ViewAngles, ViewRenderer
from rayshift.config.base import to_dict
from rayshift.core import Camera, ModelCard, Rig
from rayshift.core.hashing import hash_weights
from rayshift.data.formats import colmap, eg3d, nerf
from rayshift.errors import InvalidInputError
from rayshift.files import check_writable, lock_directory
from rayshift.media.images import write_image
from rayshift.outputs import OutputGuard

COLMAP_DIRECTORY_NAME = "sparse"
CAMERA_FILE_NAMES = (
    nerf.INDEX_NAME,
    *(f"{COLMAP_DIRECTORY_NAME}/{stem}.txt" for stem in ("cameras", "images", "points3D")),
)
GENERATED_KEY = "generated"  # of dataset.json; holds `_ViewIndex.source` and `.names`
CAMERA_TOLERANCE = 1e-4
WRITER_THREAD_COUNT = 8
WRITES_PER_BATCH = 32


@dataclass
class _ViewIndex:
    """The views in a directory."""

    source: dict[str, str]  # everything but the seed that determines the subject of a view
    names: set[str] = field(default_factory=set)  # of all images, with or without a camera
    labels: dict[str, list[float]] = field(default_factory=dict)  # camera labels by image name


def write_view_dataset(
    renderer: ViewRenderer,
    seeds: Sequence[int],
    views: Sequence[ViewAngles],
    output_directory: Path,
    overwrite: bool = False,
) -> None:
    """Write a PNG file for each seed and view, and the cameras of the RGB images.

    The cameras are written in the EG3D, NeRF and COLMAP formats. Earlier views of the same model
    and settings stay listed. Concurrent calls for one directory run one after the other.
    """
    check_writable(output_directory / eg3d.INDEX_NAME)
    has_cameras = renderer.model.needs_camera and renderer.layer == "rgb"
    names = [_format_image_name(renderer, seed, view) for seed, view in product(seeds, views)]
    labels = renderer.build_cameras(views).label.tolist() * len(seeds)
    images = iter(renderer.render_views(seeds, views))
    images = chain([next(images)], images)  # a model that cannot render leaves no directory

    guard = OutputGuard("generate", overwrite)
    with lock_directory(output_directory):
        index = _start_index(guard, output_directory, _describe_source(renderer), names)
        # Written first too, so that the views of a killed command are not mixed with others.
        _write_dataset_json(guard, output_directory, index, renderer)

        def write_view(name: str, label: list[float], image: Image.Image) -> None:
            with guard.atomic_write(output_directory / name) as temporary_path:
                write_image(image, temporary_path, renderer.provenance)
            if has_cameras:
                index.labels[name] = label

        try:
            # Encoding and `fsync` release the GIL, and take longer than rendering on a GPU.
            with ThreadPoolExecutor(WRITER_THREAD_COUNT) as pool:
                for batch in batched(
                    zip(names, labels, images, strict=True), WRITES_PER_BATCH, strict=False
                ):
                    for future in [pool.submit(write_view, *view) for view in batch]:
                        future.result()
        finally:
            _write_dataset_json(guard, output_directory, index, renderer)
            _write_camera_files(guard, output_directory, index, renderer.resolution)


def _describe_source(renderer: ViewRenderer) -> dict[str, str]:
    model = renderer.model.get_base_model()
    latent = (
        b"" if renderer.fixed_latent is None else renderer.fixed_latent.numpy(force=True).tobytes()
    )
    return {
        "model": hashlib.sha256(hash_weights(model).encode() + latent).hexdigest(),
        "rig": hashlib.sha256(json.dumps(to_dict(model.rig)).encode()).hexdigest(),
        "size": str(renderer.resolution),
        "truncation": f"{renderer.truncation:g}, cutoff {renderer.truncation_cutoff}",
    }


def _start_index(
    guard: OutputGuard, directory: Path, source: dict[str, str], names: Sequence[str]
) -> _ViewIndex:
    """Check that `names` may be written, and return the index with the earlier views to keep."""
    index_path = directory / eg3d.INDEX_NAME
    is_own_index = guard.is_unchanged_output(index_path)
    guard.check_paths(directory / name for name in (eg3d.INDEX_NAME, *CAMERA_FILE_NAMES, *names))
    if not (is_own_index or guard.overwrite) and (directory / COLMAP_DIRECTORY_NAME).exists():
        raise InvalidInputError(
            f"{directory} contains a COLMAP model; choose another output, or pass --overwrite"
        )
    earlier = _read_index(index_path) or _ViewIndex(source)
    kept_names = {name for name in earlier.names - set(names) if (directory / name).exists()}
    if earlier.source != source and kept_names:
        if not guard.overwrite:
            difference = next(key for key in source if source[key] != earlier.source.get(key))
            raise InvalidInputError(
                f"{directory} holds views with another {difference}; choose another output, or "
                "pass --overwrite to replace them"
            )
        for name in kept_names:
            guard.remove_stale_output(directory / name)
        kept_names = set()
    labels = {name: label for name, label in earlier.labels.items() if name in kept_names}
    return _ViewIndex(source, kept_names | set(names), labels)


def _read_index(path: Path) -> _ViewIndex | None:
    """Return None if `path` is missing, or is not an index that `_write_dataset_json` wrote."""
    try:
        document = json.loads(path.read_bytes())
        generated = document[GENERATED_KEY]
        names = {name for name in generated["names"] if Path(name).name == name}
        return _ViewIndex(dict(generated["source"]), names, dict(document["labels"] or []))
    except FileNotFoundError, ValueError, KeyError, TypeError, RecursionError:
        return None


def _write_dataset_json(
    guard: OutputGuard, directory: Path, index: _ViewIndex, renderer: ViewRenderer
) -> None:
    card = ModelCard(licence=renderer.model.card.licence, credit=renderer.model.card.credit)
    metadata = eg3d.DatasetMetadata(rig=_fit_rig(renderer.model.rig, index), card=card)
    document = {
        GENERATED_KEY: {"source": index.source, "names": sorted(index.names)},
        eg3d.METADATA_KEY: to_dict(metadata),
        "labels": sorted(index.labels.items()) or None,
    }
    guard.write_bytes(directory / eg3d.INDEX_NAME, json.dumps(document).encode())


def _fit_rig(rig: Rig, index: _ViewIndex) -> Rig | None:
    """Return `rig` with the ranges of the views, or None if any is zoomed, shifted or rolled."""
    if not index.labels:
        return None
    cameras = Camera.from_label(list(index.labels.values()))
    upright_labels = rig.canonicalize_camera(cameras).label
    is_upright = torch.allclose(cameras.label, upright_labels, atol=CAMERA_TOLERANCE)
    return rig.fit_ranges(cameras) if is_upright else None


def _write_camera_files(
    guard: OutputGuard, directory: Path, index: _ViewIndex, resolution: int
) -> None:
    """Write the cameras in the NeRF and COLMAP formats, or delete those files if there are none."""
    if not index.labels:
        for name in CAMERA_FILE_NAMES:
            guard.remove_stale_output(directory / name)
        return
    names = sorted(index.labels)
    cameras = Camera.from_label([index.labels[name] for name in names])
    transforms = nerf.format_transforms(names, cameras, resolution)
    guard.write_bytes(directory / nerf.INDEX_NAME, transforms.encode())
    for name, text in colmap.format_text_model(names, cameras, resolution).items():
        guard.write_bytes(directory / COLMAP_DIRECTORY_NAME / name, text.encode())


def _format_image_name(renderer: ViewRenderer, seed: int, view: ViewAngles) -> str:
    stem = f"seed{seed:04d}"
    if renderer.model.needs_camera:
        stem += f"_yaw{view.yaw:+g}_pitch{view.pitch:+g}"
    if renderer.layer != "rgb":
        stem += f"_{renderer.layer}"
    return f"{stem}.png"
