"""Whole requests through the fused kernels, which a worker runs on the simulator.

python tests/models/fused_test.py [TEST]
"""

import os
import shutil
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from diffusers_test import Comparison, Loras, with_scheduler  # isort: skip

import diffusers
import lora_kinds_test as lycoris
import numpy as np
import tiny_models
import tiny_patch_models
import torch
from ip_adapter_test import image_encoder, write_adapter
from local_server import BIN, psnr, serve
from PIL import Image
from tiny_transformers import CORPUS, make_ltx

SIMULATED = BIN.parent / "simulated" / "bin"
# Against diffusers in fp32.
FP16_DB = 45
FP8_DB = 30
SMALL = dict(width=64, height=96, num_inference_steps=3)
PROMPT = "purple mountains at sunset"
POSTCARD_FLAGS = f"--prompt '{PROMPT}' --seed 3 --steps 3 --guidance 4.5 --size 64x96"


class Simulated(Comparison):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.dict(os.environ, TESSERA_CACHE=str(self.scratch / "cache")))

    def serve(self, model, flags=""):
        return serve(f"--model {model} --device cpu --threads 1 {flags}", programs=SIMULATED)

    def choices(self):
        return "".join(file.read_text() for file in self.scratch.glob("cache/kernels/*"))

    def postcard(self):
        pipe = diffusers.StableDiffusionXLPipeline.from_pretrained(
            tiny_models.POSTCARD, add_watermarker=False, dtype=torch.float32
        )
        pipe.set_progress_bar_config(disable=True)
        generator = torch.Generator().manual_seed(3)
        return pipe(PROMPT, guidance_scale=4.5, generator=generator, **SMALL).images[0]


