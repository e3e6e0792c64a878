"""FLUX.1, FLUX.2 klein and Z-Image, served, against diffusers."""

import json
import shutil
import unittest
from concurrent.futures import ThreadPoolExecutor

from live import Live  # isort: skip

import diffusers
import numpy as np
import torch
from local_server import psnr
from PIL import Image
from tiny_patch_models import flux, klein, quiet, saved, z_image
from tiny_transformers import CORPUS

SAME_IMAGE_DB = 65
IMAGE = dict(prompt=CORPUS[0], width=64, height=96, num_inference_steps=3)
# The first two have as many tokens, in other places. The third has fewer than there are ranks.
SIZES_AND_PROMPTS = [
    IMAGE,
    IMAGE | dict(prompt=CORPUS[4], width=96, height=64),
    IMAGE | dict(prompt="", width=32, height=16, num_inference_steps=1),
    IMAGE | dict(prompt=" ".join(CORPUS * 12), width=128, height=64, num_inference_steps=2),
]


def photo(width, height):
    colours = np.random.default_rng(0).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)


class AgainstDiffusers(Live):
    def reference(self, pipe, request, seed=5):
        (image,) = pipe(**request, generator=torch.Generator().manual_seed(seed)).images
        self.assertGreater(np.asarray(image).std(), 10, "a flat image would prove nothing")
        return image

    def expect_same(self, pipe, requests, layouts=("replica=1",)):
        """All at once, so that they share batches. Returns the last layout's results."""
        folder = saved(pipe, self.scratch / "served")
        self.addCleanup(shutil.rmtree, folder, ignore_errors=True)
        expected = [self.reference(pipe, request) for request in requests]
        for layout in layouts:
            with self.subTest(layout), self.served(f"--parallel {layout}", folder) as (_, client):
                with ThreadPoolExecutor(len(requests)) as pool:
                    got = list(pool.map(lambda given: client.generate(**given, seed=5), requests))
                for result, reference in zip(got, expected, strict=True):
                    self.assertGreater(psnr(result.images[0], reference), SAME_IMAGE_DB)
        return got


