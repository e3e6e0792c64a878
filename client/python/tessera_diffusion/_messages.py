"""Python arguments as Protobuf messages, with errors that name the argument."""

import reprlib
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from google.protobuf.message import Message

from . import proto
from ._errors import InvalidRequestError
from ._uploads import Bytes, ImageLike, Size, read_reference, read_upload

M = TypeVar("M", bound=Message)
Priority = Literal["low", "normal", "high"]
PromptSyntax = Literal["plain", "webui"]
Resize = Literal["stretch", "crop", "fill"]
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
            cause = "must be a str" if takes_text else error
            raise InvalidRequestError(f"{argument}={reprlib.repr(value)}: {cause}") from None
    return message


def is_list(given: object) -> bool:
    return isinstance(given, Sequence) and not isinstance(given, str | Bytes)


def as_list(given: Any) -> list[Any]:  # noqa: ANN401
    """For an argument that takes one thing, several or None."""
    if is_list(given):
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


def read_references(
    references: ImageLike | Sequence[ImageLike] | None,
    ip_adapter_image: ImageLike | Sequence[ImageLike] | None,
) -> list[bytes]:
    if ip_adapter_image is None:
        # The server scales a larger one to this.
        return [read_reference("references", file, 1024**2) for file in as_list(references)]
    if references is not None:
        raise InvalidRequestError("references and ip_adapter_image: give one of the two")
    # Far more than its image encoder sees, and few enough to fit in a request as a PNG.
    return [read_reference("ip_adapter_image", file, 2048**2) for file in as_list(ip_adapter_image)]


def build_controls(
    controlnet: str | Sequence[str] | None,
    control_image: ImageLike | Sequence[ImageLike] | None,
    size: Size | None,
    **fields: Argument,
) -> list[proto.Control]:
    """Each of `fields` has one value for all the controls, or a list with one for each."""
    names, images = as_list(controlnet), as_list(control_image)
    if len(names) != len(images):
        raise InvalidRequestError(
            f"controlnet and control_image must match in number, and have {len(names)} and "
            f"{len(images)}. model_info().controlnets has the server's names"
        )
    each: list[dict[str, Argument]] = [{} for _ in names]
    for field, (argument, given) in fields.items():
        values = as_list(given) if is_list(given) else [given] * len(names)
        if len(values) != len(names):
            raise InvalidRequestError(
                f"{argument}: has {len(values)} values for {len(names)} of controlnet; give one "
                "for each, or one for all that is in no list"
            )
        for own, value in zip(each, values, strict=True):
            own[field] = Argument(argument, value)
    return [
        build(
            proto.Control,
            name=Argument("controlnet", name),
            image=read_upload("control_image", image, None if own["resize"].value else size),
            **own,
        )
        for name, image, own in zip(names, images, each, strict=True)
    ]
