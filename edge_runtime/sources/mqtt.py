"""Finished samples, published to `in/plot/<plot_id>`."""

import logging
import queue
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from edge_runtime.delivery.link import UNACKNOWLEDGED, Incoming
from edge_runtime.delivery.outlet import RATE_WINDOW_S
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


class MqttSamples:
    """A bounded queue between the network thread and the worker. A large burst waits on disk.

    A sample is acknowledged only when its result is stored, so the broker sends again what a
    crash interrupted.
    """

    def __init__(self, topics: Topics, spool: Path, survey_changed: bool) -> None:
        """If the survey changed while the service was away, it cannot place what was sent then."""
        self.dropped = 0
        self._topics, self._spool, self._survey_changed = topics, spool, survey_changed
        self._queue: queue.Queue[tuple[str, Waiting, int, Callable[[], object]]] = queue.Queue()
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
        elif self._queue.qsize() >= UNACKNOWLEDGED:
            self._drop(message)
        else:
            waiting = self._admit(message)
            size = 0 if isinstance(waiting, SampleError) else len(message.payload)
            with self._lock:
                self._bytes += size
            self._queue.put((plot_id, waiting, size, message.acknowledge))

    def _drop(self, message: Incoming) -> None:
        self.dropped += 1
        message.acknowledge()

    def _admit(self, message: Incoming) -> Waiting:
        data = message.payload
        if message.waited and self._survey_changed:
            return SampleError("stale", "it may be from the survey before; send it again")
        if len(data) > MAX_MESSAGE_BYTES:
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
        plot_id, waiting, size, acknowledge = entry
        yield PlotSample(plot_id, waiting.read_bytes() if isinstance(waiting, Path) else waiting)
        if isinstance(waiting, Path):
            waiting.unlink()
        with self._lock:
            self._bytes -= size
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
