"""A studio server on a thread, and a headless Chromium that operates it like a user."""

import os
import shutil
import socket
import threading
from pathlib import Path
from urllib.parse import parse_qsl

import uvicorn
from selenium import webdriver
from selenium.common import JavascriptException, StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from rayshift.studio import create_app

TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.03
DESKTOP_SIZE = (1280, 860)
PHONE_SIZE = (390, 720)
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-smooth-scrolling",
    "--disable-sync",
]
PAGE_HOOKS_PATH = Path(__file__).with_name("page_hooks.js")


def start_browser():
    options = webdriver.ChromeOptions()
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox refuses to run as root
        options.add_argument("--no-sandbox")
    driver = webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
    driver.execute_cdp_cmd(
        "Page.addScriptToEvaluateOnNewDocument", {"source": PAGE_HOOKS_PATH.read_text()}
    )
    return driver


class StudioServer:
    """Serves a registry on loopback. A restart keeps the port, and loses all uploads."""

    def __init__(self, registry):
        self.registry = registry
        self.port = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def start(self, token=None):
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        config = uvicorn.Config(create_app(self.registry, token), log_config=None)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


class Page:
    """The browser's tab. `page[selector]` finds an element."""

    def __init__(self, driver, server, directory):
        self.driver = driver
        self.server = server
        self.directory = directory
        self.download_directory = directory / "downloads"
        self.download_directory.mkdir()
        driver.execute_cdp_cmd(
            "Browser.setDownloadBehavior",
            {"behavior": "allow", "downloadPath": str(self.download_directory)},
        )
        self.set_screen(*DESKTOP_SIZE)

    def __getitem__(self, selector):
        return self.driver.find_element("css selector", selector)

    def set_screen(self, width, height, is_phone=False):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})

    def open(self, fragment=""):
        self.driver.get(self.server.url + fragment)

    def close(self):
        """Leave the studio with its storage cleared, and return the uncaught script errors."""
        script_errors = self.evaluate("testHooks.scriptErrors")
        self.evaluate("testHooks.clearStorageOnExit()")
        self.driver.get("about:blank")
        return script_errors

    def evaluate(self, expression, *arguments):
        """Return the value of a JavaScript expression, awaited if it is a promise."""
        return self.driver.execute_script(f"return {expression}", *arguments)

    def wait_until(self, condition):
        ignored = (JavascriptException, StaleElementReferenceException)
        wait = WebDriverWait(self.driver, TIMEOUT_SECONDS, POLL_SECONDS, ignored)
        return wait.until(lambda _: condition())

    def get_property(self, selector, name):
        return self.evaluate(f"document.querySelector(arguments[0])?.{name}", selector)

    def get_text(self, selector):
        """Return the text that an element shows; empty if it is hidden."""
        return self.get_property(selector, "innerText") if self.is_visible(selector) else ""

    def get_value(self, selector):
        return self.get_property(selector, "value")

    def get_box(self, selector):
        return self.get_property(selector, "getBoundingClientRect().toJSON()")

    def get_parameters(self):
        return dict(parse_qsl(self.evaluate("location.hash").partition("?")[2]))

    def is_visible(self, selector):
        return bool(self.get_property(selector, "checkVisibility()"))

    def is_in_view(self, selector):
        """Whether an element is wholly inside the viewport, and nothing covers its center."""
        return self.evaluate("testHooks.isInView(document.querySelector(arguments[0]))", selector)

    def wait_for_text(self, selector, text):
        self.wait_until(lambda: text in self.get_text(selector))

    def wait_for_parameters(self, **expected):
        self.wait_until(lambda: expected.items() <= self.get_parameters().items())

    def wait_for_frame(self):
        """Wait until Explore shows the frame of its current controls."""
        self.wait_until(lambda: self.evaluate("testHooks.isSettled('#view', '#view-image')"))

    def wait_for_preview(self):
        """Wait until Edit shows the preview of its current controls."""
        self.wait_until(lambda: self.evaluate("testHooks.isSettled('#canvas', '#preview')"))

    def wait_for_download(self, pattern):
        return self.wait_until(lambda: next(self.download_directory.glob(pattern), None))

    def read_image(self, selector):
        """Return the bytes of the file that an image element shows."""
        return bytes.fromhex(self.evaluate("testHooks.readImage(arguments[0])", selector))

    def click(self, selector):
        self[selector].click()

    def type_value(self, selector, value):
        self[selector].send_keys(Keys.CONTROL, "a", Keys.NULL, str(value), Keys.ENTER)

    def select_option(self, selector, value):
        Select(self[selector]).select_by_value(value)

    def choose_photo(self, image, name):
        """Save `image` (or bytes) under `name`, and pick it in the file chooser."""
        path = self.directory / name
        if isinstance(image, bytes):
            path.write_bytes(image)
        else:
            image.save(path)
        self["#photo-file"].send_keys(str(path))

    def open_photo(self, image, name="me.png", parameters=""):
        self.open(f"#/edit?{parameters}")
        self.choose_photo(image, name)
        self.wait_for_text("#photo-name", name)
        self.wait_for_preview()

    def get_point(self, selector, x=0.5, y=0.5):
        """Return the viewport position of a point given as fractions of an element's box."""
        box = self.get_box(selector)
        return round(box["x"] + x * box["width"]), round(box["y"] + y * box["height"])

    def drag(self, start, offset, release=True):
        actions = ActionChains(self.driver, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(*start)
        actions.click_and_hold().move_by_offset(*offset)
        if release:
            actions.release()
        actions.perform()

    def release_mouse(self):
        ActionChains(self.driver).release().perform()

    def touch(self, start, offset=(0, 0), step_count=4):
        """Put a finger down, move it by `offset` and lift it. Without an offset, it is a tap."""

        def dispatch(kind, points):
            event = {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in points]}
            self.driver.execute_cdp_cmd("Input.dispatchTouchEvent", event)

        dispatch("touchStart", [start])
        for step in range(1, step_count + 1) if any(offset) else ():
            point = [s + o * step / step_count for s, o in zip(start, offset, strict=True)]
            dispatch("touchMove", [point])
        dispatch("touchEnd", [])

    def hold_replies(self, pattern):
        """Delay the reply of each request whose "METHOD URL BODY" matches, even if aborted."""
        self.evaluate("testHooks.holdReplies(arguments[0])", pattern)

    def wait_for_held_reply(self):
        self.wait_until(lambda: self.evaluate("testHooks.heldReplies.length"))

    def release_replies(self):
        """Deliver the held replies, and return once the page has handled them."""
        self.evaluate("testHooks.releaseReplies()")

    def poll_server(self):
        """Trigger the page's periodic refresh now, as returning to its window does."""
        self.evaluate("dispatchEvent(new Event('focus'))")
