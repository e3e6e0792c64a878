"""Single files, fp8, GGUF and LoRAs of FLUX.1, FLUX.2 klein and Z-Image, against diffusers.

Where diffusers 0.43 falls short:
- Its converters of FLUX.1's files and LoRAs have the real width in their code, which is replaced.
- It reads no fp8 scales and no reshaped GGUF tensors. It is given the values that they mean, in
  GGUF's case as the `gguf` package decodes them.
- It drops a kohya LoRA's layers outside FLUX.1's blocks, and drops FLUX.2's last modulation or does
  not swap its halves. For those the reference is a single file into which the LoRA was merged.
"""

import contextlib
import copy
import json
import shutil
import types
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from live import Live  # isort: skip

import diffusers
import numpy as np
import tiny_patch_models
import torch
from diffusers.loaders import lora_conversion_utils, single_file_utils
from local_server import psnr
from original_files import Tensors, is_matrix, original_transformer, with_scales, write_gguf
from PIL import Image
from safetensors.torch import save_file
from tiny_models import lora_factors, stirred

from make_single_files import clip, original_vae, prefixed  # isort: skip

SAME_IMAGE_DB = 65
OTHER_IMAGE_DB = 45
REQUEST = dict(prompt="a red fox", width=48, height=32, num_inference_steps=2, guidance_scale=1.0)
COMFY = "model.diffusion_model."
RANK = 2
FLUX_WIDTH = 3072
Factors = dict[str, tuple[torch.Tensor, torch.Tensor]]


def with_width(constant: object, width: int) -> object:
    if isinstance(constant, types.CodeType):
        return constant.replace(co_consts=with_width(constant.co_consts, width))
    if isinstance(constant, tuple):
        return tuple(with_width(item, width) for item in constant)
    return {FLUX_WIDTH: width, 4 * FLUX_WIDTH: 4 * width}.get(constant, constant)


@contextlib.contextmanager
def flux_converters_for(width: int) -> Iterator[None]:
    functions = [
        single_file_utils.convert_flux_transformer_checkpoint_to_diffusers,
        lora_conversion_utils._convert_kohya_flux_lora_to_diffusers,
    ]
    codes = [function.__code__ for function in functions]
    for function in functions:
        function.__code__ = with_width(function.__code__, width)
    try:
        yield
    finally:
        for function, code in zip(functions, codes, strict=True):
            function.__code__ = code


def kohya(factors: Factors, prefix: str = "lora_unet", alpha: float = 0.5) -> Tensors:
    tensors = {}
    for layer, (down, up) in factors.items():
        flat = f"{prefix}_{layer}".replace(".", "_")
        tensors[f"{flat}.lora_down.weight"] = down
        tensors[f"{flat}.lora_up.weight"] = up * RANK / alpha
        tensors[f"{flat}.alpha"] = torch.tensor(alpha)
    return tensors


def peft(factors: Factors, prefix: str) -> Tensors:
    return {
        f"{prefix}.{layer}.lora_{letter}.weight": factor
        for layer, pair in factors.items()
        for letter, factor in zip("AB", pair, strict=True)
    }


