"""Quantiles and outlier limits from histograms: linear time, and blind to order and density."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edge_runtime.arrays import F64, Array
from edge_runtime.preprocess.simd import BLOCK, kernel

_BINS = 2048
_TAIL = 0.01  # Only the outer 1% at each end can be outliers.
_SLAB = 0.1  # They begin past a slab this thick, as a share of the span between the tails,
_SPARSE = 0.0005  # that holds less than this share of the points.


def extremes(values: Array) -> tuple[float, float]:
    return float(values.min()), float(values.max())


@kernel
def _shares_below(values: Array, low: float, high: float) -> F64:
    counts, bins = np.zeros(_BINS + 2, np.int64), np.empty(BLOCK, np.int32)
    scale = _BINS * (1 - 1e-9) / (high - low)
    for start in range(0, len(values), BLOCK):
        block = values[start : start + BLOCK]
        for n in range(len(block)):
            bins[n] = np.int32(min(max((block[n] - low) * scale + 1, 0.0), _BINS + 1.0))
        for n in range(len(block)):
            counts[np.uint32(bins[n])] += 1
    return np.cumsum(counts[:-1]) / len(values)


@dataclass(frozen=True)
class Histogram:
    edges: F64
    below: F64  # the share of the values below each edge

    @classmethod
    def of(cls, values: Array, limits: tuple[float, float] | None = None) -> "Histogram":
        low, high = limits or extremes(values)
        high = max(high, low + 1e-6, low + abs(low) * 1e-12)
        return cls(np.linspace(low, high, _BINS + 1), _shares_below(values, low, high))

    def quantile(self, shares: ArrayLike) -> F64:
        return np.asarray(np.interp(np.asarray(shares), self.below, self.edges))

    def share_below(self, values: ArrayLike) -> F64:
        return np.asarray(np.interp(np.asarray(values), self.edges, self.below))

    def mean_power(self, power: int) -> float:
        return float(np.diff(self.below) @ ((self.edges[1:] + self.edges[:-1]) / 2) ** power)


def dense_range(values: Array) -> tuple[float, float]:
    """The range outside which values are strays, such as dust, birds or multipath."""
    histogram = Histogram.of(values)
    for _ in range(6):  # Far strays squeeze the rest into a few bins, so zoom in.
        edges = histogram.edges
        low, high = histogram.quantile([_TAIL, 1 - _TAIL])
        if edges[-1] - edges[0] <= 8 * (high - low):
            break
        pad = high - low + 2 * (edges[1] - edges[0])
        histogram = Histogram.of(values, (max(edges[0], low - pad), min(edges[-1], high + pad)))

    edges, slab = histogram.edges, _SLAB * (high - low)
    above = histogram.share_below(edges + slab) - histogram.below
    beneath = histogram.below - histogram.share_below(edges - slab)
    top = edges[(edges >= high) & (above < _SPARSE)].min(initial=edges[-1]) + slab
    bottom = edges[(edges <= low) & (beneath < _SPARSE)].max(initial=edges[0]) - slab
    return float(max(bottom, edges[0])), float(min(top, edges[-1]))
