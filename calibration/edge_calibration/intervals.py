"""90% prediction intervals from held-out residuals."""

import math
from collections.abc import Sequence

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.composition import Composition
from edge_runtime.labels import MIN_RESIDUALS, Interval, Label, fraction_label

_NORMAL_90 = 1.645


def _conformal(errors: F64) -> float:
    """The size that a new error stays within nine times in ten."""
    return float(np.sort(errors)[math.ceil(9 * (len(errors) + 1) / 10) - 1])


def fit_interval(measured: F64, predicted: F64, export_rms: float) -> Interval | None:
    """A conformal interval that grows with the value, or None with too few residuals.

    Its shape is fixed, not fitted: twice as wide at the mean value as at zero.
    """
    if len(measured) < MIN_RESIDUALS:
        return None
    typical = float(np.abs(predicted).mean()) or 1.0
    slope = _conformal(np.abs(measured - predicted) / (typical + np.abs(predicted)))
    return Interval(base=math.hypot(slope * typical, _NORMAL_90 * export_rms), slope=slope)


def fraction_labels(
    composition: Composition | None,
    labels: Sequence[Label],
    pairs: Sequence[tuple[Sequence[float | None], Sequence[float]]],
    export_rms: Sequence[float],
) -> tuple[Label, ...]:
    """The parts' fractions, with intervals of one width.

    `pairs` holds each held-out row's measured and predicted labels.
    """
    if not composition or not composition.fraction_names:
        return ()
    columns = [[label.name for label in labels].index(part) for part in composition.parts]
    parts = np.array(pairs, float).reshape(-1, 2, len(labels))[..., columns]
    parts = parts[(parts.sum(axis=2) > 0).all(axis=1)]  # This also drops rows that lack a part.
    if len(parts) < MIN_RESIDUALS:
        return ()
    totals = parts.sum(axis=2, keepdims=True)
    errors = np.abs(np.diff(parts / totals, axis=1))[:, 0]
    drift = _NORMAL_90 * max(export_rms[n] for n in columns) / float(np.median(totals))
    return tuple(
        fraction_label(name, Interval(base=math.hypot(_conformal(column), drift), slope=0))
        for name, column in zip(composition.fraction_names, errors.T, strict=True)
    )
