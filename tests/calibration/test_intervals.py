from pathlib import Path

import numpy as np
import pytest

from edge_calibration.intervals import fit_interval, fraction_labels
from edge_runtime.composition import Composition
from edge_runtime.correction import reported
from edge_runtime.labels import Label
from edge_runtime.predictor import Predictor


def draw(rng, count):
    predicted = rng.uniform(50, 1500, count)
    return predicted * rng.lognormal(0, 0.15, count), predicted


@pytest.mark.parametrize("count", [9, 39])
def test_intervals_cover_nine_in_ten_new_values(count):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        interval, (measured, predicted) = fit_interval(*draw(rng, count), 0), draw(rng, 50)
        covered += list(np.abs(measured - predicted) <= interval.base + interval.slope * predicted)
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)


def test_export_error_widens_them_and_too_few_residuals_give_none():
    rows = draw(np.random.default_rng(0), 30)
    assert fit_interval(*rows, 50).base > fit_interval(*rows, 0).base
    assert fit_interval(rows[0][:8], rows[1][:8], 0) is None


def test_fractions_have_intervals_that_cover_nine_in_ten():
    rng, whole = np.random.default_rng(0), Composition(parts=("a", "b"))
    labels = [Label(name=name, unit="g", seen=(0, 9)) for name in ("all", "a", "b")]
    predicted = rng.uniform(1, 9, (2400, 3))
    measured = predicted * rng.lognormal(0, 0.2, predicted.shape)
    pairs = [*zip(measured[:400], predicted[:400], strict=True), ((1, None, 2), (1, 1, 1))]
    first, _ = fraction_labels(whole, labels, pairs, [0, 0, 0])
    shares = [x[400:, 1] / x[400:, 1:].sum(axis=1) for x in (measured, predicted)]
    assert np.mean(np.abs(shares[0] - shares[1]) <= first.interval.base) == pytest.approx(
        0.9, abs=0.03
    )
    assert reported(first, 0.99).high == 1
    assert fraction_labels(whole, labels, pairs[-9:], [0, 0, 0]) == ()


def test_a_value_with_no_interval_says_why():
    pinned = Path(__file__).parents[1] / "formats/1"  # trained on eight plots
    estimate = Predictor(pinned / "cloud.bundle").predict_file(pinned / "plots/clouds/sim-001.laz")
    assert (estimate.status, estimate.values["agb"].low) == ("ok", None)
    assert "no_interval" in estimate.flags
    assert "fewer than 9 held-out errors" in estimate.detail
