"""Time diffusers on a CPU with the built-in model, to set beside `tessera bench`.

python tools/time_diffusers.py        # needs tools/requirements/reference.txt
"""

import os
import statistics
import timeit
from pathlib import Path

import diffusers
import torch

MODEL = Path(__file__).resolve().parent.parent / "models" / "postcard"


def main() -> None:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    pipe = diffusers.StableDiffusionXLPipeline.from_pretrained(MODEL, torch_dtype=torch.float32)
    pipe.set_progress_bar_config(disable=True)
    _warm_up, *seconds = timeit.repeat(
        lambda: pipe("", num_inference_steps=20, guidance_scale=3), repeat=11, number=1
    )
    print(f"median of {len(seconds)}: {1e3 * statistics.median(seconds):.0f} ms")


if __name__ == "__main__":
    main()
