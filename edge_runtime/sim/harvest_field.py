"""A simulated field of ripe wheat that varies as yield maps do, and one pass across it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.sim.crop import Stand, grow
from edge_runtime.sim.field import BLOCK_M, Field, stacked
from edge_runtime.sim.harvest_plant import PROFILE_M

WIDTH_M, CUT_FRACTION, MOISTURE = 9.0, 0.85, 0.13
START_M = (12.0, 16.0)  # of the cutter bar, which then goes along y
_ACROSS, _BEYOND = 24, 24  # cells
# The ranges of `Stand.random`, as for the simulated plots.
_PLANTS_M2, _VIGOURS = np.linspace(50, 250, 14), np.linspace(0.8, 1.15, 6)
_STOUTNESS = 0.05


@dataclass(frozen=True)
class Wheat:
    field: Field
    dry_g_m2: F64  # of each cell
    length_m: float  # of the pass

    def dry_g_m2_at(self, xy: F64) -> F64:
        cells = np.floor(xy).astype(int)
        return np.asarray(self.dry_g_m2[cells[..., 0], cells[..., 1]])

    @cached_property
    def intake_kg_m(self) -> F64:
        """The truth along the pass. It shares no code with the advice."""
        x = START_M[0] + (np.arange(90) + 0.5) * WIDTH_M / 90 - WIDTH_M / 2
        y = START_M[1] + np.arange(0, self.length_m, PROFILE_M)
        dry_g_m2 = self.dry_g_m2_at(np.stack(np.meshgrid(x, y), -1)).mean(axis=1)
        return np.asarray(dry_g_m2 / 1000 * WIDTH_M * CUT_FRACTION / (1 - MOISTURE))


def _patches(shape: tuple[int, int], range_m: float, rng: np.random.Generator) -> F64:
    """Standard normal, with an exponential variogram that levels off at `range_m`."""
    sides = [side + 2 * math.ceil(range_m) for side in shape]
    x, y = np.meshgrid(*[np.minimum(np.arange(n), n - np.arange(n)) for n in sides], indexing="ij")
    spectrum = np.fft.fft2(np.exp(-3 * np.hypot(x, y) / range_m)).real.clip(0)
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=sides)) * np.sqrt(spectrum)).real
    return np.asarray(noise[: shape[0], : shape[1]])


def sow(seed: int, length_m: float = 200, range_m: float = 40, relief: float = 1.0) -> Wheat:
    """Density, vigour and stoutness vary apart. No sensor can see the last."""
    rng, shape = np.random.default_rng([seed, 7]), (_ACROSS, round(START_M[1] + length_m) + _BEYOND)
    stands = [Stand(1, plants, vigour, 1) for plants in _PLANTS_M2 for vigour in _VIGOURS]
    crops = [grow(stand, BLOCK_M, rng) for stand in stands]

    def levels(count: int) -> F64:
        even = 0.5 + 0.5 * np.vectorize(math.erf)(_patches(shape, range_m, rng) / math.sqrt(2))
        return np.asarray(np.minimum((even * count).astype(np.int32), count - 1))

    cells = (levels(len(_PLANTS_M2)) * len(_VIGOURS) + levels(len(_VIGOURS))).astype(np.int32)
    stoutness = np.exp(_STOUTNESS * _patches(shape, range_m, rng))
    dry_g_m2 = np.array([crop.dry_g_m2 for crop in crops])[cells] * stoutness
    return Wheat(Field(cells, BLOCK_M, BLOCK_M, stacked(crops), relief), dry_g_m2, length_m)
