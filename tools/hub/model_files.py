"""Which of a repository's files Tessera needs, and whether the Hugging Face cache has them.

Uses only the standard library, and no network.
"""

import json
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Gone from the hub, but as good where a cache has it. By the repository that has taken its place.
FORMER_REPOSITORIES = {"sd2-community/stable-diffusion-2-1": "stabilityai/stable-diffusion-2-1"}
UNUSED_COMPONENTS = {"safety_checker", "feature_extractor", "image_encoder"}
# In the order of their download: the last one marks a pipeline's tokenizer as whole.
VOCABULARY_FILES = ("vocab.json", "merges.txt", "tokenizer.json", "spiece.model")
TOKENIZER_SETTINGS = ("added_tokens.json", "special_tokens_map.json", "tokenizer_config.json")
TOKENIZER_FILES = (*VOCABULARY_FILES, "chat_template.jinja", *TOKENIZER_SETTINGS)

# Gives the local path of one of a repository's files, downloading it if it can and must.
GetFile = Callable[[str], Path]


class ModelError(Exception):
    """The message names the model or the file, and the cause."""


@dataclass(frozen=True)
class Wanted:
    repository: str
    only: str | None = None  # "config": no weights; "vae": no other component.
    variant: str | None = None  # Any will do if there is none.
    without: frozenset[str] = frozenset()  # The components whose weights the user has elsewhere.
    path: str = ""  # One file of the repository, or the folder of one network, and nothing else.

    @property
    def variants(self) -> list[str]:
        """In the order of preference."""
        return [self.variant or "fp16", "fp32", "fp16"]


def is_repository_name(location: str) -> bool:
    """As common/model_files/model_location.cc decides it."""
    return (
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", location, re.ASCII) is not None
        and not location.endswith((".safetensors", ".gguf", ".ckpt"))
        and not os.path.lexists(location)
    )


def hub_cache() -> Path:
    cache = "~/.cache/huggingface/hub"
    for variable, below in (
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "/hub"),
        ("XDG_CACHE_HOME", "/huggingface/hub"),
    ):
        if os.environ.get(variable):
            cache = os.environ[variable] + below
            break
    return Path(os.path.expandvars(os.path.expanduser(cache)))


def cached_snapshot(repository: str) -> Path | None:
    folder = hub_cache() / f"models--{repository.replace('/', '--')}"
    try:
        return folder / "snapshots" / (folder / "refs/main").read_text().strip()
    except OSError:
        return None


def read_object(file: Path) -> dict[str, Any]:
    try:
        contents = json.loads(file.read_bytes())
    except ValueError:
        contents = None
    if not isinstance(contents, dict):
        raise ModelError(f"{file}: does not hold a JSON object")
    return contents


def variants_in(listing: Collection[str], folder: str, extension: str) -> dict[str, str]:
    """The weights of each variant, or the index of their shards. The plain one is "fp32"."""
    variants: dict[str, str] = {}
    for file in sorted(listing):
        if not file.startswith(folder):
            continue
        stem, *words = file.removeprefix(folder).split(".")
        others = [word for word in words if word not in (extension, "index", "json")]
        form = [word for word in words if word not in others]
        if (
            stem in ("diffusion_pytorch_model", "pytorch_model", "model")
            and form in ([extension], [extension, "index", "json"])
            and len(others) <= 1
            and not any("-of-" in word or word == words[-1] for word in others)
        ):
            variants.setdefault(others[0] if others else "fp32", file)
    return variants


def weight_files(
    listing: Collection[str], get: GetFile, folder: str, preference: list[str]
) -> list[str]:
    """One variant's files, with an index last. Pickles only if there is nothing else."""
    variants = variants_in(listing, folder, "safetensors") or variants_in(listing, folder, "bin")
    if not variants:
        raise ModelError(f"{folder or 'its top folder'} has no weights")
    chosen = variants[next((name for name in preference if name in variants), min(variants))]
    if not chosen.endswith(".json"):
        return [chosen]
    shards = set(read_object(get(chosen)).get("weight_map", {}).values())
    return [*(folder + shard for shard in sorted(shards)), chosen]


