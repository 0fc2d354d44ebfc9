"""What a forward-looking LiDAR has seen of each tile."""

import math
from collections import deque

import numpy as np

from edge_runtime.arrays import F64, Array, Mask
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.placing import place
from edge_runtime.field.poses import Poses
from edge_runtime.field.settings import Lidar
from edge_runtime.formats.cloud import Cloud
from edge_runtime.harvest.lattice import Lattice
from edge_runtime.harvest.motion import Bar
from edge_runtime.harvest.settings import Harvester
from edge_runtime.harvest.tracker import Soil
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.canopy import MIN_POINTS, Canopy, clean
from edge_runtime.readings import Scan

_GATHER_NS = 1_500_000_000  # A tile's cloud is its latest points, from over this long.
_MARGIN_M = 3.0  # beside the header, for turns
_CLEAR_M = 1.0  # The reel reaches past the cutter bar, and bends the crop.
_LEAST_DROP_M = 0.2  # below the sensor
_STUBBLE_M = 0.25
_PARTS, _LEAST_PARTS = 4, 13  # A tile is cut 4 by 4, and most parts must have been crossed.
_RAREST = 0.02  # The lowest few returns are too few to stand for more.
_DIMMED, _FADING = 0.3, 0.995  # of the most returns lately; and that level's fall with each scan


def at_slant(xyz: F64, steeper: float) -> F64:
    """The returns thinned to those of beams whose slant has a sine `steeper` times smaller.

    The share of beams that pass a height falls exponentially with their path through the canopy
    (Beer and Lambert), so a share `u` becomes `u ** steeper`.
    """
    xyz = xyz.take(np.argsort(xyz[:, 2]), 0)
    weights = np.maximum((np.arange(len(xyz)) + 0.5) / len(xyz), _RAREST) ** (steeper - 1)
    picks = np.floor(np.cumsum(weights / weights.max()) + 0.5)
    return xyz.compress(np.diff(picks, prepend=0) > 0, 0)


class LidarEye:
    def __init__(self, lidar: Lidar, settings: Harvester, lattice: Lattice) -> None:
        if settings.slant_deg is None:
            raise InputError(
                "Give harvester.slant_deg: the angle below level at which the model's training "
                "clouds were scanned, which is 90 from a drone. A crop looks denser at a slant."
            )
        if "max_angle_deg" not in lidar.model_fields_set:  # The default is for looking down.
            lidar = lidar.model_copy(update={"max_angle_deg": 180.0})
        self._lidar, self._settings, self._lattice = lidar, settings, lattice
        self._trained_sine = math.sin(math.radians(settings.slant_deg))
        # Rows of x, y, z, the sine of the beam's slant, and the part of the tile that it crossed.
        self._points: dict[int, deque[tuple[int, F64]]] = {}
        self._last, self._usual = b"", 0.0

    def _is_ahead(self, xy: F64, bar: Bar) -> Mask:
        ahead_m, left_m = bar.relative(xy).T
        side_m = self._settings.header.width_m / 2 + _MARGIN_M
        far_m = self._settings.view_m + self._lattice.pitch_m.max()
        return np.asarray((ahead_m > _CLEAR_M) & (ahead_m < far_m) & (np.abs(left_m) < side_m))

    def _canopy_drop_m(self, xyz: F64, drops_m: F64, bar: Bar, soil: Soil) -> float:
        """How far below the sensor the crop ahead stops a typical beam."""
        every = max(len(xyz) // 2000, 1)
        xyz, drops_m = xyz[::every], drops_m[::every]
        ahead = self._is_ahead(xyz[:, :2], bar) & (drops_m > _LEAST_DROP_M)
        count = int(np.count_nonzero(ahead)) * every
        self._usual = max(self._usual * _FADING, count)
        if count < max(MIN_POINTS, _DIMMED * self._usual):
            detail = f"only {count:,} of a scan's returns are from the crop ahead"
            raise SampleError("blinded", f"{detail}; check for dust, and the LiDAR's mount")
        standing = ahead & (xyz[:, 2] - soil.altitude_m(xyz[:, :2]) > _STUBBLE_M)
        return float(np.median(drops_m[standing if standing.sum() >= MIN_POINTS else ahead]))

    def see(self, reading: Scan, poses: Poses, bar: Bar, soil: Soil) -> None:
        """A tile takes the beams that cross it at the canopy's height, wherever they end.

        A deep return tells of the crop that its beam came through, nearer to the machine.
        """
        xyz = place(reading, poses, self._lidar)
        sensor = poses.sensor(self._lidar, np.zeros(1))[0, :, 3]
        beams = xyz - sensor
        drops_m = beams @ -soil.up
        shares = self._canopy_drop_m(xyz, drops_m, bar, soil) / np.maximum(drops_m, _LEAST_DROP_M)
        before, self._last = self._last, reading.xyz[:: max(len(reading.xyz) // 256, 1)].tobytes()
        if before == self._last:
            raise SampleError("stale", "the LiDAR repeats one scan")
        crossings = sensor[:2] + beams[:, :2] * shares[:, None]
        kept = np.flatnonzero(self._is_ahead(crossings, bar) & (drops_m > _LEAST_DROP_M))
        crossings, beams = crossings.take(kept, 0), beams.take(kept, 0)
        sines = drops_m.take(kept) / np.sqrt(np.einsum("ij,ij->i", beams, beams))
        across, along = (
            np.floor(crossings * (_PARTS / self._lattice.pitch_m)).astype(int).T % _PARTS
        )
        rows = np.column_stack([xyz.take(kept, 0), sines, across * _PARTS + along])
        self._gather(rows, self._lattice.keys(crossings), reading.received_ns)

    def _gather(self, rows: F64, keys: Array, now_ns: int) -> None:
        since_ns = now_ns - 2 * _GATHER_NS
        self._points = {key: x for key, x in self._points.items() if x[-1][0] > since_ns}
        order = np.argsort(keys)
        keys, rows = keys.take(order), rows.take(order, 0)
        starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1)).tolist()
        for key, start, stop in zip(
            keys[starts].tolist(), starts, [*starts[1:], None], strict=False
        ):
            parts = self._points.setdefault(key, deque())
            parts.append((now_ns, rows[start:stop]))
            while parts[0][0] <= now_ns - _GATHER_NS:
                parts.popleft()

    def sample(self, key: int, soil: Soil, predictor: Predictor) -> Canopy:
        """Heights are above the soil as the wheels show it now, which is nearer than before."""
        parts = [rows for _, rows in self._points.get(key, ())]
        rows = np.concatenate(parts) if parts else np.empty((0, 5))
        if np.count_nonzero(np.bincount(rows[:, 4].astype(int))) < _LEAST_PARTS:
            raise SampleError("low_coverage", "the LiDAR has not seen all of the tile")
        rows[:, 2] -= soil.altitude_m(rows[:, :2])
        xyz = at_slant(rows[:, :3], max(rows[:, 3].mean(), 0.05) / self._trained_sine)
        # Returns that ended in a neighbour are folded in, so that the cloud has the tile's size.
        xyz[:, :2] %= self._lattice.size_m
        return clean(Cloud(xyz), "none")
