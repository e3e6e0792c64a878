"""Writes a diffusers folder of SD 1.x, SD 2.x or SDXL as a checkpoint in the original layout.

    python tools/make_single_files.py FOLDER OUT.safetensors

Needs tools/requirements/reference.txt. diffusers loads each result back, so that the tests that use
it compare Tessera's names with diffusers' and not with this script's.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import diffusers
import torch
from safetensors.torch import save_file

Tensors = dict[str, Any]

RESNET_PARTS = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}
VAE_RENAMES = {
    r"down_blocks\.": "down.",
    r"mid_block\.resnets\.0": "mid.block_1",
    r"mid_block\.resnets\.1": "mid.block_2",
    r"mid_block\.attentions\.0": "mid.attn_1",
    r"resnets": "block",
    r"samplers\.0": "sample",
    r"conv_shortcut": "nin_shortcut",
    r"conv_norm_out": "norm_out",
    r"group_norm": "norm",
    r"to_out\.0": "proj_out",
    r"to_([qkv])": r"\1",
}
OPEN_CLIP_RENAMES = {
    r"text_model\.": "",
    r"embeddings\.token_embedding": "token_embedding",
    r"embeddings\.position_embedding\.weight": "positional_embedding",
    r"final_layer_norm": "ln_final",
    r"encoder\.layers": "transformer.resblocks",
    r"layer_norm": "ln_",
    r"self_attn": "attn",
    r"fc1": "c_fc",
    r"fc2": "c_proj",
}


def renamed(name: str, renames: dict[str, str]) -> str:
    for pattern, replacement in renames.items():
        name = re.sub(pattern, replacement, name)
    return name


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def original_unet(unet: torch.nn.Module) -> Tensors:
    """Puts the UNet's own modules into containers nested as the original's are."""

    def layers(block: torch.nn.Module) -> list[list[Any]]:
        attentions = list(getattr(block, "attentions", []))
        return [[resnet, *attentions[i : i + 1]] for i, resnet in enumerate(block.resnets)]

    def mlp(embedding: torch.nn.Module) -> dict[int, Any]:
        return {0: embedding.linear_1, 2: embedding.linear_2}

    def flatten(path: str, node: torch.nn.Module | list[Any] | dict[Any, Any] | None) -> Tensors:
        if isinstance(node, diffusers.models.resnet.ResnetBlock2D):
            node = {new: getattr(node, old) for old, new in RESNET_PARTS.items()}
        if isinstance(node, torch.nn.Module):
            return prefixed(path, node.state_dict())
        tensors: Tensors = {}
        for key, child in enumerate(node) if isinstance(node, list) else (node or {}).items():
            tensors |= flatten(f"{path}{key}.", child)
        return tensors

    inputs: list[list[Any]] = [[unet.conv_in]]
    for block in unet.down_blocks:
        inputs += layers(block) + [[{"op": down.conv}] for down in block.downsamplers or []]
    outputs: list[list[Any]] = []
    for block in unet.up_blocks:
        outputs += layers(block)
        outputs[-1] += block.upsamplers or []
    middle = unet.mid_block
    return flatten(
        "",
        {
            "time_embed": mlp(unet.time_embedding),
            "label_emb": [mlp(unet.add_embedding)] if hasattr(unet, "add_embedding") else None,
            "input_blocks": inputs,
            "middle_block": [middle.resnets[0], middle.attentions[0], middle.resnets[1]],
            "output_blocks": outputs,
            "out": {0: unet.conv_norm_out, 2: unet.conv_out},
        },
    )


def original_vae(vae: torch.nn.Module) -> Tensors:
    last = len(vae.decoder.up_blocks) - 1
    renames = VAE_RENAMES | {rf"up_blocks\.{i}\.": f"up.{last - i}." for i in range(last + 1)}
    return {
        # Its attention is made of 1x1 convolutions.
        renamed(name, renames): tensor[..., None, None] if tensor.dim() == 2 else tensor
        for name, tensor in vae.state_dict().items()
    }


def open_clip(encoder: torch.nn.Module) -> Tensors:
    tensors = {renamed(name, OPEN_CLIP_RENAMES): t for name, t in encoder.state_dict().items()}
    for name in [name for name in tensors if "q_proj." in name]:
        parts = [tensors.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        tensors[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    if "text_projection.weight" in tensors:
        tensors["text_projection"] = tensors.pop("text_projection.weight").T
    return tensors


def original_layout(pipeline: diffusers.DiffusionPipeline) -> Tensors:
    tensors = prefixed("model.diffusion_model.", original_unet(pipeline.unet))
    tensors |= prefixed("first_stage_model.", original_vae(pipeline.vae))
    first = pipeline.text_encoder
    if hasattr(pipeline, "text_encoder_2"):
        tensors |= prefixed("conditioner.embedders.0.transformer.", first.state_dict())
        tensors |= prefixed("conditioner.embedders.1.model.", open_clip(pipeline.text_encoder_2))
    elif pipeline.unet.config.use_linear_projection:  # SD 2.x
        tensors |= prefixed("cond_stage_model.model.", open_clip(first))
    else:
        tensors |= prefixed("cond_stage_model.transformer.", first.state_dict())
    return tensors


def check_with_diffusers(pipeline: diffusers.DiffusionPipeline, folder: Path, file: Path) -> None:
    """Compares every tensor, as diffusers reads it from the file, with the pipeline's."""
    loader = diffusers.loaders.single_file_utils
    stored = loader.load_single_file_checkpoint(str(file))
    read = {
        "unet": loader.convert_ldm_unet_checkpoint(stored, pipeline.unet.config),
        "vae": loader.convert_ldm_vae_checkpoint(stored, pipeline.vae.config),
        # from_single_file would tell SDXL's encoders apart by their widths, which may be equal.
        "text_encoder": loader.convert_ldm_clip_checkpoint(stored)
        or loader.convert_open_clip_checkpoint(pipeline.text_encoder, stored),
    }
    if hasattr(pipeline, "text_encoder_2"):
        read["text_encoder_2"] = loader.convert_open_clip_checkpoint(
            pipeline.text_encoder_2, stored, prefix="conditioner.embedders.1.model."
        )
    for component, actual in read.items():
        expected = getattr(pipeline, component).state_dict()
        wrong = sorted(actual.keys() ^ expected.keys()) or [
            name for name, tensor in expected.items() if not actual[name].float().equal(tensor)
        ]
        if wrong:
            raise ValueError(f"diffusers reads {file} unlike {folder / component}: {wrong[:5]}")


def write_single_file(
    diffusers_folder: Path, out_file: Path, markers: tuple[str, ...] = ()
) -> None:
    """`markers` are keys with no contents, such as "v_pred". Uses fp16 if that loses nothing."""
    folder = Path(diffusers_folder)
    index = json.loads((folder / "model_index.json").read_text())
    pipeline = diffusers.DiffusionPipeline.from_pretrained(
        folder,
        variant="fp16" if any(folder.glob("*/*.fp16.safetensors")) else None,
        torch_dtype=torch.float32,
        **({"safety_checker": None} if "safety_checker" in index else {}),
    )
    tensors = original_layout(pipeline) | {marker: torch.empty(0) for marker in markers}
    fits_fp16 = all(tensor.half().float().equal(tensor) for tensor in tensors.values())
    dtype = torch.float16 if fits_fp16 else torch.float32
    save_file({name: tensor.to(dtype).contiguous() for name, tensor in tensors.items()}, out_file)
    check_with_diffusers(pipeline, folder, out_file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    write_single_file(given.folder, given.out)


if __name__ == "__main__":
    main()
