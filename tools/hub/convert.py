"""Converts pickled weights to safetensors, without running any code that they hold.

    ./run convert FILE|FOLDER

Each result is written beside its pickle. Nothing is overwritten or deleted.
"""

import argparse
import collections
import contextlib
import ctypes
import json
import os
import re
import sys
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

with warnings.catch_warnings(action="ignore"):  # About NumPy, which is not needed.
    import torch

PICKLE_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth")
TRAINING_STATE = re.compile(r"optimizer|scheduler|scaler|training_args|rng_state")
TYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


class ConversionError(Exception):
    """The message names the file and the cause."""


class Inert:
    """Stands in for a class or a function that a pickle names, and does nothing."""

    def __new__(cls, *_: object) -> "Inert":
        return super().__new__(cls)

    def __setstate__(self, _: object) -> None:
        pass


class InertMapping:
    """Likewise for a kind of dictionary: PyTorch's unpickler fills only its own kinds."""

    def __new__(cls, *_: object) -> dict[object, object]:  # type: ignore[misc]
        return collections.OrderedDict()


def stand_ins(pickle: Path) -> list[tuple[type, str]]:
    """Lightning saves its callbacks and settings beside the weights. None of that is imported."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(pickle)
    return [(InertMapping if name.lower().endswith("dict") else Inert, name) for name in names]


def embedding_of(pickle: Path, terms: object) -> object:
    """A web UI's textual inversion, under the names that it has in safetensors."""
    terms = getattr(terms, "_parameters", None) or terms  # Of a ParameterDict.
    if not isinstance(terms, dict) or len(terms) != 1:
        raise ConversionError(f"{pickle}: is an embedding, but not of exactly one term")
    (vectors,) = terms.values()
    return vectors if isinstance(vectors, dict) else {"emb_params": vectors}


def load_tensors(pickle: Path) -> dict[str, Any]:
    with pickle.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise ConversionError(f"{pickle}: is a Git LFS pointer: run `git lfs pull`")
    is_zip = zipfile.is_zipfile(pickle)  # Since PyTorch 1.6.
    try:
        with torch.serialization.safe_globals(stand_ins(pickle) if is_zip else []):
            state = torch.load(pickle, map_location="cpu", weights_only=True, mmap=is_zip)
    except Exception as error:  # A damaged pickle can raise anything.
        # PyTorch's own message advises loading the file unsafely.
        cause = re.search(
            r"(?:Trying to load unsupported|Unsupported) [^\n]*?(?=\. |\n|$)", str(error)
        )
        detail = cause[0] if cause else type(error).__name__
        raise ConversionError(
            f"{pickle}: is damaged, or holds more than can be read safely ({detail})"
        ) from error
    while isinstance(state, dict) and isinstance(state.get("state_dict"), dict):
        state = state["state_dict"]
    if isinstance(state, dict) and "string_to_param" in state:
        state = embedding_of(pickle, state["string_to_param"])
    entries = state.items() if isinstance(state, dict) else []
    tensors = {str(name): value for name, value in entries if isinstance(value, torch.Tensor)}
    if not tensors:
        raise ConversionError(f"{pickle}: holds no named tensors")
    for name, tensor in tensors.items():
        if tensor.dtype not in TYPE_NAMES or tensor.layout != torch.strided or tensor.is_meta:
            raise ConversionError(f"{pickle}: {name} is not a dense tensor of a supported type")
    return tensors


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """The file appears only once it is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("xb") as file:
            yield file
        if os.path.lexists(path):
            raise ConversionError(f"{path}: appeared during the conversion, and was left alone")
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)


def write_safetensors(tensors: dict[str, Any], path: Path) -> None:
    """Copies one tensor at a time. Tied ones are stored under each of their names."""
    # The widest types come first, which keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda entry: -entry[1].element_size())
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, tensor in ordered:
        header[name] = {
            "dtype": TYPE_NAMES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with whole_file(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, tensor in ordered:
            dense = tensor.detach().resolve_neg().contiguous()
            file.write((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))


def converted_name(name: str) -> str:
    """Of a pickle or an index of pickles: what diffusers and transformers would look for."""
    name = re.sub(r"^pytorch_model", "model", name)
    if name.endswith(".json"):
        return name.replace(".bin.", ".safetensors.")
    return Path(name).stem + ".safetensors"


def write_index(index: Path, out: Path) -> None:
    try:
        contents = json.loads(index.read_bytes())
        shards = {key: converted_name(name) for key, name in contents["weight_map"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConversionError(f"{index}: is not an index of shards") from error
    for shard in sorted(set(shards.values())):
        if not (index.parent / shard).exists():
            raise ConversionError(f"{index}: the pickle for its shard {shard} is not converted")
    with whole_file(out) as file:
        file.write(json.dumps(contents | {"weight_map": shards}, indent=2).encode())


def convert_file(source: Path) -> None:
    out = source.with_name(converted_name(source.name))
    if os.path.lexists(out):
        print(f"kept {out}, which exists", file=sys.stderr)
        return
    try:
        if source.suffix == ".json":
            write_index(source, out)
        else:
            write_safetensors(load_tensors(source), out)
    except OSError as error:
        raise ConversionError(f"{source}: cannot be converted: {error}") from error
    print(f"wrote {out}", file=sys.stderr)


def sources_in(folder: Path) -> list[Path]:
    """The pickles of a model and of its components, and then their indexes."""
    files = [
        file
        for file in sorted([*folder.glob("*"), *folder.glob("*/*")])
        if not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not TRAINING_STATE.match(file.name)
    ]
    pickles = [file for file in files if file.suffix in PICKLE_SUFFIXES]
    return pickles + [file for file in files if file.match("*.bin.*index*.json")]


def convert(path: Path) -> None:
    """Converts all that it can, and then raises ConversionError for the rest."""
    if not os.path.lexists(path):
        raise ConversionError(f"{path}: there is no such file or folder")
    sources = sources_in(path) if path.is_dir() else [path] * (path.suffix in PICKLE_SUFFIXES)
    if not sources:
        raise ConversionError(f"{path}: has no pickled weights ({', '.join(PICKLE_SUFFIXES)})")
    faults = []
    for source in sources:
        try:
            convert_file(source)
        except ConversionError as error:
            faults.append(str(error))
    if faults:
        raise ConversionError("\n".join(faults))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run convert", description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, help="a pickle, or a folder of a model or of embeddings")
    try:
        convert(parser.parse_args().path)
    except ConversionError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
