"""A copy of the files of release 5860e13, for each test beside this file."""

import json
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / folder) for folder in ("tests/support", "tools/bench", "tools/fixtures")]

from local_server import BIN, psnr, serve  # noqa: E402
from make_release_files import LORA, SAVED_STEPS, lay_out  # noqa: E402

__all__ = ["BIN", "FILES", "LORA", "RECORD", "SAVED_STEPS", "Release", "psnr", "serve"]

FILES = ROOT / "tests/data/releases/5860e13"
RECORD = json.loads((FILES / "record.json").read_text())


class Release(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        lay_out(FILES, self.folder)
