"""A test that lacks something fails, but for the few cases in which needs.py lets it skip."""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
TEST = """\
import unittest
import needs
{top}
class Case(unittest.TestCase):
    def test(self):
        {body}
unittest.main()
"""
# With the tests' own LibTorch or the user's, on a developer's machine or in CI.
PLACES = [{}, {"OWN_LIBTORCH": "ON"}, {"CI": "true"}, {"CI": "true", "OWN_LIBTORCH": "ON"}]


class Needs(unittest.TestCase):
    def outcomes(self, top="", body="pass"):
        file = Path(self.enterContext(tempfile.TemporaryDirectory())) / "a_test.py"
        file.write_text(TEST.format(top=top, body=body))
        found = []
        for variables in PLACES:
            command = [sys.executable, "-B", HERE / "launch.py", file]
            done = subprocess.run(command, env=variables, capture_output=True, text=True)
            outcome = {0: "passes", 1: "fails", 77: "skips"}[done.returncode]
            found.append("skips" if "OK (skipped=1)" in done.stderr else outcome)
        return " ".join(found)

    def test_a_package_may_be_missing_only_beside_ones_own_libtorch_outside_ci(self):
        expected = "fails skips fails fails"
        self.assertEqual(self.outcomes(top="import no_such_package"), expected)
        self.assertEqual(self.outcomes(top="needs.packages('no_such_package')"), expected)
        self.assertEqual(self.outcomes(body="needs.packages('json', 'no_such_package')"), expected)

    def test_a_program_may_be_missing_outside_ci(self):
        lacking = "needs.programs('no-such-program')"
        self.assertEqual(self.outcomes(top=lacking), "skips skips fails fails")
        self.assertEqual(self.outcomes(body=lacking), "skips skips fails fails")

    def test_what_a_machine_lacks_skips_anywhere(self):
        self.assertEqual(self.outcomes(top="needs.machine(0, 'root')"), "skips skips skips skips")

    def test_a_test_that_lacks_nothing_keeps_its_own_outcome(self):
        has_all = "needs.packages('json'); needs.programs('sh'); needs.machine(1, 'root')"
        self.assertEqual(self.outcomes(top=has_all), "passes passes passes passes")
        self.assertEqual(self.outcomes(top=has_all, body="self.fail()"), "fails fails fails fails")

    def test_no_other_file_skips(self):
        skipping = re.compile(r"[sS]kipTest|unittest\.skip|[eE]xit\((77|SKIP)|except ImportError")
        others = [file for file in HERE.parent.rglob("*.py") if file.parent != HERE]
        self.assertGreater(len(others), 30)
        self.assertEqual([file for file in others if skipping.search(file.read_text())], [])

    def test_ci_says_that_it_is_ci(self):
        self.assertIn("\nexport CI=true", (HERE.parents[1] / ".ci/run").read_text())


if __name__ == "__main__":
    unittest.main()
