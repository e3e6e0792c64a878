"""Text encoders in host memory, cached prompts, and the memory that loading takes."""

import json
import re
import unittest
from pathlib import Path
from typing import Any

from live import Live  # isort: skip

import tiny_models
import tiny_patch_models
import torch
from safetensors.torch import save_file

FIRST = dict(prompt="a red fox", width=64, height=64, num_inference_steps=2, guidance_scale=3)
# Each repeats the prompt, and changes something that the conditioning depends on.
VARIED = [FIRST, FIRST | dict(width=96), FIRST | dict(guidance_scale=5)]


class SmallCards(Live):
    def run_all(
        self, folder: Path, flags: str, requests: list[dict[str, Any]]
    ) -> tuple[list[bytes], list[float]]:
        """Returns the images, and each rank's weight bytes."""
        with self.served(flags, folder) as (server, client):
            images = [client.generate(**each, seed=1).images[0].tobytes() for each in requests]
            return images, server.series("tessera_worker_weight_bytes")

    def expect_no_change(self, folder: Path, flags: str, requests: list[dict[str, Any]]) -> None:
        expected, resident = self.run_all(folder, f"{flags} --prompt-cache 0", requests)
        self.assertEqual(len(set(expected)), len(requests), "equal images would prove nothing")
        images, offloaded = self.run_all(folder, f"{flags} --text-encoders host", 2 * requests)
        self.assertEqual([expected.index(image) for image in images], 2 * [*range(len(requests))])
        self.assertLess(offloaded[0], resident[0])

    def test_flux_and_the_families_of_qwen3(self) -> None:
        for name, pipe, flags in [
            ("flux", tiny_patch_models.flux(), "--dtype bf16 --quantize fp8"),
            ("klein", tiny_patch_models.klein(is_distilled=False), ""),
            ("z-image", tiny_patch_models.z_image(), ""),
        ]:
            with self.subTest(name):
                folder = tiny_patch_models.saved(pipe, self.scratch / name)
                self.expect_no_change(folder, flags, [*VARIED, FIRST | dict(prompt="the sea")])

    def test_sdxl_with_clip_skip_and_a_text_lora_over_two_ranks(self) -> None:
        pipe = tiny_models.sdxl()
        pipe.save_pretrained(self.folder)
        loras = self.scratch / "loras"
        loras.mkdir()
        torch.manual_seed(0)
        tensors = {}
        factors = tiny_models.lora_factors(pipe.text_encoder_2, ["encoder.layers"])
        for layer, (down, up) in factors.items():
            tensors[f"text_encoder_2.{layer}.lora_A.weight"] = down
            tensors[f"text_encoder_2.{layer}.lora_B.weight"] = up
        save_file(tensors, loras / "ink.safetensors")
        changes: list[dict[str, Any]] = [dict(clip_skip=1), dict(negative_prompt="")]
        changes += [dict(loras={"ink": scale}) for scale in (0.5, 1)]
        requests = VARIED + [FIRST | change for change in changes]
        self.expect_no_change(self.folder, f"--lora-dir {loras} --parallel tensor=2", requests)

    def test_the_planner_offloads_where_memory_is_short_and_plans_bf16(self) -> None:
        folder = tiny_patch_models.saved(tiny_patch_models.flux(), self.scratch / "planned")
        self.assertIn("bf16 with fp8", self.tool("tessera plan --quantize fp8", folder).stdout)
        self.assertIn("try --quantize fp8", self.tool("tessera plan --memory 0.001", folder).stdout)
        for memory, place in [(80, "device"), (0.001, "host")]:
            planned = self.tool(f"tessera plan --json --dtype fp32 --memory {memory}", folder)
            (plan,) = json.loads(planned.stdout)["layouts"]
            self.assertEqual(plan["text_encoders"], place)
            _, weights = self.run_all(folder, f"--text-encoders {place}", [])
            self.assertEqual(plan["weight_bytes"], weights)

    def test_loading_takes_a_few_tensors_of_host_memory_beyond_what_it_keeps(self) -> None:
        pipe = tiny_patch_models.flux(
            **dict(num_attention_heads=4, attention_head_dim=128, axes_dims_rope=(16, 56, 56)),
            **dict(num_layers=4, num_single_layers=8),
        )
        sizes = [parameter.nbytes for parameter in pipe.transformer.parameters()]
        self.assertGreater(sum(sizes), 40 * max(sizes))
        folder = tiny_patch_models.saved(pipe, self.scratch / "wide")
        with self.served("--dtype bf16 --quantize fp8", folder) as (server, _):
            status = Path(f"/proc/{server.workers()[0]}/status").read_text()
        kilobytes = {name: int(size) for name, size in re.findall(r"Vm(\w+):\s*(\d+)", status)}
        self.assertLess(1024 * (kilobytes["HWM"] - kilobytes["RSS"]), 8 * max(sizes))


if __name__ == "__main__":
    unittest.main()
