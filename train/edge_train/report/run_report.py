"""The report at the end of training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_runtime.bundle import Training
from edge_runtime.files import write_atomically
from edge_train.baseline import baseline_name, fit_baseline, simple_features
from edge_train.data.checks import MIN_FIT_ROWS
from edge_train.data.folds import Folds
from edge_train.fitting import Fitter
from edge_train.report.leaks import (
    HASH_LENGTH,
    PLOT_COLUMN,
    cut_hash,
    group_hash,
    straddling,
)
from edge_train.report.page import render
from edge_train.report.review import Case, Review, judge, score_warnings
from edge_train.report.summary import summarise
from edge_train.request import Request
from edge_train.run import HeldOut, Record, scores_of

REPORT, SUMMARY = "report.html", "report.json"
_FEWEST_FOR_SIZES = 30
_SHARES = (0.25, 0.5)


def _cases(
    record: Record,
    predictions: Sequence[HeldOut],
    column: int,
    groups: Sequence[str],
    plot_ids: Sequence[str],
) -> list[Case]:
    return [
        Case(
            record.plan.rows[p.row].path,
            groups[p.row],
            p.status,
            measured,
            value=p.values[column] if p.values else None,
            mean=p.mean[column],
            baseline=p.baseline[column] if p.baseline else None,
            plot_id=plot_ids[p.row] if plot_ids else "",
        )
        for p in predictions
        if (measured := record.plan.rows[p.row].labels[column]) is not None
    ]


def review_of(
    record: Record, column: str = "fold", groups: Sequence[str] = (), plot_ids: Sequence[str] = ()
) -> Review:
    """The scores of a run, by the `groups` of its rows or else by fold."""
    plan, model = record.plan, record.model
    names = groups or [row.fold for row in plan.rows]
    judgements = [
        judge(label, part, cases, by_group=bool(groups))
        for n, label in enumerate(model.labels)
        for part, predictions in (("held out", record.held_out), ("test", record.tested))
        if (cases := _cases(record, predictions, n, names, plot_ids))
    ]
    baseline = baseline_name(model.preprocess.kind)
    return Review(
        title=f"Training report: {model.recipe}",
        facts=[
            f"Trained on {model.samples:,} {'simulated ' * model.simulated}samples, and scored by "
            f"{plan.validation}. Each prediction is from a model that was not fitted on its sample."
        ],
        warnings=[x for judged in judgements for x in score_warnings(judged, baseline)],
        judgements=judgements,
        group_column=column,
        baseline=baseline,
        mask_score=record.mask_score,
        curve=record.curve,
        fold_curves=record.fold_curves,
        no_curves=f"This model has no epochs, and a curve by training size needs "
        f"{_FEWEST_FOR_SIZES} samples.",
    )


def _size_curves(
    record: Record, fitter: Fitter, folds: Folds
) -> dict[str, list[tuple[float, float]]]:
    """Held-out error with a part of each fold's training rows. Only a head is cheap to refit."""
    plan = record.plan
    if plan.recipe.learns_labels or record.model.samples < _FEWEST_FOR_SIZES:
        return {}
    splits = folds.scored()
    known = ~np.isnan(np.array([row.labels for row in plan.rows], float))
    draws, full = np.random.default_rng(plan.seed), float(np.mean([x.sum() for x, _ in splits]))
    orders = [draws.permutation(np.flatnonzero(fitted)) for fitted, _ in splits]
    curves: dict[str, list[tuple[float, float]]] = {label.name: [] for label in plan.labels}
    for share in _SHARES:
        subsets = [np.isin(range(len(known)), x[: round(share * len(x))]) for x in orders]
        if any(known[rows].sum(axis=0).min() < MIN_FIT_ROWS for rows in subsets):
            continue
        # Judged by the range of the whole fold, so that the same rows are refused at each size.
        predictions = [
            prediction
            for rows, (fitted, held_out) in zip(subsets, splits, strict=True)
            for prediction in fitter.predict(fitter.fit(rows, "Learning curve"), fitted, held_out)
        ]
        for score in scores_of(plan, predictions):
            curves[score.label].append((share * full, score.rmse))
    return {s.label: [*curves[s.label], (full, s.rmse)] for s in record.scores if curves[s.label]}


def _training(
    record: Record, fitter: Fitter, request: Request, groups: dict[str, list[str]]
) -> Training:
    plan, rows, network = record.plan, record.fitted_rows, record.plan.recipe.network
    labels = np.array([plan.rows[n].labels for n in rows], float)
    weights = fit_baseline(np.array([simple_features(fitter.sample(n)) for n in rows]), labels)
    seen = {plan.rows[n].sha256 for n in rows}.union(plan.start.seen if plan.start else ())
    seen |= {mask.photo.sha256 for mask in plan.masks if mask.photo.fold == "train"}
    if ids := groups.get(PLOT_COLUMN):
        seen |= set(filter(None, (cut_hash(ids[n], plan.rows[n].labels) for n in rows)))
    units = [label.unit for label in plan.labels] if request.is_cover else list(request.units)
    return Training(
        units=tuple(units * (len(plan.labels) // len(units))),
        means=tuple(np.nanmean(labels, axis=0).tolist()),
        baseline=tuple(map(tuple, weights.tolist())),
        samples=tuple(sorted(sha256[:HASH_LENGTH] for sha256 in seen)),
        groups={
            column: tuple(sorted({group_hash(cells[n]) for n in rows if cells[n]}))
            for column, cells in groups.items()
        },
        mask_values=network.classes if network and request.is_cover else {},
    )


def review_run(
    record: Record, fitter: Fitter, folds: Folds, request: Request, folder: Path
) -> Record:
    """Write the run's report. Returns the record, with what `evaluate` will need of training."""
    groups, named = folds.columns, request.leave_out or request.group or ""
    own = groups.get(named.casefold(), ())
    review = review_of(record, named if own else "fold", own, groups.get(PLOT_COLUMN, ()))
    warnings = [*straddling(folds), *review.warnings]
    review = replace(review, warnings=warnings, size_curves=_size_curves(record, fitter, folds))
    write_atomically(folder / REPORT, render(review).encode(errors="replace"))
    write_atomically(folder / SUMMARY, summarise(review).model_dump_json(indent=1).encode())
    training = _training(record, fitter, request, groups)
    return record.model_copy(
        update={"model": record.model.model_copy(update={"training": training})}
    )
