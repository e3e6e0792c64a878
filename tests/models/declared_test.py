"""What a model's files declare, against diffusers: how a single file is sampled, words learned by
textual inversion, and the VAE's type.

Needs tools/setup/requirements/reference.txt.
"""

import json
import os
import shutil
import subprocess
import unittest
from unittest import mock

from diffusers_test import BIN, Comparison

# isort: split
import tiny_models
import torch
import transformers
from local_training import train
from make_single_files import original_layout
from safetensors.torch import save_file

YAML = """\
model:
  target: ldm.models.diffusion.ddpm.LatentDiffusion
  params:
    linear_start: 1.0e-3  # Unlike the base model's.
    linear_end: 0.015
    timesteps: 900
    scale_factor: 0.7
"""


class SingleFiles(Comparison):
    def single_file(self, pipe, repository, header=None):
        """Saves the pipeline as it is now as the cache's base repository too."""
        root = f"hub/models--{repository.replace('/', '--')}"
        self.save(pipe, f"{root}/snapshots/abc")
        (self.scratch / root / "refs").mkdir()
        (self.scratch / root / "refs" / "main").write_text("abc")
        self.enterContext(mock.patch.dict(os.environ, HF_HUB_CACHE=str(self.scratch / "hub")))
        file = self.scratch / "tuned.safetensors"
        save_file({k: v.contiguous() for k, v in original_layout(pipe).items()}, file, header)
        return file

    def expect_as(self, file, pipe, report, **scheduler):
        pipe.scheduler = type(pipe.scheduler).from_config(pipe.scheduler.config, **scheduler)
        with self.serve(file) as server:
            self.expect_same(server, pipe, width=64, height=64)
        check = [BIN / "tessera-server", "--check", "--model", file]
        self.assertRegex(subprocess.check_output(check, text=True), report)

    def test_v_prediction_in_the_header(self):
        pipe, header = tiny_models.sdxl(), {"modelspec.prediction_type": "v"}
        file = self.single_file(pipe, "stabilityai/stable-diffusion-xl-base-1.0", header)
        report = "prediction +v_prediction, from modelspec.prediction_type"
        self.expect_as(file, pipe, report, prediction_type="v_prediction")

    def test_sd2_with_its_yaml(self):
        pipe = tiny_models.stable_diffusion(2)
        file = self.single_file(pipe, "stabilityai/stable-diffusion-2-1")
        file.with_suffix(".yaml").write_text(YAML, encoding="utf-8-sig", newline="\r\n")
        pipe.vae.register_to_config(scaling_factor=0.7)
        betas = dict(beta_start=0.001, beta_end=0.015, num_train_timesteps=900)
        report = "defaults +512x512.*\nprediction +epsilon, from tuned.yaml"
        self.expect_as(file, pipe, report, prediction_type="epsilon", **betas)


class TextualInversion(Comparison):
    def learn(self, pipe, word, vectors, suffix=""):
        encoder = getattr(pipe, f"text_encoder{suffix}")
        pipe.load_textual_inversion(
            {word: torch.randn(vectors, encoder.config.hidden_size)},
            text_encoder=encoder,
            tokenizer=getattr(pipe, f"tokenizer{suffix}"),
        )

    def test_sdxl(self):
        pipe = tiny_models.sdxl()
        self.learn(pipe, "<ink>", 3)
        self.learn(pipe, "<ink>", 2, "_2")
        self.learn(pipe, "<one>", 1, "_2")
        # The first is the published configuration's, and the second the tokenizer's.
        for end_id in (2, pipe.tokenizer_2.eos_token_id):
            pipe.text_encoder_2.config.eos_token_id = end_id
            pipe.text_encoder_2.text_model.eos_token_id = end_id
            with self.serve(self.save(pipe, str(end_id))) as server:
                self.expect_same(server, pipe, prompt="<ink> sea<ink>", negative_prompt="<ink> red")
                self.expect_same(server, pipe, prompt="<one> hills, <INK>")

    def test_sd_with_a_word_in_capitals(self):
        pipe = tiny_models.stable_diffusion()
        self.learn(pipe, "BadHands", 3)
        with self.serve(self.save(pipe)) as server:
            self.expect_same(server, pipe, prompt="red badhands", negative_prompt="BadHands, sea")

    def test_sd_with_the_tokenizer_files_of_published_models(self):
        """The CLIPTokenizer of transformers 4 wrote these, and matched a word in its own case."""
        pipe = tiny_models.stable_diffusion()
        self.learn(pipe, "BadHands", 40)
        folder = self.save(pipe)
        words = ["BadHands", *(f"BadHands_{i}" for i in range(1, 40))]
        ids = {word: pipe.tokenizer.convert_tokens_to_ids(word) for word in words}
        shutil.rmtree(folder / "tokenizer")
        shutil.copytree(tiny_models.POSTCARD / "tokenizer", folder / "tokenizer")
        (folder / "tokenizer/added_tokens.json").write_text(json.dumps(ids))
        config = json.loads((folder / "tokenizer/tokenizer_config.json").read_text())
        for word, number in ids.items():
            config["added_tokens_decoder"][str(number)] = dict(content=word, normalized=True)
        (folder / "tokenizer/tokenizer_config.json").write_text(json.dumps(config))

        cased = tiny_models.tokenizer()
        cased.add_tokens([transformers.AddedToken(word, normalized=False) for word in words])
        pipe.register_modules(tokenizer=cased)
        with self.serve(folder) as server:
            self.expect_same(server, pipe, prompt="red badhands", negative_prompt="BadHands, sea")
            flags = f"--prompt 'BadHands BadHands' --steps 1 --out {self.scratch}/cut.png"
            done = subprocess.run(server.command(f"generate {flags}"), capture_output=True)
            self.assertIn(b"its last 5 tokens were cut", done.stderr)

    def test_a_caption_is_not_expanded(self):
        """diffusers' training scripts call the tokenizer alone, so WORD_1 is a word like others."""
        pipe = tiny_models.stable_diffusion()
        self.learn(pipe, "<ink>", 2)
        folder = self.save(pipe)
        unrelated = shutil.copytree(folder, self.scratch / "unrelated")
        for file in unrelated.glob("tokenizer/*.json"):
            file.write_text(file.read_text().replace("<ink>_1", "<other>"))
        (self.scratch / "data").mkdir()
        self.input_image("data/a.png")
        flags = f"--device cpu --threads 1 --data {self.scratch}/data --caption '<ink> sea'"
        flags += " --size 64x64 --steps 1 --batch 1 --lora-rank 1"
        first, second = (
            train(f"{flags} --model {model} --out {model}.safetensors")["losses"]
            for model in (folder, unrelated)
        )
        self.assertEqual(first, second)


class VaeType(Comparison):
    def test_only_sdxl_leaves_fp16_and_an_overflow_is_an_error(self):
        for name, pipe in dict(sd=tiny_models.stable_diffusion(), xl=tiny_models.sdxl()).items():
            self.assertTrue(pipe.vae.config.force_upcast)
            pipe.vae.decoder.conv_in.bias.data[0] = 1e5  # Past fp16's largest number.
            with self.serve(self.save(pipe, name), "--dtype fp16") as server:
                if name == "xl":
                    self.assertEqual(server.generate("--prompt sea --steps 1").size, (64, 64))
                    continue
                with self.assertRaisesRegex(RuntimeError, "not finite.*--dtype bf16"):
                    server.generate("--prompt sea --steps 1")


if __name__ == "__main__":
    unittest.main()
