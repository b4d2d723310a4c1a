"""Turning heads on the Edit page, in a browser."""

import io

import numpy as np
import pytest
from PIL import Image
from samples import load_face_crop
from selenium.webdriver import Keys
from studio.browser_harness import TIMEOUT_SECONDS
from studio.studio_inputs import TRAINED_MODEL, make_group_photo

import rayshift

NO_FIT = "fit=off"


def read_preview(page):
    page.wait_for_preview()
    return np.array(Image.open(io.BytesIO(page.read_image("#preview"))), dtype=int)


def get_turn(page):
    return [float(page.get_value(f"#turn-{axis}")) for axis in ("yaw", "pitch", "roll")]


def get_image_at(page, x):
    """Return the ID of the image that shows at a fraction `x` of the photo's width."""
    (image_id,) = page.evaluate(
        "document.elementsFromPoint(...arguments).filter((e) => e.matches('img')).map((e) => e.id)",
        *page.get_point("#canvas", x),
    )
    return image_id


def wait_for_refinement(page):
    page.wait_for_preview()
    page.wait_until(lambda: not page.is_visible("#edit-progress"))
    page.wait_for_preview()


def test_turn_shows_at_once_and_is_refined_after_single_fit(page, fit_gate):
    page.open_photo(load_face_crop(), parameters=f"model={TRAINED_MODEL}")
    original = read_preview(page)
    page.type_value("#turn-yaw", 20)
    page.wait_until(lambda: page.get_value("#edit-progress") == 0.5)
    assert np.abs(read_preview(page) - original).max() > 50

    page.click(".head")
    page.drag(page.get_point(".head"), (-20, 0))
    unrefined = read_preview(page)
    assert page.is_visible("#edit-progress")
    assert page.is_visible("#cancel-fit")
    assert fit_gate.start_count == 1
    assert not fit_gate.cancelled.is_set()

    page.click("#cancel-fit")
    assert fit_gate.cancelled.wait(TIMEOUT_SECONDS)
    page.wait_for_text("#edit-status", "Not refined")
    assert not page.is_visible("#edit-progress")
    assert np.array_equal(read_preview(page), unrefined)

    page.click("#resume-fit")
    page.wait_until(lambda: page.get_value("#edit-progress") == 0.5)
    page.driver.refresh()  # a running fit survives too
    page.wait_until(lambda: page.get_value("#edit-progress") == 0.5)
    fit_gate.open()
    wait_for_refinement(page)
    refined = read_preview(page)
    assert not np.array_equal(refined, unrefined)

    page.driver.refresh()
    assert np.array_equal(read_preview(page), refined)
    assert fit_gate.start_count == 2


def test_edit_survives_reload_and_history_navigation(page):
    page.open_photo(load_face_crop(), parameters=NO_FIT)
    page.type_value("#turn-yaw", 5)
    page.click("#runs-link")
    page.driver.refresh()
    assert page.evaluate("location.hash") == "#/runs"
    page.click("#edit-link")
    page.wait_for_preview()
    assert get_turn(page) == [5, 0, 0]
    page.type_value("#turn-pitch", -3)
    expected = read_preview(page)

    page.driver.back()
    assert page.is_visible("#runs-page")
    page.driver.back()  # this entry is older than the pitch
    assert np.array_equal(read_preview(page), expected)
    page.driver.refresh()
    assert np.array_equal(read_preview(page), expected)
    page.wait_for_parameters(turn0="5,-3,0,keep")
    page.click("#undo")
    assert get_turn(page) == [5, 0, 0]

    page.driver.get(page.driver.current_url.partition("&turn0")[0] + "&turn0=-7,0,0,head")
    page.wait_until(lambda: get_turn(page) == [-7, 0, 0])
    assert page.get_value("#gaze") == "head"


def test_angle_controls_change_preview_and_undo(page):
    photo = load_face_crop()
    (face,) = rayshift.faces(photo)
    page.open_photo(photo, parameters=NO_FIT)
    original = previous = read_preview(page)
    for axis in ("yaw", "pitch", "roll"):
        assert page.get_text(f"#turn-{axis}-angle") == f"head at {face[axis]:.0f}°".replace(
            "-", "\N{MINUS SIGN}"
        )
        page.type_value(f"#turn-{axis}", 6)
        assert page.get_value(f"#turn-{axis}-slider") == "6"
        page[f"#turn-{axis}-slider"].send_keys(Keys.ARROW_UP)
        assert page.get_value(f"#turn-{axis}") == "7"
        assert page.get_text(f"#turn-{axis}-angle").endswith(f"→ {face[axis] + 7:.0f}°")
        current = read_preview(page)
        assert not np.array_equal(current, previous)
        previous = current
    page.select_option("#gaze", "angles")
    page.type_value("#gaze-yaw", -20)
    page.wait_for_parameters(turn0="7,7,7,-20,0")
    assert not np.array_equal(read_preview(page), previous)

    page.click("#face-camera")
    for axis in ("yaw", "pitch", "roll"):
        assert page.get_text(f"#turn-{axis}-angle").endswith(" 0°")
    frontal_turn = get_turn(page)
    page.click("#reset-face")
    assert np.array_equal(read_preview(page), original)
    page.click("#undo")
    assert get_turn(page) == frontal_turn
    page["body"].send_keys(Keys.CONTROL, "z")
    assert get_turn(page) == [7, 7, 7]
    page.click("#redo")
    assert get_turn(page) == frontal_turn


