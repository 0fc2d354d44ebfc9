"""Finished samples, published to `in/plot/<plot_id>`."""

import logging
import queue
import shutil
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from edge_runtime.delivery.link import UNACKNOWLEDGED, Incoming
from edge_runtime.delivery.outlet import RATE_WINDOW_S
from edge_runtime.delivery.store import Store
from edge_runtime.errors import SampleError
from edge_runtime.messages import Topics
from edge_runtime.pipeline import Pipeline, PlotSample
from edge_runtime.predictor import Predictor
from edge_runtime.work import Health, Outlet

log = logging.getLogger(__name__)
MAX_MESSAGE_BYTES = 64 << 20
MAX_PLOT_ID = 200
_IN_MEMORY_BYTES = 32 << 20
_WAITING_BYTES = 2 << 30
Waiting = bytes | Path | SampleError


@dataclass
class _Ticket:
    """What outlasts a sample, so that it is known when a new connection brings it again."""

    checksum: int
    survey: str | None  # that it was sent in, if that is known
    acknowledge: Callable[[], object] | None  # None once its result is stored


class MqttSamples:
    """A bounded queue between the network thread and the worker. A large burst waits on disk.

    A sample is acknowledged only when its result is stored, so the broker sends again what a
    crash interrupted.
    """

    def __init__(self, topics: Topics, spool: Path, store: Store) -> None:
        self.dropped = 0
        self._topics, self._spool, self._store = topics, spool, store
        # What waited at the broker may have been sent as long ago as this survey.
        self._last_survey = None if store.survey_is_unused() else store.survey_name()
        self._queue: queue.Queue[tuple[str, Waiting, int, _Ticket]] = queue.Queue()
        self._tickets: dict[int, _Ticket] = {}  # by message id, of which there are 65,535
        self._bytes, self._lock, self._numbers = 0, threading.Lock(), count()
        shutil.rmtree(spool, ignore_errors=True)
        with suppress(OSError):  # On a full disk, only what fits in memory can wait.
            spool.mkdir()

    def offer(self, message: Incoming) -> None:
        plot_id = self._topics.plot_id_of(message.topic)
        if message.retained:
            message.acknowledge()
        elif not 0 < len(plot_id) <= MAX_PLOT_ID:
            log.warning("Ignored a sample: a plot ID has 1 to %d characters.", MAX_PLOT_ID)
            self._drop(message)
        elif self._queue.qsize() >= UNACKNOWLEDGED * (2 if message.repeated else 1):
            self._drop(message)
        elif ticket := self._new_ticket(message):
            waiting = self._admit(message)
            size = 0 if isinstance(waiting, SampleError) else len(message.payload)
            with self._lock:
                self._bytes += size
            self._queue.put((plot_id, waiting, size, ticket))

    def _new_ticket(self, message: Incoming) -> _Ticket | None:
        checksum = zlib.crc32(message.payload, zlib.crc32(message.topic.encode()))
        with self._lock:
            known = self._tickets.get(message.id)
            if message.repeated and known and known.checksum == checksum:
                if known.acknowledge:
                    known.acknowledge = message.acknowledge
                else:
                    message.acknowledge()
                return None
        if not message.waited:
            self._last_survey = self._store.survey_name()
        self._tickets[message.id] = _Ticket(checksum, self._last_survey, message.acknowledge)
        return self._tickets[message.id]

    def _drop(self, message: Incoming) -> None:
        self.dropped += 1
        message.acknowledge()

    def _admit(self, message: Incoming) -> Waiting:
        data = message.payload
        if message.too_large or len(data) > MAX_MESSAGE_BYTES:
            return SampleError(
                "too_large", f"the limit for a message is {MAX_MESSAGE_BYTES >> 20} MiB"
            )
        if self._bytes + len(data) <= _IN_MEMORY_BYTES:
            return data
        path = self._spool / str(next(self._numbers))
        if self._bytes + len(data) <= min(_WAITING_BYTES, shutil.disk_usage(path.parents[1]).free):
            try:
                path.write_bytes(data)
                return path
            except OSError:
                path.unlink(missing_ok=True)
        self.dropped += 1
        return SampleError("overloaded", "samples came too fast; send it again")

    @contextmanager
    def next(self, timeout_s: float) -> Iterator[PlotSample | None]:
        """The next sample, if one comes. It is acknowledged when the block ends without error."""
        try:
            entry = self._queue.get(timeout=timeout_s)
        except queue.Empty:
            entry = None
        if entry is None:
            yield None
            return
        plot_id, waiting, size, ticket = entry
        data = waiting.read_bytes() if isinstance(waiting, Path) else waiting
        if ticket.survey != self._store.survey_name():
            data = SampleError("stale", "it may be from the survey before; send it again")
        yield PlotSample(plot_id, data)
        if isinstance(waiting, Path):
            waiting.unlink()
        with self._lock:
            self._bytes -= size
            acknowledge, ticket.acknowledge = ticket.acknowledge, None
        if acknowledge:
            acknowledge()


class SampleJob:
    """The service's job for finished samples."""

    def __init__(
        self, samples: MqttSamples, predictors: Sequence[Predictor], outlet: Outlet
    ) -> None:
        self._samples, self._pipeline, self._outlet = samples, Pipeline(predictors), outlet
        self._recent: deque[tuple[float, float]] = deque(maxlen=4096)  # when, and seconds taken

    def step(self, timeout_s: float) -> bool:
        with self._samples.next(timeout_s) as sample:
            if sample:
                started = time.monotonic()
                self._outlet.add(self._pipeline.handle(sample))
                self._recent.append((time.monotonic(), time.monotonic() - started))
        return True

    def use(self, predictors: Sequence[Predictor]) -> None:
        self._pipeline = Pipeline(predictors)

    def health(self) -> Health:
        return Health({})

    def close(self) -> None:
        """What still waits was never acknowledged, so the broker sends it again."""

    def latency_ms(self) -> float | None:
        """The longest of late."""
        since = time.monotonic() - RATE_WINDOW_S
        taken_s = [seconds for done, seconds in self._recent.copy() if done > since]
        return round(max(taken_s) * 1000, 1) if taken_s else None
