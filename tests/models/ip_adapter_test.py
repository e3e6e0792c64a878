"""IP-Adapters against diffusers, on tiny models that are made as the tests run.

python tests/support/launch.py tests/models/ip_adapter_test.py [TEST]
"""

import copy
import json
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import diffusers
import tiny_models
import torch
import transformers
from diffusers_test import SAME_IMAGE_DB, Comparison, as_kind
from local_server import BIN, psnr
from PIL import Image
from safetensors.torch import save_file

Shapes = dict[str, tuple[int, ...]]

HIDDEN, POOLED = 16, 12  # The image encoder's two widths.
SMALL = dict(num_inference_steps=3, width=72, height=56)


def image_encoder(**changes: int) -> torch.nn.Module:
    sizes = dict(hidden_size=HIDDEN, intermediate_size=24, projection_dim=POOLED, image_size=28)
    sizes |= dict(patch_size=7, num_hidden_layers=3, num_attention_heads=2) | changes
    config = transformers.CLIPVisionConfig(**sizes, hidden_act="gelu", initializer_factor=2.0)
    return tiny_models.stirred(transformers.CLIPVisionModelWithProjection(config))


def layer(name: str, *shape: int) -> Shapes:
    """A linear layer or a norm, with its bias."""
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def projection_shapes(kind: str, out: int) -> Shapes:
    if kind == "plain":
        return layer("proj", 4 * out, POOLED) | layer("norm", out)
    if kind == "full":
        return layer("proj.0", HIDDEN, HIDDEN) | layer("proj.2", out, HIDDEN) | layer("proj.3", out)
    if kind == "faceid":
        return layer("proj.0", 16, 8) | layer("proj.2", 4 * out, 16) | layer("norm", out)
    width, heads = 20, 2 * 64
    shapes = {"latents": (1, 6, width)} | layer("proj_in", width, HIDDEN)
    shapes |= layer("proj_out", out, width) | layer("norm_out", out)
    for i in range(4):
        block = layer("0.norm1", width) | layer("0.norm2", width) | layer("1.0", width)
        block |= {"0.to_q.weight": (heads, width), "0.to_kv.weight": (2 * heads, width)}
        block |= {"0.to_out.weight": (width, heads)}
        block |= {"1.1.weight": (4 * width, width), "1.3.weight": (width, 4 * width)}
        shapes |= {f"layers.{i}.{name}": shape for name, shape in block.items()}
    return shapes


def write_adapter(file: Path, unet: Any, kind: str) -> Path:
    """As h94/IP-Adapter has them."""
    out = unet.config.cross_attention_dim
    shapes = {f"image_proj.{name}": shape for name, shape in projection_shapes(kind, out).items()}
    for index, name in enumerate(unet.attn_processors):
        if name.endswith("attn2.processor"):
            shape = tuple(unet.get_submodule(name.removesuffix("processor") + "to_k").weight.shape)
            shapes |= {f"ip_adapter.{index}.to_{part}_ip.weight": shape for part in "kv"}
    tensors = {name: torch.randn(shape) * shape[-1] ** -0.5 for name, shape in shapes.items()}
    for name, tensor in tensors.items():
        if tensor.ndim == 1 and name.endswith("weight"):
            tensor += 1
    save_file(tensors, file)
    return file


