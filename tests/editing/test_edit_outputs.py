"""What `edit` writes, what it refuses to replace, and what must not be in its files."""

import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms
from samples import encode_image, load_face_crop, make_random_image, write_tree

import rayshift
from rayshift import InvalidInputError, InversionConfig, Turn
from rayshift.api.image_inputs import load_keep_mask

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PROVENANCE = b"compositeWithTrainedAlgorithmicMedia"
FACE_JPEG = encode_image(load_face_crop(128), "JPEG")


def make_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "An artist"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (48.0, 8.0, 0.0)
    return exif


def test_edit_folder_edits_subdirectories_and_names_other_files(tmp_path, caplog):
    files = {"a.jpg": FACE_JPEG, "sub/b.bmp": encode_image(load_face_crop(128), "BMP")}
    directory = write_tree(tmp_path / "in", files | {"sub/notes.txt": b"", ".hidden.jpg": b""})
    (directory / "sub/loop").symlink_to(directory)
    for _ in range(2):  # the second run replaces its own outputs, and does not take them as inputs
        with caplog.at_level(logging.WARNING):
            results = rayshift.edit_folder(directory, directory / "out", Turn(0))
        assert [result.path.relative_to(directory / "out").as_posix() for result in results] == [
            "a.jpg",
            "sub/b.bmp.png",
        ]
    assert "notes.txt was skipped" in caplog.text


def test_edit_folder_replaces_unrelated_file_only_with_overwrite(tmp_path):
    directory = write_tree(tmp_path / "in", {"a.jpg": FACE_JPEG, "b.jpg": FACE_JPEG})
    output_directory = write_tree(tmp_path / "out", {"b.jpg": b"unrelated"})
    with pytest.raises(InvalidInputError, match=r"b\.jpg exists .* --overwrite"):
        rayshift.edit_folder(directory, output_directory, Turn(0))
    assert [path.read_bytes() for path in output_directory.iterdir()] == [b"unrelated"]
    rayshift.edit_folder(directory, output_directory, Turn(0), overwrite=True)
    assert Image.open(output_directory / "b.jpg").size == (128, 128)


def test_edit_folder_refuses_photos_that_share_a_side_file(tmp_path):
    directory = write_tree(tmp_path / "in", {"a.jpg": FACE_JPEG, "a.jpeg": FACE_JPEG})
    results = rayshift.edit_folder(directory, tmp_path / "out", Turn(0), also="mask")
    assert ["another photo also writes" in result.error for result in results] == [True, True]


def test_edit_does_not_replace_unrelated_side_file(tmp_path):
    (tmp_path / "out.mask.png").write_bytes(b"painted")
    with pytest.raises(InvalidInputError, match="--overwrite"):
        rayshift.edit(load_face_crop(128), tmp_path / "out.png", Turn(5), also="mask")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"painted"]


def test_edit_command_writes_several_angles_with_roll(run_cli):
    load_face_crop().save("face.png")
    output = run_cli("edit", "face.png", "--yaw", "-10,10", "--roll", "8", "--out", "out.png")
    assert len(output.splitlines()) == 2
    (before,) = rayshift.faces("face.png")
    for yaw in (-10, 10):
        (after,) = rayshift.faces(f"out_yaw{yaw:+}_roll+8.png")
        deltas = [after[axis] - before[axis] for axis in ("yaw", "roll")]
        assert deltas == pytest.approx([yaw, 8], abs=3)


def test_edit_angles_writes_nothing_if_one_angle_is_refused(tmp_path):
    with pytest.raises(rayshift.TurnRefusedError, match="would work"):
        rayshift.edit_angles(load_face_crop(), tmp_path / "out.png", [Turn(5), Turn(50)])
    assert list(tmp_path.iterdir()) == []


def test_frontal_levels_head(run_cli):
    load_face_crop().rotate(14, Image.Resampling.BICUBIC).save("face.png")
    run_cli("edit", "face.png", "--frontal", "--out", "out.png")
    (face,) = rayshift.faces("out.png")
    assert [face[axis] for axis in ("yaw", "pitch", "roll")] == pytest.approx([0, 0, 0], abs=4)


