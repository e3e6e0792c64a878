"""The Helm chart: what it refuses, and what the programs make of what it renders."""

import json
import os
import re
import shutil
import subprocess

from pods import Node
from support import (
    CHART,
    ROOT,
    Case,
    flags_that_workers_share,
    helm_template,
    main,
    needs,
    read_yaml,
)

MODEL = {"model": "postcard", "modelVolume": {"hostPath": {"path": str(ROOT / "models")}}}
MONITORED = {"monitoring": {"podMonitor": True, "alerts": True, "dashboard": True}}
SCALING = {"enabled": True, "prometheusUrl": "http://prometheus:9090"}
TWO_NODES = {"nodes": 2, "gpus": 4, "parallel": {"cfg": 2, "patch": 4}}
RDMA = {"rdma": {"resource": "rdma/hca", "count": 2}}


def with_cache(gigabytes, limit):
    return {"flags": {"model-cache": gigabytes}, "resources": {"limits": {"memory": limit}}}


def pods_of(rendered):
    """Their templates, the server's first."""
    if "Deployment" in rendered:
        return [rendered["Deployment"]["spec"]["template"]]
    group = rendered["LeaderWorkerSet"]["spec"]["leaderWorkerTemplate"]
    return [group["leaderTemplate"], group["workerTemplate"]]


