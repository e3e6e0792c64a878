"""Measure a training step's time and memory under each option, beside diffusers.

    python tools/bench/compare_training.py [--model DIR] [--size WxH] [--batch N] [--device cuda]
    python tools/bench/compare_training.py --text "FLAGS"

Runs on synthetic data, one option after another, and prints a Markdown table.
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

from local_training import train

POSTCARD = Path(__file__).resolve().parents[2] / "models" / "postcard"
LORA_RANK = 16
UNTIMED_STEPS = 3
UNET_OPTIONS = [
    "",
    "--recompute",
    *(f"--compress-activations {bits}" for bits in (8, 4, 2)),
    "--recompute --compress-activations 4",
    "--micro-batches 4",
    "--parallel replica=2",
    "--parallel replica=2 --shard-optimizer",
    f"--lora-rank {LORA_RANK}",
    f"--lora-rank {LORA_RANK} --recompute",
    f"--lora-rank {LORA_RANK} --compress-activations 4",
]
TEXT_OPTIONS = [
    "",
    "--recompute",
    "--compress-activations 4",
    "--parallel pipeline=2 --micro-batches 8",
    "--parallel pipeline=4 --micro-batches 8",
    "--parallel pipeline=4 --micro-batches 8 --schedule gpipe",
]


@dataclass
class Step:
    """FLOPs are those of all ranks, and the rest is the most on one."""

    seconds: float
    peak_bytes: int
    saved_bytes: int
    flops: int


def measure(flags: str) -> Step:
    ranks = train(flags)["ranks"]
    seconds, peak, saved = (
        max(rank[key] for rank in ranks)
        for key in ("step_seconds", "peak_bytes", "saved_activation_bytes")
    )
    return Step(seconds, peak, saved, sum(rank["step_flops"] for rank in ranks))


def tessera_row(flags: str) -> str:
    try:
        step = measure(flags)
    except RuntimeError as error:
        return f"{str(error).splitlines()[-1][:80]} | | |"
    memory = f"{step.peak_bytes / 1e6:.0f} | {step.saved_bytes / 1e6:.1f}"
    return f"{step.seconds:.2f} | {step.flops / 1e9:.1f} | {memory}"


def diffusers_row(args: argparse.Namespace, lora: bool, recompute: bool) -> str:
    """The step of diffusers' training scripts: fp32 parameters and, on a GPU, bf16 autocast."""
    import diffusers.training_utils
    import peft
    import torch

    on_gpu = args.device == "cuda"
    kind = diffusers.UNet2DConditionModel
    with torch.device(args.device):
        unet = kind.from_config(kind.load_config(args.model, subfolder="unet")).train()
        config = unet.config
        width, height = (int(side) // 8 for side in args.size.split("x"))
        latents = torch.randn(args.batch, config.in_channels, height, width)
        timesteps = torch.randint(1000, (args.batch,))
        text = torch.randn(args.batch, 77, config.cross_attention_dim)
        added = None
        if config.addition_embed_type:
            pooled = (
                config.projection_class_embeddings_input_dim - 6 * config.addition_time_embed_dim
            )
            added = dict(
                text_embeds=torch.randn(args.batch, pooled), time_ids=torch.ones(args.batch, 6)
            )
    if lora:
        unet.requires_grad_(False).to(torch.bfloat16 if on_gpu else torch.float32)
        targets = ["to_q", "to_k", "to_v", "to_out.0"]
        unet.add_adapter(peft.LoraConfig(r=LORA_RANK, target_modules=targets))
        diffusers.training_utils.cast_training_params(unet)
    if recompute:
        unet.enable_gradient_checkpointing()
    parameters = [p for p in unet.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(parameters, 1e-5, fused=True)

    def step() -> None:
        with torch.autocast(args.device, torch.bfloat16, enabled=on_gpu):
            guess = unet(latents, timesteps, text, added_cond_kwargs=added).sample
        loss = torch.nn.functional.mse_loss(guess.float(), latents)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # Waits for the device.

    try:
        for _ in range(UNTIMED_STEPS):
            step()
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        start = time.monotonic()
        for _ in range(args.steps):
            step()
    except torch.OutOfMemoryError:
        return "out of memory | | |"
    peak = f"{torch.cuda.max_memory_allocated() / 1e6:.0f}" if on_gpu else ""
    return f"{(time.monotonic() - start) / args.steps:.2f} | | {peak} |"


def parse_arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=POSTCARD, help="only its configuration is read")
    parser.add_argument("--size", default="256x256")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=8, help="to time")
    parser.add_argument("--text", help="the flags of a GPT-2 to measure, in place of a UNet")
    return parser.parse_args(words)


def shared_flags(args: argparse.Namespace) -> str:
    model = args.text or f"--model '{args.model}' --random-weights --size {args.size}"
    return f"--synthetic --device {args.device} --batch {args.batch} {model}"


def options(args: argparse.Namespace) -> list[str]:
    return TEXT_OPTIONS if args.text else UNET_OPTIONS


def main() -> None:
    args = parse_arguments()
    shared = f"{shared_flags(args)} --steps {UNTIMED_STEPS + args.steps}"
    print("| Flags | Seconds a step | GFLOP | Peak MB on a rank | Saved activations, MB |")
    print("| --- | --- | --- | --- | --- |")
    for flags in options(args):
        name = f"`{flags}`" if flags else "None"
        print(f"| {name} | {tessera_row(f'{shared} {flags}')} |", flush=True)
    for lora in () if args.text else (False, True):
        for recompute in (False, True):
            name = "diffusers" + ", LoRA" * lora + ", gradient checkpointing" * recompute
            print(f"| {name} | {diffusers_row(args, lora, recompute)} |", flush=True)


if __name__ == "__main__":
    main()
