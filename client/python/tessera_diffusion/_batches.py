"""Lists of prompts and seeds: a request for each, and one result. There is no I/O here."""

import dataclasses
import functools
import reprlib
import time
from collections.abc import Iterator, Sequence
from typing import cast

from . import proto
from ._errors import InvalidRequestError, TesseraError
from ._exchange import Call
from ._messages import as_list, build, is_list, seed_or_random
from ._replies import Callback, ImageReader
from ._results import Generation, Picture, Preview


def _pairs(
    prompt: str | Sequence[str], negative_prompt: str | Sequence[str | None] | None
) -> list[proto.GenerateRequest]:
    lengths = {len(as_list(given)) for given in (prompt, negative_prompt) if is_list(given)} or {1}
    if len(lengths) > 1:
        raise InvalidRequestError(
            f"prompt and negative_prompt must match in number, and have {len(prompt)} and "
            f"{len(as_list(negative_prompt))}. One str holds for all"
        )
    (length,) = lengths
    prompts, negatives = (
        as_list(given) if is_list(given) else [given] * length
        for given in (prompt, negative_prompt)
    )
    if not prompts or any(text is None for text in as_list(prompt)):
        raise InvalidRequestError(f"prompt={reprlib.repr(prompts)}: must be one or more of str")
    return [
        build(proto.GenerateRequest, prompt=text, negative_prompt=negative)
        for text, negative in zip(prompts, negatives, strict=True)
    ]


def split(
    prompt: str | Sequence[str],
    negative_prompt: str | Sequence[str | None] | None,
    seed: int | Sequence[int] | None,
    count: int | None,
) -> list[proto.GenerateRequest]:
    """What differs between the requests, in the order of their images. `count` is each prompt's."""
    pairs = _pairs(prompt, negative_prompt)
    seeds = [build(proto.GenerateRequest, seed=seed_or_random(s)).seed for s in as_list(seed)]
    if not is_list(seed):
        first = seeds[0] if seeds else seed_or_random(None)
        for number, pair in enumerate(pairs):
            pair.seed = (first + number * (count or 1)) % 2**64
        return pairs
    if count is None:
        count = len(seeds) if len(pairs) == 1 else 1
    if not seeds or len(seeds) != len(pairs) * count:
        raise InvalidRequestError(
            f"seed: a list has one for each image, and has {len(seeds)} for {len(pairs)} of prompt "
            f"with num_images_per_prompt={count}. One int seeds them all, counting up"
        )
    parts = [proto.GenerateRequest(seed=each, count=1) for each in seeds]
    for number, part in enumerate(parts):
        part.MergeFrom(pairs[number // count])
    return parts


class Batch:
    """Calls that run side by side, so that the server can put their steps in one batch.

    Only the thread or the task that makes the callbacks may use it.
    """

    def __init__(
        self,
        shared: Call[Generation],
        parts: list[proto.GenerateRequest],
        concurrency: int,
        on_progress: Callback[proto.Progress],
        on_preview: Callback[Preview],
        on_picture: Callback[Picture],
    ) -> None:
        """Each request is that of `shared` with one of `parts` laid over it."""
        self.concurrency = concurrency
        self._shared, self._parts = shared, parts
        self._on_progress, self._on_preview, self._on_picture = on_progress, on_preview, on_picture
        self._readers: list[ImageReader] = []  # Of those that have started.
        self._ended = 0
        self._steps = [0] * len(parts)
        self._all_steps = 0
        self._started = time.monotonic()

    def is_over(self) -> bool:
        return self._ended == len(self._parts)

    def calls_to_start(self) -> Iterator[tuple[int, Call[Generation]]]:
        """With their numbers. Each is made only now, since it has a copy of the uploads."""
        for number in range(
            len(self._readers), min(len(self._parts), self._ended + self.concurrency)
        ):
            request = proto.GenerateRequest()
            request.MergeFrom(cast(proto.GenerateRequest, self._shared.request))
            request.MergeFrom(self._parts[number])
            on_progress = functools.partial(self._add_progress, number)
            first_index = number * max(1, request.count)
            reader = ImageReader(on_progress, self._on_preview, self._on_picture, first_index)
            self._readers.append(reader)
            yield number, dataclasses.replace(self._shared, request=request, reader=reader)

    def end(self, number: int, error: BaseException | None) -> None:
        """Raises `error`, with which prompt it was and with what has been made."""
        self._ended += 1
        if isinstance(error, TesseraError):
            error.args = (f"{error} ({self._name(number)})",)
            error.pictures = [picture for reader in self._readers for picture in reader.pictures()]
        if error is not None:
            raise error

    def result(self) -> Generation:
        results = [reader.result() for reader in self._readers]
        return dataclasses.replace(
            results[0],
            pictures=[picture for result in results for picture in result.pictures],
            warnings=[
                f"{warning} ({self._name(number)})"
                for number, result in enumerate(results)
                for warning in result.warnings
            ],
            total_seconds=time.monotonic() - self._started,
        )

    def _name(self, number: int) -> str:
        part = self._parts[number]
        return f"for the prompt {reprlib.repr(part.prompt)} with seed {part.seed}"

    def _add_progress(self, number: int, progress: proto.Progress) -> object:
        self._all_steps += progress.completed_steps - self._steps[number]
        self._steps[number] = progress.completed_steps
        if self._on_progress is None:
            return None
        whole = proto.Progress(
            completed_steps=self._all_steps,
            total_steps=progress.total_steps * len(self._parts),
            step_seconds=progress.step_seconds,
            queue_position=0 if self._all_steps else progress.queue_position,
        )
        return self._on_progress(whole)
