"""The examples of migrating.md, which must also make the images that it says they do."""

import sys
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "bench"))
sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))

import needs
from doc_blocks import ROOT, Workspace, examples_of
from local_server import psnr, serve
from PIL import Image

PAGE = ROOT / "docs" / "migrating.md"
LORAS = ROOT / "tests" / "data" / "releases" / "5860e13" / "loras"


class Migrating(unittest.TestCase):
    def test_each_way_makes_the_same_image(self):
        with (
            serve(f"--device cpu --threads 1 --lora-dir {LORAS}") as server,
            Workspace(server) as workspace,
        ):
            for example in examples_of(PAGE.read_text()):
                if example.reason_not_run is None:
                    workspace.run(example, PAGE)
            for one, other, size in [
                ("recipe.png", "script.png", (192, 144)),
                ("diffusers.png", "tessera.png", (128, 96)),
            ]:
                with self.subTest(one), Image.open(one) as first, Image.open(other) as second:
                    self.assertEqual(first.size, size)
                    self.assertGreater(psnr(first, second), 65)


if __name__ == "__main__":
    needs.packages("diffusers", "grpc_tools", "webuiapi")
    unittest.main()
