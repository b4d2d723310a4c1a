"""Reading the images of a directory or zip archive."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from rayshift.core import Camera
from rayshift.data.archive import Archive
from rayshift.data.formats import read_index
from rayshift.data.index import Calibration
from rayshift.data.reader import FINGERPRINT_IMAGE_COUNT, get_strided_indices
from rayshift.data.rectification import Rectification
from rayshift.data.sample import Sample, center_crop_camera
from rayshift.errors import RayshiftError, wrap_errors
from rayshift.media.images import ImageGeometry, decode_image_and_geometry, read_geometry
from rayshift.runtime.threads import map_in_threads

# Reading every file of a large data set would take minutes. A sample always gets its exact camera;
# a rare exception that the probes miss affects only the statistics of the cameras.
GEOMETRY_PROBE_COUNT = 128
PREPARED_PROBE_COUNT = 2  # Rayshift stores a rig only with images of one size


class ArchiveReader:
    """The `ImageReader` of an archive. If `with_cameras` is false, camera files are ignored."""

    is_random = False
    is_thread_safe = True

    def __init__(self, archive: Archive, with_cameras: bool = True) -> None:
        self.archive = archive
        self.index = read_index(archive, with_cameras)

    def load_sample(self, index: int, min_size: int | None, seed: int) -> Sample:
        name = self.index.names[index]
        content = self.archive.read_bytes(name)
        image, geometry = decode_image_and_geometry(content, name, self.index.drop_alpha, min_size)
        if not self.index.labels:
            return Sample(name, image, None)
        sample = Sample(name, image, Camera.from_label(self.index.labels[index], check=False))
        with wrap_errors(name):
            rectification = Rectification.from_calibration(geometry, self._get_calibration(index))
            return rectification.transform_sample(sample, min_size)

    def compute_cropped_cameras(self) -> Camera:
        """An unreadable image keeps its camera as the file states it."""
        cameras = self.index.get_cameras()
        indices_by_key = defaultdict(list)
        for index, geometry in enumerate(self._read_geometries()):
            if geometry is not None:
                indices_by_key[geometry, self._get_calibration(index)].append(index)
        labels = cameras.label
        for (geometry, calibration), indices in indices_by_key.items():
            with suppress(RayshiftError):
                rectification = Rectification.from_calibration(geometry, calibration)
                camera = rectification.transform_camera(cameras[indices])
                labels[indices] = center_crop_camera(camera, geometry.size).label
        return Camera.from_label(labels, check=False)

    def compute_content_hash(self, indices: Iterable[int]) -> str:
        indices = list(indices)
        calibrations = [self._get_calibration(index) for index in indices]
        return hashlib.sha256(f"{self._hash_files(indices)}{calibrations}".encode()).hexdigest()

    def compute_fingerprint(self) -> str:
        """Hash the file sizes, the cameras as the files state them, and a subset of the images."""
        names = self.index.names
        digest = hashlib.sha256(np.array([self.archive.get_size(name) for name in names]).tobytes())
        digest.update(np.array(self.index.labels).tobytes())
        indices = get_strided_indices(len(names), FINGERPRINT_IMAGE_COUNT)
        digest.update(self._hash_files(indices).encode())
        return digest.hexdigest()

    def compute_v1_fingerprint(self) -> str | None:
        with suppress(RayshiftError):
            archive = Archive(self.archive.path, as_v1=True)
            return ArchiveReader(archive).compute_fingerprint()
        return None

    def _get_calibration(self, index: int) -> Calibration | None:
        return self.index.calibrations.get(self.index.names[index])

    def _read_geometries(self) -> list[ImageGeometry | None]:
        """Read each image's size and orientation, or only a subset's if those are all equal."""

        def try_read_geometry(index: int) -> ImageGeometry | None:
            name = self.index.names[index]
            with suppress(RayshiftError):
                return read_geometry(self.archive.read_bytes(name), name)
            return None

        count = len(self.index.names)
        probe_count = GEOMETRY_PROBE_COUNT if self.index.rig is None else PREPARED_PROBE_COUNT
        indices = get_strided_indices(count, probe_count)
        geometries = list(map_in_threads(try_read_geometry, indices))
        if len(geometries) == count:
            return geometries
        if len(distinct_geometries := set(geometries) - {None}) == 1:
            return [distinct_geometries.pop()] * count
        return list(map_in_threads(try_read_geometry, range(count)))

    def _hash_files(self, indices: Iterable[int]) -> str:
        digest = hashlib.sha256(bytes([self.index.drop_alpha]))
        for index in indices:
            with suppress(RayshiftError):
                digest.update(self.archive.read_bytes(self.index.names[index]))
        return digest.hexdigest()
