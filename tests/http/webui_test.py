"""AUTOMATIC1111's API, through `webuiapi` and bodies of its clients' shapes, against /api/generate;
and recipes, through /api/recipe."""

import base64
import io
import json
import sys
import tempfile
import unittest
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "models"))

import numpy as np
import requests
import tiny_models
import tiny_patch_models
import torch
import webuiapi
from frontends import eventually, file_of, image_of
from ip_adapter_test import image_encoder, write_adapter
from local_server import serve
from passes_test import refiner_of
from PIL import Image, ImageDraw, PngImagePlugin
from safetensors.torch import save_file

Json = dict[str, Any]
ALICE, BOB = "the-key-of-alice-1", "the-key:of-bob-002"
SHARED = {"prompt": "(red:1.4) sky", "seed": 5, "steps": 4, "width": 64, "height": 48}
WEBUI = SHARED | {"cfg_scale": 3, "sampler_name": "Euler"}
NATIVE = SHARED | {"guidance": 3, "scheduler": "euler", "prompt_syntax": "webui"}
ENDLESS = {"steps": 1000, "batch_size": 8, "n_iter": 8, "width": 64, "height": 64}


def text_of(image: Image.Image) -> str:
    return base64.b64encode(file_of(image)).decode()


def photo(seed: int, size: tuple[int, int] = (96, 96)) -> Image.Image:
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def strokes(mode: str, sheet: Any, ink: Any) -> Image.Image:
    mask = Image.new(mode, (96, 96), sheet)
    ImageDraw.Draw(mask).ellipse((30, 24, 70, 60), ink)
    return mask


def units(*arguments: Json) -> Json:
    return {"alwayson_scripts": {"controlnet": {"args": list(arguments)}}}


PHOTO, EDGES, MASK = photo(1), photo(2, (80, 96)), strokes("L", 0, 255)


class Served(unittest.TestCase):
    """Has one server with two keys for all its cases. Calls are Alice's unless they say."""

    url: str
    scratch: Path
    api: webuiapi.WebUIApi

    @classmethod
    def flags(cls) -> str:
        raise NotImplementedError

    @classmethod
    def setUpClass(cls) -> None:
        torch.manual_seed(0)
        cls.scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        (cls.scratch / "keys").write_text(f"alice {ALICE}\nbob {BOB}\n")
        flags = f"--device cpu --threads 1 --api-keys-file {cls.scratch}/keys {cls.flags()}"
        cls.url = f"http://{cls.enterClassContext(serve(flags)).http}"
        cls.api = webuiapi.WebUIApi(baseurl=f"{cls.url}/sdapi/v1")
        cls.enterClassContext(cls.api.session).trust_env = False
        cls.api.set_auth("anyone", ALICE)

    def call(self, path: str, body: Any = None, key: str = ALICE, **more: Any) -> requests.Response:
        if key and path.startswith("/api/"):
            more["headers"] = {"Authorization": f"Bearer {key}"}
        elif key:
            more["auth"] = ("anyone", key)
        more["data" if isinstance(body, bytes) else "json"] = body
        with requests.Session() as session:
            session.trust_env = False
            method = "GET" if body is None else "POST"
            return session.request(method, self.url + path, timeout=120, **more)

    def ask(self, path: str, body: Any = None, key: str = ALICE) -> Any:
        reply = self.call(path, body, key)
        self.assertEqual(reply.status_code, 200, reply.text)
        return reply.json()

    def webui(self, body: Json, key: str = ALICE) -> Image.Image:
        route = "img2img" if "init_images" in body else "txt2img"
        return image_of(self.ask(f"/sdapi/v1/{route}", body, key)["images"][0])

    def native_file(self, request: Json) -> bytes:
        reply = self.call("/api/generate", request)
        self.assertEqual(reply.status_code, 200, reply.text)
        events = [json.loads(line[6:]) for line in reply.content.splitlines() if line]
        self.assertIn("summary", events[-1])
        return b"".join(base64.b64decode(e["chunk"]["data"]) for e in events if "chunk" in e)

    def native(self, request: Json) -> Image.Image:
        return Image.open(io.BytesIO(self.native_file(request)))

    def assert_same(self, image: Image.Image, other: Image.Image) -> None:
        np.testing.assert_array_equal(np.asarray(image), np.asarray(other))

    def assert_maps(self, webui: Json, native: Json) -> None:
        """Both make one image, which is not the one that they make without these fields."""
        image = self.webui(WEBUI | webui)
        self.assert_same(image, self.native(NATIVE | native))
        self.assertNotEqual(image.tobytes(), self.webui(WEBUI).tobytes())

    def assert_refused(self, reply: requests.Response, words: str, status: int = 400) -> None:
        self.assertEqual(reply.status_code, status, reply.text[:300])
        self.assertEqual(reply.json().keys(), {"error", "detail", "body", "errors"})
        self.assertIn(words, reply.json()["detail"])

    def recipe_of(self, text: str) -> Json:
        chunks = PngImagePlugin.PngInfo()
        chunks.add_text("parameters", text)
        return dict(self.ask("/api/recipe", file_of(MASK, pnginfo=chunks)))


