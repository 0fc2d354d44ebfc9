"""Payloads for the `mqtt-stream` source. With no stamp, a message is timed by its arrival."""

import json
from typing import Any

import numpy as np

from edge_runtime.arrays import Array
from edge_runtime.readings import UTC
from edge_runtime.sources.mqtt_stream import topic

__all__ = ["frame_payload", "pose_payload", "scan_payload", "topic"]


def _line(stamp_ns: int | None, clock: str, **rest: Any) -> bytes:
    fields = {"stamp_ns": stamp_ns, "clock": clock, **rest}
    given = {key: np.asarray(value).tolist() for key, value in fields.items() if value is not None}
    return json.dumps(given).encode() + b"\n"


def scan_payload(
    stamp_ns: int | None, xyz: Array, after_s: Array | None = None, clock: str = UTC
) -> bytes:
    rows = xyz if after_s is None else np.column_stack([xyz, after_s])
    line = _line(stamp_ns, clock, points=len(rows), fields="xyzt"[: rows.shape[1]])
    return line + rows.astype("<f4").tobytes()


def frame_payload(stamp_ns: int | None, picture: bytes, clock: str = UTC) -> bytes:
    """`picture` is a JPEG or PNG file."""
    return _line(stamp_ns, clock) + picture


def pose_payload(stamp_ns: int | None, clock: str = UTC, **pose: Any) -> bytes:
    """`pose` holds lon, lat, alt_m and error_m, or turn or heading_deg, or both."""
    return _line(stamp_ns, clock, **pose)