class Images(Simulated):
    def test_fp32_is_the_image_of_diffusers_alone_and_in_bands(self):
        pipe = tiny_models.sdxl()
        folder = self.save(pipe)
        for layout in ("", "--parallel patch=2 --patch-mode full_sync", "--parallel tensor=2"):
            with self.subTest(layout), self.serve(folder, layout) as server:
                self.expect_same(server, pipe, **SMALL)
        self.assertIn("cublaslt", self.choices())

    def test_each_sampler_that_is_one_kernel(self):
        for pipe in (tiny_models.stable_diffusion(), tiny_models.stable_diffusion(version=2)):
            with self.serve(self.save(pipe, str(id(pipe)))) as server:
                for name, kind in {
                    "euler": diffusers.EulerDiscreteScheduler,
                    "euler-ancestral": diffusers.EulerAncestralDiscreteScheduler,
                    "ddim": diffusers.DDIMScheduler,
                    "dpmpp-2m": diffusers.DPMSolverMultistepScheduler,
                }.items():
                    changed = with_scheduler(pipe, kind)
                    # As the pipeline's constructor would.
                    changed.scheduler.register_to_config(clip_sample=False)
                    self.expect_same(server, changed, f"--scheduler {name}", width=32, height=32)

    def test_the_tensor_cores_forms_in_fp16_and_fp8(self):
        expected = self.postcard()
        for flags, least in [
            ("--dtype fp16", FP16_DB),
            ("--dtype fp16 --parallel patch=2 --patch-mode full_sync", FP16_DB),
            ("--dtype fp8", FP8_DB),
            ("--dtype bf16 --quantize fp8 --parallel patch=2 --patch-mode full_sync", FP8_DB),
        ]:
            with self.subTest(flags), self.serve(tiny_models.POSTCARD, flags) as server:
                self.assertGreater(psnr(server.generate(POSTCARD_FLAGS), expected), least)
        for layer in ("fp16 conv3", "fp16 upsampling", "fp16 fp8 linear", "bf16 fp8 conv3"):
            self.assertRegex(self.choices(), f"{layer}.*\ttiles")

    def test_displaced_bands_are_those_of_the_reference(self):
        folder = self.save(tiny_models.sdxl())
        for mode in ("corrected_async_gn", "stale_gn"):
            images = []
            for kernels in ("fused", "reference"):
                flags = f"--parallel patch=2 --patch-mode {mode} --warmup-steps 0"
                with self.serve(folder, f"{flags} --kernels {kernels}") as server:
                    images.append(server.generate(POSTCARD_FLAGS))
            self.assertGreater(psnr(*images), 65, mode)

    def test_merged_loras_that_take_turns_are_those_of_diffusers(self):
        loras = Loras()
        loras.pipe, loras.folder = tiny_models.sdxl(), self.scratch
        for name in ("one", "two"):
            loras.write_peft(name, loras.factors())
        pipes = {"--lora one:0.7": loras.adapted(one=0.7), "--lora two": loras.adapted(two=1.0)}
        pipes[""] = loras.pipe
        request = dict(width=32, height=32, num_inference_steps=4)
        with self.serve(self.save(loras.pipe), f"--lora-dir {self.scratch}") as server:
            alone = [self.expect_same(server, pipes[flags], flags, **request) for flags in pipes]
            same = "--prompt 'red hills at dawn!' --guidance 4.5 --steps 4 --size 32x32 --seed 3"
            with ThreadPoolExecutor() as pool:
                together = pool.map(lambda flags: server.generate(f"{same} {flags}"), pipes)
                for image, expected in zip(together, alone, strict=True):
                    self.assertGreater(psnr(image, expected), 65)

    def test_a_web_uis_recipe_is_that_of_the_reference(self):
        pipe = tiny_models.sdxl()
        lycoris.LoraCase.scratch = self.scratch
        lycoris.LoraCase.write(
            "dora", lycoris.Sdxl.weights_of(pipe), lycoris.EVERY_KIND, axes=(None, 0, 1)
        )
        self.save(image_encoder(), "image_encoder")
        adapter = write_adapter(self.scratch / "adapter.safetensors", pipe.unet, "plus")
        model, photo = self.save(pipe), self.input_image("photo.png", (32, 32))
        flags = f"--lora-dir {self.scratch}/loras --ip-adapter {adapter}"
        flags += f" --controlnet edges={self.save(tiny_models.controlnet(pipe), 'edges')}"
        request = "--prompt-syntax webui --prompt '(red:1.2) hills BREAK dawn <lora:dora:0.7>'"
        request += f" --reference {photo} --control edges={photo} --control-end 0.5 --seed 3"
        request += " --steps 2 --guidance 1.5 --hires-scale 1.5 --scheduler 'DPM++ 2M Karras'"
        with self.serve(model, f"{flags} --kernels reference") as server:
            expected = server.generate(request)
        self.assertGreater(np.asarray(expected).std(), 10)
        for dtype, least in [("fp32", 65), ("fp16", FP16_DB)]:
            with self.subTest(dtype), self.serve(model, f"{flags} --dtype {dtype}") as server:
                self.assertGreater(psnr(server.generate(request), expected), least)

    def test_a_video_is_that_of_diffusers(self):
        pipe = diffusers.LTXPipeline.from_pretrained(make_ltx(self.scratch / "ltx"))
        pipe.set_progress_bar_config(disable=True)
        generator = torch.Generator().manual_seed(5)
        ((expected,),) = pipe(CORPUS[0], num_frames=1, generator=generator, **SMALL).frames
        flags = f"--prompt '{CORPUS[0]}' --frames 1 --steps 3 --size 64x96 --seed 5"
        with self.serve(self.scratch / "ltx") as server:
            out = self.scratch / "frames" / "clip.png"
            out.parent.mkdir()
            subprocess.run(server.command(f"generate {flags} --out {out}"), check=True)
        (frame,) = out.parent.iterdir()
        self.assertGreater(np.asarray(expected).std(), 10)
        self.assertGreater(psnr(Image.open(frame).convert("RGB"), expected), 65)