class Family(Live):
    """What holds for all three."""

    pipe: Any

    @classmethod
    def make(cls) -> Any:
        raise NotImplementedError

    @classmethod
    def setUpClass(cls) -> None:
        cls.pipe = cls.make()
        super().setUpClass()
        cls.pipe.save_pretrained(cls.folder)
        (weights,) = cls.folder.glob("transformer/*.safetensors")
        weights.unlink()
        cls.original = original_transformer(cls.pipe.transformer)

    def write(self, name: str, tensors: Tensors, metadata: dict[str, str] | None = None) -> Path:
        file = self.scratch / f"{name}.safetensors"
        file.parent.mkdir(exist_ok=True)
        save_file({key: t.contiguous().clone() for key, t in tensors.items()}, file, metadata)
        return file

    def image_of(self, pipe: Any) -> Image.Image:
        (image,) = pipe(**REQUEST, generator=torch.Generator().manual_seed(5)).images
        self.assertGreater(np.asarray(image).std(), 10, "a flat image would prove nothing")
        return image

    def read(self, file: Path, **options: Any) -> Any:
        """The pipeline, with the transformer that diffusers finds in the file."""
        pipe = copy.deepcopy(self.pipe)
        options = dict(config=str(self.folder), subfolder="transformer") | options
        pipe.transformer = type(pipe.transformer).from_single_file(
            str(file), torch_dtype=torch.float32, **options
        )
        return pipe

    def meaning(self, tensors: Tensors) -> Any:
        return self.read(self.write("meant", tensors))

    def expect_same(
        self, file: Path, pipe: Any, flags: str = "", parts: Path | None = None
    ) -> None:
        with self.served(f"--model-config {parts or self.folder} {flags}", file) as (_, client):
            (image,) = client.generate(**REQUEST, seed=5).images
        self.assertGreater(psnr(image, self.image_of(pipe)), SAME_IMAGE_DB)

    def expect_loras(self, expected: dict[str, Image.Image], layout: str) -> None:
        flags = f"--model-config {self.folder} --lora-dir {self.scratch}/loras --parallel {layout}"
        plain = self.image_of(self.pipe)
        with self.served(flags, self.write("plain", self.original)) as (_, client):
            for name, reference in ({"": plain} | expected).items():
                with self.subTest(name):
                    loras = {name: 0.7} if name else {}
                    (image,) = client.generate(**REQUEST, seed=5, loras=loras).images
                    self.assertGreater(psnr(image, reference), SAME_IMAGE_DB)
                    if name:
                        self.assertLess(psnr(reference, plain), OTHER_IMAGE_DB)
            misfit = {name: (down, up[1:]) for name, (down, up) in self.factors().items()}
            self.write("loras/misfit", kohya(misfit))
            self.expect_refusal("do not fit", client.generate, "", loras={"misfit": 1})

    def factors(self) -> Factors:
        """For every linear layer, in the original naming."""
        return {
            name.removesuffix(".weight"): (
                torch.randn(RANK, weight.shape[1]) / weight.shape[1] ** 0.5,
                0.2 * torch.randn(len(weight), RANK),
            )
            for name, weight in self.original.items()
            if is_matrix(name, weight)
        }

    def loaded(
        self, name: str, tensors: Tensors, metadata: dict[str, str] | None = None
    ) -> dict[str, Image.Image]:
        file = self.write(f"loras/{name}", tensors, metadata)
        pipe = copy.deepcopy(self.pipe)
        pipe.load_lora_weights(file.parent, weight_name=file.name, adapter_name=name)
        pipe.set_adapters([name], [0.7])
        return {name: self.image_of(pipe)}

    def merged(self) -> dict[str, Image.Image]:
        """One LoRA of every layer, in each spelling of the original names."""
        factors = self.factors()
        spellings = {"kohya-all": kohya(factors), "toolkit-all": peft(factors, "diffusion_model")}
        for name, tensors in spellings.items():
            self.write(f"loras/{name}", tensors)
        weights = dict(self.original)
        for layer, (down, up) in factors.items():
            weights[f"{layer}.weight"] = weights[f"{layer}.weight"] + 0.7 * up @ down
        return dict.fromkeys(spellings, self.image_of(self.meaning(weights)))

    def with_alpha_in_metadata(self) -> dict[str, Image.Image]:
        factors = lora_factors(self.pipe.transformer, [""])
        settings = dict(r=RANK, lora_alpha=1, target_modules=list(factors))
        metadata = {"lora_adapter_metadata": json.dumps(prefixed("transformer.", settings))}
        return self.loaded("peft", peft(factors, "transformer"), metadata)

    def test_gguf_of_every_type_over_tensor_ranks(self) -> None:
        file = self.scratch / "mixed.gguf"
        meant = write_gguf(file, self.original, exact=False)
        self.expect_same(file, self.meaning(meant), "--parallel tensor=2")


