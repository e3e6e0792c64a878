"""The two clients, which differ only in how they wait."""

import asyncio
import contextlib
import functools
import inspect
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent import futures
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import grpc

from . import _calls
from ._batches import Batch
from ._connection import Connection
from ._exchange import Call, Exchange, Work
from ._replies import Event
from ._tries import Clock

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C", bound=Connection)
Blocking = TypeVar("Blocking", bound="Client")
Async = TypeVar("Async", bound="AsyncClient")
F = TypeVar("F", bound=Callable[..., object])
_OPENING = threading.Lock()


class _Ending(NamedTuple):
    """Of one call of a batch."""

    number: int
    error: BaseException | None


def _documented_as(describe: Callable[..., object], method: F) -> F:
    """Gives `method` the arguments and the text that help() and notebooks should show."""
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([this, *inspect.signature(describe).parameters.values()])
    vars(method)["__signature__"] = signature
    method.__name__ = method.__qualname__ = describe.__name__
    method.__doc__ = describe.__doc__
    return method


def _blocking(describe: Callable[P, Work[R]]) -> Callable[Concatenate["Client", P], R]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> R:
        work = describe(*args, **kwargs)
        for _ in self._run(work):
            pass
        return work.result()

    return _documented_as(describe, method)


def _awaitable(
    describe: Callable[P, Work[R]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, R]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        work = await asyncio.to_thread(describe, *args, **kwargs)  # It may encode images.
        async for _ in self._run(work):
            pass
        return work.result()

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

    def _events(
        self, call: Call[Any], clock: Clock, stop: futures.Future[None]
    ) -> Generator[Event, None, None]:
        """Another thread cancels the call by giving `stop` a result."""
        with _OPENING:
            channel = self._channel = self._channel or self._open_channel(grpc)
        exchange = Exchange(self, call, clock)
        while not stop.done():
            stream = exchange.start_try(channel)
            stop.add_done_callback(functools.partial(lambda s, _: s.cancel(), stream))
            try:
                for response in stream:
                    yield from exchange.take(response)
                if exchange.finish():
                    return
                pause = 0.0
            except grpc.RpcError as failure:
                pause = exchange.pause_after(failure)
            finally:
                stream.cancel()
            futures.wait([stop], pause)

    def _batch_events(self, batch: Batch) -> Generator[Event, None, None]:
        arrived: queue.SimpleQueue[Event | _Ending] = queue.SimpleQueue()
        stops: dict[int, futures.Future[None]] = {}  # Of the calls that run.
        clock = Clock()

        def run(number: int, call: Call[Any], stop: futures.Future[None]) -> None:
            try:
                for event in self._events(call, clock, stop):
                    arrived.put(event)
                arrived.put(_Ending(number, None))
            except Exception as error:
                arrived.put(_Ending(number, error))

        with futures.ThreadPoolExecutor(batch.concurrency, "tessera") as pool:
            try:
                while not batch.is_over():
                    for number, call in batch.calls_to_start():
                        stops[number] = futures.Future()
                        pool.submit(run, number, call, stops[number])
                    if isinstance(item := arrived.get(), Event):
                        yield item
                    else:
                        del stops[item.number]
                        batch.end(*item)
            finally:
                for stop in stops.values():
                    stop.set_result(None)

    def _run(self, work: Work[Any]) -> Generator[str, None, None]:
        """Makes the callbacks, and yields their values, which only `complete_stream` keeps.

        Apart from `_events`, so that a callback's own gRPC error is not taken for the call's.
        """
        if isinstance(work, Call):
            events = self._events(work, Clock(), futures.Future())
        else:
            assert isinstance(work, Batch)
            events = self._batch_events(work)
        with contextlib.closing(events):
            for callback, value in events:
                if callback is not None:
                    callback(value)
                yield value

    generate = _blocking(_calls.generate)
    complete = _blocking(_calls.complete)
    complete_stream = _streaming(_calls.complete, _run)
    list_models = _blocking(_calls.list_models)
    model_info = _blocking(_calls.model_info)
    list_adapters = _blocking(_calls.list_adapters)
    count_tokens = _blocking(_calls.count_tokens)
    cluster_info = _blocking(_calls.cluster_info)

    def close(self) -> None:
        """Cancels the calls in progress. A later call connects again."""
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()

    def __enter__(self: Blocking) -> Blocking:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(Connection):
    """As Client, for asyncio. Callbacks may be async. Cancelling a task cancels its request."""

    _channel: grpc.aio.Channel | None = None
    _loop: asyncio.AbstractEventLoop | None = None  # The only one on which `_channel` works.

    async def _events(self, call: Call[Any], clock: Clock) -> AsyncGenerator[Event, None]:
        if self._channel is None or self._loop is not asyncio.get_running_loop():
            self._channel, self._loop = self._open_channel(grpc.aio), asyncio.get_running_loop()
        channel = self._channel
        exchange = Exchange(self, call, clock)
        while True:
            stream = exchange.start_try(channel)
            try:
                async for response in stream:
                    for event in exchange.take(response):
                        yield event
                if exchange.finish():
                    return
                pause = 0.0
            except grpc.RpcError as failure:
                pause = exchange.pause_after(failure)
            finally:
                stream.cancel()
            await asyncio.sleep(pause)

    async def _batch_events(self, batch: Batch) -> AsyncGenerator[Event, None]:
        arrived: asyncio.Queue[Event | _Ending] = asyncio.Queue()
        tasks: dict[int, asyncio.Task[None]] = {}  # Of the calls that run.
        clock = Clock()

        async def run(number: int, call: Call[Any]) -> None:
            try:
                async for event in self._events(call, clock):
                    arrived.put_nowait(event)
                arrived.put_nowait(_Ending(number, None))
            except (Exception, asyncio.CancelledError) as error:  # close() gives the latter.
                arrived.put_nowait(_Ending(number, error))

        try:
            while not batch.is_over():
                for number, call in batch.calls_to_start():
                    tasks[number] = asyncio.create_task(run(number, call))
                if isinstance(item := await arrived.get(), Event):
                    yield item
                else:
                    del tasks[item.number]
                    batch.end(*item)
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)

    async def _run(self, work: Work[Any]) -> AsyncGenerator[str, None]:
        if isinstance(work, Call):
            events = self._events(work, Clock())
        else:
            assert isinstance(work, Batch)
            events = self._batch_events(work)
        async with contextlib.aclosing(events):
            async for callback, value in events:
                returned = None if callback is None else callback(value)
                if inspect.isawaitable(returned):
                    await returned
                yield value

    generate = _awaitable(_calls.generate)
    complete = _awaitable(_calls.complete)
    complete_stream = _streaming(_calls.complete, _run)
    list_models = _awaitable(_calls.list_models)
    model_info = _awaitable(_calls.model_info)
    list_adapters = _awaitable(_calls.list_adapters)
    count_tokens = _awaitable(_calls.count_tokens)
    cluster_info = _awaitable(_calls.cluster_info)

    async def close(self) -> None:
        """Cancels the calls in progress. A later call connects again."""
        channel, self._channel = self._channel, None
        if channel is not None:
            await channel.close()

    async def __aenter__(self: Async) -> Async:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
