"""Every frontend of a server with several models chooses one by name."""

import base64
import io
import json
import os
import shutil
import signal
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

sys.path += [
    str(Path(__file__).resolve().parents[1] / each) for each in ("models", "client/python")
]

import checkout  # noqa: F401
import grpc
import openai
import requests
import tiny_models
import tiny_patch_models
import torch
import webuiapi
from frontends import eventually, file_of, image_of
from local_server import Server, serve
from passes_test import refiner_of
from PIL import Image, PngImagePlugin
from tessera_diffusion import proto
from tiny_transformers import make_gpt2

Json = dict[str, Any]
ALICE, BOB = "the-key-of-alice-1", "the-key-of-bob-002"
ODD = 'sd/Café "noir", 1+1 #2 [v6]'
NAMES = ["base", "a/twin", "b/twin", "broken", "flux", "refiner", ODD, "words"]
NATIVE = {"prompt": "red sky", "seed": 5, "steps": 2, "width": 64, "height": 48}
IMAGES: Json = {
    "prompt": "red sky",
    "size": "64x48",
    "response_format": "b64_json",
    "extra_body": {"seed": 5, "num_inference_steps": 2},
}


def checkpoint(title: Any, **more: Any) -> Json:
    return NATIVE | {"override_settings": {"sd_model_checkpoint": title}} | more


