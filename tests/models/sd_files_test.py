"""The files of the Stable Diffusion families as people have them, against diffusers.

python tests/support/launch.py tests/models/sd_files_test.py [TEST]
"""

import copy
import subprocess
import unittest
from pathlib import Path
from typing import Any

import diffusers
import tiny_models
import torch
from diffusers_test import Comparison, as_kind
from local_server import BIN, psnr
from make_single_files import (
    Tensors,
    open_clip,
    original_layout,
    original_unet,
    original_vae,
    prefixed,
)
from PIL import Image
from safetensors.torch import save_file

SMALL = dict(num_inference_steps=3, width=72, height=56)


def original_controlnet(net: Any) -> Tensors:
    """Its first half is named as a UNet's, and diffusers must read it back."""
    half = copy.deepcopy(net)
    half.up_blocks, half.conv_norm_out, half.conv_out = [], None, None
    tensors = original_unet(half)
    hint = net.controlnet_cond_embedding
    layers = {
        f"input_hint_block.{2 * i}.": conv
        for i, conv in enumerate([hint.conv_in, *hint.blocks, hint.conv_out])
    }
    layers |= {f"zero_convs.{i}.0.": conv for i, conv in enumerate(net.controlnet_down_blocks)}
    for prefix, conv in (layers | {"middle_block_out.0.": net.controlnet_mid_block}).items():
        tensors |= prefixed(prefix, conv.state_dict())
    read = diffusers.loaders.single_file_utils.convert_controlnet_checkpoint(tensors, net.config)
    # diffusers 0.43 passes over SDXL's label_emb.
    meant = {name: t for name, t in net.state_dict().items() if "add_embedding" not in name}
    torch.testing.assert_close(read, meant)
    return tensors


class Files(Comparison):
    def write(self, name: str, tensors: Tensors) -> Path:
        file = self.scratch / f"{name}.safetensors"
        save_file({key: tensor.contiguous().clone() for key, tensor in tensors.items()}, file)
        return file

    def refusal(self, model: Path, flags: str = "") -> str:
        command = [BIN / "tessera-server", "--check", "--model", model, *flags.split()]
        return subprocess.run(command, capture_output=True, text=True).stderr


class ControlNets(Files):
    def expect_steered(self, pipe: Any, kind: type, files: list[tuple[Any, Tensors]]) -> None:
        edges = self.input_image("edges.png")
        flags = [f"--controlnet n{i}={self.write(str(i), t)}" for i, (_, t) in enumerate(files)]
        with self.serve(self.save(pipe, kind.__name__), " ".join(flags)) as server:
            plain = self.expect_same(server, pipe, **SMALL)
            for i, (net, _) in enumerate(files):
                steered, extra = as_kind(kind, pipe, controlnet=net), dict(image=Image.open(edges))
                got = self.expect_same(server, steered, f"--control n{i}={edges}", extra, **SMALL)
                self.assertLess(psnr(got, plain), 45)

    def test_sd2_in_both_namings(self) -> None:
        pipe = tiny_models.stable_diffusion(version=2)
        net = tiny_models.controlnet(pipe)
        files = [prefixed("control_model.", original_controlnet(net)), net.state_dict()]
        kind = diffusers.StableDiffusionControlNetPipeline
        self.expect_steered(pipe, kind, [(net, tensors) for tensors in files])

    def test_sdxl_whole_and_distilled(self) -> None:
        pipe = tiny_models.sdxl()
        whole = tiny_models.controlnet(pipe)
        files = [(whole, original_controlnet(whole))]
        for changes in (
            dict(down_block_types=["DownBlock2D"] * 3, mid_block_type="UNetMidBlock2D"),
            dict(transformer_layers_per_block=[0, 0, 1]),
        ):
            net = type(whole).from_config(whole.config, **changes)
            net.load_state_dict(whole.state_dict(), strict=False)
            files.append((net.eval(), net.state_dict()))
        self.expect_steered(pipe, diffusers.StableDiffusionXLControlNetPipeline, files)

    def test_other_kinds_and_families_are_refused_by_name(self) -> None:
        pipe = tiny_models.stable_diffusion()
        model, own = self.save(pipe), tiny_models.controlnet(pipe).state_dict()
        one = torch.ones(1)
        for name, tensors, message in (
            ("xl", tiny_models.controlnet(tiny_models.sdxl()).state_dict(), "another family"),
            ("t2i", {"body.0.block1.weight": one}, "T2I adapter"),
            ("lllite", {"lllite_unet_input_blocks_4.up.0.bias": one}, "LLLite"),
            ("lora", own | {"lora_controlnet": one}, "control-LoRA"),
            ("union", own | {"task_embedding": one}, "union"),
            ("diff", own | {"difference": one}, "difference from its model"),
            ("v11e_shuffle", own, "global_pool_conditions"),
            ("other", {"weight": one}, "holds no ControlNet"),
        ):
            flags = f"--controlnet a={self.write(name, tensors)}"
            self.assertIn(message, self.refusal(model, flags))
        self.assertIn("pass it as --controlnet", self.refusal(self.write("own", own)))


