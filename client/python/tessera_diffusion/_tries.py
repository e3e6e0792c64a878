"""Whether and when a failed call is made again. The policy is that of client/client.cc."""

import logging
import math
import random
import time

from ._errors import OverloadedError, TesseraError, UnavailableError

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_LONGEST_TIMEOUT = 1e8  # gRPC takes a far longer one for a time in the past.

log = logging.getLogger(__package__)


class Clock:
    """The calls of a batch share one: they have one deadline, and each waits while others run."""

    def __init__(self) -> None:
        self.started = self.last_heard = time.monotonic()

    def hear(self) -> None:
        self.last_heard = time.monotonic()


class Tries:
    """The times of one call, in seconds."""

    def __init__(self, timeout: float | None, retry_for: float, clock: Clock) -> None:
        self._retry_for, self._clock = retry_for, clock
        self._deadline = clock.started + (math.inf if timeout is None else timeout)
        self._pause = _FIRST_PAUSE

    def time_left(self) -> float | None:
        left = self._deadline - time.monotonic()
        return None if left > _LONGEST_TIMEOUT else max(0, left)

    def pause_after(self, error: TesseraError, heard: bool) -> float:
        """Raises `error` if it is final. `heard`: the server sent something during that try."""
        now = time.monotonic()
        if heard:
            self._clock.hear()
            self._pause = _FIRST_PAUSE
        # Uneven, so that the clients of one server do not all come back at once.
        pause = self._pause * random.SystemRandom().uniform(0.5, 1)
        if isinstance(error, OverloadedError):
            pause += error.retry_after
        elif not isinstance(error, UnavailableError):
            raise error from None
        if now + pause > min(self._deadline, self._clock.last_heard + self._retry_for):
            raise error from None
        if self._pause == _FIRST_PAUSE:
            log.warning("%s; trying again", error)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return pause