def language_model_files(listing: Collection[str]) -> list[str]:
    """What lies beside config.json and the weights. Any setting may be absent, so the vocabulary
    comes last."""
    if not any(file in listing for file in VOCABULARY_FILES[1:]):
        raise ModelError("has no tokenizer.json, and no vocab.json with merges.txt")
    files = ("generation_config.json", *TOKENIZER_SETTINGS, *VOCABULARY_FILES)
    return [file for file in files if file in listing]


def files_at(wanted: Wanted, listing: Collection[str], get: GetFile) -> list[str]:
    if wanted.path in listing:
        return [wanted.path]
    folder = f"{wanted.path}/"
    if folder + "config.json" not in listing:
        raise ModelError(f"has no file {wanted.path}, and no {folder}config.json")
    weights = [] if wanted.only == "config" else weight_files(listing, get, folder, wanted.variants)
    return [folder + "config.json", *weights]


def needed_files(wanted: Wanted, listing: Collection[str], get: GetFile) -> list[str]:
    """In the order of their download. Raises ModelError if the listing lacks one of them."""
    if wanted.path:
        return files_at(wanted, listing, get)
    files: list[str] = []
    networks: list[str] = []  # The folders that have a config.json and weights.
    if "model_index.json" in listing:
        files += [name for name in ("model_index.json", "tessera.json") if name in listing]
        for name, kind in read_object(get("model_index.json")).items():
            is_used = isinstance(kind, list) and any(kind) and name not in UNUSED_COMPONENTS
            if not is_used or (wanted.only == "vae" and name != "vae"):
                continue
            has_folder = any(file.startswith(f"{name}/") for file in listing)
            is_flat = name in ("unet", "scheduler") and "config.json" in listing and not has_folder
            folder = "" if is_flat else f"{name}/"
            if name == "scheduler":
                files.append(folder + "scheduler_config.json")
            elif name.startswith("tokenizer"):
                *optional, last = (folder + file for file in TOKENIZER_FILES)
                files += [*(file for file in optional if file in listing), last]
            else:
                networks.append(folder)
    elif "config.json" in listing:
        networks.append("")
        # Only transformers writes it. Of a CLIP, only the image encoder is ever wanted alone.
        model_type = read_object(get("config.json")).get("model_type")
        if model_type not in (None, "clip", "clip_vision_model"):
            files += language_model_files(listing)
    else:
        single = sorted(file for file in listing if file.endswith((".safetensors", ".gguf")))
        advice = ""
        if single:
            advice = f": fetch one of its files, such as {single[0]}, as {wanted.repository}/FILE"
        raise ModelError(
            "is not in diffusers' or transformers' layout: "
            f"it has no model_index.json or config.json{advice}"
        )
    files += [folder + "config.json" for folder in networks]
    if wanted.only != "config":
        for folder in networks:
            if folder.removesuffix("/") in wanted.without:
                continue
            files += weight_files(listing, get, folder, wanted.variants)
    for file in files:
        if file not in listing:
            raise ModelError(f"has no {file}")
    return files


def is_cached(wanted: Wanted) -> bool:
    """Whether the server would find all that it needs, in any variant."""
    snapshot = cached_snapshot(wanted.repository)
    if snapshot is None:
        return False
    files = [*snapshot.glob("*"), *snapshot.glob("*/*")]
    if wanted.path:
        files += [snapshot / wanted.path, *(snapshot / wanted.path).glob("*")]
    listing = {str(file.relative_to(snapshot)) for file in files if file.is_file()}
    try:
        needed = needed_files(wanted, listing, snapshot.joinpath)
    except ModelError:
        return False
    return not any(file.endswith(".bin") for file in needed)