class Flux(Family):
    @classmethod
    def make(cls) -> Any:
        pipe = tiny_patch_models.flux()
        cls.enterClassContext(flux_converters_for(pipe.transformer.inner_dim))
        return pipe

    def test_an_all_in_one_checkpoint_in_fp8_has_its_own_parts(self) -> None:
        own = copy.deepcopy(self.pipe)
        tensors = prefixed(COMFY, self.original)
        t5 = stirred(own.text_encoder_2).state_dict()
        tensors |= prefixed("text_encoders.t5xxl.transformer.", t5)
        tensors = {key: tensor.to(torch.float8_e4m3fn) for key, tensor in tensors.items()}
        tensors |= prefixed("text_encoders.clip_l.transformer.", clip(stirred(own.text_encoder)))
        tensors |= prefixed("vae.", original_vae(stirred(own.vae)))
        tensors["text_encoders.clip_l.logit_scale"] = torch.tensor(4.6)
        file = self.write("whole", tensors)
        own.text_encoder_2.to(torch.float8_e4m3fn).float()
        own.transformer = self.read(file).transformer
        own.vae = diffusers.AutoencoderKL.from_single_file(
            str(file), config=str(self.folder), subfolder="vae"
        )
        self.expect_same(file, own)

    def test_fewer_blocks_with_comfyuis_scales_and_another_vae(self) -> None:
        fewer = {k: t for k, t in self.original.items() if not k.startswith("double_blocks.1.")}
        stored, meant = with_scales(fewer, "scale_weight")
        stored["scaled_fp8"] = torch.empty(0, dtype=torch.float8_e4m3fn)
        stored["img_in.scale_input"] = torch.tensor(3.0)
        pipe = self.read(self.write("meant", meant), num_layers=1)
        vae = self.write("ae", original_vae(stirred(pipe.vae)))
        self.expect_same(self.write("scaled", stored), pipe, f"--vae {vae}")

    def test_schnell_in_diffusers_naming_from_the_cache_and_on_to_fp8(self) -> None:
        schnell = tiny_patch_models.flux(guidance_embeds=False)
        repository = self.scratch / "hub/models--black-forest-labs--FLUX.1-schnell"
        schnell.save_pretrained(repository / "snapshots/abc")
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("abc")
        self.enterContext(mock.patch.dict("os.environ", HF_HUB_CACHE=str(repository.parent)))
        file = self.scratch / "schnell.gguf"
        schnell.transformer.load_state_dict(
            write_gguf(file, schnell.transformer.state_dict(), exact=False)
        )
        schnell.save_pretrained(self.scratch / "decoded")
        images = []
        for model in (file, self.scratch / "decoded"):
            with self.served("--quantize fp8", model) as (_, client):
                images += client.generate(**REQUEST, seed=5).images
        self.assertEqual(images[0].tobytes(), images[1].tobytes())
        self.assertLess(psnr(images[0], self.image_of(schnell)), SAME_IMAGE_DB)

    def test_loras(self) -> None:
        factors = {name: pair for name, pair in self.factors().items() if "_blocks" in name}
        text = lora_factors(self.pipe.text_encoder, ["encoder.layers"])
        text = {"text_model." + name.removeprefix("text_model."): text[name] for name in text}
        attention = lora_factors(self.pipe.transformer, ["attn."])
        tensors = kohya(factors) | kohya(text, "lora_te1")
        expected = self.loaded("kohya", tensors) | self.with_alpha_in_metadata() | self.merged()
        expected |= self.loaded("toolkit", peft(attention, "transformer"))
        expected |= self.loaded("onetrainer", kohya(attention, "lora_transformer"))
        self.expect_loras(expected, "tensor=2")


