"""Importing this makes the checkout's client and tools importable."""

import importlib
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PACKAGE = ROOT / "client" / "python"

sys.path.append(str(ROOT / "tools" / "bench"))
if "USE_INSTALLED_CLIENT" not in os.environ:  # install_test.py sets it.
    sys.path.insert(0, str(PACKAGE))
    importlib.import_module("hatch_build").compile_proto()
