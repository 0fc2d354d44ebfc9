"""What a link and its broker will take, as learnt from how they answer."""

import logging
import math
import time
from collections.abc import Iterable

log = logging.getLogger(__name__)
_QUEUE_S = 0.02  # how long a live message may wait behind a backlog
_SMALL_BYTES = 1024
_CEILING_S = (15.0, 600.0)  # at first, and at the most: the link may have been to blame
_RETRY_S = (2.0, 60.0)
_STILL_REFUSED = 20
_ECHO_S = 5.0


class Pace:
    """How many messages of a backlog may be unanswered: enough to fill the link, but no queue."""

    def __init__(self) -> None:
        self._window, self._fastest_s = 4.0, math.inf

    def answered(self, after_s: float) -> None:
        self._fastest_s = min(self._fastest_s, after_s)
        step = 0.5 if after_s < 1.25 * self._fastest_s + _QUEUE_S else -0.5
        self._window = min(max(self._window + step, 4), 16)

    @property
    def window(self) -> int:
        return int(self._window)


class Ceiling:
    """A broker may just hang up on a message that is too large, which would block all the rest."""

    def __init__(self) -> None:
        self._passed, self._suspect, self._limit, self._until = _SMALL_BYTES, 0, 0, -math.inf
        self._for_s = _CEILING_S[0]

    def passed(self, size: int) -> None:
        self._passed = max(self._passed, size)

    def lost(self, unanswered: Iterable[int]) -> None:
        """The second loss with an unproven size in the air sets such sizes aside for a while."""
        size = max(unanswered, default=0)
        if size > self._passed:
            if self._suspect > self._passed:
                self._limit = max(self._passed, min(size, self._suspect) // 2)
                self._until = time.monotonic() + self._for_s
                self._for_s = min(2 * self._for_s, _CEILING_S[1])
            self._suspect = size

    def allows(self, size: int) -> bool:
        return size <= self._limit or time.monotonic() > self._until


class Refusals:
    """When to try again what the broker has refused."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self.in_a_row = 0
        self._logged: str | None = None
        self._wait_s, self._due = _RETRY_S[0], math.inf

    def note(self, topic: str, why: str) -> None:
        self.in_a_row += 1
        if self._due == math.inf:
            self.problem = f"The broker refused {topic} ({why}). Results are kept."
            if self.problem != self._logged:
                log.warning("%s", self.problem)
            self._logged, self._due = self.problem, time.monotonic() + self._wait_s
            self._wait_s = min(2 * self._wait_s, _RETRY_S[1])

    @property
    def hopeless(self) -> bool:
        return self.in_a_row >= _STILL_REFUSED

    def retry(self) -> bool:
        """Whether it is time to. Call it only when all that was sent has been answered."""
        if self._due == math.inf:  # Nothing was refused, or the last try passed.
            self.problem, self._wait_s = None, _RETRY_S[0]
        elif time.monotonic() >= self._due:
            self._due, self.in_a_row = math.inf, 0
            return True
        return False


class Echo:
    """MQTT 3.1.1 acknowledges what it refuses. Only reading a result back shows that it passed."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._awaited: str | None = None
        self._due, self._confirmed = math.inf, False

    def reset(self) -> None:
        self._awaited, self._due, self._confirmed = None, math.inf, False

    def wants(self, topic: str) -> bool:
        """Whether to read this one back."""
        if self._confirmed or self._awaited:
            return False
        self._awaited, self._due = topic, time.monotonic() + _ECHO_S
        return True

    def cleared(self, topic: str) -> None:
        if self._awaited == topic:
            self.reset()

    def heard(self, topic: str) -> bool:
        """True if results pass now, after some did not."""
        if self._awaited != topic:
            return False
        recovered, self.problem = self.problem is not None, None
        self._awaited, self._due, self._confirmed = None, math.inf, True
        return recovered

    def check(self) -> None:
        if self._awaited and time.monotonic() > self._due:
            if not self.problem:
                self.problem = (
                    f"The broker may have refused {self._awaited}: it cannot be read back. "
                    "Results are kept. Check the broker's ACL."
                )
                log.warning("%s", self.problem)
            self.reset()
