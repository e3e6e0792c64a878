"""What cannot fit in the workers' memory is refused at once, and what the refusal names is made."""

import base64
import contextlib
import http.client
import json
import os
import re
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from frontends import Image, events_of, file_of, image_of, serve
from local_server import psnr

HUGE = {"width": 4096, "height": 2048, "steps": 1, "seed": 1}
SAME_IMAGE = 75  # dB. Only rounding differs.


class Memory(unittest.TestCase):
    def start(self, flags=""):
        return self.enterContext(serve(f"--device cpu --threads 1 {flags}"))

    def post(self, server, request):
        connection = http.client.HTTPConnection(server.http, timeout=120)
        self.enterContext(contextlib.closing(connection))
        connection.request("POST", "/api/generate", json.dumps(request))
        return connection.getresponse()

    def refusal(self, server, request):
        reply = self.post(server, request)
        self.assertEqual((reply.status, reply.getheader("Retry-After")), (400, None))
        message = json.load(reply)["error"]["message"]
        self.assertIn("of a worker's memory", message)
        return message

    def fitted(self, server, request):
        width, height = re.search(r"try (\d+)x(\d+)", self.refusal(server, request)).groups()
        return request | {"width": int(width), "height": int(height)}

    def made(self, server, request):
        *events, last = events_of(self.post(server, request))
        self.assertEqual(last["summary"].get("warnings", []), [])
        self.assertEqual(server.series("tessera_group_restarts_total"), [0])
        return [image_of(event["chunk"]["data"]) for event in events if "chunk" in event]

    def test_the_named_size_is_the_largest_and_gives_the_whole_image(self):
        roomy = self.start()
        for flags in (
            "--max-memory 0.026",
            "--max-memory 0.014 --parallel pipeline=2,patch=2",
            "--max-memory 0.019 --parallel tensor=2",
        ):
            with self.subTest(flags), serve(f"--device cpu --threads 1 {flags}") as server:
                request = self.fitted(server, HUGE | {"steps": 2})
                self.assertAlmostEqual(request["width"], 2 * request["height"], delta=8)
                self.refusal(
                    server, request | {key: request[key] + 8 for key in ("width", "height")}
                )
                [tiled], [whole] = self.made(server, request), self.made(roomy, request)
                self.assertGreater(psnr(tiled, whole), SAME_IMAGE)

    def test_uploads(self):
        server = self.start("--max-memory 0.026")
        # It is refused before it is found to be no image.
        request = self.fitted(server, HUGE | {"image": "AAAA", "mask": "AAAA", "strength": 1})
        large = base64.b64encode(file_of(Image.new("L", (1024, 1024), 200))).decode()
        self.assertIn("size 1024x1024", self.refusal(server, {"image": large}))
        self.made(server, request | {"image": large, "mask": large})

    def test_a_waiting_request_keeps_nothing_of_a_field_that_it_replaced(self):
        # So that the allocator gives back at once what is freed.
        self.enterContext(mock.patch.dict(os.environ, MALLOC_MMAP_THRESHOLD_="131072"))
        server = self.start()
        status = Path(f"/proc/{server.pid}/status")

        def resident_megabytes():
            return int(re.search(r"VmRSS:\s*(\d+)", status.read_text())[1]) / 1e3

        before = resident_megabytes()
        body = f'{{"prompt": "{"a" * 20_000_000}", "prompt": "", "steps": 1000, "count": 64}}'
        for _ in range(8):
            connection = http.client.HTTPConnection(server.http, timeout=120)
            self.enterContext(contextlib.closing(connection))
            connection.request("POST", "/api/generate", body)
            self.assertEqual(self.enterContext(connection.getresponse()).status, 200)
        self.assertLess(resident_megabytes() - before, 60)

    def test_the_model_states_its_limit(self):
        server = self.start("--max-memory 0.026")
        side = self.fitted(server, HUGE | {"height": 4096})["width"]
        limits = json.loads(server.get("/api/model"))["limits"]
        self.assertEqual(int(limits["maxPixelsInMemory"]), side * side)

    def test_video(self):
        sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "models"))
        from tiny_transformers import make_ltx

        model = make_ltx(self.enterContext(tempfile.TemporaryDirectory()))
        server = self.start(f"--model {model} --max-memory 0.005 --parallel cfg=2")
        request = {"width": 128, "height": 128, "frames": 1025, "steps": 1}
        frames = int(re.search(r"or frames (\d+)", self.refusal(server, request))[1])
        self.refusal(server, request | {"frames": frames + 8})
        self.assertEqual(len(self.made(server, request | {"frames": frames})), frames)
        self.assertLess(self.fitted(server, request)["width"], 128)


if __name__ == "__main__":
    unittest.main()
