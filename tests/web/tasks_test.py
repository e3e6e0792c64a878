"""The web page with a video model, a text model and one that edits."""

import base64
import io
import sys
import tempfile
import unittest

from browser import ROOT, PageTest, expect, serve
from PIL import Image

sys.path.insert(0, str(ROOT / "tests" / "models"))

from tiny_patch_models import klein, saved  # noqa: E402
from tiny_transformers import make_gpt2, make_ltx  # noqa: E402


def upload(name, size):
    file = io.BytesIO()
    Image.effect_mandelbrot(size, (-2, -1, 1, 1), 30).save(file, "PNG")
    return {"name": name, "mimeType": "image/png", "buffer": file.getvalue()}


class Tasks(PageTest):
    def serve(self, make_model, flags=""):
        folder = make_model(self.enterContext(tempfile.TemporaryDirectory()))
        return self.enterContext(serve(f"--device cpu --model {folder} {flags}"))

    def test_plays_a_clip_in_the_view_and_the_gallery(self):
        tab = self.open(self.serve(make_ltx).http, reduced_motion="no-preference")
        tab.generate(prompt="a fox", width=64, height=32, frames=9, frameRate=12, steps=2, seed=4)
        expect(tab["#caption-facts"]).to_contain_text("seed 4 · 64×32 · 9 frames")
        expect(tab["#add-image, #hires, #use-as-input"].locator("visible=true")).to_have_count(0)

        def pixels(canvas):
            return tab[canvas].evaluate("canvas => canvas.toDataURL()")

        for canvas in ("#view canvas", ".tile canvas"):
            tab[canvas].scroll_into_view_if_needed()
            seen = set()
            for _ in range(500):
                seen.add(pixels(canvas))
                if len(seen) > 3:
                    break
                tab.page.wait_for_timeout(40)
            self.assertGreater(len(seen), 3)

        tab["#position"].fill("8")
        expect(tab["#play"]).to_have_text("Play")
        name, video = tab.download()
        self.assertEqual((name, video[4:8]), ("a-fox-4.mp4", b"ftyp"))

    def test_continues_a_text_and_does_so_again_from_its_seed(self):
        tab = self.open(self.serve(make_gpt2).http)
        tab.generate(prompt="<b>Snow</b> falls", maxTokens=12, topK=20)
        expect(tab["#text > :first-child"]).to_have_text("<b>Snow</b> falls")
        expect(tab.field("steps")).to_be_hidden()
        unsuited = tab["#additions, #advanced, #syntax, #hires, #negative-prompt, #use-as-input"]
        expect(unsuited.locator("visible=true")).to_have_count(0)
        first = tab["#continuation"].text_content()
        tab.fill(prompt="something else")
        tab.press("Reuse settings")
        tab.generate()
        self.assertEqual(tab["#continuation"].text_content(), first)

        tab.generate(seed=1)
        expect(tab["#caption-facts"]).to_contain_text("seed 1 · 12 tokens")
        self.assertNotEqual(tab["#continuation"].text_content(), first)

    def test_edits_from_references_and_keeps_them_for_reuse(self):
        server = self.serve(lambda folder: saved(klein(), folder))
        tab = self.open(server.http)
        first, second = upload("a.png", (131, 97)), upload("b.png", (64, 80))
        broken = {"name": "<b>.png", "mimeType": "image/png", "buffer": b"no image"}
        tab.choose("Add a reference image", first, broken, first, second, second, second)
        expect(tab["#notice-text"]).to_contain_text("<b>.png is left out: it is not a PNG")
        expect(tab["#notice-text"]).to_contain_text("this model takes 4 references")
        expect(tab["#add-reference"]).to_be_hidden()
        expect(tab.field("width")).to_have_value("128")
        for number in (4, 1):
            tab.press(f"Remove reference {number}")
        expect(tab["#reference-list img"]).to_have_count(2)

        tab["#advanced summary"].click()
        tab.generate(prompt="a fox", steps=3, seed=4, cacheThreshold=1)
        for fact in ("128×96", "2 references", "cache-threshold=1"):
            expect(tab["#caption-facts"]).to_contain_text(fact)
        flags = "--prompt 'a fox' --steps 3 --seed 4 --cache-threshold 1"
        for file in (first, second):
            (server.scratch / file["name"]).write_bytes(file["buffer"])
            flags += f" --reference {server.scratch / file['name']}"
        expected = server.generate(flags).tobytes()
        self.assertEqual(tab.downloaded_pixels(), expected)

        tab.page.reload()
        expect(tab["#add-reference"]).to_be_visible()
        tab.press("Reuse settings")
        expect(tab["#reference-list img"]).to_have_count(2)
        tab.generate()
        expect(tab[".tile"]).to_have_count(2)
        self.assertEqual(tab.downloaded_pixels(), expected)

        result = tab.download()[1]
        tab.press("Use as input")
        references = [base64.b64decode(file) for file in tab.generate()["references"]]
        self.assertEqual(references, [result, second["buffer"]])


if __name__ == "__main__":
    unittest.main()
