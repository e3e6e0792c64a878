"""LoCon, LoHa, LoKr and DoRA, and the names that LoRAs go by.

What PEFT saves is compared with PEFT. diffusers reads none of LyCORIS's files, and drops
`dora_scale`, so for those the reference is a model into which LyCORIS's rule was merged.
"""

import copy
import itertools
import math
import shutil
import unittest
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from live import Live  # isort: skip

import numpy as np
import peft
import tiny_models
import tiny_patch_models
import torch
from local_server import psnr
from original_files import Tensors, is_matrix, original_transformer
from PIL import Image
from safetensors.torch import save_file

SAME_IMAGE_DB = 65
OTHER_IMAGE_DB = 45
FP8_DB = 30
REQUEST = dict(prompt="red hills", width=48, height=32, num_inference_steps=2, guidance_scale=1.0)
PREFIXES = {"unet": "lora_unet", "text_encoder": "lora_te1", "text_encoder_2": "lora_te2"}
RANK = 2
ALPHA = 0.5

# A layer's tensors, and the delta that they stand for.
Drawn = tuple[Tensors, torch.Tensor]
Kind = Callable[[Sequence[int]], Drawn]


def pair(shape: Sequence[int], names: Sequence[str], tucker: bool) -> Drawn:
    """As LoHa and LoKr keep one."""
    out, inputs, *kernel = shape
    if tucker and math.prod(kernel) > 1:
        up, down = torch.randn(RANK, out), torch.randn(RANK, inputs)
        core = torch.randn(RANK, RANK, *kernel)
        product = torch.einsum("ijkl,ip,jr->prkl", core, up, down)
        return dict(zip(names, (up, down, core), strict=True)), product
    up, down = torch.randn(out, RANK), torch.randn(RANK, math.prod(shape[1:]))
    return {names[0]: up, names[1]: down}, (up @ down).view(*shape)


def locon(shape: Sequence[int]) -> Drawn:
    out, inputs, *kernel = shape
    up, down = torch.randn(out, RANK), torch.randn(RANK, inputs)
    unit = [1] * len(kernel)
    tensors = {"lora_up.weight": up.view(*up.shape, *unit)}
    tensors["lora_down.weight"] = down.view(*down.shape, *unit)
    product = up @ down
    if math.prod(kernel) > 1:
        mid = tensors["lora_mid.weight"] = torch.randn(RANK, RANK, *kernel)
        product = torch.einsum("nmkl,in,mj->ijkl", mid, up, down)
    return tensors, product.view(*shape) * ALPHA / RANK


def loha(tucker: bool) -> Kind:
    def draw(shape: Sequence[int]) -> Drawn:
        one, first = pair(shape, ["hada_w1_a", "hada_w1_b", "hada_t1"], tucker)
        two, second = pair(shape, ["hada_w2_a", "hada_w2_b", "hada_t2"], tucker)
        return one | two, first * second * ALPHA / RANK

    return draw


