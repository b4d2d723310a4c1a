import weakref
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageOps, ImageSequence
from samples import make_random_image

from rayshift.errors import InvalidInputError
from rayshift.media.provenance import Provenance
from rayshift.media.video import read_video, write_video

FRAMES = [Image.new("RGB", (17, 16), (40 * index,) * 3) for index in range(5)]


def test_video_round_trip_preserves_frames_and_comment(tmp_path):
    path = tmp_path / "video.mp4"
    write_video(FRAMES, path, comment="seed 3, yaw 15°")
    frames = dict(read_video(path, frame_stride=2))
    assert list(frames) == [0, 2, 4]
    for index, frame in frames.items():
        assert frame.size == (18, 16)  # H.264 needs an even width
        assert frame.getpixel((8, 8)) == pytest.approx((40 * index,) * 3, abs=3)
    with av.open(path) as container:
        assert container.metadata["comment"] == "seed 3, yaw 15°"


def test_write_video_writes_looping_gif(tmp_path):
    write_video(iter(FRAMES), tmp_path / "video.gif", fps=10, comment="seed 3")
    with Image.open(tmp_path / "video.gif") as image:
        assert (image.info["loop"], image.info["duration"]) == (0, 100)
        assert (image.n_frames, image.info["comment"]) == (5, b"seed 3")


def test_read_video_rejects_invalid_file(tmp_path):
    (tmp_path / "video.mp4").write_text("plain text")
    with pytest.raises(InvalidInputError, match=r"video\.mp4"):
        list(read_video(tmp_path / "video.mp4", frame_stride=1))


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_write_video_records_provenance_and_keeps_colors(suffix, tmp_path):
    path = tmp_path / f"video{suffix}"
    colors = [(200, 30, 30), (30, 160, 60), (20, 40, 220)]
    frames = [Image.new("RGB", (16, 16), color) for color in colors]
    write_video(frames, path, provenance=Provenance(is_composite=True, licence="CC BY 4.0"))
    assert b"/compositeWithTrainedAlgorithmicMedia</" in path.read_bytes()
    assert b">CC BY 4.0<" in path.read_bytes()
    with av.open(path) as container:
        decoded_frames = list(container.decode(video=0))
    for frame, color in zip(decoded_frames, colors, strict=True):
        assert frame.to_image().getpixel((8, 8)) == pytest.approx(color, abs=4)
        if suffix == ".mp4":
            tags = (frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc)
            assert tags == (1, 1, 1, 13)


def test_write_video_streams_gif_frames_at_requested_rate(tmp_path):
    references, live_counts = [], []

    def generate_frames():
        for index in range(6):
            live_counts.append(sum(reference() is not None for reference in references))
            references.append(weakref.ref(frame := make_random_image(index)))
            yield frame

    write_video(generate_frames(), tmp_path / "video.gif", fps=30)
    assert max(live_counts) == 1
    with Image.open(tmp_path / "video.gif") as image:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(image)) == 200


def test_read_video_converts_hlg_to_srgb():
    _, image = next(read_video(Path(__file__).with_name("files") / "hlg_bars.mp4", 1))
    expected = [(200, 30, 30), (224, 172, 140), (30, 160, 60), (255, 255, 255)]
    np.testing.assert_allclose(np.asarray(image, int)[32, 8::16], expected, atol=4)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_read_video_applies_display_matrix_and_pixel_aspect_ratio(degrees, is_mirrored, tmp_path):
    image = Image.new("RGB", (32, 16))
    image.paste("white", (0, 0, 8, 8))
    with av.open(tmp_path / "video.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, width=32, height=16)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        container.mux(stream.encode(av.VideoFrame.from_image(image)) + stream.encode())
    expected = image.resize((64, 16)).rotate(degrees, expand=True)
    expected = ImageOps.mirror(expected) if is_mirrored else expected
    _, actual = next(read_video(tmp_path / "video.mp4", 1))
    assert np.abs(np.asarray(actual, int) - np.asarray(expected)).mean() < 5
