"""--cache-threshold on tiny transformers, against diffusers.

diffusers' own first-block cache runs on FLUX.1 and LTX-Video. It fails on Z-Image and FLUX.2, and
decides once for a batch, so `Rule` applies its rule to each row from outside the blocks.
"""

import contextlib
import itertools
import unittest
from concurrent.futures import ThreadPoolExecutor

from live import Live, strip  # isort: skip

import diffusers
import numpy as np
import torch
from diffusers.hooks import FirstBlockCacheConfig, apply_first_block_cache
from local_server import psnr
from PIL import Image
from tiny_patch_models import flux, klein, quiet, saved, z_image
from tiny_transformers import CORPUS, make_ltx

SAME_IMAGE_DB = 65
REQUEST = dict(prompt=CORPUS[0], width=64, height=96, num_inference_steps=10)


def image_stream(output):
    return output[-1] if isinstance(output, tuple) else output


class Rule:
    """Runs every block, and replaces the last one's result in the rows that are to skip."""

    def __init__(self, threshold, calls_a_step):
        self.threshold = threshold
        self.calls = itertools.cycle(range(calls_a_step))
        self.first_residuals, self.other_residuals = {}, {}
        self.changes = []

    def after_first(self, _, arguments, keywords, output):
        before = arguments[0] if arguments else keywords["hidden_states"]
        self.base, self.call, self.skips = image_stream(output), next(self.calls), []
        for row, residual in enumerate(self.base - before):
            kept = self.first_residuals.get((self.call, row))
            if kept is not None:
                self.changes.append(float((residual - kept).abs().mean() / kept.abs().mean()))
            self.skips.append(kept is not None and self.changes[-1] <= self.threshold)
            if not self.skips[-1]:
                self.first_residuals[self.call, row] = residual

    def after_last(self, _, __, output):
        image = image_stream(output)[:, -self.base.shape[1] :]  # FLUX.2 has its text in front.
        for row, skips in enumerate(self.skips):
            if skips:
                image[row] = self.base[row] + self.other_residuals[self.call, row]
            else:
                self.other_residuals[self.call, row] = image[row] - self.base[row]

    @contextlib.contextmanager
    def on(self, transformer):
        names = ("transformer_blocks", "single_transformer_blocks", "layers")
        first, *_, last = (block for name in names for block in getattr(transformer, name, []))
        with (
            first.register_forward_hook(self.after_first, with_kwargs=True),
            last.register_forward_hook(self.after_last),
        ):
            yield self


def paint(pipe, request):
    result = pipe(**request, generator=torch.Generator().manual_seed(5))
    return strip(result.frames[0]) if "num_frames" in request else result.images[0]


def ask(client, request, threshold, **more):
    result = client.generate(**request, seed=5, cache_threshold=threshold, **more)
    return strip(picture.image for picture in result.pictures)


