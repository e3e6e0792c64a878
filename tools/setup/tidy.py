"""Run clang-tidy on each target whose sources, project headers or flags have not passed before.

Nearly all of clang-tidy's time goes into LibTorch's and gRPC's headers, so a target's sources are
checked as one translation unit. Their file-local names must therefore differ.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("client", "common", "include", "server", "tests", "worker")


def compiler_flags(command: str) -> list[str]:
    """GCC's flags for one file, less the output and the precompiled header, which is GCC's own."""
    flags = []
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c", "-include"):
            next(words)
        elif word not in ("-Winvalid-pch", "-Wno-subobject-linkage"):
            flags.append(word)
    return flags


def sources_of(entry: dict[str, str]) -> list[Path]:
    """This project's among the files of one compilation, which in a unity build has several."""
    file = Path(entry["file"])
    files = [file]
    if file.parent.name == "Unity":
        files = [Path(name) for name in re.findall(r'#include "(.+)"', file.read_text())]
    return [f for f in files if any(f.is_relative_to(ROOT / folder) for folder in FOLDERS)]


def project_files(sources: list[Path]) -> list[Path]:
    """The sources and every file of this project that they include, however indirectly."""
    files = sources.copy()
    for file in files:
        for name in re.findall(r'^(?:#include|import) "(.+)"', file.read_text(), re.MULTILINE):
            proto = ROOT / "proto" / re.sub(r"(\.grpc)?\.pb\.h$", ".proto", name)
            places = (ROOT / name, ROOT / "include" / name, proto)
            files += [f for f in places if f.is_file() and f not in files]
    return files


def fingerprint(sources: list[Path], command: list[str]) -> str:
    texts = [file.read_text() for file in [ROOT / ".clang-tidy", *project_files(sources)]]
    # The same in any checkout.
    words = [word.replace(str(ROOT), "") for word in command]
    return hashlib.sha256(json.dumps([words, texts]).encode()).hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy")
    parser.add_argument("build", type=Path)
    parser.add_argument("passed", type=Path, help="the folder that remembers what has passed")
    parser.add_argument("--all", action="store_true", help="check what has passed before, too")
    args = parser.parse_args()
    args.passed.mkdir(parents=True, exist_ok=True)

    def check(entries: list[dict[str, str]]) -> bool:
        sources = [source for entry in entries for source in sources_of(entry)]
        command = [args.clang_tidy, "--quiet", f"--header-filter=/({'|'.join(FOLDERS)})/"]
        command += [str(sources[-1]), "--", *compiler_flags(entries[0]["command"])]
        command += [f"--include={source}" for source in sources[:-1]]
        stamp = args.passed / fingerprint(sources, command)
        if stamp.exists() and not args.all:
            return True
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 0:
            stamp.touch()
        else:
            print(done.stdout or done.stderr, flush=True)
        return done.returncode == 0

    targets: dict[str, list[dict[str, str]]] = {}
    for entry in json.loads((args.build / "compile_commands.json").read_text()):
        if sources_of(entry):
            target = re.findall(r"CMakeFiles/([^/]+)\.dir/\S+\.o ", entry["command"])[0]
            targets.setdefault(target, []).append(entry)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(check, targets.values())).count(False)
    print(f"clang-tidy: {len(targets) - failed} of {len(targets)} targets are clean")
    return int(failed > 0 or not targets)


if __name__ == "__main__":
    sys.exit(main())
