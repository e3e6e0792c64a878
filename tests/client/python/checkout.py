"""Importing this makes the checkout's client and tools importable."""

import importlib.util
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PACKAGE = ROOT / "client" / "python"

sys.path.append(str(ROOT / "tools" / "bench"))
if "USE_INSTALLED_CLIENT" not in os.environ:  # install_test.py sets it.
    if importlib.util.find_spec("grpc_tools") is None:
        sys.exit(77)
    sys.path.insert(0, str(PACKAGE))
    importlib.import_module("hatch_build").compile_proto()
