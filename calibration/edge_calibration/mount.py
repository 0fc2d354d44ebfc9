"""A LiDAR's boresight and time lag: those that make crossing flight lines agree best."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from edge_calibration.lines import LAG_REACH_S, Lines, read_lines
from edge_runtime.arrays import F32, F64, Array
from edge_runtime.config import Config
from edge_runtime.errors import CheckError
from edge_runtime.field.settings import Lidar

_CELL_M = 0.1
_BLURS_M = (0.8, 0.4, 0.2)  # A blurred surface finds a large error, and a sharp one a small.
_PROBES = np.array([0.2, 0.2, 0.5, 0.01])  # roll, pitch and yaw in degrees, and lag in seconds
_LONGEST_STEP = 8  # probes
_ROUNDS = 5  # at each blur
_LARGEST_DEG = 6.0
_MOST_UNCERTAIN_M = 0.15  # on the ground, from the four together


@dataclass(frozen=True)
class MountFit:
    lidar: Lidar
    errors: tuple[float, ...]  # standard errors of the three angles and the lag
    before_m: float  # the RMS distance of the points from their common surface
    after_m: float
    moved_m: float  # the RMS distance by which the correction moves a point
    points: int


def _adjusted(lidar: Lidar, change: F64) -> Lidar:
    *angles, lag_s = (np.array([*lidar.boresight_deg, lidar.lag_s]) + change).tolist()
    return lidar.model_copy(update={"boresight_deg": tuple(angles), "lag_s": lag_s})


class _Surface:
    """The mean height of all the lines' points, on a raster."""

    def __init__(self, points: F64, blur_m: float) -> None:
        cells = ((points[:, :2] - points[:, :2].min(axis=0)) / _CELL_M).astype(np.int32)
        self._shape = (cells[:, 0].max() + 1, cells[:, 1].max() + 1)
        self._cells, self._blur = cells[:, 0] * self._shape[1] + cells[:, 1], blur_m / _CELL_M
        self._weights = self._blurred(None) + 1e-6
        heights = points[:, 2] - points[:, 2].mean()
        raster = self._blurred(heights) / self._weights
        self.above_m = heights - raster.take(self._cells)
        self.slopes = [slope.take(self._cells) for slope in np.gradient(raster, _CELL_M)]

    def _blurred(self, values: Array | None) -> F32:
        sums = np.bincount(self._cells, values, math.prod(self._shape)).astype(np.float32)
        return np.asarray(cv2.GaussianBlur(sums.reshape(self._shape), (0, 0), self._blur))

    def local_mean(self, values: Array) -> F32:
        return np.asarray((self._blurred(values) / self._weights).take(self._cells))


def _pulls(points: F64, motions: F32, blur_m: float) -> F32:
    """(4, n): how much each point's distance from the surface would grow with each unknown."""
    surface = _Surface(points, blur_m)
    rises = motions[:, 2] - surface.slopes[0] * motions[:, 0] - surface.slopes[1] * motions[:, 1]
    return np.asarray(rises * surface.above_m.astype(np.float32))


def _solve(lines: Lines, lidar: Lidar, blur_m: float) -> tuple[F64, F64]:
    """Newton's method: the change to the mount, and its covariance, in probes."""
    start = lines.placed(lidar)
    moves = np.array(
        [(lines.placed(_adjusted(lidar, probe)) - start).T for probe in np.diag(_PROBES)],
        np.float32,
    )
    # The surface moves with its points, so only a point's motion against its neighbours counts.
    surface = _Surface(start, blur_m)
    motions = np.array([[axis - surface.local_mean(axis) for axis in move] for move in moves])

    def pulls(change: F64) -> F32:
        return _pulls(start + np.tensordot(change.astype(np.float32), moves, 1).T, motions, blur_m)

    change, each = np.zeros(4), pulls(np.zeros(4))
    total = each.sum(axis=1, dtype=float)
    curvature = np.array([pulls(probe).sum(axis=1, dtype=float) - total for probe in np.eye(4)])
    values, axes = np.linalg.eigh(curvature + curvature.T)
    inverse = 2 * axes / np.maximum(np.abs(values), 1e-6 * values.max() + 1e-12) @ axes.T
    for _ in range(_ROUNDS):
        step = -inverse @ each.sum(axis=1, dtype=float)
        change += step * min(1, _LONGEST_STEP / _ROUNDS / np.abs(step).max())
        each = pulls(change)
        if np.abs(step).max() < 0.02:
            break
    # An autopilot's errors last for seconds, so stretches of flight count, not points.
    stretches = np.array([np.bincount(lines.stretches, pull) for pull in each])
    return change, inverse @ (stretches @ stretches.T) @ inverse


def calibrate_mount(config: Config) -> MountFit:
    """From a recorded flight, whose `lidar` section is right to within a few degrees."""
    lines, given = read_lines(config)
    lidar, before = given, lines.placed(given)
    for blur_m in (_BLURS_M[0], *_BLURS_M):
        change, covariance = _solve(lines, lidar, blur_m)
        lidar = _adjusted(lidar, change * _PROBES)
        turned_deg = np.abs(np.subtract(lidar.boresight_deg, given.boresight_deg)).max()
        if turned_deg > _LARGEST_DEG or abs(lidar.lag_s - given.lag_s) > LAG_REACH_S:
            raise CheckError(
                f"No mount within {_LARGEST_DEG:g} degrees and {LAG_REACH_S:g} s makes the lines "
                "agree. Check lidar.mount_deg, and fly over plots or other things with edges."
            )
    after = lines.placed(lidar)

    def moved_m(points: F64) -> float:
        return float(np.sqrt(np.mean(np.sum((points - after) ** 2, axis=1))))

    variances, axes = np.linalg.eigh(covariance)
    spreads = (axes * np.sqrt(variances.clip(0))).T * _PROBES
    uncertain_m = math.hypot(*(moved_m(lines.placed(_adjusted(lidar, x))) for x in spreads))
    if not uncertain_m <= _MOST_UNCERTAIN_M:
        raise CheckError(
            f"These lines leave the points uncertain by {uncertain_m:.2g} m. Fly more lines over "
            "plots or other things with edges, with those across at half the speed."
        )
    scatter_m = [float(_Surface(x, _BLURS_M[-1]).above_m.std()) for x in (before, after)]
    errors = tuple((np.sqrt(np.diag(covariance)) * _PROBES).tolist())
    return MountFit(lidar, errors, scatter_m[0], scatter_m[1], moved_m(before), len(after))
