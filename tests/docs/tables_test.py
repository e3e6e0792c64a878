"""The figures in the docs' tables that a command gives the same on any machine.

Such a table follows the line `<!-- checked: NAME -->`. Its command is the last `sh` block before
it, and each row's first cell has the flags that the row adds. Times are left out, and so are peaks
and PSNRs that were measured, which vary with the threads and the processor.
"""

import contextlib
import json
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from dataclasses import dataclass
from pathlib import Path

from doc_blocks import ROOT, examples_of

sys.path.append(str(ROOT / "tools" / "bench"))

import compare_layouts
import compare_training
from local_server import BIN

TABLE = re.compile(r"^<!-- checked: (\S+) -->\n\n?((?:\|.*\n)+)", re.MULTILINE)


@dataclass
class Table:
    commands: list[list[str]]  # The words of each line of the block.
    rows: dict[str, dict[str, str]]  # By their flags: the cells by their headings.


def rows_of(text):
    headings, _, *lines = ([c.strip() for c in row.split("|")[1:-1]] for row in text.splitlines())
    rows, base = {}, ""
    for cells in lines:
        flags = " ".join(re.findall(r"`([^`]*)`", cells[0]))
        if cells[0].startswith("The same with"):
            flags = f"{base} {flags}"
        else:
            base = flags
        if not cells[0].startswith("diffusers"):
            rows[flags] = dict(zip(headings, cells, strict=True))
    return rows


def tables_of(page):
    tables = {}
    for found in TABLE.finditer(page):
        block = examples_of(page[: found.start()])[-1].code.replace("\\\n", "")
        commands = [shlex.split(line, comments=True) for line in block.splitlines()]
        tables[found[1]] = Table(commands, rows_of(found[2]))
    return tables


PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
TABLES = {name: table for page in PAGES for name, table in tables_of(page.read_text()).items()}


class Tables(unittest.TestCase):
    def expect(self, row, figures):
        """`figures` are by a part of their heading, and are rounded as their cells are."""
        for part, figure in figures.items():
            (cell,) = (cell for heading, cell in row.items() if part in heading)
            decimals = len(cell.partition(".")[2])
            self.assertEqual(cell, f"{figure:,.{decimals}f}", part)

    def test_each_marked_table_has_its_test(self):
        self.assertEqual(set(TABLES), {"planner", "layouts", "training_unet", "training_text"})
        self.assertGreater(min(len(table.rows) for table in TABLES.values()), 5)

    def test_planner(self):
        (_, script, *folder), (program, *words) = TABLES["planner"].commands
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        subprocess.run([sys.executable, "-B", ROOT / script, *folder], check=True)
        words.remove("FLAGS")
        for flags, row in TABLES["planner"].rows.items():
            with self.subTest(flags):
                layout = f"--parallel {flags}".split() if flags else []
                printed = subprocess.check_output([BIN / program, *words, *layout, "--json"])
                (plan,) = json.loads(printed)["layouts"]
                figures = {
                    "Weights": max(plan["weight_bytes"]) / 1e9,
                    "MB sent": plan["step_bytes"] / 1e6,
                    "Peak": plan["projected_peak_bytes"] / 1e9,
                    "Step ms": plan["projected_step_seconds"] * 1e3,
                }
                self.expect(row, figures)

    def arguments(self, table, tool):
        ((_, script, *words),) = table.commands
        self.assertEqual(ROOT / script, Path(tool.__file__))
        return tool.parse_arguments(words)

    def test_layouts(self):
        table = TABLES["layouts"]
        given = self.arguments(table, compare_layouts)
        self.assertEqual(list(table.rows), ["", *given.layouts])
        for flags, row in table.rows.items():
            with self.subTest(flags):
                # Each prompt costs the same bytes.
                run = compare_layouts.run(f"{given.server} {flags}", given.request, ["hills"])
                self.expect(row, {"sent": run.sent_bytes / 1e6, "weight": run.weight_bytes / 1e6})

    def check_training(self, table):
        given = self.arguments(table, compare_training)
        self.assertEqual(list(table.rows), compare_training.options(given))
        steps = compare_training.UNTIMED_STEPS + 1
        shared = f"{compare_training.shared_flags(given)} --steps {steps}"
        for flags, row in table.rows.items():
            with self.subTest(flags):
                step = compare_training.measure(f"{shared} {flags}")
                self.expect(row, {"GFLOP": step.flops / 1e9, "Saved": step.saved_bytes / 1e6})

    def test_training_a_unet(self):
        self.check_training(TABLES["training_unet"])

    def test_training_gpt2(self):
        self.check_training(TABLES["training_text"])


if __name__ == "__main__":
    unittest.main()
