"""The web page with a video model and with a text model."""

import sys
import tempfile
import unittest

from browser import ROOT, PageTest, expect, serve

sys.path.insert(0, str(ROOT / "tests" / "models"))

from tiny_transformers import make_gpt2, make_ltx  # noqa: E402


class Tasks(PageTest):
    def serve(self, make_model, flags=""):
        folder = make_model(self.enterContext(tempfile.TemporaryDirectory()))
        return self.enterContext(serve(f"--device cpu --model {folder} {flags}"))

    def test_plays_a_clip_in_the_view_and_the_gallery(self):
        tab = self.open(self.serve(make_ltx).http, reduced_motion="no-preference")
        tab.generate(prompt="a fox", width=64, height=32, frames=9, frameRate=12, steps=2, seed=4)
        expect(tab["#caption-facts"]).to_contain_text("seed 4 · 64×32 · 9 frames")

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
        first = tab["#continuation"].text_content()
        tab.fill(prompt="something else")
        tab.press("Reuse settings")
        tab.generate()
        self.assertEqual(tab["#continuation"].text_content(), first)

        tab.generate(seed=1)
        expect(tab["#caption-facts"]).to_contain_text("seed 1 · 12 tokens")
        self.assertNotEqual(tab["#continuation"].text_content(), first)


if __name__ == "__main__":
    unittest.main()
