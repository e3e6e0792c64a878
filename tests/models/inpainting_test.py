"""Masks, crops and overlays against diffusers, and an edit's extra fields under /v1."""

import base64
import io
import json
import unittest

import diffusers
import numpy as np
import openai
import tiny_models
import torch
from ip_adapter_test import image_encoder, write_adapter
from live import Live
from local_server import psnr
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from safetensors.torch import save_file

SAME_IMAGE_DB = 65
REQUEST = dict(prompt="red hills", num_inference_steps=3, guidance_scale=4.5, strength=0.7)
SIZE = dict(width=64, height=48)


def photo(size, seed=0):
    """With detail in every pixel, so that a crop that is off by one shows."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(256, size=(4, 5, 3), dtype=np.uint8))
    grain = Image.fromarray(random.integers(256, size=(*size[::-1], 3), dtype=np.uint8))
    return Image.blend(coarse.resize(size, Image.Resampling.BICUBIC), grain, 0.3)


def oval(size, box):
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).ellipse(box, fill=255)
    return mask


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def image_of(reply):
    return Image.open(io.BytesIO(base64.b64decode(reply.data[0].b64_json)))


def filled(image, mask):
    """AUTOMATIC1111's rule: ever narrower blurs of what is not masked, one over another."""
    around = Image.merge("RGBA", (*image.split(), ImageOps.invert(mask))).convert("RGBa")
    canvas = Image.new("RGBA", image.size)
    for deviation in (256, 64, 16, 16, 4, 4, 4, 4, 2, 2, 0):
        canvas.alpha_composite(around.filter(ImageFilter.GaussianBlur(deviation)).convert("RGBA"))
    return canvas.convert("RGB")


