"""Hires fix, the refiner and ControlNets' shares of the steps, against diffusers.

python tests/models/passes_test.py [TEST]
"""

import base64
import io
import json
import unittest
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import diffusers
import tiny_models
import tiny_patch_models
import torch
import transformers
from diffusers_test import SAME_IMAGE_DB, Comparison, as_kind, with_scheduler
from local_server import psnr
from PIL import Image

PROMPT = dict(prompt="red hills at dawn!", guidance_scale=4.5)
SPLIT_LAYOUTS = ["--parallel cfg=2,patch=2", "--parallel pipeline=2,tensor=2"]


def encoded(file):
    return base64.b64encode(file.read_bytes()).decode()


def ask(server, **fields):
    """The image and the summary, or the error's message."""
    request = dict(prompt=PROMPT["prompt"], guidance=4.5, seed=3, steps=5, width=64, height=48)
    request = {key: value for key, value in (request | fields).items() if value is not None}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply = opener.open(f"http://{server.http}/api/generate", json.dumps(request).encode())
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        events = [json.loads(line.removeprefix(b"data: ")) for line in filter(bytes.strip, reply)]
    if "error" in events[-1]:
        return events[-1]["error"]["message"]
    file = b"".join(base64.b64decode(e["chunk"]["data"]) for e in events if "chunk" in e)
    image = Image.open(io.BytesIO(file))
    (announced,) = [event["image"] for event in events if "image" in event]
    assert image.size == (announced["width"], announced["height"])
    return image, events[-1]["summary"]


def run(pipe, generator, steps=5, **arguments):
    pipe.set_progress_bar_config(disable=True)
    images = pipe(**PROMPT, num_inference_steps=steps, generator=generator, **arguments).images
    return images if arguments.get("output_type") == "latent" else images[0]


def seeded():
    return torch.Generator().manual_seed(3)


