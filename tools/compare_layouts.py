"""Measure layouts against one device: PSNR, latency, bytes sent and weight memory.

    python tools/compare_layouts.py [--server "FLAGS"] [--request "FLAGS"] [-- "LAYOUT FLAGS"...]

Starts a server for each layout in turn, on loopback, and prints a Markdown table.
"""

import argparse
import contextlib
import itertools
import json
import math
import re
import shlex
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

BIN = Path(__file__).resolve().parent.parent / "build" / "bin"
LAYOUTS = [
    "--parallel cfg=2",
    "--parallel tensor=2",
    "--parallel cfg=2 --shard-weights",
    "--parallel pipeline=2",
    *(f"--parallel pipeline=2 --wire {wire}" for wire in ("int8", "int4")),
    "--parallel patch=4",
    *(f"--parallel patch=4 --wire {wire}" for wire in ("int8", "int4", "int2")),
    *(
        f"--parallel patch=4 --patch-mode {mode}"
        for mode in ("full_sync", "sync_gn", "stale_gn", "separate_gn", "no_sync", "naive")
    ),
]
PROMPTS = [
    f"{colour} {land} at {when}"
    for (land, when), colour in zip(
        itertools.product(
            ["mountains", "hills", "sea", "dunes"], ["sunset", "noon", "night", "dawn"]
        ),
        itertools.cycle(["purple", "green", "blue", "golden", "red", "white"]),
    )
]


@dataclass
class Run:
    pictures: list[Image.Image]
    seconds: float
    sent_bytes: float
    weight_bytes: float


@contextlib.contextmanager
def server(flags: str, scratch: Path) -> Iterator[dict[str, str]]:
    ready = scratch / "ready.json"
    command = [str(BIN / "tessera-server"), *shlex.split(flags), "--ready-file", str(ready)]
    command += ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    with subprocess.Popen(command) as process:
        try:
            while not ready.exists():
                if process.poll() is not None:
                    raise SystemExit(f"the server did not start with {flags}")
                time.sleep(0.05)
            yield json.loads(ready.read_text())
        finally:
            process.terminate()


def series(address: str, name: str) -> list[float]:
    with urllib.request.urlopen(f"http://{address}/metrics") as reply:
        text = reply.read().decode()
    return [float(value) for value in re.findall(rf"^{name}\S* (\S+)", text, re.MULTILINE)]


def run(server_flags: str, request_flags: str, prompts: list[str]) -> Run:
    pictures, seconds = [], []
    with tempfile.TemporaryDirectory() as scratch, server(server_flags, Path(scratch)) as ready:
        for seed, prompt in enumerate(prompts):
            out = f"{scratch}/{seed}.png"
            command = [str(BIN / "tessera"), "generate", "--server", ready["grpc"], "--out", out]
            command += ["--prompt", prompt, "--seed", str(seed), *shlex.split(request_flags)]
            start = time.monotonic()
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(done.stderr)
            seconds.append(time.monotonic() - start)
            pictures.append(Image.open(out).convert("RGB"))
        sent = sum(series(ready["http"], "tessera_comm_bytes_total")) / len(prompts)
        weights = max(series(ready["http"], "tessera_worker_weight_bytes"))
    return Run(pictures, statistics.median(seconds), sent, weights)


def psnr(picture: Image.Image, reference: Image.Image) -> float:
    error = np.mean((np.asarray(picture, float) - np.asarray(reference, float)) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


def strip(pictures: dict[str, Image.Image], side: int = 192) -> Image.Image:
    sheet = Image.new("RGB", (side * len(pictures), side + 18), "white")
    for index, (name, picture) in enumerate(pictures.items()):
        sheet.paste(picture.resize((side, side)), (index * side, 0))
        label = name.replace("--parallel ", "").replace("--patch-mode ", "")
        ImageDraw.Draw(sheet).text((index * side + 4, side + 3), label, fill="black")
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=LAYOUTS)
    parser.add_argument("--server", default="", help="flags for every server, such as --model")
    parser.add_argument("--request", default="", help="flags for every request, such as --size")
    parser.add_argument("--prompts", type=int, default=len(PROMPTS), help="how many")
    parser.add_argument("--strip", type=Path, help="save each layout's first picture side by side")
    args = parser.parse_args()

    prompts = PROMPTS[: args.prompts]
    print("| Flags | Mean PSNR, dB | Median s | MB sent a picture | Most weight MB on a rank |")
    print("| --- | --- | --- | --- | --- |")
    runs: dict[str, Run] = {}
    for layout in ["", *args.layouts]:
        result = runs[layout] = run(f"{args.server} {layout}", args.request, prompts)
        quality = statistics.mean(map(psnr, result.pictures, runs[""].pictures))
        print(
            f"| {f'`{layout}`' if layout else 'One device'} | {quality:.1f} | {result.seconds:.2f} "
            f"| {result.sent_bytes / 1e6:.1f} | {result.weight_bytes / 1e6:.1f} |",
            flush=True,
        )
    if args.strip:
        strip({name or "one device": r.pictures[0] for name, r in runs.items()}).save(args.strip)


if __name__ == "__main__":
    main()
