"""MAVLink messages out of a stream or a tlog, by pymavlink's definitions.

pymavlink's own parser builds every message, and after damage skips up to 280 bytes.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pymavlink.dialects.v20 import common as dialect

from edge_runtime.sources.packets import DATA, Raw, opened

SYSTEM_TIME, GPS, ATTITUDE, QUATERNION, POSITION, TIMESYNC, GPS2 = 2, 24, 30, 31, 33, 111, 124
_USED = {SYSTEM_TIME, GPS, ATTITUDE, QUATERNION, POSITION, TIMESYNC, GPS2}
_V1, _V2 = 0xFE, 0xFD
_MARKER = re.compile(b"[\xfd\xfe]")
_SHORTEST = 9


class Message(NamedTuple):
    kind: int
    system: int
    component: int
    fields: dict[str, Any]


def _layout(data: bytes, at: int) -> tuple[int, int, int]:
    """A message's kind, where its payload starts, and where it ends."""
    if data[at] == _V1:
        return data[at + 5], at + 6, at + data[at + 1] + 8
    signature = 13 * (data[at + 2] & 1)
    return data[at + 7] | data[at + 8] << 8, at + 10, at + data[at + 1] + 12 + signature


def _is_sound(data: bytes, at: int, kind: int, start: int) -> bool:
    stop = start + data[at + 1]
    checksum = dialect.x25crc(data[at + 1 : stop] + bytes([dialect.mavlink_map[kind].crc_extra]))
    return bool(checksum.crc == data[stop] | data[stop + 1] << 8)


class Parser:
    def __init__(self) -> None:
        self.damaged = 0
        self._rest = b""

    def messages(self, more: bytes) -> list[Message]:
        """Those that are used, and heartbeats."""
        data, at, found = self._rest + more, 0, []
        while marker := _MARKER.search(data, at):
            at = marker.start()
            if at + _SHORTEST > len(data):
                break
            kind, start, end = _layout(data, at)
            form = dialect.mavlink_map.get(kind)
            if form and data[at + 1] > form.unpacker.size and kind not in _USED:
                form = None  # It is of a newer dialect, or no message at all.
            if not form:
                at += 1  # With no checksum to go by, its length cannot be trusted.
            elif end > len(data):
                break
            elif not _is_sound(data, at, kind, start):
                self.damaged += kind in _USED
                at += 1
            else:
                if kind in _USED or kind == dialect.MAVLINK_MSG_ID_HEARTBEAT:
                    # MAVLink 2 leaves out trailing zeros.
                    payload = data[start : start + data[at + 1]].ljust(form.unpacker.size, b"\0")
                    values = zip(form.ordered_fieldnames, form.unpacker.unpack_from(payload))  # noqa: B905
                    sender = at + (3 if data[at] == _V1 else 5)
                    found.append(Message(kind, data[sender], data[sender + 1], dict(values)))
                at = end
        self._rest = data[at:] if marker else b""
        return found


def logged(path: Path) -> Iterator[Raw]:
    """A tlog holds each message after its time of arrival, as 8 bytes of microseconds."""
    with opened(path) as file:
        data, at = b"", 8
        while more := file.read(1 << 20):
            data, at = data[at - 8 :] + more, 8
            while at + _SHORTEST <= len(data):
                if data[at] not in (_V1, _V2) or data[at - 8] or data[at - 7] > 15:
                    at += 1  # Find the next after damage.
                    continue
                kind, start, end = _layout(data, at)
                if end > len(data):
                    break
                if kind in _USED:
                    if not _is_sound(data, at, kind, start):
                        at += 1  # Its time may be rubbish too.
                        continue
                    yield DATA, int.from_bytes(data[at - 8 : at], "big") * 1000, data[at:end]
                at = end + 8
