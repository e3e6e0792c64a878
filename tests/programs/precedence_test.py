"""Flag over variable over file, for each flag that a program's --help lists.

Every run has --help, --print-config or a report, so none serves or calls. client_tests has the
commands of `tessera` that call a server.
"""

import itertools
import re
import tempfile
import tomllib
import unittest
from dataclasses import dataclass
from pathlib import Path

from running import run


@dataclass(frozen=True)
class Flag:
    name: str
    kind: str  # As --help has it, such as FILE. Empty for a switch.
    repeatable: bool
    excludes: tuple[str, ...]


def flags_of(*command):
    flags = []
    for name, rest in re.findall(r"^  --([\w-]+)(.*)", run(*command, "--help").stdout, re.M):
        # The description starts in column 30, so after a name of that width it has one space.
        own = re.match(r"( (?!Needs:|Excludes:)\S+)?( \.\.\.)?", rest)
        is_switch = own[1] is None or len(name) + 4 == 29
        excludes = re.search(r"Excludes:((?: --[\w-]+)+)", rest)
        rivals = tuple(excludes[1].split(" --")[1:]) if excludes else ()
        if name not in ("config", "print-config", "version"):
            flags.append(Flag(name, "" if is_switch else own[1].strip(), bool(own[2]), rivals))
    return flags


def variable_of(name):
    return "TESSERA_" + name.upper().replace("-", "_")


class EachProgram:
    """`sources` go from the highest to the lowest."""

    sources = ("flag", "variable", "file")

    @classmethod
    def setUpClass(cls):
        cls.flags = {flag.name: flag for flag in flags_of(cls.program)}
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))

    def start(self, *more, flag=(), variable=(), file=()):
        """Each source maps names to a bool, a text or a list of texts."""

        def spell(value):
            return str(value).lower() if isinstance(value, bool) else value

        def listed(value):
            return value if isinstance(value, list) else [spell(value)]

        config = self.folder / "config.toml"
        lines = [
            f"{k} = {spell(v) if isinstance(v, bool) else repr(v)}" for k, v in dict(file).items()
        ]
        config.write_text("\n".join(lines))
        arguments = [f"--{k}={each}" for k, v in dict(flag).items() for each in listed(v)]
        variables = {variable_of(k): ",".join(listed(v)) for k, v in dict(variable).items()}
        return run(self.program, "--config", config, *arguments, *more, variables=variables)

    def in_force(self, **sources):
        done = self.start("--print-config", **sources)
        self.assertEqual(done.returncode, 0, done.stderr)
        return tomllib.loads(done.stdout)

    def value(self, flag, source, on=True):
        if not flag.kind:
            return on
        text = ("name=" if flag.kind.startswith("NAME=") else "") + f"/no/{source}"
        return [text + "/1", text + "/2"] if flag.repeatable else text

    def test_the_highest_source_decides_each_flag(self):
        self.assertGreater(len(self.flags), 15)
        self.assertTrue(any(flag.repeatable for flag in self.flags.values()))
        self.assertEqual(self.flags["random-weights"].kind, "")
        for start, on in itertools.product(range(len(self.sources)), (True, False)):
            highest, *lower = self.sources[start:]
            # Of two that exclude each other, each round has one.
            flags = [f for f in self.flags.values() if all((f.name < r) == on for r in f.excludes)]
            given = {s: {f.name: self.value(f, s, not on) for f in flags} for s in lower}
            given[highest] = {f.name: self.value(f, highest, on) for f in flags}
            expected = {
                name: ",".join(value) if isinstance(value, list) else value
                for name, value in given[highest].items()
                if value is not False or name == "elastic"  # Off is not its default.
            }
            with self.subTest(highest=highest, on=on):
                self.assertEqual(self.in_force(**given), expected)

    def test_the_higher_of_two_that_exclude_each_other_stays(self):
        for flag in self.flags.values():
            for rival, (high, low) in itertools.product(
                flag.excludes, itertools.combinations(self.sources, 2)
            ):
                given = {
                    high: {flag.name: self.value(flag, high)},
                    low: {rival: self.value(self.flags[rival], low)},
                }
                with self.subTest(given):
                    self.assertEqual(list(self.in_force(**given)), [flag.name])

    def test_the_program_reads_what_is_printed(self):
        numbers = [flag for flag in self.flags.values() if flag.kind == "N"]
        for start, highest in enumerate(self.sources):
            given = {s: {f.name: self.value(f, s) for f in numbers} for s in self.sources[start:]}
            self.assertIn(f" /no/{highest}: must be", self.start("--help", **given).stderr)


class Server(EachProgram, unittest.TestCase):
    program = "tessera-server"

    def test_each_value_that_is_checked_is_the_highest_sources(self):
        checked = 0
        for flag in self.flags.values():
            given = {s: {flag.name: self.value(flag, s)} for s in self.sources}
            error = self.start("--help", **given).stderr
            self.assertNotRegex(error, "/no/(variable|file)")
            checked += "/no/flag" in error
        self.assertGreater(checked, 20)

    def test_config_is_a_flag_like_the_others(self):
        other = self.folder / "other.toml"
        other.write_text("max-batch = 2\nmax-queue = 2")
        variable = {"config": str(other)}
        self.assertEqual(
            self.in_force(variable=variable, file={"max-batch": 1}), {"max-batch": "1"}
        )
        done = run(self.program, "--print-config", variables={"TESSERA_CONFIG": str(other)})
        self.assertIn(f"max-queue = '2'  # {other}, line 2\n", done.stdout)

    def test_values_that_clash_are_refused_with_their_origins(self):
        done = self.start("--check", flag={"quantize": "none"}, variable={"dtype": "fp8"})
        self.assertIn("(--dtype is from TESSERA_DTYPE)", done.stderr)

    def test_local_devices_and_joining_workers_exclude_each_other(self):
        self.assertEqual(self.flags["devices"].excludes, ("worker-listen",))


class Worker(EachProgram, unittest.TestCase):
    program = "tessera-worker"


class Train(EachProgram, unittest.TestCase):
    program = "tessera-train"
    sources = ("flag", "file")

    def test_the_servers_variables_are_not_its_own(self):
        variable = {flag.name: self.value(flag, "variable") for flag in self.flags.values()}
        self.assertEqual(self.in_force(variable=variable), {})

    def test_a_switch_that_is_off_excludes_nothing(self):
        self.assertEqual(self.flags["synthetic"].excludes, ("data",))
        found = self.in_force(flag={"synthetic": False}, file={"data": "/a"})
        self.assertEqual(found, {"data": "/a"})


class FlagsAlone(unittest.TestCase):
    def test_the_tools_read_no_variable(self):
        for command in (["tessera", "plan"], ["tessera-worker", "--check"]):
            variables = {variable_of(flag.name): "/no/variable" for flag in flags_of(*command)}
            self.assertIn("TESSERA_MODEL", variables)
            done = run(*command, variables=variables)
            self.assertEqual(done.returncode, 0, done.stderr)


if __name__ == "__main__":
    unittest.main()
