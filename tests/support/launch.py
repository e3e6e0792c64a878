"""Runs a Python test for CTest, which must hear of a skip through the exit status.

python tests/support/launch.py FILE [ARGUMENT...]
"""

import runpy
import sys
import unittest
from pathlib import Path

import needs

SKIPPED = 77  # SKIP_RETURN_CODE in tests/CMakeLists.txt.


def run(file):
    sys.dont_write_bytecode = sys.pycache_prefix is None
    sys.path[0] = str(Path(file).resolve().parent)
    try:
        runpy.run_path(file, run_name="__main__")
    except ModuleNotFoundError as error:
        raise needs.missing_package(error.name) from error


if __name__ == "__main__":
    del sys.argv[0]
    try:
        run(sys.argv[0])
    except unittest.SkipTest as reason:
        print(f"skipped: {reason}")
        sys.exit(SKIPPED)
