import torch
from PIL import Image, ImageDraw
from samples import ASTRONAUT

from rayshift.editing.photo_faces import PhotoFaces
from rayshift.editing.warp.head import fit_head
from rayshift.media.images import pil_to_tensor
from rayshift.media.photo import Photo
from rayshift.perception.crop_box import CropBox
from rayshift.perception.hands import detect_hands, rasterize_hand_mask

SKIN_COLOR = (232, 182, 156)
FINGER_BASES = [(112, 185), (108, 130), (128, 126), (146, 130), (160, 142)]
FINGERTIPS = [(58, 128), (92, 52), (126, 38), (158, 48), (190, 82)]


def draw_hand():
    """Return an open hand as a 256 x 256 RGBA image, shaded darker toward its outline."""
    image = Image.new("RGBA", (256, 256))
    draw = ImageDraw.Draw(image)
    for inset in range(9):
        color = tuple(int(value * (0.65 + 0.35 * inset / 8)) for value in SKIN_COLOR)
        draw.rounded_rectangle((96 + inset, 114 + inset, 172 - inset, 206 - inset), 26, color)
        draw.line((134, 190, 134, 256), color, 54 - 2 * inset)
        for base, tip in zip(FINGER_BASES, FINGERTIPS, strict=True):
            draw.line((base, tip), color, 20 - 2 * inset)
            draw.circle(tip, 10 - inset, color)
    return image


def test_detect_hands_locates_drawn_hand_in_region():
    hand, photo = draw_hand(), Image.new("RGB", (512, 256), (60, 90, 130))
    photo.paste(hand, (256, 0), hand)
    regions = [CropBox(128, 128, 256), CropBox(384, 128, 256)]
    (joints,) = detect_hands(pil_to_tensor(photo), regions)
    thumb_tip, little_finger_tip = joints[[4, 20]] - torch.tensor([256, 0])
    assert torch.dist(thumb_tip, torch.tensor(FINGERTIPS[0])) < 10
    assert torch.dist(little_finger_tip, torch.tensor(FINGERTIPS[-1])) < 10
    mask = rasterize_hand_mask(regions[1].to_crop_coords(joints), 256)[0, 0]
    is_hand = pil_to_tensor(hand)[3] > 0
    assert mask[is_hand].mean() > 0.8
    assert mask[~is_hand].mean() < 0.2


def test_detect_hands_finds_none_on_bare_face():
    photo_faces = PhotoFaces(Photo.read(ASTRONAUT), "cpu")
    canvas = fit_head(photo_faces.pixels, photo_faces.faces[0]).canvas
    assert detect_hands(photo_faces.pixels, [canvas]) == []


def test_rasterize_hand_mask_covers_fingers_palm_and_forearm():
    fingers = [(0.3 + 0.1 * finger, 0.5 - 0.1 * joint) for finger in range(5) for joint in range(4)]
    mask = rasterize_hand_mask(torch.tensor([(0.5, 0.75), *fingers]), 100)[0, 0]
    assert [mask[y, x] for x, y in ((50, 60), (70, 20), (45, 95), (10, 50))] == [1, 1, 1, 0]