class StableDiffusion(Served):
    @classmethod
    def flags(cls) -> str:
        pipe = tiny_models.stable_diffusion()
        pipe.save_pretrained(cls.scratch / "tiny")
        tiny_models.controlnet(pipe).save_pretrained(cls.scratch / "edges")
        for folder in ("loras", "embeddings"):
            (cls.scratch / folder).mkdir()
        for name in ("ink", "wash, wet"):
            tensors = {}
            for layer, (down, up) in tiny_models.lora_factors(pipe.unet, ["to_v"]).items():
                tensors |= {f"unet.{layer}.lora_A.weight": down, f"unet.{layer}.lora_B.weight": up}
            save_file(tensors, cls.scratch / "loras" / f"{name}.safetensors")
        save_file({"emb_params": torch.randn(2, 16)}, cls.scratch / "embeddings/mist.safetensors")
        return (
            f"--model {cls.scratch}/tiny --controlnet edges={cls.scratch}/edges "
            f"--lora-dir {cls.scratch}/loras --embedding-dir {cls.scratch}/embeddings"
        )

    def test_webuiapi_with_its_defaults(self) -> None:
        made = self.api.txt2img(**SHARED)
        self.assert_same(
            made.image, self.native(NATIVE | {"guidance": 7, "scheduler": "euler-ancestral"})
        )
        self.assertEqual(made.info["infotexts"], [made.image.info["parameters"]])
        self.assertEqual((made.info["seed"], made.info["sampler_name"]), (5, "Euler a"))
        self.assertEqual(made.parameters["steps"], 4)
        read = self.api.png_info(made.image)
        self.assertEqual(read.info, made.info["infotexts"][0])
        expected = {"Prompt": SHARED["prompt"], "Sampler": "Euler a", "Size-2": "48", "RNG": "CPU"}
        self.assertEqual({label: read.parameters[label] for label in expected}, expected)
        self.assertEqual(self.api.png_info(PHOTO).info, "")

        painted = self.api.img2img(images=[PHOTO], mask_image=MASK, **WEBUI).image
        inpaint = {"image": text_of(PHOTO), "mask": text_of(MASK), "strength": 1}
        inpaint |= {"mask_blur": 4, "mask_padding": 0, "masked_content": "fill"}
        self.assert_same(painted, self.native(NATIVE | inpaint))

        unit = webuiapi.ControlNetUnit(image=EDGES, model="edges", weight=0.7, guidance_end=0.5)
        steered = self.api.txt2img(**WEBUI, controlnet_units=[unit], alwayson_scripts={}).image
        control = {"name": "edges", "image": text_of(EDGES), "scale": 0.7, "end": 0.5}
        self.assert_same(
            steered, self.native(NATIVE | {"controls": [control | {"resize": "fill"}]})
        )

    def test_lists(self) -> None:
        self.assertEqual(self.api.util_get_model_names(), ["tiny"])
        self.assertEqual(self.api.util_get_current_model(), "tiny")
        self.assertLessEqual({"Euler a", "DPM++ 2M"}, set(self.api.util_get_sampler_names()))
        self.assertLessEqual({"automatic", "karras"}, set(self.api.util_get_scheduler_names()))
        self.assertEqual([lora["name"] for lora in self.api.get_loras()], ["ink", "wash, wet"])
        self.assertEqual(list(self.api.get_embeddings()["loaded"]), ["mist"])
        self.assertEqual(self.api.controlnet_model_list(), ["edges"])
        self.assertEqual(self.api.controlnet_module_list(), ["none"])
        self.assertEqual(self.api.controlnet_version(), 3)
        self.assertEqual(self.api.get_scripts()["img2img"], ["controlnet"])
        self.assertEqual(self.api.get_upscalers()[0]["name"], "None")
        self.assertEqual(self.api.get_latent_upscale_modes()[0], {"name": "Latent"})
        self.assertEqual(self.api.get_sd_vae() + self.api.get_prompt_styles(), [])
        self.assertIsNone(self.api.refresh_checkpoints())
        self.assertEqual(self.ask("/controlnet/settings"), {"control_net_unit_count": 4})
        self.assertIn("All", self.ask("/controlnet/control_types")["control_types"])
        self.assertEqual(self.ask("/queue/status"), {})
        self.assert_refused(self.call("/sdapi/v1/interrogate", {}), "no route", 404)
        self.assertEqual(
            self.ask("/api/adapters"), {"loras": ["ink", "wash, wet"], "embeddings": ["mist"]}
        )

    def test_token_counts(self) -> None:
        long = {"prompt": "a " * 80 + " " * 20_000, "promptSyntax": "webui"}
        self.assertEqual(self.ask("/api/tokens", long), {"tokens": 80, "capacity": 150})
        self.assertEqual(self.ask("/api/tokens", {"prompt": "a"}), {"tokens": 1, "capacity": 75})
        self.assertEqual(self.call("/api/tokens", {"promt": "a"}).status_code, 400)

    def test_chat_clients(self) -> None:
        size = {"width": 64, "height": 48}
        open_webui = {"prompt": "sky", "batch_size": 1, "steps": 2} | size
        librechat = {"prompt": "sky", "negative_prompt": "sea", "cfg_scale": 4.5, "steps": 2} | size
        for body, more in (
            (open_webui, {}),
            (librechat, {"negative_prompt": "sea", "guidance": 4.5}),
        ):
            reply = self.ask("/sdapi/v1/txt2img", body)
            info = json.loads(reply["info"])
            self.assertEqual((info["width"], info["height"]), (64, 48))
            request = {"prompt": "sky", "steps": 2, "seed": info["seed"]} | size | more
            self.assert_same(image_of(reply["images"][0]), self.native(request))

        sillytavern = {"url": self.url, "auth": f"me:{ALICE}", "negative_prompt": "sea"}
        sillytavern |= {"sampler_name": "DDIM", "scheduler": "normal", "restore_faces": False}
        sillytavern |= {"enable_hr": False, "hr_upscaler": "R-ESRGAN 4x+", "hr_scale": 1}
        sillytavern |= {"hr_additional_modules": [], "denoising_strength": 0.7, "clip_skip": 2}
        sillytavern |= {"override_settings": {"CLIP_stop_at_last_layers": 2}, "save_images": True}
        self.assert_maps(
            sillytavern, {"negative_prompt": "sea", "scheduler": "ddim", "clip_skip": 1}
        )
        self.assertNotIn(ALICE, self.call("/sdapi/v1/txt2img", WEBUI | sillytavern).text)

    def test_krita_plug_ins(self) -> None:
        settings = {"sd_model_checkpoint": "sd/Tiny.safetensors [0123456789]", "sd_vae": "None"}
        settings |= {"upscaler_for_img2img": "None", "code_former_weight": 0.5}
        settings |= {"img2img_color_correction": False, "return_grid": False}
        unit = {"input_image": text_of(EDGES), "module": "none", "model": "edges [fef5e48e]"}
        unit |= {"lowvram": False, "control_mode": "Balanced", "guidance_start": 0.3}
        body = {"init_images": [text_of(PHOTO)], "denoising_strength": 0.5, "seed": "5"}
        body |= {"mask": text_of(strokes("RGBA", (0, 0, 0, 0), (0, 0, 0, 255))), "mask_blur": 0}
        body |= {"inpainting_fill": 1, "inpaint_full_res": 0, "inpainting_mask_invert": 1}
        body |= {"width": 67, "height": 55, "tiling": False, "script_name": None, "script_args": []}
        control = {"name": "edges", "image": text_of(EDGES), "start": 0.3, "resize": "crop"}
        self.assert_maps(
            body | {"override_settings": settings} | units({"enabled": False}, unit),
            {"image": text_of(PHOTO), "mask": text_of(MASK), "strength": 0.75, "mask_blur": 0}
            | {"invert_mask": True, "controls": [control]},
        )

    def test_fields_map_onto_the_request(self) -> None:
        start = {"init_images": ["data:image/png;base64," + text_of(PHOTO)]}
        image = {"image": text_of(PHOTO)}
        hires = {"enable_hr": True, "denoising_strength": 0.6, "hr_second_pass_steps": 2}
        for webui, native in [
            ({"sampler_name": "DPM++ 2M"}, {"scheduler": "dpmpp-2m-karras"}),
            ({"sampler_name": "DPM++ 2M", "scheduler": "Uniform"}, {"scheduler": "dpmpp-2m"}),
            (
                {"sampler_name": None, "sampler_index": "k_euler_a"},
                {"scheduler": "euler-ancestral"},
            ),
            ({"seed": 2**63 + 1}, {"seed": str(2**63 + 1)}),
            (
                {"prompt": "mist <lora:ink:0.5>"},
                {"prompt": "mist ", "loras": [{"name": "ink", "scale": 0.5}]},
            ),
            (
                hires | {"hr_scale": 1.5, "hr_upscaler": "Latent (nearest-exact)", "hr_cfg": 3},
                {"hires_scale": 1.5, "hires_strength": 0.6, "hires_steps": 2}
                | {"hires_upscaler": "latent-nearest-exact"},
            ),
            (
                hires | {"hr_resize_x": 99, "hr_resize_y": 75, "hr_sampler_name": "Euler"},
                {"hires_width": 96, "hires_height": 72, "hires_strength": 0.6, "hires_steps": 2},
            ),
            (
                hires | {"hr_resize_x": 96, "hr_resize_y": 96},
                {"hires_width": 96, "hires_height": 96, "hires_strength": 0.6, "hires_steps": 2},
            ),
            (
                start | {"resize_mode": 1, "denoising_strength": 0.3},
                image | {"resize": "crop", "strength": 0.5},
            ),
            (
                start
                | {"denoising_strength": 0.5, "override_settings": {"img2img_fix_steps": True}},
                image | {"steps": 8, "strength": 0.5},
            ),
            (
                start | {"denoising_strength": 0, "resize_mode": 2} | units({"model": "edges"}),
                image
                | {"strength": 0.25, "resize": "fill"}
                | {"controls": [image | {"name": "edges", "resize": "fill"}]},
            ),
        ]:
            with self.subTest(native=native.keys()):
                self.assert_maps(webui, native)

    def test_seeds_are_in_a_row(self) -> None:
        made = self.api.txt2img(**WEBUI | {"seed": -1, "steps": 1}, batch_size=2, n_iter=2)
        first = made.info["seed"]
        self.assertEqual(made.info["all_seeds"], list(range(first, first + 4)))
        for seed, image in zip(made.info["all_seeds"], made.images, strict=True):
            self.assertIn(f"Seed: {seed},", image.info["parameters"])
        self.assertNotEqual(self.api.txt2img(**WEBUI | {"seed": -1}).info["seed"], first)
        self.assertEqual(self.api.txt2img(**WEBUI, send_images=False).images, [])

    def test_what_is_off_is_taken_and_what_is_on_is_refused_by_name(self) -> None:
        off = {"styles": [""], "subseed": 9, "eta": 0.5, "s_noise": 0, "refiner_checkpoint": ""}
        off |= {"alwayson_scripts": {"ADetailer": {"args": [False, {"ad_model": "face.pt"}]}}}
        off |= {"override_settings": {"eta_noise_seed_delta": 31337, "img2img_color_correction": 1}}
        reply = self.ask("/sdapi/v1/txt2img", WEBUI | off | {"negative_promt": "sea"})
        self.assert_same(image_of(reply["images"][0]), self.native(NATIVE))
        (warning,) = json.loads(reply["info"])["warnings"]
        self.assertIn("did you mean negative_prompt", warning)

        ancestral = {"sampler_name": "Euler a"}
        unit = {"model": "edges", "image": text_of(EDGES)}
        start = {"init_images": [text_of(PHOTO)]}
        for words, fields in {
            "restore_faces true": {"restore_faces": True},
            "tiling true": {"tiling": True},
            "subseed_strength 0.2": {"subseed_strength": 0.2},
            'ddim_discretize "quad"': {"sampler_name": "DDIM", "ddim_discretize": "quad"},
            'sd_lora "ink"': {"override_settings": {"sd_lora": "ink"}},
            "uni_pc_order 1": {"sampler_name": "UniPC", "override_settings": {"uni_pc_order": 1}},
            'styles ["anime"]': {"styles": ["anime"]},
            "script_name": {"script_name": "x/y/z plot"},
            "seed -2": {"seed": -2},
            'steps "many"': {"steps": "many"},
            "cfg_scale 101": {"cfg_scale": 101},
            "batch_size times n_iter 81": {"batch_size": 9, "n_iter": 9},
            'sampler_name "Restart"': {"sampler_name": "Restart"},
            "eta 0.5": ancestral | {"eta": 0.5},
            "eta_noise_seed_delta": ancestral | {"override_settings": {"eta_noise_seed_delta": 1}},
            "has only tiny": {"override_settings": {"sd_model_checkpoint": "dreamshaper"}},
            "override_settings.sd_vae": {"override_settings": {"sd_vae": "kl-f8.pt"}},
            "hr_upscaler": {"enable_hr": True, "hr_upscaler": "R-ESRGAN 4x+"},
            "hr_prompt": {"enable_hr": True, "hr_prompt": "sea"},
            "hr_sampler_name": {"enable_hr": True, "hr_sampler_name": "DDIM"},
            "refiner_checkpoint": {"refiner_checkpoint": "refiner", "refiner_switch_at": 0.8},
            "ADetailer": {"alwayson_scripts": {"ADetailer": {"args": [True, {"ad_model": "f"}]}}},
            'args[0].module "canny"': units(unit | {"module": "canny"}),
            "control_mode": units(unit | {"control_mode": 2}),
            'control "depth"': units(unit | {"model": "depth"}),
            "--ip-adapter": units(unit | {"model": "ip-adapter_sd15"}),
            "fetches nothing": {"init_images": [f"{self.url}/icon.svg"]},
            "a list of one image": {"init_images": []},
            "inpainting_fill 2": start | {"mask": text_of(MASK), "inpainting_fill": 2},
            "resize_mode 3": start | {"resize_mode": 3},
            "color_correction": start | {"override_settings": {"img2img_color_correction": True}},
        }.items():
            with self.subTest(words):
                route = "img2img" if "init_images" in fields else "txt2img"
                self.assert_refused(self.call(f"/sdapi/v1/{route}", WEBUI | fields), words)
        self.assert_refused(self.call("/sdapi/v1/txt2img", b"[1"), "JSON object")

    def test_keys(self) -> None:
        for key in ("", "a-wrong-key-000000"):
            for path, body in (("options", None), ("txt2img", WEBUI), ("interrupt", {})):
                reply = self.call(f"/sdapi/v1/{path}", body, key)
                self.assert_refused(reply, "API key", 401)
                self.assertRegex(reply.headers["WWW-Authenticate"], "^Basic ")
        for path, body in (("adapters", None), ("tokens", {}), ("recipe", b"")):
            self.assertEqual(
                self.call(f"/api/{path}", body, "").headers["WWW-Authenticate"], "Bearer"
            )
        self.assertEqual(self.call("/api/model", key="", auth=("me", ALICE)).status_code, 401)
        self.assertEqual(self.call("/openapi.json", key="").status_code, 200)

        site = {"Origin": "https://example.org"}
        self.assert_refused(self.call("/sdapi/v1/interrupt", {}, headers=site), "another site", 403)
        bearer = site | {"Authorization": f"Bearer {ALICE}"}
        self.assertEqual(self.call("/sdapi/v1/interrupt", {}, "", headers=bearer).status_code, 200)

    def test_options_are_each_keys_own(self) -> None:
        usual = self.ask("/sdapi/v1/options", key=BOB)
        self.addCleanup(self.ask, "/sdapi/v1/options", usual, BOB)
        changes = {"CLIP_stop_at_last_layers": 2}
        self.assertIsNone(self.ask("/sdapi/v1/options", usual | changes | {"outdir": "x"}, BOB))
        self.assertEqual(self.ask("/sdapi/v1/options", key=BOB), usual | changes)
        self.assertEqual(self.api.get_options(), usual)
        self.assert_same(self.webui(WEBUI, BOB), self.native(NATIVE | {"clip_skip": 1}))
        self.assert_same(self.webui(WEBUI), self.native(NATIVE))

        other = {"sd_model_checkpoint": "other", "CLIP_stop_at_last_layers": 3}
        self.assert_refused(self.call("/sdapi/v1/options", other, BOB), "has only tiny")
        self.assert_refused(
            self.call("/sdapi/v1/options", {"eta_ddim": "0" * 999}, BOB), "too long"
        )
        jpeg = {"override_settings": {"samples_format": "jpg"}}
        self.assertEqual(self.webui(WEBUI | jpeg, BOB).format, "JPEG")
        self.assertEqual(self.ask("/sdapi/v1/options", key=BOB), usual | changes)
        self.webui(WEBUI | jpeg | {"override_settings_restore_afterwards": False}, BOB)
        self.assertEqual(self.webui(WEBUI, BOB).format, "JPEG")

    def test_a_caller_sees_and_interrupts_only_its_own_work(self) -> None:
        def progress(key: str = ALICE, query: str = "") -> Json:
            return dict(self.ask(f"/sdapi/v1/progress{query}", key=key))

        previews = {"live_previews_enable": True, "show_progress_every_n_steps": 1}
        with ThreadPoolExecutor() as pool:
            body = WEBUI | ENDLESS | {"override_settings": previews}
            work = pool.submit(self.ask, "/sdapi/v1/txt2img", body)
            try:
                eventually(lambda: work.done() or progress()["current_image"])
                self.assertEqual(self.ask("/sdapi/v1/interrupt", {}, BOB), {})
                self.assertEqual(
                    (progress(BOB)["progress"], progress(BOB)["state"]["job_count"]), (0, 0)
                )
                steps = progress()["state"]["sampling_step"]
                eventually(lambda: work.done() or progress()["state"]["sampling_step"] > steps + 16)
                seen = progress()
                self.assertEqual(
                    (seen["state"]["job_count"], seen["state"]["sampling_steps"]), (1, 64000)
                )
                self.assertGreater(min(seen["progress"], seen["eta_relative"]), 0)
                self.assertEqual(image_of(seen["current_image"]).format, "PNG")
                self.assertIsNone(progress(query="?skip_current_image=true")["current_image"])
            finally:
                self.api.interrupt()
            self.assertEqual(work.result()["images"], [])
        self.assertEqual(self.api.get_progress()["state"]["job_count"], 0)

    def test_an_interrupted_call_returns_what_is_finished(self) -> None:
        with ThreadPoolExecutor() as pool:
            work = pool.submit(self.ask, "/sdapi/v1/txt2img", WEBUI | ENDLESS | {"steps": 3})
            eventually(lambda: work.done() or self.api.get_progress()["progress"] > 0.3)
            self.api.interrupt()
            reply = work.result()
        info = json.loads(reply["info"])
        self.assertIn(len(reply["images"]), range(1, 64))
        self.assertEqual(
            info["infotexts"], [image_of(i).info["parameters"] for i in reply["images"]]
        )

    def test_our_recipes_make_the_same_image(self) -> None:
        image, mask = {"image": text_of(PHOTO)}, {"mask": text_of(MASK)}
        control = {"name": "edges", "scale": 0.7, "start": 0.2, "end": 0.8, "resize": "crop"}
        hires = {"hires_strength": 0.55, "hires_steps": 2, "hires_upscaler": "latent-bicubic"}
        odd = {"prompt": " Negative prompt: 猫\nNegative prompt: a\nSteps: 1, A: 2, B: 3 "}
        for settings, uploads in [
            (odd | {"prompt_syntax": "plain", "negative_prompt": "", "format": "webp"}, {}),
            (
                {"guidance": 3.1415927, "guidance_rescale": 0.7, "clip_skip": 1, "format": "jpeg"},
                {},
            ),
            ({"prompt": "mist <lora:ink:0.5>", "loras": [{"name": "wash, wet", "scale": 0.3}]}, {}),
            (hires | {"hires_scale": 1.5, "cache_interval": 2}, {}),
            (hires | {"hires_width": 96, "strength": 0.6, "resize": "fill"}, image),
            ({"mask_blur": 1.5, "mask_padding": 8, "masked_content": "fill"}, image | mask),
            (
                {"invert_mask": True, "controls": [control | {"image": text_of(EDGES)}]},
                image | mask,
            ),
        ]:
            with self.subTest(settings=settings.keys()):
                file = self.native_file(NATIVE | settings | uploads | {"metadata": True})
                recipe = self.ask("/api/recipe", file)
                request = recipe["request"] | uploads | {"metadata": True}
                request["format"] = settings.get("format", "png")
                for each in request["controls"]:
                    each["image"] = text_of(EDGES)
                self.assertEqual(self.native_file(request), file)
                self.assertEqual(request["prompt"], (NATIVE | settings)["prompt"])
                self.assertEqual(len(recipe["left_out"]), bool(uploads) + len(request["controls"]))

    def test_a_recipe_has_a_web_uis_labels(self) -> None:
        request = NATIVE | {"scheduler": "dpmpp-2m-karras", "hires_scale": 1.5, "clip_skip": 1}
        request |= {"negative_prompt": "sea", "loras": [{"name": "ink"}], "metadata": True}
        self.assertEqual(
            self.native(request).info["parameters"],
            "(red:1.4) sky <lora:ink:1>\nNegative prompt: sea\nSteps: 4, Sampler: DPM++ 2M, "
            "Schedule type: Karras, CFG scale: 3, Seed: 5, Size: 64x48, Model: tiny, Clip skip: 2, "
            "Denoising strength: 0.7, Hires upscale: 1.5, Hires steps: 4, Hires upscaler: Latent, "
            'LoRAs: "ink:1", RNG: CPU, Prompt syntax: webui',
        )

    def test_recipes_of_web_uis_and_of_the_earlier_form(self) -> None:
        def expect(recipe: Json, **fields: Any) -> None:
            self.assertEqual({name: recipe["request"].get(name) for name in fields}, fields)

        earlier = self.recipe_of(
            "(red) sky\nSteps: 4, Sampler: dpmpp-2m, CFG scale: 3, Seed: 5, Size: 64x48, "
            'Model: tiny, Clip skip: 2, LoRAs: "ink:0.5"'
        )
        expect(earlier, promptSyntax="plain", scheduler="dpmpp-2m", clipSkip=1, prompt="(red) sky")
        expect(earlier, loras=[{"name": "ink", "scale": 0.5}], negativePrompt=None)
        self.assertEqual(earlier["left_out"], [])

        forge = self.recipe_of(
            "(red) sky,\nBREAK sea \nNegative prompt: fog\r\nSteps: 30, Sampler: DPM++ 2M Karras, "
            "CFG scale: 6.5, Seed: 4294967295, Size: 515x768, Model hash: 879db523, Model: other, "
            'Denoising strength: 0.4, Clip skip: 2, ADetailer model: a.pt, ADetailer prompt: "a, '
            'b: c", Hires CFG Scale: 6.5, Hires upscale: 2, Hires upscaler: 4x-UltraSharp, '
            'Lora hashes: "ink: 12ab, b: 34cd", Hashes: {"a": "1", "b": "2"}, ENSD: 31337, '
            "Version: f2.0.1\nTemplate: sky"
        )
        expect(forge, prompt="(red) sky,\nBREAK sea", negativePrompt="fog", promptSyntax="webui")
        expect(forge, steps=30, scheduler="dpmpp-2m-karras", guidance=6.5, seed="4294967295")
        expect(forge, width=512, clipSkip=1, hiresScale=2, hiresStrength=0.4, strength=None)
        self.assertEqual(
            [line.split(":")[0] for line in forge["left_out"]],
            ["Model other", "RNG GPU", "Hires upscaler 4x-UltraSharp", "ADetailer", "ENSD 31337"],
        )

        for scheduler in self.ask("/api/model")["schedulers"]:
            small = {"scheduler": scheduler, "width": 8, "height": 8, "steps": 2, "metadata": True}
            expect(self.ask("/api/recipe", self.native_file(NATIVE | small)), scheduler=scheduler)

    def test_recipes_in_each_kind_of_file(self) -> None:
        def png(text: str, **options: Any) -> bytes:
            chunks = PngImagePlugin.PngInfo()
            chunks.add_text("Software", "an editor")
            chunks.add_text("parameters", text, **options)
            return bytes(file_of(PHOTO, pnginfo=chunks))

        def exif(comment: bytes, kind: str) -> bytes:
            tags = Image.Exif()
            tags.get_ifd(0x8769)[0x9286] = comment
            return bytes(file_of(PHOTO, kind, exif=tags.tobytes()))

        latin, wide = (f"{word}\nSteps: 3, Seed: 1, Size: 64x64" for word in ("blå", "猫 🐈"))
        chunk = b"tEXtparameters\0" + latin.encode("latin-1")
        late = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
        bare = file_of(PHOTO)
        for text, file in [
            *((text, png(text, zip=packed)) for text in (latin, wide) for packed in (False, True)),
            (latin, bare[:-12] + late + bare[-12:]),
            (wide, exif(b"UNICODE\0" + wide.encode("utf-16-be"), "JPEG")),
            (wide, exif(b"UNICODE\0" + wide.encode("utf-16-le"), "WEBP")),
            (wide, exif(b"ASCII\0\0\0" + wide.encode(), "PNG")),
        ]:
            self.assertEqual(self.ask("/api/recipe", file)["text"], text)
            for end in range(0, 200, 23):
                self.assertIn(self.call("/api/recipe", file[:end]).status_code, (200, 400))
        for words, file in [
            ("has no recipe", bare),
            ("has no recipe", exif(b"ASCII\0\0\0A camera's remark", "JPEG")),
            ("not a PNG, JPEG or WebP", b"[" * 100),
            ("longer than 262144 bytes", png("a" * 10**7, zip=True)),
        ]:
            reply = self.call("/api/recipe", file)
            self.assertEqual(reply.status_code, 400)
            self.assertIn(words, reply.json()["error"]["message"])


