"""Heights above the ground, for the points of one pass over a plot."""

from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from edge_runtime.arrays import F64, Array
from edge_runtime.errors import SampleError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.regions import Regions
from edge_runtime.field.tiles import Tile
from edge_runtime.formats.cloud import Cloud
from edge_runtime.preprocess.canopy import MIN_POINTS
from edge_runtime.preprocess.ground import heights_m
from edge_runtime.preprocess.histogram import Histogram, extremes
from edge_runtime.preprocess.surface import surface_under

WIDEST_BETWEEN_ALLEYS_M = 6.0  # Over more, the soil can rise or fall unseen.
ALLEY_FROM_M, ALLEY_TO_M = 0.2, 0.8  # from a plot's edge. Nearer, leaves hang over.
_SOIL_M = 0.08  # Returns this near the surface are soil.
_FURTHEST_SPREADS = 3.0
_RECENT = 10  # passes over plots
_WRONG_DATUM_M = 1.0
_LAYER_M = 0.05  # half the thickness of the soil's returns
_FEWEST_ON_SOIL = 200
_MOST_CORRECTED_M = 0.35  # A layer further from the terrain model may be the top of a flat crop.
_DRIFT_NS = 30 * 10**9


def widened(shapes: Array, reach_m: float) -> Any:
    return shapely.buffer(shapes, reach_m, join_style="mitre", mitre_limit=1.5)


class Alleys:
    """The bare strips around plots."""

    def __init__(self, shapes: Array) -> None:
        self._sown = Regions(widened(shapes, ALLEY_FROM_M))
        self._around = Regions(widened(shapes, ALLEY_TO_M))
        self._misaligned: deque[bool] = deque(maxlen=_RECENT)

    def group(self, points: F64) -> list[tuple[int, F64]]:
        free = points.compress(self._sown.outside(points), 0)
        return [(plot, free.take(rows, 0)) for plot, rows in self._around.group(free)]

    def heights(self, crop: F64, alley: F64) -> F64:
        """Whatever the receiver claims, crop in the alleys shows that plots are not where drawn."""
        heights, alley_heights = _above_soil(crop, alley)
        overgrown = np.mean(alley_heights > _SOIL_M)
        self._misaligned.append(bool(overgrown > max(0.12, 0.5 * np.mean(heights > _SOIL_M))))
        if self._misaligned[-1]:
            detail = f"{overgrown:.0%} of the alley around the plot holds crop"
        elif (
            np.mean(self._misaligned) >= 0.5
        ):  # A short crop cannot show it, but its neighbours do.
            detail = "the alleys around most plots near it hold crop"
        else:
            return heights
        raise SampleError(
            "misaligned",
            f"{detail}; check the plot file, the base station and the mount, "
            "or use a terrain model if the alleys are overgrown",
        )


def _above_soil(crop: F64, alley: F64) -> tuple[F64, F64]:
    """The heights of both. The same poses placed them, so an error in altitude cancels."""
    hidden = SampleError(
        "no_ground", "too little bare soil was seen around the plot; use a terrain model"
    )
    if len(alley) < MIN_POINTS:
        raise hidden
    both = np.concatenate([alley, crop])
    x, y = extremes(both[:, 0]), extremes(both[:, 1])
    try:
        alley_heights = heights_m(Cloud(alley), "estimate", x, y)
    except SampleError as error:
        raise hidden from error
    is_soil = np.abs(alley_heights) < _SOIL_M
    soil = alley.compress(is_soil, 0)[:, :2]
    surface = surface_under(both, np.pad(is_soil, (0, len(crop))), x, y)
    if surface is None:
        raise hidden
    away = crop[:, :2].mean(axis=0) - soil.mean(axis=0)
    if away @ np.linalg.solve(np.cov(soil.T) + 1e-6 * np.eye(2), away) > _FURTHEST_SPREADS**2:
        raise hidden  # A slope found on one side cannot be carried far.
    return crop[:, 2] - surface[len(alley) :], alley_heights


