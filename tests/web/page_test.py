"""The web page, used as a person would use it, against real servers."""

import os
import re
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from browser import BIN, PHONE, PageTest, expect, held_address, serve

PROMPT = "green hills at dawn"
QUICK = {"prompt": PROMPT, "width": 64, "height": 64, "steps": 2}
ENDLESS = QUICK | {"steps": 1000}
KEY = "a-key-for-the-page"


class Images(PageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.server = cls.enterClassContext(serve("--device cpu --parallel cfg=2,patch=2"))

    def test_makes_the_command_lines_image_and_makes_it_again_from_the_gallery(self):
        tab = self.open(self.server.http)
        expect(tab.field("steps")).to_have_value("20")
        seed = 2**63 + 1  # Which a JavaScript number would round.
        tab.switch("Web UI syntax").uncheck()
        tab.generate(**QUICK, seed=f" {seed} ", guidance=4.5, negativePrompt="red")
        expected = self.server.generate(
            f"--prompt '{PROMPT}' --negative-prompt red --size 64x64 --steps 2 --guidance 4.5 "
            f"--seed {seed}"
        ).tobytes()
        self.assertEqual(tab.download()[0], f"green-hills-at-dawn-{seed}.png")
        self.assertEqual(tab.downloaded_pixels(), expected)
        self.assertRegex(tab.download()[1], rb"(?s)parameters.green hills.*Model: postcard")

        tab.generate(prompt="blue sea", seed=7, count=2, guidance=3, negativePrompt="")
        seeds = tab[".tile .seed"]
        expect(seeds).to_have_text(["7", "8", str(seed)])
        self.assertNotEqual(tab.downloaded_pixels(), expected)

        tab.press("Delete")
        expect(seeds).to_have_text(["8", str(seed)])
        tab.press("Undo")
        expect(seeds).to_have_text(["7", "8", str(seed)])
        tab[".tile input"].first.press("ArrowRight")
        tab.press("Delete")
        # A read waits for the writes before it.
        tab.page.evaluate("import('./store.js').then((store) => store.loadWorks()).then(() => {})")
        tab.page.reload()
        expect(seeds).to_have_text(["7", str(seed)])

        expect(tab.field("steps")).to_have_value("20")
        tab[".tile"].last.click()
        tab.press("Reuse settings")
        tab.page.keyboard.press("Enter")
        expect(seeds).to_have_text([str(seed), "7", str(seed)])
        self.assertEqual(tab.downloaded_pixels(), expected)

    def test_shows_previews_and_load_and_cancels(self):
        tab = self.open(self.server.http)
        tab.start(**ENDLESS)
        expect(tab["#view .preview img"].last).to_have_js_property("naturalWidth", 16)
        expect(tab["#activity"]).to_contain_text(re.compile(r"Step [1-9]\d* of 1000"))
        expect(tab["#queue"]).to_contain_text("1 running")
        expect(tab["#ranks .load"]).to_have_text([re.compile(r"^[1-9]\d*% load")] * 4)
        tab.page.keyboard.press("Escape")
        expect(tab["#notice-text"]).to_have_text("Cancelled.")
        expect(tab[".tile"]).to_have_count(0)
        expect(tab["#queue"]).to_contain_text("0 running")
        self.assertEqual(self.server.series("tessera_requests_total.*cancelled"), [1])

    def test_draws_each_ranks_band(self):
        tab = self.open(self.server.http)
        expect(tab["#split"]).to_be_visible()
        expect(tab["#split figcaption"]).to_have_text(["with prompt", "without prompt"])
        expect(tab["#split .band"]).to_have_text(["0", "1", "2", "3"])
        expect(tab["#ranks .role"].nth(2)).to_have_text("without prompt · band 1")
        expect(tab["#ranks .memory"]).to_have_text([re.compile(r"[1-9]\d* MB")] * 4)
        model = tab.page.request.get(f"http://{self.server.http}/api/model").json()
        strip = model["bandMultiple"]
        tab.generate(**QUICK | {"height": 3 * strip})
        upper, lower = (band.bounding_box()["height"] for band in tab["#bands .band"].all())
        self.assertAlmostEqual(upper / (upper + lower), 1 / 3, delta=0.02)
        tab.generate(height=strip)
        expect(tab["#split .band"]).to_have_text(["0", "2"])

    def test_draws_each_ranks_run_of_tokens(self):
        tab = self.open(self.enterContext(serve("--device cpu --parallel sequence=2")).http)
        expect(tab["#split .band"]).to_have_text(["0", "1"])
        expect(tab["#ranks .role"]).to_have_text(["run 1", "run 2"])
        expect(tab["#split-words"]).to_contain_text("2 runs")

    def test_shows_markup_as_text_and_fits_a_phone(self):
        tab = self.open(self.server.http, **PHONE)
        markup = "<img id=planted src=x> <b>café</b> " + "w" * 300
        tab["#settings summary"].click()
        tab.switch("Web UI syntax").uncheck()
        tab.generate(**QUICK | {"prompt": markup}, seed=2**64 - 1)
        expect(tab["#caption-prompt"]).to_have_text(markup)
        expect(tab["#view img"].last).to_have_attribute("alt", markup)
        expect(tab["#notice-text"]).to_contain_text("prompt")  # The warning that it was cut.
        expect(tab["#planted"]).to_have_count(0)
        self.assertEqual(tab.page.evaluate("document.documentElement.scrollWidth"), 320)

    def test_says_what_is_wrong_and_keeps_the_form(self):
        tab = self.open(self.server.http, refusals=["status of 400"])
        for name, wrong in {"width": 65, "steps": 1001, "seed": 2**64}.items():
            tab.start(**QUICK | {name: wrong})
            expect(tab.field(name)).to_be_focused()
        self.assertEqual([url for url in tab.urls if "generate" in url], [])
        tab.generate(width=8192, height=8192, seed="")
        expect(tab["#notice[data-kind=error]"]).to_contain_text("8192x8192")
        expect(tab[".tile"]).to_have_count(0)
        expect(tab.field("prompt")).to_have_value(PROMPT)

    def test_works_under_a_path_prefix(self):
        tab = self.open(self.server.http)
        prefix = f"http://{self.server.http}/behind/"
        tab.page.goto("about:blank")
        tab.urls.clear()
        tab.page.route(
            prefix + "**", lambda r: r.continue_(url=r.request.url.replace("/behind/", "/"))
        )
        tab.page.goto(prefix)
        tab.generate(**QUICK, seed=3)
        expect(tab[".tile .seed"]).to_have_text(["3"])
        self.assertEqual([url for url in tab.urls if not url.startswith((prefix, "blob:"))], [])


class Troubles(PageTest):
    def test_keys_the_queue_and_a_server_that_comes_and_goes(self):
        keys = Path(self.enterContext(tempfile.TemporaryDirectory())) / "keys"
        keys.write_text(KEY)
        large = ENDLESS | {"width": 512, "height": 512}  # Outlasts the opening of another tab.
        http = self.enterContext(held_address())
        with serve(f"--device cpu --max-batch 1 --api-keys-file {keys}", http) as server:
            tab = self.open(server.http, refusals=["Failed to load resource"])
            tab["#key"].fill("not-the-key")
            tab.press("Connect")
            expect(tab["#key-refusal"]).to_be_visible()
            tab["#key"].fill(f" {KEY} ")
            tab.press("Connect")
            expect(tab["#status"]).to_have_text("Ready")
            tab.page.reload()
            tab.generate(**QUICK, seed=1)

            # The request waits for the worker's replacement.
            os.kill(server.workers()[0], signal.SIGKILL)
            tab.start(**large)
            expect(tab["#activity"]).to_contain_text(re.compile(r"Step [1-9]"))
            other = self.open(server.http, refusals=["Failed to load resource"])
            other["#key"].fill(KEY)
            other.press("Connect")
            other.start(**large)
            expect(other["#activity"]).to_contain_text("Next in the queue")
            tab.press("Cancel")
            expect(other["#activity"]).to_contain_text(re.compile(r"Step [1-9]"))
        expect(other["#notice[data-kind=error]"]).to_be_visible()
        expect(tab["#status"]).to_have_text("Offline")
        expect(tab[".tile .seed"]).to_have_text(["1"])

        # No worker ever joins this one.
        waiting = [BIN / "tessera-server", "--device", "cpu", "--http", http]
        waiting += ["--listen", "127.0.0.1:0", "--worker-listen", "127.0.0.1:0"]
        with subprocess.Popen([*waiting, "--worker-token-file", keys]) as process:
            try:
                expect(tab["#status"]).to_have_text("Loading the model")
                expect(tab["#ranks .load"]).to_have_text(["not ready"])
                expect(tab["#trouble"]).to_be_hidden()
                expect(tab.field("prompt")).to_have_value(PROMPT)
            finally:
                process.terminate()


if __name__ == "__main__":
    unittest.main()
