"""Turns the messages of all a call's tries into callbacks and a result, as if there had been one.

There is no I/O here, so that the blocking client and the asyncio one share it.
"""

import abc
import io
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from PIL import Image

from . import proto
from ._errors import with_code
from ._results import Completion, Generation, Picture, Preview

T = TypeVar("T")
Result = TypeVar("Result")

# With AsyncClient, it may return something to await.
Callback = Callable[[T], object] | None


class Event(NamedTuple):
    callback: Callback[Any]
    value: Any


class Reader(abc.ABC, Generic[Result]):
    last: Any = None
    """The message that ends a whole reply, once it has come."""

    @abc.abstractmethod
    def take(self, response: Any, is_first: bool) -> Iterator[Event]:  # noqa: ANN401
        """`is_first`: this message is the first of a try."""

    @abc.abstractmethod
    def result(self) -> Result: ...


class InfoReader(Reader[Result]):
    last: Result

    def take(self, response: Result, is_first: bool) -> Iterator[Event]:
        self.last = response
        yield from ()

    def result(self) -> Result:
        return self.last


class ImageReader(Reader[Generation]):
    last: proto.Summary

    def __init__(
        self,
        on_progress: Callback[proto.Progress],
        on_preview: Callback[Preview],
        on_picture: Callback[Picture],
        first_index: int = 0,
    ) -> None:
        """`first_index` is what callers know the request's image 0 as."""
        self._first_index = first_index
        self._on_progress, self._on_preview, self._on_picture = on_progress, on_preview, on_picture
        self._completed_steps = 0
        self._previewed_steps: dict[int, int] = {}
        self._pictures: dict[tuple[int, int], Picture] = {}  # By index and frame.
        self._header = proto.Image()
        self._file = bytearray()

    def take(self, response: proto.GenerateResponse, is_first: bool) -> Iterator[Event]:
        match response.WhichOneof("event"):
            case "progress" if response.progress.completed_steps >= self._completed_steps:
                self._completed_steps = response.progress.completed_steps
                yield Event(self._on_progress, response.progress)
            case "preview":
                yield from self._take_preview(response.preview)
            case "image":
                self._header, self._file = response.image, bytearray()
            case "chunk":
                yield from self._take_chunk(response.chunk)
            case "summary":
                self.last = response.summary

    def _take_preview(self, preview: proto.Preview) -> Iterator[Event]:
        index, steps = self._first_index + preview.index, preview.completed_steps
        if steps > self._previewed_steps.get(index, 0) and (index, 0) not in self._pictures:
            self._previewed_steps[index] = steps
            image = Image.open(io.BytesIO(preview.data))
            yield Event(self._on_preview, Preview(index, steps, image))

    def _take_chunk(self, chunk: proto.ImageChunk) -> Iterator[Event]:
        self._file += chunk.data
        header = self._header
        key = (self._first_index + header.index, header.frame)
        if len(self._file) == header.byte_count and key not in self._pictures:
            file = bytes(self._file)
            image = Image.open(io.BytesIO(file))  # Pillow decodes it when it is first used.
            picture = Picture(*key, header.seed, image, file, header.mime_type, header.timings)
            self._pictures[key] = picture
            yield Event(self._on_picture, picture)

    def pictures(self) -> list[Picture]:
        """Those so far, in order. Another thread may be adding one."""
        return [self._pictures[key] for key in sorted(self._pictures.copy())]

    def result(self) -> Generation:
        summary = self.last
        return Generation(
            pictures=self.pictures(),
            settings=summary.settings,
            warnings=list(summary.warnings),
            request_id=summary.request_id,
            total_seconds=summary.total_seconds,
            model=summary.model,
        )


class TextReader(Reader[Completion]):
    last: proto.CompletionSummary

    def __init__(self, on_text: Callback[str]) -> None:
        self._on_text = on_text
        self._pieces: list[proto.Piece] = []
        self._pieces_this_try = 0

    def take(self, response: proto.CompleteResponse, is_first: bool) -> Iterator[Event]:
        if is_first:
            self._pieces_this_try = 0
        match response.WhichOneof("event"):
            case "piece":
                yield from self._take_piece(response.piece)
            case "summary":
                self.last = response.summary

    def _take_piece(self, piece: proto.Piece) -> Iterator[Event]:
        self._pieces_this_try += 1
        if self._pieces_this_try > len(self._pieces):
            self._pieces.append(piece)
            if piece.text:
                yield Event(self._on_text, piece.text)
        elif piece.token != self._pieces[self._pieces_this_try - 1].token:
            raise with_code("ABORTED", "the server was lost, and the next one writes another text")

    def result(self) -> Completion:
        summary = self.last
        endings: dict[int, Any] = {
            number: name.removeprefix("ENDING_").lower() for name, number in proto.Ending.items()
        }
        return Completion(
            text="".join(piece.text for piece in self._pieces),
            tokens=[piece.token for piece in self._pieces],
            ending=endings.get(summary.ending, "unspecified"),
            seed=summary.seed,
            prompt_tokens=summary.prompt_tokens,
            completion_tokens=summary.completion_tokens,
            flops=summary.flops,
            approximations=list(summary.approximations),
            warnings=list(summary.warnings),
            request_id=summary.request_id,
            total_seconds=summary.total_seconds,
            model=summary.model,
        )
