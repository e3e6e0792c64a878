"""Measure layouts against one device: PSNR, latency, bytes sent and weight memory.

    python tools/bench/compare_layouts.py [--server "FLAGS"] [--request "FLAGS"]
        [-- "LAYOUT FLAGS"...]

Starts a server for each layout in turn, on loopback, and prints a Markdown table.
"""

import argparse
import itertools
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from local_server import psnr, serve
from PIL import Image, ImageDraw

LAYOUTS = [
    "--parallel cfg=2",
    "--parallel tensor=2",
    "--parallel cfg=2 --shard-weights",
    "--parallel pipeline=2",
    *(f"--parallel pipeline=2 --wire {wire}" for wire in ("int8", "int4")),
    "--parallel patch=4",
    *(
        f"--parallel patch=4 --patch-mode corrected_async_gn{wire}"
        for wire in ("", " --wire int8", " --wire int4", " --wire int2")
    ),
    *(
        f"--parallel patch=4 --patch-mode {mode}"
        for mode in ("sync_gn", "stale_gn", "separate_gn", "no_sync", "naive")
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
    images: list[Image.Image]
    seconds: float
    sent_bytes: float
    weight_bytes: float


def run(server_flags: str, request_flags: str, prompts: list[str]) -> Run:
    images, seconds = [], []
    with serve(server_flags) as server:
        for seed, prompt in enumerate(prompts):
            start = time.monotonic()
            images.append(server.generate(f"--prompt '{prompt}' --seed {seed} {request_flags}"))
            seconds.append(time.monotonic() - start)
        sent = sum(server.series("tessera_comm_bytes_total")) / len(prompts)
        weights = max(server.series("tessera_worker_weight_bytes"))
    return Run(images, statistics.median(seconds), sent, weights)


def strip(images: dict[str, Image.Image], side: int = 192) -> Image.Image:
    sheet = Image.new("RGB", (side * len(images), side + 18), "white")
    for index, (name, image) in enumerate(images.items()):
        sheet.paste(image.resize((side, side)), (index * side, 0))
        label = name.replace("--parallel ", "").replace("--patch-mode ", "")
        ImageDraw.Draw(sheet).text((index * side + 4, side + 3), label, fill="black")
    return sheet


def parse_arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=LAYOUTS)
    parser.add_argument("--server", default="", help="flags for every server, such as --model")
    parser.add_argument("--request", default="", help="flags for every request, such as --size")
    parser.add_argument("--prompts", type=int, default=len(PROMPTS), help="how many")
    parser.add_argument("--strip", type=Path, help="save each layout's first image side by side")
    return parser.parse_args(words)


def main() -> None:
    args = parse_arguments()
    prompts = PROMPTS[: args.prompts]
    print("| Flags | Mean PSNR, dB | Median s | MB sent an image | Most weight MB on a rank |")
    print("| --- | --- | --- | --- | --- |")
    runs: dict[str, Run] = {}
    for layout in ["", *args.layouts]:
        result = runs[layout] = run(f"{args.server} {layout}", args.request, prompts)
        quality = statistics.mean(map(psnr, result.images, runs[""].images))
        print(
            f"| {f'`{layout}`' if layout else 'One device'} | {quality:.1f} | {result.seconds:.2f} "
            f"| {result.sent_bytes / 1e6:.1f} | {result.weight_bytes / 1e6:.1f} |",
            flush=True,
        )
    if args.strip:
        strip({name or "one device": r.images[0] for name, r in runs.items()}).save(args.strip)


if __name__ == "__main__":
    main()
