"""Runs docker/Dockerfile without a container engine, then has each image serve a request.

    sudo python3 docker/dry_run.py /var/tmp/roots cpu cuda

It needs debootstrap and overlayfs. A minimal Debian 12 stands in for the base image, and each stage
is an overlay on its parent, mounted only in a namespace that ends with the command. Finished stages
are kept in the folder and not run again: delete it to start afresh.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

CHECKOUT = Path(__file__).resolve().parent.parent
BASE_IMAGE = "debian:12-slim"
BASE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Build steps get these from the caller, as for a quick build with -O0.
BUILD_VARIABLES = ("CMAKE_BUILD_TYPE", "CMAKE_BUILD_PARALLEL_LEVEL", "CXXFLAGS")

# Arguments: the overlay's options, where to mount it, and a command to run once it is there.
MOUNT = """
mount -t overlay overlay -o "$1" "$2"
mount -t proc proc "$2/proc"
mount --bind -o ro /sys "$2/sys"
mount -t tmpfs -o size=64m shm "$2/dev/shm"
mount -t tmpfs run "$2/run"
mount --bind -o ro /etc/resolv.conf "$2/etc/resolv.conf"
touch "$2/etc/hosts"
mount --bind -o ro /etc/hosts "$2/etc/hosts"
cp /etc/ssl/certs/ca-certificates.crt "$2/run/host-authorities.crt"
shift 2
exec "$@"
"""


@dataclass
class Stage:
    layers: list[Path]  # Its own first.
    variables: dict[str, str]
    workdir: str = "/"
    user: str = "0:0"
    commands: dict[str, list[str]] = field(default_factory=dict)  # ENTRYPOINT and HEALTHCHECK.

    @property
    def root(self) -> Path:
        return self.layers[0].with_suffix(".root")

    def beside(self, command: list[str], *namespaces: str) -> list[str]:
        """Wraps a command of the host's, so that it finds the stage's files at `root`."""
        own, *lower = self.layers
        work = own.with_suffix(".work")
        for folder in (own, work, self.root):
            folder.mkdir(exist_ok=True)
        options = f"lowerdir={':'.join(map(str, lower))},upperdir={own},workdir={work}"
        unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child", *namespaces]
        return [*unshare, "sh", "-ec", MOUNT, "sh", options, str(self.root), *command]

    def inside(self, command: list[str], more: dict[str, str]) -> list[str]:
        variables = [f"{name}={value}" for name, value in (self.variables | more).items()]
        chroot = ["chroot", f"--userspec={self.user}", str(self.root)]
        return [*chroot, "env", "-i", "--chdir", self.workdir, *variables, *command]


def read_dockerfile() -> dict[str, list[tuple[str, str]]]:
    """Each stage's instructions by its name, starting with FROM and the parent's name."""
    stages: dict[str, list[tuple[str, str]]] = {}
    for line in (CHECKOUT / "docker/Dockerfile").read_text().splitlines():
        if not line or line.startswith("#"):
            continue
        word, rest = line.split(" ", 1)
        if word == "FROM":
            rest, name = rest.split(" AS ")
            stages[name] = []
        stages[name].append((word, rest))
    return stages


def copy_context(to: Path) -> None:
    patterns = (CHECKOUT / "docker/Dockerfile.dockerignore").read_text().splitlines()
    ignored = {path for pattern in patterns for path in CHECKOUT.glob(pattern)}
    shutil.rmtree(to, ignore_errors=True)
    shutil.copytree(
        CHECKOUT, to, ignore=lambda at, names: [n for n in names if Path(at, n) in ignored]
    )


def copy(stage: Stage, words: list[str], folder: Path) -> None:
    # What is copied from a stage is what that stage itself wrote, so its own layer holds it all.
    origin = folder / "context"
    if words[0].startswith("--from="):
        origin = build(words.pop(0).removeprefix("--from="), folder).layers[0]
    target = f"{stage.root}{Path(stage.workdir, words[-1])}"
    sources = [origin / word.lstrip("/") for word in words[:-1]]
    contents = [f"{source}/." if source.is_dir() else str(source) for source in sources]
    subprocess.run(stage.beside(["mkdir", "-p", target]), check=True)
    subprocess.run(stage.beside(["cp", "-a", *contents, target]), check=True)


def build(name: str, folder: Path) -> Stage:
    if name == BASE_IMAGE:
        base = folder / "debian"
        if not base.exists():
            subprocess.run(["debootstrap", "--variant=minbase", "bookworm", base], check=True)
        return Stage([base], {"PATH": BASE_PATH})
    (_, parent), *instructions = read_dockerfile()[name]
    stage = build(parent, folder)
    stage.layers.insert(0, folder / name)
    finished = folder / f"{name}.done"
    for word, rest in instructions:
        if word == "ENV":
            for pair in shlex.split(Template(rest).substitute(stage.variables)):
                key, value = pair.split("=", 1)
                stage.variables[key] = value
        elif word == "WORKDIR":
            stage.workdir = rest
        elif word == "USER":
            stage.user = rest
        elif word in ("ENTRYPOINT", "HEALTHCHECK"):
            stage.commands[word] = json.loads(rest[rest.index("[") :])
        elif word not in ("COPY", "RUN", "EXPOSE"):
            raise SystemExit(f"{word} {rest}: this script does not know that instruction")
        elif word != "EXPOSE" and not finished.exists():
            print(f"==> {name}: {word} {rest}", flush=True)
            if word == "COPY":
                copy(stage, rest.split(), folder)
            else:
                more = {key: os.environ[key] for key in BUILD_VARIABLES if key in os.environ}
                more |= {"HOME": "/root", "PIP_CERT": "/run/host-authorities.crt"}
                subprocess.run(stage.beside(stage.inside(["sh", "-c", rest], more)), check=True)
    finished.touch()
    return stage


def try_out(image: Stage) -> None:
    """Runs try-image.sh as a container would, in a network that has nothing but loopback."""
    image.layers.insert(0, image.layers[0].with_name(f"{image.layers[0].name}-container"))
    shutil.rmtree(image.layers[0], ignore_errors=True)
    script = (CHECKOUT / "docker/try-image.sh").read_text()
    commands = {word: shlex.join(command) for word, command in image.commands.items()}
    inside = image.inside(["bash", "-c", script], commands | {"HOME": "/home/tessera"})
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", *inside]
    subprocess.run(image.beside(with_loopback, "--net"), check=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="outside the checkout, with 15 GB free")
    parser.add_argument("targets", nargs="+", choices=read_dockerfile())
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if folder.is_relative_to(CHECKOUT):
        parser.error(f"{folder} is in the checkout, which is copied into it")
    copy_context(folder / "context")
    for target in arguments.targets:
        stage = build(target, folder)
        if stage.user != "0:0":
            try_out(stage)


if __name__ == "__main__":
    main()
