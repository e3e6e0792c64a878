"""The package as pip installs it, making an image with the sources gone."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import unittest
from pathlib import Path

import checkout
import needs
from local_server import serve
from PIL import Image

PROGRAM = """
import importlib.resources, sys, tessera_diffusion
files = importlib.resources.files(tessera_diffusion)
assert str(files).startswith(sys.argv[2]), files
assert (files / "py.typed").is_file() and "GenerateRequest" in (files / "proto.pyi").read_text()
client = tessera_diffusion.Client(sys.argv[1])
client.generate("hills", seed=1, num_inference_steps=2, width=32, height=32).save("out.png")
"""


class Install(unittest.TestCase):
    interpreter = sys.executable

    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(serve("--device cpu --threads 1"))
        cls.expected = cls.server.generate("--prompt hills --seed 1 --steps 2 --size 32x32")

    def setUp(self):
        """The sources are what a fresh clone has of the package."""
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.sources, self.installed = self.scratch / "sources", self.scratch / "installed"
        generated = shutil.ignore_patterns(".*", "__pycache__", "proto.binpb", "proto.pyi")
        for folder in ("client/python", "proto"):
            shutil.copytree(checkout.ROOT / folder, self.sources / folder, ignore=generated)
        for file in (".gitignore", "CMakeLists.txt"):
            shutil.copy(checkout.ROOT / file, self.sources)

    def run_ok(self, *command, cwd=None, **variables):
        done = subprocess.run(
            command, cwd=cwd or self.scratch, env=os.environ | variables, capture_output=True
        )
        self.assertEqual(done.returncode, 0, (done.stdout + done.stderr).decode())

    def pip(self, *words):
        self.run_ok(self.interpreter, "-m", "pip", "--disable-pip-version-check", *words)

    def python(self, *words):
        variables = {"PYTHONPATH": str(self.installed), "USE_INSTALLED_CLIENT": "1"}
        self.run_ok(self.interpreter, "-B", *words, **variables)

    def expect_an_image(self):
        shutil.rmtree(self.sources)
        self.python("-c", PROGRAM, self.server.grpc, self.installed)
        with Image.open(self.scratch / "out.png") as image:
            self.assertEqual(image.tobytes(), self.expected.tobytes())

    def test_from_a_wheel_built_from_the_source_distribution(self):
        package = self.sources / "client/python"
        self.run_ok(sys.executable, "-m", "hatchling", "build", "--target", "sdist", cwd=package)
        offline = ("--no-index", "--no-deps", "--no-cache-dir")
        self.pip("wheel", *offline, "--no-build-isolation", *package.glob("dist/*.tar.gz"))
        (wheel,) = self.scratch.glob("tessera_diffusion-*-py3-none-any.whl")
        self.pip("install", *offline, "--target", self.installed, wheel)
        self.expect_an_image()

    def test_from_git_with_the_oldest_python_and_libraries_that_it_allows(self):
        project = tomllib.loads((checkout.PACKAGE / "pyproject.toml").read_text())["project"]
        self.interpreter = project["requires-python"].replace(">=", "python")
        needs.programs(self.interpreter)
        git = ("git", "-C", self.sources, "-c", "user.name=Test", "-c", "user.email=test@localhost")
        for words in ("init", "add .", "commit --no-gpg-sign --message Test"):
            self.run_ok(*git, *words.split())
        oldest = [requirement.replace(">=", "==") for requirement in project["dependencies"]]
        url = f"git+{self.sources.as_uri()}#subdirectory=client/python"
        self.pip("install", "--no-compile", "--target", self.installed, url, *oldest)
        self.expect_an_image()
        for test in ("calls_test.py", "files_test.py"):
            self.python(Path(__file__).resolve().with_name(test))


if __name__ == "__main__":
    unittest.main()
