"""Draw pictures with captions for the example of docs/training.md.

    python tools/draw_cyanotypes.py OUT_DIR [--count 128]

They are the landscapes that `postcard` knows, in a look that it does not: printed in one blue ink.
"""

import argparse
import random
from pathlib import Path

import torch
from PIL import Image, ImageOps
from train_postcard import caption, draw, random_scenes

SIDE = 256
INK, MIDTONE, PAPER = (8, 20, 70), (40, 100, 180), (225, 238, 252)


def cyanotype(picture: Image.Image) -> Image.Image:
    grey = ImageOps.autocontrast(picture.convert("L"))
    return ImageOps.colorize(grey, black=INK, mid=MIDTONE, white=PAPER)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, default=128)
    args = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    args.out.mkdir(parents=True, exist_ok=True)
    for number, scene in enumerate(random_scenes(args.count)):
        pixels = (draw(scene[None], SIDE, SIDE)[0] + 1) * 127.5
        picture = Image.fromarray(
            pixels.round().clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy()
        )
        cyanotype(picture).save(args.out / f"{number:03}.png")
        (args.out / f"{number:03}.txt").write_text(
            " ".join(caption(*scene.tolist()).split()) + "\n"
        )


if __name__ == "__main__":
    main()
