"""Importing this makes the checkout's client and tools importable."""

import importlib
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PACKAGE = ROOT / "client" / "python"

sys.path += [str(ROOT / "tools" / "bench"), str(ROOT / "tests" / "support")]
if "USE_INSTALLED_CLIENT" not in os.environ:  # install_test.py sets it.
    sys.path.insert(0, str(PACKAGE))
    importlib.import_module("hatch_build").compile_proto()


def enter(test, context):
    """TestCase.enterContext, which Python 3.10 lacks."""
    test.addCleanup(context.__exit__, None, None, None)
    return context.__enter__()
