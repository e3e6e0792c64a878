"""A report that cannot be written is a failure. client_tests has those that need a server."""

import unittest

from running import run

ONE_SMALL_STEP = "--device cpu --size 32x32 --steps 1 --threads 1"


class FullDisk(unittest.TestCase):
    def test_each_report_fails(self):
        for command in [
            "tessera --version",
            "tessera plan",
            "tessera plan --gpus 4 --json",
            f"tessera bench --rank-alone --json {ONE_SMALL_STEP}",
            "tessera-server --check",
            "tessera-server --help",
            "tessera-server --print-config --max-batch 2",
            "tessera-worker --check",
            "tessera-worker --describe",
            "tessera-worker --version",
        ]:
            with self.subTest(command), open("/dev/full", "w") as full:
                done = run(*command.split(), stdout=full)
                self.assertGreater(done.returncode, 0)
                self.assertIn("cannot write standard output", done.stderr)


if __name__ == "__main__":
    unittest.main()
