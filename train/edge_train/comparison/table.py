"""From held-out predictions to the rows of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.formats.table import format_csv
from edge_train.baseline import baseline_name
from edge_train.bootstrap import MIN_GROUPS, Interval, interval, resampled_rmse
from edge_train.comparison.entries import Entry
from edge_train.report.review import drawn_together
from edge_train.run import HeldOut
from edge_train.scores import Score, score

Repeats = Sequence[Sequence[HeldOut]]  # one model's predictions, for each seed
_MEAN, _BASELINE, _FIRST = 0, 1, 2


@dataclass(frozen=True)
class Difference:
    """In RMSE, from another line. Below zero is better."""

    line: int
    value: float
    interval: Interval
    drawn: int  # groups, plots or samples in each resample

    @property
    def verdict(self) -> str:
        if self.drawn < MIN_GROUPS:  # The interval is then too narrow.
            return "cannot tell"
        low, high = self.interval
        return "better" if high < 0 else "worse" if low > 0 else "cannot tell"


@dataclass(frozen=True)
class Line:
    number: int
    model: str
    variant: str
    loss: str
    score: Score
    interval: Interval  # of the RMSE
    from_baseline: Difference | None
    from_other: Difference | None
    latency_ms: float | None

    @property
    def other_line(self) -> int | None:
        return self.from_other.line if self.from_other else None


@dataclass(frozen=True)
class LabelTable:
    label: str
    unit: str
    rows: int
    resampled: str  # what the bootstrap drew, in words
    lines: list[Line]


def _resampled(
    groups: Sequence[str], plot_ids: Sequence[str], rows: int, repeats: int
) -> tuple[Sequence[str], str]:
    units, count = drawn_together(groups, plot_ids), len(set(groups))
    seeds = f" and {repeats} seeds" if repeats > 1 else ""
    if count >= MIN_GROUPS:
        return units, f"{count} groups{seeds}"
    drawn = f"{len(set(units))} plots" if units else f"{rows} samples"
    caveat = f", so they hold for these {count} groups and not for a new one" if count else ""
    return units, drawn + seeds + caveat


def label_table(
    column: int,
    entries: Sequence[Entry],
    predictions: Sequence[Repeats],
    latencies_ms: Sequence[float | None],
    groups: Sequence[str],
    plot_ids: Sequence[str],
) -> LabelTable | None:
    """None if no scored row has this label."""
    plan, first = entries[0].plan, predictions[0][0]
    known = [n for n, p in enumerate(first) if plan.rows[p.row].labels[column] is not None]
    if not known:
        return None
    label, repeats = plan.labels[column], len(predictions[0])
    measured = np.array([plan.rows[first[n].row].labels[column] for n in known], float)
    means = np.array([first[n].mean[column] for n in known])
    simple = np.array([label.clip((first[n].baseline or first[n].mean)[column]) for n in known])
    values: F64 = np.array(
        [[means] * repeats, [simple] * repeats]
        + [
            [[(run[n].values or run[n].mean)[column] for n in known] for run in x]
            for x in predictions
        ]
    )
    refused = [
        0,
        0,
        *(max(sum(not run[n].values for n in known) for run in x) for x in predictions),
    ]
    own = [[cells[first[n].row] for n in known] if cells else [] for cells in (groups, plot_ids)]
    units, resampled = _resampled(own[0], own[1], len(known), repeats)
    drawn = len(set(units)) or len(known)
    if drawn < MIN_GROUPS:
        resampled += f". With under {MIN_GROUPS} they are too narrow, so no difference is marked"
    draws = resampled_rmse(values - measured, units)
    scores = [
        score(label.name, np.vstack([np.c_[measured, run, means] for run in model]), count)
        for model, count in zip(values, refused, strict=True)
    ]

    def difference(n: int, other: int | None) -> Difference | None:
        if other is None or other == n:
            return None
        gap = scores[n].rmse - scores[other].rmse
        return Difference(other + 1, gap, interval(draws[n] - draws[other]), drawn)

    names = [("mean", "", ""), (baseline_name(plan.recipe.preprocess.kind), "", "")]
    names += [(entry.plan.recipe.name, entry.variant, entry.loss) for entry in entries]
    others = [None, _MEAN, *(_MEAN if x.against is None else x.against + _FIRST for x in entries)]
    lines = [
        Line(
            n + 1,
            *names[n],
            scores[n],
            interval(draws[n]),
            difference(n, _BASELINE),
            difference(n, others[n]),
            latency,
        )
        for n, latency in enumerate([None, None, *latencies_ms])
    ]
    return LabelTable(label.name, label.unit, len(known), resampled, lines)


def as_csv(tables: Sequence[LabelTable]) -> str:
    def spread(name: str) -> list[str]:
        return [name, f"{name}_low", f"{name}_high"]

    def cells(gap: Difference | None) -> list[float | None]:
        return [gap.value, *gap.interval] if gap else [None] * 3

    header = ["label", "unit", "line", "model", "variant", "loss", "rows", "refused"]
    header += [*spread("rmse"), "mae", "mape_percent", "bias", *spread("minus_baseline")]
    header += ["other_line", *spread("minus_other"), "latency_ms"]
    rows = [
        [
            *(table.label, table.unit, x.number, x.model, x.variant, x.loss),
            *(table.rows, x.score.refused, x.score.rmse, *x.interval),
            *(x.score.mae, x.score.mape, x.score.bias, *cells(x.from_baseline)),
            *(x.other_line, *cells(x.from_other), x.latency_ms),
        ]
        for table in tables
        for x in table.lines
    ]
    return format_csv(header, rows)
