"""Downloads a model's needed files, and no others, into the Hugging Face cache.

./run fetch ORG/NAME
./run fetch FILE.safetensors    # the configuration and tokenizers that a single file lacks
"""

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from model_files import (
    ModelError,
    Wanted,
    base_repository,
    is_cached,
    is_repository_name,
    needed_files,
)

SOMETHING_IS_MISSING = 3  # The exit code that ./run looks for.


class Repository(Protocol):
    listing: set[str]

    def get(self, file: str) -> Path: ...


class HubRepository:
    """The main branch, through the official client, which shows the progress of each file."""

    def __init__(self, name: str) -> None:
        import huggingface_hub  # Not installed until something is missing.

        self._hub = huggingface_hub
        self._name = name
        self.listing = {file.rfilename for file in self._hub.model_info(name).siblings}

    def get(self, file: str) -> Path:
        return Path(self._hub.hf_hub_download(self._name, file))


def convert_pickles(files: list[Path], snapshot: Path) -> None:
    try:
        import convert
    except ModuleNotFoundError as error:
        command = f"./run convert {shlex.quote(str(snapshot))}"
        raise ModelError(f"has only pickled weights: run `{command}`") from error
    try:
        for file in files:
            convert.convert_file(file)
    except convert.ConversionError as error:
        raise ModelError(str(error)) from error


def download(wanted: Wanted, repository: Repository) -> Path:
    """Returns the snapshot's folder."""
    files = needed_files(wanted, repository.listing, repository.get)
    paths = [repository.get(file) for file in files]
    snapshot = paths[0].parent
    if pickles := [path for path in paths if ".bin" in path.suffixes]:
        convert_pickles(pickles, snapshot)
    return snapshot


def fetch(wanted: Wanted) -> Path:
    print(f"==> fetching {wanted.repository}", file=sys.stderr)
    try:
        return download(wanted, HubRepository(wanted.repository))
    except ModelError as error:
        raise ModelError(f"{wanted.repository}: {error}") from error
    except (OSError, ValueError) as error:  # The client's errors are among these.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = " ".join(str(error).split())
        if status in (401, 403, 404):
            cause = (
                f"the hub answered {status}: check the name, and for a gated or private model, "
                "accept its licence and set HF_TOKEN"
            )
        raise ModelError(f"{wanted.repository}: cannot be fetched: {cause}") from error


def wanted_by_server(flags: list[str], environment: Mapping[str, str]) -> list[Wanted]:
    """Whatever is wrong with the flags is left for the server to report."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name in ("model", "vae", "model_config"):
        default = environment.get(f"TESSERA_{name.upper()}", "")
        parser.add_argument(f"--{name.replace('_', '-')}", default=default)
    parser.add_argument("--controlnet", action="extend", nargs="+")
    parser.add_argument(
        "--random-weights",
        nargs="?",
        const="true",
        default=environment.get("TESSERA_RANDOM_WEIGHTS", ""),
    )
    parser.add_argument("--help", "-h", "--version", action="store_true")
    try:
        given, _ = parser.parse_known_args(flags)
    except argparse.ArgumentError:
        return []
    if given.help:
        return []

    only = "config" if given.random_weights.lower() in ("true", "1", "yes", "on") else None
    controlnets = ",".join(given.controlnet or [environment.get("TESSERA_CONTROLNET", "")])
    named = [
        Wanted(given.model, only),
        Wanted(given.vae, only or "vae"),
        Wanted(given.model_config, "config"),
        *(Wanted(item.partition("=")[2], only) for item in controlnets.split(",")),
    ]
    wanted = [item for item in named if is_repository_name(item.repository)]
    if os.path.isfile(given.model) and not given.model_config:
        with contextlib.suppress(ModelError):
            wanted.append(Wanted(base_repository(Path(given.model)), "config"))
    return wanted


def wanted_by_user(arguments: list[str]) -> Wanted:
    parser = argparse.ArgumentParser(prog="./run fetch", description=__doc__.splitlines()[0])
    parser.add_argument("model", help="ORG/NAME, or a single-file checkpoint")
    parser.add_argument("--only", choices=["config", "vae"], help="no weights, or only the VAE")
    parser.add_argument("--variant", help="the weights to prefer: fp16 (default), fp32, bf16, ...")
    given = parser.parse_args(arguments)
    if is_repository_name(given.model):
        return Wanted(given.model, given.only, given.variant)
    if not os.path.isfile(given.model):
        raise ModelError(f"{given.model}: is neither ORG/NAME nor a single-file checkpoint")
    return Wanted(base_repository(Path(given.model)), "config")


def main(arguments: list[str]) -> int:
    match arguments:
        case ["--check-server", *flags]:
            is_whole = all(map(is_cached, wanted_by_server(flags, os.environ)))
            return 0 if is_whole else SOMETHING_IS_MISSING
        case ["--for-server", *flags]:
            for wanted in wanted_by_server(flags, os.environ):
                if not is_cached(wanted):
                    fetch(wanted)
        case _:
            print(fetch(wanted_by_user(arguments)))
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except ModelError as fault:
        sys.exit(f"error: {fault}")
    except KeyboardInterrupt:
        sys.exit("interrupted: the same command resumes the download")
