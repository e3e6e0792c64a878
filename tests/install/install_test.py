"""The archive and the installed tree, used from elsewhere: install_test.py BUILD_DIR TORCH_DIR"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools" / "bench"))

import local_server  # noqa: E402
from PIL import Image  # noqa: E402

BUILD, TORCH = (Path(argument).resolve() for argument in sys.argv[1:3])
STRIP = "--prompt 'blue sea' --seed 8 --steps 3 --guidance 0 --size 64x24"


def run(*command, status=0):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == status, f"{command} gave {done.returncode}:\n{done.stdout}"
    return done.stdout


def mapped_files(pid):
    return re.findall(r" (/.*)", Path(f"/proc/{pid}/maps").read_text())


class Install(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve()
        os.chdir(cls.scratch)
        run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", cls.scratch / "packed")
        (archive,) = Path("packed").glob("tessera-*.tar.gz")
        run("tar", "-xf", archive)
        (cls.unpacked,) = cls.scratch.glob("tessera-*")

    def copy(self, name):
        return shutil.copytree(self.unpacked, self.scratch / name, symlinks=True)

    def test_nothing_in_the_archive_leads_out_of_it(self):
        folders = b"|".join(re.escape(bytes(folder)) for folder in (ROOT, BUILD, TORCH))
        # Assertions name their source file, which nothing opens.
        mention = re.compile(rb"(?:%s)(?![\w/.-]*\.(?:cc|h|hpp)\b)[/:\s\0\"].{0,60}" % folders)
        for file in self.unpacked.rglob("*"):
            self.assertTrue(file.resolve(strict=True).is_relative_to(self.unpacked), file)
            if file.is_file() and not file.is_symlink():
                self.assertEqual(mention.findall(file.read_bytes()), [], file)

    def test_the_archive_has_the_licences_of_what_it_carries(self):
        licences = self.unpacked / "share/doc/tessera/licences"
        for name in ("absl", "grpc", "icu", "microhttpd", "restinio", "sentencepiece", "webp"):
            self.assertIn("Copyright", min(licences.glob(f"lib{name}*")).read_text())
        self.assertIn("Apache License", (licences / "common-licenses/Apache-2.0").read_text())
        if any(TORCH.parent.glob("torch-*.dist-info")):
            self.assertIn("PyTorch", (licences / "libtorch/LICENSE").read_text())

    def test_a_missing_or_wrong_libtorch_is_named(self):
        tree = self.copy("bare")
        setup = tree / "bin/tessera-setup"
        for command in ("tessera-server", "tessera plan", "tessera bench --rank-alone"):
            program, *words = command.split()
            output = run(tree / "bin" / program, *words, status=1)
            self.assertIn("LibTorch is missing", output)
            self.assertIn(str(setup), output)

        self.assertIn("nowhere is not a LibTorch", run(setup, "nowhere", status=1))
        Path("other/lib").mkdir(parents=True)
        Path("other/lib/libtorch_cpu.so").touch()
        self.assertRegex(run(setup, "other", status=1), r"other is not LibTorch \d+\.\d+,")
        Path("other/include").symlink_to(TORCH / "include")
        (tree / "lib/tessera/torch").symlink_to(TORCH)
        self.assertIn("the workers do not run with", run(setup, "other", status=1))
        self.assertEqual((tree / "lib/tessera/torch").readlink(), TORCH)

    def test_the_archive_serves_from_a_moved_folder_through_links(self):
        first = self.copy("first place")
        run(first / "bin/tessera-setup", TORCH)
        tree = first.rename(self.scratch / "naïve 100% $tree")
        local_server.BIN = self.scratch / "links"
        local_server.BIN.mkdir()
        for program in ("tessera", "tessera-server"):
            (local_server.BIN / program).symlink_to(tree / "bin" / program)

        with local_server.serve("--device cpu --threads 1") as server:
            golden = Image.open(ROOT / "tests/data/strip.png").convert("RGB")
            self.assertGreater(local_server.psnr(server.generate(STRIP), golden), 65)
            status = json.loads(run(*server.command("status --json")))
            self.assertEqual(status["model"]["name"], "postcard")
            files = mapped_files(server.pid) + mapped_files(status["workers"][0]["pid"])
        ours = {file for file in map(Path, files) if not file.is_relative_to(TORCH.parent)}
        self.assertEqual({file for file in ours if file.is_relative_to(ROOT)}, set())
        borrowed = {file for file in files if re.search("/lib(absl|grpc|icu|upb|webp)", file)}
        self.assertEqual({Path(file).parent for file in borrowed}, {tree / "lib/tessera"})

    def test_an_installed_tree_serves_the_example_that_is_built_against_it(self):
        run("cmake", "--install", BUILD, "--prefix", self.scratch / "installed")
        tree = Path("installed").rename(self.scratch / "moved prefix")
        shutil.copytree(ROOT / "examples/cpp", "example")
        run("cmake", "-S", "example", "-B", "example/build", f"-DCMAKE_PREFIX_PATH={tree}")
        run("cmake", "--build", "example/build")

        local_server.BIN = tree / "bin"
        with local_server.serve("--device cpu --threads 1") as server:
            output = run("example/build/paint", server.grpc, "green hills", "hills.png")
            expected = server.generate("--prompt 'green hills' --seed 1 --steps 8")
        self.assertIn("step 8 of 8", output)
        self.assertGreater(local_server.psnr(Image.open("hills.png").convert("RGB"), expected), 65)


if __name__ == "__main__":
    os.environ["CMAKE_GENERATOR"] = "Ninja"
    unittest.main(argv=sys.argv[:1] + sys.argv[3:])
