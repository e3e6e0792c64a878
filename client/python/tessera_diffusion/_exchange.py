"""One call on its way: all that the two clients do, except to wait."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import grpc
from google.protobuf.message import Message

from . import _errors, proto
from ._connection import Connection
from ._replies import Event, InfoReader, Reader, Result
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
    """A server from before requests had a `model` would ignore it. So a call that names one first
    asks for ListModels, which is as old as that field, or failing that for the server's one model.
    """

    def __init__(self, connection: Connection, call: Call[Any], clock: Clock) -> None:
        self._connection, self._call, self._clock = connection, call, clock
        timeout = connection.timeout if call.timeout is None else call.timeout
        self._tries = Tries(timeout, connection.retry_for, clock)
        self._messages_this_try = 0
        self._model: str = getattr(call.request, "model", "")
        self._is_only_model = False  # Of a server that ignores names.
        self._next = self._first_call()

    def _first_call(self) -> Call[Any]:
        if not self._model or self._connection._reads_names:
            return self._call
        return Call("ListModels", proto.ListModelsRequest(), proto.ModelList, InfoReader(), None)

    def start_try(self, channel: grpc.Channel | grpc.aio.Channel) -> Any:  # noqa: ANN401
        """Returns gRPC's stream of responses. On the wire, a unary call is a stream of one."""
        call = self._next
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
        if self._next is self._call:  # Or a server that answers only questions is tried for ever.
            self._messages_this_try += 1
            self._clock.hear()
        return self._next.reader.take(response, is_first=self._messages_this_try == 1)

    def finish(self) -> bool:
        """After a try that ended well. False if that was only a question ahead of the call."""
        ended, self._next = self._next, self._call
        last = ended.reader.last
        if last is None:
            raise _errors.with_code("DATA_LOSS", "the server ended its reply without a summary")
        if ended is not self._call:
            self._take_answer(last)
            return False
        if self._model and not self._is_only_model and getattr(last, "model", None) == "":
            self._connection._reads_names = False  # Another has taken the address, or shares it.
            raise _errors.with_code(
                "FAILED_PRECONDITION",
                f"model {self._model!r}: an earlier release answered, perhaps with another model; "
                f"upgrade every server at {self._connection.address}",
            )
        for warning in getattr(last, "warnings", ()):
            log.warning("%s", warning)
        return True

    def _take_answer(self, answer: proto.ModelList | proto.ModelInfo) -> None:
        if isinstance(answer, proto.ModelList):
            self._connection._reads_names = True
        elif answer.name == self._model:
            self._is_only_model = True
        else:
            raise _errors.InvalidRequestError(
                f"model {self._model!r}: the server is an earlier release, and has only "
                f"{answer.name!r}; use that, or upgrade the server"
            )

    def pause_after(self, failure: grpc.RpcError) -> float:
        """The seconds until the next try. Raises a TesseraError if there is to be none."""
        error = _errors.from_grpc(failure, self._connection.address)
        is_question = self._next is not self._call
        if error.code == "UNIMPLEMENTED" and is_question and self._next.method == "ListModels":
            request = proto.GetModelInfoRequest()
            self._next = Call("GetModelInfo", request, proto.ModelInfo, InfoReader(), None)
            return 0
        if isinstance(error, _errors.UnavailableError):
            self._connection._reads_names = self._is_only_model = False
            self._next = self._first_call()
        return self._tries.pause_after(error, heard=self._messages_this_try > 0)
