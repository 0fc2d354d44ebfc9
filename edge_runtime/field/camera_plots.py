"""Cutting each tile of each plot from the frame that looks most nearly straight down on it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from edge_runtime.arrays import F64, Array
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.camera import HEIGHT_MARGIN, View
from edge_runtime.field.layout import POINTING_ERROR, Layout
from edge_runtime.field.navigation import Sighting
from edge_runtime.field.settings import Camera
from edge_runtime.field.soil import terrain_m
from edge_runtime.field.tiles import Tile
from edge_runtime.formats.image import Image
from edge_runtime.messages import Estimate
from edge_runtime.readings import Frame

LEFT_AFTER_NS = 20 * 10**9  # with no frame at all. Photos can come seconds apart.
_HELD_IF_DONE_NS = 180 * 10**9  # so that the next line's slanted view replaces no better one
_BETTER_BY = 0.1  # in the tangent of the angle, for a tile to be cut again
_HEADING_ERROR = 0.02  # radians
_USUAL_DRIFT_M = 0.5  # from the planned height


@dataclass(frozen=True)
class Pictured:
    """What is known of a plot when the camera has left it."""

    plot: int
    coverage: float
    tiles: list[Tile]
    parts: list[Estimate | None]  # None for a tile that was not seen
    fault: SampleError | None


@dataclass
class _Plot:
    tiles: list[Tile]
    corners: F64  # (tiles, 4, 2)
    ground_m: F64 | None  # None if each photo gives it
    slants: F64  # of each tile's best frame so far
    parts: list[Estimate | None]
    best: dict[int, tuple[View, Callable[[], Array], float]] = field(default_factory=dict)
    fault: SampleError | None = None
    is_new: bool = False
    unusable: SampleError | None = None  # whatever the frame


class CameraPlots:
    """Only the latest frame is held: a tile is cut as soon as a frame is no better for it."""

    def __init__(
        self,
        layout: Layout,
        camera: Camera,
        terrain: Path | None,
        tiles_of: Callable[[int], list[Tile]],
        estimate: Callable[[int, int, Image | SampleError], Estimate],
    ) -> None:
        """`estimate` takes the plot, the tile's number and its picture."""
        if terrain is None and camera.field_alt_m is None:
            raise InputError(
                "A camera flight needs the field's altitude. Set camera.field_alt_m (a number, or "
                "home if photos were taken off from its level), or ground to a terrain model."
            )
        self._layout, self._camera, self._terrain = layout, camera, terrain
        self._tiles_of, self._estimate = tiles_of, estimate
        self._slant = math.tan(math.radians(min(camera.max_angle_deg, 75)))
        self._plots: dict[int, _Plot] = {}
        self._expiry_ns: dict[int, int] = {}  # the soonest first
        self._open: set[int] = set()
        self._in_view: set[int] = set()
        self._last_ns = 0
        self.fault: SampleError | None = None  # of the latest frame

    def _new_plot(self, plot: int) -> _Plot:
        level = self._camera.field_alt_m
        try:
            tiles = self._tiles_of(plot)
            corners = np.array([tile.corners for tile in tiles])
            ground_m = np.full(len(tiles), level) if isinstance(level, float) else None
            if self._terrain and level is None:
                ground_m = terrain_m(self._terrain, self._layout.frame, corners.mean(axis=1))
        except SampleError as error:
            return _Plot([], np.empty(0), None, np.empty(0), [], unusable=error)
        return _Plot(tiles, corners, ground_m, np.full(len(tiles), np.inf), [None] * len(tiles))

    def _plot(self, plot: int) -> _Plot:
        if plot not in self._plots:
            self._plots[plot] = self._new_plot(plot)
        self._open.add(plot)
        self._in_view.add(plot)
        return self._plots[plot]

    def see_tagged(self, frame: Frame, pose: F64 | SampleError) -> None:
        assert frame.geotag
        tag = frame.geotag
        self._see(frame, pose, tag.error_m, self._layout.frame.metres(tag.lon, tag.lat))

    def see(self, sighting: Sighting) -> None:
        frame, poses = sighting.reading, sighting.poses
        assert isinstance(frame, Frame)
        if isinstance(poses, SampleError):
            self._see(frame, poses, 0, sighting.near)
        else:
            pose = poses.sensor(self._camera, np.zeros(1))[0]
            self._see(frame, pose, poses.error_m, (pose[0, 3], pose[1, 3]))

    def _see(
        self,
        frame: Frame,
        pose: F64 | SampleError,
        error_m: float,
        near: tuple[float, float] | None,
    ) -> None:
        self._in_view, self._last_ns = set(), frame.received_ns
        while self._expiry_ns and next(iter(self._expiry_ns.values())) < self._last_ns:
            expired = next(iter(self._expiry_ns))
            del self._expiry_ns[expired]
            if expired not in self._open:
                self._plots.pop(expired, None)
        reach_m = self._camera.flying_height_m * self._slant
        try:
            if isinstance(pose, SampleError):
                raise pose
            view, self.fault = View.of(frame, pose, self._camera), None
        except SampleError as error:
            self.fault = error.with_traceback(None)
            for plot in self._layout.near(near, reach_m) if near else ():
                self._plot(plot).fault = self.fault
            return
        pixels = cache(frame.pixels)
        for plot in self._layout.near(near, reach_m * HEIGHT_MARGIN) if near else ():
            state = self._plot(plot)
            try:
                if fault := state.unusable or self._layout.fix_fault(plot, error_m):
                    raise fault
                self._choose(plot, view, pixels, self._ground_m(state, frame, view), error_m)
            except SampleError as error:
                state.fault = self.fault = error.with_traceback(None)

    def _ground_m(self, state: _Plot, frame: Frame, view: View) -> F64:
        ground_m, tag, planned_m = state.ground_m, frame.geotag, self._camera.flying_height_m
        if ground_m is None:
            if tag is None or tag.above_home_m is None:
                detail = "the frame does not give its height above home"
                raise SampleError("no_ground", f"{detail}; set camera.field_alt_m to a number")
            ground_m = np.full(len(state.tiles), tag.alt_m - tag.above_home_m)
        if np.isnan(ground_m).all():
            raise SampleError("no_ground", "the plot is outside the terrain model")
        height_m = view.position[2] - np.nanmean(ground_m)
        if not planned_m / HEIGHT_MARGIN < height_m < planned_m * HEIGHT_MARGIN:
            raise self._wrong_height(height_m)
        return ground_m

    def _wrong_height(self, height_m: float) -> SampleError:
        return SampleError(
            "no_ground",
            f"the camera is {height_m:.1f} m above the ground, not as in camera.flying_height_m; "
            "check that, and that the field's altitude is on the vehicle's datum",
        )

    def _choose(
        self, plot: int, view: View, pixels: Callable[[], Array], ground_m: F64, error_m: float
    ) -> None:
        state, top_m = self._plots[plot], ground_m + self._camera.canopy_m
        away = state.corners.mean(axis=1) - view.position[:2]
        slants = np.hypot(*away.T) / (view.position[2] - top_m)
        # Until it is cut, a tile follows each frame that is any better.
        margins = np.full(len(slants), _BETTER_BY)
        margins[list(state.best)] = 1e-3
        wanted = (slants <= self._slant) & (slants < state.slants - margins)
        # If the height is not as planned, the ground may be wrong, which moves what is off nadir.
        height_m = view.position[2] - ground_m
        doubt_m = (np.abs(height_m - self._camera.flying_height_m) - _USUAL_DRIFT_M).clip(0)
        errors_m = np.hypot(
            np.hypot(error_m, POINTING_ERROR * height_m),
            slants * np.hypot(doubt_m, _HEADING_ERROR * height_m),
        )
        sure = errors_m <= self._layout.allowed_m(plot)
        if (wanted & ~sure & (doubt_m > 0)).any():
            state.fault = self._wrong_height(float(np.nanmean(height_m)))
        elif wanted.any() and not sure.any():
            state.fault = self._layout.fix_fault(plot, float(np.nanmin(errors_m)))
        better = np.flatnonzero(wanted & sure)
        if len(better):
            points = np.column_stack(
                [state.corners[better].reshape(-1, 2), top_m[better].repeat(4)]
            )
            better = better[~np.isnan(view.pixels_of(points).reshape(-1, 8)).any(axis=1)]
        self._cut(plot, set(state.best) - set(better.tolist()))
        state.slants[better] = slants[better]
        state.best |= {number: (view, pixels, top_m[number]) for number in better.tolist()}

    def _cut(self, plot: int, numbers: set[int]) -> None:
        state = self._plots[plot]
        for number in sorted(numbers):
            view, pixels, top_m = state.best.pop(number)
            try:
                image: Image | SampleError = view.cut(pixels(), state.tiles[number], top_m)
            except SampleError as error:
                image = error
            part, known = self._estimate(plot, number, image), state.parts[number]
            if part.status != "ok":  # After a black frame, say, any other is worth a try.
                state.slants[number] = np.inf
            if part.status == "ok" or known is None or known.status != "ok":
                state.parts[number], state.is_new = part, True

    def left(self, settled_ns: float) -> Iterator[Pictured]:
        if settled_ns >= self._last_ns + LEFT_AFTER_NS:
            self._in_view = set()
        for plot in sorted(self._open - self._in_view):
            self._open.remove(plot)
            state = self._plots[plot]
            self._cut(plot, set(state.best))
            pairs = list(zip(state.tiles, state.parts, strict=True))
            seen_m2 = sum(tile.area_m2 for tile, part in pairs if part)
            coverage = round(seen_m2 / sum(tile.area_m2 for tile in state.tiles), 3) if pairs else 0
            fault, is_new, state.fault, state.is_new = state.fault, state.is_new, None, False
            if not any(state.parts):
                del self._plots[plot]
            if fault or is_new:
                yield Pictured(plot, coverage, state.tiles, state.parts if is_new else [], fault)

    def done(self, plot: int) -> None:
        """Its tiles were enough, so a later flight starts afresh."""
        self._expiry_ns.setdefault(plot, self._last_ns + _HELD_IF_DONE_NS)
