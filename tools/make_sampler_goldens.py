"""Write what diffusers' schedulers compute into tests/data/samplers.safetensors.

python tools/make_sampler_goldens.py        # needs tools/requirements/reference.txt

The tensor `plan` is JSON text that lists the samplers, and the cases: each a scheduler
configuration with its runs. The tensor named by a case's index is [sampler, run, outcome].
"""

import inspect
import json
import math
import warnings
from pathlib import Path
from typing import Any

import diffusers
import safetensors.torch
import torch

OUTPUT = Path(__file__).resolve().parent.parent / "tests" / "data" / "samplers.safetensors"
LATENTS = (1, 4)
# The number of timesteps, their sum, the next noise after the run, and the final latents.
OUTCOME_SIZE = 3 + math.prod(LATENTS)

Config = dict[str, Any]
Run = tuple[int, float]  # Steps and strength.

SAMPLERS: dict[str, tuple[str, Config]] = {
    "ddpm": ("DDPMScheduler", {}),
    "ddim": ("DDIMScheduler", {}),
    "pndm": ("PNDMScheduler", {}),
    "euler": ("EulerDiscreteScheduler", {}),
    "euler-ancestral": ("EulerAncestralDiscreteScheduler", {}),
    "dpmpp-2m": ("DPMSolverMultistepScheduler", {}),
    "dpmpp-2m-karras": ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
    "unipc": ("UniPCMultistepScheduler", {}),
    "lcm": ("LCMScheduler", {}),
}
SHORT_RUNS: list[Run] = [(1, 1), (3, 1), (9, 1), (27, 1), (9, 0.95), (27, 0.4), (9, 0.12)]
# Trailing spacing rounds a tie at 48 steps, and gives one timestep too many at 61.
ALL_RUNS: list[Run] = [*SHORT_RUNS, (48, 1), (61, 1), (1000, 1), (3, 0.3)]

STABLE_DIFFUSION: Config = dict(
    _class_name="EulerDiscreteScheduler",
    beta_schedule="scaled_linear",
    beta_start=0.00085,
    beta_end=0.012,
    clip_sample=False,
    set_alpha_to_one=False,
    skip_prk_steps=True,
    steps_offset=1,
)


