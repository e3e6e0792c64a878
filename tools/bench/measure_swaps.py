"""Time swaps between two fine-tunes of one model, from host memory to the device.

    python tools/bench/measure_swaps.py MODEL [OTHER] [--server "FLAGS"] [--swaps N] [--bin DIR]

Without OTHER, both are MODEL with --random-weights, so its configuration and tokenizers suffice.
Requests of one step go to the two in turn, and the times are those of tessera_model_swap_seconds.
"""

import argparse
import shlex
import statistics
import subprocess
from pathlib import Path

from local_server import BIN, Server, serve


def request(server: Server, programs: Path, model: str) -> None:
    command = [str(programs / "tessera"), "generate", "--server", server.grpc, "--model", model]
    command += ["--prompt", "hills", "--steps", "1", "--overwrite"]
    command += ["--out", str(server.scratch / "out.png")]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)


def swapping(server: Server) -> tuple[float, float]:
    """The swaps so far, and their seconds."""
    name = "tessera_model_swap_seconds"
    return sum(server.series(f"{name}_count")), sum(server.series(f"{name}_sum"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("other", nargs="?")
    parser.add_argument("--server", default="", help="more flags for tessera-server")
    parser.add_argument("--swaps", type=int, default=10)
    parser.add_argument("--bin", type=Path, default=BIN, help="the folder of the programs")
    args = parser.parse_args()

    flags = ["--model", f"a={args.model}", "--model", f"b={args.other or args.model}"]
    if not args.other:
        flags.append("--random-weights")
    times = []
    with serve(f"{shlex.join(flags)} {args.server}", programs=args.bin) as server:
        for model in "ab":  # The second is read, and takes its memory on the device.
            request(server, args.bin, model)
        for turn in range(args.swaps):
            count, seconds = swapping(server)
            request(server, args.bin, "ab"[turn % 2])
            new_count, new_seconds = swapping(server)
            if new_count > count:
                times.append((new_seconds - seconds) / (new_count - count))
    if not times:
        raise SystemExit("no swap: both models stay on the device; lower --weight-memory")
    print(f"{len(times)} swaps: median {statistics.median(times):.4f} s, most {max(times):.4f} s")


if __name__ == "__main__":
    main()