class Inpainting(Live):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        pipe = tiny_models.stable_diffusion()
        pipe.save_pretrained(cls.folder)
        net = tiny_models.controlnet(pipe)
        net.save_pretrained(cls.scratch / "edges")
        (cls.scratch / "loras").mkdir()
        for name in ("ink", "oil"):
            factors = tiny_models.lora_factors(pipe.unet, ["attentions"])
            tensors = {
                f"unet.{layer}.lora_{side}.weight": factor
                for layer, pair in factors.items()
                for side, factor in zip("AB", pair, strict=True)
            }
            save_file(tensors, cls.scratch / "loras" / f"{name}.safetensors")
        adapter = write_adapter(cls.scratch / "adapter.safetensors", pipe.unet, "plain")
        image_encoder().save_pretrained(cls.scratch / "image_encoder")

        parts = pipe.components | dict(requires_safety_checker=False)
        cls.redraw = diffusers.StableDiffusionImg2ImgPipeline(**parts)
        cls.inpaint = diffusers.StableDiffusionInpaintPipeline(**parts)
        cls.steered = diffusers.StableDiffusionControlNetInpaintPipeline(**parts, controlnet=net)
        cls.processor = cls.inpaint.mask_processor
        # The rank that lays the result over the image is then not the one that starts from it.
        flags = f"--parallel pipeline=2 --controlnet edges={cls.scratch / 'edges'}"
        served = cls().served(f"{flags} --ip-adapter {adapter} --lora-dir {cls.scratch / 'loras'}")
        server, cls.client = cls.enterClassContext(served)
        cls.images = cls.enterClassContext(
            openai.OpenAI(
                base_url=f"http://{server.http}/v1",
                api_key="none",
                max_retries=0,
                http_client=openai.DefaultHttpxClient(trust_env=False),
            )
        ).images
        cls.photo = photo((203, 151))
        cls.mask = oval(cls.photo.size, (60, 40, 110, 101))

    def ours(self, **more):
        asked = REQUEST | dict(image=self.photo, mask_image=self.mask) | more
        return self.client.generate(**asked, seed=3).images[0]

    def theirs(self, pipe=None, **more):
        pipe = pipe or self.inpaint
        pipe.set_progress_bar_config(disable=True)
        asked = REQUEST | dict(image=self.photo, mask_image=self.mask) | more
        asked = {name: value for name, value in asked.items() if value is not None}
        return pipe(**asked, generator=torch.Generator().manual_seed(3)).images[0]

    def expect_same(self, got, expected):
        self.assertEqual(got.size, expected.size)
        self.assertGreater(psnr(got, expected), SAME_IMAGE_DB)

    def expect_kept_outside(self, got, image, mask):
        changed = (np.asarray(got) != np.asarray(image)).any(axis=2)
        self.assertFalse(changed[np.asarray(mask) == 0].any())
        self.assertGreater(changed[np.asarray(mask) >= 128].mean(), 0.9)

    def test_padding_is_diffusers_padding_mask_crop(self):
        for name, box, padding, size in [
            ("widened", (60, 40, 110, 101), 7, SIZE),
            ("moved in from a corner", (150, 130, 220, 160), 0, SIZE),
            ("too wide for its proportions", (5, 60, 198, 90), 16, dict(width=48, height=64)),
            ("too tall for them", (90, 2, 100, 148), 3, dict(width=96, height=32)),
            ("scaled up, at the model's size", (3, 5, 14, 12), 2, {}),
        ]:
            with self.subTest(name):
                mask = oval(self.photo.size, box)
                asked = dict(mask_image=mask, padding_mask_crop=padding, **size)
                got = self.ours(**asked)
                self.expect_same(got, self.theirs(**asked))
                self.expect_kept_outside(got, self.photo, mask)

    def test_blur_is_the_mask_processors(self):
        # With the last, the blur reaches past every edge.
        for blur, box in [
            (2.5, (60, 40, 110, 101)),
            (9, (0, 0, 70, 60)),
            (160, (-9, -9, 210, 159)),
        ]:
            with self.subTest(blur):
                mask = oval(self.photo.size, box)
                soft = self.processor.blur(mask, blur)
                asked = dict(padding_mask_crop=4, **SIZE)
                got = self.ours(mask_image=mask, mask_blur=blur, **asked)
                self.expect_same(got, self.theirs(mask_image=soft, **asked))
                self.expect_kept_outside(got, self.photo, soft)
                self.assertLess(psnr(got, self.ours(mask_image=mask, **asked)), 50)

    def test_blur_without_padding_is_laid_over_the_scaled_image(self):
        image = self.processor.resize(self.photo, **SIZE)
        for blur in (0, 6):
            soft = self.processor.resize(self.processor.blur(self.mask, blur), **SIZE)
            painted = self.theirs(mask_image=soft, **SIZE)
            got = self.ours(mask_blur=blur, **SIZE)
            self.expect_same(got, self.processor.apply_overlay(soft, image, painted))
            self.expect_kept_outside(got, image, soft)

    def test_an_inverted_mask_of_another_size(self):
        small = ImageOps.invert(oval((50, 50), (10, 20, 30, 35)))
        mask = self.processor.resize(ImageOps.invert(small), *self.photo.size[::-1])
        asked = dict(padding_mask_crop=5, **SIZE)
        got = self.ours(mask_image=small, invert_mask=True, mask_blur=3, **asked)
        self.expect_same(got, self.theirs(mask_image=self.processor.blur(mask, 3), **asked))

    def test_fill_starts_from_the_colours_around(self):
        image, mask = (
            self.processor.resize(each, **SIZE)
            for each in (self.photo, self.processor.blur(self.mask, 4))
        )
        painted = self.theirs(image=filled(image, mask), mask_image=mask, **SIZE)
        got = self.ours(masked_content="fill", mask_blur=4, **SIZE)
        self.expect_same(got, self.processor.apply_overlay(mask, image, painted))
        self.assertLess(psnr(got, self.ours(masked_content="original", mask_blur=4, **SIZE)), 60)

    def test_resize_modes(self):
        for size in (dict(width=40, height=64), dict(width=96, height=40)):
            stretched = self.ours(mask_image=None, **size)
            for mode in ("crop", "fill"):
                with self.subTest(mode, **size):
                    image = self.processor.resize(self.photo, **size, resize_mode=mode)
                    got = self.ours(mask_image=None, resize=mode, **size)
                    self.expect_same(got, self.theirs(self.redraw, image=image, mask_image=None))
                    self.assertLess(psnr(got, stretched), 40)
        mask = self.processor.resize(self.mask, **size, resize_mode="fill")
        expected = self.theirs(image=image, mask_image=mask, **size)
        self.expect_same(self.ours(resize="fill", **size), expected)

    def test_controls_are_fitted_and_cropped_with_the_image(self):
        edges = photo((90, 120), seed=1)
        control = dict(controlnet_conditioning_scale=1.0, **SIZE)
        for mode, size, more in [
            ("fill", SIZE, {}),
            ("crop", dict(width=203, height=151), dict(padding_mask_crop=8)),
        ]:
            with self.subTest(mode):
                asked = control | more
                fitted = self.processor.resize(edges, **size, resize_mode=mode)
                ours = dict(controlnet="edges", control_image=edges, control_resize=mode)
                expected = self.theirs(self.steered, control_image=fitted, **asked)
                self.expect_same(self.ours(**ours, **asked), expected)

    def test_refusals(self):
        white, dot = Image.new("L", (8, 8), 255), oval(self.photo.size, (50, 50, 51, 51))
        strip = dict(image=Image.new("RGB", (16384, 260)), mask_image=white, padding_mask_crop=0)
        for words, asked in [
            ("padding_mask_crop: needs a mask", dict(mask_image=None, padding_mask_crop=0)),
            ("mask_blur: needs a mask", dict(mask_image=None, mask_blur=0)),
            ("invert_mask: needs a mask", dict(mask_image=None, invert_mask=True)),
            ("masked_content: needs a mask", dict(mask_image=None, masked_content="fill")),
            ("needs an image", dict(image=None, mask_image=None, strength=None, resize="crop")),
            ("-1: must be from 0 to 8192", dict(padding_mask_crop=-1)),
            ("mask_blur 5000: must be from 0 to 1024", dict(mask_blur=5000)),
            ("mask_blur nan", dict(mask_blur=float("nan"))),
            ("must be one of original, fill", dict(masked_content="latent noise")),
            ("did you mean crop", dict(resize="corp")),
            ("control resize", dict(controlnet="edges", control_image=dot, control_resize="fit")),
            ("no black part", dict(mask_image=white, invert_mask=True, padding_mask_crop=0)),
            ("mask_blur 1024: blurs the whole mask away", dict(mask_blur=1024)),
            (
                "nothing is left of it at 16x16",
                dict(mask_image=dot, mask_blur=0, width=16, height=16),
            ),
            ("at most 16383 pixels a side", strip | dict(output_format="webp")),
            (r"each result is 16384x260.*try 63", strip | dict(num_images_per_prompt=64)),
        ]:
            with self.subTest(words):
                self.expect_refusal(words, self.ours, **asked)

    def test_v1_takes_the_same_fields_in_json_and_in_a_form(self):
        edges = photo((64, 48), seed=1)
        ours = dict(loras={"ink": 0.5, "oil": 0.8}, controlnet="edges", control_image=edges)
        ours |= dict(controlnet_conditioning_scale=0.6, scheduler="ddim")
        loras = [{"name": "ink", "scale": 0.5}, {"name": "oil", "scale": 0.8}]
        controls = [{"name": "edges", "image": base64.b64encode(png(edges)).decode(), "scale": 0.6}]
        common = REQUEST | dict(seed=3, scheduler="ddim")
        lists = dict(loras=loras, controls=controls)

        reply = self.images.generate(prompt="", extra_body=common | lists | dict(strength=None))
        expected = self.ours(image=None, mask_image=None, strength=None, **ours)
        self.assertEqual(image_of(reply).tobytes(), expected.tobytes())

        masked = dict(mask_blur=2, masked_content="fill")
        expected = self.ours(**ours, **masked, padding_mask_crop=6)
        self.assertLess(psnr(expected, self.ours(**masked, padding_mask_crop=6)), 45)
        sheet = Image.new("RGB", self.mask.size)
        sheet.putalpha(ImageOps.invert(self.mask))
        files = dict(image=png(self.photo), mask=png(sheet), prompt=common.pop("prompt"))
        indexed = {
            f"{name}[{index}][{key}]": value
            for name, elements in lists.items()
            for index, element in enumerate(elements)
            for key, value in element.items()
        }
        as_json = {name: json.dumps(elements) for name, elements in lists.items()}
        for fields in (lists, indexed, as_json):
            extra = common | masked | fields | dict(mask_padding=6)
            reply = self.images.edit(**files, extra_body=extra)
            self.assertEqual(reply.size, "203x151")
            self.assertEqual(image_of(reply).tobytes(), expected.tobytes())

    def test_v1_starts_from_the_image_and_gives_references_to_the_ip_adapter(self):
        start, style = photo((64, 48)), photo((40, 30), seed=2)
        text = base64.b64encode(png(style)).decode()
        extra = REQUEST | dict(seed=3, strength=None)
        asked = dict(image=start, mask_image=None, strength=None)
        plain, styled = self.ours(**asked), self.ours(**asked, references=style)
        self.assertLess(psnr(styled, plain), 55)
        for references, expected in [(None, plain), ([text], styled), (f'["{text}"]', styled)]:
            more = dict(references=references)
            reply = self.images.edit(image=png(start), prompt="", extra_body=extra | more)
            self.assertEqual(image_of(reply).tobytes(), expected.tobytes())
        with self.assertRaisesRegex(openai.BadRequestError, "IP-Adapter as references"):
            self.images.edit(image=[png(start), png(style)], prompt="")

        reply = self.images.generate(prompt="", extra_body=extra | dict(references=[text]))
        expected = self.ours(**asked | dict(image=None), references=style)
        self.assertEqual(image_of(reply).tobytes(), expected.tobytes())


if __name__ == "__main__":
    unittest.main()
