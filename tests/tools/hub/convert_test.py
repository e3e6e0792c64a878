"""tools/hub/convert.py. Needs PyTorch."""

import argparse
import collections
import contextlib
import io
import json
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "tools" / "hub"))

import convert  # noqa: E402
import torch  # noqa: E402


class ModelCheckpoint:
    """As Lightning's callback."""


class AttributeDict(dict):
    """As Lightning's hyperparameters."""


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def read(file):
    data = file.read_bytes()
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + size])
    del header["__metadata__"]
    types = {"F32": torch.float32, "BF16": torch.bfloat16, "I64": torch.int64}
    values = {}
    for name, entry in header.items():
        part = bytearray(data[8 + size :][slice(*entry["data_offsets"])])
        flat = torch.frombuffer(part, dtype=types[entry["dtype"]]) if part else torch.empty(0)
        values[name] = flat.view(entry["shape"]).tolist()
    return values


class Convert(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(contextlib.redirect_stderr(io.StringIO()))

    def save(self, name, state, **options):
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        torch.save(state, file, **options)
        return file

    def test_keeps_tied_strided_and_odd_tensors_in_both_formats(self):
        matrix = torch.arange(6.0).view(2, 3)
        state = {
            "half": torch.ones(3, dtype=torch.bfloat16),
            "a": matrix,
            "tied": matrix,
            "turned": matrix.T,
            "row": matrix[1],
            "parameter": torch.nn.Parameter(matrix),
            "ids": torch.arange(2).expand(2, 2),
            "scalar": torch.tensor(5.0),
            "v_pred": torch.empty(0),
        }
        for as_zip in (True, False):
            file = self.save(f"{as_zip}.pt", state, _use_new_zipfile_serialization=as_zip)
            convert.convert(file)
            expected = {name: tensor.tolist() for name, tensor in state.items()}
            self.assertEqual(read(file.with_suffix(".safetensors")), expected)

    def test_takes_the_weights_of_a_lightning_checkpoint(self):
        state = {
            "callbacks": {ModelCheckpoint: {"best": ModelCheckpoint()}},
            "hyper_parameters": AttributeDict(a=argparse.Namespace(rate=1), b=Path("x")),
            "loops": collections.defaultdict(list, a=[1]),
            "state_dict": {"w": torch.ones(1)},
        }
        convert.convert(self.save("v1.5.ckpt", state))
        self.assertEqual(read(self.folder / "v1.5.safetensors"), {"w": [1]})

    def test_takes_the_vectors_of_a_web_uis_embedding(self):
        terms = {"*": torch.nn.Parameter(torch.ones(2, 3))}
        for name, kind in dict(new=dict, old=torch.nn.ParameterDict).items():
            state = {"string_to_token": {"*": 265}, "string_to_param": kind(terms), "step": 500}
            convert.convert(self.save(f"{name}.pt", state))
            vectors = read(self.folder / f"{name}.safetensors")
            self.assertEqual(vectors, {"emb_params": [[1] * 3] * 2})
        with self.assertRaisesRegex(convert.ConversionError, "not of exactly one term"):
            convert.convert(self.save("two.pt", {"string_to_param": terms | {"@": torch.ones(1)}}))

    def test_runs_nothing_that_a_pickle_names(self):
        state = {"w": torch.ones(1), "extra": MakesAFile(self.folder / "made")}
        convert.convert(self.save("new.bin", state))
        with self.assertRaisesRegex(convert.ConversionError, "old.bin: .*safely.*open"):
            convert.convert(self.save("old.bin", state, _use_new_zipfile_serialization=False))
        self.assertFalse((self.folder / "made").exists())

    def test_converts_a_folder_with_shards(self):
        self.save("unet/diffusion_pytorch_model.fp16.bin", {"u": torch.ones(1)})
        self.save("optimizer.bin", {"state": {}})
        self.save("text_encoder/pytorch_model-00001-of-00001.bin", {"t": torch.ones(1)})
        text = self.folder / "text_encoder"
        (text / "pytorch_model.bin.index.json").write_text(
            '{"weight_map": {"t": "pytorch_model-00001-of-00001.bin"}}'
        )
        convert.convert(self.folder)
        self.assertIn("u", read(self.folder / "unet/diffusion_pytorch_model.fp16.safetensors"))
        index = json.loads((text / "model.safetensors.index.json").read_text())
        self.assertIn("t", read(text / index["weight_map"]["t"]))

    def test_never_overwrites_or_deletes(self):
        file = self.save("a.bin", {"w": torch.ones(1)})
        (self.folder / "a.safetensors").write_text("mine")
        convert.convert(file)
        self.assertEqual((self.folder / "a.safetensors").read_text(), "mine")
        self.assertTrue(file.exists())

    def test_names_each_fault_and_converts_the_rest(self):
        whole = self.save("whole.bin", {"w": torch.ones(100)})
        (self.folder / "cut.bin").write_bytes(whole.read_bytes()[:-200])
        (self.folder / "pointer.bin").write_text("version https://git-lfs.github.com/spec/v1")
        self.save("list.bin", [1])
        (self.folder / "m.bin.index.json").write_text('{"weight_map": {"w": "lost.bin"}}')
        with self.assertRaisesRegex(
            convert.ConversionError,
            "cut.bin: is damaged.*\n.*list.bin: holds no.*\n.*git lfs pull.*\n.*shard lost",
        ):
            convert.convert(self.folder)
        written = [file.name for file in self.folder.iterdir() if "safetensors" in file.name]
        self.assertEqual(written, ["whole.safetensors"])
        with self.assertRaisesRegex(convert.ConversionError, "has no pickled weights"):
            convert.convert(self.folder / "whole.safetensors")


if __name__ == "__main__":
    unittest.main()
