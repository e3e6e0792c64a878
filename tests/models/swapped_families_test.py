"""Every family as one of several models, with the extras that fit it, against a server of its own.

python tests/support/launch.py tests/models/swapped_families_test.py [TEST]
"""

import unittest

from live import Live, strip  # isort: skip

import tiny_models
from ip_adapter_test import image_encoder, write_adapter
from local_server import psnr
from passes_test import refiner_of
from patch_models_test import SAME_IMAGE_DB, photo
from tiny_patch_models import klein, z_image
from tiny_transformers import make_ltx

SMALL = dict(prompt="red hills", width=64, height=64, num_inference_steps=2, seed=1)


class SwappedFamilies(Live):
    def picture(self, client, **request):
        result = client.generate(**SMALL | request)
        return strip(result.frames[0]) if "num_frames" in request else result.images[0]

    def test_each_makes_its_own_image_with_the_extras_that_fit_it(self):
        at = self.scratch
        sd, sdxl = tiny_models.stable_diffusion(), tiny_models.sdxl()
        parts = dict(sd=sd, sdxl=sdxl, klein=klein(), z=z_image(), ddpm=tiny_models.ddpm())
        parts |= dict(first=tiny_models.stable_diffusion(), refiner=refiner_of(sdxl))
        parts |= dict(net=tiny_models.controlnet(sd), image_encoder=image_encoder())
        for name, part in parts.items():
            part.save_pretrained(at / name)
        make_ltx(at / "ltx")
        (at / "loras").mkdir()
        adapter = write_adapter(at / "adapter.safetensors", sd.unet, "plus")
        of_sd = f"--controlnet net={at}/net --ip-adapter {adapter}"
        refiner = f"--refiner {at}/refiner"
        steered = dict(controlnet="net", control_image=photo(64, 64), references=photo(32, 32))
        cases = dict(
            sd=(of_sd, steered),
            sdxl=(refiner, dict(denoising_end=0.5)),
            klein=("", dict(references=photo(64, 64))),
            z=("", {}),
            ltx=("", dict(num_frames=9)),
            ddpm=("", dict(prompt="")),
        )
        expected = {}
        for name, (flags, request) in cases.items():
            with self.served(flags, at / name) as (_, client):
                expected[name] = self.picture(client, **request)

        models = " ".join(f"--model {at / name}" for name in cases)
        flags = f"{models} {of_sd} {refiner} --lora-dir {at}/loras --weight-memory 0.000001"
        for layout in [
            "--parallel patch=2 --elastic",
            "--parallel pipeline=2 --partition profile --text-encoders host",
        ]:
            with self.served(f"{flags} {layout}", at / "first") as (server, client):
                for name, (_, request) in [*cases.items(), ("sd", cases["sd"])]:
                    with self.subTest(layout, model=name):
                        got = self.picture(client, model=name, **request)
                        self.assertGreater(psnr(got, expected[name]), SAME_IMAGE_DB)
                self.expect_refusal("control|reference", self.picture, client, model="z", **steered)
                self.assertEqual(sum(server.series("tessera_group_restarts_total")), 0)


if __name__ == "__main__":
    unittest.main()
