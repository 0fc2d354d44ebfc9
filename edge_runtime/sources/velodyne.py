"""Velodyne's packets, decoded by velodyne-decoder."""

import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from velodyne_decoder import Config, PacketVector, ScanDecoder, VelodynePacket
from velodyne_decoder.velodyne_decoder_pylib import TimePair

from edge_runtime.arrays import F32
from edge_runtime.readings import Scan
from edge_runtime.sources import udp
from edge_runtime.sources.inlet import Listener
from edge_runtime.sources.packets import MS, PATIENCE_NS, Decoder, OwnClock, Raw
from edge_runtime.sources.settings import VelodyneSource

PACKET_BYTES = 1206
_POSITION_BYTES = 512
_HOUR_US = 3600_000_000
_SCAN_NS = 99 * MS  # from first packet to last: a turn at 600 rpm
_TAIL = struct.Struct("<1200xIxB")
# HDL-32E, VLP-16, Puck Hi-Res, VLP-32C and Alpha Prime. An HDL-64E needs its own calibration.
_MODELS = {0x21, 0x22, 0x24, 0x28, 0xA1}


def _past_hour_us(packet: bytes) -> int:
    if len(packet) != PACKET_BYTES or packet[0] != 0xFF:
        raise ValueError(f"a packet of {len(packet)} bytes is not a Velodyne's")
    past_hour_us, model = _TAIL.unpack(packet)
    if model not in _MODELS:
        raise ValueError(f"a packet is from no Velodyne that is supported (model {model:#x})")
    return int(past_hour_us)


class Unpacker:
    def __init__(self) -> None:
        self._library: Any = None
        self._factory = b""

    def points(self, packets: list[bytes]) -> tuple[F32, F32]:
        """`xyz`, and `after_s` from the first packet's first firing."""
        if packets[0][-2:] != self._factory:  # It settles on a model and mode at first sight.
            self._library = ScanDecoder(Config(timestamp_first_packet=True, max_range=300))
            self._factory = packets[0][-2:]
        first_us, timed = _past_hour_us(packets[0]) - _HOUR_US // 2, PacketVector()
        for packet in packets:
            after_s = ((_past_hour_us(packet) - first_us) % _HOUR_US - _HOUR_US // 2) / 1e6
            timed.append(VelodynePacket(TimePair(after_s, after_s), packet))
        _, points = self._library.decode(timed)
        return np.stack(tuple(points.T[:3]), axis=1), points[:, 4].copy()


class VelodyneDecoder(Decoder):
    """The sensor counts microseconds past the hour, and that is UTC's hour only with GPS."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__(name, options)
        self._clock, self._unpacker = OwnClock(name, PATIENCE_NS, _HOUR_US * 1000), Unpacker()
        self._packets: list[bytes] = []
        self._clock_name, self._first_ns, self._received_ns = "", 0, 0

    def decode(self, channel: str, received_ns: int, data: bytes) -> list[Scan]:
        if len(data) == _POSITION_BYTES:
            return []
        stamp_ns = self._clock.read(_past_hour_us(data) * 1000, received_ns)
        same = self._clock.name == self._clock_name and stamp_ns - self._first_ns < 2 * _SCAN_NS
        scans = [] if same else self.flush()
        if not self._packets:
            self._clock_name, self._first_ns = self._clock.name, stamp_ns
        self._packets.append(data)
        self._received_ns, self.due_ns = received_ns, received_ns + PATIENCE_NS
        # The count bounds a sensor whose clock stands still.
        if stamp_ns - self._first_ns >= _SCAN_NS or len(self._packets) >= 2000:
            scans += self.flush()
        return scans

    def flush(self) -> list[Scan]:
        packets, self._packets, self.due_ns = self._packets, [], None
        at = self.name, self._clock_name, self._first_ns, self._received_ns
        return [Scan(*at, *self._unpacker.points(packets))] if packets else []


decoder = VelodyneDecoder


def listener(settings: VelodyneSource) -> Listener:
    return partial(udp.receive, settings, 2368, PACKET_BYTES)


def read(settings: VelodyneSource) -> Iterator[Raw]:
    return udp.captured(settings, PACKET_BYTES)