def lokr(whole_first: bool, whole_second: bool, tucker: bool = False) -> Kind:
    def draw(shape: Sequence[int]) -> Drawn:
        rows, columns = math.gcd(shape[0], 4), math.gcd(shape[1], 2)
        block = [shape[0] // rows, shape[1] // columns, *(shape[2:] if shape[-1] == 3 else [])]
        one, first = pair([rows, columns], ["lokr_w1_a", "lokr_w1_b"], tucker=False)
        two, second = pair(block, ["lokr_w2_a", "lokr_w2_b", "lokr_t2"], tucker)
        tensors = {"lokr_w1": first} if whole_first else one
        tensors |= {"lokr_w2": second} if whole_second else two
        blocks = first.view(rows, columns, *[1] * (second.ndim - 2))
        product = torch.kron(blocks, second.contiguous())
        return tensors, product.view(*shape) * (1 if whole_first and whole_second else ALPHA / RANK)

    return draw


LOHAS = [loha(tucker=False), loha(tucker=True)]
LOKRS = [lokr(*form) for form in itertools.product([False, True], repeat=2)]
LOKRS.append(lokr(whole_first=True, whole_second=False, tucker=True))
EVERY_KIND = [locon, locon, *LOHAS, *LOKRS]


def norms(weight: torch.Tensor, axis: int) -> torch.Tensor:
    across = [dim for dim in range(weight.ndim) if dim != axis]
    return torch.linalg.vector_norm(weight, dim=across, keepdim=True)


@dataclass
class Update:
    tensors: Tensors
    delta: torch.Tensor
    ratio: torch.Tensor | float = 1.0  # A DoRA's lengths over the norms of weight + delta.

    @classmethod
    def draw(cls, kind: Kind, weight: torch.Tensor, axis: int | None) -> "Update":
        tensors, delta = kind(weight.shape)
        shrink = 0.2 * weight.std() / delta.std()
        first = next(iter(tensors))
        tensors |= {first: tensors[first] * shrink, "alpha": torch.tensor(ALPHA)}
        update = cls(tensors, delta * shrink)
        if axis is not None:
            lengths = norms(weight, axis)
            tensors["dora_scale"] = lengths * (0.8 + 0.4 * torch.rand_like(lengths))
            update.ratio = tensors["dora_scale"] / norms(weight + update.delta, axis)
        return update

    def applied(self, weight: torch.Tensor, scale: float) -> torch.Tensor:
        return weight + scale * ((weight + self.delta) * self.ratio - weight)


class LoraCase(Live):
    pipe: Any

    @classmethod
    def write(
        cls, name: str, weights: Tensors, kinds: list[Kind], axes: Sequence[int | None] = (None,)
    ) -> dict[str, Update]:
        """The layers, which go by their names in the file, take the kinds and axes in turn."""
        turns = zip(weights.items(), itertools.cycle(kinds), itertools.cycle(axes))
        updates = {key: Update.draw(kind, weight, axis) for (key, weight), kind, axis in turns}
        tensors = {
            f"{key.replace('.', '_')}.{part}": tensor.contiguous()
            for key, update in updates.items()
            for part, tensor in update.tensors.items()
        }
        file = cls.scratch / "loras" / f"{name}.safetensors"
        file.parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors, file)
        return updates

    @classmethod
    def image_of(cls, pipe: Any) -> Image.Image:
        pipe.set_progress_bar_config(disable=True)
        (image,) = pipe(**REQUEST, generator=torch.Generator().manual_seed(5)).images
        return image

    def expect_same(
        self, client: Any, loras: dict[str, float], expected: Image.Image, db: int = SAME_IMAGE_DB
    ) -> Image.Image:
        self.assertGreater(np.asarray(expected).std(), 10, "a flat image would prove nothing")
        (image,) = client.generate(**REQUEST, seed=5, loras=loras).images
        self.assertGreater(psnr(image, expected), db, loras)
        return image


