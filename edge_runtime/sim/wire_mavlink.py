"""An autopilot's MAVLink 2 messages, many at a time, and logs of them.

Each function gives (n, size) bytes, a row for each message. Arguments are arrays or scalars.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edge_runtime.arrays import Array
from edge_runtime.sources.conventions import from_ned

Timed = tuple[Array, Array]  # (n,) `received_ns`, and (n, size) messages


def _messages(kind: int, crc_extra: int, *fields: tuple[str, Any]) -> Array:
    """`fields` are the payload's types and values, in the order of the wire."""
    values = np.broadcast_arrays(*(np.atleast_1d(value) for _, value in fields))
    columns = [
        (np.rint(value) if value.dtype.kind == "f" and code[0] != "f" else value)
        .astype("<" + code)[:, None]
        .view(np.uint8)
        for (code, _), value in zip(fields, values, strict=True)
    ]
    payload = np.hstack(columns)
    head = np.tile(np.array([0xFD, payload.shape[1], 0, 0, 0, 1, 1, kind, 0, 0]), (len(payload), 1))
    head[:, 4] = np.arange(len(payload)) % 256
    body = np.hstack([head.astype(np.uint8), payload])
    crc: Array = np.full(len(body), 0xFFFF, np.uint16)
    for byte in (*body.T[1:], np.uint8(crc_extra)):  # CRC-16/MCRF4XX
        mixed = (crc ^ byte) & 0xFF
        mixed = (mixed ^ (mixed << 4)) & 0xFF
        crc = (crc >> 8) ^ (mixed << 8) ^ (mixed << 3) ^ (mixed >> 4)
    return np.hstack([body, crc.astype("<u2")[:, None].view(np.uint8)])


def _place(lon: Any, lat: Any, alt_m: Any) -> list[tuple[str, Any]]:
    scaled = np.multiply(lat, 1e7), np.multiply(lon, 1e7), np.multiply(alt_m, 1e3)
    return [("i4", value) for value in scaled]


def heartbeat(count: int = 1) -> Array:
    """Of an armed ArduPilot quadcopter."""
    return _messages(0, 50, ("u4", np.zeros(count)), *(("u1", x) for x in (2, 3, 129, 4, 3)))


def system_time(boot_ms: Any, utc_ns: Any) -> Array:
    return _messages(2, 137, ("u8", np.floor_divide(utc_ns, 1000)), ("u4", boot_ms))


def global_position_int(boot_ms: Any, lon: Any, lat: Any, alt_m: Any) -> Array:
    rest = [("i4", 0), ("i2", 0), ("i2", 0), ("i2", 0), ("u2", 65535)]
    return _messages(33, 104, ("u4", boot_ms), *_place(lon, lat, alt_m), *rest)


def gps_raw_int(
    boot_ms: Any, lon: Any, lat: Any, alt_m: Any, error_m: Any, fix_type: Any = 6
) -> Array:
    """`fix_type` 6 is RTK fixed, and 3 a plain fix. An error of 0 is unknown."""
    error_mm = np.multiply(error_m, 1e3)
    return _messages(
        24,
        24,
        ("u8", np.asarray(boot_ms, np.float64) * 1000),
        *_place(lon, lat, alt_m),
        *(("u2", x) for x in (80, 120, 65535, 65535)),
        *[("u1", fix_type), ("u1", 18), ("i4", 0), ("u4", error_mm), ("u4", 2 * error_mm)],
    )


def attitude_quaternion(boot_ms: Any, turn: Any) -> Array:
    """`turn` is (n, 4), as in `Attitude`: w first, from forward-left-up to east-north-up."""
    parts: Any = np.atleast_2d(turn).T
    rates = [("f4", 0.0)] * 3
    return _messages(31, 246, ("u4", boot_ms), *(("f4", x) for x in from_ned(parts)), *rates)


def in_order(streams: Iterable[Timed]) -> Iterator[tuple[int, bytes]]:
    """By time of arrival. Among equals, the earlier stream is first."""
    rows = [
        (int(time_ns), message.tobytes())
        for times, messages in streams
        for time_ns, message in zip(times, messages, strict=True)
    ]
    return iter(sorted(rows, key=lambda row: row[0]))


def write_tlog(path: Path, streams: Iterable[Timed], append: bool = False) -> None:
    with path.open("ab" if append else "wb") as file:
        for time_ns, message in in_order(streams):
            file.write((time_ns // 1000).to_bytes(8, "big") + message)
