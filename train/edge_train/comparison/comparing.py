"""Training each entry of a comparison, fold by fold, and writing its tables."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from edge_runtime.errors import CheckError, InputError
from edge_runtime.files import write_atomically
from edge_runtime.formats.table import format_csv
from edge_runtime.progress import Progress, silent
from edge_train.comparison.entries import Entry, Lineup, list_entries
from edge_train.comparison.latency import graphs_folder, keep_graphs, prediction_job
from edge_train.comparison.table import LabelTable, Repeats, as_csv, label_table
from edge_train.data.samples import read_sample
from edge_train.fitting import Fitter
from edge_train.report.leaks import PLOT_COLUMN, straddling
from edge_train.request import Request
from edge_train.run import RUNS, HeldOut, Plan
from edge_train.team import join
from edge_train.timing import median_ms
from edge_train.validation import predictions_of, validate

TABLE, _MARK = "comparison.csv", ".comparison"


@dataclass(frozen=True)
class Comparison:
    folder: Path
    validation: str  # how rows were held out, in words
    simulated: bool
    tables: list[LabelTable]  # one for each label
    warnings: list[str]


def compare(
    request: Request, lineup: Lineup, out: Path | str | None = None, progress: Progress = silent
) -> Comparison:
    """Each finished fold is kept, so the same call resumes, and a longer lineup trains the rest."""
    team = join()
    entries, folds = list_entries(request, lineup)
    team.require_same("".join(entry.plan.hash for entry in entries))
    if lineup.test and not folds.test.any():
        raise InputError(
            f"--test needs a split column with test rows, and {request.table} has none."
        )
    first, data = entries[0].plan, request.table.parent
    name = hashlib.sha256(first.model_dump_json(include={"rows", "labels"}).encode()).hexdigest()
    folder = Path(out) if out else RUNS / f"compare-{name[:8]}"
    team.by_first(lambda: _claim(folder))
    # A sample of the usual size is the one that is timed.
    fitted = np.flatnonzero(folds.final).tolist()
    typical = sorted(fitted, key=lambda n: (data / first.rows[n].path).stat().st_size)[
        len(fitted) // 2
    ]

    for plan in {graphs_folder(folder, x.plan): x.plan for x in entries}.values():
        if not graphs_folder(folder, plan).exists():
            _check_network(plan, data, typical)

    def predict(plan: Plan, title: str) -> list[HeldOut]:
        work = folder / "folds" / f"{plan.recipe.name}-{plan.hash}{'-test' * lineup.test}"

        def report(job: str, done: int, total: int, note: str) -> None:
            if note:  # One bar for all the models. In a log, one line for each tenth of a fit.
                progress("Training", done, total, f"{title}, {job.lower()}: {note}")

        fitter = cache(lambda: Fitter(plan, data, folds.final, work, report, team))
        graphs = graphs_folder(folder, plan)
        try:
            done = validate(
                fitter,
                folds.scored(lineup.test),
                work,
                team,
                lambda model: keep_graphs(graphs, plan, fitter(), typical, model),
            )
        except CheckError as error:
            raise CheckError(f"{title}: {error} The other models' folds are kept.") from error
        return predictions_of(done)

    # Seed by seed, so that an interrupted comparison can be finished with fewer repeats.
    predictions: list[list[list[HeldOut]]] = [[] for _ in entries]
    for repeat in range(lineup.repeats):
        for n, entry in enumerate(entries):
            progress("Models", repeat * len(entries) + n, lineup.repeats * len(entries), "")
            plan = entry.plan.model_copy(update={"seed": (request.seed + repeat) % 2**32})
            title = " ".join(filter(None, [plan.recipe.name, entry.variant, entry.loss]))
            predictions[n].append(predict(plan, title))

    def write() -> list[LabelTable]:
        times = _latencies_ms(entries, folder, data, typical)
        given = entries, predictions, times, folds.groups, folds.columns.get(PLOT_COLUMN, ())
        found = [label_table(column, *given) for column in range(len(first.labels))]
        tables = [table for table in found if table]
        write_atomically(folder / TABLE, as_csv(tables).encode())
        write_atomically(
            folder / "predictions.csv", _every_prediction(entries, predictions).encode()
        )
        return tables

    method = "the test rows" if lineup.test else folds.method
    return Comparison(folder, method, first.simulated, team.by_first(write), straddling(folds))


def _claim(folder: Path) -> None:
    if folder.is_file() or (any(folder.glob("*")) and not (folder / _MARK).exists()):
        raise InputError(f"{folder} exists and is not a comparison. Choose another --out.")
    write_atomically(folder / _MARK, b"")


def _check_network(plan: Plan, data: Path, row: int) -> None:
    """A mistake in the last model's settings should not wait for the others to train."""
    if plan.recipe.network:
        from edge_train.nets.building import build_network

        sample = read_sample(data, plan.rows[row], plan.recipe.preprocess, plan.options)
        example = plan.recipe.preprocess.fit([sample]).prepare(sample)
        build_network(plan.recipe.network, example, len(plan.labels), download=False)


def _latencies_ms(
    entries: Sequence[Entry], folder: Path, data: Path, row: int
) -> list[float | None]:
    paths = [graphs_folder(folder, entry.plan) for entry in entries]
    plans = dict(zip(paths, (entry.plan for entry in entries), strict=True))
    jobs = {path: job for path in plans if (job := prediction_job(path, plans[path], data, row))}
    times = dict(zip(jobs, median_ms(list(jobs.values())), strict=True))
    return [times.get(path) for path in paths]


def _every_prediction(entries: Sequence[Entry], predictions: Sequence[Repeats]) -> str:
    plan = entries[0].plan
    names = [label.name for label in plan.labels]
    rows = [
        [
            *(entry.plan.recipe.name, entry.variant, entry.loss, repeat),
            *(plan.rows[p.row].path, plan.rows[p.row].fold, p.status, *plan.rows[p.row].labels),
            *(p.values or [None] * len(names)),
        ]
        for entry, repeats in zip(entries, predictions, strict=True)
        for repeat, held_out in enumerate(repeats, 1)
        for p in held_out
    ]
    header = ["model", "variant", "loss", "repeat", "path", "fold", "status", *names]
    return format_csv([*header, *(f"{name}_predicted" for name in names)], rows)
