"""A tiny LTX-Video, served, against diffusers."""

import json
import shutil
import unittest
from concurrent.futures import ThreadPoolExecutor

from live import Live, strip  # isort: skip

import diffusers
import numpy as np
import torch
from local_server import psnr
from safetensors.torch import save_file
from tiny_models import lora_factors
from tiny_transformers import CORPUS, make_ltx

SAME_VIDEO_DB = 65
VIDEO = dict(prompt=CORPUS[0], width=64, height=96, num_frames=17, num_inference_steps=3)
REQUESTS = [
    VIDEO,
    VIDEO | dict(negative_prompt="blurry", frame_rate=8, guidance_scale=6, guidance_rescale=0.7),
    VIDEO | dict(prompt=" ".join(CORPUS * 3), num_frames=1, guidance_scale=1),
    VIDEO | dict(prompt="", width=96, height=32, num_frames=33, num_inference_steps=4),
]


class Video(Live):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.pipe = diffusers.LTXPipeline.from_pretrained(make_ltx(cls.folder))
        cls.pipe.set_progress_bar_config(disable=True)

    def reference(self, request, seed=5):
        (frames,) = self.pipe(**request, generator=torch.Generator().manual_seed(seed)).frames
        self.assertGreater(np.asarray(frames).std(), 10, "a flat video would prove nothing")
        return strip(frames)

    def test_each_of_several_clients_gets_the_video_of_diffusers_in_every_layout(self):
        expected = [self.reference(request) for request in REQUESTS]
        for layout in [
            "replica=1",
            "pipeline=2,tensor=2",
            "sequence=3",
            "cfg=2,patch=2 --warmup-steps 0 --shard-weights",
        ]:
            with self.subTest(layout), self.served(f"--parallel {layout}") as (_, client):
                with ThreadPoolExecutor(len(REQUESTS)) as pool:
                    got = list(pool.map(lambda given: client.generate(**given, seed=5), REQUESTS))
                for result, reference in zip(got, expected, strict=True):
                    self.assertGreater(psnr(strip(result.frames[0]), reference), SAME_VIDEO_DB)
                self.assertIn("tokens were cut", got[2].warnings[0])

    def test_a_lora_changes_the_transformer_as_in_diffusers(self):
        folder = self.scratch / "loras"
        folder.mkdir()
        torch.manual_seed(0)
        tensors = {}
        for layer, (down, up) in lora_factors(self.pipe.transformer, [""]).items():
            tensors[f"transformer.{layer}.lora_A.weight"] = down
            tensors[f"transformer.{layer}.lora_B.weight"] = up
        save_file(tensors, folder / "motion.safetensors")
        plain = self.reference(VIDEO)
        self.pipe.load_lora_weights(folder / "motion.safetensors")
        self.addCleanup(self.pipe.unload_lora_weights)
        expected = self.reference(VIDEO | dict(attention_kwargs={"scale": 0.7}))
        self.assertLess(psnr(expected, plain), 40, "a weak LoRA would prove nothing")
        for layout in ("replica=1", "pipeline=2,tensor=2", "patch=2"):
            flags = f"--lora-dir {folder} --parallel {layout}"
            with self.subTest(layout), self.served(flags) as (_, client):
                (frames,) = client.generate(**VIDEO, seed=5, loras={"motion": 0.7}).frames
                self.assertGreater(psnr(strip(frames), expected), SAME_VIDEO_DB)

    def test_a_tokenizer_saved_without_its_sentencepiece_model(self):
        """As transformers 5 saves it."""
        folder = shutil.copytree(self.folder, self.scratch / "saved")
        shutil.rmtree(folder / "tokenizer")
        self.pipe.tokenizer.save_pretrained(folder / "tokenizer")
        self.assertFalse((folder / "tokenizer/spiece.model").exists())
        checked = self.tool("tessera-worker --check", folder)
        self.assertEqual(checked.returncode, 0, checked.stderr)
        with self.served(folder=folder) as (_, client):
            for prompt in (CORPUS[2], f"{CORPUS[4]} ﬁve <extra_id_0> {CORPUS[5]}"):
                request = VIDEO | dict(prompt=prompt, num_frames=1)
                got = strip(client.generate(**request, seed=5).frames[0])
                self.assertGreater(psnr(got, self.reference(request)), SAME_VIDEO_DB)

    def test_previews_limits_cancelling_and_a_killed_worker(self):
        with self.served("--parallel pipeline=2 --max-frames 300") as (server, client):
            previews = []
            two = client.generate(
                **VIDEO, seed=4, num_images_per_prompt=2, on_preview=previews.append
            )
            self.assertGreater(psnr(strip(two.frames[1]), self.reference(VIDEO)), SAME_VIDEO_DB)
            self.assertEqual([preview.image.size for preview in previews], [(64, 96)] * 2)

            self.expect_refusal(
                r"frames 50: .*\(try 49 or 57\)", client.generate, "", num_frames=50
            )
            self.expect_refusal("from 1 to 297", client.generate, "", num_frames=305)
            self.expect_refusal(
                "cannot start from one", client.generate, "", image=two.frames[0][0]
            )
            self.expect_refusal("this model makes no text", client.complete, "a fox")

            self.cancel_midway(server, client, VIDEO)
            long = VIDEO | dict(num_inference_steps=300, seed=1)
            replayed = self.survive_a_kill(server, client, long)
            self.assertEqual(strip(replayed.frames[0]), strip(client.generate(**long).frames[0]))

    def test_verify_counts_the_sums_of_each_tensor_scope(self):
        blocks = self.pipe.transformer.config.num_layers
        for scope, sums, query in [
            ("ff", {"linear": blocks}, ["64x64", "64x64"]),
            (
                "all",
                {"linear": 3 * blocks, "rms_norm": 2 * blocks},
                ["64x64[0:32]", "64x64[32:64]"],
            ),
        ]:
            flags = f"--parallel tensor=2 --tensor-scope {scope} --size 64x96 --frames 17"
            report = self.verify(flags)
            self.assertLess(report["largest_difference"], 1e-4)
            self.assertGreater(report["largest_value"], 0.1)
            self.assertEqual({row["layer"]: row["calls"] for row in report["collectives"]}, sums)
            self.assertEqual(report["weights"]["transformer_blocks.0.attn1.to_q.weight"], query)

            planned = self.tool(f"tessera plan --json --dtype fp32 {flags}")
            (plan,) = json.loads(planned.stdout)["layouts"]
            self.assertEqual(plan["step_bytes"], sum(row["bytes"] for row in report["collectives"]))
            self.assertEqual(
                plan["weight_bytes"], [each["weight_bytes"] for each in report["ranks"]]
            )


if __name__ == "__main__":
    unittest.main()
