"""The simple baseline that a model has to beat: a ridge regression on a few plain statistics.

Bundles store its weights, so the features must never change.
"""

from typing import Any

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.preprocess.bands import Tile
from edge_runtime.preprocess.canopy import Canopy
from edge_train.heads import feature_scale

# On a few dozen samples, leave-one-out can favour a lighter penalty, which extrapolates wildly.
_PENALTIES = np.logspace(0, 5, 11)
_NAMES = {"cloud": "height percentiles", "bands": "band statistics"}


def baseline_name(preprocess_kind: str) -> str:
    return f"ridge on {_NAMES.get(preprocess_kind, 'colour statistics')}"


def simple_features(sample: Any) -> F64:
    if isinstance(sample, Canopy):
        heights = sample.heights
        mean = heights.mean_power(1)
        spread = np.sqrt(max(heights.mean_power(2) - mean**2, 0))
        return np.array([*heights.quantile([0.1, 0.25, 0.5, 0.75, 0.9, 0.95]), mean, spread])
    if isinstance(sample, Tile):
        values = sample.values.astype(float)
    else:
        step = max(min(sample.pixels.shape[:2]) // 100, 1)
        colours = sample.pixels[::step, ::step].reshape(-1, 3).astype(float)
        values = np.column_stack([colours, 255 * (colours @ [-1, 2, -1] >= 20)])
    return np.concatenate([values.mean(axis=0), values.std(axis=0)])


def _ridge(features: F64, labels: F64) -> F64:
    """With the penalty that gives the least leave-one-out error."""
    mean, scale = features.mean(axis=0), feature_scale(features)
    u, singular, vt = np.linalg.svd((features - mean) / scale, full_matrices=False)
    centred = labels - labels.mean()
    along = centred @ u
    kept = singular**2 / (singular**2 + _PENALTIES[:, None])
    leverage = kept @ (u**2).T + 1 / len(labels)
    errors = (centred - (kept * along) @ u.T) / np.maximum(1 - leverage, 1e-12)
    penalty = _PENALTIES[np.square(errors).sum(axis=1).argmin()]
    weights = (along * singular / (singular**2 + penalty)) @ vt / scale
    return np.append(weights, labels.mean() - weights @ mean)


def fit_baseline(features: F64, labels: F64) -> F64:
    """A row of weights for each column of `labels`, in which NaN is unmeasured."""
    return np.array([_ridge(features[~np.isnan(y)], y[~np.isnan(y)]) for y in labels.T])


def predict_baseline(weights: F64, features: F64) -> F64:
    return np.asarray(features @ weights[:, :-1].T + weights[:, -1])
