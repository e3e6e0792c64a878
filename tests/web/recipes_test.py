"""The web page with images, masks, LoRAs, ControlNets, second passes and recipes."""

import base64
import io
import json
import os
import re
import sys
import tempfile
import unittest
import urllib.request
from pathlib import Path

import numpy as np
import torch
from browser import PHONE, ROOT, PageTest, expect, serve
from PIL import Image, PngImagePlugin
from safetensors.torch import save_file

sys.path.insert(0, str(ROOT / "tests" / "models"))

import tiny_models  # noqa: E402
from ip_adapter_test import image_encoder, write_adapter  # noqa: E402
from passes_test import refiner_of  # noqa: E402

QUICK = {"prompt": "green hills", "steps": 3, "seed": 5}
MARKUP = "<img id=planted src=x>"
WEB_UI_RECIPE = f"""(green:1.3) hills <lora:ink:0.5> <lora:{MARKUP[1:-1]}:1>, dawn
Negative prompt: murk, gloom
Steps: 4, Sampler: DPM++ 2M, Schedule type: Karras, CFG scale: 4.5, Seed: 77, Size: 64x96, \
Model: {MARKUP}, Denoising strength: 0.5, Hires upscale: 1.5, Hires steps: 2, \
Hires upscaler: Latent (bicubic), TI hashes: "murk: 0a1b, gloom: 2c3d", Version: v1.10.1"""


def write_server_files(folder):
    """Returns the server's flags."""
    torch.manual_seed(0)
    pipe = tiny_models.sdxl()
    pipe.save_pretrained(folder / "model")
    refiner_of(pipe).save_pretrained(folder / "refiner")
    image_encoder().save_pretrained(folder / "image_encoder")
    write_adapter(folder / "adapter.safetensors", pipe.unet, "plain")
    for name in ("depth", "edges"):
        tiny_models.controlnet(pipe).save_pretrained(folder / name)
    for name in ("loras/styles", "loras/many", "embeddings"):
        (folder / name).mkdir(parents=True)
    for name in ("styles/ink", "chalk"):
        tensors = {}
        for layer, (down, up) in tiny_models.lora_factors(pipe.unet, ["attn2"]).items():
            tensors |= {f"unet.{layer}.lora_A.weight": down, f"unet.{layer}.lora_B.weight": up}
        save_file(tensors, folder / f"loras/{name}.safetensors")
    for number in range(1998):
        os.link(folder / "loras/chalk.safetensors", folder / f"loras/many/{number}.safetensors")
    vectors = {"clip_l": torch.randn(3, 8), "clip_g": torch.randn(3, 16)}
    save_file(vectors, folder / "embeddings/murk.safetensors")
    return (
        f"--device cpu --threads 1 --model {folder}/model --lora-dir {folder}/loras "
        f"--embedding-dir {folder}/embeddings --refiner {folder}/refiner "
        f"--ip-adapter {folder}/adapter.safetensors "
        f"--controlnet depth={folder}/depth --controlnet edges={folder}/edges"
    )


def upload(size, name="in.png", text=None, kind="PNG", **options):
    if text:
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_text("parameters", text)
    file = io.BytesIO()
    Image.effect_mandelbrot(size, (-2, -1, 1, 1), 30).convert("RGB").save(file, kind, **options)
    return {"name": name, "mimeType": f"image/{kind.lower()}", "buffer": file.getvalue()}


def encoded(file):
    return base64.b64encode(file["buffer"]).decode()


def mask_of(request):
    return Image.open(io.BytesIO(base64.b64decode(request["mask"]))).convert("L")


def is_white(mask, *places):
    """For each place, in shares of the sides."""
    return [mask.getpixel((x * mask.width, y * mask.height)) > 127 for x, y in places]


