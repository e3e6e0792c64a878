"""Time the built-in model on a CPU: diffusers, then Tessera with each option that changes images.

    python tools/bench/compare_speed.py [--chart docs/images/speed.svg]

Prints a Markdown table. Needs tools/setup/requirements/reference.txt and a build.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import diffusers
import torch
from compare_layouts import PROMPTS, Run, run
from local_server import psnr

MODEL = Path(__file__).resolve().parents[2] / "models" / "postcard"
STEPS = 20
GUIDANCE = 3
CACHE_FLAGS = [f"--cache-interval {interval}" for interval in (2, 3, 5)]
DTYPE_FLAGS = ["--dtype fp16", "--dtype fp8"]


def run_diffusers() -> Run:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    pipe = diffusers.StableDiffusionXLPipeline.from_pretrained(MODEL, dtype=torch.float32)
    pipe.set_progress_bar_config(disable=True)
    images, seconds = [], []
    for seed, prompt in enumerate(PROMPTS):
        generator = torch.Generator().manual_seed(seed)
        start = time.monotonic()
        made = pipe(prompt, num_inference_steps=STEPS, guidance_scale=GUIDANCE, generator=generator)
        seconds.append(time.monotonic() - start)
        images += made.images
    return Run(images, statistics.median(seconds), sent_bytes=0, weight_bytes=0)


def run_tessera(server_flags: str = "", request_flags: str = "") -> Run:
    request = f"--steps {STEPS} --guidance {GUIDANCE} {request_flags}"
    return run(f"--device cpu {server_flags}", request, PROMPTS)


def bar_chart(runs: dict[str, Run]) -> str:
    longest = max(each.seconds for each in runs.values())
    height = 28 * len(runs) + 12
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" '
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for row, (name, each) in enumerate(runs.items()):
        top, length = 28 * row + 10, round(400 * each.seconds / longest)
        colour = {0: "#999", 1: "#4b3fb5"}.get(row, "#a59ee6")
        lines += [
            f'<text x="150" y="{top + 15}" text-anchor="end">{name}</text>',
            f'<rect x="160" y="{top}" width="{length}" height="20" fill="{colour}"/>',
            f'<text x="{168 + length}" y="{top + 15}">{1e3 * each.seconds:.0f} ms</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, help="save the fp32 times as an SVG")
    args = parser.parse_args()

    runs = {"diffusers": run_diffusers(), "Tessera": run_tessera()}
    runs |= {flags: run_tessera(request_flags=flags) for flags in CACHE_FLAGS}
    if args.chart:
        args.chart.write_text(bar_chart(runs))
    runs |= {flags: run_tessera(server_flags=flags) for flags in DTYPE_FLAGS}

    print("| | An image, ms | Median PSNR against diffusers, dB | Least |")
    print("| --- | --- | --- | --- |")
    for name, each in runs.items():
        scores = list(map(psnr, each.images, runs["diffusers"].images))
        quality = f"{statistics.median(scores):.1f} | {min(scores):.1f}"
        print(f"| {name} | {1e3 * each.seconds:.0f} | {quality} |")


if __name__ == "__main__":
    main()
