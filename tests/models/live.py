"""What the tests of text and video share: a served model, and the Python client on it."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "client" / "python"))

import checkout  # noqa: F401
import numpy as np
import tessera_diffusion as tessera
import torch
from local_server import BIN, serve
from PIL import Image


class Interrupted(Exception):
    pass


def interrupt(_):
    raise Interrupted


def strip(frames):
    return Image.fromarray(np.concatenate([np.asarray(frame) for frame in frames]))


class Live(unittest.TestCase):
    """A subclass makes its model in `cls.folder`."""

    @classmethod
    def setUpClass(cls):
        warnings.simplefilter("ignore")
        torch.set_num_threads(1)
        cls.scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.folder = cls.scratch / "model"
        torch.manual_seed(0)

    def setUp(self):
        """A model that a test makes is the same in every run, whichever tests came before."""
        torch.manual_seed(0)

    @contextlib.contextmanager
    def served(self, flags="", folder=None):
        model = folder or self.folder
        with (
            serve(f"--model {model} --device cpu --threads 1 {flags}") as server,
            tessera.Client(server.grpc, retry_for=0) as client,
        ):
            yield server, client

    def tool(self, words, folder=None):
        """A command that needs no server."""
        program, *flags = shlex.split(words)
        command = [BIN / program, *flags, "--model", folder or self.folder]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def verify(self, flags):
        done = self.tool(f"tessera bench --verify --json --device cpu {flags}")
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def expect_refusal(self, message, call, *arguments, **keywords):
        with self.assertRaisesRegex(tessera.InvalidRequestError, message):
            call(*arguments, **keywords)

    def killer(self, server, at_call):
        """A callback that kills a worker when it is called for the `at_call`th time."""
        calls = iter(range(1, sys.maxsize))
        victim = server.workers()[-1]

        def callback(_):
            if next(calls) == at_call:
                os.kill(victim, signal.SIGKILL)

        return callback

    def expect_cancelled(self, server):
        for _ in range(600):
            if server.series('tessera_requests_total.*outcome="cancelled"') == [1]:
                return self.assertEqual(server.series("tessera_running_images"), [0])
            time.sleep(0.05)
        self.fail("the server never heard of the cancellation")

    def cancel_midway(self, server, client, request):
        endless = request | dict(num_inference_steps=1000, num_images_per_prompt=64)
        with self.assertRaises(Interrupted):
            client.generate(**endless, on_preview=interrupt)
        self.expect_cancelled(server)

    def survive_a_kill(self, server, client, request):
        """What `request` makes when a worker dies under it."""
        replayed = client.generate(**request, on_progress=self.killer(server, at_call=3))
        self.assertEqual(server.series("tessera_group_restarts_total"), [1])
        return replayed
