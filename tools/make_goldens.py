"""Write what diffusers and transformers compute with the built-in model into tests/data.

python tools/make_goldens.py        # needs tools/requirements/reference.txt
"""

import json
from pathlib import Path
from typing import Any

import diffusers
import safetensors.torch
import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
MODEL = ROOT / "models" / "postcard"
DATA = ROOT / "tests" / "data"

TEXTS = [
    "",
    "purple mountains at sunset, sun on the left",
    "  Golden\tDUNES\r\nat   dawn! Wow!!",
    "isn't it they're we'll I'D 'tis",
    "1080p (4k:1.2) 3½ ²",
    "Très E\u0301LÉGANT İstanbul ΟΔΟΣ Straße",
    "猫と海 🐈‍⬛ \u00a0\u2003\u200b\x1c\x85 end",
    "sea <|endoftext|> hills <|STARTOFTEXT|>",
    "ssssuuunnnsunsun",
    "green hills " * 50,
]
PICTURES: dict[str, dict[str, Any]] = {
    # Latent rows 13, 7, 4 and columns 17, 9, 5: odd at every halving.
    "odd": dict(
        prompt="red hills at dawn!",
        negative_prompt="blue",
        seed=7,
        num_inference_steps=7,
        guidance_scale=4,
        width=136,
        height=104,
    ),
    # One row at the UNet's deepest level: too few to cut into bands.
    "strip": dict(
        prompt="blue sea", seed=8, num_inference_steps=3, guidance_scale=0, width=64, height=24
    ),
    "defaults": dict(
        prompt="white dunes at night", seed=9, num_inference_steps=20, guidance_scale=3
    ),
}

Tensors = dict[str, torch.Tensor]


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 2, 3, 1) if x.ndim == 4 else x


def record_segments(model: torch.nn.Module, prefix: str, out: Tensors) -> None:
    """Has each module that ends one of Tessera's segments store its output under that name."""
    whole = {"ResnetBlock2D", "BasicTransformerBlock", "Upsample2D"}
    endings = ("conv_in", "conv_out", "downsamplers.0.conv", "post_quant_conv", "attentions.0")
    for path, module in model.named_modules():
        if type(module).__name__ == "Transformer2DModel":
            name = f"{path}.proj_out"
        elif path.endswith(".proj_in"):
            name = path.removesuffix(".proj_in")
        elif type(module).__name__ in whole or path.endswith(endings):
            name = path
        else:
            continue

        def store(
            _module: object, _inputs: object, output: object, key: str = prefix + name
        ) -> None:
            out[key] = channels_last(output[0] if isinstance(output, tuple) else output)

        module.register_forward_hook(store)


def layers(pipe: diffusers.StableDiffusionXLPipeline) -> Tensors:
    out: Tensors = {}
    context, _, pooled, _ = pipe.encode_prompt(TEXTS[1:3], do_classifier_free_guidance=False)
    sizes = torch.tensor([[40.0, 56, 0, 0, 40, 56]] * 2)
    latents, timesteps = torch.randn(2, 4, 5, 7), torch.tensor([999.0, 42.5])
    out |= {"context": context, "vector": torch.cat([pooled, sizes], 1), "timesteps": timesteps}

    record_segments(pipe.unet, "unet.", out)
    out["unet.input"] = channels_last(latents)
    added = {"text_embeds": pooled, "time_ids": sizes}
    pipe.unet(latents, timesteps, context, added_cond_kwargs=added)

    record_segments(pipe.vae, "vae.", out)
    out["vae.input"] = channels_last(latents[:1, :, :2, :3])
    pipe.vae.decode(latents[:1, :, :2, :3])
    return out


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    DATA.mkdir(exist_ok=True)
    pipe = diffusers.StableDiffusionXLPipeline.from_pretrained(MODEL, torch_dtype=torch.float32)
    cases: list[dict[str, Any]] = [{"text": text} for text in TEXTS]
    for name in ("tokenizer", "tokenizer_2"):
        tokenizer = transformers.CLIPTokenizerFast.from_pretrained(MODEL / name)
        setattr(pipe, name, tokenizer)
        for case in cases:
            case[name] = tokenizer(case["text"], padding="max_length", truncation=True).input_ids
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    (DATA / "tokens.json").write_text(f'{{"cases": [\n{lines}\n]}}\n')

    for name, request in PICTURES.items():
        arguments = {key: value for key, value in request.items() if key != "seed"}
        generator = torch.Generator().manual_seed(request["seed"])
        pipe(**arguments, generator=generator).images[0].save(DATA / f"{name}.png")

    tensors = {key: value.contiguous().clone() for key, value in layers(pipe).items()}
    safetensors.torch.save_file(tensors, DATA / "goldens.safetensors")


if __name__ == "__main__":
    main()
