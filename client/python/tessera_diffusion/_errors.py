"""What a call raises, and which gRPC status becomes which."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import grpc

from ._descriptors import message_class

if TYPE_CHECKING:
    from ._results import Picture


class TesseraError(Exception):
    """Any failure of a call. It is raised itself where the server failed."""

    code: str = "UNKNOWN"
    """The name of the gRPC status."""
    request_id: str | None = None
    """The request's name in the server's log, if it got there."""
    pictures: Sequence["Picture"] = ()
    """With a list of prompts or seeds, those that were finished."""


class InvalidRequestError(TesseraError, ValueError):
    """An argument is wrong. The message names it and what is allowed."""

    code = "INVALID_ARGUMENT"


class AuthenticationError(TesseraError):
    """The server wants a key, or another one."""


class OverloadedError(TesseraError):
    """The server had no room for the request within `retry_for`."""

    retry_after: float = 0.0
    """The seconds that the server advises waiting."""


class TooLargeError(TesseraError):
    """The image does not fit in device memory, or the uploads do not fit in a request."""


class UnavailableError(TesseraError, ConnectionError):
    """No server was serving within `retry_for`."""


class DeadlineExceededError(TesseraError, TimeoutError):
    """The call's `timeout` has passed, and the server has stopped the work."""


_CLASSES: dict[grpc.StatusCode, type[TesseraError]] = {
    grpc.StatusCode.DEADLINE_EXCEEDED: DeadlineExceededError,
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequestError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: TooLargeError,
    grpc.StatusCode.UNAUTHENTICATED: AuthenticationError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
}

# The server's message starts with the name of a field.
_ARGUMENTS = {
    "count": "num_images_per_prompt",
    "format": "output_format",
    "frames": "num_frames",
    "guidance": "guidance_scale",
    "mask": "mask_image",
    "mask_padding": "padding_mask_crop",
    "refiner_start": "denoising_end",
    "steps": "num_inference_steps",
}


def _advised_delay(status_details: bytes) -> float | None:
    for detail in message_class("tessera.details.v1.Status").FromString(status_details).details:
        if detail.TypeName() == "google.rpc.RetryInfo":
            info = message_class("tessera.details.v1.RetryInfo").FromString(detail.value)
            return float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9)
    return None


def from_grpc(failure: grpc.RpcError, address: str) -> TesseraError:
    code = failure.code()
    message = failure.details() or f"the server answered {code.name}"
    pairs: Any = failure.trailing_metadata() or ()
    trailers = {key: value for key, value in pairs}
    if code == grpc.StatusCode.UNAVAILABLE:
        message = f"no server is serving at {address}: {message}"
    elif code == grpc.StatusCode.UNAUTHENTICATED:
        message += " (pass api_key, or set TESSERA_API_KEY)"
    elif code == grpc.StatusCode.DEADLINE_EXCEEDED:
        message = "the call took longer than its timeout"
    elif code == grpc.StatusCode.INVALID_ARGUMENT:
        message = re.sub(r"^\w+", lambda word: _ARGUMENTS.get(word[0], word[0]), message)
    elif "larger than max" in message:  # gRPC's own words.
        message += ": send smaller images, or JPEG files as paths or bytes"

    error: TesseraError
    delay = _advised_delay(trailers.get("grpc-status-details-bin", b""))
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED and delay is not None:
        error = OverloadedError(message)
        error.retry_after = delay
    else:
        error = _CLASSES.get(code, TesseraError)(message)
    error.code = code.name
    error.request_id = trailers.get("x-request-id")
    return error


def with_code(code: str, message: str) -> TesseraError:
    error = TesseraError(message)
    error.code = code
    return error