class IpAdapters(Comparison):
    def setUp(self) -> None:
        super().setUp()
        self.wide = self.scratch / "wide.png"  # Noise, in which another filter would show.
        Image.fromarray(torch.randint(256, (47, 101, 3), dtype=torch.uint8).numpy()).save(self.wide)
        self.tall = self.input_image("tall.png", (19, 40))

    def adapt(self, pipe: Any, kind: str, encoder: str = "image_encoder") -> tuple[Any, str]:
        """diffusers' pipeline with a new adapter, and the server's flag for it."""
        file = write_adapter(self.scratch / f"{kind}.safetensors", pipe.unet, kind)
        self.save(image_encoder(), encoder)
        adapted = copy.deepcopy(pipe)
        adapted.load_ip_adapter(self.scratch, "", file.name, image_encoder_folder=encoder)
        return adapted, f"--ip-adapter {file}"

    def expect_prompted(
        self, server: Any, pipe: Any, files: list[Path], scale: float = 1, **request: Any
    ) -> Image.Image:
        pipe.set_ip_adapter_scale(scale)
        flags = request.pop("flags", "") + "".join(f" --reference {file}" for file in files)
        flags += "" if scale == 1 else f" --reference-scale {scale}"
        extra = request.pop("extra", {}) | dict(ip_adapter_image=[list(map(Image.open, files))])
        return self.expect_same(server, pipe, flags, extra, **SMALL | request)

    def check(self, model: Path, flags: str) -> subprocess.CompletedProcess[str]:
        command = [BIN / "tessera-server", "--check", "--model", model, *flags.split()]
        return subprocess.run(command, capture_output=True, text=True)

    def test_the_plain_adapter_of_sd(self) -> None:
        pipe = tiny_models.stable_diffusion()
        net = tiny_models.controlnet(pipe)
        adapted, flags = self.adapt(pipe, "plain")
        flags += f" --controlnet a={self.save(net, 'net')} --max-batch 4"
        with self.serve(self.save(pipe), flags) as server, ThreadPoolExecutor(4) as pool:
            plain = self.expect_same(server, pipe, **SMALL)
            wide = self.expect_prompted(server, adapted, [self.wide])
            both = self.expect_prompted(server, adapted, [self.tall, self.wide], 0.6)
            self.assertLess(max(psnr(wide, plain), psnr(both, plain), psnr(both, wide)), 50)
            ignored = self.expect_prompted(server, adapted, [self.wide], 0)
            self.assertEqual(ignored.tobytes(), plain.tobytes())

            edges = self.input_image("edges.png")
            steered = as_kind(diffusers.StableDiffusionControlNetPipeline, adapted, controlnet=net)
            control = dict(flags=f"--control a={edges}", extra=dict(image=Image.open(edges)))
            self.expect_prompted(server, steered, [self.tall], **control)

            chunks = [pipe.encode_prompt(text, "cpu", 1, False)[0] for text in ("red hills", "sea")]
            (expected,) = adapted(
                prompt_embeds=torch.cat(chunks, 1),
                ip_adapter_image=Image.open(self.wide),
                guidance_scale=1,
                num_inference_steps=3,
                generator=torch.Generator().manual_seed(3),
            ).images
            long = "--prompt-syntax webui --prompt 'red hills BREAK sea' --guidance 1 --steps 3"
            got = server.generate(f"{long} --seed 3 --reference {self.wide}")
            self.assertGreater(psnr(got, expected), SAME_IMAGE_DB)

            words = ["", *(f"--reference {file}" for file in (self.wide, self.tall))]
            words.append(f"{words[1]} --reference-scale 0.3")
            requests = [f"--seed 1 --steps 6 {given}" for given in words]
            alone = [server.generate(request) for request in requests]
            self.assertLess(psnr(alone[1], alone[2]), 55)
            for got, expected in zip(pool.map(server.generate, requests), alone, strict=True):
                self.assertGreater(psnr(got, expected), SAME_IMAGE_DB)

            thread = self.input_image("thread.png", (16384, 1))
            self.assertEqual(server.generate(f"--steps 1 --reference {thread}").size, (64, 64))
            self.expect_refusal(server, f"--reference {self.wide} " * 5, "at most 4")

    def test_the_plus_adapter_of_sdxl_in_every_layout(self) -> None:
        pipe = tiny_models.sdxl()
        adapted, flags = self.adapt(pipe, "plus", "vit")
        model, flags = self.save(pipe), f"{flags} --image-encoder {self.scratch / 'vit'}"
        for layout in (
            "pipeline=2,tensor=2",
            "cfg=2,patch=2 --shard-weights",
            "sequence=2 --text-encoders host",
        ):
            with self.serve(model, f"{flags} --parallel {layout}") as server:
                prompted = self.expect_prompted(server, adapted, [self.wide, self.tall], 0.8)
                self.assertLess(psnr(prompted, self.expect_same(server, pipe, **SMALL)), 50)

    def test_the_full_adapter_in_img2img_with_more_ranks_than_heads(self) -> None:
        pipe = tiny_models.stable_diffusion(attention_head_dim=1)
        adapted, flags = self.adapt(pipe, "full")
        redraw = as_kind(diffusers.StableDiffusionImg2ImgPipeline, adapted)
        with self.serve(self.save(pipe), f"{flags} --parallel tensor=2") as server:
            self.expect_prompted(server, redraw, [self.wide], image=self.input_image("in.png"))

    def test_what_is_counted_and_what_is_refused(self) -> None:
        pipe = tiny_models.stable_diffusion()
        model = self.save(pipe)
        file = write_adapter(self.scratch / "plain.safetensors", pipe.unet, "plain")
        flags = f"--ip-adapter {file}"
        self.assertRegex(self.check(model, flags).stderr, "image_encoder: .*pass --image-encoder")
        encoder = image_encoder()
        self.save(encoder, "image_encoder")
        report = self.check(model, flags).stdout
        self.assertRegex(report, rf"image_encoder .*\({encoder.num_parameters()}\) from /")

        describe = [BIN / "tessera-worker", "--describe", "--model", model]
        without, added = (
            json.loads(subprocess.check_output(describe + more)) for more in ([], flags.split())
        )
        self.assertGreater(added["offloadable_parameters"], without["offloadable_parameters"])

        narrow = self.save(image_encoder(projection_dim=8), "narrow")
        faceid = write_adapter(self.scratch / "faceid.safetensors", pipe.unet, "faceid")
        other = write_adapter(self.scratch / "xl.safetensors", tiny_models.sdxl().unet, "plain")
        for given, message in {
            f"{flags} --image-encoder {narrow}": "gives 8 .* reads 12.*models/image_encoder",
            f"--ip-adapter {faceid}": "FaceID",
            f"--ip-adapter {other}": "over 24 channels.*of the model's family",
            f"--ip-adapter {narrow}/model.safetensors": "is not an IP-Adapter",
            f"--image-encoder {narrow}": "needs an --ip-adapter",
            f"--controlnet a={file}": "pass it as --ip-adapter",
        }.items():
            self.assertRegex(self.check(model, given).stderr, message)


if __name__ == "__main__":
    torch.set_num_threads(1)
    diffusers.logging.set_verbosity_error()
    unittest.main()
