"""The two clients, which differ only in how they wait."""

import asyncio
import contextlib
import inspect
import threading
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from . import _calls
from ._calls import Call
from ._connection import Connection
from ._exchange import Exchange
from ._replies import Event

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C", bound=Connection)
F = TypeVar("F", bound=Callable[..., object])
_OPENING = threading.Lock()


def _documented_as(describe: Callable[..., object], method: F) -> F:
    """Gives `method` the arguments and the text that help() and notebooks should show."""
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([this, *inspect.signature(describe).parameters.values()])
    vars(method)["__signature__"] = signature
    method.__name__ = method.__qualname__ = describe.__name__
    method.__doc__ = describe.__doc__
    return method


def _blocking(describe: Callable[P, Call[R]]) -> Callable[Concatenate["Client", P], R]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> R:
        call = describe(*args, **kwargs)
        for _ in self._run(call):
            pass
        return call.reader.result()

    return _documented_as(describe, method)


def _awaitable(
    describe: Callable[P, Call[R]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, R]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        call = await asyncio.to_thread(describe, *args, **kwargs)  # It may encode images.
        async for _ in self._run(call):
            pass
        return call.reader.result()

    return _documented_as(describe, method)


def _streaming(
    describe: Callable[P, Call[Any]], run: Callable[[C, Call[Any]], R]
) -> Callable[Concatenate[C, P], R]:
    def method(self: C, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return run(self, describe(*args, **kwargs))

    return _documented_as(describe, method)


class Client(Connection):
    """A connection to a Tessera server. Calls block, and any number of threads may make them.

    Callbacks run on the calling thread. Ctrl-C cancels the request.
    """

    _channel: grpc.Channel | None = None

    def _events(self, call: Call[Any]) -> Generator[Event, None, None]:
        with _OPENING:
            channel = self._channel = self._channel or self._open_channel(grpc)
        exchange = Exchange(self, call)
        while True:
            stream = exchange.start_try(channel)
            try:
                for response in stream:
                    yield from exchange.take(response)
                exchange.finish()
                return
            except grpc.RpcError as failure:
                pause = exchange.pause_after(failure)
            finally:
                stream.cancel()
            time.sleep(pause)

    def _run(self, call: Call[Any]) -> Generator[str, None, None]:
        """Makes the callbacks, and yields their values, which only `complete_stream` keeps.

        Apart from `_events`, so that a callback's own gRPC error is not taken for the call's.
        """
        with contextlib.closing(self._events(call)) as events:
            for callback, value in events:
                if callback is not None:
                    callback(value)
                yield value

    generate = _blocking(_calls.generate)
    complete = _blocking(_calls.complete)
    complete_stream = _streaming(_calls.complete, _run)
    model_info = _blocking(_calls.model_info)
    list_adapters = _blocking(_calls.list_adapters)
    count_tokens = _blocking(_calls.count_tokens)
    cluster_info = _blocking(_calls.cluster_info)

    def close(self) -> None:
        """Cancels the calls in progress. A later call connects again."""
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(Connection):
    """As Client, for asyncio. Callbacks may be async. Cancelling a task cancels its request."""

    _channel: grpc.aio.Channel | None = None
    _loop: asyncio.AbstractEventLoop | None = None  # The only one on which `_channel` works.

    async def _events(self, call: Call[Any]) -> AsyncGenerator[Event, None]:
        if self._channel is None or self._loop is not asyncio.get_running_loop():
            self._channel, self._loop = self._open_channel(grpc.aio), asyncio.get_running_loop()
        channel = self._channel
        exchange = Exchange(self, call)
        while True:
            stream = exchange.start_try(channel)
            try:
                async for response in stream:
                    for event in exchange.take(response):
                        yield event
                exchange.finish()
                return
            except grpc.RpcError as failure:
                pause = exchange.pause_after(failure)
            finally:
                stream.cancel()
            await asyncio.sleep(pause)

    async def _run(self, call: Call[Any]) -> AsyncGenerator[str, None]:
        async with contextlib.aclosing(self._events(call)) as events:
            async for callback, value in events:
                returned = None if callback is None else callback(value)
                if inspect.isawaitable(returned):
                    await returned
                yield value

    generate = _awaitable(_calls.generate)
    complete = _awaitable(_calls.complete)
    complete_stream = _streaming(_calls.complete, _run)
    model_info = _awaitable(_calls.model_info)
    list_adapters = _awaitable(_calls.list_adapters)
    count_tokens = _awaitable(_calls.count_tokens)
    cluster_info = _awaitable(_calls.cluster_info)

    async def close(self) -> None:
        """Cancels the calls in progress. A later call connects again."""
        channel, self._channel = self._channel, None
        if channel is not None:
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
