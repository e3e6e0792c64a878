"""Samplers, their spacings and their names in whole requests, against diffusers.

    python tests/models/samplers_test.py [TEST]

tests/worker/tasks/samplers_test.cc has every sampler with every spacing, on a stand-in for a model.
"""

import copy
import json
import unittest

import diffusers
import tiny_models
import tiny_patch_models
from diffusers_test import SAME_IMAGE_DB, Comparison, as_kind
from local_server import psnr
from reference_samplers import scheduler_named

SMALL = dict(width=32, height=32)


def config_of(pipe):
    return json.loads(pipe.scheduler.to_json_string())


def with_sampler(pipe, name):
    changed = copy.copy(pipe)
    changed.scheduler = scheduler_named(name, config_of(pipe))
    return changed


def default_of(server):
    return json.loads(server.get("/api/model"))["defaults"]["scheduler"]


class Samplers(Comparison):
    def amend(self, folder, **changes):
        file = folder / "scheduler" / "scheduler_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    def test_each_by_a_web_uis_name(self):
        pipe = tiny_models.sdxl()
        img2img = as_kind(diffusers.StableDiffusionXLImg2ImgPipeline, pipe)
        inpaint = as_kind(diffusers.StableDiffusionXLInpaintPipeline, pipe)
        edit = dict(image=self.input_image("in.png", (32, 32)), strength=0.7)
        mask = dict(mask_image=self.input_image("mask.png", (32, 32), "L"))
        images = []
        with self.serve(self.save(pipe), "--parallel cfg=2") as server:
            for given, name, base, request in [
                ("Euler SGM Uniform", "euler-trailing", pipe, SMALL),
                ("Euler a Karras", "euler-ancestral-karras", pipe, SMALL),
                ("DPM++ 2M SDE Karras", "dpmpp-2m-sde-karras", pipe, SMALL),
                ("dpm++ 3m sde exponential", "dpmpp-3m-sde-exponential", pipe, SMALL),
                ("DPM++ SDE Karras", "dpmpp-sde-karras", pipe, SMALL),
                ("UniPC Beta", "unipc-beta", pipe, SMALL),
                ("TCD", "tcd", pipe, SMALL),
                ("k_lms", "lms", img2img, edit),
                ("DEIS", "deis", img2img, edit),
                ("dpmpp_2s", "dpmpp-2s", img2img, edit),
                ("Heun", "heun", inpaint, edit | mask | SMALL),
                ("dpmpp_sde_gpu", "dpmpp-sde", inpaint, edit | mask | SMALL),
            ]:
                with self.subTest(name):
                    changed = with_sampler(base, name)
                    got = self.expect_same(server, changed, f"--scheduler '{given}'", **request)
                    self.assertTrue(all(psnr(got, other) < SAME_IMAGE_DB for other in images))
                    images.append(got)
            self.expect_refusal(server, "--scheduler 'DDIM Karras'", "must be one of")

    def test_an_edm_model(self):
        pipe = tiny_models.sdxl()
        pipe.scheduler = diffusers.EDMDPMSolverMultistepScheduler()
        img2img = as_kind(diffusers.StableDiffusionXLImg2ImgPipeline, pipe)
        edit = dict(image=self.input_image("in.png", (32, 32)), strength=0.7)
        with self.serve(self.save(pipe)) as server:
            self.expect_same(server, pipe, **SMALL)
            self.expect_same(server, with_sampler(img2img, "euler"), "--scheduler euler", **edit)
            self.expect_refusal(server, "--scheduler ddim", "must be one of")

    def test_a_default_that_is_not_implemented_gives_way(self):
        pipe = tiny_models.stable_diffusion(version=2)
        folder = self.save(pipe)
        self.amend(folder, _class_name="KDPM2DiscreteScheduler", use_karras_sigmas=True)
        with self.serve(folder) as server:
            self.assertEqual(default_of(server), "euler-karras")
            self.expect_same(server, with_sampler(pipe, "euler-karras"), **SMALL)
            warning = "KDPM2DiscreteScheduler.* the default sampler is euler-karras"
            self.assertRegex((server.scratch / "log").read_text(), warning)

    def test_flow_matching_with_a_ramp(self):
        pipe = tiny_patch_models.flux()
        plain = copy.copy(pipe)
        pipe.scheduler = pipe.scheduler.from_config(config_of(plain), use_beta_sigmas=True)
        folder = self.save(pipe)
        self.amend(folder, stochastic_sampling=True)
        with self.serve(folder) as server:
            self.expect_same(server, pipe, "--scheduler 'Euler Simple'", **SMALL)
            karras = copy.copy(plain)
            karras.scheduler = plain.scheduler.from_config(config_of(plain), use_karras_sigmas=True)
            self.expect_same(server, karras, "--scheduler 'Euler Karras'", **SMALL)
            with self.assertRaises(AssertionError):
                self.expect_same(server, plain, **SMALL)
            self.assertRegex((server.scratch / "log").read_text(), "stochastic_sampling")


if __name__ == "__main__":
    unittest.main()
