"""tessera-train from the build folder, for the scripts beside this file."""

import json
import shlex
import subprocess
from typing import Any

from local_server import BIN


def command(flags: str) -> list[str]:
    return [str(BIN / "tessera-train"), "--json", *shlex.split(flags)]


def train(flags: str) -> dict[str, Any]:
    """Returns the run's summary."""
    done = subprocess.run(command(flags), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return dict(json.loads(done.stdout))
