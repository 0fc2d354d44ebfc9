"""The UDP datagrams in a pcap or pcapng capture."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from edge_runtime.errors import InputError
from edge_runtime.sources.packets import S, opened

# By its first four bytes: a capture's byte order, and the nanoseconds in its unit of time.
CLASSIC = {
    b"\xd4\xc3\xb2\xa1": ("<", 1000),
    b"\xa1\xb2\xc3\xd4": (">", 1000),
    b"\x4d\x3c\xb2\xa1": ("<", 1),
    b"\xa1\xb2\x3c\x4d": (">", 1),
}
NEXT_GENERATION = b"\x0a\x0d\x0d\x0a"
# Where IP starts: loopback, Ethernet, raw, and Linux's two kinds for `tcpdump -i any`.
_IP_AT = {0: 4, 1: 14, 101: 0, 113: 16, 228: 0, 276: 20}
_IP = struct.Struct(">BxHHHxB2x4s")
_UDP = struct.Struct(">2xHH")
_MAX_FRAME_BYTES = 1 << 18
_MAX_UNFINISHED = 64
Datagram = tuple[int, bytes, int, bytes]  # arrival time, sender's address, port and payload


def _classic(file: BinaryIO, order: str, unit_ns: int) -> Iterator[tuple[int, bytes]]:
    """dpkt takes several times as long over these, and rounds their times."""
    unpack = struct.Struct(order + "III4x").unpack
    while len(header := file.read(16)) == 16:
        seconds, fraction, size = unpack(header)
        if size > _MAX_FRAME_BYTES:
            raise InputError(f"{file.name} is damaged at byte {file.tell() - 16}.")
        yield seconds * S + fraction * unit_ns, file.read(size)


def _frames(file: BinaryIO) -> tuple[int, Iterator[tuple[int, bytes]]]:
    head = file.read(24)
    if len(head) == 24 and head[:4] in CLASSIC:
        order, unit_ns = CLASSIC[head[:4]]
        return struct.unpack(order + "20xI", head)[0] & 0xFFFF, _classic(file, order, unit_ns)
    if head[:4] != NEXT_GENERATION:
        raise InputError(f"{file.name} is not a pcap or pcapng capture.")
    import dpkt

    def frames() -> Iterator[tuple[int, bytes]]:
        try:
            for time_s, frame in reader:
                yield round(float(time_s) * 1e6) * 1000, frame
        except dpkt.NeedData:  # The capture was cut short.
            return

    file.seek(0)
    try:
        reader = dpkt.pcapng.Reader(file)
    except (ValueError, dpkt.Error) as error:
        raise InputError(f"{file.name} is damaged: {error}.") from error
    return reader.datalink(), frames()


class _Fragments:
    """Joins datagrams that were larger than a frame, as Ouster's are."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[bytes, int], tuple[int, dict[int, tuple[bytes, bool]]]] = {}

    def add(self, key: tuple[bytes, int], time_ns: int, flags: int, data: bytes) -> bytes:
        if key not in self._unfinished or time_ns - self._unfinished[key][0] > S:
            self._unfinished[key] = time_ns, {}  # Numbers come round again within a minute.
        parts = self._unfinished[key][1]
        parts[(flags & 0x1FFF) * 8] = data, bool(flags & 0x2000)
        whole, more = b"", True
        while more and len(whole) in parts and parts[len(whole)][0]:
            part, more = parts[len(whole)]
            whole += part
        if not more:
            del self._unfinished[key]
        elif len(self._unfinished) > _MAX_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return b"" if more else whole


def datagrams(path: Path) -> Iterator[Datagram]:
    with opened(path) as file:
        link, frames = _frames(file)
        if link not in _IP_AT:
            raise InputError(f"{path} has link type {link}. Capture on an Ethernet interface.")
        fragments, start = _Fragments(), _IP_AT[link]
        for time_ns, frame in frames:
            at = start + 4 if link == 1 and frame[12:14] == b"\x81\x00" else start  # a VLAN's tag
            if len(frame) < at + 20:
                continue
            first, total, number, flags, protocol, sender = _IP.unpack_from(frame, at)
            if first >> 4 != 4 or protocol != 17:
                continue
            udp = at + (first & 15) * 4
            if flags & 0x3FFF:
                part = frame[udp : at + total]
                frame, udp = fragments.add((sender, number), time_ns, flags, part), 0
            if len(frame) >= udp + 8:
                port, size = _UDP.unpack_from(frame, udp)
                yield time_ns, sender, port, frame[udp + 8 : udp + size]