class Transformers(Simulated):
    """FLUX.1, and with CFG, so in batches of two, FLUX.2 klein and Z-Image."""

    def families(self):
        for name, pipe in {
            "flux": tiny_patch_models.flux(),
            "klein": tiny_patch_models.klein(is_distilled=False),
            "z-image": tiny_patch_models.z_image(),
        }.items():
            yield name, pipe, tiny_patch_models.saved(pipe, self.scratch / name)

    def test_fp32_is_the_image_of_diffusers(self):
        layouts = {"flux": "tensor=2", "klein": "replica=1", "z-image": "sequence=2"}
        for name, pipe, folder in self.families():
            with self.subTest(name), self.serve(folder, f"--parallel {layouts[name]}") as server:
                self.expect_same(server, pipe, **SMALL)

    def test_16_bits_and_fp8(self):
        # Guidance magnifies roundings, whichever kernels make them.
        request = f"--prompt '{PROMPT}' --seed 3 --steps 3 --guidance 1.5 --size 64x96"
        for name, pipe, folder in self.families():
            generator = torch.Generator().manual_seed(3)
            (expected,) = pipe(
                prompt=PROMPT, guidance_scale=1.5, generator=generator, **SMALL
            ).images
            for flags, least in [
                ("--dtype fp16", FP16_DB),
                ("--dtype bf16 --quantize fp8", FP8_DB),
            ]:
                with self.subTest(f"{name} {flags}"), self.serve(folder, flags) as server:
                    self.assertGreater(psnr(server.generate(request), expected), least)
        for layer in ("fp16 linear.*swiglu", "fp16 linear.*gate residual", "fp8 linear.*to fp8"):
            self.assertRegex(self.choices(), f"{layer}.*\ttiles")

    def test_the_self_test_checks_the_forms_of_flux(self):
        folder = tiny_patch_models.saved(tiny_patch_models.flux(), self.scratch / "flux")
        command = [SIMULATED / "tessera", "bench", "--self-test", "--device", "cpu"]
        command += ["--model", folder, "--dtype", "bf16", "--size", "32x32", "--steps", "1"]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertRegex(done.stdout, r"(?s)each head with RoPE.*SwiGLU.*tanh-gelu")


class Faults(Simulated):
    """The simulator's convolution has the fault that SIMULATED_FAULT names."""

    def test_a_form_that_is_wrong_fails_or_kills_its_worker_is_left_out(self):
        expected = self.postcard()
        for fault, layout in [
            ("wrong", ""),
            ("nan", ""),
            ("error", ""),
            ("crash", "--parallel cfg=2"),
            ("hang", "--step-timeout 15"),
        ]:
            shutil.rmtree(self.scratch / "cache", ignore_errors=True)
            with (
                self.subTest(fault),
                mock.patch.dict(os.environ, SIMULATED_FAULT=fault),
                self.serve(tiny_models.POSTCARD, f"--dtype fp16 {layout}") as server,
            ):
                self.assertGreater(psnr(server.generate(POSTCARD_FLAGS), expected), FP16_DB)
                self.assertRegex(self.choices(), "linear.*\ttiles")
                self.assertRegex(self.choices(), "conv.*\tcudnn")
                self.assertNotRegex(self.choices(), "conv.*tiles")
                self.assertRegex((server.scratch / "log").read_text(), "hopper_conv")
                status = subprocess.check_output(server.command("status"), text=True)
                self.assertIn("hopper_conv", status)
                self.assertRegex(
                    server.get("/metrics"), r'tessera_kernel_left_out\{form="hopper_conv".*\} 1'
                )
                self.assertEqual(sum(server.series("tessera_kernel_left_out")), 1)

    def test_reference_kernels_run_no_form(self):
        with (
            mock.patch.dict(os.environ, SIMULATED_FAULT="crash"),
            self.serve(tiny_models.POSTCARD, "--dtype fp16 --kernels reference") as server,
        ):
            self.assertGreater(psnr(server.generate(POSTCARD_FLAGS), self.postcard()), FP16_DB)
            self.assertEqual(sum(server.series("tessera_kernel_left_out")), 0)
        self.assertEqual(self.choices(), "")

    def test_the_self_test_names_the_form_and_goes_on(self):
        command = [SIMULATED / "tessera", "bench", "--self-test", "--device", "cpu"]
        command += ["--dtype", "fp16", "--size", "32x32", "--steps", "1"]
        sound = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(sound.returncode, 0, sound.stdout + sound.stderr)
        self.assertRegex(sound.stdout, r"(?s)A simulated card.*upsampling convolution.*tiles")
        with mock.patch.dict(os.environ, SIMULATED_FAULT="crash"):
            faulty = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(faulty.returncode, 1)
        self.assertRegex(faulty.stdout, r"(?s)hopper_conv.*guidance and a sampler")


if __name__ == "__main__":
    unittest.main(defaultTest=["Images", "Transformers", "Faults"])
