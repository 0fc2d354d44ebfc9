"""A VLP-16's packets, and captures of them."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_runtime.arrays import F32, Array

PACKET_NS = 1_327_104  # 24 firings of 16 lasers
BEAMS = 384  # in a packet
_LASER = np.arange(BEAMS) % 16
_AFTER_S = np.arange(BEAMS) // 16 * 55.296e-6 + _LASER * 2.304e-6
_ELEVATION = np.radians(np.where(_LASER % 2, _LASER, _LASER - 15))
# Each beam starts this far above the sensor's origin.
ORIGIN_Z_M = (-0.04191 * np.tan(_ELEVATION)).astype(np.float32)
# Azimuths are in hundredths of a degree, clockwise. These steps make 600 rpm.
_PACKET_STEP, _BLOCK_STEP = 478, 40
_SWEPT = np.floor(_AFTER_S / 110.592e-6 * _BLOCK_STEP + 0.501).astype(np.int32)
_ANGLES = np.radians(np.arange(36000 + _PACKET_STEP) / 100)
_COS, _SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
_RETURN = np.dtype([("range", "<u2"), ("intensity", "u1")])
_BLOCK = np.dtype([("flag", "<u2"), ("azimuth", "<u2"), ("returns", _RETURN, 32)])
_PACKET = np.dtype([("blocks", _BLOCK, 12), ("past_hour_us", "<u4"), ("factory", "<u2")])


class Beams(NamedTuple):
    """A return at range r is at `r * direction + (0, 0, ORIGIN_Z_M)` in the sensor's frame."""

    packet_ns: Array  # (n,): each packet's first firing, after that of packet 0
    after_s: F32  # (384,): each beam's firing, after its packet's first
    direction: F32  # (n, 384, 3): x forward, y left, z along the axis of spin


def _packet_us(numbers: Array) -> Array:
    return numbers.astype(np.int64) * PACKET_NS // 1000


def _azimuth(numbers: Array) -> Array:
    return numbers.astype(np.int64) * _PACKET_STEP % 36000


def vlp16_beams(numbers: Array) -> Beams:
    """Of the packets with these numbers, counted from when the sensor started."""
    azimuth = _azimuth(numbers)[:, None] + _SWEPT
    level = np.cos(_ELEVATION).astype(np.float32)
    direction = np.empty((*azimuth.shape, 3), np.float32)
    direction[..., 0], direction[..., 1] = _COS[azimuth] * level, _SIN[azimuth] * -level
    direction[..., 2] = np.sin(_ELEVATION)
    return Beams(_packet_us(numbers) * 1000, _AFTER_S.astype(np.float32), direction)


def vlp16_packets(numbers: Array, range_m: Array, clock_us: int = 0) -> Array:
    """(n, 1206) bytes from (n, 384) ranges. A range of 0, NaN or over 130 m is no return.

    The sensor's clock reads `clock_us` at packet 0.
    """
    packets = np.zeros(len(numbers), _PACKET)
    blocks = packets["blocks"]
    blocks["flag"] = 0xEEFF
    blocks["azimuth"] = (_azimuth(numbers)[:, None] + np.arange(12) * _BLOCK_STEP) % 36000
    steps = np.where((range_m > 0) & (range_m <= 130), range_m * 500 + 0.5, 0)
    blocks["returns"]["range"] = steps.reshape(-1, 12, 32)
    blocks["returns"]["intensity"] = 40
    packets["past_hour_us"] = (_packet_us(numbers) + clock_us) % 3600_000_000
    packets["factory"] = 0x2237  # a VLP-16, giving its strongest return
    return packets.view(np.uint8).reshape(-1, _PACKET.itemsize)


class PcapWriter:
    """A context manager that writes datagrams as a capture on loopback would hold them."""

    def __init__(self, path: Path, port: int = 2368) -> None:
        self._file, self._port = path.open("wb"), port
        self._file.write(struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 65535, 1))

    def __enter__(self) -> "PcapWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def write(self, received_ns: Array, packets: Array) -> None:
        """`packets` is (n, size) bytes, and `received_ns` is (n,) integers since 1970."""
        size, host = packets.shape[1], bytes([127, 0, 0, 1])
        ip = struct.pack(">BBHHHBBH4s4s", 0x45, 0, size + 28, 0, 0x4000, 64, 17, 0, host, host)
        total = sum(struct.unpack(">10H", ip))
        ip = ip[:10] + struct.pack(">H", ~(total + (total >> 16)) & 0xFFFF) + ip[12:]
        udp = struct.pack(">4H", self._port, self._port, size + 8, 0)
        head = struct.pack("<II", size + 42, size + 42) + bytes(12) + b"\x08\x00" + ip + udp
        times = np.stack(np.divmod(received_ns, 1_000_000_000), axis=1).astype("<u4")
        heads = np.broadcast_to(np.frombuffer(head, np.uint8), (len(packets), len(head)))
        self._file.write(np.hstack([times.view(np.uint8), heads, packets]).data)
