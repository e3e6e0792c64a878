"""FLUX and Z-Image under `sequence` and displaced patches, and the planner's choices for them."""

import json
import unittest

from patch_models_test import IMAGE, SAME_IMAGE_DB, SIZES_AND_PROMPTS, AgainstDiffusers  # isort: skip

from local_server import psnr
from tiny_patch_models import flux, klein, saved, z_image


class Layouts(AgainstDiffusers):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.flux = flux()
        saved(cls.flux, cls.folder)

    def plan(self, flags, folder=None):
        done = self.tool(f"tessera plan --json {flags}", folder)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)["layouts"]

    def test_more_ranks_than_heads_or_tokens(self):
        self.expect_same(self.flux, SIZES_AND_PROMPTS, ["sequence=5"])

    def test_with_cfg_and_sharded_weights(self):
        requests = [request | dict(guidance_scale=2) for request in SIZES_AND_PROMPTS]
        self.expect_same(z_image(), requests, ["cfg=2,sequence=2 --shard-weights"])

    def test_with_tensor(self):
        requests = [request | dict(guidance_scale=1) for request in SIZES_AND_PROMPTS]
        self.expect_same(klein(), requests, ["sequence=3,tensor=2"])

    def test_displaced_patches_are_close_and_say_that_they_are_not_exact(self):
        request = IMAGE | dict(num_inference_steps=12)
        with self.served("--parallel patch=2 --patch-mode stale_gn") as (_, client):
            got = client.generate(**request, seed=5)
        self.assertEqual(list(got.settings.approximations), ["patch-mode=stale_gn"])
        self.assertTrue(
            25 < psnr(got.images[0], self.reference(self.flux, request)) < SAME_IMAGE_DB
        )

    def test_naive_patches_are_refused(self):
        for tool in ("plan", "bench --rank-alone --device cpu --size 64x64"):
            done = self.tool(f"tessera {tool} --parallel patch=2 --patch-mode naive")
            self.assertIn("or sequence in place of patch", done.stderr)

    def test_devices_alone_share_the_tokens_and_send_what_the_planner_says(self):
        (plan,) = self.plan("--parallel sequence=2 --dtype fp32 --size 64x96")
        with self.served("--devices 0,1 --elastic=false") as (server, client):
            self.assertEqual(client.cluster_info().layout, "sequence=2")
            client.generate(**IMAGE)
            sent = sum(server.series('tessera_comm_bytes_total.*mode="sequence"'))
            self.assertEqual(sent, IMAGE["num_inference_steps"] * plan["step_bytes"])
            self.assertEqual(server.series("tessera_worker_weight_bytes"), plan["weight_bytes"])

    def test_the_planner_offers_cfg_only_to_a_model_that_is_guided(self):
        flags = [layout["flags"] for layout in self.plan("--gpus 3 --tflops 0.01 --link 0.1")]
        self.assertEqual(flags[:2], ["--parallel sequence=3 --elastic", "--parallel sequence=3"])
        for shift, is_guided in [(3.0, False), (6.0, True)]:
            folder = saved(z_image(shift), self.scratch / f"shift-{shift}")
            flags = [layout["flags"] for layout in self.plan("--gpus 2", folder)]
            self.assertEqual("--parallel cfg=2" in flags, is_guided)


if __name__ == "__main__":
    unittest.main()
