"""The tiles that the ground is measured in, each known by one number."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edge_runtime.arrays import F64, Array

_LEAST_PITCH_M = 1.0
_ROWS = 1 << 24


@dataclass(frozen=True)
class Lattice:
    """Cells on the map, each with one tile of the model's footprint at its middle."""

    size_m: tuple[float, float]

    @cached_property
    def pitch_m(self) -> F64:
        return np.maximum(self.size_m, _LEAST_PITCH_M)

    def keys(self, xy: F64) -> Array:
        cells = np.floor(xy / self.pitch_m).astype(np.int64)
        return np.asarray(cells[..., 0] * _ROWS + cells[..., 1] + _ROWS // 2)

    def centres(self, keys: Any) -> F64:
        columns, rows = np.divmod(keys, _ROWS)
        return np.asarray((np.stack([columns, rows - _ROWS // 2], -1) + 0.5) * self.pitch_m)

    def around(self, key: int) -> list[int]:
        return [key + x * _ROWS + y for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]
