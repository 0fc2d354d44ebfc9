"""A cleaned cloud: no strays, heights above ground, and local coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from edge_runtime.arrays import F32, F64, Array, Mask
from edge_runtime.errors import SampleError, bad_input
from edge_runtime.formats.cloud import NOISE_CLASSES, Cloud
from edge_runtime.preprocess.columns import columns
from edge_runtime.preprocess.ground import heights_m
from edge_runtime.preprocess.histogram import Histogram, dense_range
from edge_runtime.preprocess.simd import kernel, summing

MIN_POINTS = 32
# Snapping makes the same points bit-identical whatever their file format, unit or offset.
_STEPS_PER_M = 10_000


@kernel
def _within(x: F64, y: F64, z: F64, limits: F64) -> Mask:
    (x0, x1), (y0, y1), (z0, z1) = limits[0], limits[1], limits[2]
    inside = np.empty(len(x), np.bool_)
    for n in range(len(x)):
        across = (x0 <= x[n]) & (x[n] <= x1) & (y0 <= y[n]) & (y[n] <= y1)
        inside[n] = across & (z0 <= z[n]) & (z[n] <= z1)
    return inside


@kernel
def _least(values: F64, inside: Mask) -> float:
    least = np.inf
    for n in range(len(values)):
        if values[n] < least and inside[n]:
            least = values[n]
    return least


@kernel
def _snap(values: F64, origin: float, stops: Array, out: F32) -> None:
    """Copy the stretches of values between the rows in `stops`."""
    start = 0
    for skipped, stop in enumerate(stops):
        stretch, snapped = values[start:stop], out[start - skipped :]
        for n in range(len(stretch)):
            # The odd offset keeps coordinates on a decimal grid away from rounding ties.
            steps = np.floor((stretch[n] - origin) * _STEPS_PER_M + 0.4567)
            snapped[n] = steps * (1 / _STEPS_PER_M)
        start = stop + 1


def _crop(x: F64, y: F64, z: F64, limits: F64) -> F32:
    """The points within the limits, from their own corner."""
    inside = _within(x, y, z, limits)
    stops = np.append(np.flatnonzero(~inside), len(x))
    points = np.empty((3, len(x) + 1 - len(stops)), np.float32)
    corner = _least(x, inside), _least(y, inside), 0.0
    for values, origin, out in zip((x, y, z), corner, points, strict=True):
        _snap(values, origin, stops, out)
    return points.T


@summing
def _moments(xyz: F32) -> tuple[float, float, float, float, float]:
    sx = sy = sxx = syy = sxy = 0.0
    count = xyz.shape[1]
    for n in range(count):
        x, y = np.float64(xyz[0, n]), np.float64(xyz[1, n])
        sx, sy, sxx, syy, sxy = sx + x, sy + y, sxx + x * x, syy + y * y, sxy + x * y
    mx, my = sx / count, sy / count
    return mx, my, sxx / count - mx * mx, syy / count - my * my, sxy / count - mx * my


@kernel
def _hashes(bits: Array) -> Array:
    hashes = np.empty(bits.shape[1], np.uint64)
    for n in range(len(hashes)):
        mixed = np.uint64(0)
        for axis in range(3):
            mixed = (mixed ^ np.uint64(bits[axis, n])) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        hashes[n] = mixed * np.uint64(0xBF58476D1CE4E5B9)
    return hashes


@dataclass(frozen=True)
class Canopy:
    points: F32  # (n, 3): x and y in metres from the plot's corner, and height above ground

    @cached_property
    def heights(self) -> Histogram:
        return Histogram.of(self.points[:, 2])

    @cached_property
    def outline(self) -> tuple[float, float, float, float]:
        """Centre x and y, width and length of the rectangle with the same spread, at any angle."""
        x, y, xx, yy, xy = _moments(columns(self.points))
        spreads = np.maximum(np.linalg.eigvalsh([[xx, xy], [xy, yy]]), 1e-9)
        width_m, length_m = np.sqrt(12 * spreads)
        # Rounding hides the trace that the order of the points leaves in a sum.
        return round(x, 4), round(y, 4), float(f"{width_m:.6g}"), float(f"{length_m:.6g}")

    @property
    def area_m2(self) -> float:
        return self.outline[2] * self.outline[3]

    @cached_property
    def distinct_share(self) -> float:
        """The share of points that are not exact copies, such as merged tiles leave."""
        some = np.sort(self._hashes.compress(self._hashed_below(4096 / len(self.points))))
        return float(1 + np.count_nonzero(some[1:] != some[:-1])) / len(some)

    @property
    def density_m2(self) -> float:
        return len(self.points) * self.distinct_share / self.area_m2

    def thinned(self, density_m2: float) -> F32:
        """A random subset at about that density. A hash of each point decides, not its row."""
        share = density_m2 / self.density_m2
        if share >= 1:
            return self.points
        return np.asarray(self.points.T.compress(self._hashed_below(share), 1).T)

    @cached_property
    def _hashes(self) -> Array:
        return _hashes(columns(self.points).view(np.uint32))

    def _hashed_below(self, share: float) -> Array:
        limit = np.uint64(min(int(share * 2**64), 2**64 - 1))
        return np.asarray(self._hashes <= max(limit, self._hashes.min()))


def clean(cloud: Cloud, ground: str | Path) -> Canopy:
    if len(cloud.xyz) == 0:
        raise bad_input("the cloud has no finite points")
    xyz, classes = columns(cloud.xyz), cloud.classes
    if classes is not None:
        signal = (classes != NOISE_CLASSES[0]) & (classes != NOISE_CLASSES[1])
        if not signal.all():
            xyz, classes = xyz.compress(signal, 1), classes.compress(signal)
    _require_points(xyz.shape[1])
    x, y = dense_range(xyz[0]), dense_range(xyz[1])
    heights = heights_m(replace(cloud, xyz=xyz.T, classes=classes), ground, x, y)
    low, high = dense_range(heights[~np.isnan(heights)] if isinstance(ground, Path) else heights)
    # Under a closed canopy the few returns from the soil look like strays, but are not.
    low = min(low, -0.02 * (high - low))
    canopy = Canopy(_crop(xyz[0], xyz[1], heights, np.array([x, y, (low, high)])))
    _require_points(int(len(canopy.points) * canopy.distinct_share) if len(canopy.points) else 0)
    if np.ptp(canopy.heights.edges) < 1 / _STEPS_PER_M:
        raise bad_input("all points are at one height")
    return canopy


def _require_points(count: int) -> None:
    if count < MIN_POINTS:
        raise SampleError("low_density", f"the cloud has only {count} usable points")
