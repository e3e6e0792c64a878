"""Whatever a caller has for an image, as a file that the server reads."""

import io
import os

from PIL import Image, ImageOps, UnidentifiedImageError

from ._connection import FilePath
from ._errors import InvalidRequestError

ImageLike = Image.Image | bytes | FilePath

# The server turns these upright and flattens them. MPO is a phone's JPEG with extra images.
_SERVER_FORMATS = ("JPEG", "MPO", "PNG", "WEBP")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_MODES_WITH_ALPHA = {"La": "LA", "PA": "RGBA", "RGBa": "RGBA"}


def _as_png(image: Image.Image, size: tuple[int, int] | None, is_mask: bool) -> bytes:
    if image.mode in ("I", "F"):
        raise ValueError(f"mode {image.mode} has no fixed white; scale it to mode L or I;16")
    image = ImageOps.exif_transpose(image)
    if image.mode in ("I;16L", "I;16N"):
        image = Image.frombytes("I", image.size, image.tobytes(), "raw", "I;16").convert("I;16")
    elif image.mode not in _PNG_MODES:
        image = image.convert(_MODES_WITH_ALPHA.get(image.mode, "RGB"))
    is_opaque = image.mode in ("L", "RGB") and not image.has_transparency_data
    # A large photo would not fit in a request as a PNG. The server would scale it just so.
    if size and is_opaque and 0 < size[0] <= image.width and 0 < size[1] <= image.height:
        image = image.convert("L") if is_mask else image
        image = image.resize(size, Image.Resampling.LANCZOS)
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1, icc_profile=None)
    return file.getvalue()


def read_upload(
    argument: str, given: ImageLike | None, size: tuple[int, int] | None, is_mask: bool = False
) -> bytes | None:
    """`size` is the request's width and height, if it has both."""
    if given is None:
        return None
    if not isinstance(given, Image.Image | bytes | str | os.PathLike):
        raise InvalidRequestError(
            f"{argument}: must be a Pillow image, a path or a file's bytes, and not "
            f"{type(given).__name__}"
        )
    try:
        if isinstance(given, Image.Image):
            return _as_png(given, size, is_mask)
        with io.BytesIO(given) if isinstance(given, bytes) else open(given, "rb") as file:
            image = Image.open(file)
            if image.format not in _SERVER_FORMATS:
                return _as_png(image, size, is_mask)
            file.seek(0)
            return file.read()
    except UnidentifiedImageError:
        raise InvalidRequestError(
            f"{argument}: is not an image that Pillow reads; save it as PNG, JPEG or WebP"
        ) from None
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InvalidRequestError(f"{argument}: {error}") from error
