"""An elastic group of real workers, against one device.

python tests/support/launch.py tests/models/elastic_test.py [TEST]
"""

import os
import signal
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from live import Interrupted, Live, interrupt  # isort: skip

import numpy as np
import tiny_models
from local_server import psnr
from patch_models_test import photo
from PIL import Image
from safetensors.torch import save_file
from tiny_patch_models import flux
from watching import OTHER_IMAGE_DB, SAME_IMAGE_DB, eventually, held_still, open_images, total

# The planner's times make the choice of teams the same on a noisy machine.
ELASTIC = "--elastic --step-times planned --worker-timeout 45"
RANKS = 4


class Regrouping(Live):
    """A subclass gives a `request` that is large enough to be worth all ranks."""

    @classmethod
    def start(cls, layout, flags=""):
        _, cls.alone = cls.enterClassContext(cls().served(flags))
        served = cls().served(f"--parallel {layout} {ELASTIC} {flags}")
        cls.server, cls.client = cls.enterClassContext(served)
        cls.pool = cls.enterClassContext(ThreadPoolExecutor(8))
        cls.brief = cls.request | dict(num_inference_steps=2, num_images_per_prompt=RANKS - 1)
        cls.brief_images = cls.alone.generate(**cls.brief).images

    def counts(self):
        counts = Counter(restarts=total(self.server, "tessera_group_restarts_total"))
        for direction in ("widen", "narrow", "across"):
            counts[direction] = total(self.server, "tessera_job_moves_total", direction=direction)
        for ranks in (1, 2, RANKS):
            counts[ranks] = total(self.server, "tessera_team_steps_total", ranks=ranks)
        return counts

    def expect_same(self, got, expected):
        for image, reference in zip(got, expected, strict=True):
            self.assertGreater(np.asarray(reference).std(), 10, "a flat image would prove nothing")
            self.assertGreater(psnr(image, reference), SAME_IMAGE_DB)

    def crowd(self):
        """Sends a brief image for each other rank, while the one that runs stands still."""
        with held_still(self.server.workers()):
            others = self.pool.submit(self.client.generate, **self.brief)
            eventually(lambda: open_images(self.server) == RANKS, "the others arrived")
        return others

    def crowded(self, request, at_step=2, then=lambda progress: None, **callbacks):
        """Makes an image that starts alone, is crowded at that step, and ends alone again.

        Returns it, and what was counted meanwhile.
        """
        others = []

        def on_progress(progress):
            if progress.completed_steps >= at_step and not others:
                others.append(self.crowd())
            then(progress)

        before = self.counts()
        got = self.client.generate(**request, on_progress=on_progress, **callbacks)
        self.expect_same(others[0].result().images, self.brief_images)
        return got, self.counts() - before

    def expect_to_move_unchanged(self, at_step=2, **changes):
        request = self.request | changes
        got, counted = self.crowded(request, at_step)
        self.expect_same(got.images, self.alone.generate(**request).images)
        self.expect_both_ways(counted)
        return got.images[0]

    def expect_both_ways(self, counted):
        for name in ("narrow", "widen", 1, RANKS):
            self.assertIn(name, counted)
        self.assertNotIn("restarts", counted)


