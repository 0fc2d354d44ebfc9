"""Cutting clouds of any size and order into plots, through a temporary file."""

import math
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import IO, Any

import numpy as np
import pyproj
import shapely

from edge_runtime.arrays import F64, Array, Mask
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.regions import Regions
from edge_runtime.field.tiles import trimmed
from edge_runtime.formats.cloud import MAX_POINTS, Cloud
from edge_runtime.mapping.closeup import CloseUp
from edge_runtime.mapping.cloud_files import PIECE_POINTS, CloudFile, scaled
from edge_runtime.mapping.plane import Plane, Projection
from edge_runtime.parallel import cores
from edge_runtime.preprocess.simd import kernel
from edge_runtime.progress import Progress

_SLICE_POINTS = 125_000  # for one thread at a time
_HAIR_M = 1e-7
_MOST_CELLS, _POINTS_A_CELL = 200, 16


@kernel
def _occupied(xyz: F64, west: float, south: float, cell_m: float, columns: int, rows: int) -> Mask:
    cells = np.zeros((columns, rows), np.bool_)
    for n in range(len(xyz)):
        u, v = (xyz[n, 0] - west) / cell_m, (xyz[n, 1] - south) / cell_m
        if 0 <= u < columns and 0 <= v < rows:
            cells[int(u), int(v)] = True
    return cells


def coverage(shape: Any, xyz: F64) -> float:
    """The share of a plot that has points, in cells so large that chance leaves none empty."""
    west, south, east, north = shape.bounds
    cell_m = math.sqrt(shape.area / min(max(len(xyz) / _POINTS_A_CELL, 4), _MOST_CELLS))
    cell_m = max(cell_m, max(east - west, north - south) / 2000)
    size = math.ceil((east - west) / cell_m), math.ceil((north - south) / cell_m)
    x, y = np.ogrid[: size[0], : size[1]]
    cells = shapely.contains_xy(shape, west + (x + 0.5) * cell_m, south + (y + 0.5) * cell_m)
    filled = _occupied(xyz, west, south, cell_m, *size)[cells]
    return float(filled.mean() if len(filled) else len(xyz) > 0)


class PlacedCloud:
    """A file, and how its coordinates get onto the plane."""

    def __init__(
        self, file: CloudFile, crs: pyproj.CRS, plane: Plane, given_unit_m: float | None
    ) -> None:
        self.file, self.path, self._projection = file, file.path, Projection(crs, plane)
        self._units = file.units(crs, given_unit_m)
        self.z_scaling = np.array([file.scales[2], file.offsets[2]]) * self._units[2]
        box = shapely.box(*(file.bounds * self._units[:2]).ravel())
        self.outline = shapely.transform(box, self._projection.to_plane)
        if self._projection.is_scaling:
            self._units[:2] *= plane.unit_m

    def place(self, rows: Array, out: F64) -> None:
        scaled(rows, self.file.scales, self.file.offsets, self._units, out)
        if not self._projection.is_scaling:
            out[:, :2] = self._projection.to_plane(out[:, :2])


def check_one_survey(sources: Sequence[PlacedCloud], shapes: Array) -> None:
    """Two dates, or a cloud and a thinned copy, would merge into a crop that never stood."""
    outlines, plots = np.array([source.outline for source in sources]), shapely.STRtree(shapes)
    under = [set(plots.query(outline, "intersects").tolist()) for outline in outlines]
    for a, b in shapely.STRtree(outlines).query(outlines).T.tolist():
        if a >= b or len(under[a] & under[b]) <= 0.8 * len(under[a] | under[b]):
            continue
        first_s, second_s = sources[a].file.start_s, sources[b].file.start_s
        are_strips = first_s and second_s and 2 < abs(first_s - second_s) < 12 * 3600
        pair = outlines[[a, b]]
        if not are_strips and shapely.intersection(*pair).area > 0.5 * shapely.area(pair).min():
            raise InputError(
                f"{sources[a].path} and {sources[b].path} show the same ground. Give one survey "
                "at a time. If they are strips of one flight, merge them into one file."
            )


