"""`evaluate`: a bundle's scores on labelled samples."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.errors import InputError, SampleError
from edge_runtime.files import read_bytes
from edge_runtime.formats.plot_ids import ID_COLUMNS
from edge_runtime.formats.sample import MAX_SAMPLE_BYTES
from edge_runtime.formats.table import Table
from edge_runtime.labels import Label
from edge_runtime.messages import Estimate
from edge_runtime.parallel import in_parallel
from edge_runtime.predictor import Predictor
from edge_runtime.progress import Progress, silent
from edge_train.baseline import baseline_name, predict_baseline, simple_features
from edge_train.data.table import sample_paths
from edge_train.evaluation_labels import Labelled, check_scale, measured_values
from edge_train.report.leaks import HASH_LENGTH, PLOT_COLUMN, cut_hash, group_columns, group_hash
from edge_train.report.review import Case, Review, judge, score_warnings, some_of

NEW, SEEN = "new samples", "seen in training"


@dataclass(frozen=True)
class _Outcome:
    sha256: str
    estimate: Estimate
    baseline: F64 | None


def _outcome(predictor: Predictor, table: Table, row: int, path: str) -> _Outcome:
    try:
        data = read_bytes(table.path.parent / path, MAX_SAMPLE_BYTES)
    except InputError as error:
        raise InputError(f"{table.where(row)}: {error} Paths start at the table.") from error
    sha256, training = hashlib.sha256(data).hexdigest()[:HASH_LENGTH], predictor.model.training
    try:
        sample = predictor.model.preprocess.read(data, predictor.options)
    except SampleError as error:
        return _Outcome(sha256, predictor.refusal(error), None)
    estimate = predictor.estimate(sample)
    if not training or estimate.status != "ok":
        return _Outcome(sha256, estimate, None)
    weights = np.array(training.baseline)
    return _Outcome(sha256, estimate, predict_baseline(weights, simple_features(sample)))


def _of_whole_plots(outcomes: Sequence[_Outcome], plots: Sequence[Estimate]) -> list[_Outcome]:
    """The baseline of one tile would not be its plot's, so tiled plots have none."""
    tiled = any("tiles" in plot.quality for plot in plots)
    return [
        _Outcome(x.sha256, plot, None if tiled or plot.status != "ok" else x.baseline)
        for x, plot in zip(outcomes, plots, strict=True)
    ]


def _plot_ids(table: Table) -> list[str]:
    return table.text(PLOT_COLUMN) if table.has(PLOT_COLUMN) else [""] * len(table.rows)


def _seen(
    predictor: Predictor, table: Table, values: F64, outcomes: Sequence[_Outcome]
) -> list[bool]:
    training = predictor.model.training
    known = set(training.samples if training else ())
    return [
        outcome.sha256 in known or cut_hash(plot_id, labels) in known
        for outcome, plot_id, labels in zip(outcomes, _plot_ids(table), values, strict=True)
    ]


def _leaks(predictor: Predictor, table: Table, seen: Sequence[bool]) -> list[str]:
    training, paths = predictor.model.training, sample_paths(table)
    if not training:
        return [
            "this bundle does not record its training samples, so any that are among these would "
            "flatter the scores unnoticed."
        ]
    found = []
    if any(seen):
        names = [path for path, is_seen in zip(paths, seen, strict=True) if is_seen]
        found.append(
            f"{len(names):,} of the {len(paths):,} samples were in training ({some_of(names)}). "
            "Their scores flatter the model, so they are kept apart."
        )
    for column, cells in group_columns(table, training.groups).items():
        known = set(training.groups.get(column, ()))
        new = (cell for cell, is_seen in zip(cells, seen, strict=True) if not is_seen)
        if both := [cell for cell in dict.fromkeys(new) if group_hash(cell) in known]:
            found.append(
                f"training also had samples of {column} {some_of(both)}. Expect larger errors for "
                f"a {column} that is new."
            )
    return found


def _cut_rows(
    predictor: Predictor, label: str, table: Table, outcomes: Sequence[_Outcome]
) -> set[int]:
    """The plots that this label's calibration was fitted on, which would flatter its scores.

    One is known by its name, or by the raw value: its file may be named in another way.
    """
    if label not in predictor.corrections:
        return set()
    cuts = predictor.corrections[label].cuts
    plot_ids, raws = {cut.plot_id for cut in cuts}, {cut.raw for cut in cuts if cut.raw}
    stems = [Path(path).stem for path in sample_paths(table)]
    names = zip(stems, *map(table.text, filter(table.has, ID_COLUMNS)), strict=True)
    return {
        row
        for row, (own, outcome) in enumerate(zip(names, outcomes, strict=True))
        if plot_ids.intersection(own) or outcome.estimate.values[label].raw in raws
    }


