"""What `Generation.save` needs beyond Pillow's encoders."""

import io
import secrets
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

_EXIF_IFD, _USER_COMMENT = 0x8769, 0x9286
_UNICODE = b"UNICODE\0"
_MOST_COMMENT_BYTES = 64_002  # A JPEG segment holds 65,533.
_TAIL_BYTES = 8_000


def metadata_options(file: bytes, kind: str) -> dict[str, Any]:
    """The options with which Pillow writes the settings that `file` holds in the format `kind`."""
    with Image.open(io.BytesIO(file)) as image:
        comment = image.getexif().get_ifd(_EXIF_IFD).get(_USER_COMMENT, b"")
        text = image.info.get("parameters") or comment.removeprefix(_UNICODE).decode("utf-16-be")
    if not text or kind not in ("PNG", "JPEG", "WEBP"):
        return {}
    if kind == "PNG":
        chunks = PngImagePlugin.PngInfo()
        chunks.add_text("parameters", text)
        return {"pnginfo": chunks}
    units = text.encode("utf-16-be")
    if len(units) > _MOST_COMMENT_BYTES:  # The settings come last, so cut the middle.
        ends = units[: _MOST_COMMENT_BYTES - _TAIL_BYTES - 2], units[-_TAIL_BYTES:]
        units = "…".join(end.decode("utf-16-be", "ignore") for end in ends).encode("utf-16-be")
    exif = Image.Exif()
    exif[_EXIF_IFD] = {_USER_COMMENT: _UNICODE + units}
    return {"exif": exif.tobytes()}


def write_whole(path: Path, data: bytes) -> None:
    """A failure or Ctrl-C leaves the old file, or none. A pipe or a device is written through."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    target = path.resolve()
    draft = target.with_name(f".tessera-{secrets.token_hex(8)}")
    try:
        draft.write_bytes(data)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
