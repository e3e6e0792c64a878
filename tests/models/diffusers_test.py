"""Whole requests against diffusers, on tiny models that are made as the tests run.

    python tests/models/diffusers_test.py [TEST]

Needs tools/setup/requirements/reference.txt.
"""

import copy
import io
import json
import subprocess
import sys
import tempfile
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "bench"))
sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "fixtures"))

import diffusers
import numpy as np
import peft
import tiny_models
import torch
from local_server import BIN, psnr, serve
from make_single_files import original_unet, write_single_file
from PIL import Image
from safetensors.torch import save_file

SAME_IMAGE_DB = 65
FLAGS = {
    "num_inference_steps": "steps",
    "guidance_scale": "guidance",
    "mask_image": "mask",
    "negative_prompt": "negative-prompt",
    "guidance_rescale": "guidance-rescale",
    "clip_skip": "clip-skip",
}
EXACT_LAYOUTS = [
    "",
    "--parallel cfg=2,patch=2 --patch-mode full_sync",
    "--parallel pipeline=2,tensor=2",
]


class Comparison(unittest.TestCase):
    def setUp(self):
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def save(self, model, name="model"):
        model.save_pretrained(self.scratch / name)
        return self.scratch / name

    def input_image(self, name, size=(72, 56), mode="RGB"):
        """Smooth, and of odd sizes at the UNet's levels."""
        coarse = torch.randint(256, (3, 4, 3), dtype=torch.uint8).numpy()
        image = Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).convert(mode)
        image.save(self.scratch / name)
        return self.scratch / name

    def serve(self, model, flags=""):
        return serve(f"--model {model} --device cpu --threads 1 {flags}")

    def expect_same(self, server, pipe, flags="", extra=None, **request):
        """`request`, in diffusers' words, goes to both; `flags` and `extra` go to one each."""
        if not isinstance(pipe, diffusers.DDPMPipeline):
            request = dict(prompt="red hills at dawn!", guidance_scale=4.5) | request
        request = dict(num_inference_steps=5) | request
        arguments = {k: Image.open(v) if isinstance(v, Path) else v for k, v in request.items()}
        pipe.set_progress_bar_config(disable=True)
        generator = torch.Generator().manual_seed(3)
        (expected,) = pipe(**arguments, **extra or {}, generator=generator).images
        self.assertGreater(np.asarray(expected).std(), 10, "a flat image would prove nothing")

        if "width" in request:
            request["size"] = f"{request.pop('width')}x{request.pop('height')}"
        flags += "".join(f" --{FLAGS.get(key, key)} '{value}'" for key, value in request.items())
        got = server.generate(f"--seed 3 {flags}")
        self.assertGreater(psnr(got, expected), SAME_IMAGE_DB, flags)
        return got

    def expect_refusal(self, server, flags, message):
        with self.assertRaisesRegex(RuntimeError, f"INVALID_ARGUMENT.*{message}"):
            server.generate(flags)


def as_kind(kind, pipe, **more):
    parts = pipe.components | more
    xl = "text_encoder_2" in parts
    return kind(
        **parts, **dict(add_watermarker=False) if xl else dict(requires_safety_checker=False)
    )


def with_scheduler(pipe, kind):
    changed = copy.copy(pipe)
    # As saved: a scheduler in memory does not pass on the values that were its defaults.
    changed.scheduler = kind.from_config(json.loads(pipe.scheduler.to_json_string()))
    return changed


def refresh_deep_levels(unet, every):
    """The last block gets what the one before it made at the latest of every so many steps."""
    state = {"step": 0, "timestep": -1}

    def count(_, arguments):
        state["step"] = 0 if arguments[1] > state["timestep"] else state["step"] + 1
        state["timestep"] = arguments[1]

    def freeze(_module, _arguments, output):
        if state["step"] % every == 0:
            state["kept"] = output
        return state["kept"]

    unet.register_forward_pre_hook(count)
    unet.up_blocks[-2].register_forward_hook(freeze)


