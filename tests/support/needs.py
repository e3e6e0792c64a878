"""Decides whether a Python test that lacks something fails or is skipped. No other file skips.

Call these in a test, or before `unittest.main()` for all of the tests in a file. A package that
a module imports at its top needs no call: launch.py applies the same rule to it.
"""

import importlib.util
import os
import shutil
import unittest


def _in_ci():
    return bool(os.environ.get("CI"))


def missing_package(name):
    """What to raise. `./run test` installs every package, but not beside one's own LibTorch."""
    message = f"needs {name}: see tools/setup/requirements"
    may_skip = os.environ.get("OWN_LIBTORCH") == "ON" and not _in_ci()
    return unittest.SkipTest(message) if may_skip else AssertionError(message)


def packages(*names):
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise missing_package(name)


def programs(*names):
    """Those that `./run test` installs only where it has the means, which CI must have."""
    if missing := [name for name in names if not shutil.which(name)]:
        message = f"needs {', '.join(missing)}: see tools/setup/setup.sh"
        raise AssertionError(message) if _in_ci() else unittest.SkipTest(message)


def machine(has_it, what):
    """For what no installing gives, such as root. Skips in CI too."""
    if not has_it:
        raise unittest.SkipTest(f"needs {what}")
