"""Write tiny picture files, and what Pillow makes of them, into tests/data/pictures.

python tools/make_picture_fixtures.py        # needs tools/requirements/checks.txt
"""

import io
import json
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "data" / "pictures"
SIZE = (7, 5)
RANDOM = np.random.default_rng(0)

# The column and row at which each pass of an interlaced PNG starts, and its steps.
ADAM7 = [
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
]


def noise(mode: str, size: tuple[int, int] = SIZE) -> Image.Image:
    return Image.frombytes(mode, size, RANDOM.bytes(4 * size[0] * size[1]))


def saved(image: Image.Image, file_format: str, **options: Any) -> bytes:  # noqa: ANN401
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def exif(orientation: int, byte_order: str) -> bytes:
    tags = Image.Exif()
    tags.endian = byte_order
    tags[ExifTags.Base.Make] = "Phone"
    tags[ExifTags.Base.Orientation] = orientation
    return tags.tobytes()


def png_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def unusual_png() -> bytes:
    """What Pillow reads and does not write: 16-bit RGBA, interlaced, with EXIF after the pixels."""
    samples = RANDOM.integers(0, 1 << 16, (SIZE[1], SIZE[0], 4)).astype(">u2")
    rows = [b"\0" + row.tobytes() for x, y, dx, dy in ADAM7 for row in samples[y::dy, x::dx]]
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", *SIZE, 16, 6, 0, 0, 1),
        b"IDAT": zlib.compress(b"".join(rows)),
        b"eXIf": exif(8, ">").removeprefix(b"Exif\0\0"),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks.items())


def make_files() -> dict[str, bytes]:
    rgb, rgba, grey = noise("RGB"), noise("RGBA"), noise("L")
    files = {
        "bilevel.png": saved(noise("1"), "PNG"),
        "grey-16.png": saved(noise("I;16"), "PNG"),
        "grey-alpha.png": saved(noise("LA"), "PNG"),
        "grey-key.png": saved(grey, "PNG", transparency=grey.getpixel((1, 1))),
        "palette.png": saved(rgb.quantize(4), "PNG", transparency=b"\x00\x80\xff\xff"),
        "rgba-turned.png": saved(rgba, "PNG", exif=exif(6, "<")),
        "rgba-16-interlaced.png": unusual_png(),
        "cmyk.jpg": saved(noise("CMYK"), "JPEG"),
        "grey.jpg": saved(grey, "JPEG"),
        "progressive.jpg": saved(rgb, "JPEG", progressive=True),
        "animated.webp": saved(rgba, "WEBP", save_all=True, append_images=[rgb], lossless=True),
        "lossless.webp": saved(rgb, "WEBP", lossless=True),
        "rgba-turned.webp": saved(rgba, "WEBP", exif=exif(6, ">")),
    }
    for orientation in range(1, 9):
        tags = exif(orientation, "<>"[orientation % 2])
        files[f"orientation-{orientation}.jpg"] = saved(rgb, "JPEG", optimize=True, exif=tags)
    return files


def shown(file: bytes, background: str) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":  # Pillow would clip it, where a viewer scales it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGBA")
    canvas = Image.new("RGB", image.size, background)
    canvas.paste(image, mask=image)
    return canvas


def described(image: Image.Image) -> dict[str, int | str]:
    return {"width": image.width, "height": image.height, "pixels": image.tobytes().hex()}


def write_lines(name: str, records: list[dict[str, Any]]) -> None:
    (FOLDER / name).write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    decoded = []
    for name, file in make_files().items():
        (FOLDER / name).write_bytes(file)
        rgb, mask = shown(file, "white"), shown(file, "black").convert("L")
        decoded.append({"file": name, "rgb": described(rgb), "mask": described(mask)})
    write_lines("decoded.json", decoded)

    resized = []
    for mode, old, new in [
        ("RGB", (7, 5), (12, 8)),
        ("RGB", (17, 11), (5, 4)),
        ("RGB", (7, 5), (7, 3)),
        ("L", (7, 5), (16, 5)),
        ("L", (9, 20), (16, 8)),
        ("L", (1, 1), (3, 2)),
        ("L", (3, 320), (4, 24)),
    ]:
        image = noise(mode, old)
        result = image.resize(new, Image.Resampling.LANCZOS)
        resized.append({"from": described(image), "to": described(result)})
    write_lines("resized.json", resized)


if __name__ == "__main__":
    main()
