"""What to say to a keyword that is mistyped, or that is diffusers' or a web UI's."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# Each argument, with what it is called elsewhere: in the .proto, in diffusers and in web UIs.
_OTHER_NAMES = {
    "address": "base_url host port server url",
    "api_key": "key token",
    "control_guidance_end": "control_end guidance_end",
    "control_guidance_start": "control_start guidance_start",
    "controlnet": "control controls",
    "controlnet_conditioning_scale": "control_scale",
    "denoising_end": "refiner_start refiner_switch_at",
    "frame_rate": "fps",
    "guidance_scale": "cfg cfg_scale guidance",
    "hires_height": "hr_resize_y",
    "hires_scale": "enable_hr hr_scale",
    "hires_steps": "hr_second_pass_steps",
    "hires_upscaler": "hr_upscaler",
    "hires_width": "hires_size hr_resize_x",
    "image": "images init_image init_images",
    "invert_mask": "inpainting_mask_invert",
    "loras": "adapter_names cross_attention_kwargs joint_attention_kwargs lora_scale",
    "mask_image": "mask",
    "masked_content": "inpainting_fill",
    "max_new_tokens": "max_length max_tokens",
    "model": "checkpoint ckpt model_id model_name name sd_model_checkpoint",
    "negative_prompt": "negative",
    "num_frames": "frames",
    "num_images_per_prompt": "batch_size count n n_iter num_images num_videos_per_prompt",
    "num_inference_steps": "num_steps steps",
    "on_progress": "callback callback_on_step_end",
    "output_format": "format",
    "padding_mask_crop": "inpaint_full_res inpaint_full_res_padding mask_padding",
    "reference_scale": "ip_adapter_scale",
    "resize": "resize_mode",
    "scheduler": "sampler sampler_index sampler_name",
    "stop_strings": "stop",
    "strength": "denoise denoising_strength",
    "width": "size",
}

# Those that no renaming mends.
_ADVICE = {
    "generator": "pass seed: seed=42 is torch.Generator().manual_seed(42), and a list of seeds is "
    "a list of generators",
    "latents": "the noise is drawn on the server, from seed",
    "output_type": "images are Pillow's, which numpy.asarray converts",
    "return_dict": "the result always has `images`",
    **dict.fromkeys(("prompt_2", "negative_prompt_2"), "both text encoders read the one prompt"),
    **dict.fromkeys(
        ("prompt_embeds", "negative_prompt_embeds", "pooled_prompt_embeds"),
        'for weights and long prompts, pass the text with prompt_syntax="webui"',
    ),
}


def _advice(given: str, known: Collection[str]) -> str:
    if given in _ADVICE and "seed" in known:
        return _ADVICE[given]
    meant = [name for name in known if given in _OTHER_NAMES.get(name, "").split()]
    meant += difflib.get_close_matches(given.lower(), known, n=1, cutoff=0.8)
    return f"did you mean {meant[0]}?" if meant else "help() lists the arguments"


def explains_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """The TypeError for an unknown keyword says what to pass instead."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if unknown := [f"{name}: {_advice(name, known)}" for name in kwargs if name not in known]:
            raise TypeError(f"{function.__name__}() takes no " + "\nnor ".join(unknown))
        return function(*args, **kwargs)

    return checked
