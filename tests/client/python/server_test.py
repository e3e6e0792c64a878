"""The client against a real server, which wants a key and a client certificate."""

import asyncio
import contextlib
import os
import re
import ssl
import subprocess
import tempfile
import unittest
from http.client import HTTPSConnection
from pathlib import Path
from unittest import mock

import checkout
import tessera_diffusion as tessera
from local_server import psnr, serve
from PIL import Image

KEY = "0123456789abcdef"
SMALL = dict(prompt="red hills", seed=3, num_inference_steps=2, width=32, height=32)
OPENSSL = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"


class RealServer(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.enterClassContext(contextlib.chdir(folder))
        identity = "-addext subjectAltName=IP:127.0.0.1 -out id.pem -keyout id.key"
        subprocess.run(f"{OPENSSL} {identity}".split(), check=True, capture_output=True)
        Path("keys").write_text(KEY)
        Path("notepad.pem").write_text(Path("id.pem").read_text(), "utf-8-sig", newline="\r\n")
        security = "--api-keys-file keys --tls-cert id.pem --tls-key id.key --tls-client-ca id.pem"
        cls.server = cls.enterClassContext(serve(f"--device cpu --threads 1 {security}"))
        environment = {
            "TESSERA_SERVER": cls.server.grpc,
            "TESSERA_API_KEY": KEY,
            "https_proxy": f"http://{cls.server.http}",  # No proxy: using it would fail.
            "no_proxy": "",
        }
        cls.enterClassContext(mock.patch.dict(os.environ, environment))
        cls.tls = dict(tls_ca="notepad.pem", tls_client_cert="id.pem", tls_client_key="id.key")
        cls.client = cls.enterClassContext(tessera.Client(**cls.tls))

    def pixels(self, **arguments):
        return self.client.generate(**SMALL | arguments).images[0].tobytes()

    def test_the_image_is_the_commands(self):
        expected = self.server.generate(
            "--prompt 'red hills' --seed 4 --steps 2 --size 32x32 "
            "--tls-ca id.pem --tls-client-cert id.pem --tls-client-key id.key"
        )
        self.assertEqual(self.pixels(seed=4), expected.tobytes())

    def test_progress_previews_and_the_summary(self):
        progress, previews = [], []
        arguments = SMALL | dict(prompt="hills " * 100, num_inference_steps=6, request_id="mine")
        with self.assertLogs("tessera_diffusion") as logs:
            result = self.client.generate(
                **arguments,
                num_images_per_prompt=2,
                output_format="jpeg",
                on_progress=progress.append,
                on_preview=previews.append,
            )
        self.assertEqual((progress[-1].completed_steps, progress[-1].total_steps), (12, 12))
        self.assertEqual({preview.index for preview in previews}, {0, 1})
        self.assertEqual((result.seeds, result.request_id), ([3, 4], "mine"))
        self.assertEqual((result.images[1].format, result.images[1].size), ("JPEG", (32, 32)))
        self.assertIn(result.warnings[0], logs.output[0])

    def test_a_list_is_batched_and_each_image_is_that_of_its_own_call(self):
        def batches():
            context = ssl.create_default_context(cafile="id.pem")
            context.load_cert_chain("id.pem", "id.key")
            with contextlib.closing(HTTPSConnection(self.server.http, context=context)) as http:
                http.request("GET", "/metrics", headers={"Authorization": f"Bearer {KEY}"})
                text = http.getresponse().read().decode()
            found = dict(re.findall(r"(?m)^tessera_batch_size_images_(\w+)\S* (\S+)", text))
            return float(found["sum"]), float(found["count"])

        prompts = ["red hills", "blue sea", "snow"]
        arguments = SMALL | dict(num_inference_steps=16, request_id="list")
        before = batches()
        result = self.client.generate(**arguments | dict(prompt=prompts, seed=[5, 1, 9]))
        images, steps = (now - then for now, then in zip(batches(), before, strict=True))
        self.assertGreater(images, steps)
        self.assertEqual(result.seeds, [5, 1, 9])
        for prompt, seed, image in zip(prompts, result.seeds, result.images, strict=True):
            alone = self.client.generate(**arguments | dict(prompt=prompt, seed=seed)).images[0]
            self.assertGreater(psnr(image, alone), 65)

    def test_asyncio(self):
        async def ask():
            async with tessera.AsyncClient(**self.tls) as client:
                calls = client.generate(**SMALL), client.model_info(), client.cluster_info()
                return await asyncio.gather(*calls)

        result, model, cluster = asyncio.run(ask())
        self.assertEqual(result.images[0].tobytes(), self.pixels())
        self.assertEqual((model.name, model.task), ("postcard", tessera.proto.TASK_IMAGE))
        self.assertEqual([worker.pid for worker in cluster.workers], self.server.workers())

    def test_a_pillow_image_is_read_as_its_file_is(self):
        names = "orientation-6.jpg rgba-turned.webp grey-16.png grey-key.png palette.png"
        for name in [*names.split(), "bilevel.png", "grey-alpha.png"]:
            file = checkout.ROOT / "tests/data/images" / name
            with self.subTest(name), Image.open(file) as image:
                arguments = dict(strength=0.5)
                self.assertEqual(
                    self.pixels(image=image, **arguments), self.pixels(image=file, **arguments)
                )

    def test_scaling_before_the_upload_changes_nothing(self):
        file = checkout.ROOT / "docs/images/demo.png"
        with Image.open(file) as image:
            scaled = self.pixels(image=image, mask_image=image)
        self.assertEqual(scaled, self.pixels(image=file.read_bytes(), mask_image=str(file)))

    def test_the_servers_refusals(self):
        with self.assertRaisesRegex(tessera.InvalidRequestError, "multiple of 8") as caught:
            self.pixels(width=33, request_id="odd")
        self.assertEqual(caught.exception.request_id, "odd")
        with self.assertRaisesRegex(tessera.TooLargeError, "send smaller images"):
            self.pixels(image=(checkout.ROOT / "docs/images/demo.png").read_bytes().ljust(33 << 20))
        with self.assertRaisesRegex(tessera.AuthenticationError, "TESSERA_API_KEY"):
            tessera.Client(api_key="", **self.tls).model_info()
        for tls in ({}, {"tls": True}, {"tls_ca": "id.pem"}):
            with self.subTest(tls), self.assertRaises(tessera.UnavailableError):
                tessera.Client(retry_for=0, **tls).model_info()

    def test_the_servers_refusals_name_pythons_arguments(self):
        client = self.client
        wrong = dict(num_images_per_prompt=100, num_inference_steps=0, guidance_scale=-1)
        for name, value in (wrong | dict(output_format="jpg", num_frames=9)).items():
            with self.assertRaisesRegex(tessera.InvalidRequestError, f"^{name}"):
                client.generate(**{name: value})

    def test_bad_settings_are_named(self):
        for options, message in [
            ({"address": f"http://{self.server.http}"}, "HOST:PORT"),
            ({"api_key": "two words"}, "no spaces"),
            ({"tls_ca": "id.key"}, "holds no CERTIFICATE"),
            ({"tls_client_cert": "id.pem"}, "need each other"),
        ]:
            with self.assertRaisesRegex(tessera.InvalidRequestError, message):
                tessera.Client(**options)


if __name__ == "__main__":
    unittest.main()