class Recipes(PageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.server = cls.enterClassContext(serve(write_server_files(cls.folder)))

    def open_ready(self, **options):
        tab = self.open(self.server.http, **options)
        expect(tab["#generate"]).to_be_visible()
        return tab

    def expect_image(self, tab, **request):
        """That the stage has what the API makes of `request`."""
        body = json.dumps({"promptSyntax": "webui"} | request).encode()
        url = f"http://{self.server.http}/api/generate"
        call = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(call) as reply:
            events = [json.loads(line[5:]) for line in reply if line.startswith(b"data:")]
        file = b"".join(base64.b64decode(e["chunk"]["data"]) for e in events if "chunk" in e)
        expected = Image.open(io.BytesIO(file)).convert("RGB")
        expect(tab["#notice[data-kind=error]:visible"]).to_have_count(0, timeout=1000)
        self.assertTrue(tab.downloaded_pixels() == expected.tobytes(), "the images differ")

    def drag(self, tab, file):
        """Brings a file over the page as the desktop would, and returns what drops it."""
        path = self.folder / file["name"]
        path.write_bytes(file["buffer"])
        browser = tab.page.context.new_cdp_session(tab.page)
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}

        def send(kinds, x, y):
            for kind in kinds:
                browser.send("Input.dispatchDragEvent", dict(type=kind, x=x, y=y, data=data))

        def drop(place):
            box = tab[place].bounding_box()
            send(["dragOver", "dragOver", "drop"], box["x"] + 20, box["y"] + 10)

        send(["dragEnter", "dragOver"], 5, 5)
        expect(tab["#drop"]).to_be_visible()
        return drop

    def test_prompts_embeddings_loras_and_samplers(self):
        tab = self.open_ready(refusals=["status of 400"])
        expect(tab["#ranks"]).to_be_hidden()
        tab["#ranks-title"].click()
        expect(tab["#ranks .device"]).to_be_visible()

        tab.fill(prompt="(hills:1.2), " * 40)
        expect(tab["#prompt-tokens"]).to_have_text("80 / 150 tokens")
        tab.switch("Web UI syntax").uncheck()
        expect(tab["#prompt-embedding"]).to_be_hidden()
        tab.fill(prompt="hills, " * 40)
        expect(tab["#prompt-tokens"]).to_have_text("80 / 75 tokens, 5 cut")
        tab.switch("Web UI syntax").check()
        tab.fill(prompt="hills <hypernet:x:1>", negativePrompt="red")
        expect(tab["#prompt-refusal"]).to_contain_text("hypernet")
        tab.press("Add an embedding to the negative prompt")
        tab.page.get_by_role("option", name="murk").click()
        expect(tab.field("negativePrompt")).to_have_value("red, murk")
        expect(tab["#negativePrompt-tokens"]).to_have_text("5 / 75 tokens")

        tab.press("Add a LoRA")
        expect(tab["#picker-status"]).to_contain_text("100 of 2,000 LoRAs")
        tab.page.keyboard.type("MANY 199")
        expect(tab["#picker-list li"]).to_have_count(10)
        tab.page.keyboard.press("ArrowDown")
        tab.page.keyboard.press("Enter")
        expect(tab["#lora-list label"]).to_have_text(["many/1990"])
        tab.press("Add a LoRA")
        tab.labelled("Search").fill("ink")
        tab.page.get_by_role("option", name="styles/ink").click()
        tab.labelled("Scale of styles/ink slider").fill("0.6")
        tab.press("Remove many/1990")

        tab["#sampler"].select_option(label="DPM++ 2M")
        tab["#spacing"].select_option(label="Karras")
        tab["#sampler"].select_option(label="DPM++ 2M SDE")
        self.assertLess(tab["#sampler option"].count(), 20)
        fields = QUICK | {"prompt": "(green:1.4) hills"}
        tab.generate(**fields)
        self.expect_image(
            tab,
            **fields,
            negativePrompt="red, murk",
            scheduler="dpmpp-2m-sde-karras",
            loras=[{"name": "styles/ink", "scale": 0.6}],
        )
        tab["#sampler"].select_option(label="LCM")
        expect(tab["#spacing [value=karras]"]).to_have_js_property("disabled", True)
        expect(tab.field("scheduler")).to_have_value("lcm")

    def test_starts_from_a_dropped_image_and_paints_a_mask(self):
        tab = self.open_ready()
        file = upload((72, 56))
        self.drag(tab, file)("#drop [value=image]")
        expect(tab.field("width")).to_have_value("72")
        tab.generate(**QUICK, strength=0.7)
        self.expect_image(tab, **QUICK, image=encoded(file), strength=0.7)

        result = tab.download()[1]
        tab.press("Use as input")
        tab.press("Paint a mask")
        expect(tab["#mask-canvas"]).to_be_focused()
        box, mouse = tab["#mask-canvas"].bounding_box(), tab.page.mouse

        def stroke(*places):
            for index, (x, y) in enumerate(places):
                mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
                if index == 0:
                    mouse.down()
            mouse.up()

        tab.labelled("Brush size").fill("160")
        stroke((0.9, 0.9))
        tab.press("Clear")
        stroke((0.1, 0.2), (0.9, 0.2))
        stroke((0.1, 0.9))
        tab.press("Undo")
        tab.labelled("Erase").check()
        stroke((0.5, 0), (0.5, 0.4))
        tab.press("Done")
        expect(tab.switch("Hires fix")).to_be_disabled()
        sent = tab.generate(maskBlur=0)
        self.assertEqual(base64.b64decode(sent["image"]), result)
        places = [(0.25, 0.2), (0.75, 0.2), (0.5, 0.2), (0.1, 0.9), (0.9, 0.9), (0.5, 0.7)]
        self.assertEqual(is_white(mask_of(sent), *places), [True] * 2 + [False] * 4)
        before = np.asarray(Image.open(io.BytesIO(result)).convert("RGB"))
        differs = (np.asarray(tab.downloaded_image()) != before).any(axis=2)
        self.assertTrue(differs[11, 18] and not differs[28:].any())

        # The gallery has the mask too, and the keyboard goes on with it.
        tab.page.reload()
        expect(tab["#generate"]).to_be_visible()
        tab.press("Reuse settings")
        tab.press("Edit the mask")
        expect(tab["#mask-canvas"]).to_be_focused()
        for key in ["Shift+ArrowDown"] * 8 + ["Escape"]:
            tab.page.keyboard.press(key)
        expect(tab["#mask-editor"]).to_be_hidden()
        mask = mask_of(tab.generate())
        self.assertEqual(is_white(mask, *places), [True] * 2 + [False] * 3 + [True])

    def test_inpaints_part_of_a_photo_by_touch_on_a_phone(self):
        tab = self.open_ready(**PHONE, color_scheme="dark")
        exif = Image.Exif()
        exif[0x0112] = 6  # The camera was held upright.
        photo = upload((2400, 600), "photo.jpg", kind="JPEG", exif=exif)
        tab.choose("Add an image to start from", photo)
        expect(tab["#settings-digest"]).to_contain_text("32×128")
        tab.press("Paint a mask")
        expect(tab["#mask-canvas"]).to_be_visible()
        box = tab["#mask-canvas"].bounding_box()
        browser = tab.page.context.new_cdp_session(tab.page)
        for kind, shares in {"touchStart": [0.1], "touchMove": [0.3], "touchEnd": []}.items():
            x = box["x"] + box["width"] / 2
            points = [{"x": x, "y": box["y"] + share * box["height"]} for share in shares]
            browser.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        tab.press("Done")
        tab.switch("Only the masked area").check()
        tab["#settings summary"].click()
        sent = tab.generate(**QUICK, maskPadding=8, maskBlur=2)
        self.assertEqual(is_white(mask_of(sent), (0.5, 0.2), (0.5, 0.6)), [True, False])
        files = {"image": encoded(photo), "mask": sent["mask"]}
        self.expect_image(tab, **QUICK, **files, maskPadding=8, maskBlur=2)
        expect(tab["#caption-facts"]).to_contain_text("600×2400")

        tab.choose("Add a ControlNet", photo)
        expect(tab["#control-list img"]).to_be_visible()
        self.assertEqual(tab.page.evaluate("document.documentElement.scrollWidth"), 320)
        unnamed = r"- (button|textbox|spinbutton|combobox|slider|switch)(?! \")"
        self.assertNotRegex(tab["#composer"].aria_snapshot(), unnamed)

    def test_controlnets_and_hires_fix_come_back_from_their_own_file(self):
        tab = self.open_ready()
        guide = upload((64, 48))
        tab.page.evaluate(
            """(bytes) => {
                const clipboardData = new DataTransfer();
                const parts = [new Uint8Array(bytes)];
                clipboardData.items.add(new File(parts, "image.png", { type: "image/png" }));
                document.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
            }""",
            list(guide["buffer"]),
        )
        tab["#drop [value=control]"].click()
        tab["#control-list select"].first.select_option("edges")
        for label, value in {"Scale of ControlNet 1": 0.8, "Start": 0.2, "End": 0.7}.items():
            tab.labelled(label).fill(str(value))
        tab.switch("Hires fix").check()
        tab["#advanced summary"].click()
        fields = QUICK | dict(hiresScale=1.5, hiresStrength=0.5, hiresSteps=2, clipSkip=1)
        tab.generate(**fields)
        expect(tab.field("hiresWidth")).to_have_attribute("placeholder", "96")
        control = dict(name="edges", image=encoded(guide), scale=0.8, start=0.2, end=0.7)
        self.expect_image(tab, **fields, controls=[control])
        expect(tab["#caption-facts"]).to_contain_text("96×72")

        name, file = tab.download()
        other = self.open_ready()
        self.drag(other, {"name": name, "buffer": file})("#drop-title")
        expect(other["#drop-title"]).to_contain_text(name)
        other["#drop [value=recipe]"].click()
        expect(other["#notice-text"]).to_contain_text("The image of ControlNet edges")
        other.press("Generate")
        expect(other["#control-list select"].first).to_be_focused()
        other.choose("Choose the image of ControlNet 1", guide)
        expect(other["#control-list img"]).to_be_visible()
        other.generate()
        self.assertTrue(other.downloaded_pixels() == tab.downloaded_pixels(), "the images differ")

    def test_the_refiner_and_an_ip_adapters_references(self):
        tab = self.open_ready()
        style = upload((120, 80))
        self.drag(tab, style)("#drop [value=reference]")
        tab.switch("Refiner").check()
        fields = QUICK | dict(referenceScale=0.6, refinerStart=0.5)
        tab.generate(**fields)
        self.expect_image(tab, **fields, references=[encoded(style)])
        tab.press("Remove reference 1")
        tab.switch("Refiner").uncheck()
        tab.generate()
        self.expect_image(tab, **QUICK)

    def test_restores_a_web_uis_recipe_and_says_what_is_missing(self):
        tab = self.open_ready(refusals=["status of 400"])
        tab.fill(prompt="mine")
        tab.choose("Open recipe", upload((64, 64), "bare.png"))
        expect(tab["#notice[data-kind=error]"]).to_contain_text(re.compile("bare.png.*no recipe"))

        file = upload((64, 64), text=WEB_UI_RECIPE)
        self.drag(tab, file)("#drop [value=recipe]")
        for missing in (f"LoRA {MARKUP[1:-1]}:", "Embedding gloom:", f"Model {MARKUP}:"):
            expect(tab["#notice-text"]).to_contain_text(missing)
        expect(tab["#notice-text"]).not_to_contain_text(re.compile("ink|murk"))
        expect(tab["#planted"]).to_have_count(0)
        tab.press("Undo")
        expect(tab.field("prompt")).to_have_value("mine")
        expect(tab.switch("Hires fix")).not_to_be_checked()

        tab.choose("Open recipe", file)
        expect(tab["#spacing"]).to_have_value("karras")
        tab.generate()
        self.expect_image(
            tab,
            prompt="(green:1.3) hills, dawn",
            negativePrompt="murk, gloom",
            loras=[{"name": "styles/ink", "scale": 0.5}],
            scheduler="dpmpp-2m-karras",
            **dict(steps=4, guidance=4.5, seed=77, width=64, height=96),
            **dict(hiresScale=1.5, hiresStrength=0.5, hiresSteps=2, hiresUpscaler="latent-bicubic"),
        )


if __name__ == "__main__":
    unittest.main()
