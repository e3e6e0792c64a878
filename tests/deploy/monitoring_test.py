"""The dashboard, the alerts and the autoscaler, on a Prometheus that scrapes a loaded server."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import urllib.error
import urllib.parse
import urllib.request

from support import CHART, ROOT, Case, helm_template, main, needs, read_yaml

KEY = "a-key-for-prometheus"
JOB = "art/tessera"  # As the Prometheus Operator names the chart's.
RULES = CHART / "files/alerts.yaml"
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
# Grafana's variables.
FILLED_IN = {"$__rate_interval": "5m", "$__range": "5m", "$job": JOB, "$instance": ".+"}
FILLED_IN["$model"] = ".*"
SELECTOR = re.compile(r"\b(tessera_\w+|up)(\{[^}]*\})?")


def fetch(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=headers)) as reply:
        return reply.read()


class Rules(Case):
    def test_each_alert_fires_when_it_should(self):
        cases = ROOT / "tests/deploy/alerts_test.yaml"
        self.assert_exits(self.start("promtool", ["promtool", "test", "rules", cases]))
        checks = [check for case in read_yaml(cases)["tests"] for check in case["alert_rule_test"]]
        self.assertEqual(
            {check["alertname"] for check in checks if "exp_alerts" in check},
            {rule["alert"] for rule in read_yaml(RULES)["groups"][0]["rules"]},
        )


class Scraped(Case):
    def start_prometheus(self):
        config = read_yaml(ROOT / "deploy/compose/prometheus.public.yaml")
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
        config["rule_files"] = [str(RULES)]
        (job,) = config["scrape_configs"]
        job |= {"job_name": JOB, "static_configs": [{"targets": [self.http]}]}
        job["authorization"]["credentials_file"] = "key"
        (self.scratch / "prometheus.yml").write_text(json.dumps(config))
        self.prometheus = self.hold_address()
        flags = f"--config.file prometheus.yml --web.listen-address {self.prometheus}"
        self.start("prometheus", ["prometheus", *flags.split(), "--storage.tsdb.path", "data"])
        self.wait_until(lambda: "ready to receive web requests" in self.logs())

    def api(self, path, **parameters):
        url = f"http://{self.prometheus}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            return json.loads(fetch(url))["data"]
        except urllib.error.HTTPError as error:
            self.fail(f"{parameters}: {error.read().decode()}")

    def query(self, expression):
        for variable, value in FILLED_IN.items():
            expression = expression.replace(variable, value)
        return self.api("query", query=expression, **self.moment)["result"]

    def value(self, expression):
        (series,) = self.query(expression)
        return float(series["value"][1])

    def bench(self, requests):
        flags = f"--size 64x64 --steps 4 --clients 6 --warmup 0 --requests {requests}"
        command = ["tessera", "bench", *flags.split(), "--server", self.grpc]
        return self.start("bench", [*command, "--api-key-file", "key"])

    def make_fine_tune(self, folder):
        """Weights that are the same would be shared, and never swapped."""
        (weights,) = shutil.copytree(ROOT / "models/postcard", folder).glob("unet/*.safetensors")
        data = bytearray(weights.read_bytes())
        data[-4] ^= 1  # The lowest bit of a number.
        weights.write_bytes(data)

    def serve_load(self):
        (self.scratch / "key").write_text(KEY + "\n")
        self.grpc, self.http, self.moment = self.hold_address(), self.hold_address(), {}
        flags = f"--listen {self.grpc} --http {self.http} --api-keys-file key --ready-file ready"
        flags += " --device cpu --parallel cfg=2 --threads 1 --max-batch 2 --weight-memory 0.001"
        self.make_fine_tune(self.scratch / "models/second")
        self.start("server", ["tessera-server", *flags.split(), "--model-dir", "models"])
        self.start_prometheus()
        self.wait_until((self.scratch / "ready").exists)
        self.wait_until(lambda: self.query("up == 1"))

        # Frozen first, so that a scrape finds the queue full however quick the workers are.
        worker = json.loads((self.scratch / "ready").read_text())["worker_pids"][1]
        os.kill(worker, signal.SIGSTOP)
        bench = self.bench(12)
        self.wait_until(lambda: self.query("tessera_queued_images > 0"))
        os.kill(worker, signal.SIGKILL)
        self.assert_exits(bench)
        self.wait_until(lambda: self.query('tessera_requests_total{outcome="ok"} == 12'))
        for model in ("second", "postcard", "second"):
            flags = f"--model {model} --steps 1 --api-key-file key --overwrite"
            self.assert_image(self.start_image(self.grpc, *flags.split()))
            self.wait_until(lambda: self.query('tessera_model_loads_total{result="ok"} == 1'))
        # Some series start with the first image, and a rate needs them to grow after that.
        self.assert_exits(self.bench(12))
        last = self.wait_until(lambda: self.query('tessera_requests_total{outcome="ok"} == 25'))
        self.moment = {"time": last[0]["value"][0]}

    def assert_names_what_exists(self, expression):
        selectors = SELECTOR.findall(expression)
        self.assertTrue(selectors)
        labels = set()
        for name, matchers in selectors:
            series = self.query(name + matchers)
            self.assertTrue(series, name + matchers)
            labels.update(*(one["metric"] for one in series))
            for grouping in re.findall(r"\bby \(([^)]*)\)", expression):
                self.assertLessEqual(set(grouping.split(", ")), series[0]["metric"].keys())
            for label, choices in re.findall(r'(\w+)=~"([\w|]+)"', matchers):
                self.assertEqual({one["metric"][label] for one in series}, set(choices.split("|")))
        for dropped in re.findall(r"\bwithout \(([^)]*)\)", expression):
            self.assertLessEqual(set(dropped.split(", ")), labels)

    def check_exposition(self):
        text = fetch(f"http://{self.http}/metrics", Authorization=f"Bearer {KEY}")
        done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
        self.assertEqual((done.returncode, done.stdout + done.stderr), (0, b""))

    def check_dashboard(self):
        panels = {panel["title"]: panel["targets"] for panel in DASHBOARD["panels"]}
        for title, targets in panels.items():
            for target in targets:
                with self.subTest(panel=title, query=target["refId"]):
                    self.assert_names_what_exists(target["expr"])
                    results = self.query(target["expr"])
                    self.assertTrue(results)
                    in_legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
                    for series in results:
                        self.assertTrue(math.isfinite(float(series["value"][1])), series)
                        self.assertLessEqual(in_legend, series["metric"].keys())
        for variable in DASHBOARD["templating"]["list"]:
            if variable["type"] == "query":
                found = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"])
                self.assertIn(found[2], self.query(found[1])[0]["metric"])

        self.assertEqual(self.value(panels["Restarts"][0]["expr"]), 1)
        self.assertEqual(self.value(panels["Failed requests"][0]["expr"]), 0)
        self.assertTrue(1 < self.value(panels["Batch size"][0]["expr"]) <= 2)
        self.assertEqual(self.value(panels["Model loads"][0]["expr"]), 1)
        of_second = panels["Batch size"][0]["expr"].replace("$model", "second")
        self.assertEqual(self.value(of_second), 1)
        for title in ("Memory per rank", "Bytes exchanged by rank"):
            busy = self.query(panels[title][0]["expr"] + " > 0")
            self.assertEqual({series["metric"]["rank"] for series in busy}, {"0", "1"})

    def check_alerts(self):
        (group,) = self.api("rules")["groups"]
        self.assertTrue(group["rules"])
        for rule in group["rules"]:
            with self.subTest(alert=rule["name"]):
                self.assertEqual(rule["health"], "ok")
                self.assert_names_what_exists(rule["query"])
                self.query(rule["query"])

    def check_autoscaler(self):
        needs.programs("helm")
        scaling = {"enabled": True, "prometheusUrl": f"http://{self.prometheus}"}
        rendered = helm_template({"autoscaling": scaling, "monitoring": {"podMonitor": True}})
        self.assertEqual("{namespace}/{name}".format(**rendered["PodMonitor"]["metadata"]), JOB)
        expression = rendered["ScaledObject"]["spec"]["triggers"][0]["metadata"]["query"]
        self.assert_names_what_exists(expression)
        self.assertTrue(0 < self.value(expression) <= 6)

    def test_queries_find_their_series(self):
        self.serve_load()
        for check in (
            self.check_exposition,
            self.check_dashboard,
            self.check_alerts,
            self.check_autoscaler,
        ):
            with self.subTest(check.__name__):
                check()


if __name__ == "__main__":
    main("prometheus", "promtool")
