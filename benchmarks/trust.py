"""Coverage of the 90% intervals, and what a field calibration gains.

Name some of coverage, shift and sites to run only those. Predictions are kept in runs/trust.
"""

import functools
import itertools
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.runs import REQUESTS
from edge_calibration.field_fit import fit_correction, spread_over
from edge_calibration.intervals import fit_interval
from edge_runtime.cli.terminal import print_table
from edge_runtime.correction import Cut, reported
from edge_runtime.errors import InputError
from edge_runtime.formats.las import encode_las
from edge_runtime.labels import Label
from edge_runtime.predictor import Predictor
from edge_runtime.progress import silent
from edge_runtime.sim.trial import BUNDLE, simulate_plots
from edge_train.fitting import Fitter
from edge_train.planning import make_plan
from edge_train.scores import rms

FOLDER = Path("runs/trust")
# The default recipe for each kind of sample.
SETS = {
    "tundra": REQUESTS["tundra-height-profile"],
    "forest": REQUESTS["forest-height-profile"],
    "pasture": REQUESTS["pasture-dinov2-ridge"],
    "maize": REQUESTS["maize-spectral-cnn"],
    "forest-sites": replace(REQUESTS["forest-height-profile"], leave_out="site"),
    "maize-sites": replace(REQUESTS["maize-spectral-cnn"], leave_out="location"),
}
LABEL = Label(name="biomass", unit="as labelled", seen=(0, 1))
SEEDS = 200


def kept(name, compute):
    path = FOLDER / f"{name}.json"
    if not path.exists():
        values = compute()
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    return np.array(json.loads(path.read_text()), float)


@functools.cache
def planned(name):
    plan, folds = make_plan(SETS[name])
    return plan, folds, np.array([row.labels[0] for row in plan.rows])


@functools.cache
def fitter(name):
    plan, folds, _ = planned(name)
    return Fitter(plan, SETS[name].table.parent, folds.final, None, silent)


def without(name, *left_out):
    """Predictions for these folds by a model fitted on the others. All else is NaN."""
    names = planned(name)[1].names

    def compute():
        rows, values = np.isin(names, left_out), [None] * len(names)
        for p in fitter(name).predict(fitter(name).fit(~rows, ""), ~rows, rows):
            values[p.row] = p.values and p.values[0]
        return values

    return kept("-".join([name, *sorted(left_out)]), compute)


def out_of_fold(name):
    return np.fmax.reduce([without(name, fold) for fold in set(planned(name)[1].names)])


def holds(label, value, measured):
    shown = reported(label, value)
    return shown.low <= measured <= shown.high


def coverage():
    """An outer fold supplies no residual, and trains no model that supplies one."""
    rows, pooled = [], []
    for name in ("tundra", "forest", "pasture", "maize"):
        _, folds, measured = planned(name)
        predicted, covered, widths = out_of_fold(name), [], []
        for outer in set(folds.names):
            inner = np.fmax.reduce([without(name, outer, x) for x in set(folds.names) - {outer}])
            used = (folds.names != outer) & ~np.isnan(inner)
            interval = fit_interval(measured[used], inner[used], 0)
            label = LABEL.model_copy(update={"interval": interval})
            for row in np.flatnonzero((folds.names == outer) & ~np.isnan(predicted)):
                covered.append(holds(label, predicted[row], measured[row]))
                widths.append(interval.half_width(predicted[row]))
        # A refused sample counts as a miss.
        pooled.append((sum(covered), len(measured)))
        share, refused = sum(covered) / len(measured), len(measured) - len(covered)
        rows.append([name, len(measured), refused, 100 * share, np.mean(widths), measured.mean()])
    hits, samples = np.sum(pooled, axis=0).tolist()
    rows.append(["pooled", samples, sum(row[2] for row in rows), 100 * hits / samples, None, None])
    print_table(["set", "samples", "refused", "coverage, %", "half width", "mean label"], rows)


