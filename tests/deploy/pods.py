"""Runs the containers of a rendered pod as processes, with its volumes and ports made local."""

import base64
import re

from support import image_variables


class Node:
    def __init__(self, case, rendered, secrets=None):
        """`secrets` has the files of those that the chart does not make, by name."""
        self.case = case
        self.secrets = dict(secrets or {})
        if made := rendered.get("Secret"):
            files = {key: base64.b64decode(value).decode() for key, value in made["data"].items()}
            self.secrets[made["metadata"]["name"]] = files
        self.addresses = {port: case.hold_address() for port in (8000, 50051, 50052)}

    def folder_of(self, volume):
        if "hostPath" in volume:
            return volume["hostPath"]["path"]
        folder = self.case.scratch / volume["name"]
        folder.mkdir(exist_ok=True)
        if source := volume.get("secret"):
            files = self.secrets[source["secretName"]]
            for item in source.get("items", [{"key": key, "path": key} for key in files]):
                (folder / item["path"]).write_text(files[item["key"]])
        return str(folder)

    def start(self, pod, container, hostname, command=None):
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        mounts = {
            mount["mountPath"]: self.folder_of(volumes[mount["name"]])
            for mount in container["volumeMounts"]
        }

        def local(text):
            host = r"0\.0\.0\.0|\$\(?LWS_LEADER_ADDRESS\)?"
            text = re.sub(rf"(?:{host}):(\d+)", lambda found: self.addresses[int(found[1])], text)
            paths = "|".join(mounts)
            return re.sub(rf"^({paths})$|(?<==)({paths})", lambda found: mounts[found[0]], text)

        variables = image_variables(container["image"].rpartition(":")[2])
        variables |= {item["name"]: item["value"] for item in container["env"]}
        variables = {name: local(value) for name, value in variables.items()}
        variables |= {"HOSTNAME": hostname, "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
        command = command or container["command"] + container["args"]
        name = f"{hostname}-{command[0].rpartition('/')[2]}"
        cwd = mounts.get(container.get("workingDir"))
        return self.case.start(name, [local(word) for word in command], variables, cwd)
