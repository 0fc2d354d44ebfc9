"""Points out of a PointCloud2, or any other packed array."""

from typing import Any

import numpy as np

from edge_runtime.arrays import F32, Array
from edge_runtime.sources.packets import S

_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], start=1))
_TIME_FIELDS = ("t", "time", "timestamp", "time_stamp", "offset_time")
_WORLD_FRAMES = ("map", "odom", "world", "earth", "utm", "camera_init")
MAX_SCAN_S = 1.0
_MAX_RANGE_M = 5000.0


def returns(x: Array, y: Array, z: Array, times: Array | None) -> tuple[F32, Array | None]:
    """Drivers mark a missing return with NaN, or with (0, 0, 0)."""
    with np.errstate(over="ignore", invalid="ignore"):
        axes = [axis.astype(np.float32).ravel() for axis in (x, y, z)]
        reach = np.abs(axes[0]) + np.abs(axes[1]) + np.abs(axes[2])
    hit = np.isfinite(reach) & (reach > 0)
    if reach.max(initial=0, where=hit) > _MAX_RANGE_M:
        raise ValueError("points must be in metres from the sensor, and these are too far")
    xyz = np.stack([axis[hit] for axis in axes], axis=1)
    return xyz, None if times is None else times.ravel()[hit]


def _seconds_after(times: Array, stamp_ns: int) -> Array:
    """Drivers give seconds or nanoseconds, since the stamp or on the stamp's clock."""
    low, span = float(times.min()), float(times.max()) - float(times.min())
    if times.dtype.itemsize == 8:
        for per_s in (S, 1):
            if abs(low / per_s - stamp_ns / S) < MAX_SCAN_S and span / per_s < MAX_SCAN_S:
                return (times.astype(np.float64) - stamp_ns / S * per_s) / per_s
    per_s = S if times.dtype.kind != "f" or span > 1e5 else 1
    if not span / per_s <= MAX_SCAN_S:
        raise ValueError("the points' times are not seconds or nanoseconds within one second")
    # Times on another clock than the stamp's count from the scan's start, as the stamp does.
    return (times.astype(np.float64) - (low if abs(low / per_s) > MAX_SCAN_S else 0)) / per_s


def cloud_points(cloud: Any, stamp_ns: int) -> tuple[F32, F32]:
    """`xyz` and `after_s`, as in a `Scan`."""
    if cloud.header.frame_id.lstrip("/") in _WORLD_FRAMES:
        raise ValueError(f"the cloud is in '{cloud.header.frame_id}'; give the sensor's own")
    fields = {field.name: field for field in cloud.fields}
    if not {"x", "y", "z"} <= fields.keys():
        raise ValueError("the cloud has no x, y and z")
    row_bytes = cloud.width * cloud.point_step
    row_step = cloud.row_step if cloud.height > 1 else row_bytes
    if row_step < row_bytes or len(cloud.data) < (cloud.height - 1) * row_step + row_bytes:
        raise ValueError("the cloud is shorter than its width, height and steps say")
    if not cloud.width * cloud.height:
        return np.empty((0, 3), np.float32), np.empty(0, np.float32)

    def column(name: str) -> Array:
        field = fields[name]
        kind = np.dtype((">" if cloud.is_bigendian else "<") + _TYPES[field.datatype])
        if field.offset + kind.itemsize > cloud.point_step:
            raise ValueError(f"the cloud's field {name} lies outside its point_step")
        shape, strides = (cloud.height, cloud.width), (row_step, cloud.point_step)
        return np.ndarray(shape, kind, cloud.data, field.offset, strides)

    timed = next((name for name in _TIME_FIELDS if name in fields), None)
    xyz, times = returns(column("x"), column("y"), column("z"), column(timed) if timed else None)
    if times is None or not len(times):
        return xyz, np.zeros(len(xyz), np.float32)
    return xyz, _seconds_after(times, stamp_ns).astype(np.float32)
