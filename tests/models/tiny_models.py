"""Tiny models of each family, with random weights, saved as diffusers saves them."""

from pathlib import Path

import diffusers
import torch
import transformers

POSTCARD = Path(__file__).resolve().parents[2] / "models" / "postcard"
BETAS = dict(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", steps_offset=1)


def stirred(module):
    """With no parameter left at the 0 or 1 that would hide its being skipped."""
    for parameter in module.parameters():
        parameter.data += torch.randn_like(parameter) * (0.1 if parameter.ndim == 1 else 0.01)
    return module.eval()


def tokenizer(name="tokenizer"):
    return transformers.CLIPTokenizer.from_pretrained(POSTCARD / name)


def text_encoder(width, kind=transformers.CLIPTextModel, **changes):
    sizes = dict(hidden_size=width, intermediate_size=2 * width, projection_dim=width)
    sizes |= dict(
        vocab_size=614, num_hidden_layers=3, num_attention_heads=2, initializer_factor=2.0
    )
    return stirred(kind(transformers.CLIPTextConfig(**sizes, eos_token_id=2, **changes)))


def vae():
    blocks = dict(down_block_types=["DownEncoderBlock2D"] * 4)
    blocks |= dict(up_block_types=["UpDecoderBlock2D"] * 4, block_out_channels=[8, 8, 16, 16])
    return stirred(diffusers.AutoencoderKL(**blocks, norm_num_groups=4, scaling_factor=0.9))


def unet(**changes):
    config = dict(block_out_channels=[16, 16, 32], norm_num_groups=4, sample_size=8)
    config |= dict(down_block_types=["CrossAttnDownBlock2D"] * 2 + ["DownBlock2D"])
    config |= dict(up_block_types=["UpBlock2D"] + ["CrossAttnUpBlock2D"] * 2)
    config |= dict(cross_attention_dim=16, attention_head_dim=2)
    return stirred(diffusers.UNet2DConditionModel(**config | changes))


def stable_diffusion(version=1, **unet_changes):
    scheduler = diffusers.PNDMScheduler(**BETAS, skip_prk_steps=True)
    if version == 2:
        unet_changes |= dict(use_linear_projection=True, attention_head_dim=[1, 2, 4])
        scheduler = diffusers.DDIMScheduler(
            **BETAS, clip_sample=False, set_alpha_to_one=False, prediction_type="v_prediction"
        )
    kind = diffusers.StableDiffusionPipeline
    if unet_changes.get("in_channels") == 9:
        kind = diffusers.StableDiffusionInpaintPipeline
    encoder = text_encoder(16, hidden_act="gelu" if version == 2 else "quick_gelu")
    parts = [vae(), encoder, tokenizer(), unet(**unet_changes), scheduler]
    return kind(*parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False)


def sdxl(**unet_changes):
    config = dict(down_block_types=["DownBlock2D"] + ["CrossAttnDownBlock2D"] * 2)
    config |= dict(up_block_types=["CrossAttnUpBlock2D"] * 2 + ["UpBlock2D"])
    config |= dict(cross_attention_dim=24, use_linear_projection=True)
    config |= dict(addition_embed_type="text_time", addition_time_embed_dim=8)
    config |= dict(projection_class_embeddings_input_dim=64, transformer_layers_per_block=[1, 1, 2])
    kind = diffusers.StableDiffusionXLPipeline
    if unet_changes.get("in_channels") == 9:
        kind = diffusers.StableDiffusionXLInpaintPipeline
    return kind(
        vae(),
        text_encoder(8),
        text_encoder(16, transformers.CLIPTextModelWithProjection, hidden_act="gelu"),
        tokenizer(),
        tokenizer("tokenizer_2"),
        unet(**config | unet_changes),
        diffusers.EulerDiscreteScheduler(**BETAS, timestep_spacing="leading"),
        add_watermarker=False,
    )


def ddpm(**changes):
    config = dict(block_out_channels=[16, 16, 32], norm_num_groups=4, sample_size=16)
    config |= dict(down_block_types=["DownBlock2D", "AttnDownBlock2D", "DownBlock2D"])
    config |= dict(up_block_types=["UpBlock2D", "AttnUpBlock2D", "UpBlock2D"])
    model = stirred(diffusers.UNet2DModel(**config | changes))
    return diffusers.DDPMPipeline(model, diffusers.DDPMScheduler())


def controlnet(pipe):
    widths = (4, 4, 8, 8)
    model = diffusers.ControlNetModel.from_unet(
        pipe.unet, conditioning_embedding_out_channels=widths
    )
    for name, parameter in model.named_parameters():
        if name.startswith("controlnet_"):
            parameter.data = torch.randn_like(parameter) * 0.15
    return stirred(model)


def lora_factors(module, wanted, rank=2):
    """Random (down, up) for each linear layer and convolution whose name holds one of `wanted`."""
    factors = {}
    for name, layer in module.named_modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and any(w in name for w in wanted):
            out, *rest = layer.weight.shape
            up = torch.randn(out, rank, *[1] * (len(rest) - 1))
            factors[name] = (torch.randn(rank, *rest) / layer.weight[0].numel() ** 0.5, 0.2 * up)
    return factors
