"""The HTTP port of servers whose models make text or videos."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from frontends import FrontendTest, events_of, openai

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "models"))
from tiny_transformers import make_gpt2, make_ltx


class TinyModelTest(FrontendTest):
    @classmethod
    def setUpClass(cls):
        cls.flags = f"--model {cls.make(cls.enterClassContext(tempfile.TemporaryDirectory()))}"
        super().setUpClass()


class Text(TinyModelTest):
    make = make_gpt2

    def test_completion_is_grpcs(self):
        request = {"prompt": "A red fox", "maxTokens": 8, "temperature": 0}
        *pieces, last = events_of(self.call("/api/complete", request))
        self.assertEqual((len(pieces), last["summary"]["ending"]), (8, "ENDING_LENGTH"))
        command = self.server.command("complete --prompt 'A red fox' --max-tokens 8")
        printed = subprocess.check_output([*command, "--temperature", "0", "--json"])
        text = "".join(event["piece"]["text"] for event in pieces)
        self.assertEqual(text, json.loads(printed)["text"])

    def test_refusals(self):
        self.assert_refused(self.call("/api/complete", {"topP": 2}), 400, "top_p 2")
        with self.assertRaisesRegex(openai.BadRequestError, "makes text: use /api/complete"):
            self.client.images.generate(prompt="")


class Video(TinyModelTest):
    make = make_ltx

    def test_videos_come_only_as_json(self):
        request = {"steps": 2, "width": 32, "height": 32, "frames": 9}
        events = events_of(self.call("/api/generate", request))
        frames = [event["image"]["frame"] for event in events if "image" in event]
        self.assertEqual(frames, list(range(9)))
        with self.assertRaisesRegex(openai.BadRequestError, "makes videos: use /api/generate"):
            self.client.images.generate(prompt="")


if __name__ == "__main__":
    unittest.main()
