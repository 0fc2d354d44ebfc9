"""`train`: cross-validate, refit on all rows, and write the run."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_runtime.bundle import ModelCard
from edge_runtime.errors import InputError
from edge_runtime.files import write_atomically
from edge_runtime.formats.table import format_csv
from edge_runtime.labels import Label
from edge_runtime.progress import Progress, silent
from edge_train.data.folds import Folds
from edge_train.data.samples import file_hash
from edge_train.fitting import Fitter
from edge_train.model import Model
from edge_train.planning import make_plan
from edge_train.report.run_report import review_run
from edge_train.request import Request
from edge_train.run import (
    RECORD,
    RUNS,
    HeldOut,
    Plan,
    Record,
    Run,
    mark_latest,
    read_run,
    scores_of,
)
from edge_train.scores import rms
from edge_train.team import join
from edge_train.validation import Fold, predictions_of, validate

_WORK = "unfinished"  # checkpoints and finished folds, until the run is complete


def train(request: Request, out: Path | str | None = None, progress: Progress = silent) -> Run:
    """Train a model. The same call again resumes an interrupted run, or returns a finished one.

    Under torchrun, every process makes this call, and the first writes the run.
    """
    team = join()
    plan, folds = make_plan(request)
    team.require_same(plan.hash)
    folder = Path(out) if out else RUNS / f"{plan.recipe.name}-{plan.hash}"
    work, data = folder / _WORK / plan.hash, request.table.parent.resolve()
    if not team.by_first(lambda: _is_finished(plan, folder)):
        fitter = Fitter(plan, data, folds.final, work, progress, team)
        splits = [(~rows, rows) for rows in folds.held_out()]
        done = validate(lambda: fitter, splits, work, team, watch=True)
        model = fitter.fit(folds.final, "Final model", ~folds.final & ~folds.test)
        team.by_first(lambda: _write(plan, folds, done, fitter, model, request, folder))
    team.by_first(lambda: mark_latest(folder))
    return team.by_first(lambda: read_run(folder))


def _is_finished(plan: Plan, folder: Path) -> bool:
    if not (folder / RECORD).exists():
        if folder.is_file() or (any(folder.glob("*")) and not (folder / _WORK).exists()):
            raise InputError(f"{folder} exists and is not a run. Choose another --out.")
        return False
    if read_run(folder).record.plan.hash != plan.hash:
        raise InputError(f"{folder} holds a run with other data or settings. Choose another --out.")
    return True


def _write(
    plan: Plan,
    folds: Folds,
    done: list[Fold],
    fitter: Fitter,
    model: Model,
    request: Request,
    folder: Path,
) -> None:
    predictions = predictions_of(done) or fitter.predict(model, folds.final, ~folds.final)
    validation = [p for p in predictions if not folds.test[p.row]]
    tested = [p for p in predictions if folds.test[p.row]]
    curves = tuple(tuple(fold.curve) for fold in done) or (tuple(fitter.curve),)
    card = ModelCard(
        recipe=plan.recipe.name,
        labels=tuple(_with_rmse(plan, column, validation) for column in range(len(plan.labels))),
        preprocess=fitter.preprocess,
        domain=fitter.domain(folds.final),
        footprint_m=plan.footprint_m,
        simulated=plan.simulated,
        samples=int(folds.final.sum()),
        composition=plan.composition,
        classes=tuple(plan.recipe.network.classes) if plan.recipe.network else (),
    )
    write_atomically(folder / _WORK / "done", b"")  # marks the folder as a run meanwhile
    record = Record(
        plan=plan,
        data_folder=str(request.table.parent.resolve()),
        model=card,
        fitted_rows=tuple(np.flatnonzero(folds.final).tolist()),
        held_out=tuple(validation),
        scores=scores_of(plan, validation),
        tested=tuple(tested),
        groups=folds.groups,
        test_scores=scores_of(plan, tested),
        mask_score=fitter.mask_score,
        curve=tuple(fitter.curve),
        fold_curves=curves if plan.recipe.learns_labels else (),
        sha256={name: file_hash(folder / name) for name in model.save(folder)},
    )
    record = review_run(record, fitter, folds, request, folder)
    write_atomically(folder / "predictions.csv", _table(plan, predictions).encode())
    write_atomically(folder / RECORD, record.model_dump_json(indent=1).encode())
    shutil.rmtree(folder / _WORK)


def _with_rmse(plan: Plan, column: int, predictions: Sequence[HeldOut]) -> Label:
    measured, predicted = plan.answered(predictions, column)
    if not len(measured):
        raise InputError(
            f"No held-out row of '{plan.labels[column].name}' was given a value, so its error is "
            "unknown. Add validation rows that are like the training rows."
        )
    return plan.labels[column].model_copy(update={"rmse": rms(predicted - measured)})


def _table(plan: Plan, predictions: Sequence[HeldOut]) -> str:
    names = [label.name for label in plan.labels]
    rows = []
    for p in predictions:
        row = plan.rows[p.row]
        rows.append([row.path, row.fold, p.status, *row.labels, *(p.values or [None] * len(names))])
    return format_csv(["path", "fold", "status", *names, *(f"{n}_predicted" for n in names)], rows)