def cases() -> list[tuple[Config, list[Run]]]:
    spacings = ("linspace", "leading", "trailing")
    grid = [
        STABLE_DIFFUSION | dict(prediction_type=prediction, timestep_spacing=spacing)
        for prediction in ("epsilon", "v_prediction", "sample")
        for spacing in spacings
    ]
    runge_kutta = [
        STABLE_DIFFUSION | dict(skip_prk_steps=False, timestep_spacing=spacing)
        for spacing in spacings
    ]
    zero_snr: Config = dict(rescale_betas_zero_snr=True, timestep_spacing="trailing")
    dpm: Config = dict(_class_name="DPMSolverMultistepScheduler", final_sigmas_type="sigma_min")
    changes: list[Config] = [
        dict(_class_name="PNDMScheduler"),
        dict(_class_name="DDIMScheduler", prediction_type="v_prediction", skip_prk_steps=False),
        dict(_class_name="EulerAncestralDiscreteScheduler", set_alpha_to_one=True),
        zero_snr,
        zero_snr | dict(prediction_type="v_prediction"),
        zero_snr | dict(prediction_type="sample"),
        zero_snr | dict(prediction_type="v_prediction", timestep_spacing="leading"),
        dict(beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction"),
        dict(clip_sample=True, clip_sample_range=0.5, variance_type="fixed_small_log"),
        dict(use_karras_sigmas=True, timestep_spacing="leading"),
        dict(use_karras_sigmas=True, sigma_min=0.1, sigma_max=10, final_sigmas_type="sigma_min"),
        dpm,
        dpm | dict(euler_at_final=True, solver_type="midpoint", variance_type=None),
        dpm | dict(lower_order_final=False),
        dpm | dict(use_karras_sigmas=True),
        dict(_class_name="UniPCMultistepScheduler", solver_type="bh2", disable_corrector=[]),
        dict(_class_name="LCMScheduler", original_inference_steps=30, timestep_scaling=0.01),
        dict(num_train_timesteps=60, trained_betas=[(i + 1) / 500 for i in range(60)]),
    ]
    # These leave nearly every key to each class's own default.
    bare: list[Config] = [
        dict(_class_name="DDPMScheduler"),
        dict(_class_name="DDPMScheduler", variance_type="fixed_large", steps_offset=1),
        dict(_class_name="DDIMScheduler", clip_sample=None, set_alpha_to_one=None),
    ]
    others = runge_kutta + [STABLE_DIFFUSION | change for change in changes] + bare[1:]
    return [(config, ALL_RUNS) for config in grid + bare[:1]] + [
        (config, SHORT_RUNS) for config in others
    ]


def denoise(latents: torch.Tensor, timestep: float) -> torch.Tensor:
    """Stands in for a model. It is smooth, so that rounding errors do not grow."""
    return 0.8 * torch.tanh(latents) + 0.3 * math.cos(timestep / 100)


def run(scheduler: diffusers.SchedulerMixin, steps: int, strength: float) -> torch.Tensor:
    """Text to image at strength 1; below that, inpainting with a soft mask."""
    generator = torch.Generator().manual_seed(steps)
    noise = torch.randn(LATENTS, generator=generator)
    clean = torch.randn(LATENTS, generator=generator)
    scheduler.set_timesteps(steps)
    skipped = steps - int(steps * strength)
    timesteps = scheduler.timesteps[skipped:]
    if skipped == steps:
        raise ValueError("the pipelines refuse a strength that leaves no step")
    if timesteps.min() < 0 and not hasattr(scheduler, "sigmas"):
        raise IndexError("timestep -1 would wrap round to the noisiest entry of the table")

    if strength == 1:
        latents = noise * scheduler.init_noise_sigma
    else:
        if hasattr(scheduler, "set_begin_index"):
            scheduler.set_begin_index(skipped)
        latents = scheduler.add_noise(clean, noise, timesteps[:1])
    draws = "generator" in inspect.signature(scheduler.step).parameters
    options = {"generator": generator} if draws else {}
    for step, timestep in enumerate(timesteps):
        prediction = denoise(scheduler.scale_model_input(latents, timestep), float(timestep))
        latents = scheduler.step(prediction, timestep, latents, **options).prev_sample
        if strength < 1 and step + 1 < len(timesteps):
            known = scheduler.add_noise(clean, noise, timesteps[step + 1 : step + 2])
            latents = latents.lerp(known, 0.25)
    counts = torch.tensor([len(timesteps), float(timesteps.double().sum())])
    return torch.cat([counts, torch.randn(1, generator=generator), latents.flatten()])


def outcome(config: Config, sampler: str, steps: int, strength: float) -> torch.Tensor:
    """All NaN for a run that diffusers cannot make."""
    failure = torch.full([OUTCOME_SIZE], math.nan)
    class_name, changes = SAMPLERS[sampler]
    own = getattr(diffusers, config["_class_name"]).from_config(config)
    scheduler = getattr(diffusers, class_name).from_config(own.config, **changes)
    try:
        result = run(scheduler, steps, strength)
    except (AssertionError, IndexError, NotImplementedError, ValueError, torch.linalg.LinAlgError):
        return failure
    return result if result.isfinite().all() else failure


def main() -> None:
    diffusers.logging.set_verbosity_error()
    warnings.simplefilter("ignore", DeprecationWarning)
    tensors = {}
    listed = []
    for index, (config, runs) in enumerate(cases()):
        rows = [torch.stack([outcome(config, name, *each) for each in runs]) for name in SAMPLERS]
        tensors[str(index)] = torch.stack(rows)
        steps, strengths = zip(*runs, strict=True)
        listed.append({"config": config, "steps": steps, "strengths": strengths})
    plan = json.dumps({"samplers": list(SAMPLERS), "cases": listed}, separators=(",", ":"))
    tensors["plan"] = torch.tensor(list(plan.encode()), dtype=torch.uint8)
    safetensors.torch.save_file(tensors, OUTPUT)


if __name__ == "__main__":
    main()
