"""Other conventions for attitude and accuracy, in the terms of `readings`."""

import math

from edge_runtime.readings import Quaternion

# The horizontal error by kind of fix, where a receiver gives none: typical figures, rounded up.
RTK_FIXED_M, RTK_FLOAT_M, DIFFERENTIAL_M, SINGLE_M, UNKNOWN_M = 0.03, 0.5, 1.0, 2.5, 10.0


def believed_m(told_m: float, usual_m: float) -> float:
    """Short of an RTK fix, a receiver tells of its noise and not of its slow drift."""
    return max(told_m, 0.4 * usual_m)


def product(a: Quaternion, b: Quaternion) -> Quaternion:
    """The turn `b`, and then `a`."""
    return (
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    )


def unit(w: float, x: float, y: float, z: float) -> Quaternion:
    length = math.hypot(w, x, y, z)
    if not 0.98 < length < 1.02:
        raise ValueError(f"an attitude's quaternion has length {length:.2g}, not 1")
    return w / length, x / length, y / length, z / length


def from_ned(turn: Quaternion) -> Quaternion:
    """From a turn of forward-right-down to north-east-down. It is its own inverse."""
    w, x, y, z = (part * math.sqrt(0.5) for part in turn)
    return w + z, x + y, x - y, w - z


def from_angles(roll: float, pitch: float, yaw: float) -> Quaternion:
    """From aviation's angles, in radians: right wing down, nose up, and clockwise from north."""
    about_x = (math.cos(roll / 2), math.sin(roll / 2), 0.0, 0.0)
    about_y = (math.cos(pitch / 2), 0.0, math.sin(pitch / 2), 0.0)
    about_z = (math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2))
    return unit(*from_ned(product(about_z, product(about_y, about_x))))


def on_earth(lon: float, lat: float, alt_m: float) -> bool:
    """Receivers say 0, 0 while they do not know."""
    return abs(lon) <= 180 and abs(lat) <= 90 and abs(alt_m) < 1e5 and (lon, lat) != (0, 0)
