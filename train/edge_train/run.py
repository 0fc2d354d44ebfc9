"""A run: the folder that training writes and export reads."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from edge_runtime.arrays import F64
from edge_runtime.bundle import MAX_BUNDLE_BYTES, ModelCard
from edge_runtime.composition import Composition
from edge_runtime.errors import InputError
from edge_runtime.files import read_bytes, write_atomically
from edge_runtime.labels import Label
from edge_runtime.preprocess.base import ReadOptions
from edge_runtime.schema import Strict, first_problem
from edge_train.data.samples import Row
from edge_train.recipe import Recipe
from edge_train.scores import MaskScore, Score, score

FORMAT = 2
RECORD = "run.json"
RUNS = Path("runs")
_LATEST = RUNS / "latest"


class MaskRow(Strict):
    photo: Row  # Its fold is train, validation or test.
    mask: str
    sha256: str


class Start(Strict):
    """The earlier run that a network is fine-tuned from."""

    folder: str
    sha256: str  # of its network
    seen: tuple[str, ...]  # the hashes of the samples that it, or a run before it, was fitted on


class Plan(Strict):
    """All that decides a run's outcome. Training resumes only if the plan is the same."""

    recipe: Recipe
    options: ReadOptions
    labels: tuple[Label, ...]
    footprint_m: tuple[float, float] | None
    simulated: bool
    seed: int
    validation: str  # how rows were held out, in words
    rows: tuple[Row, ...]
    masks: tuple[MaskRow, ...] = ()
    composition: Composition | None = None
    teacher: Recipe | None = None
    terrain_sha256: str | None = None
    start: Start | None = None

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:8]

    def answered(self, predictions: Sequence["HeldOut"], column: int) -> tuple[F64, F64]:
        """One label's measured and predicted values, for the rows that have both."""
        pairs = [
            (measured, p.values[column])
            for p in predictions
            if p.values and (measured := self.rows[p.row].labels[column]) is not None
        ]
        table = np.array(pairs).reshape(-1, 2)
        return table[:, 0], table[:, 1]


class HeldOut(Strict):
    """The prediction for one row, by a model that was not fitted on it."""

    row: int
    status: str
    values: tuple[float, ...] | None
    mean: tuple[float, ...]  # of that model's training labels
    baseline: tuple[float, ...] | None = None  # of a simple model, fitted on the same rows


def scores_of(plan: Plan, predictions: Sequence[HeldOut]) -> tuple[Score, ...]:
    scores = []
    for column, label in enumerate(plan.labels):
        rows = [
            (measured, (p.values or p.mean)[column], p.mean[column])
            for p in predictions
            if (measured := plan.rows[p.row].labels[column]) is not None
        ]
        if rows:
            refused = len(rows) - len(plan.answered(predictions, column)[0])
            scores.append(score(label.name, np.array(rows), refused))
    return tuple(scores)


class Record(Strict):
    format: int = FORMAT
    plan: Plan
    data_folder: str
    model: ModelCard
    fitted_rows: tuple[int, ...]
    held_out: tuple[HeldOut, ...]  # never a test row
    tested: tuple[HeldOut, ...] = ()  # the test rows
    groups: tuple[str, ...] = ()  # of each row, if --group or --leave-out named any
    scores: tuple[Score, ...]
    test_scores: tuple[Score, ...]
    mask_score: MaskScore | None = None
    curve: tuple[dict[str, float], ...]
    fold_curves: tuple[tuple[dict[str, float], ...], ...] = ()
    sha256: dict[str, str]  # of the model's files


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record

    def model_files(self) -> dict[str, bytes]:
        files = {
            name: read_bytes(self.folder / name, MAX_BUNDLE_BYTES) for name in self.record.sha256
        }
        for name, data in files.items():
            if hashlib.sha256(data).hexdigest() != self.record.sha256[name]:
                raise InputError(f"{self.folder / name} is damaged. Copy it again, or train again.")
        return files


def mark_latest(folder: Path) -> None:
    write_atomically(_LATEST, str(folder.resolve()).encode())


def read_run(folder: Path | str | None = None) -> Run:
    """A finished run; by default the latest that was trained from this directory."""
    if folder is None:
        if not _LATEST.is_file():
            raise InputError("No run was trained from this directory. Name the run's folder.")
        folder = _LATEST.read_text("utf-8")
    folder = Path(folder)
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not a finished run. Run `biomass train` to its end.")
    try:
        fields = json.loads(read_bytes(folder / RECORD, MAX_BUNDLE_BYTES))
        if fields["format"] > FORMAT:
            raise InputError(f"{folder} has run format {fields['format']}. Upgrade edge-biomass.")
        return Run(folder, Record.model_validate(fields))
    except (KeyError, TypeError, ValueError) as error:
        cause = first_problem(error)[1] if isinstance(error, ValidationError) else error
        raise InputError(f"{folder / RECORD} is damaged ({cause}). Train again.") from error
