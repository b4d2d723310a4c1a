"""The input of `prepare`: the images of a directory or zip archive, and the frames of videos."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from rayshift.core import ModelCard, Rig
from rayshift.data.archive import Archive
from rayshift.data.dataset import Dataset, Sample
from rayshift.data.formats import read_index
from rayshift.errors import NotApplicableError, RayshiftError
from rayshift.files import PathLike, require_path
from rayshift.media import video
from rayshift.media.images import is_image
from rayshift.progress import create_progress_bar, logger


class ImageSource:
    """The images and video frames at a path.

    Args:
        source: A video file, or a directory or zip archive in any supported format.
        frame_stride: One in this many video frames is read.
        with_cameras: If false, camera files are ignored.
        ignore: Files to exclude, such as earlier outputs inside the source directory.

    Attributes:
        dataset: The still images, or None if the source has only videos.
        skipped: The reason why each file was skipped, by name. It grows as files are read.
        rig: The rig of the still images, or None if they have no cameras.
    """

    def __init__(
        self, source: PathLike, frame_stride: int, with_cameras: bool, ignore: Sequence[Path]
    ) -> None:
        path = require_path(source)
        self.frame_stride = frame_stride
        self.dataset: Dataset | None = None
        self.skipped: dict[str, str] = {}
        self.rig: Rig | None = None
        self.card = ModelCard(data=path.resolve().name)
        if video.is_video(path.name) and not path.is_dir():
            self._video_paths = {path.name: path}
            return

        archive = Archive(path, ignore)
        video_names = filter(video.is_video, archive.names)
        self._video_paths = {name: archive.get_path(name) for name in video_names}
        if not self._video_paths or any(map(is_image, archive.names)):
            self.dataset = Dataset(archive, with_cameras)
            self.skipped = self.dataset.skipped
            self.rig = self.dataset.rig
            self.card = self.dataset.card
            for warning in self.dataset.get_warnings():
                logger.warning("%s: %s", path, warning)
        else:
            self.skipped = read_index(archive, with_cameras=False).skipped
        for name in self._video_paths:
            self.skipped.pop(name, None)

    def iter_samples(self, resolution: int | None = None) -> Iterator[Sample]:
        """Yield the readable images, then the video frames, center-cropped to any `resolution`."""
        if self.dataset is not None:
            # Without a readable image, videos can still provide the samples.
            with suppress(RayshiftError) if self._video_paths else nullcontext():
                if resolution and (size := min(self.dataset.first_sample.image.size)) < resolution:
                    logger.warning("the images are enlarged from %d to %d px", size, resolution)
            samples = self.dataset.iter_samples(resolution)
            yield from create_progress_bar(samples, "reading", total=len(self.dataset))
        for name, path in self._video_paths.items():
            try:
                for sample in self._iter_video_frames(name, path, resolution):
                    yield sample.center_crop(resolution) if resolution else sample
            except RayshiftError as error:
                self.skipped[name] = str(error).removeprefix(f"{path}: ")

    def _iter_video_frames(self, name: str, path: Path, min_size: int | None) -> Iterator[Sample]:
        if self.rig is not None:
            raise NotApplicableError("video frames have no cameras, unlike the other images")
        if not path.is_file():
            raise NotApplicableError("videos are not read from zip archives; extract it first")
        frames = video.read_video(path, self.frame_stride, min_size)
        for frame_index, image in create_progress_bar(frames, name):
            yield Sample(f"{name}, frame {frame_index}", image, None)
