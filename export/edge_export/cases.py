"""The inputs that an export is tuned, searched and checked on, with the trained model's outputs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from edge_runtime.arrays import Array, Named
from edge_runtime.backends.runner import run_stages
from edge_runtime.errors import InputError
from edge_runtime.preprocess.base import Preprocess
from edge_runtime.progress import Progress
from edge_train.data.samples import file_hash, read_samples
from edge_train.data.views import view
from edge_train.model import Model
from edge_train.run import Run

REFERENCES = 16
_MOST_SAMPLES = 400
# Along the label's range, each sample is for tuning, searching or checking.
_ROLES = "ttctsttc"
_TUNING_STRETCH = 0.25  # No label has to stay true, so tuning can reach beyond the samples.


@dataclass(frozen=True)
class Cases:
    inputs: list[Named]  # for the exported model
    values: Array  # of the trained model
    imitated: list[Named]  # of the trained network, for fine-tuning


def _spread(items: Sequence[int], count: int) -> list[int]:
    """At most `count` items at even steps, with the first and the last."""
    picks = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    return [items[n] for n in picks]


class Casebook:
    """Reads a run's samples, never its test rows, and makes each set when it is first needed."""

    def __init__(
        self, run: Run, exported: Preprocess, data: Path | None, progress: Progress
    ) -> None:
        record, self._exported, self._progress = run.record, exported, progress
        plan, self._trained = record.plan, record.model.preprocess
        folder = data or Path(record.data_folder)
        if not folder.is_dir():
            raise InputError(
                f"The run's samples are not in {folder}. Give their folder with --data."
            )
        if (
            plan.terrain_sha256
            and file_hash(Path(plan.options.ground or "")) != plan.terrain_sha256
        ):
            raise InputError(f"{plan.options.ground} has changed since training. Train again.")
        labels = np.array([row.labels for row in plan.rows], dtype=float)
        usable = sorted({*record.fitted_rows, *(p.row for p in record.held_out if p.values)})
        level = np.nanmean(labels[usable] / [max(map(abs, x.seen)) for x in plan.labels], axis=1)
        most = _MOST_SAMPLES if plan.recipe.network else 4 * REFERENCES
        rows = _spread([usable[n] for n in np.argsort(level, kind="stable")], most)
        chosen = [plan.rows[n] for n in rows]
        self.samples = read_samples(folder, chosen, self._trained, plan.options, progress)
        self.labels = labels[rows]
        self.example = self._trained.prepare(self.samples[0])
        self.model = Model.load(run.model_files(), plan.recipe, self.example, len(plan.labels))
        self._stages = self.model.stages()

    def rows(self, role: str) -> list[int]:
        """With too few samples to share out, every role gets its own views of them all."""
        everything = range(len(self.samples))
        if len(self.samples) < len(_ROLES):
            return list(everything)
        return [n for n in everything if _ROLES[n % len(_ROLES)] == role]

    def of(self, samples: Sequence[Any]) -> Cases:
        return self._cases(samples, len(samples))

    def _cases(self, samples: Iterable[Any], count: int) -> Cases:
        inputs, values, imitated = [], [], []
        for n, sample in enumerate(samples):
            prepared = self._trained.prepare(sample)
            outputs = run_stages(self._stages, prepared)
            inputs.append(
                prepared if self._exported == self._trained else self._exported.prepare(sample)
            )
            values.append(outputs["values"])
            names = self.model.network.imitated if self.model.network else ()
            imitated.append({name: outputs[name] for name in names})
            self._progress("Running the trained model", n + 1, count, "")
        return Cases(inputs, np.stack(values), imitated)

    def _views(self, rows: Sequence[int], count: int, seed: int, **stretch: float) -> Iterator[Any]:
        rng = np.random.default_rng(seed)
        for n in range(count):
            yield view(self.samples[rows[n % len(rows)]], self._trained, rng, **stretch)

    def _with_views(self, rows: Sequence[int], total: int, seed: int) -> list[Any]:
        return [*(self.samples[n] for n in rows), *self._views(rows, total - len(rows), seed)]

    def tuning(self, views: int) -> Cases:
        """Half keep their size, because stretching also blurs, and real samples are not blurred."""
        half = views // 2
        stretched = self._views(self.rows("t"), half, 1, stretch=_TUNING_STRETCH)
        plain = self._views(self.rows("t"), views - half, 6, stretch=0)
        return self._cases(itertools.chain(plain, stretched), views)

    def _calibration_samples(self) -> list[Any]:
        return self._with_views(_spread(self.rows("t"), 48), 64, seed=2)

    @cached_property
    def calibration(self) -> Cases:
        return self.of(self._calibration_samples())

    @cached_property
    def calibration_inputs(self) -> list[Named]:
        """The same inputs, without the cost of running the trained model."""
        return [self._exported.prepare(sample) for sample in self._calibration_samples()]

    @cached_property
    def search(self) -> Cases:
        return self.of(self._with_views(_spread(self.rows("s"), 24), 32, seed=3))

    @cached_property
    def _check_samples(self) -> list[Any]:
        return self._with_views(self.rows("c"), max(64, 2 * len(self.rows("c"))), seed=4)

    @cached_property
    def check(self) -> Cases:
        """It begins with the samples of `rows("c")`, as they are."""
        return self.of(self._check_samples)

    @property
    def check_as_trained(self) -> Cases:
        """The same, with inputs from before any resampling."""
        if self._exported == self._trained:
            return self.check
        return replace(self.check, inputs=[self._trained.prepare(x) for x in self._check_samples])

    @cached_property
    def reference(self) -> Cases:
        rows = _spread(range(len(self.samples)), REFERENCES)
        return self.of(self._with_views(rows, REFERENCES, seed=5))