class Families(AgainstDiffusers):
    def test_flux_dev(self):
        requests = [r | dict(guidance_scale=2.0 + i) for i, r in enumerate(SIZES_AND_PROMPTS)]
        got = self.expect_same(flux(), requests, ["replica=1", "pipeline=2,patch=3", "tensor=4"])
        self.assertEqual(got[0].warnings, [])
        self.assertIn("tokens were cut", got[3].warnings[0])

    def test_flux_schnell_ignores_guidance(self):
        request = IMAGE | dict(guidance_scale=4, negative_prompt="blurry")
        layout = "tensor=2 --tensor-scope ff"
        (got,) = self.expect_same(flux(guidance_embeds=False), [request], [layout])
        self.assertRegex(got.warnings[0], "negative_prompt has no effect")
        self.assertRegex(got.warnings[1], "guidance has no effect")

    def test_clip_takes_its_special_ids_from_the_vocabulary_as_transformers_does(self):
        pipe = flux()
        folder = saved(pipe, self.scratch / "renumbered")
        path = folder / "tokenizer/tokenizer_config.json"
        stale = {"49407": {"content": "<|endoftext|>", "special": True}}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"added_tokens_decoder": stale}))
        with self.served(folder=folder) as (_, client):
            got = client.generate(**IMAGE, seed=5).images[0]
        self.assertGreater(psnr(got, self.reference(pipe, IMAGE)), SAME_IMAGE_DB)

    def test_z_image(self):
        guidance = [dict(guidance_scale=0), dict(guidance_scale=0.5)]
        guidance += [dict(guidance_scale=3, negative_prompt=CORPUS[3]), dict(guidance_scale=0)]
        requests = [r | g for r, g in zip(SIZES_AND_PROMPTS, guidance, strict=True)]
        self.expect_same(
            z_image(),
            requests,
            ["replica=1", "pipeline=2,tensor=2", "cfg=2,patch=2 --shard-weights"],
        )

    def test_klein(self):
        requests = [r | dict(guidance_scale=1) for r in SIZES_AND_PROMPTS]
        self.expect_same(klein(), requests, ["replica=1", "pipeline=2,tensor=2"])

    def test_klein_base_is_guided_and_shifts_large_images_by_size_alone(self):
        large = IMAGE | dict(width=1072, height=1040, num_inference_steps=2, guidance_scale=1)
        pipe = klein(is_distilled=False, num_layers=1, num_single_layers=1)
        pipe.vae = diffusers.AutoencoderKLFlux2.from_config(
            pipe.vae.config, mid_block_add_attention=False
        ).eval()
        self.expect_same(pipe, [IMAGE | dict(guidance_scale=4), large])

    def test_img2img_and_inpainting(self):
        mask = Image.new("L", (64, 96))
        mask.paste(255, (8, 24, 44, 70))  # It cuts through patches.
        start = IMAGE | dict(image=photo(64, 96), num_inference_steps=5, guidance_scale=2)
        for pipe, img2img, inpaint in [
            (flux(), diffusers.FluxImg2ImgPipeline, diffusers.FluxInpaintPipeline),
            (z_image(), diffusers.ZImageImg2ImgPipeline, diffusers.ZImageInpaintPipeline),
        ]:
            folder = saved(pipe, self.scratch / type(pipe).__name__)
            with self.served(folder=folder) as (_, client):
                for kind, request in [
                    (img2img, start),
                    (img2img, start | dict(strength=0.1)),
                    (img2img, start | dict(strength=1)),
                    (inpaint, start | dict(mask_image=mask)),
                    (inpaint, start | dict(mask_image=mask, strength=0.7)),
                ]:
                    with self.subTest(kind=kind.__name__, strength=request.get("strength")):
                        expected = self.reference(quiet(kind(**pipe.components)), request)
                        got = client.generate(**request, seed=5).images[0]
                        self.assertGreater(psnr(got, expected), SAME_IMAGE_DB)

    def test_each_has_its_own_defaults(self):
        for name, pipe, steps, guidance in [
            ("dev", flux(), 28, 3.5),
            ("schnell", flux(guidance_embeds=False), 4, 0),
            ("turbo", z_image(), 8, 0),
            ("z-image", z_image(shift=6.0), 50, 5),
            ("klein", klein(), 4, 1),
            ("klein-base", klein(is_distilled=False), 50, 4),
        ]:
            folder = saved(pipe, self.scratch / name)
            with self.subTest(name), self.served(folder=folder) as (_, client):
                defaults = client.model_info().defaults
                self.assertEqual(
                    (defaults.steps, defaults.guidance, defaults.width), (steps, guidance, 1024)
                )

    def test_the_vae_of_another_family_is_refused_with_the_channels_of_both(self):
        other = saved(klein(), self.scratch / "other_vae") / "vae"
        folder = saved(z_image(), self.scratch / "own_vae")
        refused = self.tool(f"tessera-server --check --vae {other}", folder)
        self.assertRegex(refused.stderr, "have 32 channels: use a VAE .* with 16")

    def test_a_configuration_that_is_not_implemented_is_refused_by_name(self):
        for pipe, file, key, value in [
            (flux(), "transformer", "out_channels", 16),
            (flux(), "transformer", "axes_dims_rope", [4, 6, 8]),
            (flux(), "transformer", "pooled_projection_dim", 8),
            (flux(), "vae", "latents_mean", [0] * 16),
            (klein(), "transformer", "guidance_embeds", True),
            (klein(), "text_encoder", "num_hidden_layers", 26),
            (z_image(), "transformer", "siglip_feat_dim", 8),
            (z_image(), "transformer", "cap_feat_dim", 8),
        ]:
            folder = saved(pipe, self.scratch / key)
            path = folder / file / "config.json"
            config = json.loads(path.read_text()) | {key: value, "layer_types": None}
            path.write_text(json.dumps(config))
            self.assertIn(key, self.tool("tessera-worker --check", folder).stderr)
        refused = self.tool(
            f"tessera-train --device cpu --data {self.scratch} --out {self.scratch}/out",
            saved(flux(), self.scratch / "untrainable"),
        )
        self.assertIn("can be trained", refused.stderr)

    def test_batches_previews_cancelling_and_a_killed_worker(self):
        pipe = flux()
        with self.served("--parallel sequence=2", saved(pipe, self.folder)) as (server, client):
            previews = []
            three = client.generate(
                **IMAGE, seed=4, num_images_per_prompt=3, on_preview=previews.append
            )
            self.assertGreater(psnr(three.images[1], self.reference(pipe, IMAGE)), SAME_IMAGE_DB)
            (rows,) = server.series("tessera_batch_size_images_sum")
            (batches,) = server.series("tessera_batch_size_images_count")
            self.assertGreater(rows, batches)
            self.assertEqual({preview.image.size for preview in previews}, {(16, 24)})
            self.assertGreater(np.asarray(previews[-1].image).std(), 5)

            self.expect_refusal("multiple of 16", client.generate, "", width=72)
            self.expect_refusal("flow-match-euler", client.generate, "", scheduler="ddim")

            self.cancel_midway(server, client, IMAGE)
            long = IMAGE | dict(num_inference_steps=100, seed=1)
            replayed = self.survive_a_kill(server, client, long)
            self.assertEqual(replayed.images[0], client.generate(**long).images[0])


FLUX = dict(num_attention_heads=24, attention_head_dim=128, axes_dims_rope=(16, 56, 56))
KLEIN = dict(num_attention_heads=24, attention_head_dim=128, axes_dims_rope=(32,) * 4)
Z_IMAGE = dict(dim=3840, n_heads=30, n_kv_heads=30, axes_dims=[32, 48, 48])


class RealSizes(AgainstDiffusers):
    def test_the_published_depths_have_the_parameters_of_diffusers(self):
        for pipe, sizes in [
            (flux(), FLUX | dict(num_layers=19, num_single_layers=38)),
            (flux(guidance_embeds=False), FLUX | dict(num_layers=19, num_single_layers=38)),
            (klein(), KLEIN | dict(num_layers=5, num_single_layers=20)),
            (z_image(), Z_IMAGE | dict(n_layers=30, n_refiner_layers=2)),
        ]:
            with torch.device("meta"):
                real = type(pipe.transformer).from_config(pipe.transformer.config, **sizes)
            folder = saved(pipe, self.scratch / str(real.num_parameters()))
            real.save_config(folder / "transformer")
            checked = self.tool("tessera-worker --check --random-weights", folder)
            self.assertIn(f"({real.num_parameters()})", checked.stdout, checked.stderr)

    def test_a_block_of_each_kind_at_its_real_width(self):
        request = IMAGE | dict(num_inference_steps=1)
        for make, sizes, guidance in [
            (flux, FLUX | dict(num_layers=1, num_single_layers=1), 3.5),
            (klein, KLEIN | dict(num_layers=1, num_single_layers=1), 1),
            (z_image, Z_IMAGE | dict(n_layers=1, n_refiner_layers=1), 0),
        ]:
            with self.subTest(make.__name__):
                self.expect_same(make(**sizes), [request | dict(guidance_scale=guidance)])
                self.doCleanups()


if __name__ == "__main__":
    unittest.main()
