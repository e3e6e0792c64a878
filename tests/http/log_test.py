"""A server whose log nobody reads."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from frontends import QUICK, eventually
from local_server import BIN

# Each such request logs 30 KB.
WORDY = QUICK | {"prompt": "a" * 30_000}


class UnreadLog(unittest.TestCase):
    def setUp(self):
        ready = Path(self.enterContext(tempfile.TemporaryDirectory())) / "ready.json"
        flags = "--device cpu --threads 1 --listen 127.0.0.1:0 --http 127.0.0.1:0 --log-prompts"
        command = [BIN / "tessera-server", *flags.split(), "--ready-file", ready]
        self.server = self.enterContext(subprocess.Popen(command, stderr=subprocess.PIPE))
        self.addCleanup(self.server.kill)
        eventually(ready.exists)
        self.ready = json.loads(ready.read_text())

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection(self.ready["http"], timeout=60))

    def fetch(self, path, body=None):
        with self.connect() as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body))
            return connection.getresponse().read().decode()

    def dropped(self):
        found = re.search(r"^tessera_log_lines_dropped_total (\S+)", self.fetch("/metrics"), re.M)
        return float(found[1])

    def overflow(self):
        for _ in range(100):
            with self.connect() as connection:
                connection.request("POST", "/api/generate", json.dumps(WORDY | {"steps": 1000}))
                self.assertIn(b"progress", connection.getresponse().readline())
        eventually(lambda: self.dropped() > 0)

    def test_serving_restarting_and_stopping_go_on(self):
        self.overflow()
        # As a library in the worker would.
        worker = self.ready["worker_pids"][0]
        subprocess.run(f"yes | head -c 200000 >/proc/{worker}/fd/2", shell=True, timeout=60)
        os.kill(worker, signal.SIGKILL)
        self.assertIn('"summary"', self.fetch("/api/generate", QUICK))
        self.server.send_signal(signal.SIGINT)
        self.assertEqual(self.server.wait(60), 0)

    def test_whole_lines_and_a_count_come_once_it_is_read(self):
        self.overflow()
        for line in self.server.stderr:
            self.assertRegex(line, rb"^\d\d:\d\d:\d\d\.\d{3} ")
            if b"log lines were dropped" in line:
                break
        self.assertRegex(line, rb"warning: [1-9]\d* log lines were dropped")

    def test_a_closed_log_is_counted(self):
        self.server.stderr.close()
        self.assertIn('"summary"', self.fetch("/api/generate", QUICK))
        eventually(lambda: self.dropped() > 0)


if __name__ == "__main__":
    unittest.main()
