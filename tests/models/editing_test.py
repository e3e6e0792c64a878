"""A tiny FLUX.2 klein edits from reference images, through every frontend, against diffusers."""

import base64
import io
import json
import unittest
from concurrent.futures import ThreadPoolExecutor

from live import Live  # isort: skip

import numpy as np
import openai
import tessera_diffusion as tessera
import torch
from local_server import psnr, serve
from PIL import Image
from tiny_patch_models import klein, saved
from tiny_transformers import CORPUS

SAME_IMAGE_DB = 65
PROMPT = CORPUS[0]
EDIT = dict(prompt=PROMPT, num_inference_steps=2)
EXTRA = dict(seed=5, num_inference_steps=2)


def noise(width, height):
    """In which a crop or a scale that is a pixel off changes everything."""
    shape = (height, width, 3)
    return Image.fromarray(np.random.default_rng(width).integers(256, size=shape, dtype=np.uint8))


def decoded(text):
    return Image.open(io.BytesIO(base64.b64decode(text))).convert("RGB")


class Editing(Live):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.pipe = klein()
        saved(cls.pipe, cls.folder)
        cls.files = []
        for size in [(131, 97), (64, 509), (80, 64), (1403, 811)]:
            cls.files.append(cls.scratch / f"{size[0]}.png")
            noise(*size).save(cls.files[-1], compress_level=0)
        flags = f"--model {cls.folder} --device cpu --threads 1"
        cls.server = cls.enterClassContext(serve(flags))
        cls.client = cls.enterClassContext(tessera.Client(cls.server.grpc, retry_for=0))
        cls.http = cls.enterClassContext(openai.DefaultHttpxClient(trust_env=False, timeout=120))
        cls.url = f"http://{cls.server.http}"
        cls.images = openai.OpenAI(
            base_url=f"{cls.url}/v1", api_key="any", http_client=cls.http, max_retries=0
        ).images

    def expected(self, files, **changes):
        images = [Image.open(file) for file in files]
        generator = torch.Generator().manual_seed(5)
        return self.pipe(image=images, **EDIT | changes, generator=generator).images[0]

    def expect_same(self, image, expected):
        self.assertEqual(image.size, expected.size)
        self.assertGreater(psnr(image, expected), SAME_IMAGE_DB)

    def test_the_command_takes_the_size_of_its_one_reference(self):
        expected = self.expected(self.files[:1])
        self.assertEqual(expected.size, (128, 96))
        flags = f"--prompt '{PROMPT}' --steps 2 --seed 5"
        image = self.server.generate(f"{flags} --reference {self.files[0]}")
        self.expect_same(image, expected)
        self.assertIn(", References: 1", image.info["parameters"])
        self.assertLess(psnr(self.server.generate(f"{flags} --size 128x96"), expected), 50)

    def test_four_references_of_which_one_is_scaled_down(self):
        size = dict(width=96, height=64)
        result = self.client.generate(**EDIT, **size, references=self.files, seed=5)
        self.expect_same(result.images[0], self.expected(self.files, **size))
        self.assertEqual(result.settings.references, 4)

    def test_edits_share_the_ranks_and_outlast_a_worker(self):
        a, b, c, _ = self.files
        flipped = self.scratch / "flipped.png"
        Image.open(a).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(flipped)
        lists = [[a, c], [flipped, c], [c, a], [b]]
        changes = dict(width=64, height=48, num_inference_steps=4)
        with self.served("--parallel sequence=2") as (server, client):

            def edit(files, **more):
                images = [Image.open(file) for file in files]
                return client.generate(**EDIT | changes, references=images, seed=5, **more)

            with ThreadPoolExecutor(len(lists)) as pool:
                for files, result in zip(lists, pool.map(edit, lists), strict=True):
                    self.expect_same(result.images[0], self.expected(files, **changes))
            changes["num_inference_steps"] = 100
            replayed = edit([a], on_progress=self.killer(server, at_call=3))
            self.assertEqual(replayed.images, edit([a]).images)
            self.assertEqual(server.series("tessera_group_restarts_total"), [1])

    def test_http_gives_the_images_of_grpc(self):
        a, _, c, _ = self.files
        one, two = (
            self.client.generate(**EDIT, references=files, seed=5).images[0].tobytes()
            for files in (a, [a, c])
        )
        for image, expected in [(a, one), ([a], one), ([a, c], two)]:
            reply = self.images.edit(image=image, prompt=PROMPT, extra_body=EXTRA)
            self.assertEqual(decoded(reply.data[0].b64_json).tobytes(), expected)

        *_, last = self.images.edit(
            image=[a, c], prompt=PROMPT, extra_body=EXTRA, stream=True, partial_images=1
        )
        self.assertEqual(decoded(last.b64_json).tobytes(), two)

        repeated = [("image", file.read_bytes()) for file in (a, c)]
        reply = self.http.post(
            f"{self.url}/v1/images/edits", data=EXTRA | {"prompt": PROMPT}, files=repeated
        )
        self.assertEqual(decoded(reply.json()["data"][0]["b64_json"]).tobytes(), two)

        texts = [base64.b64encode(file.read_bytes()).decode() for file in (a, c)]
        request = dict(prompt=PROMPT, steps=2, seed=5, references=texts)
        lines = self.http.post(f"{self.url}/api/generate", json=request).text.splitlines()
        events = [json.loads(line.removeprefix("data: ")) for line in lines if line]
        (chunk,) = (event["chunk"] for event in events if "chunk" in event)
        self.assertEqual(decoded(chunk["data"]).tobytes(), two)

    def test_a_transparent_part_is_no_mask(self):
        image = noise(64, 64).convert("RGBA")
        image.paste((0, 0, 0, 0), (0, 0, 32, 64))
        image.save(file := self.scratch / "half.png")
        reply = self.images.edit(image=file, prompt=PROMPT, extra_body=EXTRA)
        (expected,) = self.client.generate(**EDIT, references=file, seed=5).images
        self.assertEqual(decoded(reply.data[0].b64_json).tobytes(), expected.tobytes())

        for param, words, arguments in [
            ("mask", "does not apply", dict(image=file, mask=file)),
            ("mask", "does not apply", dict(image=[file, file], mask=file)),
            ("strength", "does not apply", dict(image=file, extra_body={"strength": 0.5})),
            ("image", "5 files, and this model takes at most 4", dict(image=[file] * 5)),
            ("image", "file 2 of 2: GIF", dict(image=[file, b"GIF89a"])),
        ]:
            with self.subTest(words), self.assertRaisesRegex(openai.BadRequestError, words) as bad:
                self.images.edit(prompt="", **arguments)
            self.assertEqual(bad.exception.param, param)

    def test_refusals_say_what_to_do(self):
        generate = self.client.generate
        self.assertEqual(self.client.model_info().limits.max_references, 4)
        self.expect_refusal("file 1 of 1: size 63x200", generate, references=noise(63, 200))
        self.expect_refusal("give it as a reference", generate, image=self.files[0])
        self.expect_refusal("go in `references`", generate, image=self.files)


if __name__ == "__main__":
    unittest.main()
