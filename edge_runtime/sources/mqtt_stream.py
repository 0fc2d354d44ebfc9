"""Scans, frames and poses over MQTT: one line of JSON, and then any bytes."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import Field, ValidationError

from edge_runtime.delivery.link import Incoming, Link, Subscription
from edge_runtime.messages import Topics
from edge_runtime.readings import ARRIVAL, UTC, Attitude, Fix, Frame, Reading, Scan
from edge_runtime.schema import Strict, first_problem
from edge_runtime.sources import conventions as usual
from edge_runtime.sources.inlet import POLL_S, Inlet, Listener
from edge_runtime.sources.packets import EPOCH_LIKE_NS, LATE_NS, MAX_PACKET_BYTES, Decoder, OwnClock
from edge_runtime.sources.points import MAX_SCAN_S, returns
from edge_runtime.sources.settings import MqttStreamSource

_HEADER_BYTES = 4096
_MAX_CLOCKS = 16
_KINDS = ("scan", "frame", "pose")


class Header(Strict):
    version: Literal[1] = 1
    stamp_ns: int | None = Field(default=None, ge=0, lt=2**63)
    clock: str = Field(default=UTC, min_length=1, max_length=60)


class ScanHeader(Header):
    points: int = Field(ge=0)
    fields: Literal["xyz", "xyzt"] = "xyz"


class Pose(Header):
    lon: float | None = None
    lat: float | None = None
    alt_m: float | None = None
    error_m: float = Field(default=usual.UNKNOWN_M, gt=0)
    turn: tuple[float, float, float, float] | None = None
    heading_deg: float | None = None


Kind = TypeVar("Kind", bound=Header)


def topic(device: str, kind: str, sensor: str | None = None) -> str:
    return Topics(device).under("in", kind, *([sensor] if sensor else []))


class MqttDecoder(Decoder):
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__(name, options)
        self._clocks: dict[str, OwnClock] = {}

    def _stamped(
        self, kind: type[Kind], text: bytes, received_ns: int
    ) -> tuple[Kind, tuple[str, str, int, int]]:
        if len(text) > _HEADER_BYTES:
            raise ValueError(f"a message must start with at most {_HEADER_BYTES} bytes of JSON")
        try:
            header = kind.model_validate_json(text)
        except ValidationError as error:
            raise ValueError(f"in a message's JSON, {first_problem(error)[1]}") from None
        clock, stamp_ns = header.clock, header.stamp_ns
        if stamp_ns is None:
            clock, stamp_ns = ARRIVAL, received_ns
        elif clock != UTC:
            if clock not in self._clocks and len(self._clocks) == _MAX_CLOCKS:
                del self._clocks[next(iter(self._clocks))]
            own = self._clocks.setdefault(clock, OwnClock(f"{self.name}/{clock}", LATE_NS))
            stamp_ns, clock = own.read(stamp_ns, received_ns), own.name
        elif stamp_ns < EPOCH_LIKE_NS:
            raise ValueError("stamp_ns is not nanoseconds since 1970; name any other clock")
        return header, (self.name, clock, stamp_ns, received_ns)

    def decode(self, channel: str, received_ns: int, data: bytes) -> Iterator[Reading]:
        if channel == "pose":
            yield from _pose(*self._stamped(Pose, data, received_ns))
            return
        text, _, body = data.partition(b"\n")
        if channel == "scan":
            yield _scan(*self._stamped(ScanHeader, text, received_ns), body)
        else:
            from edge_runtime.sources.pictures import open_picture, pixels_of

            _, at = self._stamped(Header, text, received_ns)
            yield Frame(*at, open_picture(body).size, pixels_of(body))


def _scan(header: ScanHeader, at: tuple[str, str, int, int], body: bytes) -> Scan:
    width = len(header.fields)
    if len(body) != header.points * width * 4:
        raise ValueError(f"{len(body)} bytes are not {header.points} points of {width} float32")
    x, y, z, *times = np.frombuffer(body, "<f4").reshape(-1, width).T
    xyz, after_s = returns(x, y, z, times[0] if times else None)
    if after_s is None:
        after_s = np.zeros(len(xyz), np.float32)
    elif not np.abs(after_s).max(initial=0) <= MAX_SCAN_S:
        raise ValueError(f"a point's t must be within {MAX_SCAN_S:g} s of stamp_ns, in seconds")
    return Scan(*at, xyz, after_s)


def _pose(pose: Pose, at: tuple[str, str, int, int]) -> list[Reading]:
    readings: list[Reading] = []
    if pose.lon is not None and pose.lat is not None and pose.alt_m is not None:
        if not usual.on_earth(pose.lon, pose.lat, pose.alt_m):
            raise ValueError("a pose's lon, lat and alt_m are no place on Earth")
        readings.append(Fix(*at, pose.lon, pose.lat, pose.alt_m, pose.error_m))
    elif (pose.lon, pose.lat, pose.alt_m) != (None, None, None):
        raise ValueError("a pose needs all of lon, lat and alt_m, or none")
    if pose.turn:
        readings.append(Attitude(*at, usual.unit(*pose.turn)))
    elif pose.heading_deg is not None:
        turn = usual.from_angles(0, 0, math.radians(pose.heading_deg))
        readings.append(Attitude(*at, turn, heading_only=True))
    return readings


decoder = MqttDecoder


def _listen(settings: MqttStreamSource, inlet: Inlet) -> None:
    kinds = {topic(inlet.device, kind, settings.sensor): kind for kind in _KINDS}

    def received(message: Incoming) -> None:
        if not message.retained:  # A retained one is of another time.
            inlet.put(kinds[message.topic], message.payload)

    def ready(_: bool) -> None:
        inlet.reconnects += inlet.problem is not None
        inlet.problem = None
        inlet.connected()

    link = Link(
        inlet.mqtt,
        [Subscription(each, qos=0) for each in kinds],
        received,
        max_incoming_bytes=2 * MAX_PACKET_BYTES,
    )
    link.on_ready = ready
    with link:
        while not inlet.stopping.wait(POLL_S):
            if problem := link.problem:
                inlet.problem = f"no link to the broker: {problem}"


def listener(settings: MqttStreamSource) -> Listener:
    return partial(_listen, settings)
