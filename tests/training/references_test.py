"""tessera-train against the autograd of diffusers and transformers, on tiny models.

    python tests/training/references_test.py [TEST]

Needs tools/setup/requirements/reference.txt.
"""

import subprocess
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "bench"))
sys.path.append(str(Path(__file__).resolve().parents[1] / "models"))

import diffusers
import numpy as np
import tiny_models
import tiny_transformers
import torch
import transformers
from local_server import psnr, serve
from local_training import train
from PIL import Image
from safetensors.torch import load_file
from torch.utils.flop_counter import FlopCounterMode

TOLERANCE = 1e-4
CAPTION = "red hills at noon"
WIDTH, HEIGHT = 72, 40  # Odd at every level.


class Reference(unittest.TestCase):
    def setUp(self):
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model = self.scratch / "model"

    def train(self, flags):
        """Returns the summary, and the checkpoint's first moments."""
        checkpoint = self.scratch / "checkpoint"
        summary = train(f"--device cpu --threads 1 --checkpoint {checkpoint} {flags}")
        return summary, {
            key.removeprefix("first_moment/"): tensor
            for key, tensor in load_file(checkpoint).items()
            if key.startswith("first_moment/")
        }

    def assert_close(self, actual, expected):
        """Each tensor relative to its own size, or for one that is all but 0, to the largest."""
        self.assertEqual(actual.keys(), expected.keys())
        floor = 1e-2 * max(tensor.abs().max() for tensor in expected.values())
        for name, tensor in expected.items():
            error = (actual[name].reshape(tensor.shape) - tensor).abs().max()
            self.assertLess(error / max(tensor.abs().max(), floor), TOLERANCE, name)


