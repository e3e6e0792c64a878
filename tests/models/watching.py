"""Follows a live server by its metrics, and holds its workers still."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

SAME_IMAGE_DB = 65
OTHER_IMAGE_DB = 45
PATIENCE = 120  # Seconds, for what should take no time.


def total(server, name, **labels):
    """The sum of a metric's series that have those labels."""
    wanted = "".join(rf'(?=\S*[{{,]{key}="{value}")' for key, value in labels.items())
    return sum(server.series(rf"{name}(?=[{{ ]){wanted}"))


def open_images(server):
    """Those that wait or run, at one moment."""
    return sum(server.series("tessera_(?:queued|running)_images"))


def eventually(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"never happened: {what}")
        time.sleep(0.01)


@contextlib.contextmanager
def held_still(workers):
    """Requests reach the scheduler meanwhile, and no running one gets further."""
    for pid in workers:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGCONT)


def resident_bytes(pid):
    """Of a process, without the files that it has mapped."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1])
