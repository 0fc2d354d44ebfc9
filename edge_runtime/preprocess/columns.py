"""Points as three contiguous columns. Only loops over those are vectorised."""

import numpy as np

from edge_runtime.arrays import Array, Mask
from edge_runtime.preprocess.simd import kernel


def columns(points: Array) -> Array:
    """From (n, 3) to a contiguous (3, n). It copies nothing if `points` is the transpose of one."""
    if points.flags.f_contiguous:
        return points.T
    return _transposed(np.ascontiguousarray(points).reshape(-1))


@kernel
def _transposed(flat: Array) -> Array:
    out = np.empty((3, len(flat) // 3), flat.dtype)
    for n in range(out.shape[1]):
        out[0, n], out[1, n], out[2, n] = flat[3 * n], flat[3 * n + 1], flat[3 * n + 2]
    return out


@kernel
def rows_where(chosen: Mask) -> Array:
    """With no branch, since chosen points come in no order."""
    rows, count = np.empty(len(chosen) + 1, np.uint32), 0
    for n in range(len(chosen)):
        rows[count] = n
        count += chosen[n]
    return rows[:count]
