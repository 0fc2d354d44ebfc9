"""Velodyne's packets, decoded by velodyne-decoder."""

import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from velodyne_decoder import Config, PacketVector, ScanDecoder, VelodynePacket
from velodyne_decoder.velodyne_decoder_pylib import TimePair

from edge_runtime.readings import Scan
from edge_runtime.sources import udp
from edge_runtime.sources.inlet import Listener
from edge_runtime.sources.packets import MS, Decoder, OwnClock, Raw, S
from edge_runtime.sources.settings import VelodyneSource

PACKET_BYTES = 1206
_POSITION_BYTES = 512
_HOUR_US = 3600_000_000
_SCAN_NS = 99 * MS  # from first packet to last: a turn at 600 rpm
_PATIENCE_NS = 20 * MS
_TAIL = struct.Struct("<1200xIxB")
# HDL-32E, VLP-16, Puck Hi-Res, VLP-32C and Alpha Prime. An HDL-64E needs its own calibration.
_MODELS = {0x21, 0x22, 0x24, 0x28, 0xA1}


def to_scan_arrays(points: Any) -> tuple[Any, Any]:
    xyz = np.empty((len(points), 3), np.float32)
    for axis in range(3):  # Three times as fast as one copy of short rows.
        xyz[:, axis] = points[:, axis]
    return xyz, points[:, 4].copy()


class VelodyneDecoder(Decoder):
    """The sensor counts microseconds past the hour, and that is UTC's hour only with GPS."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__(name, options)
        self._clock = OwnClock(name, _PATIENCE_NS, _HOUR_US * 1000)
        self._packets: list[Any] = []
        self._library: Any = None
        self._model = self._first_ns = self._received_ns = 0
        self._clock_name = ""

    def decode(self, channel: str, received_ns: int, data: bytes) -> list[Scan]:
        if len(data) != PACKET_BYTES or data[0] != 0xFF:
            if len(data) == _POSITION_BYTES:
                return []
            raise ValueError(f"a packet of {len(data)} bytes is not a Velodyne's")
        past_hour_us, model = _TAIL.unpack(data)
        if model not in _MODELS or past_hour_us > _HOUR_US + 1_000_000:
            raise ValueError(f"a packet is from no Velodyne that is supported (model {model:#x})")
        stamp_ns = self._clock.read(past_hour_us * 1000, received_ns)
        same = self._clock.name == self._clock_name and model == self._model
        scans = [] if same and stamp_ns - self._first_ns < 2 * _SCAN_NS else self.flush()
        if model != self._model:
            self._library = ScanDecoder(Config(timestamp_first_packet=True, max_range=300))
        if not self._packets:
            self._first_ns, self._clock_name, self._model = stamp_ns, self._clock.name, model
        after_s = (stamp_ns - self._first_ns) / S
        self._packets.append(VelodynePacket(TimePair(after_s, after_s), data))
        self._received_ns, self.due_ns = received_ns, received_ns + _PATIENCE_NS
        # The count bounds a sensor whose clock stands still.
        if stamp_ns - self._first_ns >= _SCAN_NS or len(self._packets) >= 2000:
            scans += self.flush()
        return scans

    def flush(self) -> list[Scan]:
        packets, self._packets, self.due_ns = self._packets, [], None
        if not packets:
            return []
        _, points = self._library.decode(PacketVector(packets))
        arrays = to_scan_arrays(points)
        return [Scan(self.name, self._clock_name, self._first_ns, self._received_ns, *arrays)]


decoder = VelodyneDecoder


def listener(settings: VelodyneSource) -> Listener:
    return partial(udp.receive, settings, 2368, PACKET_BYTES)


def read(settings: VelodyneSource) -> Iterator[Raw]:
    return udp.captured(settings, PACKET_BYTES)