class Unet(Regrouping):
    request = dict(prompt="red hills", width=160, height=160, num_inference_steps=16, seed=3)

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        # Few layers and wide ones, so that bands pay for their exchanges at a small size.
        unet = dict(block_out_channels=[128, 32], layers_per_block=1, sample_size=20)
        unet |= dict(down_block_types=["DownBlock2D"] * 2, up_block_types=["UpBlock2D"] * 2)
        pipe = tiny_models.sdxl(**unet, transformer_layers_per_block=1)
        pipe.save_pretrained(cls.folder)
        tiny_models.controlnet(pipe).save_pretrained(cls.scratch / "edges")
        (cls.scratch / "loras").mkdir()
        tensors = {
            f"unet.{layer}.lora_{side}.weight": factor
            for layer, pair in tiny_models.lora_factors(
                pipe.unet, ["attentions", "resnets"]
            ).items()
            for side, factor in zip("AB", pair, strict=True)
        }
        save_file(tensors, cls.scratch / "loras" / "ink.safetensors")
        flags = f"--controlnet edges={cls.scratch / 'edges'} --lora-dir {cls.scratch / 'loras'}"
        cls.start("cfg=2,patch=2", f"{flags} --refiner {cls.folder}")
        cls.plain = cls.alone.generate(**cls.request).images

    def test_a_lone_request_takes_every_rank(self):
        before = self.counts()
        self.expect_same(self.client.generate(**self.request).images, self.plain)
        self.assertEqual(set(self.counts() - before), {RANKS})

    def test_a_sampler_s_history_and_noise_move(self):
        self.expect_to_move_unchanged(scheduler="unipc")
        self.expect_to_move_unchanged(scheduler="dpmpp-sde", num_inference_steps=9)

    def test_a_lora_and_a_controlnet_move(self):
        control = dict(controlnet="edges", control_image=photo(160, 160), control_guidance_end=0.8)
        for changes in (dict(loras={"ink": 0.8}), control):
            with self.subTest(next(iter(changes))):
                image = self.expect_to_move_unchanged(**changes)
                self.assertLess(psnr(image, self.plain[0]), OTHER_IMAGE_DB)

    def test_a_mask_moves(self):
        mask = Image.linear_gradient("L")
        self.expect_to_move_unchanged(image=photo(160, 160), mask_image=mask, strength=0.95)

    def test_the_second_pass_and_the_refiner_move(self):
        passes = dict(width=80, height=80, num_inference_steps=2, hires_scale=2, hires_steps=16)
        self.expect_to_move_unchanged(4, **passes, scheduler="dpmpp-2m-sde", denoising_end=0.6)

    def test_previews_go_on_through_moves(self):
        got, expected = [], []
        _, counted = self.crowded(self.request, on_preview=got.append)
        self.alone.generate(**self.request, on_preview=expected.append)
        self.expect_both_ways(counted)
        self.assertEqual([each.completed_steps for each in got], list(range(2, 16, 2)))
        self.expect_same([each.image for each in got], [each.image for each in expected])

    def test_a_job_with_a_step_cache_is_right_in_a_crowd(self):
        request = self.request | dict(cache_interval=3)
        got, _ = self.crowded(request)
        self.expect_same(got.images, self.alone.generate(**request).images)
        self.assertLess(psnr(got.images[0], self.plain[0]), SAME_IMAGE_DB)

    def bytes_a_step(self, images):
        steps = 4
        request = self.request | dict(num_inference_steps=steps, num_images_per_prompt=images)
        before = total(self.server, "tessera_comm_bytes_total")
        self.client.generate(**request)
        return (total(self.server, "tessera_comm_bytes_total") - before) / (steps * images)

    def test_a_busy_server_sends_under_half_the_bytes_a_step(self):
        idle, busy = self.bytes_a_step(images=1), self.bytes_a_step(images=12)
        print(f"bytes a step: {idle:.0f} idle and {busy:.0f} busy")
        self.assertLess(busy, idle / 2)

    def test_a_high_priority_passes_a_backlog_that_is_then_cancelled(self):
        backlog = self.request | dict(num_inference_steps=1000, num_images_per_prompt=2 * RANKS)
        urgent = self.request | dict(num_images_per_prompt=RANKS)
        images, steps = [], []

        def send_then_cancel(progress):
            if progress.completed_steps >= 2 * RANKS:
                before = total(self.server, "tessera_batch_size_images_sum")
                images.extend(self.client.generate(**urgent, priority="high").images)
                steps.append(total(self.server, "tessera_batch_size_images_sum") - before)
                raise Interrupted

        with self.assertRaises(Interrupted):
            self.client.generate(**backlog, priority="low", on_progress=send_then_cancel)
        eventually(lambda: open_images(self.server) == 0, "the backlog was cancelled")
        self.expect_same(images[:1], self.plain)
        # At one priority, the backlog would take two steps for each of theirs.
        own_steps = RANKS * urgent["num_inference_steps"]
        self.assertLess(steps[0] - own_steps, own_steps)

    def test_a_cancelled_job_leaves_every_rank_to_the_next(self):
        def cancel_once_narrow(progress):
            if "narrow" in self.counts() - before:
                interrupt(progress)

        before = self.counts()
        with self.assertRaises(Interrupted):
            self.crowded(self.request | dict(num_inference_steps=1000), then=cancel_once_narrow)
        eventually(lambda: open_images(self.server) == 0, "the job was cancelled")
        self.expect_to_move_unchanged()

    def test_a_job_that_has_moved_is_replayed_after_a_kill(self):
        victims = self.server.workers()[-1:]

        def kill_once_narrow(_):
            if victims and "narrow" in self.counts() - before:
                os.kill(victims.pop(), signal.SIGKILL)

        before = self.counts()
        got, counted = self.crowded(self.request, then=kill_once_narrow)
        self.expect_same(got.images, self.plain)
        self.assertEqual(counted["restarts"], 1)


class Transformer(Regrouping):
    request = dict(prompt="red hills", width=128, height=128, num_inference_steps=16, seed=3)

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        flux().save_pretrained(cls.folder)
        cls.start(f"sequence={RANKS}")

    def test_tokens_move(self):
        self.expect_to_move_unchanged()
        self.assertGreater(total(self.server, "tessera_comm_bytes_total", mode="sequence"), 0)


if __name__ == "__main__":
    unittest.main()
