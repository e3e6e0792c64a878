"""Runs the built programs with none of the user's TESSERA_ variables."""

import os
import subprocess
from pathlib import Path

BIN = Path(__file__).resolve().parents[2] / "build" / "bin"


def run(program, *arguments, variables=None, stdout=subprocess.PIPE):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TESSERA_")}
    return subprocess.run(
        [BIN / program, *map(str, arguments)],
        env=environment | (variables or {}),
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        timeout=240,
    )
