"""Paired bootstrap intervals of RMSE: every model is scored on the same resamples."""

from collections.abc import Sequence

import numpy as np

from edge_runtime.arrays import F64

MIN_GROUPS = 10  # With fewer, resampling whole groups gives intervals that are too narrow.
_DRAWS, _CHUNK = 4000, 100
Interval = tuple[float, float]


def resampled_rmse(errors: F64, groups: Sequence[str] = ()) -> F64:
    """From errors by model, repeat and row, to RMSE by model and draw.

    Whole `groups` are drawn, if there are any, because their rows err alike. So are the repeats.
    """
    models, repeats, rows = errors.shape
    unit = np.unique(groups, return_inverse=True)[1] if len(groups) else np.arange(rows)
    sizes, rng = np.bincount(unit), np.random.default_rng(0)
    squares = np.array([np.bincount(unit, x) for x in np.square(errors).reshape(-1, rows)])

    def counts(items: int) -> F64:
        return rng.multinomial(items, np.full(items, 1 / items), _CHUNK).astype(float).T

    chunks = []
    for _ in range(_DRAWS // _CHUNK):
        drawn = counts(len(sizes))
        by_repeat = (squares @ drawn / (sizes @ drawn)).reshape(models, repeats, -1)
        chunks.append((by_repeat * counts(repeats)).mean(axis=1))
    return np.asarray(np.sqrt(np.hstack(chunks)))


def interval(draws: F64) -> Interval:
    """The middle 90%."""
    low, high = np.percentile(draws, [5, 95])
    return float(low), float(high)