class Checkpoints(Files):
    def test_sdxl_in_fp8(self) -> None:
        pipe = tiny_models.sdxl()
        folder = self.save(pipe)
        tensors = original_layout(pipe.to(torch.float8_e4m3fn))
        with self.serve(self.write("fp8", tensors), f"--model-config {folder}") as server:
            self.expect_same(server, pipe.to(torch.float32), **SMALL)

    def test_the_refiner_as_a_folder_and_as_a_file(self) -> None:
        parts = tiny_models.sdxl(cross_attention_dim=16, projection_class_embeddings_input_dim=56)
        pipe = diffusers.StableDiffusionXLImg2ImgPipeline(
            **parts.components | dict(text_encoder=None, tokenizer=None),
            requires_aesthetics_score=True,
            force_zeros_for_empty_prompt=False,
            add_watermarker=False,
        )
        tensors = prefixed("model.diffusion_model.", original_unet(pipe.unet))
        tensors |= prefixed("first_stage_model.", original_vae(pipe.vae))
        tensors |= prefixed("conditioner.embedders.0.model.", open_clip(pipe.text_encoder_2))
        folder, image = self.save(pipe), self.input_image("in.png")
        for model, flags in (folder, ""), (self.write("a", tensors), f"--model-config {folder}"):
            with self.serve(model, flags) as server:
                self.expect_same(server, pipe, image=image, num_inference_steps=10)

    def test_guidance_embeddings(self) -> None:
        sd, xl = (
            make(time_cond_proj_dim=32) for make in (tiny_models.stable_diffusion, tiny_models.sdxl)
        )
        sd.scheduler, xl.scheduler = diffusers.LCMScheduler(), diffusers.LCMScheduler()
        sd = as_kind(diffusers.LatentConsistencyModelPipeline, sd)
        with self.serve(self.save(sd, "sd")) as server:
            weak = self.expect_same(server, sd, guidance_scale=2, **SMALL)
            self.assertLess(
                psnr(self.expect_same(server, sd, guidance_scale=7.3, **SMALL), weak), 50
            )
            usual = self.expect_same(server, sd, guidance_scale=8.5, num_inference_steps=4)
            self.assertEqual(
                server.generate("--seed 3 --prompt 'red hills at dawn!'").tobytes(), usual.tobytes()
            )

        train = [BIN / "tessera-train", "--device", "cpu", "--model", self.scratch / "sd"]
        train += ["--data", self.scratch, "--out", self.scratch / "tuned"]
        refusal = subprocess.run(train, capture_output=True, text=True, timeout=120).stderr
        self.assertRegex(refusal, "guidance embedding .* cannot be trained")

        key = "time_embedding.cond_proj.weight"
        tensors = original_layout(xl) | {f"model.diffusion_model.{key}": xl.unet.state_dict()[key]}
        base = tiny_models.sdxl()
        flags = f"--model-config {self.save(base)} --parallel pipeline=2"
        xl.scheduler = diffusers.LCMScheduler.from_config(base.scheduler.config)
        with self.serve(self.write("xl", tensors), flags) as server:
            self.expect_same(server, xl, "--scheduler lcm", **SMALL)


class Playground(Files):
    STATISTICS = dict(latents_mean=[-0.4, 0.2, 0.6, -0.1], latents_std=[1.5, 0.75, 2.0, 1.25])

    def setUp(self) -> None:
        super().setUp()
        self.pipe = tiny_models.sdxl()
        self.base = self.save(self.pipe, "base")

    def standardise(self) -> None:
        self.pipe.vae.register_to_config(**self.STATISTICS, scaling_factor=0.5)

    def test_standardised_latents_hold_both_ways_and_with_another_vae(self) -> None:
        self.standardise()
        image, mask = self.input_image("in.png"), self.input_image("mask.png", mode="L")
        inpaint = as_kind(diffusers.StableDiffusionXLInpaintPipeline, self.pipe)
        # diffusers' pipeline only scales what it encodes, though it undoes all when it decodes.
        mean, deviation = (torch.tensor(v).view(1, 4, 1, 1) for v in self.STATISTICS.values())
        scaled = inpaint._encode_vae_image
        inpaint._encode_vae_image = lambda *a, **k: (scaled(*a, **k) - 0.5 * mean) / deviation
        with self.serve(self.save(self.pipe), f"--vae {self.base}") as server:
            self.expect_same(server, self.pipe, **SMALL)
            redraw = as_kind(diffusers.StableDiffusionXLImg2ImgPipeline, self.pipe)
            self.expect_same(server, redraw, image=image, num_inference_steps=10)
            self.expect_same(server, inpaint, image=image, mask_image=mask, **SMALL)

    def test_a_file_with_edm_mean_and_edm_std(self) -> None:
        self.standardise()
        self.pipe.scheduler = diffusers.EDMDPMSolverMultistepScheduler()
        tensors = original_layout(self.pipe)
        for key, values in self.STATISTICS.items():
            tensors[key.replace("latents", "edm")] = torch.tensor(values).view(1, 4, 1, 1)
        with self.serve(self.write("a", tensors), f"--model-config {self.base}") as server:
            self.expect_same(server, self.pipe, **SMALL)

    def test_a_file_with_edm_vpred(self) -> None:
        sigmas = dict(sigma_min=2**-8, sigma_max=120.0)
        self.pipe.scheduler = diffusers.EDMDPMSolverMultistepScheduler(
            **sigmas, sigma_data=1.0, sigma_schedule="exponential", prediction_type="v_prediction"
        )
        tensors = original_layout(self.pipe)
        tensors |= {f"edm_vpred.{key}": torch.tensor(value) for key, value in sigmas.items()}
        with self.serve(self.write("a", tensors), f"--model-config {self.base}") as server:
            self.expect_same(server, self.pipe, **SMALL)


if __name__ == "__main__":
    torch.set_num_threads(1)
    diffusers.logging.set_verbosity_error()
    unittest.main()