class Unets(Reference):
    def prepare(self, pipe):
        """Saves the model, and one image to learn. Returns the flags for both."""
        self.pipe = pipe
        pipe.save_pretrained(self.model)
        pixels = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
        self.image = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 127.5 - 1
        (self.scratch / "data").mkdir()
        Image.fromarray(pixels).save(self.scratch / "data" / "a.png")
        (self.scratch / "data" / "a.txt").write_text(CAPTION)
        return f"--model {self.model} --data {self.scratch}/data --size {WIDTH}x{HEIGHT} --batch 2"

    def loss(self, step):
        """diffusers' own step, with the timesteps and noise that seed 0 gives."""
        pipe, losses = self.pipe, []
        schedule = diffusers.DDPMScheduler.from_config(pipe.scheduler.config)
        with torch.no_grad():
            latents = pipe.vae.encode(self.image).latent_dist
            text, _, *pooled = pipe.encode_prompt(
                CAPTION, device="cpu", num_images_per_prompt=1, do_classifier_free_guidance=False
            )
        sizes = torch.tensor([[HEIGHT, WIDTH, 0, 0, HEIGHT, WIDTH]])
        added = dict(text_embeds=pooled[0], time_ids=sizes) if pooled else None
        for serial in (2 * step, 2 * step + 1):
            generator = torch.Generator().manual_seed(4 * serial)
            torch.rand((), generator=generator)  # Whether the caption is dropped.
            timestep = torch.randint(1000, (1,), generator=generator)
            shape = (1, HEIGHT // 8, WIDTH // 8, 4)
            spread, noise = (torch.randn(shape, generator=generator).movedim(3, 1) for _ in "12")
            clean = (latents.mean + latents.std * spread) * pipe.vae.config.scaling_factor
            noisy = schedule.add_noise(clean, noise, timestep).contiguous()
            predicts_noise = schedule.config.prediction_type == "epsilon"
            target = noise if predicts_noise else schedule.get_velocity(clean, noise, timestep)
            guess = pipe.unet(noisy, timestep, text, added_cond_kwargs=added).sample
            losses.append(torch.nn.functional.mse_loss(guess, target))
        return sum(losses) / 2

    def check_first_step(self, pipe, flags=""):
        flags += f" {self.prepare(pipe)} --out {self.scratch}/out"
        summary, moments = self.train(f"{flags} --steps 1 --max-gradient-norm 0")
        loss = self.loss(0)
        loss.backward()
        self.assertAlmostEqual(summary["losses"][0] / loss.item(), 1, delta=TOLERANCE)
        # After one step, AdamW's first moment is a tenth of the gradient.
        self.assert_close(moments, {name: p.grad / 10 for name, p in pipe.unet.named_parameters()})
        tuned = type(pipe).from_pretrained(self.scratch / "out").unet
        moved = (tuned.conv_in.weight - pipe.unet.conv_in.weight).abs().median()
        self.assertAlmostEqual(moved.item(), 1e-5, delta=1e-6)

    def test_sd1_predicting_noise(self):
        self.check_first_step(tiny_models.stable_diffusion(1))

    def test_sd2_predicting_velocity_recomputed(self):
        self.check_first_step(tiny_models.stable_diffusion(2), "--recompute")

    def test_sdxl_in_micro_batches(self):
        self.check_first_step(tiny_models.sdxl(), "--micro-batches 2")

    def test_lora_loads_in_diffusers_and_a_running_server_and_has_pefts_gradients(self):
        flags = self.prepare(tiny_models.stable_diffusion(1))
        lora = self.scratch / "loras" / "look.safetensors"
        lora.parent.mkdir()
        flags += f" --lora-rank 2 --lora-layers all --max-gradient-norm 0 --out {lora}"
        with serve(f"--device cpu --model {self.model} --lora-dir {lora.parent}") as server:
            _, first = self.train(f"{flags} --steps 1 --learning-rate 0.04")
            request = f"--prompt '{CAPTION}' --steps 2 --seed 1 --size 64x64"
            plain, adapted = (server.generate(f"{request} {more}") for more in ("", "--lora look"))
        self.pipe.load_lora_weights(lora)
        self.pipe.set_progress_bar_config(disable=True)
        seed = torch.Generator().manual_seed(1)
        expected = self.pipe(CAPTION, 64, 64, num_inference_steps=2, generator=seed).images[0]
        self.assertGreater(psnr(adapted, expected), 65)
        self.assertLess(psnr(adapted, plain), 40)

        # Only the second step has gradients for both factors.
        summary, second = self.train(f"{flags} --steps 2 --overwrite")
        factors = {n: p for n, p in self.pipe.unet.named_parameters() if ".lora_" in n}
        loss = self.loss(1)
        gradients = torch.autograd.grad(loss, [p.requires_grad_() for p in factors.values()])
        self.assertAlmostEqual(summary["losses"][1] / loss.item(), 1, delta=TOLERANCE)
        self.assert_close(
            {name: 10 * second[name] - 9 * first[name] for name in second},
            {n.replace(".default_0", ""): g for n, g in zip(factors, gradients, strict=True)},
        )


class Gpt2(Reference):
    TEXT = "The hills were red at noon, and the sea was très bleu.\n"

    def setUp(self):
        super().setUp()
        self.text, self.out = self.scratch / "text.txt", self.scratch / "out"
        self.text.write_text(self.TEXT.replace("\n", "\r\n"), "utf-16")

    def prepare(self):
        """Returns the model, the one example that the text makes, and the flags for both."""
        tiny_transformers.make_gpt2(self.model)
        model = transformers.GPT2LMHeadModel.from_pretrained(
            self.model, attn_implementation="eager"
        )
        ids = transformers.AutoTokenizer.from_pretrained(self.model)(self.TEXT).input_ids
        flags = f"--model {self.model} --data {self.text} --sequence {len(ids) - 1} --batch 1"
        return model, torch.tensor([ids]), f"{flags} --out {self.out}"

    @staticmethod
    def loss(model, ids):
        return torch.nn.functional.cross_entropy(model(ids[:, :-1]).logits[0], ids[0, 1:])

    def test_first_step_over_four_stages(self):
        model, ids, flags = self.prepare()
        flags += " --steps 1 --max-gradient-norm 0 --parallel pipeline=4 --micro-batches 1"
        summary, moments = self.train(flags)
        with FlopCounterMode(display=False) as counter:
            loss = self.loss(model, ids)
            loss.backward()
        self.assertAlmostEqual(summary["losses"][0] / loss.item(), 1, delta=TOLERANCE)
        self.assertEqual(sum(r["step_flops"] for r in summary["ranks"]), counter.get_total_flops())
        expected = {}
        for name, parameter in model.transformer.named_parameters():
            moment = (parameter.grad.t() if ".c_" in name else parameter.grad) / 10
            if "c_attn" in name:
                for part, third in zip("qkv", moment.chunk(3), strict=True):
                    expected[name.replace("c_attn", f"c_attn.{part}")] = third
            else:
                expected[name] = moment
        self.assert_close(moments, expected)

    def test_ten_steps_of_clipping_and_adamw(self):
        model, ids, flags = self.prepare()
        summary, _ = self.train(f"{flags} --steps 10 --learning-rate 1e-3 --weight-decay 0.5")
        optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.5), []
        for _ in range(10):
            optimizer.zero_grad()
            loss = self.loss(model, ids)
            loss.backward()
            self.assertGreater(torch.nn.utils.clip_grad_norm_(model.parameters(), 1), 1)
            optimizer.step()
            losses.append(loss.item())
        np.testing.assert_allclose(summary["losses"], losses, rtol=TOLERANCE)
        written = transformers.GPT2LMHeadModel.from_pretrained(self.out)
        self.assert_close({"logits": written(ids).logits}, {"logits": model(ids).logits})

    def test_a_new_model_learns_its_text_and_loads_in_transformers_and_the_server(self):
        flags = f"--width 32 --depth 2 --heads 2 --data {self.text} --out {self.out} --batch 1"
        self.train(
            f"{flags} --sequence {len(self.TEXT.encode()) - 1} --steps 120 --learning-rate 5e-3"
        )
        prompt, rest = self.TEXT[:9], self.TEXT[9:]
        count = len(rest.encode()) - 1
        model = transformers.AutoModelForCausalLM.from_pretrained(self.out)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.out)
        ids = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=count)
        self.assertEqual(tokenizer.decode(ids[0]), self.TEXT.strip())
        with serve(f"--device cpu --model {self.out}") as server:
            words = f"complete --prompt '{prompt}' --max-tokens {count} --temperature 0"
            served = subprocess.check_output(server.command(words), text=True)
        self.assertEqual(served.rstrip(), rest.rstrip())


if __name__ == "__main__":
    unittest.main()
