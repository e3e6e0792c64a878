"""Workers on other hosts, which are network namespaces on one bridge.

    python3 tests/hosts/hosts_test.py build/bin TORCHRUN [TEST]

It moves into namespaces of its own, so it needs no privileges, reaches no network and leaves no
process behind. Where the system forbids those, it is skipped.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))

import needs

UNSHARE = [
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "--pid",
    "--mount-proc",
    "--kill-child",
]
HOSTS = {"a": "10.0.0.2", "b": "10.0.0.3"}
COORDINATOR = "10.0.0.1:50052"
REQUEST = "--prompt hills --seed 1 --size 128x128 --steps 60 --overwrite"


def run(command):
    subprocess.run(command.split(), check=True)


def build_network():
    run("mount -t tmpfs none /run")
    run("ip link set lo up")
    run("ip link add switch type bridge")
    run("ip address add 10.0.0.1/24 dev switch")
    run("ip link set switch up")
    for host, address in HOSTS.items():
        run(f"ip netns add {host}")
        run(f"ip link add to-{host} type veth peer name eth0 netns {host}")
        run(f"ip link set to-{host} master switch up")
        run(f"ip -n {host} address add {address}/24 dev eth0")
        run(f"ip -n {host} link set eth0 up")
        run(f"ip -n {host} link set lo up")


class Hosts(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.scratch / "token").write_text("a-token-for-workers\n")

    def start(self, name, *command, **variables):
        with open(self.scratch / name, "w") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.scratch, env=os.environ | variables
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def log(self, name):
        return (self.scratch / name).read_text()

    def wait_until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            if time.monotonic() > deadline:
                self.fail("\n".join(f.read_text() for f in self.scratch.iterdir() if not f.suffix))
            time.sleep(0.01)

    def start_server(self, flags):
        flags += f" --device cpu --threads 1 --worker-listen {COORDINATOR} --ready-file ready.json"
        flags += " --worker-token-file token"
        return self.start("server", BIN / "tessera-server", *flags.split())

    def start_worker(self, host, *launcher, flags="", **variables):
        flags += f" --coordinator {COORDINATOR} --worker-token-file token"
        command = ["ip", "netns", "exec", host, *launcher, BIN / "tessera-worker", *flags.split()]
        return self.start(host, *command, **variables)

    def worker_pids(self):
        self.wait_until((self.scratch / "ready.json").exists)
        return json.loads(self.log("ready.json"))["worker_pids"]

    def image(self, midway=lambda: None):
        self.worker_pids()
        client = self.start("client", BIN / "tessera", "generate", *REQUEST.split())
        self.wait_until(lambda: "steps" in self.log("client"))
        midway()
        self.assertEqual(client.wait(90), 0, self.log("client"))
        return (self.scratch / "out.png").read_bytes()

    def test_partition_and_freeze(self):
        server = self.start_server("--parallel cfg=2 --worker-timeout 3")
        first = self.start_worker("a", SLURM_PROCID="0")
        second = self.start_worker("b", JOB_COMPLETION_INDEX="1")
        undisturbed = self.image()
        self.assertEqual(self.log("b").count("use TCP (Gloo): 10.0.0.2, 10.0.0.3"), 1)

        def cut_off():
            stranded = self.worker_pids()[1]
            run("ip link set to-b nomaster")
            self.wait_until(lambda: "restarting replica 0" in self.log("server"))
            self.wait_until(lambda: not Path(f"/proc/{stranded}").exists())
            run("ip link set to-b master switch")

        self.assertEqual(self.image(cut_off), undisturbed)
        frozen = self.worker_pids()[0]
        self.assertEqual(self.image(lambda: os.kill(frozen, signal.SIGSTOP)), undisturbed)
        server.terminate()
        self.assertEqual([process.wait(30) for process in (server, first, second)], [0, 0, 0])

    def test_torchrun(self):
        if not Path(TORCHRUN).exists():
            raise needs.missing_package("torchrun")
        server = self.start_server("--parallel cfg=2,pipeline=2")
        launch = f"--nnodes 2 --nproc-per-node 2 --master-addr {HOSTS['a']} --no-python".split()
        launchers = [
            self.start_worker(host, TORCHRUN, "--node-rank", str(node), *launch)
            for node, host in enumerate(HOSTS)
        ]
        undisturbed = self.image()
        victim = self.worker_pids()[3]
        self.assertEqual(self.image(lambda: os.kill(victim, signal.SIGKILL)), undisturbed)
        server.terminate()
        self.assertEqual([launcher.wait(60) for launcher in launchers], [0, 0], self.log("a"))

    def test_killed_coordinator(self):
        server = self.start_server("--parallel patch=2")
        host = self.start_worker("a", flags="--rank 0 --workers 2 --patience 2")
        ranks = self.worker_pids()
        server.kill()
        self.assertEqual(host.wait(60), 1)
        self.assertIn(f"cannot join {COORDINATOR}", self.log("a"))
        self.assertEqual([pid for pid in ranks if Path(f"/proc/{pid}").exists()], [])

    def test_firewall(self):
        """Each host reaches the server, and what it sends to the other is lost."""
        for host, other in ("ab", "ba"):
            run(f"ip -n {host} neighbour replace {HOSTS[other]} lladdr 02:00:00:00:00:01 dev eth0")
            self.addCleanup(run, f"ip -n {host} neighbour delete {HOSTS[other]} dev eth0")
        self.start_server("--parallel cfg=2 --worker-timeout 1")
        for rank, host in enumerate(HOSTS):
            self.start_worker(host, flags=f"--rank {rank}")
        self.wait_until(lambda: "did not end within 6s" in self.log("server"))
        self.assertRegex(self.log("server"), "first transfer .* 10.0.0.2, 10.0.0.3: .*--address")

    def test_small_shared_memory(self):
        run("mount -t tmpfs -o size=64m none /dev/shm")
        self.start("server", BIN / "tessera-server", "--devices", "0,0")
        self.wait_until(lambda: "--shm-size" in self.log("server"))
        self.assertIn("/dev/shm has only 64 MB", self.log("server"))


if __name__ == "__main__":
    if "TESSERA_TEST_INSIDE" not in os.environ:
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        trial = subprocess.run([*UNSHARE, "ip", "link", "add", "type", "veth"])
        needs.machine(trial.returncode == 0, "network namespaces")
        os.environ["TESSERA_TEST_INSIDE"] = "1"
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.argv])
    BIN, TORCHRUN = Path(sys.argv[1]).resolve(), sys.argv[2]
    build_network()
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
