"""What the tests of the HTTP port share."""

import base64
import contextlib
import http.client
import io
import json
import sys
import time
import unittest
from pathlib import Path

import openai
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools" / "bench"))
from local_server import serve

# Takes minutes, so that a test has to end it.
ENDLESS = {"steps": 1000, "count": 64, "width": 64, "height": 64}
QUICK = {"steps": 1, "width": 64, "height": 64}


def image_of(text):
    return Image.open(io.BytesIO(base64.b64decode(text)))


def file_of(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def events_of(reply):
    return (json.loads(line.removeprefix(b"data: ")) for line in reply if line.strip())


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited for a minute"
        time.sleep(0.02)


class FrontendTest(unittest.TestCase):
    """Has one server for all its cases, each of which must leave it idle."""

    flags = ""

    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(serve(f"--device cpu --threads 1 {cls.flags}"))
        cls.client = cls.enterClassContext(
            openai.OpenAI(
                base_url=f"http://{cls.server.http}/v1",
                api_key="none",
                max_retries=0,
                http_client=openai.DefaultHttpxClient(trust_env=False),
            )
        )

    def tearDown(self):
        self.doCleanups()
        self.await_load(running=0)

    def connect(self):
        connection = http.client.HTTPConnection(self.server.http, timeout=120)
        return self.enterContext(contextlib.closing(connection))

    def send(self, path, body=None, headers=None):
        """Returns the connection without waiting for the reply."""
        connection = self.connect()
        if isinstance(body, dict):
            body = json.dumps(body)
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    def call(self, path, body=None, headers=None):
        return self.send(path, body, headers).getresponse()

    def cluster(self):
        return json.loads(self.server.get("/api/cluster"))

    def await_load(self, running):
        eventually(lambda: self.cluster()["runningImages"] == running)

    def assert_refused(self, reply, status, words):
        error = json.load(reply)["error"]
        self.assertEqual(reply.status, status, error)
        self.assertEqual(error.keys(), {"message", "type", "param", "code"})
        self.assertIn(words, error["message"])
