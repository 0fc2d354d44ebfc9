"""Packets to readings, and the count of both. It has no clock, socket or thread."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import ModuleType
from typing import Any

from edge_runtime.errors import InputError
from edge_runtime.readings import Attitude, Fix, Frame, Reading, Scan, Tick
from edge_runtime.sources.packets import OPEN, TICK, Decoder, Packet, S
from edge_runtime.sources.settings import Stream

# Each has `decoder(name, options)`, `listener(settings)` and, if it has files, `read(settings)`.
_MODULES = {
    "velodyne": "velodyne",
    "ouster": "ouster",
    "mavlink": "mavlink",
    "nmea": "nmea",
    "video": "video",
    "photos": "photos",
    "ros": "ros",
    "mqtt-stream": "mqtt_stream",
}
_COUNTED = {Scan: "scans", Frame: "frames", Fix: "fixes", Attitude: "attitudes"}


def module_of(kind: str) -> ModuleType:
    """Imported late, as each needs an extra."""
    if kind not in _MODULES:
        raise InputError(f"This release has no source of type '{kind}'. Upgrade edge-biomass.")
    return import_module(f"edge_runtime.sources.{_MODULES[kind]}")


def opening(settings: Stream) -> bytes:
    return json.dumps(settings.decoding()).encode()


@dataclass
class Tally:
    """What became of one source's packets."""

    counts: Counter[str] = field(default_factory=Counter)
    first_ns: int | None = None  # of its readings
    last_ns: int | None = None
    undecodable: int = 0
    problem: str | None = None
    problem_ns: int = 0

    def add(self, reading: Reading) -> None:
        if kind := _COUNTED.get(type(reading)):
            self.counts[kind] += 1
            if isinstance(reading, Scan):
                self.counts["points"] += len(reading.xyz)
            if self.first_ns is None:
                self.first_ns = reading.received_ns
            self.last_ns = reading.received_ns


class Decoding:
    def __init__(self, tallies: dict[str, Tally]) -> None:
        self._tallies = tallies
        self._decoders: dict[str, Decoder] = {}
        self._latest_ns = 0

    @property
    def due_ns(self) -> int | None:
        dues = [each.due_ns for each in self._decoders.values() if each.due_ns is not None]
        return min(dues, default=None)

    def feed(self, packet: Packet) -> list[Reading]:
        source, channel, received_ns, data = packet
        readings: list[Reading] = []
        for decoder in self._decoders.values():
            if decoder.due_ns is not None and decoder.due_ns <= received_ns:
                decoder.due_ns = None
                self._collect(readings, decoder, received_ns, decoder.flush)
        if channel == TICK:
            self._latest_ns = received_ns
            readings.append(Tick(received_ns))
        elif channel == OPEN:
            options = json.loads(data)
            self._decoders[source] = module_of(options["type"]).decoder(source, options)
            self._tallies.setdefault(source, Tally())
        else:
            decoder = self._decoders[source]
            self._collect(
                readings, decoder, received_ns, decoder.decode, channel, received_ns, data
            )
        return readings

    def finish(self) -> list[Reading]:
        readings: list[Reading] = []
        for decoder in self._decoders.values():
            self._collect(readings, decoder, self._latest_ns, decoder.flush)
        return readings

    def _collect(
        self,
        readings: list[Reading],
        decoder: Decoder,
        now_ns: int,
        step: Callable[..., Iterable[Reading]],
        *packet: Any,
    ) -> None:
        tally = self._tallies[decoder.name]
        try:
            for reading in step(*packet):
                if reading.received_ns < self._latest_ns:  # It was held back.
                    reading = replace(reading, received_ns=self._latest_ns)
                self._latest_ns = reading.received_ns
                tally.add(reading)
                readings.append(reading)
        except ImportError:
            raise
        except Exception as error:  # The libraries raise all kinds on bad bytes.
            decoder.undecodable += 1
            decoder.problem = str(error)[:300] or type(error).__name__
        if decoder.undecodable or decoder.problem:
            tally.undecodable += decoder.undecodable
            if decoder.problem:
                tally.problem, tally.problem_ns = decoder.problem, now_ns
            decoder.undecodable, decoder.problem = 0, None


def decode_all(packets: Iterable[Packet], tallies: dict[str, Tally]) -> Iterator[Reading]:
    decoding = Decoding(tallies)
    for packet in packets:
        if readings := decoding.feed(packet):
            yield from readings
    yield from decoding.finish()


def file_packets(name: str, settings: Stream) -> Iterator[Packet]:
    """A file's packets, on a time that never goes back."""
    latest = shift = 0
    yield Packet(name, OPEN, 0, opening(settings))
    for channel, logged_ns, data in module_of(settings.type).read(settings):
        if logged_ns >= latest:
            shift = 0
        elif logged_ns + shift < latest - S:  # The logger's clock was set back.
            shift = latest - logged_ns
        if logged_ns + shift > latest:
            latest = logged_ns + shift
        yield Packet(name, channel, latest, data)
