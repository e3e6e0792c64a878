"""Run clang-tidy on each unit whose sources, project headers or flags have not passed before.

Nearly all of clang-tidy's time goes into LibTorch's and gRPC's headers, so many sources are checked
as one translation unit: see `unit_of`. Their file-local names must therefore differ.
"""

import argparse
import hashlib
import itertools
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
APART = ("sentencepiece_module", "tessera_multipart")  # Their libraries' headers clash with others.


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


def unit_of(entry: dict[str, str]) -> str:
    """Each of client/, common/, server/ and worker's folders is one, as is each target of tests."""
    folder, target = re.findall(r"(\S*)CMakeFiles/([^/]+)\.dir/\S+\.o ", entry["command"])[0]
    parts = Path(folder).parts
    if not parts or parts[0] == "tests" or target in APART:
        return str(target)
    return "/".join(parts[: 2 if parts[0] == "worker" else 1])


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
        flags = dict.fromkeys(tuple(compiler_flags(entry["command"])) for entry in entries)
        command += [str(sources[-1]), "--", *itertools.chain(*flags)]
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

    units: dict[str, list[dict[str, str]]] = {}
    for entry in json.loads((args.build / "compile_commands.json").read_text()):
        if sources_of(entry):
            units.setdefault(unit_of(entry), []).append(entry)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(check, units.values())).count(False)
    print(f"clang-tidy: {len(units) - failed} of {len(units)} units are clean")
    return int(failed > 0 or not units)


if __name__ == "__main__":
    sys.exit(main())
