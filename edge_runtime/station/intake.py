"""What a station accepts from a broker. Anything else raises `ValueError`."""

import json
import math
import re
import threading
from collections import deque
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter

from edge_runtime.delivery.link import UNACKNOWLEDGED, Incoming
from edge_runtime.messages import NAME_PATTERN, Outline, Result, Status, Track

MAX_MESSAGE_BYTES = 1 << 20
MAX_STATUS_BYTES = 64 << 10
MAX_DEVICES = 500
_WAITING_BYTES = 32 << 20
_WAITING = 2 * UNACKNOWLEDGED
_BATCH = 1000
_MAX_NAME = 1000
_ID = re.compile(rf".*/({NAME_PATTERN})/([1-9][0-9]{{0,14}})", re.DOTALL)
_Degrees = Annotated[float, Field(ge=-360, le=360)]
_Position = tuple[_Degrees, _Degrees] | tuple[_Degrees, _Degrees, _Degrees]
_Rings = Annotated[list[Annotated[list[_Position], Field(min_length=3)]], Field(min_length=1)]


class _Point(BaseModel):
    type: Literal["Point"]
    coordinates: _Position


class _Polygon(BaseModel):
    type: Literal["Polygon"]
    coordinates: _Rings


class _MultiPolygon(BaseModel):
    type: Literal["MultiPolygon"]
    coordinates: list[_Rings] = Field(min_length=1)


_GEOMETRY = TypeAdapter[BaseModel](
    Annotated[_Point | _Polygon | _MultiPolygon, Field(discriminator="type")]
)


class Received(NamedTuple):
    device: str
    series: str
    number: int  # 0 if the id is not a device's usual one
    result: Result
    payload: str


def _check_place(lon: float | None, lat: float | None) -> None:
    if not (abs(lon or 0) <= 360 and abs(lat or 0) <= 90):
        raise ValueError("its place is not on Earth")


def received(device: str, result: Result) -> Received:
    numbers = [result.coverage, *result.quality.values()]
    for value in result.values.values():
        numbers += (value.value, value.low, value.high, value.raw)
    if not all(map(math.isfinite, filter(None, numbers))) or not 0 < result.revision < 1 << 53:
        raise ValueError("a number is out of range")
    names = (result.plot_id, result.survey, result.model, *result.values, *result.quality)
    if max(map(len, names)) > _MAX_NAME:
        raise ValueError(f"a name is longer than {_MAX_NAME} characters")
    _check_place(result.lon, result.lat)
    match = _ID.fullmatch(result.id)
    series, number = (match[1], int(match[2])) if match else (result.id, 0)
    return Received(device, series, number, result, result.payload().decode())


def geometries(outlines: tuple[Outline, ...]) -> list[tuple[str, str]]:
    """Each plot's id and GeoJSON."""
    return [(x.plot_id, _GEOMETRY.validate_python(x.geometry).model_dump_json()) for x in outlines]


def read_status(payload: bytes) -> Status:
    if len(payload) > MAX_STATUS_BYTES:
        raise ValueError(f"the limit for a status is {MAX_STATUS_BYTES >> 10} KiB")
    # Twice, because a NaN is written as null, and what is kept must open again.
    return Status.model_validate_json(Status.model_validate_json(payload).payload())


def read_track(payload: bytes) -> Track:
    track = Track.model_validate_json(payload)
    _check_place(track.lon, track.lat)
    json.dumps([track.alt_m, track.heading_deg, track.error_m], allow_nan=False)
    return track


class Inbox:
    """A bounded queue. What it drops, the station asks the device for later."""

    def __init__(self) -> None:
        self.dropped = 0
        self._messages: deque[Incoming] = deque()
        self._bytes, self._arrived = 0, threading.Condition()

    def offer(self, message: Incoming) -> None:
        size = len(message.topic) + len(message.payload)
        with self._arrived:
            full = self._bytes + size > _WAITING_BYTES or len(self._messages) >= _WAITING
            if not (full or message.too_large or len(message.payload) > MAX_MESSAGE_BYTES):
                self._messages.append(message)
                self._bytes += size
                self._arrived.notify()
                return
        self.dropped += 1
        message.acknowledge()

    def take(self, timeout_s: float) -> list[Incoming]:
        with self._arrived:
            if not self._messages:
                self._arrived.wait(timeout_s)
            batch, size = list[Incoming](), 0
            while self._messages and len(batch) < _BATCH and size < MAX_MESSAGE_BYTES:
                batch.append(self._messages.popleft())
                size += len(batch[-1].topic) + len(batch[-1].payload)
            self._bytes -= size
        return batch
