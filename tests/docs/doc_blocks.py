"""Finds the examples of a Markdown page, and runs them as a reader would in a built checkout.

An example is an `sh` or `python` block. One that cannot run in a test has the line
`<!-- not run: REASON -->` before it. A page's examples share a folder, in their order, and its
Python ones share their variables.
"""

import contextlib
import importlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
LANGUAGES = {"sh": "sh", "bash": "sh", "shell": "sh", "python": "python", "py": "python"}
BLOCK = re.compile(
    r"(?:^ *<!-- not run: (?P<reason>\S[^\n]*) -->\n)?"
    r"^ *(?P<fence>`{3,})(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Example:
    line: int  # Of the first line of code.
    language: str
    code: str
    reason_not_run: str | None


def examples_of(page):
    return [
        Example(
            page.count("\n", 0, block.start("code")) + 1,
            LANGUAGES[block["language"]],
            textwrap.dedent(block["code"]),
            block["reason"],
        )
        for block in BLOCK.finditer(page)
        if block["language"] in LANGUAGES
    ]


class Workspace(contextlib.ExitStack):
    """Within it, the current folder is a copy of the checkout, and defaults lead to `server`."""

    def __init__(self, server):
        super().__init__()
        self._addresses = {"127.0.0.1:50051": server.grpc, "127.0.0.1:8000": server.http}
        self._server = server
        self._variables = {"__name__": "__main__"}

    def __enter__(self):
        scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))
        checkout = scratch / "tessera"
        # Without ./run, which would build while other tests use the programs.
        left_out = shutil.ignore_patterns(".*", "__pycache__", "build", "build-*", "dist", "run")
        shutil.copytree(ROOT, checkout, ignore=left_out)
        (checkout / "build").symlink_to(ROOT / "build")
        (scratch / ".curlrc").write_text("fail\n")  # Else an HTTP error is a success.

        programs = [ROOT / "build" / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        packages = sysconfig.get_path("purelib", "venv", {"base": str(scratch)})
        environment = {
            "HOME": str(scratch),
            "PATH": os.pathsep.join(map(str, programs)),
            "PYTHONPATH": packages,
            "OMP_NUM_THREADS": "1",
            # pip installs into the scratch folder, and takes all else from the tests' environment.
            "PIP_PREFIX": str(scratch),
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip reads 0 as "no isolation".
            "OPENAI_BASE_URL": f"http://{self._server.http}/v1",
            "TESSERA_SERVER": self._server.grpc,
            # For a server that an example starts.
            "TESSERA_LISTEN": "127.0.0.1:0",
            "TESSERA_HTTP": "127.0.0.1:0",
        }
        self.enter_context(mock.patch.dict(os.environ, environment, clear=True))
        self.enter_context(mock.patch.object(sys, "path", [packages, *sys.path]))
        self.enter_context(contextlib.chdir(checkout))
        return self

    def run(self, example, page_name):
        """Raises if the example fails."""
        code = re.sub(
            r"127\.0\.0\.1:(50051|8000)\b", lambda found: self._addresses[found[0]], example.code
        )
        if re.search(r"(?<!\b127\.0\.0\.1):(50051|8000)\b", example.code):
            raise AssertionError("write the server as 127.0.0.1:50051 or 127.0.0.1:8000")
        if example.language == "sh":
            self._run_shell(code)
        else:
            importlib.invalidate_caches()
            exec(compile("\n" * (example.line - 1) + code, page_name, "exec"), self._variables)

    def _run_shell(self, code):
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            shell = subprocess.Popen(
                ["timeout", "240", "bash", "-e", "-u", "-o", "pipefail", "-c", code],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            # What it leaves running lasts until the page ends. Unreaped, it keeps its id till then.
            self.callback(shell.wait)
            self.callback(os.killpg, shell.pid, signal.SIGKILL)
            status = os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOWAIT).si_status
            if status:
                output.seek(0)
                raise AssertionError(f"status {status} of\n{code}\n{output.read()[-4000:]}")
