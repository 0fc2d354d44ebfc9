"""A scan's points on the local map, each by the pose at its own time."""

import math

import numpy as np

from edge_runtime.arrays import F32, F64
from edge_runtime.field.poses import Poses
from edge_runtime.field.settings import Lidar
from edge_runtime.preprocess.simd import kernel
from edge_runtime.readings import Scan

_KNOT_S = 0.001  # Poses are exact this often, and linear between: under a millimetre off at 15 m.


def span_s(scan: Scan) -> tuple[float, float]:
    return (float(scan.after_s.min()), float(scan.after_s.max())) if len(scan.xyz) else (0, 0)


@kernel
def _place(
    xyz: F32, after_s: F32, first_s: float, knots: F64, least_cosine: float, least_m: float
) -> F64:
    placed, kept = np.empty((len(xyz), 3)), 0
    steps = knots[1:] - knots[:-1]
    for n in range(len(xyz)):
        at = (after_s[n] - first_s) * (1 / _KNOT_S)
        k = np.uint32(at)
        share = at - k
        x, y, z = np.float64(xyz[n, 0]), np.float64(xyz[n, 1]), np.float64(xyz[n, 2])
        range_m = math.sqrt(x * x + y * y + z * z)
        for axis in (2, 1, 0):
            reach = (
                (knots[k, axis, 0] + share * steps[k, axis, 0]) * x
                + (knots[k, axis, 1] + share * steps[k, axis, 1]) * y
                + (knots[k, axis, 2] + share * steps[k, axis, 2]) * z
            )
            if axis == 2 and (-reach < least_cosine * range_m or range_m < least_m):
                break
            placed[kept, axis] = reach + knots[k, axis, 3] + share * steps[k, axis, 3]
        else:
            kept += 1
    return placed[:kept]


def place(scan: Scan, poses: Poses, lidar: Lidar) -> F64:
    """East, north and altitude of the points that are within the LiDAR's angle and range."""
    first_s, last_s = span_s(scan)
    knots = poses.sensor(lidar, first_s + _KNOT_S * np.arange((last_s - first_s) // _KNOT_S + 3))
    # Rounding must not drop a point from a scan that is to be kept whole.
    least_cosine = math.cos(math.radians(lidar.max_angle_deg)) - 1e-3 * (lidar.max_angle_deg == 180)
    return _place(scan.xyz, scan.after_s, first_s, knots, least_cosine, float(lidar.min_range_m))
