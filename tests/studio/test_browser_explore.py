"""The Explore page in a browser."""

import json
import shutil
from xml.etree import ElementTree

import av
from PIL import Image
from selenium.webdriver import Keys
from studio.browser_harness import TIMEOUT_SECONDS


def read_description(path):
    xmp = ElementTree.fromstring(Image.open(path).info["xmp"])
    return xmp.find(".//{*}description//{*}li").text


def test_explore_keeps_view_in_address_and_saved_image(page):
    page.open()
    page.wait_for_frame()
    initial_frame = page.read_image("#view-image")
    page.drag(page.get_point("#view"), (-70, 0))
    assert page.get_value("#camera-yaw") == "10"
    page["#view"].send_keys(Keys.ARROW_LEFT)
    for selector, value in {
        "#seed": 7,
        "#mix": 9,
        "#truncation": 0.5,
        "#camera-pitch": -4.5,
    }.items():
        page.type_value(selector, value)
    view = {"model": "heads.safetensors", "seed": 7, "mix": 9, "truncation": 0.5}
    view |= {"yaw": 11, "pitch": -4.5}
    page.wait_for_parameters(**{name: str(value) for name, value in view.items()})
    page.wait_for_frame()
    frame = page.read_image("#view-image")
    assert frame != initial_frame

    page.driver.refresh()
    page.wait_for_frame()
    assert page.read_image("#view-image") == frame
    page.click("#save-image")
    path = page.wait_for_download("heads-seed7-mix9-yaw11-pitch-4.5.png")
    assert json.loads(read_description(path)) == view | {"layer": "rgb"}


def test_explore_ignores_late_reply_for_earlier_model(page):
    page.open()
    page.wait_for_frame()
    page.hold_replies("model\\?name=field")
    page.select_option("#explore-model", "field.safetensors")
    page.wait_for_held_reply()
    assert not page.is_visible("#view-image")
    page.select_option("#explore-model", "cats")
    page.wait_for_frame()
    summary, frame = page.get_text("#model-summary"), page.read_image("#view-image")
    page.release_replies()
    assert page.get_text("#model-summary") == summary
    assert page.read_image("#view-image") == frame
    assert not page.is_visible("#depth")

    page.select_option("#explore-model", "field.safetensors")
    page.wait_for_frame()
    color_frame = page.read_image("#view-image")
    page.click("#depth")
    page.wait_for_frame()
    assert page.read_image("#view-image") != color_frame


def test_save_image_saves_shown_frame_while_newer_one_loads(page):
    page.open("#/explore?seed=1")
    page.wait_for_frame()
    shown_frame = page.read_image("#view-image")
    page.hold_replies('"seed":2,.*"final"')
    page.type_value("#seed", 2)
    page.wait_for_held_reply()
    page.click("#save-image")
    assert page.wait_for_download("heads-seed1-*.png").read_bytes() == shown_frame

    page.type_value("#seed", 3)
    page.wait_for_frame()
    newest_frame = page.read_image("#view-image")
    page.release_replies()
    assert page.read_image("#view-image") == newest_frame


def test_save_video_shows_progress_cancels_and_keeps_its_seed(page, video_gate):
    page.open("#/explore?seed=4")
    page.wait_for_frame()
    page.click("#save-video")
    page.wait_until(lambda: page.get_value("#video-progress") == 0.5)
    page.click("#cancel-video")
    assert video_gate.cancelled.wait(TIMEOUT_SECONDS)
    assert not page.is_visible("#video-progress")

    page.click("#save-video")
    page.type_value("#seed", 5)
    page.wait_for_frame()
    video_gate.open()
    path = page.wait_for_download("*.mp4")
    assert [file.name for file in path.parent.iterdir()] == ["heads-seed4-orbit.mp4"]
    with av.open(path) as container:
        assert json.loads(container.metadata["comment"])["seed"] == 4


def test_seed_grid_pages_and_selects_seed(page):
    page.open()
    page.wait_until(lambda: page.is_visible("#seed-grid button:last-child img"))
    first_thumbnail = page.read_image("#seed-grid img")
    page.click("#next-seeds")
    page.wait_until(lambda: page.is_visible("#seed-grid img"))
    assert page.read_image("#seed-grid img") != first_thumbnail
    page.click("#seed-grid button:nth-child(3)")
    assert page.get_value("#seed") == "14"
    assert page.get_text("#seed-grid [aria-pressed=true]") == "14"


def test_model_list_shows_new_and_damaged_models_without_reload(page, served_directory):
    page.open()
    page.wait_for_frame()
    content = (served_directory / "field.safetensors").read_bytes()
    shutil.copy(served_directory / "field.safetensors", served_directory / "new.safetensors")
    (served_directory / "<b>cut.safetensors").write_bytes(content[:-100])
    page.poll_server()
    page.wait_for_text("#explore-model", "<b>cut.safetensors (damaged)")
    page.click("#damaged-models summary")
    reason = page.get_text("#damaged-model-list")
    assert reason.startswith("<b>cut.safetensors is damaged")

    page.select_option("#explore-model", "<b>cut.safetensors")
    page.wait_for_text("#view-message", reason)
    assert not page["#save-image"].is_enabled()
    page.select_option("#explore-model", "new.safetensors")
    page.wait_for_frame()