class Families(Comparison):
    def test_clip_skip_and_guidance_rescale(self):
        for pipe in (tiny_models.stable_diffusion(), tiny_models.sdxl()):
            with self.serve(self.save(pipe, type(pipe).__name__)) as server:
                # diffusers' SD pipeline looks for the last norm where transformers 4 had it.
                norm = pipe.text_encoder.final_layer_norm
                pipe.text_encoder.text_model = SimpleNamespace(final_layer_norm=norm)
                self.expect_same(server, pipe, clip_skip=1, negative_prompt="sea")
                self.expect_same(server, pipe, guidance_rescale=0.7, width=72, height=56)

    def test_cached_steps_equal_a_unet_whose_deep_levels_are_frozen(self):
        for pipe in (tiny_models.stable_diffusion(), tiny_models.sdxl()):
            folder = self.save(pipe, type(pipe).__name__)
            refresh_deep_levels(pipe.unet, every=3)
            for layout in ("", "--parallel cfg=2,tensor=2"):
                with self.serve(folder, layout) as server:
                    self.expect_same(server, pipe, "--cache-interval 3", width=72, height=56)
        with self.serve(folder, "--parallel pipeline=2") as server:
            self.expect_refusal(server, "--cache-interval 2", "without pipeline")

    def test_uneven_depths_and_short_middles(self):
        like_ssd_1b = tiny_models.sdxl(
            transformer_layers_per_block=[1, [1, 2], [2, 1]],
            reverse_transformer_layers_per_block=[[1, 2, 3], [2, 1, 1], 1],
            mid_block_type="UNetMidBlock2D",
        )
        like_tiny_sd = tiny_models.stable_diffusion(mid_block_type=None, layers_per_block=1)
        like_tiny_sd = with_scheduler(like_tiny_sd, diffusers.DPMSolverMultistepScheduler)
        for name, pipe in (("ssd", like_ssd_1b), ("tiny", like_tiny_sd)):
            with self.serve(self.save(pipe, name), "--parallel pipeline=3") as server:
                self.expect_same(server, pipe)

    def test_unconditional(self):
        pipe = tiny_models.ddpm(attention_head_dim=8)
        for layout in EXACT_LAYOUTS:
            with self.serve(self.save(pipe), layout) as server:
                self.expect_same(server, pipe)
                self.expect_refusal(server, "--size 18x16", "multiple of 4")

    def test_clients_with_different_samplers_share_batches(self):
        pipe = tiny_models.stable_diffusion(version=2)
        names = ["ddpm", "ddim", "pndm", "euler", "euler-ancestral", "dpmpp-2m", "unipc", "lcm"]
        requests = [f"--seed 1 --scheduler {name} --steps {20 + i}" for i, name in enumerate(names)]
        with self.serve(self.save(pipe), "--max-batch 9") as server, ThreadPoolExecutor(9) as pool:
            alone = [server.generate(request) for request in requests]
            for got, expected in zip(pool.map(server.generate, requests), alone, strict=True):
                self.assertGreater(psnr(got, expected), SAME_IMAGE_DB)
            batches = server.series("tessera_batch_size_images_(?:sum|count)")
            self.assertNotEqual(*batches)
            self.expect_refusal(server, "--scheduler lcm --steps 51", "50")
            self.assertEqual(server.series("tessera_group_restarts_total"), [0])

    def test_single_files(self):
        pipes = [
            tiny_models.stable_diffusion(),
            tiny_models.stable_diffusion(2),
            tiny_models.sdxl(),
        ]
        for index, pipe in enumerate(pipes):
            folder, file = self.save(pipe, str(index)), self.scratch / f"{index}.safetensors"
            is_sdxl = pipe is pipes[-1]
            write_single_file(folder, file, ("v_pred", "ztsnr") if is_sdxl else ())
            if is_sdxl:
                marked = dict(prediction_type="v_prediction", rescale_betas_zero_snr=True)
                pipe.scheduler = type(pipe.scheduler).from_config(pipe.scheduler.config, **marked)
            for weights in folder.glob("*/*.safetensors"):
                weights.unlink()
            with self.serve(file, f"--model-config {folder}") as server:
                self.expect_same(server, pipe)

    def test_another_vae_and_check(self):
        pipe = tiny_models.stable_diffusion()
        model = self.save(pipe)
        pipe.vae = tiny_models.vae()
        flags = f"--vae {self.save(pipe.vae, 'better')}"
        with self.serve(model, flags) as server:
            self.expect_same(server, pipe)

        check = [BIN / "tessera-server", "--check", "--model", model, *flags.split()]
        report = subprocess.check_output(check, text=True)
        for name in ("unet", "vae", "text_encoder"):
            self.assertRegex(report, rf"{name} .*\({getattr(pipe, name).num_parameters()}\) from /")
        self.assertIn("better/diffusion_pytorch_model.safetensors", report)
        (model / "unet" / "diffusion_pytorch_model.safetensors").write_text("")
        failed = subprocess.run(check, capture_output=True, text=True)
        self.assertEqual(failed.returncode, 1)
        self.assertIn("the file is empty", failed.stderr)


