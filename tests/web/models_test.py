"""The web page with a server of several models, and with teams of ranks."""

import io
import json
import re
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from browser import PHONE, ROOT, PageTest, expect, serve
from PIL import Image

sys.path.insert(0, str(ROOT / "tests" / "models"))

import tiny_models  # noqa: E402
from tiny_transformers import make_gpt2  # noqa: E402

# What a URL and markup would each misread.
ODD = "<b id=planted>ink & 50%+#1"


def png():
    file = io.BytesIO()
    Image.new("RGB", (64, 48), "red").save(file, "PNG")
    return {"name": "in.png", "mimeType": "image/png", "buffer": file.getvalue()}


class Models(PageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.store = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.folder = cls.store / "served"
        cls.folder.mkdir()
        tiny_models.sdxl().save_pretrained(cls.store / ODD)
        (cls.store / "words").mkdir()
        make_gpt2(cls.store / "words")
        flags = f"--device cpu --threads 1 --model-dir {cls.folder}"
        cls.server = cls.enterClassContext(serve(flags))

    def add(self, name, like=None):
        """A model appears in the folder whole, and stays until the test ends."""
        shutil.copytree(self.store / (like or name), self.store / "coming")
        place = (self.store / "coming").rename(self.folder / name)
        self.addCleanup(shutil.rmtree, place, ignore_errors=True)
        return place

    def pick(self, tab, name):
        tab["#model"].select_option(value=name)
        expect(tab["#model-name"]).to_have_text(name)

    def test_follows_the_folder_and_keeps_what_was_typed_through_each_model(self):
        tab = self.open(self.server.http)
        tab.fill(prompt="green hills", steps=2, seed=3)
        expect(tab["#model"]).to_be_hidden()
        tab["#sampler"].select_option("heun")
        tab.press("Wide")
        wide = tab.field("width").input_value()
        config = self.add(ODD) / "unet" / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"sample_size": 64}))
        self.add("words")
        expect(tab["#model option"]).to_have_text(["postcard · loaded", ODD, "words"])

        self.pick(tab, ODD)
        expect(tab["#model-hint"]).to_contain_text("On disk")
        expect(tab["#model-facts"]).to_contain_text("fp32")
        url = f"http://{self.server.http}/api/model"
        defaults = tab.page.request.get(url, params={"model": ODD}).json()["defaults"]
        expect(tab.field("guidance")).to_have_value(f"{defaults['guidance']:g}")
        expect(tab["#shapes [aria-pressed=true]"]).to_have_text("Wide")
        expect(tab.field("width")).not_to_have_value(wide)
        tab.choose("Add an image to start from", png())
        expect(tab["#input-image"]).to_be_visible()

        self.pick(tab, "words")
        expect(tab["#notice-text"]).to_contain_text("words does not take them: the image")
        expect(tab.field("steps")).to_be_hidden()
        self.assertEqual(tab.generate(maxTokens=3)["model"], "words")
        expect(tab["#caption-facts"]).to_contain_text("words")

        self.pick(tab, ODD)
        sent = tab.generate(strength=1)
        kept = {"model": ODD, "prompt": "green hills", "steps": 2, "scheduler": "heun"}
        self.assertEqual({name: sent[name] for name in kept}, kept)
        self.assertTrue(sent["image"])
        expect(tab["#model option:checked"]).to_have_text(f"{ODD} · loaded")
        expect(tab["#prompt-tokens"]).to_contain_text("/ 75 tokens")
        expect(tab["#planted"]).to_have_count(0)

    def test_the_gallery_and_a_recipe_bring_their_model_back(self):
        place = self.add(ODD)
        tab = self.open(self.server.http, refusals=["status of 400"])
        self.pick(tab, ODD)
        tab.generate(prompt="green hills", steps=2, seed=3)
        name, file = tab.download()
        pixels = tab.downloaded_pixels()
        tab.page.evaluate("import('./store.js').then((store) => store.loadWorks()).then(() => {})")
        tab.page.reload()
        expect(tab["#model"]).to_have_value("postcard")
        tab.press("Reuse settings")
        expect(tab.field("seed")).to_have_value("3")
        expect(tab["#model"]).to_have_value(ODD)
        tab.generate()
        self.assertEqual(tab.downloaded_pixels(), pixels)

        self.pick(tab, "postcard")
        tab.fill(prompt="mine")
        tab.choose("Open recipe", {"name": name, "mimeType": "image/png", "buffer": file})
        expect(tab["#notice-text"]).to_have_text(f"Restored the recipe of {name}.")
        expect(tab["#model"]).to_have_value(ODD)
        tab.press("Undo")
        expect(tab.field("prompt")).to_have_value("mine")
        expect(tab["#model"]).to_have_value("postcard")

        self.pick(tab, ODD)
        shutil.rmtree(place)
        expect(tab["#model-hint"]).to_contain_text("no longer has this model")
        self.pick(tab, "postcard")
        expect(tab["#model"]).to_be_hidden()
        tab.press("Reuse settings")
        expect(tab["#notice-text"]).to_contain_text(f"has no model {ODD}")

    def test_a_damaged_model_says_why_and_nothing_is_made_in_its_place(self):
        name = "damaged-" + "w" * 100
        config = self.add(name, like=ODD) / "unet" / "config.json"
        whole = config.read_text()
        config.write_text("{")
        tab = self.open(self.server.http, refusals=["Failed to load resource"], **PHONE)
        tab["#settings summary"].click()
        tab["#model"].select_option(value=name)
        expect(tab["#model-hint.over"]).to_contain_text("config.json")
        expect(tab["#model option:checked"]).to_have_text(f"{name} · failed")
        tab.start(prompt="green hills", steps=1)
        expect(tab["#model"]).to_be_focused()
        self.assertEqual([url for url in tab.urls if url.endswith("/generate")], [])
        self.assertEqual(tab.page.evaluate("document.documentElement.scrollWidth"), 320)

        config.write_text(whole)
        self.assertEqual(tab.generate()["model"], name)
        expect(tab[".tile .seed"]).to_have_text([re.compile(r"\d")])
        expect(tab["#model-hint"]).to_have_text("")

    def test_shows_a_load_and_the_teams_that_the_server_reports(self):
        """The replies are edited, since neither state lasts long enough to be seen for sure."""
        self.add(ODD)
        work = [(ODD, [0, 1]), (ODD, [0, 1]), ("postcard", [2]), ("", [])]

        def with_teams(route):
            cluster = route.fetch().json()
            workers = [
                cluster["workers"][0] | {"rank": rank, "model": model, "teamRanks": team}
                for rank, (model, team) in enumerate(work)
            ]
            route.fulfill(json=cluster | {"layout": "patch=4", "elastic": True, "workers": workers})

        def with_a_load(route):
            listed = route.fetch().json()
            listed["models"][1]["state"] = "MODEL_STATE_LOADING"
            route.fulfill(json=listed)

        tab = self.open(self.server.http)
        self.addCleanup(tab.page.unroute_all, behavior="ignoreErrors")
        tab.page.route("**/api/cluster", with_teams)
        tab.page.route("**/api/model-list", with_a_load)
        expect(tab["#ranks .role"]).to_have_text(["team 0–1", "team 0–1", "alone", "idle"])
        expect(tab["#ranks .work"].nth(2)).to_have_text("postcard")
        expect(tab["#teams .stage"]).to_have_text(["01", "2", "3"])
        expect(tab["#teams figcaption"]).to_have_text([ODD, "postcard", "idle"])
        expect(tab["#split-words"]).to_contain_text("Up to 4 share")
        expect(tab["#split .band, #bands .band, #planted"]).to_have_count(0)
        self.pick(tab, ODD)
        expect(tab["#model option:checked"]).to_have_text(f"{ODD} · loading")
        expect(tab["#status"]).to_have_text("Loading the model")


if __name__ == "__main__":
    unittest.main()