class Sdxl(Served):
    @classmethod
    def flags(cls) -> str:
        pipe = tiny_models.sdxl()
        pipe.save_pretrained(cls.scratch / "base")
        refiner_of(pipe).save_pretrained(cls.scratch / "refiner")
        image_encoder().save_pretrained(cls.scratch / "image_encoder")
        adapter = write_adapter(cls.scratch / "ip.safetensors", pipe.unet, "plain")
        return f"--model {cls.scratch}/base --refiner {cls.scratch}/refiner --ip-adapter {adapter}"

    def test_clip_skip_and_an_empty_negative_prompt_do_nothing(self) -> None:
        body = WEBUI | {"negative_prompt": "", "override_settings": {"CLIP_stop_at_last_layers": 2}}
        self.assert_same(self.webui(body), self.native(NATIVE))
        theirs = self.recipe_of("sky\nSteps: 4, Sampler: Euler, Clip skip: 2")
        self.assertEqual(theirs["request"]["clipSkip"], 0)
        ours = self.native_file(NATIVE | {"clip_skip": 1, "metadata": True})
        self.assertEqual(self.ask("/api/recipe", ours)["request"]["clipSkip"], 1)

    def test_the_refiner_and_the_ip_adapter(self) -> None:
        refiner = {"refiner_checkpoint": "sd_xl_refiner_1.0", "refiner_switch_at": 0.5}
        self.assert_maps(refiner, {"refiner_start": 0.5})
        unit = {"module": "ip-adapter_clip_sdxl", "model": "ip-adapter_xl [4209e9f7]"}
        unit |= {"image": text_of(PHOTO)}
        references = {"references": [text_of(PHOTO)]}
        self.assert_maps(units(unit | {"weight": 0.6}), references | {"reference_scale": 0.6})
        body = WEBUI | units(unit | {"guidance_end": 0.5})
        self.assert_refused(self.call("/sdapi/v1/txt2img", body), "guidance_end")
        self.assertEqual(self.api.controlnet_model_list(), ["ip-adapter"])

        reply = self.ask("/sdapi/v1/txt2img", WEBUI | refiner | units(unit | {"weight": 0.6}))
        file = base64.b64decode(reply["images"][0])
        again = self.native(self.ask("/api/recipe", file)["request"] | references)
        self.assert_same(again, image_of(reply["images"][0]))