class Sdxl(LoraCase):
    @staticmethod
    def weights_of(pipe: Any) -> Tensors:
        return {
            f"{prefix}.{name}": layer.weight.data
            for part, prefix in PREFIXES.items()
            for name, layer in getattr(pipe, part).named_modules()
            if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)
        }

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.pipe = tiny_models.sdxl()
        cls.pipe.save_pretrained(cls.folder)
        cls.plain = cls.image_of(cls.pipe)
        weights = cls.weights_of(cls.pipe)
        some = {key: weight for key, weight in weights.items() if "to_k" not in key}
        cls.updates = {
            "styles/locon": cls.write("styles/locon", weights, [locon]),
            "loha": cls.write("loha", some, LOHAS),
            "lokr": cls.write("lokr", weights, LOKRS),
            "dora": cls.write("dora", weights, EVERY_KIND, axes=(0, 1)),
        }
        cls.flags = f"--lora-dir {cls.scratch}/loras"
        _, cls.client = cls.enterClassContext(cls().served(cls.flags))

    def merged(self, loras: dict[str, float]) -> Image.Image:
        pipe = copy.deepcopy(self.pipe)
        weights = self.weights_of(pipe)
        for name, scale in loras.items():
            for key, update in self.updates[name].items():
                weights[key].copy_(update.applied(weights[key], scale))
        image = self.image_of(pipe)
        self.assertLess(psnr(image, self.plain), OTHER_IMAGE_DB)
        return image

    def test_each_kind_of_lycoris_at_scales_that_take_turns(self) -> None:
        for name in self.updates:
            with self.subTest(name):
                expected = {scale: self.merged({name: scale}) for scale in (1, -0.6)}
                for scale in (1, -0.6, 1):
                    self.expect_same(self.client, {name: scale}, expected[scale])
                self.expect_same(self.client, {name: 0}, self.plain)

    def test_all_at_once_in_every_layout(self) -> None:
        loras = {"styles/locon": 0.5, "loha": -0.7, "dora": 0.8, "lokr": 1.1}
        expected = self.merged(loras)
        for layout in (
            "--parallel pipeline=2,tensor=2",
            "--parallel patch=2 --patch-mode full_sync --shard-weights --text-encoders host",
        ):
            with self.subTest(layout), self.served(f"{self.flags} {layout}") as (_, client):
                self.expect_same(client, loras, expected)
        with self.served(f"{self.flags} --quantize fp8") as (_, client):
            image = self.expect_same(client, loras, expected, FP8_DB)
        self.assertLess(psnr(image, expected), SAME_IMAGE_DB, "no layer was in fp8")
        self.assertLess(psnr(image, self.plain), FP8_DB)

    def test_doras_of_peft_at_any_scale_and_stacked(self) -> None:
        pipe = copy.deepcopy(self.pipe)
        targets = ["to_q", "to_out.0", "proj_in", "conv1", "conv_shortcut"]
        for name in ("one", "two"):
            config = peft.LoraConfig(r=RANK, lora_alpha=3, target_modules=targets, use_dora=True)
            pipe.unet.add_adapter(config, name)
            for key, parameter in pipe.unet.named_parameters():
                if f".{name}." in key:
                    parameter.data += 0.1 * torch.randn_like(parameter)
            pipe.unet.save_lora_adapter(self.scratch / "loras" / name, name)
        pipe.unet.eval()
        for loras in ({"one": 1.0}, {"one": 0.4}, {"one": 0.7, "two": -0.5}):
            pipe.set_adapters(list(loras), list(loras.values()))
            image = self.expect_same(self.client, loras, self.image_of(pipe))
            self.assertLess(psnr(image, self.plain), OTHER_IMAGE_DB)

    def test_lohas_and_lokrs_of_peft(self) -> None:
        settings = dict(r=RANK, alpha=3, target_modules=["to_q", "to_v", "conv1", "conv_shortcut"])
        settings |= dict(rank_pattern={"to_v": 5}, alpha_pattern={"to_q": 1})
        configs = {
            "peft-loha": peft.LoHaConfig(**settings, use_effective_conv2d=True),
            "peft-lokr": peft.LoKrConfig(**settings),
            "peft-both": peft.LoKrConfig(
                **settings, decompose_both=True, decompose_factor=8, use_effective_conv2d=True
            ),
        }
        for name, config in configs.items():
            with self.subTest(name):
                pipe = copy.deepcopy(self.pipe)
                wrapped = peft.get_peft_model(pipe.unet, config).eval()
                for key, parameter in wrapped.named_parameters():
                    if ".default" in key:
                        parameter.data.normal_(0, 0.3)
                wrapped.save_pretrained(self.scratch / "loras" / name)
                image = self.expect_same(self.client, {name: 1}, self.image_of(pipe))
                self.assertLess(psnr(image, self.plain), OTHER_IMAGE_DB)

    def test_names(self) -> None:
        expected = self.merged({"styles/locon": 1})
        for name in ("styles/locon.safetensors", "styles\\locon", "locon", "LoCon.safetensors"):
            self.expect_same(self.client, {name: 1}, expected)
        twin = self.scratch / "loras/people/locon.safetensors"
        twin.parent.mkdir()
        shutil.copy(self.scratch / "loras/loha.safetensors", twin)
        for name, message in {
            "locon": "give one of: people/locon, styles/locon",
            "styles/locno": r"did you mean styles/locon\?",
            "styles/../loha": "--lora-dir, or below it",
            str(twin): "--lora-dir, or below it",
        }.items():
            self.expect_refusal(message, self.client.generate, "", loras={name: 1})

    def test_refuses_what_it_would_have_to_pass_over(self) -> None:
        lora = {"lora_up.weight": (32, 2), "lora_down.weight": (2, 32)}
        faults = {
            "lacks one of its factors": {"hada_w1_a": (32, 2), "hada_w1_b": (2, 32)},
            "tensors of two kinds": lora | {"lokr_w1": (4, 4), "lokr_w2": (8, 8)},
            r"\[5, 4\] do not fit": {"lokr_w1": (5, 4), "lokr_w2": (8, 8)},
            r"\[16, 1\] do not fit": lora | {"dora_scale": (16, 1)},
            "oft_blocks is no part": {"oft_blocks": (4, 8, 8)},
        }
        for index, (message, shapes) in enumerate(faults.items()):
            layer = "lora_unet_mid_block_attentions_0_proj_in"
            tensors = {f"{layer}.{part}": torch.ones(shape) for part, shape in shapes.items()}
            save_file(tensors, self.scratch / f"loras/fault{index}.safetensors")
            self.expect_refusal(message, self.client.generate, "", loras={f"fault{index}": 1})
        for part, shape in (lora | {"alpha": ()}).items():
            tensors = {f"{layer}.{name}": torch.ones(sizes) for name, sizes in lora.items()}
            tensors[f"{layer}.{part}"] = torch.full(shape, torch.nan)
            save_file(tensors, self.scratch / f"loras/nan-{part}.safetensors")
            self.expect_refusal(
                "not finite: its training", self.client.generate, "", loras=f"nan-{part}"
            )

    def test_a_dora_is_never_normalised_with_other_weights_than_those_served(self) -> None:
        expected = self.merged({"dora": 1})
        folder = shutil.copytree(self.folder, self.scratch / "changing")
        (file,) = folder.glob("unet/*.safetensors")
        original = file.read_bytes()
        with self.served(self.flags, folder) as (_, client):
            file.write_bytes(original[:-4] + bytes(4))
            self.expect_refusal("needs the model's own file", client.generate, "", loras="dora")
            file.write_bytes(original)
            file.unlink()
            self.expect_same(client, {"dora": 1}, expected)


