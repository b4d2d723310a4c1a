"""Measure the frame rate of dragging in the studio, in headless Chromium.

    python benchmarks/studio.py [--seconds 5] [--photo PHOTO]

The pointer moves on every animation frame, and a frame counts when the page has loaded its image.
The browser and the server share the machine, so the CPU time of each is reported too.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "studio"))

from browser_harness import Page, StudioServer, start_browser

from rayshift.checkpoint import DEFAULT_MODELS
from rayshift.studio.edit import SAMPLE_PHOTO_PATH
from rayshift.studio.registry import Registry

WARMUP_SECONDS = 1
DRAG_SCRIPT = """
(async ([selector, imageSelector, seconds]) => {
  const [target, image] = [selector, imageSelector].map((each) => document.querySelector(each));
  const { x, y, width, height } = target.getBoundingClientRect();
  const dispatch = (type, angle, radius) => target.dispatchEvent(new PointerEvent(type, {
    bubbles: true,
    isPrimary: true,
    clientX: x + width / 2 + radius * Math.cos(angle),
    clientY: y + height / 2 + radius * Math.sin(angle) / 2,
  }));
  let frameCount = 0;
  image.onload = () => frameCount++;
  dispatch("pointerdown", 0, 0);
  const end = performance.now() + 1000 * seconds;
  for (let step = 0; performance.now() < end; step++) {
    dispatch("pointermove", 0.3 * step, 60);
    await new Promise(requestAnimationFrame);
  }
  dispatch("pointercancel", 0, 0); // which restores the angles
  return frameCount;
})(arguments)
""".strip()


def get_page_cpu_seconds(page: Page) -> float:
    metrics = page.driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")


def measure_drag(page: Page, name: str, selectors: tuple[str, str], seconds: float) -> None:
    """Print a table row. `selectors` name the element to drag and the image that follows it."""
    page.driver.execute_cdp_cmd("Performance.enable", {})
    # The first frames include one-time work, such as fitting the head's template.
    page.wait_until(lambda: page.evaluate(DRAG_SCRIPT, *selectors, WARMUP_SECONDS) > 1)
    time.sleep(WARMUP_SECONDS)  # for the final frame that follows a drag
    server_start, page_start = time.process_time(), get_page_cpu_seconds(page)
    frame_count = page.evaluate(DRAG_SCRIPT, *selectors, seconds)
    server_ms = 1000 * (time.process_time() - server_start) / frame_count
    page_load = (get_page_cpu_seconds(page) - page_start) / seconds
    print(f"| {name} | {frame_count / seconds:.1f} | {server_ms:.0f} | {page_load:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=5, help="duration of each drag")
    parser.add_argument("--photo", type=Path, nargs="*", default=[SAMPLE_PHOTO_PATH])
    parser.add_argument("--model", nargs="*", default=DEFAULT_MODELS)
    parser.add_argument("--folder", nargs="*", default=[], help="where to find other models")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    server = StudioServer(Registry(directories=options.folder, device=options.device))
    server.start()
    print("| Dragging | Frames/s | Server CPU, ms/frame | Page CPU, of a core |\n|---|---|---|---|")
    with start_browser() as driver, tempfile.TemporaryDirectory() as directory:
        page = Page(driver, server, Path(directory))
        for model in options.model:
            page.open(f"#/explore?model={model}")
            page.wait_for_frame()
            page.wait_until(lambda: page.is_visible("#seed-grid button:last-child img"))
            measure_drag(page, model, ("#view", "#view-image"), options.seconds)
        for path in options.photo:
            page.open_photo(path.read_bytes(), path.name)
            page.wait_for_text("#turn-yaw-range", "reliable")
            name = page.get_text("#photo-name")
            measure_drag(page, name, (".head[aria-pressed=true]", "#preview"), options.seconds)
    server.stop()


if __name__ == "__main__":
    main()
