"""Ouster's packets, unpacked by ouster-sdk. Points are first returns, in the sensor frame."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ouster.sdk import core

from edge_runtime.arrays import Array
from edge_runtime.errors import InputError
from edge_runtime.files import read_text
from edge_runtime.readings import Scan
from edge_runtime.sources import udp
from edge_runtime.sources.inlet import Inlet, Listener
from edge_runtime.sources.packets import PATIENCE_NS, Decoder, OwnClock, Raw, S
from edge_runtime.sources.settings import OusterSource

_METADATA = "metadata"
_MISMATCH = "the metadata is not this sensor's, or is from another mode; fetch it again"


class OusterDecoder(Decoder):
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__(name, options)
        self._clock = OwnClock(name, PATIENCE_NS)
        self._columns: list[tuple[Array, Array, Array]] = []  # numbers, times and ranges
        self._frame, self._frame_ns, self._wrong_mode = -2, 0, False
        self._at, self._received_ns = ("", 0), 0

    def _describe(self, metadata: bytes) -> None:
        self._info = info = core.SensorInfo(metadata.decode())
        self._format, table = core.PacketFormat(info), core.XYZLutFloat(info, False)
        self._direction, self._offset = (
            np.ascontiguousarray(np.reshape(part, (info.h, info.w, 3)).T)  # axis, column, beam
            for part in (table.direction, table.offset)
        )
        self._column_ns = S / info.format.fps / info.w

    def _check(self, packet: Array, frame: int, numbers: Array, times_ns: Array) -> None:
        """Another mode has packets of the same size, whose points would be at wrong angles."""
        frame_ns = int(times_ns[0]) - round(int(numbers[0]) * self._column_ns)
        if frame == self._frame + 1:
            self._wrong_mode = 0.4 < (frame_ns - self._frame_ns) * self._info.format.fps / S < 0.6
        self._frame, self._frame_ns = frame, frame_ns
        due_ns = (int(numbers[-1]) - int(numbers[0])) * self._column_ns
        wrong_rate = abs(int(times_ns[-1] - times_ns[0]) - due_ns) > 0.4 * due_ns
        serial = self._format.prod_sn(packet)
        wrong_sensor = serial and self._info.sn and serial != self._info.sn
        if self._wrong_mode or wrong_rate or wrong_sensor or numbers.max() >= self._info.w:
            self._columns.clear()
            raise ValueError(_MISMATCH)

    def decode(self, channel: str, received_ns: int, data: bytes) -> Iterator[Scan]:
        if channel == _METADATA:
            self._describe(data)
            return
        form, packet = self._format, np.frombuffer(data, np.uint8)
        if len(data) != form.lidar_packet_size:
            if len(data) == form.imu_packet_size:
                return
            raise ValueError(f"a packet has {len(data)} bytes, so {_MISMATCH}")
        valid = form.packet_header(core.ColHeader.STATUS, packet) & 1 == 1
        if not valid.any():
            return
        numbers = form.packet_header(core.ColHeader.MEASUREMENT_ID, packet)[valid]
        times_ns = form.packet_header(core.ColHeader.TIMESTAMP, packet)[valid].astype(np.int64)
        frame, before = form.frame_id(packet), self._frame
        self._check(packet, frame, numbers, times_ns)
        at = self._clock.place(max(int(times_ns[0]), 1), received_ns)
        same = frame == before and at[0] == self._at[0] and abs(at[1] - self._at[1]) < S // 4
        if not same or len(self._columns) >= self._info.w:
            yield from self.flush()
        if not self._columns:
            self._at = at
        self._columns.append((numbers, times_ns, form.packet_field("RANGE", packet).T[valid]))
        self._received_ns, self.due_ns = received_ns, received_ns + PATIENCE_NS
        if self._info.format.column_window[1] in numbers:
            yield from self.flush()

    def flush(self) -> Iterator[Scan]:
        columns, self._columns, self.due_ns = self._columns, [], None
        if not columns:
            return
        numbers, times_ns, ranges = map(np.concatenate, zip(*columns, strict=True))
        hit = ranges > 0
        lengths = ranges.astype(np.float32)
        axes = [
            (direction[numbers] * lengths + offset[numbers])[hit]
            for direction, offset in zip(self._direction, self._offset, strict=True)
        ]
        after_s = ((times_ns - self._at[1]) / S).astype(np.float32).repeat(hit.sum(axis=1))
        yield Scan(self.name, *self._at, self._received_ns, np.stack(axes, axis=1), after_s)


decoder = OusterDecoder


def _metadata(settings: OusterSource) -> tuple[bytes, int]:
    """The file's text, and the size of the packets that it describes."""
    path = settings.metadata or (settings.file and settings.file.with_suffix(".json"))
    assert path
    text = read_text(path, 1 << 20)
    try:
        return text.encode(), core.PacketFormat(core.SensorInfo(text)).lidar_packet_size
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path} is not an Ouster's metadata: {str(error)[:200]}") from error


def listener(settings: OusterSource) -> Listener:
    metadata, size = _metadata(settings)

    def listen(inlet: Inlet) -> None:
        inlet.put(_METADATA, metadata, wait=True)
        udp.receive(settings, 7502, size, inlet)

    return listen


def read(settings: OusterSource) -> Iterator[Raw]:
    metadata, size = _metadata(settings)
    yield _METADATA, 0, metadata
    yield from udp.captured(settings, size)