def calibrated(raw, cut, count):
    """From the suggested plots. `cut` is what cutting each plot would give."""
    chosen = spread_over(raw.tolist(), count)
    cuts = [Cut(plot_id=str(n), raw=raw[n], measured=cut[n]) for n in chosen]
    return fit_correction(LABEL, cuts).correction, np.delete(np.arange(len(raw)), chosen)


def simulated_wheat():
    predictor = Predictor(BUNDLE)
    return [
        (predictor.predict(encode_las(plot.cloud)).values["agb"].value, plot.crop.dry_g_m2)
        for plot in simulate_plots(150, seed=2718)
    ]


def shifted(raw, truth, drift, growth, cut_noise):
    """The model's values are multiplied by `drift`, and the crop's by `growth`.

    Each seed draws a field from the plots. Only its uncut plots are scored.
    """
    squares, covered = [], []
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        field = rng.permutation(len(raw))[: min(60, 3 * len(raw) // 4)]
        x, y = drift * raw[field], growth * truth[field]
        cut = y * rng.normal(1, cut_noise, len(y))
        try:
            correction, rest = calibrated(x, cut, 12)
            after = np.array([correction.apply(value) for value in x])
            covered += [holds(correction.label, after[n], cut[n]) for n in rest]
        except InputError:  # The field stays as it was.
            after, rest = x, np.arange(len(x))
        errors = raw[field] - truth[field], x - y, after - y, x * growth / drift - y
        squares.append([np.mean(e[rest] ** 2) for e in errors])
    unshifted, before, after, exact = np.mean(squares, axis=0)
    removed = [100 * (before - left) / (before - unshifted) for left in (after, exact)]
    return [unshifted**0.5, before**0.5, after**0.5, *removed, 100 * np.mean(covered)]


def shift():
    wheat = kept("simulated-wheat", simulated_wheat)
    wheat = wheat[~np.isnan(wheat[:, 0])].T
    shifts = [(1.25, 1), (0.75, 1), (1, 1.25), (1, 0.75)]
    cases = [("simulated wheat", *wheat, *pair, noise) for noise in (0, 0.1) for pair in shifts]
    for name in ("tundra", "forest", "pasture", "maize"):
        raw, measured = out_of_fold(name), planned(name)[2]
        cases += [(name, raw[~np.isnan(raw)], measured[~np.isnan(raw)], *x, 0) for x in shifts[::2]]
    header = ["field", "model", "crop", "cut noise", "RMSE unshifted", "shifted", "calibrated"]
    print_table(
        [*header, "added error removed, %", "by the exact factor, %", "coverage, %"],
        [[name, *case[2:], *shifted(*case)] for name, *case in cases],
    )


def at_site(raw, measured, count):
    """Each plot is corrected by the cuts suggested among the site's other plots."""
    after, covered, refused = raw.copy(), [], 0
    for n in range(len(raw)):
        try:
            correction, _ = calibrated(np.delete(raw, n), np.delete(measured, n), count)
        except InputError:
            refused += 1
            continue
        after[n] = correction.apply(raw[n])
        covered += [holds(correction.label, after[n], measured[n])] if count >= 9 else []
    share = 100 * np.mean(covered) if covered else None
    return [rms(raw - measured), rms(after - measured), measured.std(), share, refused]


def sites():
    rows = []
    for name, count in itertools.product(("maize-sites", "forest-sites"), (12, 6)):
        _, folds, measured = planned(name)
        for site in sorted(set(folds.names)):
            raw = without(name, site)
            valued, plots = ~np.isnan(raw), int(np.sum(folds.names == site))
            if plots > 12:
                found = [None] * 5
                if valued.sum() > count:
                    found = at_site(raw[valued], measured[valued], count)
                rows.append([f"{name}: {site}", plots, int(valued.sum()), count, *found])
    header = ["held-out site", "plots", "with a value", "cuts", "RMSE before", "after"]
    print_table([*header, "spread of labels", "coverage, %", "fits refused"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coverage, shift, sites)}
    for name in sys.argv[1:] or parts:
        parts[name]()
