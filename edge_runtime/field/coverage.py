"""How much of a plot its points cover, and evening out where passes overlap."""

import math
from typing import Any

import numpy as np
import shapely

from edge_runtime.arrays import Array, Mask
from edge_runtime.field.tiles import enclosing
from edge_runtime.preprocess.simd import kernel

_ACROSS, _MOST_ALONG = 6, 100
_THIN = 0.25  # of the usual cell's points. A cell with fewer is only grazed.
_STRIPE_M = 0.5  # At some speeds, a scanner's lines fall on each other and leave such gaps.
_CROWDED = 1.5  # More is overlap, where training saw only the scatter of one pass.


@kernel
def _cells(points: Array, corner: Array, steps: Array, along: int, across: int) -> Array:
    cells = np.empty(len(points), np.int32)
    for n in range(len(points)):
        x, y = points[n, 0] - corner[0], points[n, 1] - corner[1]
        i = min(max(int(x * steps[0, 0] + y * steps[0, 1]), 0), along - 1)
        cells[n] = i * across + min(max(int(x * steps[1, 0] + y * steps[1, 1]), 0), across - 1)
    return cells


@kernel
def _spaced(cells: Array, shares: Array) -> Mask:
    """Keep that share of each cell's points. The golden ratio keeps in step with no laser."""
    keep, seen = np.empty(len(cells), np.bool_), np.zeros(len(shares))
    for n, cell in enumerate(cells):
        seen[cell] += 0.6180339887498949
        keep[n] = seen[cell] % 1 < shares[cell]
    return keep


def _bridged(seen: Mask, most: int) -> Mask:
    """With the gaps of at most this many rows between seen cells filled."""
    rows, far = np.arange(len(seen))[:, None], len(seen) + most + 1
    before = np.maximum.accumulate(np.where(seen, rows, -far))
    after = np.minimum.accumulate(np.where(seen, rows, 2 * far)[::-1])[::-1]
    return np.asarray(after - before <= most + 1)


class Cover:
    """A grid of a few cells across one plot."""

    def __init__(self, shape: Any) -> None:
        self.box = box = enclosing(shape)
        along = min(round(_ACROSS * box.size_m[0] / box.size_m[1]), _MOST_ALONG)
        self._counts, self._corner = (along, _ACROSS), box.corners[0]
        cell_m = np.divide(box.size_m, self._counts)
        self._stripe_cells = (_STRIPE_M / cell_m).astype(int)
        self._steps = box.axes / cell_m[:, None]
        middles = (np.indices(self._counts).reshape(2, -1).T + 0.5) * cell_m @ box.axes
        self._inside = shapely.contains_xy(shape, *(self._corner + middles).T)

    def _count(self, points: Array) -> tuple[Array, Array, float]:
        cells = _cells(points, self._corner, self._steps, *self._counts)
        counts = np.bincount(cells, minlength=math.prod(self._counts))
        return cells, counts, float(np.median(counts[counts > 0])) if len(points) else 0.0

    def share(self, points: Array) -> float:
        _, counts, usual = self._count(points)
        seen = (counts > _THIN * usual).reshape(self._counts)
        along, across = self._stripe_cells
        seen = _bridged(seen, along) | _bridged(seen.T, across).T
        return round(int(seen.ravel()[self._inside].sum()) / max(int(self._inside.sum()), 1), 3)

    def evened(self, points: Array, most: int) -> Array:
        """At most about that many points, with none of the plot weighing more than its area."""
        cells, counts, usual = self._count(points)
        quota = min(_CROWDED * usual, most / max(int(np.count_nonzero(counts)), 1))
        return np.asarray(points.compress(_spaced(cells, quota / counts.clip(1)), 0))
