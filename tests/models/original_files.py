"""Writes the transformers of FLUX.1, FLUX.2 and Z-Image as people have them, in single files.

Tests have diffusers read each file back, so that Tessera's names are compared with diffusers' and
not with these.
"""

import itertools
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "fixtures"))

import diffusers
import gguf
import numpy as np
import torch
from make_single_files import renamed

Tensors = dict[str, torch.Tensor]

# The parts of a fused tensor are marked @q, @k, @v and @mlp.
FUSED_ORDER = ["", "q", "k", "v", "mlp"]
FLUX_RENAMES = {
    r"^single_transformer_blocks(\.\d+)\.attn\.to_([qkv])\.": r"single_blocks\1.linear1@\2.",
    r"^single_transformer_blocks": "single_blocks",
    r"proj_mlp": "linear1@mlp",
    r"attn\.to_qkv_mlp_proj": "linear1",
    r"(?<=\d\.)(proj_out|attn\.to_out(?!\.0))": "linear2",
    r"\.norm\.linear": ".modulation.lin",
    r"^(single_blocks\.\d+)\.attn\.norm_": r"\1.norm.",
    r"^transformer_blocks": "double_blocks",
    r"norm1\.linear": "img_mod.lin",
    r"norm1_context\.linear": "txt_mod.lin",
    r"attn\.to_([qkv])\.": r"img_attn.qkv@\1.",
    r"attn\.add_([qkv])_proj": r"txt_attn.qkv@\1",
    r"attn\.to_out\.0": "img_attn.proj",
    r"attn\.to_add_out": "txt_attn.proj",
    r"attn\.norm_added_": "txt_attn.norm.",
    r"attn\.norm_": "img_attn.norm.",
    r"norm\.q\.weight": "norm.query_norm.scale",
    r"norm\.k\.weight": "norm.key_norm.scale",
    r"\.ff\.": ".img_mlp.",
    r"\.ff_context\.": ".txt_mlp.",
    r"net\.0\.proj|linear_in": "0",
    r"net\.2|linear_out": "2",
    r"^time_\w+\.timestep_embedder": "time_in",
    r"^time_\w+\.guidance_embedder": "guidance_in",
    r"^time_\w+\.text_embedder": "vector_in",
    r"linear_1": "in_layer",
    r"linear_2": "out_layer",
    r"(stream_modulation\w*)\.linear": r"\1.lin",
    r"^x_embedder": "img_in",
    r"^context_embedder": "txt_in",
    r"^norm_out\.linear": "final_layer.adaLN_modulation.1",
    r"^proj_out": "final_layer.linear",
}
Z_IMAGE_RENAMES = {
    r"^all_(\w+)\.2-1": r"\1",
    r"to_([qkv])": r"qkv@\1",
    r"to_out\.0": "out",
    r"norm_([qk])": r"\1_norm",
}
GGML = gguf.GGMLQuantizationType
# Where a block has its fp16 factors, with values that give weights of about 0.05 around 0.
BLOCK_FACTORS = {
    GGML.Q4_0: {0: 2**-7},
    GGML.Q4_1: {0: 2**-7, 2: -(2**-4)},
    GGML.Q5_0: {0: 2**-8},
    GGML.Q5_1: {0: 2**-8, 2: -(2**-4)},
    GGML.Q8_0: {0: 2**-11},
    GGML.Q4_K: {0: 2**-13, 2: 2**-10},
    GGML.Q5_K: {0: 2**-14, 2: 2**-10},
    GGML.Q6_K: {208: 2**-14},
}


def original_transformer(transformer: torch.nn.Module) -> Tensors:
    is_flux = not isinstance(transformer, diffusers.ZImageTransformer2DModel)
    parts: dict[str, Tensors] = {}
    for name, tensor in transformer.state_dict().items():
        marked = renamed(name, FLUX_RENAMES if is_flux else Z_IMAGE_RENAMES)
        if name.startswith("norm_out."):
            tensor = tensor.roll(len(tensor) // 2, 0)
        part = "".join(re.findall(r"@(\w+)", marked))
        parts.setdefault(marked.replace(f"@{part}", ""), {})[part] = tensor
    return {
        name: torch.cat([by_part[part] for part in FUSED_ORDER if part in by_part])
        for name, by_part in parts.items()
    }


def is_matrix(name: str, tensor: torch.Tensor) -> bool:
    return name.endswith(".weight") and tensor.dim() == 2


def with_scales(tensors: Tensors, word: str, by_row: bool = False) -> tuple[Tensors, Tensors]:
    """The tensors of a file whose matrices are in fp8 with scales, and the values they mean."""
    stored, meant = dict(tensors), dict(tensors)
    for name, tensor in tensors.items():
        if is_matrix(name, tensor):
            scale = (tensor.abs().amax(1, keepdim=True) if by_row else tensor.abs().max()) / 448
            stored[name] = (tensor / scale).to(torch.float8_e4m3fn)
            stored[name.removesuffix("weight") + word] = scale
            meant[name] = stored[name].float() * scale
    return stored, meant


def random_blocks(kind: GGML, values: int, rng: np.random.Generator, exact: bool) -> np.ndarray:
    """Any codes are a valid block. If `exact`, all that they decode to is exact in fp16."""
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (values // block_values, block_bytes), np.uint8)
    if kind == GGML.Q6_K:
        blocks[:, 192:208] = (blocks[:, 192:208].view(np.int8) // 2).view(np.uint8)
    size = (len(blocks), 1)
    spread = 2.0 ** rng.integers(0, 2, size) if exact else rng.uniform(1, 2, size)
    for start, factor in BLOCK_FACTORS[kind].items():
        blocks[:, start : start + 2] = (factor * spread).astype(np.float16).view(np.uint8)
    return blocks


def write_gguf(file: Path, tensors: Tensors, exact: bool) -> Tensors:
    """The blocks' matrices get random values, in each quantised type in turn. Returns the values.

    A matrix whose rows do not hold whole blocks is reshaped, as ComfyUI-GGUF does.
    """
    writer = gguf.GGUFWriter(file, "flux")
    rng = np.random.default_rng(0)
    quantised, plain = itertools.cycle(BLOCK_FACTORS), itertools.cycle([GGML.F16, GGML.BF16])
    meant = {}
    for name, tensor in tensors.items():
        if not is_matrix(name, tensor):
            # ggml has no leading dimensions of 1.
            kind, data = GGML.F32, (tensor if exact else tensor.squeeze(0)).numpy()
        elif re.search(r"(blocks|layers|refiner)\.\d", name):
            kind, rows = next(quantised), len(tensor)
            if tensor.shape[1] % gguf.GGML_QUANT_SIZES[kind][0]:
                writer.add_array(f"comfy.gguf.orig_shape.{name}", list(tensor.shape))
                rows = tensor.numel() // 256
            data = random_blocks(kind, tensor.numel(), rng, exact).reshape(rows, -1)
        else:
            kind = next(plain)
            data = gguf.quantize(tensor.numpy(), kind)
        writer.add_tensor(name, data, raw_dtype=kind)
        meant[name] = torch.tensor(gguf.dequantize(data, kind)).reshape(tensor.shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return meant
