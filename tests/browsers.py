"""One interface to headless Chromium and Firefox, so that each browser test runs in both.

Playwright drives only its own builds of Firefox, so Mozilla's Marionette drives the installed one.
"""

import base64
import gc
import os
import shutil
import socket
import tempfile
from abc import ABC, abstractmethod
from contextlib import contextmanager

import pytest
lazy from marionette_driver.keys import Keys
lazy from marionette_driver.marionette import Marionette
lazy from playwright.sync_api import sync_playwright

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
VIEWPORT_HEIGHT = 900
ERROR_LISTENER = """<script>
window.scriptErrors = [];
addEventListener("error", (event) => scriptErrors.push(event.message));
</script>"""


class Browser(ABC):
    """A browser with one page. Scripts are the source of a JavaScript function."""

    def open_file(self, path, width=1200):
        """Open the HTML file at `path`, after adding a listener that fills `scriptErrors`."""
        html = path.read_text("utf-8")
        path.write_text(html.replace("</head>", f"{ERROR_LISTENER}</head>", 1), "utf-8")
        self.navigate(path.as_uri(), width)

    def get_script_errors(self):
        return self.evaluate("() => window.scriptErrors ?? []")

    def evaluate_on(self, selector, script):
        """Return the result of `script` on the first element that matches `selector`."""
        return self.evaluate(
            f"(selector) => ({script})(document.querySelector(selector))", selector
        )

    def get_text(self, selector):
        return self.evaluate_on(selector, "(element) => element.innerText")

    def get_value(self, selector):
        return self.evaluate_on(selector, "(element) => element.value")

    def get_path_data(self, selector):
        return self.evaluate_on(selector, "(path) => path.getAttribute('d')")

    def get_box(self, selector):
        return self.evaluate_on(selector, "(element) => element.getBoundingClientRect().toJSON()")

    def is_visible(self, selector):
        return self.evaluate_on(selector, "(element) => element?.checkVisibility() ?? false")

    def focus(self, selector):
        self.evaluate_on(selector, "(element) => element.focus()")

    def locate_center(self, selector):
        """Scroll the element into view, and return its center in viewport pixels."""
        self.evaluate_on(selector, "(element) => element.scrollIntoView({ block: 'center' })")
        box = self.get_box(selector)
        return round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)

    def click(self, selector, pointer_type="mouse"):
        self.move_pointer([self.locate_center(selector)], pointer_type)

    def drag(self, selector, x_offset, y_offset, pointer_type="mouse"):
        x, y = self.locate_center(selector)
        points = [(x + x_offset * part // 2, y + y_offset * part // 2) for part in range(3)]
        self.move_pointer(points, pointer_type)

    def enter_text(self, selector, text):
        """Replace the text of a field by typing, and press Enter."""
        self.evaluate_on(selector, "(field) => { field.focus(); field.select(); }")
        self.press_keys("Backspace", *text, "Enter")

    @abstractmethod
    def navigate(self, url, width): ...

    @abstractmethod
    def reload(self): ...

    @abstractmethod
    def evaluate(self, script, argument=None): ...

    @abstractmethod
    def press_keys(self, *keys):
        """Press each of `keys`: a character, or a `KeyboardEvent.key` such as "ArrowLeft"."""

    @abstractmethod
    def move_pointer(self, points, pointer_type):
        """Press a "mouse" or "touch" pointer at the first of `points`, and release at the last."""

    @abstractmethod
    def print_pdf(self): ...


class ChromiumBrowser(Browser):
    """Chromium. It also reports console messages and network requests as script errors."""

    def __init__(self, playwright_browser):
        self.playwright_browser = playwright_browser
        self.page = playwright_browser.new_page(offline=True, has_touch=True)
        self._events = []
        self.page.on("console", lambda message: self._events.append(message.text))
        self.page.on("request", self._record_external_request)

    def _record_external_request(self, request):
        if not (request.is_navigation_request() or request.url.startswith("data:")):
            self._events.append(request.url)

    def get_script_errors(self):
        return super().get_script_errors() + self._events

    def navigate(self, url, width):
        self._events.clear()
        self.page.set_viewport_size({"width": width, "height": VIEWPORT_HEIGHT})
        self.page.emulate_media(media="null")
        self.page.goto(url)

    def reload(self):
        self.page.reload()

    def evaluate(self, script, argument=None):
        return self.page.evaluate(script, argument)

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def move_pointer(self, points, pointer_type):
        if pointer_type == "touch":
            session = self.page.context.new_cdp_session(self.page)
            touches = [[{"x": x, "y": y}] for x, y in points]
            types = ["touchStart", *["touchMove"] * (len(points) - 1), "touchEnd"]
            for event_type, touch in zip(types, [*touches, []], strict=True):
                session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch})
            session.detach()
            return
        self.page.mouse.move(*points[0])
        self.page.mouse.down()
        for point in points[1:]:
            self.page.mouse.move(*point)
        self.page.mouse.up()

    def print_pdf(self):
        return self.page.pdf()


class FirefoxBrowser(Browser):
    """Firefox. Its window is at least 500 pixels wide, which still has the layout for phones."""

    def __init__(self, marionette):
        self.marionette = marionette

    def navigate(self, url, width):
        self.marionette.set_window_rect(width=width, height=VIEWPORT_HEIGHT)
        self.marionette.navigate(url)

    def reload(self):
        self.marionette.refresh()

    def evaluate(self, script, argument=None):
        source = f"return ({script})(arguments[0])"
        return self.marionette.execute_script(source, [argument], sandbox=None)

    def press_keys(self, *keys):
        actions = self.marionette.actions.sequence("key", "keyboard")
        for key in keys:
            key_name = key.upper().removeprefix("ARROW").replace("BACKSPACE", "BACK_SPACE")
            actions.send_keys(key if len(key) == 1 else getattr(Keys, key_name))
        actions.perform()

    def move_pointer(self, points, pointer_type):
        parameters = {"pointerType": pointer_type}
        actions = self.marionette.actions.sequence("pointer", pointer_type, parameters)
        actions.pointer_move(*points[0], duration=0).pointer_down()
        for point in points[1:]:
            actions.pointer_move(*point, duration=0)
        actions.pointer_up().perform()

    def print_pdf(self):
        return base64.b64decode(self.marionette._send_message("WebDriver:Print", {}, key="value"))


def require_executable(*names):
    """Return the path of the first of `names` on the PATH. If none is, skip, or fail in CI."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    report = pytest.fail if os.environ.get("CI") else pytest.skip
    return report(f"{names[0]} is not on the PATH")


@contextmanager
def launch_chromium():
    path = require_executable("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield ChromiumBrowser(playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS))


@contextmanager
def launch_firefox():
    path = os.path.realpath(require_executable("firefox-esr", "firefox"))
    with socket.create_server(("127.0.0.1", 0)) as server:  # Parallel workers need distinct ports.
        port = server.getsockname()[1]
    preferences = {"network.dns.disabled": True}
    # Marionette deletes an existing log, so it must never be given the null device.
    with tempfile.TemporaryDirectory() as log_directory:
        marionette = Marionette(
            bin=path, port=port, headless=True, gecko_log=log_directory, prefs=preferences
        )
        try:
            marionette.start_session()
            yield FirefoxBrowser(marionette)
        finally:
            marionette.cleanup()
            marionette.instance = None
            gc.collect()  # The profile's finalizer fails if it runs at interpreter shutdown.


BROWSER_LAUNCHERS = {"chromium": launch_chromium, "firefox": launch_firefox}
