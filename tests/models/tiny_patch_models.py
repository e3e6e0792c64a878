"""Tiny FLUX.1, FLUX.2 klein and Z-Image pipelines, with random weights.

The same call always gives the same model, and leaves torch's generator as it was. Keywords change
the transformer's configuration.
"""

import json
import re
import tempfile

import diffusers
import tokenizers
import torch
import transformers
from tiny_models import stirred, text_encoder, tokenizer
from tiny_transformers import CORPUS, make_t5_tokenizer, t5_encoder

# All that Qwen3's template makes of one message from a user.
CHAT_TEMPLATE = (
    "{{ '<|im_start|>user\\n' + messages[0].content + '<|im_end|>\\n<|im_start|>assistant\\n' }}"
    "{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}"
)
VAE = dict(block_out_channels=[8, 8, 16, 16], norm_num_groups=4, layers_per_block=1)
VAE |= dict(down_block_types=["DownEncoderBlock2D"] * 4, up_block_types=["UpDecoderBlock2D"] * 4)


def qwen_tokenizer():
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator(CORPUS, vocab_size=380, min_frequency=1, show_progress=False)
    model = json.loads(pairs.to_str())["model"]
    made = transformers.Qwen2Tokenizer(
        vocab=model["vocab"],
        merges=[tuple(pair) for pair in model["merges"]],
        extra_special_tokens=["<|im_start|>", "<|im_end|>"],
        chat_template=CHAT_TEMPLATE,
    )
    made.add_tokens(["<think>", "</think>"])
    return made


def qwen_encoder(kind, vocabulary, layers):
    config = dict(hidden_size=16, intermediate_size=32, head_dim=8, num_hidden_layers=layers)
    config |= dict(num_attention_heads=4, num_key_value_heads=2, initializer_range=0.2)
    return stirred(kind(transformers.Qwen3Config(**config, vocab_size=vocabulary)))


def flux_vae():
    scale = dict(latent_channels=16, scaling_factor=0.8, shift_factor=0.3)
    return stirred(
        diffusers.AutoencoderKL(**VAE, **scale, use_quant_conv=False, use_post_quant_conv=False)
    )


def sharpened(transformer):
    """Under sharper attention and wider gates, a token in a wrong place shows in the image."""
    for name, parameter in stirred(transformer).named_parameters():
        if name.endswith("pad_token"):
            parameter.data.normal_()
        if re.search(r"norm_(added_)?q\.|modulation.*\.linear|norm\w*\.linear", name):
            parameter.data *= 3
    return transformer


def quiet(pipe):
    pipe.set_progress_bar_config(disable=True)
    return pipe


@torch.random.fork_rng(devices=[])
def flux(guidance_embeds=True, **changes):
    """dev, or else schnell: 2 + 2 blocks of 3 heads of 16."""
    torch.manual_seed(0)
    config = dict(num_attention_heads=3, attention_head_dim=16, axes_dims_rope=(4, 6, 6))
    config |= dict(num_layers=2, num_single_layers=2, guidance_embeds=guidance_embeds)
    config |= dict(joint_attention_dim=32, pooled_projection_dim=16)
    with tempfile.TemporaryDirectory() as folder:
        t5_tokenizer = make_t5_tokenizer(folder)
    pipe = diffusers.FluxPipeline(
        diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=guidance_embeds),
        flux_vae(),
        text_encoder(16),
        tokenizer(),
        t5_encoder(vocab_size=len(t5_tokenizer)),
        t5_tokenizer,
        sharpened(diffusers.FluxTransformer2DModel(**config | changes)),
    )
    return quiet(pipe)


@torch.random.fork_rng(devices=[])
def klein(is_distilled=True, **changes):
    """2 + 2 blocks of 4 heads of 16."""
    torch.manual_seed(0)
    config = dict(num_attention_heads=4, attention_head_dim=16, axes_dims_rope=(4, 4, 4, 4))
    config |= dict(num_layers=2, num_single_layers=2, joint_attention_dim=48, guidance_embeds=False)
    vae = stirred(diffusers.AutoencoderKLFlux2(**VAE))
    vae.bn.running_mean.normal_(0, 0.2)
    vae.bn.running_var.uniform_(0.5, 2)
    words = qwen_tokenizer()
    pipe = diffusers.Flux2KleinPipeline(
        diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        vae,
        qwen_encoder(transformers.Qwen3ForCausalLM, len(words), layers=28),
        words,
        sharpened(diffusers.Flux2Transformer2DModel(**config | changes)),
        is_distilled=is_distilled,
    )
    return quiet(pipe)


@torch.random.fork_rng(devices=[])
def z_image(shift=3.0, **changes):
    """Turbo, at this shift: 1 refiner of each kind and 3 blocks, of 6 heads of 16."""
    torch.manual_seed(0)
    config = dict(dim=96, n_heads=6, n_kv_heads=6, axes_dims=[4, 6, 6], cap_feat_dim=16)
    config |= dict(n_layers=3, n_refiner_layers=1)
    words = qwen_tokenizer()
    pipe = diffusers.ZImagePipeline(
        diffusers.FlowMatchEulerDiscreteScheduler(shift=shift),
        flux_vae(),
        qwen_encoder(transformers.Qwen3Model, len(words), layers=3),
        words,
        sharpened(diffusers.ZImageTransformer2DModel(**config | changes)),
    )
    return quiet(pipe)


def saved(pipe, folder):
    """Its T5 tokenizer is tokenizer.json alone."""
    pipe.save_pretrained(folder)
    return folder
