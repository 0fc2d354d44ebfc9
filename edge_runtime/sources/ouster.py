"""Ouster's packets, unpacked by ouster-sdk. Points are first returns, in the sensor frame."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ouster.sdk import core

from edge_runtime.arrays import F32, Array
from edge_runtime.errors import InputError
from edge_runtime.files import read_text
from edge_runtime.preprocess.simd import kernel
from edge_runtime.readings import Scan
from edge_runtime.sources import udp
from edge_runtime.sources.inlet import Inlet, Listener
from edge_runtime.sources.packets import PATIENCE_NS, Decoder, OwnClock, Raw, S
from edge_runtime.sources.settings import OusterSource

_METADATA = "metadata"
_MISMATCH = "the metadata is not this sensor's, or is from another mode; fetch it again"


@kernel
def _points(
    ranges: Array, numbers: Array, column_s: F32, direction: F32, offset: F32
) -> tuple[F32, F32]:
    """Column by column, and so in the order of time."""
    count, at = int((ranges != 0).sum()), 0
    xyz, after_s = np.empty((count, 3), np.float32), np.empty(count, np.float32)
    for column, number in enumerate(numbers):
        for beam in range(len(ranges)):
            length = np.float32(ranges[beam, column])
            if length > 0:
                for axis in range(3):
                    along = direction[beam, number, axis] * length
                    xyz[at, axis] = along + offset[beam, number, axis]
                after_s[at] = column_s[column]
                at += 1
    return xyz, after_s


class OusterDecoder(Decoder):
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__(name, options)
        self._clock = OwnClock(name, PATIENCE_NS)
        self._packets: list[Array] = []
        self._numbers: list[Array] = []  # of each packet's columns
        self._frame = self._received_ns = 0
        self._last = (-2, 0)  # the last frame, and when it began
        self._wrong_mode = False

    def _describe(self, metadata: bytes) -> None:
        self._info = info = core.SensorInfo(metadata.decode())
        self._format, table = core.PacketFormat(info), core.XYZLutFloat(info, False)
        self._direction, self._offset = (
            np.reshape(part, (info.h, info.w, 3)).copy() for part in (table.direction, table.offset)
        )
        self._size, self._frame_ns = self._format.lidar_packet_size, S / info.format.fps
        self._ending = info.format.column_window[1]
        # It may have to compile, which is better done before any scan waits for it.
        none = np.empty((0, 0), np.uint32), np.empty(0, np.uint16), np.empty(0, np.float32)
        _points(*none, self._direction, self._offset)

    def decode(self, channel: str, received_ns: int, data: bytes) -> Iterator[Scan]:
        if channel == _METADATA:
            self._describe(data)
            return
        if len(data) != self._size:
            if len(data) == self._format.imu_packet_size:
                return
            raise ValueError(f"a packet has {len(data)} bytes, so {_MISMATCH}")
        packet = np.frombuffer(data, np.uint8)
        frame = self._format.frame_id(packet)
        if frame != self._frame or len(self._packets) >= self._info.w:
            yield from self.flush()
        numbers = self._format.packet_header(core.ColHeader.MEASUREMENT_ID, packet)
        self._packets.append(packet)
        self._numbers.append(numbers)
        self._frame, self._received_ns, self.due_ns = frame, received_ns, received_ns + PATIENCE_NS
        if self._ending in numbers.tolist():
            yield from self.flush()

    def _check(self, serial: int, numbers: Array, times_ns: Array) -> None:
        """Another mode has packets of the same size, whose points would be at wrong angles."""
        column_ns, (frame, began_ns) = self._frame_ns / self._info.w, self._last
        self._last = self._frame, int(times_ns[0]) - round(int(numbers[0]) * column_ns)
        if self._frame == frame + 1:
            self._wrong_mode = 0.4 < (self._last[1] - began_ns) / self._frame_ns < 0.6
        due_ns = int(np.ptp(numbers)) * column_ns
        if abs(int(np.ptp(times_ns)) - due_ns) > 0.4 * due_ns:
            raise ValueError(f"the sensor's clock jumped, or {_MISMATCH}")
        wrong_sensor = serial and self._info.sn and serial != self._info.sn
        if self._wrong_mode or wrong_sensor or numbers.max() >= self._info.w:
            raise ValueError(_MISMATCH)

    def flush(self) -> Iterator[Scan]:
        packets, each, self.due_ns = self._packets, self._numbers, None
        if not packets:
            return
        self._packets, self._numbers, form = [], [], self._format
        status, times_ns = (
            np.concatenate([form.packet_header(header, packet) for packet in packets])
            for header in (core.ColHeader.STATUS, core.ColHeader.TIMESTAMP)
        )
        if not (valid := status & 1 == 1).any():
            return
        numbers, times_ns = np.concatenate(each), times_ns.astype(np.int64)
        self._check(form.prod_sn(packets[0]), numbers[valid], times_ns[valid])
        first_ns = max(int(times_ns[valid].min()), 1)
        ranges = np.hstack([form.packet_field("RANGE", packet) for packet in packets]) * valid
        after_s = ((times_ns - first_ns) / S).astype(np.float32)
        arrays = _points(ranges, numbers, after_s, self._direction, self._offset)
        at = self._clock.place(first_ns, self._received_ns)
        yield Scan(self.name, *at, self._received_ns, *arrays)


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
