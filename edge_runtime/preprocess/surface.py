"""A smooth surface through scattered ground points."""

from typing import NamedTuple

import numpy as np

from edge_runtime.arrays import F64, Array, Mask
from edge_runtime.preprocess.columns import columns, rows_where
from edge_runtime.preprocess.simd import BLOCK, kernel

_CELLS = 24  # along the longer side


class Grid(NamedTuple):
    """Square cells over a rectangle."""

    x0: float
    y0: float
    cell_m: float
    columns: int
    rows: int

    @classmethod
    def over(cls, x: tuple[float, float], y: tuple[float, float], cells: int) -> "Grid":
        width, height = x[1] - x[0], y[1] - y[0]
        cell_m = max(width, height, 1e-3) / cells * 1.000001
        return cls(x[0], y[0], cell_m, int(width / cell_m) + 1, int(height / cell_m) + 1)


@kernel
def cell_of(grid: Grid, x: float, y: float) -> int:
    """The cell's number, or -1 outside the grid."""
    u, v = (x - grid.x0) / grid.cell_m, (y - grid.y0) / grid.cell_m
    return int(u) * grid.rows + int(v) if 0 <= u < grid.columns and 0 <= v < grid.rows else -1


@kernel
def bilinear(nodes: F64, x: F64, y: F64, x0: float, y0: float, step: float) -> F64:
    """Interpolate nodes that stand `step` apart from (x0, y0), holding the edge values beyond."""
    last_i, last_j = nodes.shape[0] - 1.0, nodes.shape[1] - 1.0
    flat, width, per_step = nodes.ravel(), np.int32(nodes.shape[1]), 1 / step
    out = np.empty(len(x))
    corner, down, right = np.empty((3, BLOCK), np.uint32)
    along_u, along_v = np.empty((2, BLOCK))
    for start in range(0, len(x), BLOCK):
        xs, ys, values = x[start:], y[start:], out[start : start + BLOCK]
        for n in range(len(values)):
            u = min(max((xs[n] - x0) * per_step, 0.0), last_i)
            v = min(max((ys[n] - y0) * per_step, 0.0), last_j)
            i, j = np.int32(u), np.int32(v)
            corner[n], down[n], right[n] = i * width + j, (u < last_i) * width, v < last_j
            along_u[n], along_v[n] = u - i, v - j
        for n in range(len(values)):
            a, b = corner[n], corner[n] + down[n]
            near = flat[a] + (flat[a + right[n]] - flat[a]) * along_v[n]
            far = flat[b] + (flat[b + right[n]] - flat[b]) * along_v[n]
            values[n] = near + (far - near) * along_u[n]
    return out


@kernel
def _cell_sums(xyz: F64, rows: Array, grid: Grid) -> F64:
    sums = np.zeros((grid.columns * grid.rows, 4))
    for n in rows:
        x, y = xyz[0, n], xyz[1, n]
        cell = cell_of(grid, x, y)
        if cell >= 0:
            sums[cell, 0] += (x - grid.x0) / grid.cell_m
            sums[cell, 1] += (y - grid.y0) / grid.cell_m
            sums[cell, 2] += xyz[2, n]
            sums[cell, 3] += 1
    return sums


@kernel
def _spread(u: F64, v: F64, values: F64, columns: int, rows: int) -> F64:
    """Inverse-distance weighting onto the corners of the cells."""
    sums, weights = np.zeros(columns * rows), np.zeros(columns * rows)
    node_u = (np.arange(columns * rows) // rows).astype(np.float64)
    node_v = (np.arange(columns * rows) % rows).astype(np.float64)
    for n in range(len(values)):
        at_u, at_v, value = u[n], v[n], values[n]
        for node in range(len(sums)):
            gap = (node_u[node] - at_u) ** 2 + (node_v[node] - at_v) ** 2 + 0.5
            weight = 1 / (gap * gap)
            sums[node] += weight * value
            weights[node] += weight
    return (sums / weights).reshape(columns, rows)


def fit_plane(points: F64, weights: F64, damping: float) -> tuple[F64, F64]:
    """A point on the least-squares plane, and its slopes. Damping levels what is unconstrained."""
    centre = weights @ points / weights.sum()
    offsets = points - centre
    moments = (offsets.T * weights) @ offsets / weights.sum()
    return centre, np.linalg.solve(moments[:2, :2] + damping * np.eye(2), moments[:2, 2])


def surface_under(
    xyz: F64, ground: Mask, x: tuple[float, float], y: tuple[float, float]
) -> F64 | None:
    """The ground's elevation under every point, or None if under three cells have any ground.

    A plane carries the slope past the last ground point, and weighting adds the bumps.
    """
    grid, xyz = Grid.over(x, y, _CELLS), columns(xyz)
    sums = _cell_sums(xyz, rows_where(ground), grid)
    sums = sums[sums[:, 3] > 0]
    if len(sums) < 3:
        return None
    means = sums[:, :3] / sums[:, 3:]
    centre, slopes = fit_plane(means, np.ones(len(means)), damping=0.02)
    bumps = means[:, 2] - centre[2] - (means[:, :2] - centre[:2]) @ slopes
    nodes = _spread(means[:, 0], means[:, 1], bumps, grid.columns + 1, grid.rows + 1)
    u, v = np.arange(grid.columns + 1)[:, None], np.arange(grid.rows + 1)
    nodes += centre[2] + slopes[0] * (u - centre[0]) + slopes[1] * (v - centre[1])
    return bilinear(nodes, xyz[0], xyz[1], grid.x0, grid.y0, grid.cell_m)