class FirstBlockCache(Live):
    def load(self, pipe):
        self.pipe, self.folder = pipe, saved(pipe, self.scratch / type(pipe).__name__)

    def by_the_rule(self, request, calls_a_step=1):
        """Returns a threshold at which some steps skip and some do not, and the image there."""
        with Rule(0, calls_a_step).on(self.pipe.transformer) as never:
            plain = paint(self.pipe, request)
        for factor in (1.3, 1.4, 1.5, 1.6):
            threshold = min(1, round(float(factor * np.median(never.changes)), 3))
            with Rule(threshold, calls_a_step).on(self.pipe.transformer) as rule:
                image = paint(self.pipe, request)
            if min(abs(change / threshold - 1) for change in rule.changes) > 1e-3:
                break  # Rounding decides no step.
        self.assertEqual({change <= threshold for change in rule.changes}, {True, False})
        self.assertLess(psnr(image, plain), SAME_IMAGE_DB - 10, "skipping must show")
        return threshold, image

    def by_diffusers(self, request, threshold):
        pipe = quiet(diffusers.DiffusionPipeline.from_pretrained(self.folder))
        apply_first_block_cache(pipe.transformer, FirstBlockCacheConfig(threshold))
        return paint(pipe, request)

    def expect_together(self, layout, cases):
        """Each case is a request, a threshold and its image. They are sent at once."""
        with self.subTest(layout), self.served(f"--parallel {layout}") as (_, client):
            with ThreadPoolExecutor(len(cases)) as pool:
                got = list(pool.map(lambda case: ask(client, *case[:2]), cases))
            for image, (_, threshold, expected) in zip(got, cases, strict=True):
                self.assertGreater(psnr(image, expected), SAME_IMAGE_DB, threshold)

    def test_flux_decides_for_each_request_of_a_batch(self):
        self.load(flux())
        threshold, _ = self.by_the_rule(REQUEST)
        other = REQUEST | dict(prompt=CORPUS[1], num_inference_steps=7)
        cases = [
            (REQUEST, threshold, self.by_diffusers(REQUEST, threshold)),
            (other, *self.by_the_rule(other)),
            (REQUEST, 0, paint(self.pipe, REQUEST)),
        ]
        for layout in ("replica=1", "pipeline=2,tensor=2", "sequence=3 --shard-weights"):
            self.expect_together(layout, cases)

    def test_z_image_decides_for_each_branch(self):
        self.load(z_image())
        request = REQUEST | dict(prompt="A fox", negative_prompt="Snow", guidance_scale=2)
        self.expect_together("cfg=2,patch=2", [(request, *self.by_the_rule(request))])

    def test_klein_with_a_reference(self):
        self.load(klein(is_distilled=False))
        reference = Image.effect_mandelbrot((80, 64), (-2, -1, 1, 1), 30).convert("RGB")
        guided = REQUEST | dict(guidance_scale=2)
        case = self.by_the_rule(guided | dict(image=reference), calls_a_step=2)
        self.expect_together("replica=1", [(guided | dict(references=reference), *case)])

    def test_video_is_named_as_approximate_and_outlasts_a_worker(self):
        self.folder = make_ltx(self.scratch / "ltx", num_layers=8)
        self.pipe = quiet(diffusers.LTXPipeline.from_pretrained(self.folder))
        guided = REQUEST | dict(num_frames=9)
        threshold, expected = self.by_the_rule(guided)
        # One token, which leaves a rank with no band.
        unguided = guided | dict(guidance_scale=1, width=32, height=32, num_frames=1)
        own_threshold, _ = self.by_the_rule(unguided)
        with self.served("--parallel patch=2") as (server, client):
            self.assertGreater(psnr(ask(client, guided, threshold), expected), SAME_IMAGE_DB)
            expected = self.by_diffusers(unguided, own_threshold)
            self.assertGreater(psnr(ask(client, unguided, own_threshold), expected), SAME_IMAGE_DB)

            long = guided | dict(num_inference_steps=300)
            replayed = ask(client, long, 0.125, on_progress=self.killer(server, at_call=5))
            self.assertEqual(replayed, ask(client, long, 0.125))
            self.assertEqual(server.series("tessera_group_restarts_total"), [1])

            report = server.bench(
                "--size 32x32 --frames 1 --steps 2 --requests 1 --warmup 0 --cache-threshold 0.1"
            )
            self.assertEqual(report["approximations"], ["cache-threshold=0.1"])
            (picture,) = client.generate(**unguided, cache_threshold=0.1, metadata=True).pictures
            self.assertIn("Cache threshold: 0.1", picture.image.info["parameters"])

        with self.served("--parallel patch=2 --patch-mode stale_gn") as (_, client):
            self.assertEqual(client.model_info().limits.max_cache_threshold, 0)
            self.expect_refusal("no --patch-mode but full_sync", ask, client, guided, 0.1)


if __name__ == "__main__":
    unittest.main()
