"""Compare --elastic with every fixed layout, in a simulation.

    python tools/bench/simulate_load.py [--chart FILE.svg] [--all] [--seed N] -- FLAGS

FLAGS are those of `tessera plan`. The server's own scheduler runs on a fake clock, and each step
takes what the planner projects. No model runs. It needs the program simulate_scheduler, which
`./run test` builds.
"""

import argparse
import itertools
import json
import random
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from local_server import BIN

# Assumed. The first is for encoding a prompt, which a job that moves pays again.
ADMISSION_SECONDS = 0.02
MESSAGE_SECONDS = 0.0005

STEADY_REQUESTS = 400
BURST_REQUESTS = 2000
BURST_SECONDS = 1
# Loads are shares of what the layout with the most throughput can take.
LIGHT_LOAD = 0.05
CHARTED_LOADS = [0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]
BURSTS = {6: 0.2, 12: 0.2, 24: 0.4}  # The load, by the size of the largest.


@dataclass
class Figures:
    light_median_seconds: float
    images_per_second: float
    burst_p95_seconds: dict[int, float]  # By the largest burst.


def steady_arrivals(rate: float, seed: int) -> list[float]:
    draws = random.Random(seed)
    return list(itertools.accumulate(draws.expovariate(rate) for _ in range(STEADY_REQUESTS)))


def burst_arrivals(rate: float, largest: int, seed: int) -> list[float]:
    draws = random.Random(seed)
    arrivals: list[float] = []
    start = 0.0
    while len(arrivals) < BURST_REQUESTS:
        start += draws.expovariate(rate / ((1 + largest) / 2))
        count = draws.randint(1, largest)
        arrivals += [start + draws.uniform(0, BURST_SECONDS) for _ in range(count)]
    return sorted(arrivals)


class Simulation:
    def __init__(self, plan_flags: list[str], seed: int) -> None:
        self.seed = seed
        printed = subprocess.check_output([BIN / "tessera", "plan", *plan_flags, "--json"])
        self.plan = json.loads(printed)
        self.layouts: dict[str, Any] = {
            layout["flags"].replace(" --patch-mode full_sync", ""): layout
            for layout in self.plan.pop("layouts")
            if layout["fits"]
        }
        self.capacity = max(each["projected_images_per_second"] for each in self.layouts.values())

    def worth_choosing(self) -> list[str]:
        return [flags for flags, layout in self.layouts.items() if layout["worth_choosing"]]

    def latencies(self, flags: str, arrivals: list[float]) -> list[float]:
        layout = self.layouts[flags]
        given = self.plan | {
            "layout": layout,
            "gpus": layout["replicas"] * len(layout["weight_bytes"]),
            "admission_seconds": ADMISSION_SECONDS,
            "message_seconds": MESSAGE_SECONDS,
            "arrivals": arrivals,
        }
        ends = subprocess.check_output(BIN / "simulate_scheduler", input=json.dumps(given).encode())
        return [end - start for start, end in zip(arrivals, json.loads(ends), strict=True)]

    def median_seconds(self, flags: str, load: float) -> float:
        arrivals = steady_arrivals(load * self.capacity, self.seed)
        return statistics.median(self.latencies(flags, arrivals))

    def burst_p95_seconds(self, flags: str, largest: int) -> float:
        arrivals = burst_arrivals(BURSTS[largest] * self.capacity, largest, self.seed)
        return statistics.quantiles(self.latencies(flags, arrivals), n=20)[-1]

    def figures(self, flags: str) -> Figures:
        # Ten full batches for each of 8 GPUs, so that no fixed layout ends with idle ones.
        backlog = [0.0] * 320
        return Figures(
            self.median_seconds(flags, LIGHT_LOAD),
            len(backlog) / max(self.latencies(flags, backlog)),
            {largest: self.burst_p95_seconds(flags, largest) for largest in BURSTS},
        )


def row_of(flags: str, figures: Figures) -> str:
    cells = [figures.light_median_seconds, figures.images_per_second]
    cells += figures.burst_p95_seconds.values()
    return f"| `{flags}` | " + " | ".join(f"{cell:.2f}" for cell in cells) + " |"


def chart(simulation: Simulation) -> str:
    """Median latency over load. A line leaves the top where its layout cannot keep up."""
    shown = simulation.worth_choosing()
    left, top, width, height, most_seconds = 60, 40, 560, 260, 5
    most_rate = CHARTED_LOADS[-1] * simulation.capacity

    def x(rate: float) -> str:
        return f"{left + width * rate / most_rate:.0f}"

    def y(seconds: float) -> str:
        return f"{top + height * (1 - min(seconds, 100) / most_seconds):.0f}"

    def text(at_x: object, at_y: object, words: object, anchor: str = "middle") -> str:
        return f'<text x="{at_x}" y="{at_y}" text-anchor="{anchor}">{words}</text>'

    bottom = top + height
    end = bottom + 60 + 20 * len(shown)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{end}"'
        ' font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<clipPath id="plot"><rect y="{top}" width="640" height="{height}"/></clipPath>',
        text(left, 22, "Simulation: median seconds to an image", "start"),
        text(left + width // 2, bottom + 40, "Requests a second, arriving at random"),
    ]
    for seconds in range(most_seconds + 1):
        parts.append(f'<path d="M{left} {y(seconds)}h{width}" stroke="#ddd"/>')
        parts.append(text(left - 10, int(y(seconds)) + 5, seconds, "end"))
    parts += [text(x(rate), bottom + 20, rate) for rate in range(int(most_rate) + 1)]
    colours = itertools.cycle(["#d55e00", "#009e73", "#e69f00", "#777"])
    for row, flags in enumerate(shown):
        is_elastic = simulation.layouts[flags]["elastic"]
        colour, thickness = ("#4b3fb5", 4) if is_elastic else (next(colours), 2)
        stroke = f'stroke="{colour}" stroke-width="{thickness}"'
        points = " ".join(
            f"{x(load * simulation.capacity)},{y(simulation.median_seconds(flags, load))}"
            for load in CHARTED_LOADS
        )
        parts.append(f'<polyline points="{points}" fill="none" {stroke} clip-path="url(#plot)"/>')
        parts.append(f'<path d="M{left} {bottom + 60 + 20 * row}h30" {stroke}/>')
        parts.append(text(left + 40, bottom + 65 + 20 * row, flags, "start"))
    return "\n".join([*parts, "</svg>\n"])


def parse_arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chart", type=Path, help="where to write an SVG")
    parser.add_argument("--seed", type=int, default=0, help="of the arrivals")
    parser.add_argument("--all", action="store_true", help="also the layouts not worth choosing")
    parser.add_argument("plan_flags", nargs="+", help="for tessera plan, after --")
    return parser.parse_args(words)


def main() -> None:
    arguments = parse_arguments()
    simulation = Simulation(arguments.plan_flags, arguments.seed)
    headings = ["Flags", "Light load: median, s", "Saturated: images a second"]
    headings += [f"Bursts of up to {largest}: p95, s" for largest in BURSTS]
    print("|", " | ".join(headings), "|")
    print("|" + " --- |" * len(headings))
    for flags in simulation.layouts if arguments.all else simulation.worth_choosing():
        print(row_of(flags, simulation.figures(flags)), flush=True)
    if arguments.chart:
        arguments.chart.write_text(chart(simulation))


if __name__ == "__main__":
    main()
