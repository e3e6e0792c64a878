"""What the tests of deploy/ share. `./run test` installs their programs and puts them on PATH."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "deploy/chart"
sys.path.insert(0, str(ROOT / "tools" / "bench"))
sys.path.append(str(ROOT / "tests" / "support"))

import needs  # noqa: E402
import yaml  # noqa: E402
from local_server import BIN, held_address  # noqa: E402
from PIL import Image  # noqa: E402

PATH = f"{BIN}:{os.environ['PATH']}"


def main(*programs):
    needs.programs(*programs)
    unittest.main()


def read_yaml(path):
    return yaml.safe_load(Path(path).read_text())


def image_variables(target):
    """The settings that docker/Dockerfile gives a container of the `cpu` or the `cuda` image."""
    stages = re.split(r"^FROM .* AS (\S+)$", (ROOT / "docker/Dockerfile").read_text(), flags=re.M)
    text = "".join(stages[stages.index(name) + 1] for name in ("runtime", target))
    return dict(re.findall(r" (TESSERA_\w+)=(\S+)", text))


def flags_that_workers_share():
    """The names of those that a launcher must give both the server and the workers that join it."""
    server, worker = (
        set(
            re.findall(
                r"^  --([\w-]+)",
                subprocess.check_output([BIN / program, "--help"], text=True),
                re.M,
            )
        )
        for program in ("tessera-server", "tessera-worker")
    )
    own = {"config", "print-config", "version", "worker-token-file"}
    return {name for name in server & worker if name not in own and not name.startswith("tls-")}


def helm_template(values, release="tessera"):
    """The rendered objects, by kind."""
    command = ["helm", "template", release, CHART, "--namespace", "art", "--values", "-"]
    done = subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr)
    return {item["kind"]: item for item in yaml.safe_load_all(done.stdout) if item}


def end_with_children(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Case(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def hold_address(self):
        return self.enterContext(held_address())

    def start(self, name, command, variables=None, cwd=None):
        """Starts a process that has no variables but those given, PATH and HOME."""
        own = {"PATH": PATH, "HOME": str(Path.home()), "OMP_NUM_THREADS": "1"}
        with open(self.scratch / f"{name}.log", "w") as log:
            process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                cwd=cwd or self.scratch,
                env=own | (variables or {}),
                start_new_session=True,
            )
        self.addCleanup(end_with_children, process)
        return process

    def logs(self):
        return "".join(f"\n--- {f.name}\n{f.read_text()}" for f in self.scratch.glob("*.log"))

    def assert_exits(self, process, status=0):
        self.wait_until(lambda: process.poll() is not None)
        self.assertEqual(process.returncode, status, self.logs())

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not (result := condition()):
            self.assertLess(time.monotonic(), deadline, self.logs())
            time.sleep(0.1)
        return result

    def start_image(self, server, *flags):
        request = "tessera generate --prompt hills --size 64x64 --out image.png --server"
        return self.start("client", [*request.split(), server, *flags])

    def assert_image(self, client):
        self.assert_exits(client)
        with Image.open(self.scratch / "image.png") as image:
            self.assertEqual(image.size, (64, 64))