class FusedLayers(LoraCase):
    def test_norms_and_kronecker_blocks_span_the_layers_of_a_fused_one(self) -> None:
        pipe = tiny_patch_models.klein()
        pipe.save_pretrained(self.folder)
        torch.manual_seed(0)
        original = original_transformer(pipe.transformer)
        keys = {
            f"lora_unet.{name.removesuffix('.weight')}": name
            for name, weight in original.items()
            if is_matrix(name, weight)
        }
        weights = {key: original[name] for key, name in keys.items()}
        plain = self.image_of(pipe)
        expected = {}
        for name, kinds, axis in (("rows", LOKRS, 0), ("columns", EVERY_KIND, 1)):
            updates = self.write(name, weights, kinds, [axis])
            merged = {keys[key]: updates[key].applied(weights[key], 0.7) for key in keys}
            pipe.transformer = type(pipe.transformer).from_single_file(
                {key: tensor.clone() for key, tensor in (original | merged).items()},
                config=str(self.folder),
                subfolder="transformer",
                torch_dtype=torch.float32,
            )
            expected[name] = self.image_of(pipe)
        with self.served(f"--lora-dir {self.scratch}/loras --parallel tensor=2") as (_, client):
            for name, image in expected.items():
                self.expect_same(client, {name: 0.7}, image)
                self.assertLess(psnr(image, plain), OTHER_IMAGE_DB)


if __name__ == "__main__":
    unittest.main()