class InputImages(Comparison):
    def test_image_to_image_and_inpainting(self):
        image, mask = (
            self.input_image("in.png", (75, 61)),
            self.input_image("mask.png", (30, 30), "L"),
        )
        for pipe in (tiny_models.stable_diffusion(), tiny_models.sdxl()):
            redraw = diffusers.AutoPipelineForImage2Image.from_pipe(pipe)
            inpaint = diffusers.AutoPipelineForInpainting.from_pipe(pipe)
            ancestral = with_scheduler(inpaint, diffusers.EulerAncestralDiscreteScheduler)
            with self.serve(self.save(pipe, type(pipe).__name__)) as server:
                self.expect_same(server, redraw, image=image, num_inference_steps=10)
                self.expect_same(server, redraw, image=image, strength=0.7, num_inference_steps=10)
                masked = dict(image=image, mask_image=mask, width=64, height=48)
                self.expect_same(server, inpaint, **masked)
                flags = "--scheduler euler-ancestral"
                self.expect_same(server, ancestral, flags, strength=0.6, **masked)
                self.expect_refusal(server, f"--image {image} --steps 2 --strength 0.1", "strength")

    def test_nine_channels(self):
        image, mask = self.input_image("in.webp"), self.input_image("mask.png", mode="L")
        pipes = [tiny_models.stable_diffusion(in_channels=9), tiny_models.sdxl(in_channels=9)]
        for pipe, layout in zip(pipes, EXACT_LAYOUTS[1:], strict=True):
            model = self.save(pipe, type(pipe).__name__)
            # As in old files, which diffusers mends as it loads them.
            file = model / "scheduler" / "scheduler_config.json"
            file.write_text(file.read_text().replace('prk_steps": true', 'prk_steps": false'))
            with self.serve(model, layout) as server:
                for strength in (1, 0.6):
                    masked = dict(image=image, mask_image=mask, width=72, height=56)
                    self.expect_same(server, pipe, strength=strength, **masked)
                self.expect_refusal(server, "--prompt sea", "only inpaints")

    def test_output_formats(self):
        with serve("--device cpu") as server:
            files = {}
            for name in ("out.png", "out.jpg", "out.webp"):
                words = "generate --prompt 'blå sea' --seed 5 --size 128x96 --out"
                subprocess.run(
                    server.command(words, str(self.scratch / name)), check=True, capture_output=True
                )
                files[name] = Image.open(io.BytesIO((self.scratch / name).read_bytes()))
        self.assertEqual([file.format for file in files.values()], ["PNG", "JPEG", "WEBP"])
        self.assertEqual(
            files["out.png"].text["parameters"],
            "blå sea\nSteps: 20, Sampler: Euler, Schedule type: Uniform, CFG scale: 3, Seed: 5, "
            "Size: 128x96, Model: postcard, RNG: CPU, Prompt syntax: plain",
        )
        for lossy in ("out.jpg", "out.webp"):
            self.assertGreater(psnr(files[lossy].convert("RGB"), files["out.png"]), 30)

    def test_controlnets(self):
        edges, depth = self.input_image("edges.png"), self.input_image("depth.png")
        for pipe, kind, layouts in (
            (tiny_models.stable_diffusion(), diffusers.StableDiffusionControlNetPipeline, 2),
            (tiny_models.sdxl(), diffusers.StableDiffusionXLControlNetPipeline, 3),
        ):
            nets = [tiny_models.controlnet(pipe) for _ in range(2)]
            model = self.save(pipe, kind.__name__)
            flags = (
                f"--controlnet a={self.save(nets[0], 'a')} --controlnet b={self.save(nets[1], 'b')}"
            )
            one = dict(image=Image.open(edges))
            both = dict(image=[Image.open(edges), Image.open(depth)])
            both |= dict(controlnet_conditioning_scale=[0.5, 0.8])
            for layout in EXACT_LAYOUTS[:layouts]:
                with self.serve(model, f"{flags} {layout}") as server:
                    plain = self.expect_same(server, pipe, width=72, height=56)
                    steered = self.expect_same(
                        server, as_kind(kind, pipe, controlnet=nets[0]), f"--control a={edges}", one
                    )
                    self.assertLess(psnr(steered, plain), 40)
                    controls = f"--control a:0.5={edges} --control b:0.8={depth}"
                    self.expect_same(server, as_kind(kind, pipe, controlnet=nets), controls, both)