def upscaled(latents, width, height, mode="bilinear"):
    return torch.nn.functional.interpolate(latents, (height // 8, width // 8), mode=mode)


def refiner_of(base):
    unet = tiny_models.unet(
        block_out_channels=[8, 16, 16],
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=56,
    )
    encoder = tiny_models.text_encoder(16, transformers.CLIPTextModelWithProjection)
    parts = base.components | dict(unet=unet, text_encoder_2=encoder)
    return diffusers.StableDiffusionXLImg2ImgPipeline(
        **parts | dict(text_encoder=None, tokenizer=None),
        requires_aesthetics_score=True,
        force_zeros_for_empty_prompt=False,
        add_watermarker=False,
    )


class Passes(Comparison):
    def expect_all(self, server, cases):
        """At once, so that jobs in different phases meet in the scheduler's batches."""
        with ThreadPoolExecutor(len(cases)) as pool:
            results = list(pool.map(lambda case: ask(server, **case[0]), cases))
        for (fields, expected), result in zip(cases, results, strict=True):
            with self.subTest(str(fields)[:200]):
                self.assertIsInstance(result, tuple, result)
                self.assertGreater(psnr(result[0], expected), SAME_IMAGE_DB)

    def test_hires_fix_and_the_refiner(self):
        base = tiny_models.sdxl()
        refiner = refiner_of(base)
        again = as_kind(diffusers.StableDiffusionXLImg2ImgPipeline, base)
        small = dict(width=64, height=48, output_type="latent")
        photo = self.input_image("photo.png", (64, 48))
        cases = [({}, run(base, seeded(), width=64, height=48))]

        # 5 steps at a strength of 0.7 are the last of 7.
        generator = seeded()
        latents = upscaled(run(base, generator, **small), 96, 72)
        cases.append(
            (dict(hires_scale=1.5), run(again, generator, 7, image=latents, strength=0.72))
        )

        # Other proportions are cropped, and an ancestral sampler goes on with the one generator.
        generator, kind = seeded(), diffusers.EulerAncestralDiscreteScheduler
        latents = run(with_scheduler(base, kind), generator, **small)
        latents = upscaled(latents, 128, 96, "bicubic")[..., 2:14]
        expected = run(with_scheduler(again, kind), generator, 6, image=latents, strength=0.5)
        fields = dict(hires_width=96, hires_height=96, hires_steps=3, hires_strength=0.5)
        fields |= dict(hires_upscaler="latent-bicubic", scheduler="euler-ancestral")
        cases.append((fields, expected))

        # The upload decides the first size, and one side the second.
        generator = seeded()
        latents = run(again, generator, image=Image.open(photo), strength=0.6, output_type="latent")
        latents = upscaled(latents, 128, 96, "nearest-exact")
        fields = dict(image=encoded(photo), strength=0.6, width=None, height=None, hires_height=96)
        fields |= dict(hires_strength=1, hires_upscaler="latent-nearest-exact")
        cases.append((fields, run(again, generator, image=latents, strength=1)))

        for name, kind in {
            "euler": diffusers.EulerDiscreteScheduler,
            "dpmpp-2m": diffusers.DPMSolverMultistepScheduler,
        }.items():
            generator = seeded()
            latents = run(with_scheduler(base, kind), generator, 8, denoising_end=0.6, **small)
            expected = run(
                with_scheduler(refiner, kind), generator, 8, image=latents, denoising_start=0.6
            )
            cases.append((dict(steps=8, refiner_start=0.6, scheduler=name), expected))

        generator = seeded()
        latents = upscaled(run(base, generator, **small), 96, 72)
        latents = run(
            again,
            generator,
            7,
            image=latents,
            strength=0.72,
            denoising_end=0.7,
            output_type="latent",
        )
        expected = run(refiner, generator, 7, image=latents, denoising_start=0.7)
        cases.append((dict(hires_scale=1.5, refiner_start=0.7), expected))

        # A light touch lies wholly in the refiner's share.
        expected = run(refiner, seeded(), 10, image=Image.open(photo), strength=0.3)
        cases.append(
            (dict(image=encoded(photo), strength=0.3, steps=10, refiner_start=0.5), expected)
        )

        model, flags = self.save(base), f"--refiner {self.save(refiner, 'refiner')}"
        for layout in SPLIT_LAYOUTS:
            with self.subTest(layout), self.serve(model, f"{flags} {layout}") as server:
                self.expect_all(server, cases)
        with self.serve(model, f"{flags} --max-pixels 20000") as server:
            self.expect_all(server, cases)
            settings = ask(server, hires_scale=1.5, refiner_start=0.7)[1]["settings"]
            wanted = dict(width=64, hiresWidth=96, hiresHeight=72, hiresSteps=5, refinerStart=0.7)
            self.assertEqual({key: settings[key] for key in wanted}, wanted)
            mask = dict(image=encoded(photo), mask=encoded(self.white()))
            for fields, message in [
                (dict(hires_steps=3), "hires_steps: needs hires_scale"),
                (dict(hires_scale=5), "hires_scale 5: must be from 1 to 4"),
                (dict(hires_scale="NaN"), "hires_scale nan"),
                (dict(hires_scale=4), "hires fix: size 256x192"),
                (dict(hires_width=32), "hires_width 32: must be from 64 to 256"),
                (dict(hires_width=2**31 - 1), "hires_width 2147483647"),
                (dict(hires_width=100), "hires fix: .*multiple of 8"),
                (dict(hires_scale=2, hires_strength=0), "hires_strength 0: must be from 0.005"),
                (dict(hires_scale=2, hires_upscaler="R-ESRGAN 4x+"), "must be one of latent,"),
                (dict(hires_scale=2) | mask, "takes no mask"),
                (dict(refiner_start=1), "must be above 0 and below 1"),
                (dict(refiner_start=0.9999), "leaves the refiner none of the steps"),
            ]:
                self.assertRegex(ask(server, **fields), message)

    def white(self):
        Image.new("L", (64, 48), 255).save(self.scratch / "white.png")
        return self.scratch / "white.png"

    def test_a_refiner_of_other_latents_is_refused(self):
        other = tiny_models.stable_diffusion()
        other.vae.register_to_config(scaling_factor=0.5)
        flags = f"--refiner {self.save(other, 'other')}"
        with (
            self.assertRaisesRegex(SystemExit, "--refiner .* VAEs have different latents"),
            self.serve(tiny_models.POSTCARD, flags),
        ):
            pass

    def test_controls_steer_their_share_of_each_pass(self):
        base = with_scheduler(tiny_models.stable_diffusion(), diffusers.EulerDiscreteScheduler)
        nets = [tiny_models.controlnet(base) for _ in range(2)]
        pipe = as_kind(diffusers.StableDiffusionControlNetPipeline, base, controlnet=nets)
        edges = self.input_image("edges.png", (64, 48))
        images = [Image.open(edges)] * 2

        def shares(*pairs):
            controls = [
                dict(name=name, image=encoded(edges), start=start, end=end)
                for name, (start, end) in zip("ab", pairs, strict=True)
            ]
            starts, ends = map(list, zip(*pairs, strict=True))
            return controls, dict(control_guidance_start=starts, control_guidance_end=ends)

        cases = []
        for pairs in [((0, 1), (0, 1)), ((0, 0.4), (0.6, 0.8)), ((0.3, 0.7), (0.1, 0.15))]:
            controls, arguments = shares(*pairs)
            cases.append((dict(controls=controls), run(pipe, seeded(), image=images, **arguments)))
        self.assertLess(psnr(cases[0][1], cases[1][1]), 45)

        controls, arguments = shares((0, 0.6), (0.4, 1))
        generator = seeded()
        latents = run(pipe, generator, image=images, output_type="latent", **arguments)
        hint = pipe.control_image_processor.preprocess(images[0])
        hint = torch.nn.functional.interpolate(hint, (96, 128), mode="bicubic").clamp(0, 1)
        again = as_kind(diffusers.StableDiffusionControlNetImg2ImgPipeline, base, controlnet=nets)
        arguments |= dict(control_image=[hint] * 2, controlnet_conditioning_scale=1.0, strength=0.5)
        expected = run(
            again,
            generator,
            10,
            image=upscaled(latents, 128, 96),
            width=128,
            height=96,
            **arguments,
        )
        cases.append((dict(controls=controls, hires_scale=2, hires_strength=0.5), expected))

        model = self.save(base)
        flags = f"--controlnet a={self.save(nets[0], 'a')} --controlnet b={self.save(nets[1], 'b')}"
        cases = [(fields | dict(scheduler="euler"), expected) for fields, expected in cases]
        # A displaced mode is exact while it warms up.
        displaced = "--parallel patch=2 --patch-mode stale_gn --warmup-steps 10"
        for layout in ["--parallel cfg=2,pipeline=2", displaced]:
            with self.subTest(layout), self.serve(model, f"{flags} {layout}") as server:
                self.expect_all(server, cases)
                refusal = ask(server, controls=shares((0.5, 0.5), (0, 1))[0])
                self.assertRegex(refusal, "control start 0.5: must be below its end")
                self.assertRegex(ask(server, refiner_start=0.8), "without --refiner")

    def test_hires_fix_for_a_transformer(self):
        """Z-Image pads each pass's tokens to another length."""
        base = tiny_patch_models.z_image()
        again = diffusers.ZImageImg2ImgPipeline(**base.components)
        again.image_processor.register_to_config(vae_latent_channels=16)
        generator = seeded()
        latents = upscaled(run(base, generator, width=64, height=48, output_type="latent"), 128, 96)
        expected = run(again, generator, 6, image=latents, strength=0.5, width=128, height=96)
        folder = tiny_patch_models.saved(base, self.scratch / "model")
        with self.serve(folder, "--parallel sequence=2") as server:
            self.expect_all(
                server, [(dict(hires_scale=2, hires_steps=3, hires_strength=0.5), expected)]
            )


if __name__ == "__main__":
    unittest.main()