class Klein(Family):
    @classmethod
    def make(cls) -> Any:
        return tiny_patch_models.klein()

    def test_black_forest_labs_fp8_and_vae(self) -> None:
        stored, meant = with_scales(self.original, "weight_scale")
        layers = [key.removesuffix(".weight_scale") for key in stored if key not in meant]
        stored |= {f"{layer}.input_scale": torch.tensor(3.0) for layer in layers}
        described = {"layers": dict.fromkeys(layers, {"format": "float8_e4m3fn"})}
        file = self.write("scaled", stored, {"_quantization_metadata": json.dumps(described)})
        pipe = self.meaning(meant)
        vae = original_vae(stirred(pipe.vae))
        for name in [name for name in vae if "quant_conv" in name]:
            vae[("decoder." if "post" in name else "encoder.") + name] = vae.pop(name)
        self.expect_same(file, pipe, f"--vae {self.write('ae', vae)}")

    def test_gguf_as_diffusers_reads_it(self) -> None:
        """It needs rows of whole blocks, and decodes in fp16."""
        self.pipe = tiny_patch_models.klein(
            num_attention_heads=16, num_layers=1, num_single_layers=1
        )
        folder = shutil.copytree(self.folder, self.scratch / "wide")
        self.pipe.transformer.save_config(folder / "transformer")
        file = self.scratch / "wide.gguf"
        write_gguf(file, original_transformer(self.pipe.transformer), exact=True)
        how = diffusers.GGUFQuantizationConfig(compute_dtype=torch.float32)
        pipe = self.read(file, config=str(folder), quantization_config=how)
        self.expect_same(file, pipe, parts=folder)

    def test_loras(self) -> None:
        factors = {name: pair for name, pair in self.factors().items() if "adaLN" not in name}
        in_blocks = {name: pair for name, pair in factors.items() if "_blocks" in name}
        expected = self.loaded("kohya", kohya(in_blocks)) | self.with_alpha_in_metadata()
        expected |= self.loaded("toolkit", peft(factors, "diffusion_model"))
        expected |= self.loaded("fal", peft(in_blocks, "base_model.model"))
        self.expect_loras(expected | self.merged(), "tensor=2")


class ZImage(Family):
    @classmethod
    def make(cls) -> Any:
        return tiny_patch_models.z_image()

    def test_an_all_in_one_checkpoint_in_e5m2_has_its_own_encoder(self) -> None:
        tensors = {COMFY + key: t.to(torch.float8_e5m2) for key, t in self.original.items()}
        tensors[COMFY + "norm_final.weight"] = torch.ones(self.pipe.transformer.config.dim)
        pipe = self.read(self.write("alone", tensors))
        encoder = stirred(pipe.text_encoder).state_dict()
        tensors |= prefixed("text_encoders.qwen3_4b.transformer.model.", encoder)
        self.expect_same(self.write("whole", tensors), pipe)

    def test_a_scale_for_each_row(self) -> None:
        stored, meant = with_scales(self.original, "weight_scale", by_row=True)
        text = json.dumps({"format": "float8_e4m3fn"}).encode()
        stored["x_embedder.comfy_quant"] = torch.tensor(list(text), dtype=torch.uint8)
        self.expect_same(self.write("scaled", stored), self.meaning(meant))

    def test_loras(self) -> None:
        split = lora_factors(self.pipe.transformer, ["layers.", "refiner."])
        fused = {name: pair for name, pair in self.factors().items() if "attention." in name}
        expected = self.loaded("kohya", kohya(split)) | self.loaded("fused", kohya(fused))
        expected |= self.loaded("both", kohya(fused) | kohya(split))
        expected |= self.loaded("toolkit", peft(split, "diffusion_model"))
        self.expect_loras(expected | self.with_alpha_in_metadata() | self.merged(), "pipeline=2")


del Family  # Only its subclasses have a model.

if __name__ == "__main__":
    diffusers.logging.set_verbosity_error()
    unittest.main()
