"""The configuration files of an earlier release, in today's programs.

That release read such files and wrote none. weights_test.py runs those of `tessera-train`.
"""

import json
import os
import shlex
import subprocess
import time
import tomllib
import unittest

from release import BIN, FILES, RECORD, Release  # isort: skip

from local_server import held_address

PATHS = {"model", "model-config", "vae", "lora-dir", "data", "out", "checkpoint", "trace"}
PATHS |= {"api-keys-file", "ready-file", "worker-token-file", "tls-cert", "tls-key", "tls-ca"}
PATHS |= {"tls-client-ca", "tls-client-cert", "tls-client-key"}
ENVIRONMENT = {name: value for name, value in os.environ.items() if "TESSERA_" not in name}


def settings_in(file):
    return {key.replace("_", "-"): value for key, value in tomllib.loads(file.read_text()).items()}


class Configuration(Release):
    def command(self, name, *flags):
        program = BIN / f"tessera-{name.partition('-')[0]}"
        return [program, "--config", self.folder / f"{name}.toml", *flags]

    def output(self, *command):
        done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=120)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout


class Keys(Configuration):
    def test_the_files_have_every_key_of_the_release(self):
        for program, flags in RECORD["flags"].items():
            keys = {key for file in FILES.glob(f"{program}-*.toml") for key in settings_in(file)}
            self.assertEqual(keys, set(flags))

    def as_flag(self, key, value):
        """As the release read it: a list is joined, and a path is from the file's folder."""
        if isinstance(value, list):
            return ",".join(self.as_flag(key, item) for item in value)
        if key == "controlnet":
            return value.replace("=", f"={self.folder}/")
        if key in PATHS:
            return str(self.folder / value)
        return value if isinstance(value, bool) else str(value)

    def test_each_key_has_its_value(self):
        # A model that is not there would be taken for ORG/NAME.
        (self.folder / "models").unlink()
        for model in ("postcard", "sdxl", "tuned.safetensors"):
            (self.folder / "models" / model).mkdir(parents=True)
        for file in FILES.glob("*.toml"):
            with self.subTest(file.name):
                in_force = tomllib.loads(self.output(*self.command(file.stem, "--print-config")))
                given = settings_in(file).items()
                self.assertEqual(in_force, {key: self.as_flag(key, value) for key, value in given})

    def test_the_values_that_no_test_runs_with_are_valid(self):
        """--help comes after each flag's own check."""
        for program in RECORD["flags"]:
            self.assertIn("Usage", self.output(*self.command(f"{program}-other", "--help")))


class Servers(Configuration):
    def start(self, name, *flags):
        log = self.enterContext(open(self.folder / f"{name}.log", "w"))
        process = subprocess.Popen(self.command(name, *flags), env=ENVIRONMENT, stderr=log)
        self.enterContext(process)
        self.addCleanup(process.terminate)
        return process

    def await_address(self, *processes):
        ready, deadline = self.folder / "ready.json", time.monotonic() + 240
        while not ready.exists():
            if any(each.poll() is not None for each in processes) or time.monotonic() > deadline:
                self.fail("".join(log.read_text() for log in self.folder.glob("*.log")))
            time.sleep(0.05)
        return json.loads(ready.read_text())["grpc"]

    def call(self, words):
        return json.loads(self.output(BIN / "tessera", *shlex.split(words), "--json"))

    def test_on_one_host(self):
        (self.folder / "keys").write_text("the-key-of-alice-1\n")
        server = self.start("server-local")
        keyless = f"--server {self.await_address(server)}"
        access = f"{keyless} --api-key-file {self.folder}/keys"
        status = self.call(f"status {access}")
        self.assertEqual((status["layout"], status["dtype"]), ("patch=2", "fp32"))
        for worker in status["workers"]:  # Of 17.3 MB, when they are not sharded.
            self.assertLess(worker["weight_bytes"], 11e6)

        generate = f"generate --prompt 'blue sea' --steps 3 --out {self.folder}/out.png"
        for flags, message in [
            (keyless, "UNAUTHENTICATED"),
            (f"{access} --size 512x512", "INVALID_ARGUMENT.*65536"),
            (f"{access} --count 4", r"INVALID_ARGUMENT.*count.*\b3\b"),
        ]:
            with self.assertRaisesRegex(AssertionError, message):
                self.output(BIN / "tessera", *shlex.split(f"{generate} {flags}"))
        made = self.call(f"{generate} {access} --size 64x64 --lora hills")
        self.assertEqual(made["approximations"], ["patch-mode=stale_gn", "wire=int8"])

        server.terminate()
        self.assertEqual(server.wait(120), 0)
        log = map(json.loads, (self.folder / "server-local.log").read_text().splitlines())
        self.assertIn("blue sea", [line.get("prompt") for line in log])
        self.assertTrue(json.loads((self.folder / "trace.json").read_text()))

    def test_with_workers_that_join_over_mutual_tls(self):
        (self.folder / "token").write_text("the-token-of-the-workers\n")
        key, certificate = self.folder / "key.pem", self.folder / "cert.pem"
        openssl = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test"
        openssl += f" -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}"
        self.output(*openssl.split())
        address = self.enterContext(held_address())  # The files' own port may be taken.
        server = self.start("server-hosts", "--worker-listen", address)
        workers = self.start("worker-hosts", "--coordinator", address)
        access = f"--server {self.await_address(server, workers)} --tls-ca {certificate}"
        access += f" --tls-client-cert {certificate} --tls-client-key {key}"

        self.assertEqual(self.call(f"status {access}")["layout"], "pipeline=2")
        self.call(f"generate --steps 2 --size 32x32 --out {self.folder}/out.png {access}")
        server.terminate()
        self.assertEqual([server.wait(120), workers.wait(120)], [0, 0])
        log = (self.folder / "worker-hosts.log").read_text()
        self.assertRegex(log, r'"message":"rank 0 .*: conv_in to mid_block')


if __name__ == "__main__":
    unittest.main()
