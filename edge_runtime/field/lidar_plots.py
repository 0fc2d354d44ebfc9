"""Gathering LiDAR points on plots, pass by pass, until each is covered."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edge_runtime.arrays import F32, F64
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.coverage import Cover
from edge_runtime.field.layout import POINTING_ERROR, Layout
from edge_runtime.field.navigation import Sighting
from edge_runtime.field.placing import place
from edge_runtime.field.regions import Regions
from edge_runtime.field.settings import ALLEYS, Lidar
from edge_runtime.field.soil import WIDEST_BETWEEN_ALLEYS_M, Alleys, Terrain, above_visible_soil
from edge_runtime.preprocess.canopy import MIN_POINTS
from edge_runtime.readings import Scan

COVERED = 0.9
_HALF = 0.5  # A pass that covers less of a plot is only the edge of the swath.
LEFT_AFTER_NS = 10**9  # with no point on a plot or in its alleys
_MOST_ALLEY_POINTS = 20_000
_HELD_POINTS = 20_000_000  # from earlier passes, at 12 bytes each
_HELD_IF_DONE_POINTS = 8_000_000  # Past this, plots that have a value make room.
_HELD_IF_DONE_NS = 180 * 10**9  # so that the next line adds to a plot, and a later flight does not
_TERRAIN_ERROR_M = 0.1  # The error in altitude is larger still, and goes straight into heights.


@dataclass(frozen=True)
class Visit:
    """What is known of a plot when the vehicle has left it."""

    plot: int
    coverage: float
    points: F64 | None  # x, y and height, if the plot is covered
    fault: SampleError | None


@dataclass
class _Heap:
    parts: list[F64] = field(default_factory=list)
    count: int = 0

    def add(self, points: F64) -> int:
        self.parts.append(points)
        self.count += len(points)
        return self.count

    def take(self) -> F64:
        points = np.concatenate(self.parts) if self.parts else np.empty((0, 3))
        self.parts, self.count = [], 0
        return points


@dataclass
class _Pass:
    last_ns: int = 0
    crop: _Heap = field(default_factory=_Heap)
    alley: _Heap = field(default_factory=_Heap)
    fault: SampleError | None = None


class LidarPlots:
    def __init__(
        self, layout: Layout, lidar: Lidar, ground: str | None, most_points: int, block_m: float
    ) -> None:
        """No plot holds much more than `most_points`, however long the vehicle hovers.

        Soil that is estimated is found in squares of about `block_m`.
        """
        if ground in (None, "class", "none"):
            raise InputError(
                "A LiDAR flight needs the config key ground: alleys (bare soil around each plot), "
                "estimate (soil seen through the crop), or a terrain model file."
            )
        if ground == ALLEYS and layout.widths_m.max() > WIDEST_BETWEEN_ALLEYS_M:
            raise InputError(
                f"Plot '{layout.ids[layout.widths_m.argmax()]}' is too wide to take its ground "
                f"from alleys ({WIDEST_BETWEEN_ALLEYS_M:g} m at most). Give a terrain model."
            )
        self._layout, self._lidar, self._most = layout, lidar, most_points
        self._regions = Regions(layout.inner)
        self._alleys = None if ground == "estimate" else Alleys(layout.shapes)
        is_file = ground not in (ALLEYS, "estimate")
        self._terrain = Terrain(Path(ground or ""), layout.frame) if is_file else None
        self._block_m = block_m
        self._open: dict[int, _Pass] = {}
        self._held: dict[int, F32] = {}  # the oldest first
        self._held_count = self._now_ns = self._below_ns = 0
        self._done: set[int] = set()
        self._expiry_ns: dict[int, int] = {}
        self._reach_m = 10.0  # of the swath, as last seen
        self.fault: SampleError | None = None  # of the latest scan

    def _pass(self, plot: int, now_ns: int) -> _Pass:
        current = self._open.get(plot) or self._open.setdefault(plot, _Pass())
        current.last_ns = now_ns
        return current

    def see(self, sighting: Sighting) -> None:
        scan, poses, now_ns = sighting.reading, sighting.poses, sighting.reading.received_ns
        assert isinstance(scan, Scan)
        self.fault = poses if isinstance(poses, SampleError) else None
        if isinstance(poses, SampleError):
            for plot in self._layout.near(sighting.near, self._reach_m) if sighting.near else ():
                self._pass(plot, now_ns).fault = poses
            return
        points, pointing_m = place(scan, poses, self._lidar), 0.0
        if len(points):
            self._below_ns = now_ns
        # A late packet ends a scan early, and the piece may not face down.
        elif len(scan.xyz) >= MIN_POINTS and now_ns > self._below_ns + LEFT_AFTER_NS:
            detail = "no return comes from below; if the vehicle is flying, check lidar.mount_deg"
            self.fault = SampleError("no_points", detail)
        if len(points) >= MIN_POINTS:
            drop_m = poses.positions[0, 3] - points[:, 2].mean()
            pointing_m = POINTING_ERROR * abs(drop_m)
            self._reach_m = abs(drop_m) * math.tan(math.radians(min(self._lidar.max_angle_deg, 60)))
        error_m, too_rough = (
            math.hypot(poses.error_m, pointing_m),
            self.altitude_fault(poses.error_m),
        )
        for plot, rows in self._regions.group(points):
            current = self._pass(plot, now_ns)
            if fault := self._layout.fix_fault(plot, error_m) or too_rough:
                current.fault = self.fault = fault
            elif current.crop.add(points.take(rows, 0)) > 2 * self._most:
                cover = Cover(self._layout.inner[plot])
                current.crop.add(cover.evened(current.crop.take(), self._most))
        for plot, soil in self._alleys.group(points) if self._alleys else ():
            if not self._layout.fix_fault(plot, error_m):
                alley = self._pass(plot, now_ns).alley
                if alley.add(soil) > 2 * _MOST_ALLEY_POINTS:
                    alley.add(alley.take()[::2])

    def altitude_fault(self, error_m: float) -> SampleError | None:
        if not self._terrain or error_m <= _TERRAIN_ERROR_M:
            return None
        detail = f"the position error is {error_m:.2g} m, too much for heights over a terrain model"
        return SampleError("poor_fix", f"{detail}; fly it with an RTK fix")

    def left(self, settled_ns: float) -> Iterator[Visit]:
        """The plots that no scan up to this time has touched for a while."""
        for plot in [p for p, x in self._open.items() if x.last_ns + LEFT_AFTER_NS <= settled_ns]:
            current = self._open.pop(plot)
            if current.fault or current.crop.count >= MIN_POINTS:
                yield self._close(plot, current)

    def _close(self, plot: int, current: _Pass) -> Visit:
        cover, fault = Cover(self._layout.inner[plot]), current.fault
        points = current.crop.take()
        try:
            if len(points) >= MIN_POINTS:
                points[:, 2] = self._heights(points, current, cover)
            points = points[~np.isnan(points[:, 2])] if len(points) >= MIN_POINTS else points[:0]
        except SampleError as error:  # A sliver at the swath's edge often shows no soil.
            fault = fault or (error.with_traceback(None) if cover.share(points) >= _HALF else None)
            points = points[:0]
        self._expire(current.last_ns)
        earlier = self._release(plot).astype(float)
        is_new = cover.share(points) >= (_HALF if cover.share(earlier) >= COVERED else 1e-9)
        points = cover.evened(np.concatenate([earlier, points]), self._most)
        self._hold(plot, points)
        coverage = cover.share(points)
        return Visit(plot, coverage, points if is_new and coverage >= COVERED else None, fault)

    def _heights(self, crop: F64, current: _Pass, cover: Cover) -> F64:
        if self._terrain:
            return self._terrain.heights(crop, current.alley.take(), current.last_ns)
        if self._alleys:
            return self._alleys.heights(crop, current.alley.take())
        return above_visible_soil(crop, cover.box, self._block_m)

    def _hold(self, plot: int, points: F64) -> None:
        self._held[plot] = points.astype(np.float32)
        self._held_count += len(points)
        if plot in self._done:
            self._expiry_ns[plot] = self._now_ns + _HELD_IF_DONE_NS
        while self._held_count > (_HELD_IF_DONE_POINTS if self._expiry_ns else _HELD_POINTS):
            self._release(next(iter(self._expiry_ns or self._held)))

    def _expire(self, now_ns: int) -> None:
        self._now_ns = now_ns
        while self._expiry_ns and next(iter(self._expiry_ns.values())) < now_ns:
            self._release(next(iter(self._expiry_ns)))

    def _release(self, plot: int) -> F32:
        self._expiry_ns.pop(plot, None)
        points = self._held.pop(plot, np.empty((0, 3), np.float32))
        self._held_count -= len(points)
        return points

    def done(self, plot: int, usable: bool) -> None:
        """Its points were enough. If a model refused them, they must not spoil the next pass."""
        self._done.add(plot)
        if usable:
            self._expiry_ns.setdefault(plot, self._now_ns + _HELD_IF_DONE_NS)
        else:
            self._release(plot)