class SeveralModels(unittest.TestCase):
    """Has one server with two keys for all its cases. Calls are Alice's unless they say."""

    folder: Path
    server: Server
    client: openai.OpenAI
    api: webuiapi.WebUIApi

    @classmethod
    def setUpClass(cls) -> None:
        torch.manual_seed(0)
        scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.folder = scratch / "models"
        base = tiny_models.sdxl()
        base.save_pretrained(scratch / "base")
        refiner_of(base).save_pretrained(cls.folder / "refiner")
        for name, side in ((ODD, 16), ("a/twin", 8), ("b/twin", 8)):
            tiny_models.stable_diffusion(sample_size=side).save_pretrained(cls.folder / name)
        tiny_patch_models.flux().save_pretrained(cls.folder / "flux")
        make_gpt2(cls.folder / "words")
        (cls.folder / "broken.safetensors").write_bytes(b"half a download")
        (scratch / "keys").write_text(f"alice {ALICE}\nbob {BOB}\n")
        flags = (
            f"--device cpu --threads 1 --api-keys-file {scratch}/keys --model {scratch}/base "
            f"--model-dir {cls.folder} --refiner {cls.folder}/refiner"
        )
        cls.server = cls.enterClassContext(serve(flags))
        cls.client = cls.enterClassContext(
            openai.OpenAI(
                base_url=f"http://{cls.server.http}/v1",
                api_key=ALICE,
                http_client=openai.DefaultHttpxClient(trust_env=False),
            )
        )
        cls.api = webuiapi.WebUIApi(baseurl=f"http://{cls.server.http}/sdapi/v1")
        cls.enterClassContext(cls.api.session).trust_env = False
        cls.api.set_auth("anyone", ALICE)

    def tearDown(self) -> None:
        self.ask("/sdapi/v1/options", {"sd_model_checkpoint": "base"})

    def call(
        self, path: str, body: Any = None, key: str = ALICE, **query: str
    ) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            return session.request(
                "GET" if body is None else "POST",
                f"http://{self.server.http}{path}",
                params=query,
                data=json.dumps(body) if isinstance(body, dict) else body,
                headers={"Authorization": f"Bearer {key}"},
                timeout=120,
            )

    def ask(self, path: str, body: Any = None, key: str = ALICE, **query: str) -> Any:
        reply = self.call(path, body, key, **query)
        self.assertEqual(reply.status_code, 200, reply.text)
        return reply.json()

    def events(self, path: str, request: Json) -> list[Json]:
        reply = self.call(path, request)
        self.assertEqual(reply.status_code, 200, reply.text)
        return [json.loads(line[6:]) for line in reply.content.splitlines() if line]

    def native(self, model: str, **more: Any) -> bytes:
        """The pixels that /api makes with that model."""
        events = self.events("/api/generate", NATIVE | {"model": model} | more)
        self.assertEqual(events[-1]["summary"]["model"], model or "base")
        file = b"".join(base64.b64decode(e["chunk"]["data"]) for e in events if "chunk" in e)
        return Image.open(io.BytesIO(file)).tobytes()

    def images(self, **more: Any) -> bytes:
        return image_of(self.client.images.generate(**IMAGES | more).data[0].b64_json).tobytes()

    def webui(self, body: Json, key: str = ALICE) -> bytes:
        return image_of(self.ask("/sdapi/v1/txt2img", body, key)["images"][0]).tobytes()

    def as_webui(self, model: str, **more: Any) -> bytes:
        return self.native(model, prompt_syntax="webui", **more)

    def grpc(self, method: str, request: Any, reply: Any, timeout: float = 120) -> Any:
        with grpc.insecure_channel(self.server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            ask = channel.unary_unary(f"/tessera.v1.Inference/{method}")
            metadata = [("authorization", f"Bearer {ALICE}")]
            return reply.FromString(ask(request.SerializeToString(), timeout, metadata))

    def grpc_info(self, model: str, timeout: float = 120) -> Any:
        request = proto.GetModelInfoRequest(model=model)
        return self.grpc("GetModelInfo", request, proto.ModelInfo, timeout)

    def add_model(self, name: str) -> None:
        shutil.copytree(self.folder / "a/twin", self.folder / name)
        self.addCleanup(shutil.rmtree, self.folder / name, ignore_errors=True)

    def assert_refused(self, reply: requests.Response, words: str, status: int = 400) -> None:
        self.assertEqual(reply.status_code, status, reply.text[:300])
        self.assertIn(words, reply.json().get("detail") or reply.json()["error"]["message"])

    def test_grpc(self) -> None:
        listed = self.grpc("ListModels", proto.ListModelsRequest(), proto.ModelList)
        self.assertEqual([model.name for model in listed.models], NAMES)
        self.assertEqual(self.grpc_info("").name, "base")
        self.assertEqual(self.grpc_info(ODD).pipeline, "StableDiffusionPipeline")
        for model, code in (("fluxx", "INVALID_ARGUMENT"), ("broken", "FAILED_PRECONDITION")):
            with self.assertRaises(grpc.RpcError) as caught:
                self.grpc_info(model)
            self.assertEqual(caught.exception.code().name, code)
        counts = [
            self.grpc("CountTokens", proto.CountTokensRequest(model=model), proto.TokenCount)
            for model in ("", "flux")
        ]
        self.assertNotEqual(*counts)

    def test_native_routes(self) -> None:
        self.assertEqual([each["name"] for each in self.ask("/api/model-list")["models"]], NAMES)
        self.assertEqual(self.ask("/api/model")["name"], "base")
        info = self.ask("/api/model", model=ODD)
        self.assertEqual((info["name"], info["dtype"]), (ODD, "fp32"))
        self.assert_refused(self.call("/api/model", model="fluxx"), "a/twin")
        self.assert_refused(self.call("/api/generate", {"model": "fluxx"}), "a/twin")
        self.assertEqual(len({self.native(model) for model in ("", ODD, "a/twin", "b/twin")}), 4)
        text = self.events("/api/complete", {"model": "words", "prompt": "A", "maxTokens": 2})
        self.assertEqual(text[-1]["summary"]["model"], "words")
        self.assertNotEqual(self.ask("/api/tokens", {"model": "flux"}), self.ask("/api/tokens", {}))

    def test_openai_lists_and_names(self) -> None:
        self.assertEqual([model.id for model in self.client.models.list()], NAMES)
        for given, name in ((ODD, ODD), ("FLUX", "flux"), ("dall-e-3", "base")):
            self.assertEqual(self.client.models.retrieve(given).id, name)
        self.assertEqual(self.ask("/v1/models/a/twin")["id"], "a/twin")
        self.assertEqual(self.images(model=ODD), self.native(ODD))
        for theirs in ("dall-e-3", "gpt-image-1", "chatgpt-image-latest"):
            self.assertEqual(self.images(model=theirs), self.native(""))
        self.add_model("dall-e-3")
        self.assertEqual(self.images(model="dall-e-3"), self.native("a/twin"))

        with self.assertRaises(openai.NotFoundError) as caught:
            self.images(model="flüx")
        self.assertEqual(caught.exception.param, "model")
        self.assertIn('"flüx": must be one of base, a/twin', caught.exception.body["message"])
        self.assert_refused(self.call("/v1/models/fluxx"), "(did you mean flux?)", 404)
        with self.assertRaisesRegex(openai.BadRequestError, "makes text: use /api/complete"):
            self.images(model="words")

    def test_an_openai_edit_is_fitted_to_its_model(self) -> None:
        photo = file_of(Image.new("RGB", (330, 330), "teal"))
        sizes = set()
        for model in ("base", ODD):
            defaults = self.ask("/api/model", model=model)["defaults"]
            more = {"num_inference_steps": 1, "strength": 1}
            reply = self.client.images.edit(model=model, image=photo, prompt="", extra_body=more)
            self.assertEqual(reply.size, "{width}x{height}".format(**defaults))
            sizes.add(reply.size)
        self.assertGreater(len(sizes), 1)

    def test_a_damaged_model_fails_only_its_own_requests(self) -> None:
        with self.assertRaises(openai.APIStatusError) as caught:
            self.images(model="broken")
        error = caught.exception
        self.assertEqual(
            (error.status_code, error.code, error.param), (424, "failed_precondition", "model")
        )
        self.assertEqual(error.request.headers["x-stainless-retry-count"], "0")
        self.assert_refused(self.call("/api/model", model="broken"), "broken", 424)
        self.assert_refused(self.call("/api/generate", {"model": "broken"}), "broken", 424)
        self.assert_refused(self.call("/sdapi/v1/txt2img", checkpoint("broken")), "broken", 424)
        self.assertEqual(self.images(), self.native("base"))

    def test_a_switch_of_checkpoints_is_one_keys_in_one_api(self) -> None:
        self.api.util_set_model(ODD, find_closest=False)
        self.assertEqual(self.api.util_get_current_model(), ODD)
        self.assertEqual(self.webui(NATIVE), self.as_webui(ODD))
        self.assertEqual(self.ask("/sdapi/v1/options", key=BOB)["sd_model_checkpoint"], "base")
        self.assertEqual(self.webui(NATIVE, BOB), self.as_webui("base"))
        self.assertEqual(self.images(), self.native(""))

        self.assertEqual(self.webui(checkpoint("a/twin")), self.as_webui("a/twin"))
        for nothing in ("", None, "None"):
            self.assertEqual(self.webui(checkpoint(nothing)), self.as_webui(ODD))
        self.webui(checkpoint("B\\Twin.ckpt", override_settings_restore_afterwards=False))
        self.assertEqual(self.api.util_get_current_model(), "b/twin")

        # Open WebUI sends back all that it has read.
        samplers = self.api.util_get_sampler_names()
        self.api.set_options(self.api.get_options() | {"sd_model_checkpoint": "flux"})
        self.assertNotEqual(self.api.util_get_sampler_names(), samplers)
        self.assertEqual(
            self.webui(NATIVE | {"width": 72, "cfg_scale": 1, "distilled_cfg_scale": 2}),
            self.as_webui("flux", guidance=2),
        )

    def test_a_title_stands_for_one_model_or_is_refused(self) -> None:
        title = 'Café "noir", 1+1 #2 [v6].safetensors [67ab2fd8ec]'
        self.assertEqual(self.webui(checkpoint(title)), self.as_webui(ODD))
        self.ask("/api/model", model="words")
        self.assertEqual(self.api.util_get_model_names(), sorted(set(NAMES) - {"words"}))
        for given, words in [
            ("twin.safetensors", "could be any of a/twin, b/twin"),
            ("c/twin", "must be one of base, a/twin"),
            (title.replace("v6", "v5"), "Café"),
            ("words", "makes text"),
            ("x" * 5000, "too long"),
            (True, "must be a text"),
        ]:
            with self.subTest(words):
                self.assert_refused(self.call("/sdapi/v1/txt2img", checkpoint(given)), words)
                options = {"sd_model_checkpoint": given, "jpeg_quality": 1}
                self.assert_refused(self.call("/sdapi/v1/options", options), words)
        self.assertEqual(self.api.get_options(), self.ask("/sdapi/v1/options", key=BOB))

    def test_no_second_pass_is_by_another_model_than_was_named(self) -> None:
        hires = {"enable_hr": True, "hr_scale": 1.5}
        self.assertEqual(
            self.webui(checkpoint("a/twin", **hires, hr_checkpoint_name="a/twin.safetensors")),
            self.webui(checkpoint("a/twin", **hires)),
        )
        other = checkpoint("a/twin", **hires, hr_checkpoint_name="b/twin")
        self.assert_refused(self.call("/sdapi/v1/txt2img", other), "hr_checkpoint_name")
        refined = self.as_webui("base", refiner_start=0.5)
        half = NATIVE | {"refiner_switch_at": 0.5}
        for title in ("refiner", "sd_xl_refiner_1.0.safetensors"):
            self.assertEqual(self.webui(half | {"refiner_checkpoint": title}), refined)
        other = half | {"refiner_checkpoint": "b/twin"}
        self.assert_refused(self.call("/sdapi/v1/txt2img", other), "no model refines but")

    def test_checkpoints_come_and_go(self) -> None:
        self.add_model("new")
        self.assertIsNone(self.api.refresh_checkpoints())
        self.api.util_set_model("new")
        self.assertEqual(self.webui(NATIVE), self.as_webui("a/twin"))
        shutil.rmtree(self.folder / "new")
        self.assertNotIn("new", self.api.util_get_model_names())
        self.assertEqual(self.api.util_get_current_model(), "new")
        self.assert_refused(self.call("/sdapi/v1/txt2img", NATIVE), "none of that name")

    def test_a_recipe_is_read_for_its_model(self) -> None:
        reply = self.ask("/sdapi/v1/txt2img", checkpoint(ODD))
        self.assertEqual(json.loads(reply["info"])["sd_model_name"], ODD)
        read = self.ask("/sdapi/v1/png-info", {"image": reply["images"][0]})
        self.assertEqual(read["parameters"]["Model"], ODD)
        recipe = self.ask("/api/recipe", base64.b64decode(reply["images"][0]), model="flux")
        self.assertEqual((recipe["request"]["model"], recipe["left_out"]), (ODD, []))
        self.assertEqual(self.native(**recipe["request"]), image_of(reply["images"][0]).tobytes())

        for title, query, model, width, why in [
            ("Flux", {}, "flux", 64, ""),
            ("twin", {}, "base", 72, "several of that name, so the request is for base"),
            (
                "pony",
                {"model": "flux"},
                "flux",
                64,
                "none of that name, so the request is for flux",
            ),
        ]:
            chunks = PngImagePlugin.PngInfo()
            chunks.add_text("parameters", f"sky\nSteps: 4, Size: 72x72, RNG: CPU, Model: {title}")
            file = file_of(Image.new("RGB", (8, 8)), pnginfo=chunks)
            recipe = self.ask("/api/recipe", file, **query)
            self.assertEqual(
                (recipe["request"]["model"], recipe["request"]["width"]), (model, width)
            )
            self.assertEqual(
                recipe["left_out"], [f"Model {title}: this server has {why}"] * bool(why)
            )

    def test_a_call_that_waits_for_its_model_can_be_ended(self) -> None:
        self.add_model("late")
        (worker,) = self.server.workers()
        with ThreadPoolExecutor() as pool:
            os.kill(worker, signal.SIGSTOP)
            try:
                work = pool.submit(self.ask, "/sdapi/v1/txt2img", checkpoint("late"))
                eventually(lambda: self.api.get_progress()["state"]["job_count"] == 1)
                with self.assertRaises(grpc.RpcError) as caught:
                    self.grpc_info("late", timeout=0.2)
                self.assertEqual(caught.exception.code().name, "DEADLINE_EXCEEDED")
                self.api.interrupt()
                self.assertEqual(work.result(60)["images"], [])
            finally:
                os.kill(worker, signal.SIGCONT)
        self.assertEqual(self.webui(checkpoint("late")), self.as_webui("a/twin"))
        self.assertEqual(self.server.workers(), [worker])


if __name__ == "__main__":
    unittest.main()