def test_arrow_keys_step_by_one_degree_through_zero_after_limit(page):
    page.open_photo(load_face_crop(), parameters=NO_FIT)
    page.type_value("#turn-pitch", 29.5)
    page[".head"].send_keys(2 * Keys.ARROW_DOWN)
    assert get_turn(page) == [0, 30, 0]
    page[".head"].send_keys(Keys.ARROW_UP)
    assert get_turn(page) == [0, 29, 0]
    page[".head"].send_keys(Keys.SHIFT, 6 * Keys.ARROW_UP)
    assert get_turn(page) == [0, 0, 0]


def test_dragging_face_or_hair_turns_that_person(page):
    page.open_photo(make_group_photo(), parameters=NO_FIT)
    original = read_preview(page)
    right_hair, left_face, background = (0.75, 0.13), (0.25, 0.48), (0.5, 0.1)
    page.drag(page.get_point("#canvas", *right_hair), (-60, 0), release=False)
    page.wait_for_preview()  # a draft follows the pointer before it is released
    assert '"is_draft":true' in page.evaluate(
        "testHooks.requests.findLast((r) => r.includes('/preview'))"
    )
    page.release_mouse()
    difference = np.abs(read_preview(page) - original)
    assert difference[:, :224].max() == 0
    assert difference[:, 256:].max() > 50
    assert page.get_text("#face-list [aria-pressed=true]") == "Face 1"
    right_turn = get_turn(page)
    assert right_turn[0] > 5

    page.drag(page.get_point("#canvas", *left_face), (0, 40))
    page.drag(page.get_point("#canvas", *background), (-60, 0))
    assert "Face 0 is active" in page.get_text("#edit-status")
    yaw, pitch, _ = get_turn(page)
    assert yaw == 0
    assert pitch > 3
    page.click("#face-list button:last-child")
    assert get_turn(page) == right_turn


def test_brush_keeps_painted_region_still_and_slider_shows_original(page):
    page.open_photo(load_face_crop(), parameters=NO_FIT)
    original = read_preview(page)
    mouth = np.s_[140:152, 115:145]
    page.type_value("#turn-yaw", 15)
    turned = read_preview(page)
    assert np.abs(turned - original)[mouth].mean() > 10

    page.click("#paint-tool")
    page["#brush-size"].send_keys(Keys.END)
    page.drag(page.get_point("#canvas", 0.42, 0.57), (120, 0))
    assert get_turn(page) == [15, 0, 0]
    page.driver.refresh()
    assert np.abs(read_preview(page) - original)[mouth].mean() < 2
    page.click("#undo")
    assert np.array_equal(read_preview(page), turned)

    page["#compare"].send_keys(5 * Keys.PAGE_UP)
    page.wait_until(lambda: page.is_visible("#divider"))
    assert np.array_equal(Image.open(io.BytesIO(page.read_image("#original"))), original)
    page.drag(page.get_point("#divider", y=0.9), (page.get_box("#canvas")["width"] // 4, 0))
    assert page.get_value("#compare") == "75"
    assert [get_image_at(page, x) for x in (0.73, 0.77)] == ["original", "preview"]

    canvas_width = page.get_box("#canvas")["width"]
    page.click("#zoom")
    assert page.get_box("#canvas")["width"] > canvas_width
    assert page.get_point(".marker") == pytest.approx(page.get_point("#edit-page .stage"), abs=2)


def test_download_uses_format_and_asks_beyond_reliable_range(page):
    photo = load_face_crop()
    page.open_photo(photo, "<b>me.jpg", NO_FIT)
    assert page.get_value("#format") == "jpg"
    page.type_value("#turn-yaw", 12)
    page.select_option("#format", "tif")
    page.click("#download")
    path = page.wait_for_download("*me-turned.tif")
    assert (Image.open(path).format, Image.open(path).size) == ("TIFF", photo.size)
    assert rayshift.faces(path)[0]["yaw"] - rayshift.faces(photo)[0]["yaw"] == pytest.approx(
        12, abs=4
    )

    page.wait_for_text("#turn-yaw-range", "reliable")
    reliable_limit = int(page.get_text("#turn-yaw-range").split()[-1].removesuffix("°"))
    page.type_value("#turn-yaw", reliable_limit)
    assert "beyond" not in page.get_text("#edit-status")
    page.type_value("#turn-yaw", reliable_limit + 1)
    assert "beyond the reliable range" in page.get_text("#edit-status")
    page.select_option("#format", "jpg")
    page.type_value("#quality", 100)
    page.click("#download")
    page.wait_for_text("#refusal-message", "°")
    assert "--" not in page.get_text("#refusal-message")
    page.click("#force-download")
    assert set(Image.open(page.wait_for_download("*me-turned.jpg")).quantization[0]) == {1}
