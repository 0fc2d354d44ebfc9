"""The ground that the header has already cut."""

from collections.abc import Iterator

import numpy as np

from edge_runtime.arrays import F64, Array, Mask
from edge_runtime.harvest.motion import Bar

CELL_M = 0.2
_BITS = 8  # A block is 256 cells square: 64 kB for a quarter of a hectare.
_SIDE = 1 << _BITS
_REGROWTH_NS = 3 * 86_400 * 10**9  # A block left this long is forgotten, since forage grows back.


def _by_block(cells: Array) -> Iterator[tuple[tuple[int, int], Mask, tuple[Array, Array]]]:
    """Each block that holds some of these cells, which they are, and where in it they lie."""
    if len(cells) == 0:
        return
    columns, rows = cells.T >> _BITS
    for column in range(columns.min(), columns.max() + 1):
        for row in range(rows.min(), rows.max() + 1):
            inside = (columns == column) & (rows == row)
            x, y = cells[inside].T & (_SIDE - 1)
            if len(x):
                yield (column, row), inside, (x, y)


class CutGround:
    def __init__(self, width_m: float) -> None:
        self._half_m = width_m / 2
        self._blocks: dict[tuple[int, int], Mask] = {}
        self._swept_ns: dict[tuple[int, int], int] = {}

    def sweep(self, start: Bar, end: Bar) -> None:
        """Mark what the bar has surely passed over. Ground wrongly marked would count as empty."""
        for key in [x for x, ns in self._swept_ns.items() if end.at_ns - ns > _REGROWTH_NS]:
            del self._blocks[key], self._swept_ns[key]
        half_m = self._half_m - end.error_m
        ends = np.array(
            [bar.xy + side * bar.axes[1] for bar in (start, end) for side in (-half_m, half_m)]
        )
        low, high = np.floor(np.array([ends.min(axis=0), ends.max(axis=0)]) / CELL_M).astype(int)
        cells = np.mgrid[low[0] : high[0] + 1, low[1] : high[1] + 1].reshape(2, -1).T
        centres = (cells + 0.5) * CELL_M
        before, after = start.relative(centres), end.relative(centres)
        passed = (before[:, 0] >= 0) & (after[:, 0] < 0) & (np.abs(after[:, 1]) <= half_m)
        for key, _, where in _by_block(cells[passed]):
            if key not in self._blocks:
                self._blocks[key] = np.zeros((_SIDE, _SIDE), bool)
            self._blocks[key][where] = True
            self._swept_ns[key] = end.at_ns

    def at(self, xy: F64) -> Mask:
        """Whether each of these places, which lie near one another, is cut."""
        cells = np.floor(xy.reshape(-1, 2) / CELL_M).astype(int)
        cut = np.zeros(len(cells), bool)
        for key, inside, where in _by_block(cells):
            if key in self._blocks:
                cut[inside] = self._blocks[key][where]
        return cut.reshape(xy.shape[:-1])
