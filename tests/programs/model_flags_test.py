"""How the programs read several models from their flags, with no server running."""

import contextlib
import re
import shutil
import tempfile
import tomllib
import unittest
from pathlib import Path

from running import BIN, run

POSTCARD = BIN.parents[1] / "models" / "postcard"


class ModelFlags(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(contextlib.chdir(self.folder))
        for name in ("sd", "lr=1,b=2"):
            Path(name).symlink_to(POSTCARD)

    def in_force(self, *flags: str, **variables: str) -> dict[str, object]:
        done = run("tessera-server", "--print-config", *flags, variables=variables)
        self.assertEqual(done.returncode, 0, done.stderr)
        return tomllib.loads(done.stdout)

    def test_one_source_gives_all_the_models(self) -> None:
        config = self.folder / "tessera.toml"
        config.write_text('model = ["a=sd", "lr=1,b=2", "c = org/name"]\nmodel_dir = "more"')
        from_file = [f"a={self.folder}/sd", f"{self.folder}/lr=1,b=2", "c=org/name"]
        self.assertEqual(
            self.in_force(f"--config={config}"),
            {"model": from_file, "model-dir": f"{self.folder}/more"},
        )
        for flags, variable, models in (
            ([], "a=sd, b=org/name", ["a=sd", "b=org/name"]),
            ([], "lr=1,b=2", "lr=1,b=2"),
            (["--model", "x,y"], "a=sd,b=sd", "x,y"),
            (["--model=x", "--model", "y"], "sd", ["x", "y"]),
        ):
            found = self.in_force(f"--config={config}", *flags, TESSERA_MODEL=variable)
            self.assertEqual(found["model"], models)

    def test_what_cannot_be_served_is_refused_at_start(self) -> None:
        joining = ["tessera-worker", "--coordinator=127.0.0.1:1", "--worker-token-file=none"]
        for flags, message in (
            ("--model sd --model ./sd/", "another model is called sd too"),
            ("--model a=sd --model a=lr=1,b=2", "another model is called a too"),
            ("--model sd --model b=none", "--model b=none: none: there is no such model"),
            ("--model sd --model none", "--model: none: there is no such model"),
            ("--model a=", "must be MODEL or NAME=MODEL"),
            ("--model-dir none", "--model-dir none: No such file"),
            ("--model-dir sd", "give it as --model"),
        ):
            for command in (["tessera-server", "--check"], joining):
                with self.subTest(flags, program=command[0]):
                    done = run(*command, *flags.split())
                    self.assertIn(message, done.stderr)
                    self.assertEqual(done.returncode, 2)

    def test_programs_of_one_model_refuse_several(self) -> None:
        for command in ("tessera plan", "tessera bench --self-test"):
            done = run(*command.split(), "--model=a=sd", "--model=b=sd")
            self.assertIn("only a server takes several models", done.stderr)
            self.assertGreater(done.returncode, 0)

    def test_check_reports_each_model_and_goes_on_after_a_damaged_one(self) -> None:
        shutil.copytree(POSTCARD, "more/new/lr=2")
        Path("more/damaged.safetensors").write_text("<html>")
        Path("more/again").symlink_to(POSTCARD)
        done = run("tessera-server", "--check", "--model=lr=1,b=2", "--model-dir=more")
        self.assertEqual(re.findall(r"^model +(\S+), a ", done.stdout, re.M), ["lr=1,b=2", "lr=2"])
        self.assertIn("more/damaged.safetensors", done.stderr)
        self.assertEqual(done.returncode, 1)


if __name__ == "__main__":
    unittest.main()
