"""Reading and writing video files. PyAV is imported on first use."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import GifImagePlugin, Image

from rayshift.errors import InvalidInputError, wrap_errors
from rayshift.files import PathLike, atomic_write
from rayshift.media.color import BT709_PRIMARIES, SRGB_TRANSFER, Cicp, convert_cicp_to_srgb
from rayshift.media.image16 import array_to_pil
from rayshift.media.orientation import ORIENTATIONS, apply_orientation, get_orientation_matrix
from rayshift.media.provenance import Provenance
from rayshift.media.xmp import build_xmp

if TYPE_CHECKING:
    from av import VideoFrame
    from av.video.reformatter import VideoReformatter

OUTPUT_SUFFIXES = (".mp4", ".gif")
INPUT_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi")
H264_OPTIONS = {"crf": "17", "preset": "veryfast"}
# Without these allowlists, a playlist with a video's suffix could open other files or hosts.
DEMUXER_OPTIONS = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "file"}
BT709_MATRIX = 1
LIMITED_RANGE = 1
MAX_PIXEL_ASPECT_RATIO = 4

# The containers of an XMP packet, from part 3 of the XMP specification.
MP4_XMP_BOX_TYPE = b"uuid" + bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
GIF_XMP_HEADER = b"!\xff\x0bXMP DataXMP"
GIF_XMP_TRAILER = bytes([1, *range(255, -1, -1), 0])
GIF_TRAILER = b";"
MIN_GIF_DELAY = 2  # centiseconds; browsers replace a shorter delay by 10


def is_video(name: str) -> bool:
    """Return whether the file name has the suffix of a supported video format."""
    return name.lower().endswith(INPUT_SUFFIXES)


def write_video(
    frames: Iterable[Image.Image],
    path: PathLike,
    fps: int = 30,
    comment: str = "",
    provenance: Provenance | None = None,
) -> None:
    """Write a video atomically, holding one frame in memory at a time.

    Args:
        frames: At least one sRGB image, all of equal size.
        path: Output file. The suffix .gif selects a looping GIF, and any other selects H.264.
        fps: Frames per second.
        comment: Text for the file's metadata.
        provenance: Origin to record in the metadata. Every output of a model has one.
    """
    with atomic_write(path) as temporary_path:
        write = _write_gif if Path(path).suffix.lower() == ".gif" else _write_mp4
        write(frames, temporary_path, fps, comment, provenance)


def read_video(
    path: Path, frame_stride: int, min_size: int | None = None
) -> Iterator[tuple[int, Image.Image]]:
    """Yield the index and the image of every `frame_stride`-th frame, as a player displays it.

    The images are upright and sRGB, and have square pixels. If `min_size` is given, they are
    reduced to a short side of twice that, before the color conversion.
    """
    import av

    with (
        wrap_errors(path, av.FFmpegError),
        av.open(str(path.absolute()), options=dict(DEMUXER_OPTIONS)) as container,
    ):
        if (stream := container.streams.best("video")) is None:
            raise InvalidInputError("the file has no video stream")
        assert isinstance(stream, av.VideoStream)
        aspect_ratio = float(stream.sample_aspect_ratio or 1)
        if not 1 / MAX_PIXEL_ASPECT_RATIO <= aspect_ratio <= MAX_PIXEL_ASPECT_RATIO:
            raise InvalidInputError(
                f"the pixel aspect ratio must be from 1/{MAX_PIXEL_ASPECT_RATIO} to "
                f"{MAX_PIXEL_ASPECT_RATIO}, got {aspect_ratio:g}"
            )
        stream.codec_context.thread_type = "AUTO"  # by default, only slices are decoded in parallel
        reformatter = av.video.reformatter.VideoReformatter()
        orientation = 1
        for index, frame in islice(enumerate(container.decode(stream)), 0, None, frame_stride):
            if index == 0:
                orientation = _read_display_orientation(frame)
            width, height = frame.width * aspect_ratio, frame.height
            scale = min(2 * min_size / min(width, height), 1) if min_size else 1
            size = round(scale * width), round(scale * height)
            yield index, _convert_frame(frame, reformatter, size, orientation)


def _read_display_orientation(frame: VideoFrame) -> int:
    """Return the EXIF orientation that is closest to the frame's display matrix."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    # FFmpeg's 3 x 3 matrix multiplies row vectors.
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].T
    return max(ORIENTATIONS, key=lambda index: int((get_orientation_matrix(index) * matrix).sum()))


def _convert_frame(
    frame: VideoFrame, reformatter: VideoReformatter, size: tuple[int, int], orientation: int
) -> Image.Image:
    cicp = Cicp(frame.color_primaries, frame.color_trc)
    pixel_format = "rgb24" if cicp.is_srgb else "rgb48le"
    pixels = reformatter.reformat(frame, *size, pixel_format, interpolation="BICUBIC").to_ndarray()
    if not cicp.is_srgb:
        pixels = convert_cicp_to_srgb(pixels, cicp)
    return array_to_pil(apply_orientation(pixels, orientation))


def _write_gif(
    frames: Iterable[Image.Image], path: Path, fps: int, comment: str, provenance: Provenance | None
) -> None:
    # `Image.save` would collect all frames before it writes the first.
    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            indexed_frame = frame.convert("P", palette=Image.Palette.ADAPTIVE)
            if index == 0:
                info = {"loop": 0, "comment": comment}
                file.writelines(GifImagePlugin.getheader(indexed_frame.copy(), info=info)[0])
                if provenance is not None:
                    file.write(GIF_XMP_HEADER + build_xmp(provenance) + GIF_XMP_TRAILER)
            # Delays are whole centiseconds. Rounding the timestamps keeps the mean frame rate.
            delay = max(round(100 * (index + 1) / fps) - round(100 * index / fps), MIN_GIF_DELAY)
            chunks = GifImagePlugin.getdata(
                indexed_frame, duration=10 * delay, include_color_table=True
            )
            file.writelines(chunks)
        file.write(GIF_TRAILER)


def _write_mp4(
    frames: Iterable[Image.Image], path: Path, fps: int, comment: str, provenance: Provenance | None
) -> None:
    import av

    tags = {"comment": comment}
    if provenance is not None:  # for players, which do not read XMP
        tags["description"] = f"Digital source type: {provenance.source_type}"
        tags["copyright"] = "; ".join(filter(None, [provenance.licence, provenance.credit]))
    images = iter(frames)
    first_image = next(images)
    with av.open(str(path.absolute()), "w", format="mp4") as container:
        container.metadata.update({key: value for key, value in tags.items() if value})
        stream = container.add_stream("libx264", fps, dict(H264_OPTIONS))
        codec = stream.codec_context
        # 4:2:0 chroma subsampling needs an even width and height.
        codec.width, codec.height = (length + length % 2 for length in first_image.size)
        codec.colorspace, codec.color_range = BT709_MATRIX, LIMITED_RANGE
        codec.color_primaries, codec.color_trc = BT709_PRIMARIES, SRGB_TRANSFER
        reformatter = av.video.reformatter.VideoReformatter()
        for image in chain([first_image], images):
            frame = reformatter.reformat(
                av.VideoFrame.from_image(image),
                codec.width,
                codec.height,
                "yuv420p",
                dst_colorspace=BT709_MATRIX,
                dst_color_range=LIMITED_RANGE,
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if provenance is not None:
        box = MP4_XMP_BOX_TYPE + build_xmp(provenance)
        with path.open("ab") as file:
            file.write(struct.pack(">I", 4 + len(box)) + box)
