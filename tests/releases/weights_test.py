"""The checkpoints and the LoRA that an earlier release wrote, in today's programs."""

import json
import subprocess
import unittest

from release import BIN, FILES, LORA, RECORD, SAVED_STEPS, Release, psnr, serve  # isort: skip

import diffusers
import numpy as np
import torch
from safetensors.numpy import load_file
from trained_weights import assert_lora_is_as_stored, moved_by_noise


def flattened(tensors, names):
    return np.concatenate([tensors[name].ravel() for name in sorted(names)])


class Checkpoints(Release):
    def resume(self, run, *flags):
        command = [BIN / "tessera-train", "--config", self.folder / f"train-{run}.toml"]
        done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=240)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn(f"resuming after step {SAVED_STEPS}", done.stderr)
        return json.loads(done.stdout)["losses"]

    def finish(self, run):
        np.testing.assert_allclose(self.resume(run), RECORD["losses"][run], rtol=1e-4)

    def test_every_weight_is_read_as_it_was_stored(self):
        (self.folder / LORA).unlink()
        self.resume("lora", "--steps", str(SAVED_STEPS))
        stored = load_file(FILES / "lora.checkpoint")
        assert_lora_is_as_stored(load_file(self.folder / LORA), stored)

    def test_a_lora_ends_as_it_did_in_the_release(self):
        (self.folder / LORA).unlink()
        self.finish("lora")
        ours, theirs = load_file(self.folder / LORA), load_file(FILES / LORA)
        self.assertEqual(*({n: t.shape for n, t in each.items()} for each in (ours, theirs)))
        noisy = moved_by_noise(load_file(self.folder / "lora.checkpoint"))
        names = theirs.keys() - {f"unet.{name}" for name in noisy}
        error = np.linalg.norm(flattened(ours, names) - flattened(theirs, names))
        self.assertLess(error / np.linalg.norm(flattened(theirs, names)), 1e-4)

    def test_a_pipelined_gpt2_goes_on_as_it_did_in_the_release(self):
        self.finish("text")
        self.assertTrue((self.folder / "writer/model.safetensors").exists())


class Lora(Release):
    def test_it_gives_the_image_of_diffusers(self):
        with serve(f"--device cpu --threads 1 --lora-dir {self.folder}/loras") as server:
            request = "--prompt 'red hills' --seed 1 --steps 4 --guidance 3 --size 64x64"
            plain, adapted = (server.generate(request + more) for more in ("", " --lora hills"))
        model = self.folder / "models/postcard"
        pipe = diffusers.DiffusionPipeline.from_pretrained(model, dtype=torch.float32)
        pipe.load_lora_weights(FILES / LORA)
        pipe.set_progress_bar_config(disable=True)
        settings = dict(num_inference_steps=4, guidance_scale=3, width=64, height=64)
        (expected,) = pipe("red hills", **settings, generator=torch.manual_seed(1)).images
        self.assertGreater(psnr(adapted, expected), 65)
        self.assertLess(psnr(adapted, plain), 40)


if __name__ == "__main__":
    torch.set_num_threads(1)
    unittest.main()