class Rendering(Case):
    def test_lint(self):
        for values in ({}, TWO_NODES | MODEL | MONITORED | {"autoscaling": SCALING}):
            (self.scratch / "values.yaml").write_text(json.dumps(values))
            command = ["helm", "lint", "--strict", CHART, "--values", "values.yaml"]
            self.assert_exits(self.start("lint", command))

    def test_version_is_the_programs(self):
        version = re.search(
            r"project\(Tessera VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text()
        )
        self.assertEqual(read_yaml(CHART / "Chart.yaml")["appVersion"], version[1])

    def test_impossible_values_are_refused(self):
        for values, message in [
            ({"gpu": 2}, "gpu"),
            ({"parallel": {"cfg": 3}, "gpus": 3}, "cfg"),
            ({"parallel": "cfg=2"}, "must be auto or a map"),
            ({"parallel": {"cfg": 2}}, "needs 2 GPUs, but nodes × gpus is 1 × 1"),
            ({"parallel": {"patch": 2, "tensor": 2}, "gpus": 4}, "choose one"),
            ({"parallel": {"patch": 2, "sequence": 2}, "gpus": 4}, "patch and sequence"),
            ({"nodes": 2, "parallel": "auto"}, "must give a layout"),
            ({"nodes": 2, "gpus": 0, "parallel": {"patch": 3}}, "cannot share equally"),
            ({"resources": {"limits": {"nvidia.com/gpu": 2}}}, "set gpus"),
            (RDMA, "GPUs of several nodes, but nodes is 1"),
            (RDMA | TWO_NODES | {"gpus": 0}, "and gpus is 0"),
            ({"rdma": {"resource": "hca"}}, "resource"),
            ({"model": "org/name"}, "set modelVolume"),
            ({"models": {"a": "org/name"}}, "set model,"),
            (MODEL | {"models": {"a=b": "org/name"}}, "a=b"),
            ({"modelDir": "checkpoints"}, "set modelVolume"),
            ({"flags": {"elastic": False}}, "use elastic"),
            (TWO_NODES | with_cache(16, "61Gi"), "4 workers and sharedMemory alone take 66.1 GB"),
            (with_cache("7.5", 9_000_000_000), "take 9.6 GB"),
            ({"flags": {"allow-unauthenticated": True}}, "use auth"),
            ({"rollout": {"maxUnavailable": 0}}, "no upgrade could start"),
            ({"autoscaling": SCALING}, "set monitoring.podMonitor"),
            (MONITORED | {"autoscaling": SCALING, "replicas": 5}, r"maxReplicas \(4\)"),
        ]:
            with self.subTest(values), self.assertRaisesRegex(ValueError, message):
                helm_template(values)

    def test_objects_find_each_other(self):
        for layout, kind in (({}, "Deployment"), (TWO_NODES, "LeaderWorkerSet")):
            rendered = helm_template(layout | MONITORED | {"autoscaling": SCALING}, "9." + "x" * 50)
            name = rendered["Service"]["metadata"]["name"]
            self.assertRegex(name, r"^(?=.*tessera)[a-z][a-z0-9-]{,39}$")
            for selector in (
                rendered["Service"]["spec"]["selector"],
                rendered["PodMonitor"]["spec"]["selector"]["matchLabels"],
            ):
                labels = [pod["metadata"]["labels"] for pod in pods_of(rendered)]
                self.assertEqual(
                    [one for one in labels if selector.items() <= one.items()], labels[:1]
                )
            target = rendered["ScaledObject"]["spec"]["scaleTargetRef"]
            self.assertEqual(target["kind"], kind)
            self.assertEqual(target["name"], rendered[kind]["metadata"]["name"])
            self.assertNotIn("replicas", rendered[kind]["spec"])
        self.assertEqual(rendered["PrometheusRule"]["spec"], read_yaml(CHART / "files/alerts.yaml"))
        self.assertEqual(
            json.loads(rendered["ConfigMap"]["data"]["tessera.json"]),
            json.loads((CHART / "files/dashboard.json").read_text()),
        )

    def test_each_node_gets_its_gpus_and_the_models_flags(self):
        shared = sorted(flags_that_workers_share() - {"model", "model-dir"})
        values = TWO_NODES | MODEL | with_cache(16, "0.1Ti") | {"elastic": True}
        values |= {"models": {"b": "x,y", "a": "org/name"}, "modelDir": "more"}
        values["flags"] |= dict.fromkeys(shared, "x")
        values["flags"] |= {"controlnet": ["edges=a", "depth=$(b)"], "random-weights": True}
        leader, other = (pod["spec"] for pod in pods_of(helm_template(values)))
        (server,) = leader["containers"]
        self.assertNotIn("limits", server["resources"])
        self.assertIn("--elastic=true", server["args"])
        models = ["--model=postcard", "--model=a=org/name", "--model=b=x,y", "--model-dir=more"]
        for workers in (leader["initContainers"][0], other["containers"][0]):
            self.assertEqual(workers["resources"]["limits"]["nvidia.com/gpu"], 4)
            wanted = "--workers=4 --controlnet=edges=a --controlnet=depth=$$(b) --random-weights"
            self.assertLessEqual(set(wanted.split()), set(workers["args"]))
            names = {word[2:].partition("=")[0] for word in workers["args"]}
            self.assertLessEqual(set(shared), names)
            self.assertFalse(names & {"model-cache", "elastic"})
            for container in (server, workers):
                self.assertEqual([word for word in container["args"] if word in models], models)

    def test_elastic_is_left_to_the_server_unless_it_is_set(self):
        for values, wanted in (({}, []), ({"elastic": False}, ["--elastic=false"])):
            (server,) = pods_of(helm_template(values))[0]["spec"]["containers"]
            self.assertEqual([word for word in server["args"] if "elastic" in word], wanted)

    def test_only_workers_get_rdma_and_only_when_asked(self):
        plain = {"drop": ["ALL"]}
        for values, capabilities, limits in (
            ({}, plain, {}),
            (RDMA, plain | {"add": ["IPC_LOCK"]}, {"rdma/hca": 2}),
        ):
            leader, other = (pod["spec"] for pod in pods_of(helm_template(TWO_NODES | values)))
            self.assertEqual(leader["containers"][0]["securityContext"]["capabilities"], plain)
            for workers in (leader["initContainers"][0], other["containers"][0]):
                self.assertEqual(workers["securityContext"]["capabilities"], capabilities)
                self.assertEqual(workers["resources"]["limits"], {"nvidia.com/gpu": 4} | limits)
        own_path = {"env": [{"name": "LD_LIBRARY_PATH", "value": "/opt/plugin"}]}
        (workers,) = pods_of(helm_template(TWO_NODES | RDMA | own_path))[1]["spec"]["containers"]
        self.assertIn("LD_LIBRARY_PATH=$(LD_LIBRARY_PATH)", workers["command"])

    def test_workers_can_write_their_cache(self):
        claim = {"persistentVolumeClaim": {"claimName": "kernels"}}
        for values, source in (({}, {"emptyDir": {}}), (TWO_NODES | {"cacheVolume": claim}, claim)):
            for pod in (template["spec"] for template in pods_of(helm_template(values))):
                self.assertIn({"name": "cache"} | source, pod["volumes"])
                for container in pod["containers"] + pod.get("initContainers", []):
                    variables = {item["name"]: item["value"] for item in container["env"]}
                    mount = {"name": "cache", "mountPath": variables["TESSERA_CACHE"]}
                    self.assertIn(mount, container["volumeMounts"])