def test_outputs_do_not_depend_on_pixels_under_zero_alpha(tmp_path):
    contents = []
    for seed in (0, 1):
        pixels = np.array(load_face_crop(192).convert("RGBA"))
        pixels[:, :55] = np.array(make_random_image(seed, (55, 192)).convert("RGBA")) * [1, 1, 1, 0]
        directory = tmp_path / str(seed)
        rayshift.edit(pixels, directory / "a.jpg", Turn(-15), also=["layer", "compare"])
        contents.append([path.read_bytes() for path in sorted(directory.glob("a.*"))])
    assert contents[0] == contents[1]
    assert [PROVENANCE in content for content in contents[0]] == [True] * 3


def test_edit_command_drops_gps_unless_asked_and_sets_quality(run_cli):
    load_face_crop(128).save("in.jpg", exif=make_exif(), quality=95)
    run_cli("edit", "in.jpg", "--yaw", "0", "--out", "a.jpg")
    run_cli("edit", "in.jpg", "--yaw", "0", "--keep-gps", "--jpeg-quality", "30", "--out", "b.jpg")
    exifs = [Image.open(name).getexif() for name in ("a.jpg", "b.jpg")]
    assert [bool(exif.get_ifd(ExifTags.IFD.GPSInfo)) for exif in exifs] == [False, True]
    assert Path("b.jpg").stat().st_size < Path("a.jpg").stat().st_size / 2


def test_aligned_edit_keeps_profile_exif_and_alpha(tmp_path):
    image = make_random_image(size=(48, 48))
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save(tmp_path / "in.png", icc_profile=PROFILE, exif=make_exif())
    rayshift.edit(
        tmp_path / "in.png",
        tmp_path / "out.png",
        Turn(10),
        model=rayshift.create("raycond2-tiny"),
        camera=(0, 10),
        inversion=InversionConfig(pivot_steps=0, tuning_steps=0),
    )
    result = Image.open(tmp_path / "out.png")
    assert result.info["icc_profile"] == PROFILE
    assert result.getexif()[ExifTags.Base.Artist] == "An artist"
    assert result.getchannel("A").tobytes() == image.getchannel("A").tobytes()
    assert PROVENANCE in (tmp_path / "out.png").read_bytes()


def test_edit_takes_uncovered_background_from_plate():
    photo, plate = load_face_crop(), make_random_image(size=(256, 256))
    assert rayshift.edit(photo, turns=Turn(20), plate=plate).image != (
        rayshift.edit(photo, turns=Turn(20)).image
    )
    with pytest.raises(InvalidInputError, match=r"plate must have the size .* got 128 x 128"):
        rayshift.edit(photo, turns=Turn(20), plate=plate.resize((128, 128)))


@pytest.mark.parametrize(
    ("background", "paint"),
    [
        ((0, 0, 0, 255), (255, 255, 255, 255)),
        ((0, 0, 0, 255), (255, 0, 0, 255)),
        ((255, 255, 255, 0), (255, 255, 255, 255)),
        ((0, 0, 0, 0), (0, 0, 0, 255)),
        ((9, 9, 9, 0), (200, 150, 120, 255)),
    ],
)
def test_load_keep_mask_reads_paint_on_black_or_transparency(background, paint):
    mask = Image.new("RGBA", (8, 4), background)
    mask.paste(paint, (0, 0, 2, 4))
    assert load_keep_mask(mask, (800, 400))[0].tolist() == [[255] * 2 + [0] * 6] * 4


def test_load_keep_mask_reads_black_and_white_with_transparent_margin():
    mask = Image.new("RGBA", (3, 1), (255, 255, 255, 0))
    mask.putdata([(255, 255, 255, 255), (0, 0, 0, 255)])
    assert load_keep_mask(mask, (3, 1)).tolist() == [[[255, 0, 0]]]
