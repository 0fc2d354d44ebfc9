"""Which points lie in which polygons."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import shapely

from edge_runtime.arrays import F64, I32, Array, Mask
from edge_runtime.preprocess.simd import inlined, kernel

_MAX_CELLS = 4_000_000
_CELLS_ACROSS = 8  # a typical region


class _Index(NamedTuple):
    """Square cells, each with the regions that hold all of it or whose edges may cross it."""

    x0: float
    y0: float
    cell_m: float
    columns: int
    rows: int
    edges: F64  # (n, 4): x and y of both ends
    first_edge: I32  # of each region, and one more
    first_entry: I32  # of each cell, and one more
    entries: I32  # twice the region's number, plus 1 if it holds the whole cell


@inlined
def _encloses(edges: F64, first: int, last: int, x: float, y: float) -> bool:
    """Even-odd rule, so that holes and several parts need no more code."""
    inside = False
    for n in range(first, last):
        ax, ay, bx, by = edges[n, 0], edges[n, 1], edges[n, 2], edges[n, 3]
        left = (bx - ax) * (y - ay) > (by - ay) * (x - ax)
        inside ^= ((ay > y) != (by > y)) & (left == (by > ay))
    return inside


@inlined
def _is_near(edges: F64, first: int, last: int, x: float, y: float, reach: float) -> bool:
    for n in range(first, last):
        dx, dy = edges[n, 2] - edges[n, 0], edges[n, 3] - edges[n, 1]
        px, py = x - edges[n, 0], y - edges[n, 1]
        along = min(max((px * dx + py * dy) / (dx * dx + dy * dy + 1e-30), 0.0), 1.0)
        if (px - along * dx) ** 2 + (py - along * dy) ** 2 <= reach * reach:
            return True
    return False


@kernel
def _entries(index: _Index, spans: Array) -> tuple[I32, I32]:
    """`spans` has each region's first column and row, and those just past its last."""
    most = ((spans[:, 2] - spans[:, 0]) * (spans[:, 3] - spans[:, 1])).sum()
    cells, entries, count = np.empty(most, np.int32), np.empty(most, np.int32), 0
    for region in range(len(spans)):
        first, last = index.first_edge[region], index.first_edge[region + 1]
        for column in range(spans[region, 0], spans[region, 2]):
            for row in range(spans[region, 1], spans[region, 3]):
                x = index.x0 + (column + 0.5) * index.cell_m
                y = index.y0 + (row + 0.5) * index.cell_m
                crossed = _is_near(index.edges, first, last, x, y, index.cell_m * 0.71)
                if crossed or _encloses(index.edges, first, last, x, y):
                    cells[count] = column * index.rows + row
                    entries[count] = 2 * region + (not crossed)
                    count += 1
    return cells[:count], entries[:count]


@kernel
def _sorted_by(keys: I32, values: I32, kinds: int) -> tuple[I32, I32]:
    """A counting sort: where each key's values start, and the values."""
    starts = np.zeros(kinds + 2, np.int32)
    for key in keys:
        starts[key + 2] += 1
    for key in range(2, kinds + 2):
        starts[key] += starts[key - 1]
    ordered = np.empty_like(values)
    for n in range(len(keys)):
        ordered[starts[keys[n] + 1]] = values[n]
        starts[keys[n] + 1] += 1
    return starts[:-1], ordered


@kernel
def _match(index: _Index, points: Array, regions: I32, rows: I32) -> int:
    """Fill in pairs of region and row while there is room. Returns how many there are."""
    edges, first_edge, first_entry, entries = index[5:]
    count, per_m = 0, 1 / index.cell_m
    for n in range(len(points)):
        x, y = np.float64(points[n, 0]), np.float64(points[n, 1])
        u, v = (x - index.x0) * per_m, (y - index.y0) * per_m
        if not (0 <= u < index.columns and 0 <= v < index.rows):
            continue
        cell = np.uint32(int(u) * index.rows + int(v))
        for at in range(first_entry[cell], first_entry[cell + 1]):
            region, whole = entries[at] >> 1, entries[at] & 1
            if whole or _encloses(edges, first_edge[region], first_edge[region + 1], x, y):
                if count < len(rows):
                    regions[count], rows[count] = region, n
                count += 1
    return count


def _edges(shapes: Array) -> tuple[F64, I32]:
    parts, shape_of = shapely.get_parts(shapes, return_index=True)
    rings, part_of = shapely.get_rings(parts, return_index=True)
    corners, ring_of = shapely.get_coordinates(rings, return_index=True)
    joined = ring_of[1:] == ring_of[:-1]
    owners = shape_of[part_of[ring_of[1:][joined]]]
    edges = np.hstack([corners[:-1], corners[1:]])[joined]
    return edges, np.searchsorted(owners, np.arange(len(shapes) + 1)).astype(np.int32)


class Regions:
    """Polygons on a plane. They may overlap, have holes or parts, or be empty."""

    def __init__(self, shapes: Array) -> None:
        self.shapes = shapes
        areas = shapely.area(shapes)
        bounds = np.where(areas[:, None] > 0, shapely.bounds(shapes), np.nan)
        if not areas.any():
            bounds, areas = np.zeros_like(bounds), np.ones_like(areas)
        low = np.nanmin(bounds[:, :2], axis=0)
        size = np.nanmax(bounds[:, 2:], axis=0) - low
        boxed = np.nansum(np.prod(bounds[:, 2:] - bounds[:, :2], axis=1))
        cell_m = max(
            math.sqrt(np.median(areas[areas > 0])) / _CELLS_ACROSS,
            math.sqrt(max(size.prod(), boxed) / _MAX_CELLS),
            size.max() / _MAX_CELLS,
        )
        columns, rows = (int(side / cell_m) + 1 for side in size)
        none = np.empty(0, np.int32)
        grid = float(low[0]), float(low[1]), float(cell_m), columns, rows
        index = _Index(*grid, *_edges(shapes), none, none)
        spans = np.nan_to_num(np.floor((bounds - np.tile(low, 2)) / cell_m) + np.repeat([0, 1], 2))
        cells, entries = _entries(index, spans.astype(np.int64))
        first_entry, entries = _sorted_by(cells, entries, columns * rows)
        self._index = index._replace(first_entry=first_entry, entries=entries)

    def _pairs(self, points: Array) -> tuple[I32, I32]:
        room = len(points)
        while True:
            regions, rows = np.empty(room, np.int32), np.empty(room, np.int32)
            count = _match(self._index, points, regions, rows)
            if count <= room:
                return regions[:count], rows[:count]
            room = count

    def group(self, points: Array) -> Iterator[tuple[int, I32]]:
        """Each region that holds any of the (n, 2 or more) points, with their rows in order."""
        starts, rows = _sorted_by(*self._pairs(points), len(self.shapes))
        for region in np.flatnonzero(starts[1:] > starts[:-1]).tolist():
            yield region, rows[starts[region] : starts[region + 1]]

    def outside(self, points: Array) -> Mask:
        """Which points lie in no region."""
        free = np.ones(len(points), bool)
        free[self._pairs(points)[1]] = False
        return free
