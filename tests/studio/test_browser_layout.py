"""Errors, a stopped server, phones and accessibility, on every page."""

import os
from pathlib import Path

import pytest
from samples import load_face_crop
from selenium.webdriver import Keys
from studio.browser_harness import DESKTOP_SIZE, PHONE_SIZE
from studio.studio_inputs import make_group_photo, write_run

AXE_PATH = Path(__file__).with_name("node_modules") / "axe-core/axe.min.js"


def test_error_names_field_beside_it_and_moves_nothing(page):
    page.open("#/explore?truncation=9")
    page.wait_for_frame()
    assert page.get_text("#error") == "Truncation: the value in the address is invalid."
    selectors = ("#view", "#shuffle", "#seed-grid", "#save-image")
    boxes = [page.get_box(selector) for selector in selectors]

    page.type_value("#seed", -1)
    assert page.get_text("#error") == "Seed must be a whole number from 0 to 4294967295."
    assert 0 < page.get_box("#error")["top"] - page.get_box("#seed")["bottom"] < 20
    assert [page.get_box(selector) for selector in selectors] == boxes
    page.drag(page.get_point("#seed-grid button:nth-child(3)", y=0.2), (0, 0))  # under the error
    assert page.get_value("#seed") == "2"
    assert not page.is_visible("#error")

    page.evaluate("document.querySelector('#mix').removeAttribute('min')")
    page.type_value("#mix", -1)  # now only the server objects
    page.wait_for_text("#error", "Mix seed: should be greater than or equal to 0.")


def test_stopped_server_is_reported_and_page_recovers(page, server):
    page.open_photo(load_face_crop(), parameters="fit=off")
    original = page.read_image("#preview")
    server.stop()
    try:
        page.type_value("#turn-yaw", 8)
        page.wait_for_text("#offline", "The studio is not running")
        assert not page.is_visible("#error")
    finally:
        server.start()
    page.poll_server()
    page.wait_for_preview()  # the new server has never seen the photo
    turned = page.read_image("#preview")
    assert turned != original
    assert not page.is_visible("#offline")

    server.stop()
    server.start()
    page.driver.refresh()  # now the page has lost the file too
    page.wait_for_text("#edit-status", "Open me.png again")
    page.choose_photo(load_face_crop(), "me.png")
    page.wait_for_preview()
    assert page.read_image("#preview") == turned


def test_token_is_sent_and_removed_from_address(page, server):
    server.stop()
    server.start(token="secret")
    try:
        page.open()
        page.wait_for_text("#error", "token included")
        page.open("#token=secret")
        page.wait_for_frame()
        assert "secret" not in page.driver.current_url
        page.driver.refresh()
        page.wait_for_frame()
    finally:
        server.stop()
        server.start()


def test_phone_shows_progress_errors_and_main_controls(page, fit_gate):
    page.set_screen(*PHONE_SIZE, is_phone=True)
    page.open("#/edit")
    page.evaluate(
        """document.querySelector('#photo-file').addEventListener('click', (event) => {
            event.preventDefault();
            window.isChooserRequested = true;
        })"""
    )
    page.touch(page.get_point("#drop-box"))
    page.wait_until(lambda: page.evaluate("window.isChooserRequested"))
    page.choose_photo(load_face_crop(), "me.png")
    page.wait_for_preview()
    page.touch(page.get_point(".head"), (-70, 24))
    page.wait_until(lambda: page.is_visible("#cancel-fit"))
    pitch = page.get_value("#turn-pitch")
    assert float(pitch) > 0
    assert page.evaluate("scrollY") == 0
    main_controls = ("#turn-yaw", "#turn-pitch", "#turn-roll", "#face-camera", "#undo", "#download")
    assert all(map(page.is_in_view, ("#canvas", "#edit-progress", "#cancel-fit", *main_controls)))

    page.touch(page.get_point("#canvas", 0.05, 0.7), (0, -160))
    page.wait_until(lambda: page.evaluate("scrollY") > 100)
    assert page.get_value("#turn-pitch") == pitch
    page.choose_photo(b"text", "notes.png")
    page.wait_for_text("#error", "notes.png")
    assert all(map(page.is_in_view, ("#error", "#edit-progress", "#download")))
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_SIZE[0]


def test_phone_swipe_outside_subject_scrolls_explore(page, video_gate):
    page.set_screen(*PHONE_SIZE, is_phone=True)
    page.open()
    page.wait_for_frame()
    page.click("#save-video")
    main_controls = ("#explore-model", "#camera-yaw", "#camera-pitch", "#seed", "#save-image")
    assert all(map(page.is_in_view, ("#video-progress", "#cancel-video", *main_controls)))
    page.click("#cancel-video")
    page.touch(page.get_point("#view"), (0, 30))
    page.wait_until(lambda: page.get_value("#camera-pitch") == "11")
    page.touch(page.get_point("#view", 0.05, 0.8), (0, -120))
    page.wait_until(lambda: page.evaluate("scrollY") > 50)
    assert page.get_value("#camera-pitch") == "11"
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_SIZE[0]


@pytest.mark.skipif(
    not AXE_PATH.exists() and "CI" not in os.environ, reason="needs npm install in tests/studio"
)
def test_axe_finds_no_serious_violation(page, served_directory, fit_gate):
    def check_page(screen_sizes=(PHONE_SIZE, DESKTOP_SIZE)):
        for screen_size in screen_sizes:
            page.set_screen(*screen_size)
            violations = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
            assert not [
                (violation["id"], [node["html"] for node in violation["nodes"]])
                for violation in violations
                if violation["impact"] in ("serious", "critical")
            ]

    write_run(served_directory / "first", [3.0, 2.0], [1, 2], state="running", warnings=["flat"])
    write_run(served_directory / "second", [3.0, 4.0], [1], state="diverged", message="why")
    page.open()
    page.driver.execute_script(AXE_PATH.read_text())
    page.wait_for_frame()
    page.type_value("#seed", -1)
    check_page()

    page.click("#edit-link")
    check_page([DESKTOP_SIZE])
    page.choose_photo(make_group_photo(), "group.png")
    page.wait_for_preview()
    page["#turn-yaw-slider"].send_keys(Keys.END)
    page["#compare"].send_keys(Keys.PAGE_UP)
    page.wait_until(lambda: page.is_visible("#cancel-fit") and page.is_visible("#divider"))
    check_page()

    page.click("#runs-link")
    page.wait_until(lambda: page.is_visible("#compare-run"))
    page.select_option("#compare-run", "second")
    page.wait_until(lambda: page.is_visible("#compare-panel .sheet"))
    check_page()
