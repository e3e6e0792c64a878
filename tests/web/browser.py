"""The page in headless Chromium, for the tests beside this file."""

import contextlib
import io
import platform
import re
import sys
import unittest
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools" / "bench"))
sys.path.append(str(ROOT / "tests" / "support"))

import needs  # noqa: E402
from local_server import BIN, held_address, serve  # noqa: E402

__all__ = ["BIN", "PHONE", "ROOT", "PageTest", "Tab", "chromium", "expect", "held_address", "serve"]

CHROMIUM = Path("/usr/bin/chromium")
is_debian = platform.freedesktop_os_release()["ID"] == "debian"
needs.machine(is_debian or CHROMIUM.exists(), f"{CHROMIUM}, which ./run test installs on Debian")
needs.programs(str(CHROMIUM))

PATIENCE_MS = 90_000
DESKTOP = {"viewport": {"width": 1280, "height": 820}}
PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}
expect.set_options(timeout=PATIENCE_MS)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--no-proxy-server"])


class Tab:
    """A browser tab of its own, which notes what it requests and what goes wrong."""

    def __init__(self, browser, **options):
        self.page = browser.new_page(**DESKTOP | options)
        self.page.set_default_timeout(PATIENCE_MS)
        self.urls, self.errors = [], []
        self.page.on("request", lambda request: self.urls.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", self.note)

    def note(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(message.text)

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def field(self, name):
        return self[f"[name={name}]"]

    def press(self, button):
        self.page.get_by_role("button", name=button, exact=True).click()

    def switch(self, name):
        return self.page.get_by_role("switch", name=name)

    def labelled(self, label):
        return self.page.get_by_label(label, exact=True).locator("visible=true")

    def choose(self, button, *files):
        with self.page.expect_file_chooser() as chooser:
            self.press(button)
        chooser.value.set_files(list(files))

    def fill(self, **fields):
        for name, value in fields.items():
            self.field(name).fill(str(value))

    def start(self, **fields):
        self.fill(**fields)
        self.press("Generate")

    def finish(self):
        expect(self["#activity"]).to_be_hidden()

    def generate(self, **fields):
        """Returns the request that the server got."""
        with self.page.expect_request(re.compile("/api/(generate|complete)$")) as sent:
            self.start(**fields)
        self.finish()
        return sent.value.post_data_json

    def download(self):
        with self.page.expect_download() as started:
            self.press("Download")
        return started.value.suggested_filename, started.value.path().read_bytes()

    def downloaded_image(self):
        return Image.open(io.BytesIO(self.download()[1])).convert("RGB")

    def downloaded_pixels(self):
        return self.downloaded_image().tobytes()


class PageTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.browser = cls.enterClassContext(chromium())

    def open(self, address, refusals=(), **options):
        """The test fails on a request to elsewhere, and on an error not among the `refusals`."""
        # Without a GPU, drawing animations would take most of the tests' time.
        tab = Tab(self.browser, **{"reduced_motion": "reduce"} | options)
        home = f"http://{address}/"

        def check():
            tab.page.close()
            self.assertEqual([e for e in tab.errors if not any(r in e for r in refusals)], [])
            self.assertEqual([u for u in tab.urls if not u.startswith((home, "blob:"))], [])

        self.addCleanup(check)
        tab.page.goto(home)
        return tab