class Running(Case):
    def test_server_accepts_one_pod_of_gpus(self):
        flags = {"max-pixels": 4194304, "max-memory": 7.5, "log-prompts": False, "check": True}
        rendered = helm_template(
            MODEL | {"gpus": 4, "flags": flags, "models": {"b": "postcard"}, "elastic": True}
        )
        pod = pods_of(rendered)[0]["spec"]
        (server,) = pod["containers"]
        self.assertEqual(server["resources"]["limits"], {"nvidia.com/gpu": 4})
        self.assertIn("--devices=0,1,2,3", server["args"])
        self.assertNotIn("--log-prompts", server["args"])
        self.assert_exits(Node(self, rendered).start(pod, server, "tessera-abc"))
        self.assertEqual(re.findall(r"^model +(\w+),", self.logs(), re.M), ["postcard", "b"])

    def test_workers_really_get_ipc_lock_and_keep_the_drivers_path(self):
        setcap = shutil.which("setcap", path="/usr/sbin:/sbin")
        needs.machine(setcap and os.geteuid() == 0, "root and setcap")
        dockerfile = (ROOT / "docker/Dockerfile").read_text()
        self.scratch.chmod(0o755)
        for line in re.findall(r"^RUN (.*setpriv-ipc-lock)$", dockerfile, re.M):
            line = line.replace("/usr/local/bin", str(self.scratch)).replace("setcap", setcap)
            subprocess.run(line.split(), check=True)
        worker = self.scratch / "tessera-worker"
        worker.write_text("#!/bin/sh\ngrep CapEff /proc/self/status\nenv")
        worker.chmod(0o755)

        (workers,) = pods_of(helm_template(TWO_NODES | RDMA))[1]["spec"]["containers"]
        # As a container runtime applies the pod's securityContext.
        runtime = "setpriv --reuid 10001 --regid 10001 --clear-groups --no-new-privs"
        runtime += " --bounding-set -all,+ipc_lock"
        path = {"PATH": f"{self.scratch}:/usr/bin:/bin"}
        self.assert_exits(self.start("workers", runtime.split() + workers["command"], path))
        self.assertIn("CapEff:\t0000000000004000", self.logs())
        self.assertIn(re.search(r"LD_LIBRARY_PATH=\S+\n", dockerfile)[0], self.logs())

    def certificate(self):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out ca.crt"
        self.assert_exits(self.start("openssl", command.split()))
        chain, key = ((self.scratch / name).read_text() for name in ("ca.crt", "key"))
        return {"tls.crt": chain, "tls.key": key, "ca.crt": chain}

    def get(self, path, *flags):
        url = f"https://{self.node.addresses[8000]}{path}"
        command = [
            "curl",
            "-sf",
            "--noproxy",
            "*",
            "--cacert",
            self.scratch / "ca.crt",
            *flags,
            url,
        ]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def test_two_nodes_serve_and_drain(self):
        values = {"nodes": 2, "gpus": 0, "parallel": {"cfg": 2}, "flags": {"threads": 1}}
        rendered = helm_template(values | MODEL | MONITORED | {"tls": {"existingSecret": "cert"}})
        node = self.node = Node(self, rendered, {"cert": self.certificate()})
        leader, other = (pod["spec"] for pod in pods_of(rendered))
        (server,), (workers,) = leader["containers"], other["containers"]
        health_check = [str(ROOT / "docker/healthcheck.sh")]

        def passes(probe):
            self.assertEqual(server[probe]["httpGet"]["scheme"], "HTTPS")
            return self.get(server[probe]["httpGet"]["path"])

        serving = node.start(leader, server, "tessera-group-3")
        node.start(leader, leader["initContainers"][0], "tessera-group-3")
        self.wait_until(lambda: passes("startupProbe") and passes("livenessProbe"))
        self.assertFalse(passes("readinessProbe"))
        self.assert_exits(node.start(leader, server, "tessera-group-3", health_check), 1)
        working = node.start(other, workers, "tessera-group-3-1")
        self.wait_until(lambda: passes("readinessProbe"))
        self.assert_exits(node.start(leader, server, "tessera-group-3", health_check))

        (endpoint,) = rendered["PodMonitor"]["spec"]["podMetricsEndpoints"]
        source = endpoint["authorization"]["credentials"]
        as_prometheus = ["--oauth2-bearer", node.secrets[source["name"]][source["key"]]]
        self.assertFalse(self.get("/metrics"))
        flags = "--steps 100 --tls-ca ca.crt --api-key-file keys/api-keys"
        client = self.start_image(node.addresses[50051], *flags.split())
        self.wait_until(
            lambda: (
                "tessera_running_images 1" in self.get("/metrics", *as_prometheus)
                or client.poll() is not None
            )
        )

        # Both pods are deleted at once. The hooks' first waits are for the Service.
        serving.terminate()
        self.wait_until(lambda: not passes("readinessProbe"))
        hook = workers["lifecycle"]["preStop"]["exec"]["command"]
        hook[-1] = re.sub(r"^sleep \d+\n", "", hook[-1])
        self.assert_exits(node.start(other, workers, "tessera-group-3-1", hook))
        working.terminate()
        self.assert_image(client)
        self.assert_exits(serving)


if __name__ == "__main__":
    main("curl", "helm", "openssl")
