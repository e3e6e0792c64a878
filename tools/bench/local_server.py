"""A tessera-server from the build folder, on loopback, for the scripts beside this file."""

import contextlib
import json
import re
import shlex
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

BIN = Path(__file__).resolve().parents[2] / "build" / "bin"


@dataclass
class Server:
    pid: int
    grpc: str
    http: str
    scratch: Path

    def command(self, words: str, *more: str) -> list[str]:
        return [str(BIN / "tessera"), *shlex.split(words), *more, "--server", self.grpc]

    def generate(self, flags: str) -> Image.Image:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            out = f"{folder}/out.png"
            command = self.command(f"generate {flags}", "--out", out)
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr)
            return Image.open(out).convert("RGB")

    def bench(self, flags: str) -> dict[str, Any]:
        return dict(json.loads(subprocess.check_output(self.command(f"bench --json {flags}"))))

    def get(self, path: str) -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.http}{path}") as reply:
            return str(reply.read().decode())

    def series(self, name: str) -> list[float]:
        values = re.findall(rf"^{name}\S* (\S+)", self.get("/metrics"), re.MULTILINE)
        return [float(value) for value in values]

    def workers(self) -> list[int]:
        """The process ids of its children, ready or not."""
        found = subprocess.run(["pgrep", "-P", str(self.pid)], capture_output=True, text=True)
        return [int(pid) for pid in found.stdout.split()]


@contextlib.contextmanager
def held_address() -> Iterator[str]:
    """A loopback port for a server that starts later, or again.

    One that is merely free can be given to any other process. Linux gives out no port that a socket
    is bound to, yet lets a server with SO_REUSEADDR listen there, since this socket never listens.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@contextlib.contextmanager
def serve(flags: str, http: str = "127.0.0.1:0", programs: Path | None = None) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        ready = Path(folder) / "ready.json"
        server = (programs or BIN) / "tessera-server"
        command = [str(server), *shlex.split(flags), "--ready-file", str(ready)]
        command += ["--listen", "127.0.0.1:0", "--http", http, "--drain-timeout", "0"]
        with subprocess.Popen(command, stderr=log) as process:
            try:
                while not ready.exists():
                    if process.poll() is not None:
                        raise SystemExit(Path(log.name).read_text())
                    time.sleep(0.05)
                addresses = json.loads(ready.read_text())
                yield Server(process.pid, addresses["grpc"], addresses["http"], Path(folder))
            finally:
                process.terminate()


def psnr(image: Image.Image, reference: Image.Image) -> float:
    error = np.mean((np.asarray(image, float) - np.asarray(reference, float)) ** 2)
    return float(10 * np.log10(255**2 / error)) if error else float("inf")
