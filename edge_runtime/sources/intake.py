"""All of a config's streams, as one sequence of readings."""

import heapq
import queue
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import TYPE_CHECKING

from edge_runtime.delivery.settings import Mqtt
from edge_runtime.errors import InputError
from edge_runtime.messages import SourceHealth
from edge_runtime.readings import Frame, Reading, Scan
from edge_runtime.sources.decoding import (
    Decoding,
    Tally,
    decode_all,
    file_packets,
    module_of,
    opening,
)
from edge_runtime.sources.health import Gauge
from edge_runtime.sources.inlet import POLL_S, Inlet, PacketQueue
from edge_runtime.sources.packets import MS, OPEN
from edge_runtime.sources.settings import (
    MqttSource,
    PhotoSource,
    Record,
    RecordingSource,
    Stream,
    named_streams,
)

if TYPE_CHECKING:
    from edge_runtime.sources.recording import Recorder

_TICK_NS = 100 * MS
_BATCHES = 4  # decoded ahead of the consumer
_BATCH_READINGS = 256
_CONNECT_S = 2.0
_LEAVE_S = 10.0


def file_readings(name: str, settings: Stream, tallies: dict[str, Tally]) -> Iterator[Reading]:
    if isinstance(settings, RecordingSource):
        from edge_runtime.sources.recording import replay

        yield from replay(settings.file, tallies)
        return
    yield from decode_all(file_packets(name, settings), tallies)
    if not tallies[name].counts:
        cause = tallies[name].problem or f"it holds nothing that a {settings.type} source can use"
        raise InputError(f"{settings.path}: {cause}.")


class Intake:
    """A context manager. One thread decodes, and each live source has one that receives."""

    def __init__(
        self,
        sources: Sequence[MqttSource | Stream],
        record: Record | None,
        mqtt: Mqtt,
        device: str,
    ) -> None:
        self._streams = streams = named_streams(sources)
        self.live = any(stream.path is None for stream in streams.values())
        self.finished = False
        for name, stream in streams.items():
            if stream.path and self.live:
                raise InputError(
                    f"Source '{name}' is a file, and shares no time with the live sources. "
                    "Make all of them files, or all live."
                )
            if stream.path and not stream.path.exists():
                raise InputError(f"Source '{name}': there is no {stream.path}.")
            if not isinstance(stream, RecordingSource):
                module_of(stream.type)  # A missing extra shows now, not on another thread.
        self._record = record if self.live else None
        self._recorder: Recorder | None = None
        self._packets, self._stopping = PacketQueue(), threading.Event()
        self.now_ns = self._packets.now_ns  # the clock of live readings' `received_ns`
        live = streams if self.live else {}
        self._inlets = {n: Inlet(n, self._packets, self._stopping, mqtt, device) for n in live}
        self._tallies = {name: Tally() for name in live}
        self._gauges: dict[str, Gauge] = {}
        self._batches: queue.Queue[list[Reading] | Exception | None] = queue.Queue(_BATCHES)
        self._batch: deque[Reading] = deque()
        self._given, self._decoded_ns = 0, self.now_ns()
        self._stack = ExitStack()

    def __enter__(self) -> "Intake":
        with ExitStack() as stack:
            if self._record:
                from edge_runtime.sources.recording import Recorder

                self._recorder = recorder = Recorder(self._record)
                stack.callback(lambda: recorder.close(self._given))
            threads = [threading.Thread(target=self._decode, name="decode", daemon=True)]
            for name, inlet in self._inlets.items():
                stream = self._streams[name]
                inlet.put(OPEN, opening(stream))
                listen = module_of(stream.type).listener(stream)
                threads.append(
                    threading.Thread(target=inlet.keep_open, args=[listen], name=name, daemon=True)
                )
            for thread in threads:
                thread.start()
                stack.callback(thread.join, _LEAVE_S)
            stack.callback(self._stopping.set)
            for inlet in self._inlets.values():
                inlet.tried.wait(_CONNECT_S)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def next(self, timeout_s: float) -> Reading | None:
        """The next reading, or None if none comes in time or `finished` has become true."""
        if not self._batch and not self.finished:
            try:
                batch = self._batches.get(timeout=timeout_s)
            except queue.Empty:
                return None
            self.finished = not isinstance(batch, list)
            if isinstance(batch, Exception):
                raise batch
            self._batch.extend(batch or ())
        if not self._batch:
            return None
        self._given += 1
        return self._batch.popleft()

    def __iter__(self) -> Iterator[Reading]:
        """Every reading, until the files end."""
        while not self.finished:
            if reading := self.next(POLL_S):
                yield reading

    def health(self) -> dict[str, SourceHealth]:
        """By source, and under `(record)` for the recorder."""
        found = {}
        for name, tally in list(self._tallies.items()):
            gauge = self._gauges.setdefault(name, Gauge(tally))
            if inlet := self._inlets.get(name):
                sparse = isinstance(self._streams[name], PhotoSource)
                found[name] = gauge.of_live(inlet, self._decoded_ns, sparse)
            else:
                found[name] = gauge.of_file(self.finished)
        return found | ({"(record)": self._recorder.health()} if self._recorder else {})

    def _decode(self) -> None:
        try:
            for batch in self._from_sensors() if self.live else self._from_files():
                if not self._hand_over(batch):
                    return
            self._hand_over(None)
        except Exception as error:
            self._hand_over(error)

    def _hand_over(self, batch: list[Reading] | Exception | None) -> bool:
        while not self._stopping.is_set():
            with suppress(queue.Full):
                self._batches.put(batch, timeout=POLL_S)
                return True
        return False

    def _from_sensors(self) -> Iterator[list[Reading]]:
        decoding, tick_ns = Decoding(self._tallies), self.now_ns() + _TICK_NS
        while True:
            packet = self._packets.take(min(tick_ns, decoding.due_ns or tick_ns))
            if self._recorder:
                self._recorder.add(packet)
            readings = decoding.feed(packet)
            self._decoded_ns = packet.received_ns
            if readings:
                tick_ns = packet.received_ns + _TICK_NS
                yield readings

    def _from_files(self) -> Iterator[list[Reading]]:
        files = [file_readings(name, each, self._tallies) for name, each in self._streams.items()]
        batch: list[Reading] = []
        for reading in heapq.merge(*files, key=attrgetter("received_ns")):
            batch.append(reading)
            if isinstance(reading, Scan | Frame) or len(batch) == _BATCH_READINGS:
                yield batch
                batch = []
        if batch:
            yield batch
