import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from samples import ASTRONAUT, encode_image, load_face_crop, make_random_image, psnr, write_tree

import rayshift
from rayshift import InvalidInputError, Turn
from rayshift.media.images import pil_to_tensor
from rayshift.media.photo import Photo
from rayshift.media.video import read_video

FACE_REGION = np.s_[:, 80:170, 185:265]


def read_pixels(path):
    return pil_to_tensor(Image.open(path).convert("RGB")).int()


@pytest.mark.parametrize(("yaw", "pitch"), [(15, 0), (-20, 0), (0, -12)])
def test_edit_turns_head_and_preserves_other_pixels(yaw, pitch, tmp_path):
    result = rayshift.edit(ASTRONAUT, tmp_path / "out.png", Turn(yaw, pitch))
    (face,) = result.faces
    assert np.subtract(face.after, face.before) == pytest.approx([yaw, pitch], abs=5)
    assert torch.equal(read_pixels(result.path)[:, 280:], read_pixels(ASTRONAUT)[:, 280:])
    assert "edited" in Image.open(result.path).info["Software"]


def test_edit_converges_to_original_for_small_turns():
    unturned, barely_turned = (
        pil_to_tensor(rayshift.edit(ASTRONAUT, turns=Turn(yaw)).image) for yaw in (0, 0.1)
    )
    assert torch.equal(unturned.int(), read_pixels(ASTRONAUT))
    assert 35 < psnr(barely_turned[FACE_REGION], unturned[FACE_REGION], 255) < 80


def test_auxiliary_outputs_match_edited_photo(run_cli, tmp_path):
    also = [f"--also={kind}" for kind in ("layer", "mask", "guessed", "compare", "wiggle")]
    output = run_cli("edit", ASTRONAUT, "--frontal", "--out", "a.png", *also)
    assert "measures yaw" in output
    edited = read_pixels("a.png")
    composite = Image.alpha_composite(
        Image.open(ASTRONAUT).convert("RGBA"), Image.open("a.layer.png")
    )
    assert torch.equal(pil_to_tensor(composite.convert("RGB")).int(), edited)
    mask = read_pixels("a.mask.png")[0]
    assert not (edited != read_pixels(ASTRONAUT))[:, mask == 0].any()
    assert (mask[FACE_REGION[1:]] == 255).all()
    assert not np.array(Image.open("a.layer.png"))[mask == 0].any()
    guessed = read_pixels("a.guessed.png")[0]
    assert 0 < guessed.sum() < mask.sum() / 4
    assert not guessed[mask == 0].any()
    assert Image.open("a.compare.png").width > 1024
    assert len(list(read_video(tmp_path / "a.wiggle.mp4", 1))) == 72


def test_edit_preserves_pixels_under_keep_mask(tmp_path):
    mask = Image.new("L", (512, 512))
    ImageDraw.Draw(mask).rectangle((215, 160, 245, 220), 255)
    mask.save(mask_path := tmp_path / "hand.png")
    result = rayshift.edit(ASTRONAUT, tmp_path / "out.png", Turn(15), keep=mask_path)
    region = np.s_[:, 164:216, 219:241]
    assert torch.equal(read_pixels(result.path)[region], read_pixels(ASTRONAUT)[region])


def test_edit_preserves_16bit_depth_and_alpha(tmp_path):
    photo = Photo.read(ASTRONAUT)
    rgb = (photo.rgb.int() * 256 + 77).to(torch.uint16)
    replace(photo, rgb=rgb, alpha=rgb[..., :1]).write(tmp_path / "in.png", "a scanner")
    result = rayshift.edit(tmp_path / "in.png", tmp_path / "out.tif", Turn(10), also="layer")
    saved = Photo.read(tmp_path / "out.tif")
    assert torch.equal(saved.rgb[280:], rgb[280:])
    assert torch.equal(saved.alpha[280:], rgb[280:, :, :1])
    assert not torch.equal(saved.rgb, rgb)
    assert np.array_equal(np.array(result.image)[280:, :, 3], photo.rgb[280:, :, 0].numpy())
    assert (tmp_path / "out.layer.png").exists()


def test_edit_command_turns_only_selected_faces(run_cli):
    group = Image.new("RGB", (600, 256))
    for index in range(3):
        group.paste(load_face_crop().crop((28, 0, 228, 256)), (200 * index, 0))
    group.save("group.png")
    before = json.loads(run_cli("faces", "group.png", "--json"))
    run_cli("edit", "group.png", "--face", "0,2", "--yaw", "15,-15", "--out", "out.png")
    after = rayshift.faces("out.png")
    deltas = [new["yaw"] - old["yaw"] for old, new in zip(before, after, strict=True)]
    assert deltas == pytest.approx([15, 0, -15], abs=5)
    assert torch.equal(read_pixels("out.png")[..., 215:385], read_pixels("group.png")[..., 215:385])


def test_edit_folder_continues_after_failed_photo(tmp_path):
    files = {
        "a.png": b"broken",
        "b.JPG": encode_image(load_face_crop(), "JPEG"),
        "c.png": encode_image(make_random_image()),
    }
    input_directory, output_directory = write_tree(tmp_path / "in", files), tmp_path / "out"
    results = rayshift.edit_folder(input_directory, output_directory, Turn(5))
    assert [result.error is None for result in results] == [False, True, False]
    assert "c.png: no face was found" in results[2].error
    assert [path.name for path in output_directory.glob("[!.]*")] == ["b.JPG"]
    assert results[1].image.size == (256, 256)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "at least one Turn"),
        ({"out": Turn(10)}, "pass turns as"),
        ({"turns": 10}, "turns must be a Turn"),
        ({"turns": Turn(10), "also": "mask"}, "beside `out`"),
        ({"turns": Turn(10), "out": "out.png", "also": ["depth"]}, "got 'depth'"),
        ({"turns": Turn(10), "quality": "best"}, "quality must be one of"),
    ],
)
def test_edit_rejects_invalid_arguments(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInputError, match=message):
        rayshift.edit(ASTRONAUT, **arguments)
    assert list(tmp_path.iterdir()) == []
