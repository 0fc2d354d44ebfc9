"""Fitting a correction to cuts, and judging it by leaving each one out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_calibration.intervals import fit_interval
from edge_runtime.arrays import F64
from edge_runtime.correction import Correction, Cut
from edge_runtime.errors import InputError
from edge_runtime.labels import Label

MIN_CUTS, MIN_CUTS_FOR_LINE, MAX_CUTS = 3, 10, 2000
_GROSS = 5  # No field differs from a model by this factor, but a wrong unit or a typing slip does.
_CAUTION = 2  # An offset starts to count once its square is this many times its variance.
_FLATTEST = 0.1  # of the plain scale, so that a line keeps the order of the plots


@dataclass(frozen=True)
class Fit:
    correction: Correction
    held_out: list[float]  # each cut's value, as corrected by the other cuts
    rmse_before: float
    rmse_after: float
    rmse_rejected: float | None  # of a correction that was dropped, as it did not lower the error


def _line(raw: F64, measured: F64, with_offset: bool) -> tuple[float, float]:
    """Scale and offset. The line turns from a plain scale only as far as the cuts support."""
    if raw.sum() <= 0 or measured.sum() <= 0:
        return 1.0, 0.0
    if not with_offset or not np.ptp(raw):
        return float(measured.sum() / raw.sum()), 0.0
    # Heavy plots err more, by the same rule as the intervals, so they count for less.
    spread = np.abs(raw).mean() + np.abs(raw)
    x, one, y = raw / spread, 1 / spread, measured / spread
    plain, drift = float(x @ y / (x @ x)), float(x @ one / (x @ x))
    apart = one - drift * x  # what an offset can explain and a scale cannot
    offset = float(apart @ y / (apart @ apart))
    errors = y - plain * x - offset * apart
    doubt = _CAUTION * float(errors @ errors / (apart @ apart)) / (len(raw) - 2)
    if plain <= 0 or offset**2 <= max(doubt, (1e-6 * measured.mean()) ** 2):
        return (plain if plain > 0 else 1.0), 0.0
    offset -= doubt / offset
    if drift * offset > (1 - _FLATTEST) * plain:
        offset = (1 - _FLATTEST) * plain / drift
    return plain - drift * offset, offset


def _check_plausible(label: Label, cuts: Sequence[Cut], raw: F64, measured: F64) -> None:
    if not MIN_CUTS <= len(cuts) <= MAX_CUTS:
        raise InputError(
            f"A calibration takes {MIN_CUTS} to {MAX_CUTS} cut plots that have a result, and "
            f"{label.name} has {len(cuts)}. Twelve is a good number."
        )
    if raw.sum() <= 0 or not 1 / _GROSS < measured.sum() / raw.sum() < _GROSS:
        typical = np.median(measured) / np.median(raw) if np.median(raw) > 0 else 0
        if not 1 / _GROSS < typical < _GROSS:
            raise InputError(
                f"The cuts average {measured.mean():.4g} {label.unit}, and the model's "
                f"{label.name} {raw.mean():.4g}. That is too far apart for a calibration. Check "
                "the sheet's units, its areas, and whether its masses are dry or fresh."
            )
    expected = raw * np.median(measured[raw > 0] / raw[raw > 0])
    errors = np.abs(measured - expected) / (expected.mean() + expected + 1e-12)
    apart = (measured > _GROSS * expected) | (expected > _GROSS * measured)
    slips = np.flatnonzero(apart & (errors > max(8 * float(np.median(errors)), 0.2)))
    for n in slips.tolist():
        raise InputError(
            f"The cut of plot {cuts[n].plot_id} gives {measured[n]:.4g} {label.unit} of "
            f"{label.name}, where the other cuts suggest {expected[n]:.4g}. Check its row for a "
            "slip. If the plot really is unlike the rest, remove the row."
        )


def _rmse(errors: F64) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def fit_correction(label: Label, cuts: Sequence[Cut]) -> Fit:
    """A scale from few cuts, and a line from ten. Neither is kept unless it lowers the error."""
    raw, measured = np.array([(cut.raw, cut.measured) for cut in cuts]).reshape(-1, 2).T
    _check_plausible(label, cuts, raw, measured)
    with_offset = len(cuts) >= MIN_CUTS_FOR_LINE
    lines = (_line(np.delete(raw, n), np.delete(measured, n), with_offset) for n in range(len(raw)))
    held_out = np.array([label.clip(a * x + b) for (a, b), x in zip(lines, raw, strict=True)])
    (scale, offset), rejected = _line(raw, measured, with_offset), None
    if _rmse(held_out - measured) >= _rmse(raw - measured):
        scale, offset, rejected, held_out = 1.0, 0.0, _rmse(held_out - measured), raw
    # These errors are the bundle's own, so they hold the export's error already.
    found = {"rmse": _rmse(held_out - measured), "interval": fit_interval(measured, held_out, 0)}
    return Fit(
        Correction(
            label=label.model_copy(update=found), scale=scale, offset=offset, cuts=tuple(cuts)
        ),
        held_out.tolist(),
        rmse_before=_rmse(raw - measured),
        rmse_after=_rmse(held_out - measured),
        rmse_rejected=rejected,
    )


def spread_over(values: Sequence[float], count: int) -> list[int]:
    """The middle plot of each of `count` equal shares, from the lightest to the heaviest.

    That spans the range and still mirrors the field, which the scale and the interval rely on.
    """
    order = np.argsort(values, kind="stable")
    return [int(order[(2 * share + 1) * len(order) // (2 * count)]) for share in range(count)]
