"""The Compose files, as `docker-compose config` merges them."""

import json
import os
import re
import subprocess
from pathlib import Path

from support import ROOT, Case, image_variables, main, read_yaml

KEY = "a-key-for-the-network"


def config(*overlays, **variables):
    files = [f"--file={ROOT}/deploy/compose{name}.yaml" for name in ("", *overlays)]
    command = ["docker-compose", *files, "config", "--format", "json"]
    environment = {name: os.environ[name] for name in ("PATH", "HOME")} | variables
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise ValueError(done.stderr)
    return json.loads(done.stdout)["services"]


def mounts(service):
    return {v["target"]: v["source"] for v in service.get("volumes", []) if v["type"] == "bind"}


def open_to_the_network(services):
    ports = [(name, port) for name, service in services.items() for port in service["ports"]]
    return {name for name, port in ports if port.get("host_ip") != "127.0.0.1"}


class Compose(Case):
    def check(self, service, **more):
        """Has the server read the service's arguments and variables, and exit."""
        variables = image_variables(service["build"]["target"]) | service["environment"] | more
        cwd = mounts(service).get(service.get("working_dir"))
        command = ["tessera-server", *service["command"], "--check"]
        return self.start("server", command, variables, cwd)

    def test_default_stays_on_loopback(self):
        services = config()
        self.assertEqual(open_to_the_network(services), set())
        self.assert_exits(self.check(services["tessera"]))
        # The image alone opens nothing without a key.
        self.assert_exits(self.check(services["tessera"] | {"environment": {}}), 2)

    def test_gpus_on_the_network_need_the_key(self):
        variables = {"MODELS": str(ROOT / "models"), "MODEL": "postcard", "DEVICES": "0,1"}
        services = config(".gpu", ".public", TESSERA_API_KEY=KEY, **variables)
        self.assertEqual(open_to_the_network(services), {"tessera"})
        server = services["tessera"]
        self.assertEqual(len(server["ports"]), 2)
        self.assertEqual(server["environment"]["TESSERA_ALLOW_UNAUTHENTICATED"], "false")

        prometheus = read_yaml(mounts(services["prometheus"])["/etc/prometheus/prometheus.yml"])
        for service, file in (
            (server, server["environment"]["TESSERA_API_KEYS_FILE"]),
            (
                services["prometheus"],
                prometheus["scrape_configs"][0].pop("authorization")["credentials_file"],
            ),
        ):
            self.assertEqual(
                [f"/run/secrets/{one['source']}" for one in service["secrets"]], [file]
            )
        self.assertEqual(prometheus, read_yaml(ROOT / "deploy/compose/prometheus.yaml"))

        (self.scratch / "key").write_text(KEY)
        self.assert_exits(self.check(server, TESSERA_API_KEYS_FILE=str(self.scratch / "key")))

    def test_gpus_serve_several_models(self):
        (self.scratch / "more").mkdir()
        (self.scratch / "sd").symlink_to(ROOT / "models/postcard")
        variables = {"MODELS": str(self.scratch), "MODEL": "a=sd,b=sd", "MODEL_DIR": "more"}
        server = config(".gpu", ELASTIC="false", MODEL_CACHE="8", **variables)["tessera"]
        self.assert_exits(self.check(server))
        self.assertEqual(re.findall(r"^model +(\w+),", self.logs(), re.M), ["a", "b"])
        server["command"].append("--print-config")
        self.assert_exits(self.check(server))
        for line in ("elastic = false", "model-cache = '8'", "model-dir = 'more'"):
            self.assertIn(line, self.logs())

    def test_the_cache_outlasts_the_container(self):
        server = config(".gpu", MODEL="postcard")["tessera"]
        (cache,) = (volume for volume in server["volumes"] if volume["type"] == "volume")
        self.assertEqual(cache["target"], image_variables("cuda")["TESSERA_CACHE"])
        self.assertFalse(cache.get("read_only"))

    def test_gpus_need_a_model(self):
        with self.assertRaisesRegex(ValueError, "set MODEL"):
            config(".gpu")

    def test_monitoring_finds_its_files(self):
        services = config()
        files = mounts(services["prometheus"]) | mounts(services["grafana"])
        self.assertEqual([path for path in files.values() if not Path(path).is_file()], [])
        prometheus = read_yaml(files["/etc/prometheus/prometheus.yml"])
        self.assertLessEqual(set(prometheus["rule_files"]), files.keys())
        provider = read_yaml(files["/etc/grafana/provisioning/dashboards/tessera.yaml"])
        dashboard = provider["providers"][0]["options"]["path"] + "/tessera.json"
        self.assertEqual(json.loads(Path(files[dashboard]).read_text())["title"], "Tessera")


if __name__ == "__main__":
    main("docker-compose")
