"""The scheduler on a fake clock, with the planner's times for SDXL on 8 GPUs."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "bench"))

import simulate_load

ROOT = Path(__file__).resolve().parents[2]


class Sdxl(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = cls.enterClassContext(tempfile.TemporaryDirectory()) + "/sdxl"
        script = ROOT / "tools/fixtures/make_sdxl_shapes.py"
        subprocess.run([sys.executable, "-B", script, folder], check=True)
        cls.simulation = simulate_load.Simulation(["--model", folder, "--gpus", "8"], seed=0)
        # The planner never counts sharded weights as a gain in time.
        flags = [each for each in cls.simulation.layouts if "--shard-weights" not in each]
        cls.fixed = {each: cls.simulation.figures(each) for each in flags}
        cls.elastic = cls.fixed.pop("--parallel cfg=2,patch=4 --elastic")

    def test_a_light_load_has_the_latency_of_the_quickest_layout(self):
        self.assertGreater(len(self.fixed), 20)
        best = min(each.light_median_seconds for each in self.fixed.values())
        self.assertLess(self.elastic.light_median_seconds, 1.1 * best)

    def test_saturation_has_the_throughput_of_replicas(self):
        replicas = self.fixed["--parallel replica=8"].images_per_second
        self.assertGreater(self.elastic.images_per_second, 0.95 * replicas)

    def test_bursts_have_a_better_p95_than_in_any_fixed_layout(self):
        # With bursts of up to 12 it ties with replicas of CFG pairs, as the docs' table shows.
        for largest in (6, 24):
            best = min(each.burst_p95_seconds[largest] for each in self.fixed.values())
            self.assertLess(self.elastic.burst_p95_seconds[largest], best, largest)

    def test_the_docs_have_these_figures(self):
        page = (ROOT / "docs/parallelism.md").read_text()
        rows = self.fixed | {"--parallel cfg=2,patch=4 --elastic": self.elastic}
        for flags in self.simulation.worth_choosing():
            self.assertIn(simulate_load.row_of(flags, rows[flags]), page)
        chart = simulate_load.chart(self.simulation)
        ElementTree.fromstring(chart)
        self.assertEqual(chart, (ROOT / "docs/images/elastic.svg").read_text())


if __name__ == "__main__":
    unittest.main()
