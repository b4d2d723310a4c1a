"""Opening photos on the Edit page, in a browser."""

import io

from PIL import Image
from samples import encode_image, load_face_crop
from studio.studio_inputs import make_group_photo


def test_slow_earlier_upload_does_not_replace_later_one(page):
    page.open("#/edit")
    page.hold_replies("PUT .*name=slow")
    page.choose_photo(make_group_photo(), "slow.png")
    page.wait_for_held_reply()
    assert page.get_text("#edit-status") == "Looking for faces in slow.png…"
    page.choose_photo(load_face_crop(), "<i>later.png")
    page.wait_for_preview()
    page.release_replies()
    assert page.get_text("#photo-name").startswith("<i>later.png")
    assert page.get_property("#preview", "naturalWidth") == 256


def test_refused_file_clears_status_and_can_be_chosen_again(page):
    page.open("#/edit")
    page.choose_photo(b"text", "me.png")
    page.wait_for_text("#error", "me.png: not an image")
    assert "Looking for faces" not in page.get_text("#edit-status")
    assert not page.is_visible("#edit-progress")
    assert page.get_value("#photo-file") == ""  # a browser reports only a changed selection

    transparent_photo = load_face_crop().convert("RGBA")
    transparent_photo.paste((255, 0, 0, 0), (0, 0, 16, 16))
    page.choose_photo(transparent_photo, "me.png")
    page.wait_for_preview()
    assert not page.is_visible("#error")
    preview = Image.open(io.BytesIO(page.read_image("#preview")))
    assert [preview.getpixel(point)[3] for point in ((4, 4), (128, 128))] == [0, 255]


def test_photo_dropped_on_explore_opens_on_edit(page):
    page.open()
    page.driver.execute_script(
        """const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.fromHex(arguments[0])], "dropped.jpg"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));""",
        encode_image(load_face_crop(), "JPEG").hex(),
    )
    page.wait_for_text("#photo-name", "dropped.jpg")


def test_sample_photo_opens_after_cats_is_chosen_on_explore(page):
    page.open("#/explore?model=cats")
    page.wait_for_frame()
    page.click("#edit-link")
    page.click("#open-sample")
    page.wait_for_preview()
    assert page.get_text("#photo-name") == "astronaut.png · 512 \N{MULTIPLICATION SIGN} 512"
    assert page.get_value("#edit-model") == "heads.safetensors"
    assert "cars" not in page.get_text("#edit-model")

    address = page.wait_until(lambda: "photo" in page.get_parameters() and page.driver.current_url)
    page.click("#close-photo")
    assert page.is_visible("#drop-box")
    page.wait_until(lambda: "photo" not in page.get_parameters())
    page.driver.get(address)
    page.wait_for_text("#edit-status", "no longer holds this photo")