def as_published(layer):
    """A text encoder's layer as published LoRAs name it, which transformers 5 may not."""
    return "text_model." + layer.removeprefix("text_model.")


class Loras(Comparison):
    def setUp(self):
        super().setUp()
        self.pipe = tiny_models.sdxl()
        self.model = self.save(self.pipe)
        self.folder = self.scratch / "loras"
        self.folder.mkdir()

    def factors(self):
        wanted = {"unet": ("attentions", "resnets"), "text_encoder": ("encoder.layers",)}
        wanted["text_encoder_2"] = wanted["text_encoder"]
        return {
            part: tiny_models.lora_factors(getattr(self.pipe, part), names)
            for part, names in wanted.items()
        }

    def write_peft(self, name, factors, metadata=None):
        tensors = {}
        for part, layers in factors.items():
            for layer, (down, up) in layers.items():
                tensors[f"{part}.{layer}.lora_A.weight"] = down
                tensors[f"{part}.{layer}.lora_B.weight"] = up
        save_file(tensors, self.folder / f"{name}.safetensors", metadata)

    def write_kohya(self, name, factors, rename=lambda layer: layer):
        prefixes = {"unet": "lora_unet", "text_encoder": "lora_te1", "text_encoder_2": "lora_te2"}
        tensors = {}
        for part, layers in factors.items():
            for layer, (down, up) in layers.items():
                path = rename(layer) if part == "unet" else as_published(layer)
                flat = f"{prefixes[part]}_{path}".replace(".", "_")
                tensors |= {f"{flat}.lora_down.weight": down, f"{flat}.lora_up.weight": up * 4}
                tensors[f"{flat}.alpha"] = torch.tensor(0.5)
        save_file(tensors, self.folder / f"{name}.safetensors")

    def adapted(self, **scales):
        pipe = copy.deepcopy(self.pipe)
        for name in scales:
            pipe.load_lora_weights(
                self.folder, weight_name=f"{name}.safetensors", adapter_name=name
            )
        pipe.set_adapters(list(scales), list(scales.values()))
        return pipe

    def test_every_naming_and_several_at_once_in_every_layout(self):
        first = self.factors()
        self.write_peft("peft", first)
        self.write_kohya("kohya", first)
        original = {t.data_ptr(): name for name, t in original_unet(self.pipe.unet).items()}
        weights = self.pipe.unet.state_dict()
        names = {n: original[weights[f"{n}.weight"].data_ptr()] for n in first["unet"]}
        self.write_kohya("original", first, lambda layer: names[layer].removesuffix(".weight"))
        self.write_peft("second", self.factors())
        one, two = self.adapted(original=0.7), self.adapted(peft=0.5, second=-0.4)
        for layout in [*EXACT_LAYOUTS, "--parallel cfg=2 --shard-weights"]:
            with self.serve(self.model, f"--lora-dir {self.folder} {layout}") as server:
                plain = self.expect_same(server, self.pipe)
                for name in ("peft", "kohya", "original"):
                    self.assertLess(
                        psnr(self.expect_same(server, one, f"--lora {name}:0.7"), plain), 40
                    )
                self.expect_same(server, two, "--lora peft:0.5 --lora second:-0.4")

    def test_text_encoders_alone_and_alpha_in_the_metadata(self):
        factors = self.factors()
        text = {
            part: {as_published(layer): pair for layer, pair in factors[part].items()}
            for part in ("text_encoder", "text_encoder_2")
        }
        self.write_peft("text", text)
        settings = {"unet.r": 2, "unet.lora_alpha": 1, "unet.target_modules": list(factors["unet"])}
        settings |= {"unet.rank_pattern": {}, "unet.alpha_pattern": {"to_q": 3}}
        metadata = {"lora_adapter_metadata": json.dumps(settings)}
        self.write_peft("halved", {"unet": factors["unet"]}, metadata)
        with self.serve(self.model, f"--lora-dir {self.folder}") as server:
            plain = self.expect_same(server, self.pipe)
            for name in ("text", "halved"):
                adapted = self.expect_same(server, self.adapted(**{name: 1.0}), f"--lora {name}")
                self.assertLess(psnr(adapted, plain), 55)

    def test_what_peft_itself_saves(self):
        config = peft.LoraConfig(
            r=2, lora_alpha=1, target_modules=["to_v"], init_lora_weights=False
        )
        adapted = copy.deepcopy(self.pipe)
        adapted.unet.add_adapter(config)
        adapted.unet.save_lora_adapter(self.folder / "metadata")
        wrapped = copy.deepcopy(self.pipe)
        peft.get_peft_model(wrapped.unet, config).save_pretrained(self.folder / "beside")
        moved = (self.folder / "beside" / "adapter_model.safetensors").read_bytes()
        (self.folder / "moved.safetensors").write_bytes(moved)
        with self.serve(self.model, f"--lora-dir {self.folder}") as server:
            self.expect_same(server, adapted, "--lora metadata")
            self.expect_same(server, wrapped, "--lora beside")
            self.expect_refusal(server, "--lora moved", "lacks its alpha")

    def test_files_come_and_change_with_no_restart_and_no_drift(self):
        small = "--seed 1 --steps 1 --size 16x16"
        with self.serve(self.model, f"--lora-dir {self.folder} --parallel cfg=2") as server:
            before = server.generate(small)
            self.expect_refusal(server, "--lora a", "there is none of that name")
            for _ in range(2):
                self.write_peft("a", self.factors())
                self.expect_same(server, self.adapted(a=1.0), "--lora a")
            self.expect_same(server, self.adapted(a=1.0), "--lora A")
            self.write_peft("b", self.factors())
            for swap in range(100):
                server.generate(f"{small} --lora {'ab'[swap % 2]}")

            ones = (torch.ones(2, 16), torch.ones(16, 2))
            self.write_peft("stray", {"unet": {"mid_block.nothing": ones}})
            self.expect_refusal(server, "--lora stray", "stray.safetensors: unet.mid_block.nothing")
            self.write_peft("misfit", {"unet": {"mid_block.attentions.0.proj_in": ones}})
            self.expect_refusal(server, "--lora misfit", "do not fit")
            (self.folder / "cut.safetensors").write_bytes(b"\xff\0\0\0\0\0\0\0{")
            self.expect_refusal(server, "--lora cut", "lora cut.safetensors: is truncated")
            self.assertEqual(server.generate(small).tobytes(), before.tobytes())
            self.assertEqual(server.series("tessera_group_restarts_total"), [0])


if __name__ == "__main__":
    torch.set_num_threads(1)
    diffusers.logging.set_verbosity_error()
    unittest.main()