def terrain_m(path: Path, frame: LocalFrame, xy: F64) -> F64:
    """NaN where the model has none."""
    from edge_runtime.formats.terrain import terrain_elevation_m

    return terrain_elevation_m(path, Cloud(xy, crs_wkt=frame.wkt), xy)


def _soil_level_m(heights: F64) -> float | None:
    """Where the thin, dense layer at the bottom is, if there is one."""
    histogram = Histogram.of(heights, (-_WRONG_DATUM_M, 2 * _WRONG_DATUM_M))
    level_m = float(histogram.quantile(0.01))
    for _ in range(4):  # The median of a layer around it climbs to the layer's middle.
        ends = histogram.share_below([level_m - _LAYER_M, level_m + _LAYER_M])
        level_m = float(histogram.quantile(ends.mean()))
    soil, over = np.diff(histogram.share_below(level_m + _LAYER_M * np.array([-1, 1, 3])))
    return (
        level_m if soil * len(heights) >= _FEWEST_ON_SOIL and soil > max(0.02, 2 * over) else None
    )


class Terrain:
    """A terrain model gives the ground's shape. Visible soil takes out an error in altitude."""

    def __init__(self, path: Path, frame: LocalFrame) -> None:
        self._path, self._frame = path, frame
        self._levels: deque[tuple[int, float]] = deque(maxlen=_RECENT)

    def heights(self, crop: F64, alley: F64, now_ns: int) -> F64:
        x, y = extremes(crop[:, 0]), extremes(crop[:, 1])
        heights = heights_m(Cloud(crop, crs_wkt=self._frame.wkt), self._path, x, y)
        lowest_m, top_m = Histogram.of(heights[~np.isnan(heights)]).quantile([0.02, 0.98])
        # Under trees, few returns reach the soil, but the lowest are fairly near it.
        if not -_WRONG_DATUM_M < lowest_m < _WRONG_DATUM_M + 2 * (top_m - lowest_m):
            raise self._mismatch(lowest_m)
        around: Any = (
            alley[:, 2] - terrain_m(self._path, self._frame, alley[:, :2]) if len(alley) else []
        )
        both = np.concatenate([heights, around])
        if (level_m := _soil_level_m(both[~np.isnan(both)])) is not None:
            self._levels.append((now_ns, level_m))
        else:  # The canopy is closed, but the altitude's error changes slowly.
            recent = [level for ns, level in self._levels if now_ns - ns < _DRIFT_NS]
            level_m = float(np.median(recent)) if recent else 0.0
        if abs(level_m) > max(_MOST_CORRECTED_M, 0.05 * top_m):
            raise self._mismatch(level_m)
        return heights - level_m

    def _mismatch(self, above_m: float) -> SampleError:
        return SampleError(
            "no_ground",
            f"the lowest returns are {abs(above_m):.1f} m {'above' if above_m > 0 else 'below'} "
            f"{self._path.name}; its heights and the vehicle's must both be above sea level, or "
            "both above the ellipsoid",
        )


def above_visible_soil(crop: F64, box: Tile, block_m: float) -> F64:
    """Block by block, since a large area is allowed soil so rough that a crop passes for it."""
    counts = np.maximum(np.round(np.divide(box.size_m, block_m)), 1)
    steps = ((crop[:, :2] - box.corners[0]) @ box.axes.T / box.size_m * counts).astype(int)
    blocks = steps.clip(0, counts - 1) @ (counts[1], 1)
    order, heights = np.argsort(blocks, kind="stable"), np.full(len(crop), np.nan)
    parts = np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1)
    usual = np.median([len(rows) for rows in parts])
    for rows in parts:
        part = crop[rows]
        try:
            x, y = extremes(part[:, 0]), extremes(part[:, 1])
            heights[rows] = heights_m(Cloud(part), "estimate", x, y)
        except SampleError:  # Leaving out a whole block would leave out the densest crop.
            if len(rows) > usual / 2:
                raise
    return heights
