"""Python arguments as Protobuf messages, with errors that name the argument."""

import reprlib
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from google.protobuf.message import Message

from . import proto
from ._errors import InvalidRequestError
from ._uploads import ImageLike, read_upload

M = TypeVar("M", bound=Message)
Priority = Literal["low", "normal", "high"]
Loras = str | Sequence[str] | Mapping[str, float]


class Argument(NamedTuple):
    """A field's value, where callers know the field by another name."""

    name: str
    value: object


def build(kind: type[M], **fields: Any) -> M:  # noqa: ANN401
    """Each field is a value or an `Argument`. None leaves it out."""
    message = kind()
    for field, given in fields.items():
        argument, value = given if isinstance(given, Argument) else (field, given)
        try:
            message.MergeFrom(kind(**{field: value}))
        except (TypeError, ValueError, OverflowError) as error:
            takes_text = isinstance(getattr(message, field), str) and not isinstance(value, str)
            cause = "must be one str" if takes_text else error
            raise InvalidRequestError(f"{argument}={reprlib.repr(value)}: {cause}") from None
    return message


def as_list(given: Any) -> list[Any]:  # noqa: ANN401
    """For an argument that takes one thing, several or None."""
    if isinstance(given, Sequence) and not isinstance(given, str | bytes):
        return list(given)
    return [] if given is None else [given]


def seed_or_random(seed: int | None) -> int:
    """Chosen here and not by the server, so that every try makes the same result."""
    return secrets.randbits(32) if seed is None else seed


def priority_value(priority: Priority) -> int:
    if priority not in get_args(Priority):
        raise InvalidRequestError(f"priority={priority!r}: must be low, normal or high")
    return int(proto.Priority.Value(f"PRIORITY_{priority.upper()}"))


def build_loras(loras: Loras | None) -> list[proto.Lora]:
    pairs = loras.items() if isinstance(loras, Mapping) else [(n, None) for n in as_list(loras)]
    return [
        build(proto.Lora, name=Argument("loras", name), scale=Argument("loras", scale))
        for name, scale in pairs
    ]


def build_controls(
    controlnet: str | Sequence[str] | None,
    control_image: ImageLike | Sequence[ImageLike] | None,
    scale: float | Sequence[float] | None,
    size: tuple[int, int] | None,
) -> list[proto.Control]:
    names, images = as_list(controlnet), as_list(control_image)
    scales = as_list(scale) if isinstance(scale, Sequence) else [scale] * len(names)
    if not len(names) == len(images) == len(scales):
        raise InvalidRequestError(
            "controlnet, control_image and controlnet_conditioning_scale must match in number, and "
            f"have {len(names)}, {len(images)} and {len(scales)}. model_info().controlnets has the "
            "server's names"
        )
    return [
        build(
            proto.Control,
            name=Argument("controlnet", name),
            image=read_upload("control_image", image, size),
            scale=Argument("controlnet_conditioning_scale", weight),
        )
        for name, image, weight in zip(names, images, scales, strict=True)
    ]