class Flux(Served):
    @classmethod
    def flags(cls) -> str:
        return f"--model {tiny_patch_models.saved(tiny_patch_models.flux(), cls.scratch / 'flux')}"

    def test_distilled_cfg_scale(self) -> None:
        forge = {"cfg_scale": 1, "distilled_cfg_scale": 2, "scheduler": "Simple", "width": 72}
        native = {"guidance": 2, "scheduler": "flow-match-euler"}
        self.assert_maps(forge, native)
        self.assert_same(self.webui(WEBUI | {"cfg_scale": 2}), self.native(NATIVE | native))
        self.assert_refused(self.call("/sdapi/v1/txt2img", WEBUI | forge | {"cfg_scale": 3}), "CFG")
        text = self.webui(WEBUI | forge).info["parameters"]
        self.assertIn("Schedule type: Simple, CFG scale: 1, Distilled CFG Scale: 2,", text)
        for recipe in (text, text.removesuffix(", Prompt syntax: webui")):
            self.assertEqual(self.recipe_of(recipe)["request"]["guidance"], 2)
        self.assert_maps(
            forge | {"init_images": [text_of(PHOTO)], "denoising_strength": 0.5},
            native | {"image": text_of(PHOTO), "strength": 0.75},
        )


class ZImage(Served):
    @classmethod
    def flags(cls) -> str:
        return f"--model {tiny_patch_models.saved(tiny_patch_models.z_image(), cls.scratch / 'z')}"

    def test_cfg_scale_counts_from_one(self) -> None:
        for scale in (1, 4):
            native = {"guidance": scale - 1, "scheduler": "flow-match-euler"}
            self.assert_maps({"cfg_scale": scale}, native)


if __name__ == "__main__":
    unittest.main()
