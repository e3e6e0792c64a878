"""One call on its way: all that the two clients do, except to wait."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import grpc
from google.protobuf.message import Message

from . import _errors
from ._connection import Connection
from ._replies import Event, Reader, Result
from ._tries import Clock, Tries, log

Outcome = TypeVar("Outcome", covariant=True)


class Work(Protocol[Outcome]):
    """A Call, or a Batch of them."""

    def result(self) -> Outcome:
        """Once it has run."""


@dataclass
class Call(Generic[Result]):
    method: str
    request: Message
    response_class: type[Message]
    reader: Reader[Result]
    timeout: float | None
    request_id: str | None = None

    def __post_init__(self) -> None:
        if self.request_id is not None and not re.fullmatch(r"(?a)[\w.:-]{1,64}", self.request_id):
            raise _errors.InvalidRequestError(
                "request_id: must be 1 to 64 ASCII letters, digits and -_.:"
            )

    def result(self) -> Result:
        return self.reader.result()


class Exchange:
    def __init__(self, connection: Connection, call: Call[Any], clock: Clock) -> None:
        self._connection, self._call, self._clock = connection, call, clock
        timeout = connection.timeout if call.timeout is None else call.timeout
        self._tries = Tries(timeout, connection.retry_for, clock)
        self._messages_this_try = 0

    def start_try(self, channel: grpc.Channel | grpc.aio.Channel) -> Any:  # noqa: ANN401
        """Returns gRPC's stream of responses. On the wire, a unary call is a stream of one."""
        call = self._call
        self._messages_this_try = 0
        key = self._connection._api_key
        metadata = [("authorization", f"Bearer {key}")] if key else []
        if call.request_id is not None:
            metadata.append(("x-request-id", call.request_id))
        method = channel.unary_stream(
            f"/tessera.v1.Inference/{call.method}",
            type(call.request).SerializeToString,
            call.response_class.FromString,
        )
        return method(call.request, timeout=self._tries.time_left(), metadata=tuple(metadata))

    def take(self, response: Message) -> Iterator[Event]:
        self._messages_this_try += 1
        self._clock.hear()
        return self._call.reader.take(response, is_first=self._messages_this_try == 1)

    def finish(self) -> None:
        """After a try that ended well."""
        if self._call.reader.last is None:
            raise _errors.with_code("DATA_LOSS", "the server ended its reply without a summary")
        for warning in getattr(self._call.reader.last, "warnings", ()):
            log.warning("%s", warning)

    def pause_after(self, failure: grpc.RpcError) -> float:
        """The seconds until the next try. Raises a TesseraError if there is to be none."""
        error = _errors.from_grpc(failure, self._connection.address)
        return self._tries.pause_after(error, heard=self._messages_this_try > 0)
