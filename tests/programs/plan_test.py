"""What `tessera plan` recommends, and the layout that a server takes when it is given none."""

import json
import sys
import unittest
from pathlib import Path
from typing import Any

from running import run

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "bench"))

from local_server import serve

POSTCARD = Path(__file__).resolve().parents[2] / "models" / "postcard"
# So slow that the built-in model is worth splitting.
FOUR_SLOW_GPUS = "--gpus 4 --tflops 0.1 --link 1"


def plan(flags: str) -> dict[str, Any]:
    done = run("tessera", "plan", "--json", *flags.split())
    assert done.returncode == 0, done.stderr
    return dict(json.loads(done.stdout))


def figures_of(layout: dict[str, Any]) -> tuple[float, float]:
    return layout["projected_seconds"], layout["projected_images_per_second"]


class Plan(unittest.TestCase):
    report: dict[str, Any]

    @classmethod
    def setUpClass(cls) -> None:
        cls.report = plan(FOUR_SLOW_GPUS)

    def test_elastic_leads_with_the_best_of_both(self) -> None:
        elastic, *fixed = self.report["layouts"]
        self.assertEqual(elastic["flags"], "--parallel cfg=2,patch=2 --elastic")
        seconds, rates = zip(*map(figures_of, fixed), strict=True)
        self.assertEqual(figures_of(elastic), (min(seconds), max(rates)))

    def test_the_table_has_the_fixed_layouts_that_no_other_beats(self) -> None:
        elastic, *fixed = self.report["layouts"]
        worth = [layout for layout in fixed if layout["worth_choosing"]]
        self.assertTrue(1 < len(worth) < len(fixed))
        for layout in fixed:
            seconds, rate = figures_of(layout)
            rivals = [figures_of(other) for other in worth if other is not layout]
            is_beaten = any(s <= seconds and 1.01 * r >= rate for s, r in rivals)
            self.assertEqual(layout["worth_choosing"], not is_beaten, layout["flags"])
        for flag, shown in [([], worth), (["--all"], worth + [f for f in fixed if f not in worth])]:
            table = run("tessera", "plan", *FOUR_SLOW_GPUS.split(), *flag).stdout.splitlines()
            rows = [row[row.index("--") :] for row in table if "  --parallel" in row]
            self.assertEqual(rows, [layout["flags"] for layout in [elastic, *shown]])

    def test_a_teams_line_gives_the_plans_of_its_fixed_layout(self) -> None:
        elastic, *fixed = self.report["layouts"]
        by_mesh = {f["flags"].split()[1]: f for f in fixed if "--shard-weights" not in f["flags"]}
        meshes = ["replica=4", "replica=2,patch=2", "replica=2,cfg=2", "patch=4", "cfg=2,patch=2"]
        for team, mesh in zip(elastic["projected_teams"], meshes, strict=True):
            layout = by_mesh[mesh]
            self.assertEqual(team["decode_seconds"], layout["projected_decode_seconds"])
            self.assertEqual(len(layout["projected_plan_seconds"]), 4)
            for jobs, seconds in enumerate(layout["projected_plan_seconds"], start=1):
                cost = jobs * self.report["step_cost"]
                line = team["fixed_seconds"] + team["seconds_per_cost"] * cost
                # The line counts what one band sends, and the top one sends a little more.
                self.assertAlmostEqual(line / seconds, 1, delta=0.01, msg=mesh)

    def test_throughput_counts_full_batches_in_every_stage_and_decoding(self) -> None:
        report = plan("--parallel replica=3,pipeline=2 --max-batch 5 --steps 7")
        (layout,) = report["layouts"]
        jobs = 5 * 2
        seconds = (
            7 * layout["projected_plan_seconds"][4] + jobs * layout["projected_decode_seconds"]
        )
        self.assertAlmostEqual(layout["projected_images_per_second"], 3 * jobs / seconds)

    def test_elastic_is_offered_only_where_it_works(self) -> None:
        for flags in [
            "--gpus 1",
            "--gpus 1 --elastic",
            "--gpus 2 --elastic=false",
            "--gpus 2 --wire int8",
            "--gpus 2 --size 8x8 --memory 0.007",
        ]:
            self.assertFalse(any(layout["elastic"] for layout in plan(flags)["layouts"]), flags)
        refused = run("tessera", "plan", "--gpus", 2, "--elastic", "--wire", "int8")
        self.assertIn("use --wire none, or leave out --elastic", refused.stderr)


class Placement(unittest.TestCase):
    def test_listed_devices_are_one_elastic_group_if_each_can_work_alone(self) -> None:
        other = f"--model {POSTCARD} --model other={POSTCARD}"
        for flags, layout, elastic in [
            ("--devices 0,1,2", "patch=3", True),
            (f"--devices 0,1,2 --parallel auto {other}", "bands=3", True),
            ("--devices 0,1 --max-memory 0.02", "cfg=2", False),
        ]:
            with self.subTest(flags), serve(f"--device cpu --threads 1 {flags}") as server:
                done = run("tessera", "status", "--json", "--server", server.grpc)
                status = json.loads(done.stdout)
                self.assertEqual((status["layout"], status["elastic"]), (layout, elastic))


if __name__ == "__main__":
    unittest.main()
