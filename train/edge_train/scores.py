"""Scores on held-out rows."""

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.schema import Strict


class Score(Strict):
    """A refused row is scored as if the training mean had been given, so refusing gains nothing."""

    label: str
    rows: int
    refused: int
    rmse: float
    mae: float
    bias: float
    mean_rmse: float  # of always predicting the training mean
    mape: float | None = None  # in percent, over the rows whose label is not zero
    r2: float | None = None
    rank: float | None = None  # Spearman's correlation


def rms(errors: F64) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _ranks(values: F64) -> F64:
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((ties.cumsum() - (ties - 1) / 2)[place])


def _rank_agreement(measured: F64, predicted: F64) -> float | None:
    if len(measured) < 3 or not np.ptp(measured) or not np.ptp(predicted):
        return None
    return float(np.corrcoef(_ranks(measured), _ranks(predicted))[0, 1])


def score(label: str, table: F64, refused: int) -> Score:
    """`table` has a row for each sample: measured, predicted, and the training mean."""
    measured, predicted, means = table.T
    errors, sized = predicted - measured, measured != 0
    return Score(
        label=label,
        rows=len(measured),
        refused=refused,
        rmse=rms(errors),
        mae=float(np.abs(errors).mean()),
        bias=float(errors.mean()),
        mean_rmse=rms(means - measured),
        mape=100 * float(np.abs(errors[sized] / measured[sized]).mean()) if sized.any() else None,
        r2=1 - rms(errors) ** 2 / float(measured.var()) if np.ptp(measured) else None,
        rank=_rank_agreement(measured, predicted),
    )


class MaskScore(Strict):
    """On held-out masks, at their own size."""

    masks: int
    mean_iou: float
    pixel_accuracy: float
    iou: dict[str, float | None]
    precision: dict[str, float | None]