def _case(
    label: Label,
    name: str,
    group: str,
    plot_id: str,
    measured: float,
    mean: float,
    outcome: _Outcome,
    column: int,
) -> Case:
    x = outcome.estimate.values[label.name]
    return Case(
        name,
        group,
        ": ".join(filter(None, [outcome.estimate.status, outcome.estimate.detail])),
        measured,
        x.value,
        mean,
        baseline=None if outcome.baseline is None else float(outcome.baseline[column]),
        bounds=None if x.low is None or x.high is None else (x.low, x.high),
        plot_id=plot_id,
    )


def evaluate(
    predictor: Predictor,
    labelled: Labelled,
    group: str | None = None,
    progress: Progress = silent,
    known: Mapping[str, Estimate] | None = None,
) -> Review:
    """Scores by the column `group`; by default, by the column that grouped the training rows.

    `known` holds whole plots' estimates, by the path of each plot's first sample.
    """
    model, training = predictor.model, predictor.model.training
    table, values = measured_values(labelled, model)
    grouped = [
        x for x in (training.groups if training else ()) if x != PLOT_COLUMN and table.has(x)
    ]
    group = group or next(iter(grouped), None)
    groups = [x or "(none)" for x in table.text(group)] if group else [""] * len(table.rows)
    paths = sample_paths(table)
    outcomes = in_parallel(
        lambda n: _outcome(predictor, table, n, paths[n]), range(len(paths)), "Predicting", progress
    )
    if known:
        outcomes = _of_whole_plots(outcomes, [known[path] for path in paths])
    if not any(outcome.estimate.status == "ok" for outcome in outcomes):
        first = outcomes[0].estimate
        raise InputError(
            f"No sample was given a value. {paths[0]} is {first.status}: {first.detail}."
        )
    names = list(zip(paths, groups, _plot_ids(table), strict=True))
    seen, judgements, left_out = _seen(predictor, table, values, outcomes), [], []
    for column, label in enumerate(model.labels):
        present = np.flatnonzero(~np.isnan(values[:, column])).tolist()
        if cut := _cut_rows(predictor, label.name, table, outcomes).intersection(present):
            present = [n for n in present if n not in cut]
            left_out.append(
                f"the scores of {label.name} leave out {len(cut):,} samples "
                f"({some_of([paths[n] for n in sorted(cut)])}), because the calibration was "
                "fitted on their plots."
            )
        for part in (NEW, SEEN):
            if rows := [n for n in present if seen[n] == (part == SEEN)]:
                mean = training.means[column] if training else float(values[present, column].mean())
                cases = [
                    _case(label, *names[n], values[n, column], mean, outcomes[n], column)
                    for n in rows
                ]
                judgements.append(
                    judge(label, part if training else "all samples", cases, bool(group))
                )
    if not judgements:
        raise InputError(
            f"The calibration was fitted on every plot in {labelled.table}, so none is left to "
            "score. Give other plots, or see the leave-one-out error of `calibrate field fit`."
        )
    for judged in judgements:
        pairs = [(x.measured, x.value) for x in judged.cases if x.value is not None]
        check_scale(labelled, judged.label, pairs)
    baseline, bundle = baseline_name(model.preprocess.kind), predictor.bundle
    return Review(
        title=f"Evaluation: {bundle.name} on {labelled.table.name}",
        facts=[
            f"The model {bundle.name} ({bundle.hash}) is {model.recipe}, trained on "
            f"{model.samples:,} {'simulated ' * model.simulated}samples and exported for "
            f"{bundle.manifest.target}. It ran on {predictor.backend}.",
            *(f"Calibrated: {name} = {x.formula}." for name, x in predictor.corrections.items()),
        ],
        warnings=[
            *left_out,
            *_leaks(predictor, table, seen),
            *(x for one in judgements if one.part != SEEN for x in score_warnings(one, baseline)),
        ],
        judgements=judgements,
        group_column=group or "",
        baseline=baseline,
        mean="the training mean" if training else "the mean of these samples",
    )
