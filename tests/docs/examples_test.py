"""The manual's examples, against a server of the built-in model. doc_blocks.py has the rules."""

import sys
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "bench"))
sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))

import needs
from doc_blocks import ROOT, Workspace, examples_of
from local_server import serve

# Each page, with the fewest examples to run, so that they cannot all be marked as not run.
PAGES = {"api.md": 5, "python.md": 7, "webui-api.md": 1}


class Examples(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(serve("--device cpu --threads 1"))

    def run_page(self, name, fewest):
        page = ROOT / "docs" / name
        examples = [e for e in examples_of(page.read_text()) if e.reason_not_run is None]
        with Workspace(self.server) as workspace:
            for example in examples:
                with self.subTest(f"{name}:{example.line}"):
                    workspace.run(example, page)
        self.assertGreaterEqual(len(examples), fewest)

    def test_pages(self):
        for name, fewest in PAGES.items():
            with self.subTest(name):
                self.run_page(name, fewest)

    def test_deployment(self):
        needs.programs("docker-compose", "helm", "promtool")
        self.run_page("deployment.md", 5)

    def test_only_the_next_block_is_excused(self):
        page = (
            "<!-- not run: needs a GPU -->\n```sh\na\n```\n"
            "```json\n{}\n```\n"
            "- A list:\n\n  ```python\n  b\n  ```\n"
        )
        found = [(e.line, e.language, e.code, e.reason_not_run) for e in examples_of(page)]
        self.assertEqual(found, [(3, "sh", "a\n", "needs a GPU"), (11, "python", "b\n", None)])

    def test_a_broken_example_fails(self):
        with Workspace(self.server) as workspace:
            for language, code, message in [
                ("sh", "false | cat\ntrue", "status 1"),
                ("sh", "curl http://127.0.0.1:8000/nothing", "404"),
                ("sh", "echo localhost:8000", "write the server as"),
                ("python", "assert False, 'broken'", "broken"),
            ]:
                (example,) = examples_of(f"```{language}\n{code}\n```\n")
                with self.assertRaisesRegex(AssertionError, message):
                    workspace.run(example, "page")


if __name__ == "__main__":
    needs.packages("grpc_tools", "openai")
    unittest.main()
