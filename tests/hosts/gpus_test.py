"""How each program finds its GPU, on a stand-in for WSL2 with a stand-in for CUDA.

    python3 tests/hosts/gpus_test.py build/bin STAND_IN_CUDART [TEST]

It moves into namespaces of its own, as hosts_test.py does.
"""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from hosts_test import UNSHARE, needs, run

OLD_CARD = "GPU 0 (Stand-in) has compute capability 3.7, and this LibTorch has code only for"


def become_wsl(folder):
    """Its /dev has dxg and nothing of NVIDIA's, and the loader finds a libcuda."""
    devices = folder / "dev"
    (devices / "shm").mkdir(parents=True)
    for name in ("null", "urandom", "dxg"):
        (devices / name).touch()
    for name in ("null", "urandom"):
        run(f"mount --bind /dev/{name} {devices / name}")
    run(f"mount --rbind {devices} /dev")
    run("ip link set lo up")
    (folder / "libcuda.so.1").symlink_to(STAND_IN)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ["LD_LIBRARY_PATH"] = str(folder)


class Gpus(unittest.TestCase):
    def start(self, command, **variables):
        program, *flags = command.split()
        stand_in = {"LD_PRELOAD": STAND_IN, "STAND_IN_CARD": "37", "STAND_IN_DRIVER": "99000"}
        process = self.enterContext(
            subprocess.Popen(
                ["timeout", "60", BIN / program, *flags],
                env=os.environ | stand_in | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
        self.addCleanup(process.terminate)
        return process

    def assert_says(self, process, *phrases):
        """In this order, and on lines of their own."""
        said = []
        for phrase in phrases:
            while line := process.stdout.readline():
                said.append(line)
                if phrase in line:
                    break
            self.assertIn(phrase, line, "".join(said))

    def test_every_program_takes_the_gpu_and_refuses_an_old_card(self):
        for command in (
            "tessera-server",
            "tessera-worker --verify --parallel cfg=2",
            "tessera-train --synthetic --steps 1",
        ):
            with self.subTest(command):
                process = self.start(command)
                self.assert_says(process, "launch order: 1", OLD_CARD)
                self.assertEqual(process.wait(), 1)

    def test_a_worker_that_joins_names_an_old_driver(self):
        Path("token").write_text("a-token-for-workers\n")
        endpoint = "127.0.0.1:50052 --worker-token-file token"
        server = self.start(f"tessera-server --device cuda --worker-listen {endpoint}")
        worker = self.start(
            f"tessera-worker --rank 0 --coordinator {endpoint}", STAND_IN_DRIVER="11040"
        )
        self.assert_says(worker, "launch order: 1")
        self.assert_says(server, "the driver is for CUDA 11.4: install")

    def test_the_operators_variable_wins(self):
        server = self.start("tessera-server", NCCL_LAUNCH_ORDER_IMPLICIT="0")
        self.assert_says(server, "launch order: 0")

    def test_hidden_gpus_leave_the_cpu(self):
        server = self.start("tessera-server", CUDA_VISIBLE_DEVICES="")
        self.assert_says(server, 'not used, since CUDA_VISIBLE_DEVICES is ""', "rank 0 on cpu")


if __name__ == "__main__":
    if "TESSERA_TEST_INSIDE" not in os.environ:
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        trial = subprocess.run([*UNSHARE, "ip", "link", "set", "lo", "up"])
        needs.machine(trial.returncode == 0, "namespaces")
        with tempfile.TemporaryDirectory() as scratch:
            inside = os.environ | {"TESSERA_TEST_INSIDE": scratch}
            sys.exit(
                subprocess.run([*UNSHARE, sys.executable, "-B", *sys.argv], env=inside).returncode
            )
    BIN, STAND_IN = Path(sys.argv[1]).resolve(), os.path.abspath(sys.argv[2])
    os.chdir(os.environ["TESSERA_TEST_INSIDE"])
    become_wsl(Path.cwd())
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
