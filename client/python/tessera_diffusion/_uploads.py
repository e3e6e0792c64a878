"""Whatever a caller has for an image, as a file that the server reads."""

import contextlib
import io
import math
import os
from collections.abc import Callable
from typing import Any, BinaryIO, Protocol

from PIL import Image, ImageOps, UnidentifiedImageError

from ._connection import FilePath
from ._errors import InvalidRequestError


class Readable(Protocol):
    def read(self) -> bytes: ...


Bytes = bytes | bytearray | memoryview
ImageLike = Image.Image | Bytes | FilePath | Readable

# The server turns these upright and flattens them. MPO is a phone's JPEG with extra images.
_SERVER_FORMATS = ("JPEG", "MPO", "PNG", "WEBP")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_MODES_WITH_ALPHA = {"La": "LA", "PA": "RGBA", "RGBa": "RGBA"}

Size = tuple[int, int]


def _at_most(pixels: int, size: Size) -> Size:
    scale = min(1, math.sqrt(pixels / max(1, size[0] * size[1])))
    return int(size[0] * scale), int(size[1] * scale)


def _as_png(image: Image.Image, size_for: Callable[[Size], Size | None], is_mask: bool) -> bytes:
    if image.mode in ("I", "F"):
        raise ValueError(f"mode {image.mode} has no fixed white; scale it to mode L or I;16")
    image = ImageOps.exif_transpose(image)
    if image.mode in ("I;16L", "I;16N"):
        image = Image.frombytes("I", image.size, image.tobytes(), "raw", "I;16").convert("I;16")
    elif image.mode not in _PNG_MODES:
        image = image.convert(_MODES_WITH_ALPHA.get(image.mode, "RGB"))
    is_opaque = image.mode in ("L", "RGB") and not image.has_transparency_data
    # A large photo would not fit in a request as a PNG. The server would scale it just so.
    size = size_for(image.size)
    if size and is_opaque and 0 < size[0] <= image.width and 0 < size[1] <= image.height:
        image = image.convert("L") if is_mask else image
        image = image.resize(size, Image.Resampling.LANCZOS)
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1, icc_profile=None)
    return file.getvalue()


def read_upload(
    argument: str, given: ImageLike | None, size: Size | None, is_mask: bool = False
) -> bytes | None:
    """`size` is what the server would stretch it to, if that is known and is all that it does."""
    return None if given is None else _read(argument, given, lambda _: size, is_mask)


def read_reference(argument: str, given: ImageLike, most_pixels: int) -> bytes:
    return _read(argument, given, lambda size: _at_most(most_pixels, size), is_mask=False)


def _open(given: Any) -> BinaryIO:  # noqa: ANN401
    """A file object is read from its start where it has one, as by Pillow, and is left open."""
    if isinstance(given, str | os.PathLike):
        return open(given, "rb")
    if isinstance(given, io.TextIOBase):
        raise ValueError('is open as text; open it with "rb"')
    if not isinstance(given, Bytes):
        with contextlib.suppress(AttributeError, OSError):
            given.seek(0)
        given = given.read()
    if not isinstance(given, Bytes):
        raise ValueError(f"its read() must return bytes, and not {type(given).__name__}")
    return io.BytesIO(given)


def _read(
    argument: str, given: ImageLike, size_for: Callable[[Size], Size | None], is_mask: bool
) -> bytes:
    """`size_for` gives the size that the server would scale an image to, if that is known."""
    if not isinstance(given, Image.Image | Bytes | str | os.PathLike) and not hasattr(
        given, "read"
    ):
        is_several = argument == "image" and isinstance(given, list | tuple)
        raise InvalidRequestError(
            f"{argument}: must be a Pillow image, a path, a binary file or its bytes, and not "
            f"{type(given).__name__}{'. Images to edit go in `references`' if is_several else ''}"
        )
    try:
        if isinstance(given, Image.Image):
            return _as_png(given, size_for, is_mask)
        with _open(given) as file:
            image = Image.open(file)
            if image.format not in _SERVER_FORMATS:
                return _as_png(image, size_for, is_mask)
            file.seek(0)
            return file.read()
    except UnidentifiedImageError:
        raise InvalidRequestError(
            f"{argument}: is not an image that Pillow reads; save it as PNG, JPEG or WebP"
        ) from None
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InvalidRequestError(f"{argument}: {error}") from error
