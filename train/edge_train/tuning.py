"""`tune`: a resumable Bayesian search, or a study over listed values, by cross-validation."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from filelock import FileLock, Timeout
from optuna.storages.journal import JournalFileBackend

from edge_runtime.errors import CheckError, InputError
from edge_runtime.files import write_atomically
from edge_runtime.formats.table import format_csv
from edge_runtime.progress import Progress, silent
from edge_train.fitting import Fitter
from edge_train.planning import make_plan, recipe_name
from edge_train.recipe import load_recipe, recipe_file
from edge_train.request import Request
from edge_train.run import RUNS, scores_of
from edge_train.studies import Space, choices, grid, study_space
from edge_train.validation import predictions_of, validate

_DONE = optuna.trial.TrialState.COMPLETE


@dataclass(frozen=True)
class Trial:
    settings: list[str]  # as given to --set
    error: float  # RMSE over that of the mean, averaged over the labels
    rmse: dict[str, float]


def _suggest(trial: optuna.Trial, space: Space) -> list[str]:
    settings = []
    for key, span in space.items():
        if isinstance(span, list):
            value: Any = trial.suggest_categorical(key, choices(span))
        elif isinstance(span["low"], int):
            value = trial.suggest_int(key, **span)
        else:
            value = np.format_float_positional(
                trial.suggest_float(key, **span), 3, fractional=False, trim="0"
            )
        settings.append(f"{key}={value}")
    return settings


def _evaluate(request: Request, progress: Progress) -> dict[str, tuple[float, float]]:
    """Each label's held-out RMSE, and that of the mean. Test rows are never read."""
    plan, folds = make_plan(request)
    fitter = Fitter(plan, request.table.parent, folds.final, None, progress)
    predictions = predictions_of(validate(lambda: fitter, folds.scored(), None))
    return {score.label: (score.rmse, score.mean_rmse) for score in scores_of(plan, predictions)}


def _claims(locks: Path, slots: int, taken: Callable[[], set[int]]) -> Iterator[int]:
    """The trials that fall to this worker, each under a lock that ends with the worker.

    The second pass waits for the other workers, and takes over from any that died.
    """
    for wait in (False, True):
        for slot in sorted(set(range(slots)) - taken()):
            with suppress(Timeout), FileLock(locks / f"{slot}.lock", blocking=wait):
                if slot not in taken():
                    yield slot


def tune(
    request: Request,
    trials: int = 50,
    over: Sequence[str] = (),
    out: Path | None = None,
    progress: Progress = silent,
) -> tuple[Path, list[Trial]]:
    """The study's folder, and its trials from the best down. The same call again resumes it.

    Workers that make the same call at once, with one folder, share the trials.
    """
    request = replace(request, recipe=recipe_name(request))
    plan, _ = make_plan(request)
    fixed = {setting.partition("=")[0].split(".")[-1] for setting in request.settings}
    search: Space = recipe_file(plan.recipe.name)["search"]
    space = study_space(over, plan) or {
        k: v for k, v in search.items() if k.split(".")[-1] not in fixed
    }
    if not space:
        raise InputError("--set has fixed all that this recipe searches. Use --over KEY=A,B,C.")
    points = []
    if all(isinstance(span, list) for span in space.values()):  # few enough to try them all
        points = grid(space)
        for point in points:
            load_recipe(plan.recipe.name, [*request.settings, *point])
        trials = len(points) if over else min(trials, len(points))

    name = hashlib.sha256(f"{plan.hash}{space}".encode()).hexdigest()[:8]
    folder = out or RUNS / f"tune-{plan.recipe.name}-{name}"
    write_atomically(folder / ".study", b"")  # makes the folder, or says why it cannot
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal = JournalFileBackend(str(folder / "study.log"))
    study = optuna.create_study(
        storage=optuna.storages.JournalStorage(journal), study_name=name, load_if_exists=True
    )

    def objective(slot: int, trial: optuna.Trial) -> float:
        settings = points[slot] if points else _suggest(trial, space)
        trial.set_user_attr("slot", slot)
        trial.set_user_attr("settings", settings)
        try:
            scores = _evaluate(replace(request, settings=[*request.settings, *settings]), progress)
        except CheckError:  # These settings diverge, which the search should learn.
            return float("inf")
        trial.set_user_attr("rmse", {label: rmse for label, (rmse, _) in scores.items()})
        return float(np.mean([rmse / mean for rmse, mean in scores.values()]))

    def finished() -> list[optuna.trial.FrozenTrial]:
        return study.get_trials(deepcopy=False, states=[_DONE])

    def taken() -> set[int]:
        return {trial.user_attrs["slot"] for trial in finished()}

    for slot in _claims(folder / f".{name}", trials, taken):
        done = finished()
        progress("Trials", len(done), trials, f"best {study.best_value:.3f}" if done else "")
        study.sampler = optuna.samplers.TPESampler(seed=(request.seed + slot) % 2**32)
        study.optimize(partial(objective, slot), n_trials=1)

    done = sorted(finished(), key=lambda trial: trial.user_attrs["slot"])
    found = [
        Trial(t.user_attrs["settings"], t.values[0], t.user_attrs.get("rmse", {})) for t in done
    ]
    found.sort(key=lambda trial: trial.error)
    names = [label.name for label in plan.labels]
    rows = [[" ".join(t.settings), t.error, *map(t.rmse.get, names)] for t in found]
    header = ["settings", "rmse_over_mean", *(f"{label}_rmse" for label in names)]
    write_atomically(folder / "trials.csv", format_csv(header, rows).encode())
    if not found[0].rmse:
        raise CheckError("The loss was not finite in any trial. Try a lower learning_rate.")
    return folder, found
