"""Judging predictions: pooled and by group, beside the baselines, with warnings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.labels import Label
from edge_train.bootstrap import MIN_GROUPS, interval, resampled_rmse
from edge_train.report.charts import number
from edge_train.scores import MaskScore, Score, score

Curve = Sequence[Mapping[str, float]]  # what was logged at each epoch
FEWEST_TO_RANK = 5
_ONE_IN_A_HUNDRED = 2.33  # standard deviations


@dataclass(frozen=True)
class Case:
    """One label of one sample."""

    name: str
    group: str
    status: str
    measured: float
    value: float | None
    mean: float
    baseline: float | None
    bounds: tuple[float, float] | None = None
    plot_id: str = ""


@dataclass(frozen=True)
class Judgement:
    label: Label
    part: str  # which samples, as in "held out"
    cases: Sequence[Case]
    score: Score
    mean: Score
    baseline: Score | None
    gap: tuple[float, float] | None  # 90% range of the RMSE minus the stronger rival's
    rival_is_baseline: bool  # Otherwise it is the mean.
    groups: dict[str, Score]
    rank_within: float | None  # the mean over groups
    coverage: float | None  # of the 90% interval


@dataclass(frozen=True)
class Review:
    title: str
    facts: Sequence[str]
    warnings: Sequence[str]
    judgements: Sequence[Judgement]
    group_column: str
    baseline: str  # its name
    mean: str = "the training mean"
    mask_score: MaskScore | None = None
    curve: Curve = ()
    fold_curves: Sequence[Curve] = ()
    size_curves: Mapping[str, list[tuple[float, float]]] = field(default_factory=dict)
    no_curves: str = ""  # why there are none


def _given(cases: Sequence[Case], values: Sequence[float | None]) -> list[float]:
    return [case.mean if x is None else x for case, x in zip(cases, values, strict=True)]


def _score(name: str, cases: Sequence[Case], values: Sequence[float | None]) -> Score:
    columns = [[x.measured for x in cases], _given(cases, values), [x.mean for x in cases]]
    return score(name, np.array(columns).T, sum(x is None for x in values))


def drawn_together(groups: Sequence[str], plot_ids: Sequence[str]) -> Sequence[str]:
    """Groups if there are enough, or else plots: their tiles share one label. Empty for neither."""
    if len(set(groups)) >= MIN_GROUPS:
        return groups
    return plot_ids if all(plot_ids) and len(set(plot_ids)) < len(plot_ids) else ()


def _gap(errors: F64, groups: Sequence[str]) -> tuple[float, float] | None:
    if (len(set(groups)) or errors.shape[1]) < MIN_GROUPS:
        return None
    model, other = resampled_rmse(errors[:, None], groups)
    return interval(model - other)


def judge(label: Label, part: str, cases: Sequence[Case], by_group: bool = False) -> Judgement:
    """With `by_group`, the bootstrap draws whole groups, as their samples err alike."""
    values, means = [x.value for x in cases], [x.mean for x in cases]
    plain = [None if x.baseline is None else label.clip(x.baseline) for x in cases]
    has_baseline = any(x is not None for x in plain)
    members: dict[str, list[Case]] = {}
    for case in sorted(
        cases, key=lambda case: case.group.zfill(12) if case.group.isdigit() else case.group
    ):
        members.setdefault(case.group, []).append(case)
    groups = {key: _score(label.name, xs, [x.value for x in xs]) for key, xs in members.items()}
    ranks = [
        (s.rank, s.rows) for s in groups.values() if s.rank is not None and s.rows >= FEWEST_TO_RANK
    ]
    covered = [x.bounds[0] <= x.measured <= x.bounds[1] for x in cases if x.bounds]
    mean, baseline = _score(label.name, cases, means), _score(label.name, cases, plain)
    rival = plain if baseline.rmse < mean.rmse else means
    errors = np.array([_given(cases, values), _given(cases, rival)]) - [x.measured for x in cases]
    units = drawn_together([x.group for x in cases if by_group], [x.plot_id for x in cases])
    return Judgement(
        label,
        part,
        cases,
        score=_score(label.name, cases, values),
        mean=mean,
        baseline=baseline if has_baseline else None,
        gap=_gap(errors, units),
        rival_is_baseline=rival is plain,
        groups=groups,
        rank_within=sum(r * n for r, n in ranks) / sum(n for _, n in ranks) if ranks else None,
        coverage=float(np.mean(covered)) if covered else None,
    )


def score_warnings(judged: Judgement, baseline: str) -> list[str]:
    score, found = judged.score, []
    subject = f"for {judged.label.name} ({judged.part}), the model"
    if score.rmse >= score.mean_rmse:
        found.append(
            f"{subject} does no better than the mean: RMSE {number(score.rmse)} against "
            f"{number(score.mean_rmse)}."
        )
    elif judged.baseline and score.rmse >= judged.baseline.rmse:
        found.append(
            f"{subject} does not beat the simple baseline, a {baseline}: RMSE "
            f"{number(score.rmse)} against {number(judged.baseline.rmse)}."
        )
    if score.refused > 0.02 * score.rows:
        found.append(f"{subject} refuses {score.refused} of {score.rows} samples.")
    if judged.coverage is not None:
        chance = _ONE_IN_A_HUNDRED * (0.9 * 0.1 / (score.rows - score.refused)) ** 0.5
        if judged.coverage < min(0.85, 0.9 - chance):
            found.append(
                f"{subject}'s 90% interval holds only {judged.coverage:.0%} of the measured "
                "values. Fit it to this field with `biomass calibrate field`."
            )
    return found


def shown_bias(score: Score) -> float:
    """Rounding leaves a trace where the bias is really zero."""
    return score.bias if abs(score.bias) > 1e-4 * score.rmse else 0.0


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
