"""The Runs page in a browser."""

from selenium.webdriver import Keys
from studio.studio_inputs import write_run

import rayshift


def get_texts(page, selector):
    return page.evaluate(
        "[...document.querySelectorAll(arguments[0])].map((each) => each.textContent)", selector
    )


def wait_for_sheet(page, panel, kimg):
    page.wait_until(lambda: page.get_property(f"{panel} .sheet", "naturalWidth") == 100 + kimg)
    assert page.get_text(f"{panel} .sheet-caption") == f"Samples at {kimg} kimg"


def test_runs_page_shows_state_progress_and_warnings_live(page, served_directory):
    page.open("#/runs")
    page.wait_for_text("#no-runs", "--folder")
    running = {"state": "running", "target_kimg": 50, "seconds_remaining": 5400}
    write_run(served_directory / "<i>a", [3.0, 2.0], **running, warnings=["the <b>field is flat"])
    write_run(served_directory / "b", [3.0, 2.0, 1.0], state="finished")
    write_run(served_directory / "c", [3.0], state="diverged", message="r1 is nan")
    (write_run(served_directory / "d", []) / "log.jsonl").write_text("not JSON\n")
    page.poll_server()
    states = ["Running", "Finished", "Diverged", "Unreadable"]
    page.wait_until(lambda: get_texts(page, "#run-list .badge") == states)
    assert page.get_text("#run-panel h2") == "<i>a"
    assert page.get_text("#run-panel .run-progress") == "2 of 50 kimg · 1 h 30 min left"
    assert page.get_text("#run-panel .run-warnings") == "The <b>field is flat."

    write_run(served_directory / "<i>a", [3.0, 2.0, 0.125], [3], state="stopped")
    page.poll_server()
    wait_for_sheet(page, "#run-panel", 3)
    page.wait_for_text("#run-panel .badge", "Stopped")
    page.wait_for_text(".chart figcaption", "0.125")
    assert page.get_text("#run-panel .run-warnings") == ""
    page.click("#run-list button:nth-child(3)")
    assert page.get_text("#run-panel .run-warnings") == "r1 is nan."


def test_runs_page_compares_curves_and_sheets_over_time(page, served_directory):
    write_run(served_directory / "a", [4.0, 3.0, 2.0, 1.0], [1, 2, 4])
    write_run(served_directory / "b", [4.0, 6.0, 8.0], [1, 3])
    write_run(served_directory / "c", [100.0], [1])
    page.open("#/runs?run=a")
    wait_for_sheet(page, "#run-panel", 4)
    page.hold_replies("run\\?name=c")
    page.select_option("#compare-run", "c")
    page.wait_for_held_reply()
    page.select_option("#compare-run", "b")
    wait_for_sheet(page, "#compare-panel", 3)
    page.release_replies()
    assert get_texts(page, ".chart figcaption span") == ["generator loss", "1", "8"]
    assert get_texts(page, ".chart .x-tick, .chart .x-label") == ["0", "1", "2", "3", "4", "kimg"]
    assert get_texts(page, ".chart .y-tick") == ["0", "2", "4", "6", "8"]
    assert len(get_texts(page, ".chart polyline")) == 2
    first, second = (page.get_box(f"#{slot}-panel .sheet") for slot in ("run", "compare"))
    assert first["top"] == second["top"]
    assert first["right"] < second["left"]

    page["#timeline-slider"].send_keys(2 * Keys.ARROW_LEFT)
    page.wait_for_parameters(run="a", compare="b", kimg="2")
    page.driver.refresh()
    wait_for_sheet(page, "#run-panel", 2)
    wait_for_sheet(page, "#compare-panel", 1)


def test_runs_page_explores_model_of_trained_run(page, served_directory, toy_cars_dataset):
    run_directory = served_directory / "trained"
    changes = {"diagnostic_samples": 8}
    rayshift.train(toy_cars_dataset, run_directory, "triplane-tiny", kimg=0.016, changes=changes)
    page.open("#/runs")
    page.wait_for_text("#run-panel .badge", "Finished")
    assert page.get_text("#run-panel .run-progress") == "0.016 kimg"
    page.wait_for_text("#charts", "generator loss")
    page.wait_until(lambda: page.get_property("#run-panel .sheet", "naturalWidth"))
    page.click("#run-panel .explore-run")
    page.wait_for_frame()
    assert page.get_value("#explore-model") == "trained/model.safetensors"
    page.driver.back()
    assert page.is_visible("#runs-page")