class PlotClouds:
    """One pass over the files sorts their points by plot. Any plot can then be read back."""

    def __init__(self, plane: Plane, shapes: Array, spill: IO[bytes], closeup: CloseUp) -> None:
        self._plane, self._shapes, self._closeup = plane, shapes, closeup
        self._regions, self._inner = (Regions(trimmed(shapes, x)) for x in (-_HAIR_M, _HAIR_M))
        self._spill, self._lock = spill, threading.Lock()
        self._sources: list[PlacedCloud] = []
        self._runs = np.empty((0, 4), np.int64)  # plot, count, place in the spill file, source

    def fill(self, sources: Sequence[PlacedCloud], progress: Progress) -> dict[int, SampleError]:
        """Returns what was wrong with each source that could not be read to its end."""
        self._sources, runs, failed, done = list(sources), [self._runs], {}, 0
        total = sum(math.ceil(source.file.count / PIECE_POINTS) for source in sources)
        note = "pieces" if total >= 30 else ""
        with ThreadPoolExecutor(cores()) as pool:
            for number, source in enumerate(sources):
                try:
                    for piece in source.file.pieces():
                        runs += self._spill_piece(number, piece, pool)
                        progress("Reading points", done := done + 1, total, note)
                except SampleError as error:
                    failed[number] = error
        joined = np.concatenate(runs)
        self._runs = joined[np.argsort(joined[:, 0], kind="stable")]
        plots = np.arange(len(self._shapes) + 1)
        self._first_run = np.searchsorted(self._runs[:, 0], plots)
        self.counts = np.bincount(joined[:, 0], joined[:, 1], len(self._shapes)).astype(int)
        return failed

    def _spill_piece(self, number: int, piece: Array, pool: Executor) -> list[Array]:
        source = self._sources[number]

        def sort(start: int) -> Array:
            rows = source.file.rows(piece[start : start + _SLICE_POINTS])
            source.place(rows, xy := np.empty((len(rows), 2)))
            self._closeup.add_points(xy, rows[:, 2], source.z_scaling)
            groups = dict(self._regions.group(xy))
            if not groups:
                return np.empty((0, 4), np.int64)
            inside = rows.take(np.concatenate(list(groups.values())), axis=0)
            counts = np.array([len(group) for group in groups.values()])
            places = self._append(inside) + (counts.cumsum() - counts) * inside.strides[0]
            return np.column_stack([list(groups), counts, places, np.full(len(counts), number)])

        return list(pool.map(sort, range(0, len(piece), _SLICE_POINTS)))

    def _append(self, rows: Array) -> int:
        try:
            with self._lock:
                place = self._spill.tell()
                self._spill.write(rows.data)
                self._spill.flush()
        except OSError as error:
            raise InputError(
                f"Cannot sort the points in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with 16 bytes free for each point."
            ) from error
        return place

    def cloud(self, plot: int) -> Cloud:
        """Its points, in the order of the files."""
        if (count := int(self.counts[plot])) > MAX_POINTS:
            detail = f"the plot holds {count:,} points, and the limit is {MAX_POINTS:,}"
            raise SampleError("too_large", f"{detail}; divide it with `biomass plots cells`")
        runs = self._runs[self._first_run[plot] : self._first_run[plot + 1]]
        xyz, classes, done = np.empty((count, 3)), np.empty(count, np.uint8), 0
        for number in np.unique(runs[:, 3]).tolist():
            source, own = self._sources[number], runs[runs[:, 3] == number]
            rows: Array = np.empty((own[:, 1].sum(), 4), source.file.row_type)
            with self._lock:
                for length, place, end in zip(*own[:, 1:3].T, own[:, 1].cumsum(), strict=True):
                    self._spill.seek(place)
                    self._spill.readinto(rows[end - length : end].data)  # type: ignore[attr-defined]
            span = slice(done, done := done + len(rows))
            source.place(rows, xyz[span])
            classes[span] = rows[:, 3]
        # Surveyed corners and points share a millimetre grid, so some points lie on the outline.
        # GEOS decides on those, and the plot is then exactly what a GIS would cut.
        doubtful = np.flatnonzero(self._inner.outside(xyz))
        out = doubtful[~shapely.contains_xy(self._shapes[plot], *xyz[doubtful, :2].T)]
        if len(out):
            xyz, classes = np.delete(xyz, out, axis=0), np.delete(classes, out)
        return Cloud(xyz, classes, self._plane.wkt, self._plane.unit_m)
