"""Put a server through the trials of docs/operations.md, and print what was measured.

    python tools/bench/trials.py [TRIAL...]

The exit status is 1 if a trial misses its target.
"""

import argparse
import contextlib
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from local_server import Server, psnr, serve

SAME_IMAGE_DB = 65


def mixed_request(draw: random.Random) -> str:
    return (
        f"--prompt '{draw.choice(['red hills', 'blue sea at night', 'white dunes'])}'"
        f" --seed {draw.randrange(10**6)} --steps {draw.choice([1, 4, 9, 20, 40])}"
        f" --size {draw.choice(['64x64', '128x128', '136x104', '256x192'])}"
        f" --guidance {draw.choice([0, 3, 7.5])}"
        f" --priority {draw.choice(['low', 'normal', 'normal', 'high'])}"
    )


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("the server has stopped making progress")
        time.sleep(0.02)


@contextlib.contextmanager
def in_background(server: Server, words: str) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(server.command(words), stdout=quiet, stderr=quiet) as client:
        try:
            yield
        finally:
            client.kill()


def faults() -> bool:
    draw = random.Random(1)
    requests = [mixed_request(draw) for _ in range(500)]
    with serve("--max-batch 1") as server:
        expected = [server.generate(request) for request in requests]

    flags = "--parallel replica=2,cfg=2 --worker-timeout 3"
    with serve(flags) as server, ThreadPoolExecutor(8) as clients:
        # With no second try, so that it is the server that has kept each request.
        replies = [clients.submit(server.generate, f"{r} --retry-for 0") for r in requests]
        seen: set[int] = set()
        struck = {signal.SIGKILL: 0, signal.SIGSTOP: 0}
        for after in sorted(draw.sample(range(480), 25)):
            wait_until(lambda: sum(r.done() for r in replies) >= after)  # noqa: B023
            time.sleep(draw.random())
            wait_until(server.workers)
            workers = server.workers()
            seen.update(workers)
            fault = draw.choice(list(struck))
            with contextlib.suppress(ProcessLookupError):
                os.kill(draw.choice(workers), fault)
                struck[fault] += 1
        lost = sum(reply.exception() is not None for reply in replies)
        scores = [
            psnr(reply.result(), image)
            for reply, image in zip(replies, expected, strict=True)
            if reply.exception() is None
        ]
        restarts = server.series("tessera_group_restarts_total")[0]
        seen.update(server.workers())
    wrong = sum(score < SAME_IMAGE_DB for score in scores)
    left = sum(Path(f"/proc/{pid}").exists() for pid in seen)
    print(
        f"{len(requests)} requests, {struck[signal.SIGKILL]} kills, {struck[signal.SIGSTOP]} "
        f"freezes, {restarts:.0f} restarts: {lost} lost, {wrong} wrong (the least PSNR is "
        f"{min(scores):.1f} dB), {left} processes left"
    )
    return lost == wrong == left == 0


def overtaking() -> bool:
    def latency(server: Server) -> float:
        report = server.bench("--steps 4 --requests 1 --warmup 0")
        return float(report["milliseconds"]["end_to_end"]["p50"])

    def behind_long_one(server: Server) -> float:
        wait_until(lambda: not server.series("tessera_running_images")[0])
        with in_background(server, "bench --steps 200 --requests 1 --warmup 0"):
            wait_until(lambda: server.series("tessera_running_images")[0])
            time.sleep(0.3)
            return latency(server)

    ratios = []
    for flags in ("--max-batch 4", "--max-batch 1"):
        with serve(flags) as server:
            alone = statistics.median(latency(server) for _ in range(11))
            behind = statistics.median(behind_long_one(server) for _ in range(11))
        ratios.append(behind / alone)
        print(f"{flags}: {alone:.0f} ms alone, {behind:.0f} ms behind, {ratios[-1]:.2f} times")
    return max(ratios) <= 3


def batching() -> bool:
    rates = []
    for batch in (1, 4, 8):
        with serve(f"--max-batch {batch}") as server:
            report = server.bench("--size 64x64 --clients 8 --requests 160")
        rates.append(report["images_per_second"])
        print(f"--max-batch {batch}: {rates[-1]:.1f} a second, {rates[-1] / rates[0]:.2f} times")
    return bool(min(rates[1:]) >= 1.5 * rates[0])


def soak() -> bool:
    def load(server: Server, requests: int) -> None:
        kinds = ["--size 64x64 --steps 4", "--size 96x64 --steps 2 --guidance 1"]
        flags = [f"{kind} --clients 4 --warmup 0 --requests {requests // 2}" for kind in kinds]
        with ThreadPoolExecutor() as pool:
            list(pool.map(server.bench, flags))

    def resident_megabytes(pid: int) -> float:
        return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1e3

    with serve("--parallel cfg=2") as server:
        processes = {"coordinator": server.pid}
        processes |= {f"worker {rank}": pid for rank, pid in enumerate(server.workers())}
        load(server, 1000)
        before = {name: resident_megabytes(pid) for name, pid in processes.items()}
        load(server, 5000)
        growth = {name: resident_megabytes(processes[name]) / mb - 1 for name, mb in before.items()}
    for name, megabytes in before.items():
        print(f"{name}: {megabytes:.1f} MB after warm-up, then {growth[name]:+.1%}")
    return max(growth.values()) < 0.05


def crowd() -> bool:
    crowding = "bench --steps 1000 --clients 1004 --requests 1004 --warmup 0"
    with serve("") as server, in_background(server, crowding):
        wait_until(lambda: server.series("tessera_queued_images")[0] >= 1000)
        http = []
        for _ in range(200):
            start = time.monotonic()
            server.get("/readyz")
            http.append(1e3 * (time.monotonic() - start))
            time.sleep(0.05)
        report = server.bench("--priority high --steps 50 --requests 5")
        waiting = server.series("tessera_queued_images")[0]
    grpc = report["milliseconds"]["health"]
    print(
        f"{waiting:.0f} waiting: gRPC health {grpc['p50']:.1f} ms (slowest {grpc['max']:.1f}), "
        f"/readyz {statistics.median(http):.1f} ms (slowest {max(http):.1f})"
    )
    return bool(waiting >= 1000 and max(grpc["max"], *http) < 100)


def main() -> int:
    trials = {trial.__name__: trial for trial in (faults, overtaking, batching, soak, crowd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"of {', '.join(trials)}; default: all")
    names = parser.parse_args().trials or trials
    if unknown := set(names) - set(trials):
        parser.error(f"there is no trial {unknown.pop()}")
    missed = False
    for name in names:
        print(f"== {name}", flush=True)
        if not trials[name]():
            print("missed its target")
            missed = True
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
