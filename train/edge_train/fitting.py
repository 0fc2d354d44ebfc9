"""Fitting a plan's recipe on some rows, and predicting the others."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_runtime.arrays import F64, Mask, Named
from edge_runtime.backends.runner import Runner, run_all, run_stages
from edge_runtime.domain import Range, check_domain
from edge_runtime.errors import SampleError
from edge_runtime.labels import accepted
from edge_runtime.progress import Progress
from edge_train.baseline import fit_baseline, predict_baseline, simple_features
from edge_train.data.samples import read_sample, read_samples
from edge_train.data.views import view
from edge_train.heads import fit_head
from edge_train.model import Model
from edge_train.run import HeldOut, Plan, scores_of
from edge_train.scores import MaskScore
from edge_train.team import ALONE, Team

if TYPE_CHECKING:  # A recipe with no network never waits for torch to load.
    from edge_train.nets.network import Network

_LESSONS = 4  # views of each sample that a teacher labels
_LESSON_STRETCH = 0.4


class Fitter:
    def __init__(
        self,
        plan: Plan,
        data: Path,
        final: Mask,
        work: Path | None,
        progress: Progress,
        team: Team = ALONE,
    ) -> None:
        """`final` marks the rows that the shipped model is fitted on. No other is read yet.

        Checkpoints go into the folder `work`.
        """
        self._plan, self._data, self._work, self._progress = plan, data, work, progress
        self._team = team
        self._labels = np.array([row.labels for row in plan.rows], dtype=float)
        self._final, numbers = final, np.flatnonzero(final).tolist()
        rows = [plan.rows[n] for n in numbers]
        samples = read_samples(data, rows, plan.recipe.preprocess, plan.options, progress)
        self.preprocess = plan.recipe.preprocess.fit(samples)
        self._samples = dict(zip(numbers, samples, strict=True))
        self._unfitted: dict[int, Any] = {}
        self.curve: list[dict[str, float]] = []  # of the network that was fitted last
        self.mask_score: MaskScore | None = None
        self._shared = self._label_free_network(samples[0])
        self._inputs: dict[int, Named] = {}
        for n, sample in self._samples.items():
            self._inputs[n] = self._prepare(sample)
            progress("Preparing samples", len(self._inputs), len(samples), "")

    def _checkpoint(self, name: str) -> Path | None:
        return self._work / f"{name}.safetensors" if self._work else None

    def _label_free_network(self, example: Any) -> "Network | None":
        """A network that never sees the labels serves every fold."""
        plan, recipe = self._plan, self._plan.recipe.network
        if not recipe or recipe.task == "values":
            return None
        if recipe.task == "features":
            from edge_train.loop import new_network

            return new_network(recipe, self.preprocess.prepare(example), 0, plan.seed)
        from edge_train.segmenting import fit_segmenter

        network, self.curve, self.mask_score = fit_segmenter(
            plan, self.preprocess, self._data, self._checkpoint("masks"), self._progress, self._team
        )
        return network

    def _prepare(self, sample: Any) -> Named:
        """The inputs of the stages that are fitted for each fold."""
        inputs = self.preprocess.prepare(sample)
        if self._shared:
            return {
                "embedding": run_stages(Model(self._shared, None).stages(), inputs)["embedding"]
            }
        return inputs

    def _fitted_stages(self, model: Model) -> list[Runner]:
        return model.stages()[1:] if self._shared else model.stages()

    def sample(self, row: int) -> Any:
        if row in self._samples:
            return self._samples[row]
        if row not in self._unfitted:
            plan = self._plan
            self._unfitted[row] = read_sample(
                self._data, plan.rows[row], self.preprocess, plan.options
            )
        return self._unfitted[row]

    def domain(self, rows: Mask) -> dict[str, Range]:
        samples = [self._samples[n] for n in np.flatnonzero(rows).tolist()]
        return self.preprocess.domain([self.preprocess.measure(sample) for sample in samples])

    def fit(self, rows: Mask, title: str, watched: Mask | None = None) -> Model:
        """The error on the `watched` rows goes into the learning curve, and changes nothing."""
        recipe, network = self._plan.recipe, self._shared
        inputs = [self._inputs[n] for n in np.flatnonzero(rows).tolist()]
        if recipe.network and not network:
            network = self._fit_network(rows, inputs, title, watched)
        if not recipe.head:
            return Model(network, None)
        features = run_all(self._fitted_stages(Model(network, None)), inputs, recipe.head_input)
        return Model(network, fit_head(recipe, features, self._labels[rows], self._plan.seed))

    def _fit_network(
        self, rows: Mask, inputs: list[Named], title: str, watched: Mask | None
    ) -> "Network":
        from edge_train.loop import fit_network, new_network
        from edge_train.nets.regressor import Regressor
        from edge_train.objectives import regression

        recipe, seed, labels = self._plan.recipe.network, self._plan.seed, self._labels[rows]
        assert recipe
        network = new_network(recipe, inputs[0], labels.shape[1], seed, self._plan.start)
        assert isinstance(network, Regressor)
        network.standardise(inputs, labels)
        samples = [self._samples[n] for n in np.flatnonzero(rows).tolist()]
        if self._plan.teacher:
            lessons = [lesson for n in np.flatnonzero(rows).tolist() for lesson in self._lessons(n)]
            samples, labels = (
                samples + lessons,
                np.vstack([labels, self._teacher.teach(rows, title)]),
            )
            inputs = inputs + [self.preprocess.prepare(lesson) for lesson in lessons]
        objective = regression(network, recipe, self.preprocess, samples, labels, self._team)

        def watch() -> dict[str, float]:
            assert watched is not None
            scores = scores_of(self._plan, self.predict(Model(network, None), rows, watched))
            return {f"rmse:{score.label}": score.rmse for score in scores}

        watches = watched is not None and watched.any() and not self._team.rank
        self.curve = fit_network(
            network,
            objective,
            recipe,
            inputs,
            seed,
            self._checkpoint(title),
            self._progress,
            title,
            self._team,
            watch if watches else None,
        )
        return network

    @cached_property
    def _teacher(self) -> "Fitter":
        plan = self._plan.model_copy(
            update={"recipe": self._plan.teacher, "teacher": None, "start": None}
        )
        return Fitter(
            plan,
            self._data,
            self._final,
            self._work and self._work / "teacher",
            self._progress,
            self._team,
        )

    def _lessons(self, row: int) -> list[Any]:
        """Each view has its own seed, so teacher and student see it alike at their own sizes."""
        seeds = (np.random.default_rng([self._plan.seed, row, n]) for n in range(_LESSONS))
        return [view(self._samples[row], self.preprocess, rng, _LESSON_STRETCH) for rng in seeds]

    @cached_property
    def _lesson_inputs(self) -> dict[int, list[Named]]:
        return {
            row: [self._prepare(lesson) for lesson in self._lessons(row)] for row in self._samples
        }

    def teach(self, rows: Mask, title: str) -> F64:
        """Values for these rows' lessons. Fitting on them alone keeps the student's folds fair."""
        stages = self._fitted_stages(self.fit(rows, f"{title}, teacher"))
        inputs = [x for n in np.flatnonzero(rows).tolist() for x in self._lesson_inputs[n]]
        return run_all(stages, inputs).astype(float)

    @cached_property
    def _simple(self) -> dict[int, F64]:
        return {n: simple_features(x) for n, x in self._samples.items()}

    def predict(self, model: Model, fitted: Mask, rows: Mask) -> list[HeldOut]:
        """Predict as a device would, refusing what is unlike the `fitted` rows."""
        if not rows.any():
            return []
        plan, stages, domain = self._plan, self._fitted_stages(model), self.domain(fitted)
        mean = tuple(np.nanmean(self._labels[fitted], axis=0))
        simple = np.array([self._simple[n] for n in np.flatnonzero(fitted).tolist()])
        baseline, predictions = fit_baseline(simple, self._labels[fitted]), []
        for row in np.flatnonzero(rows).tolist():
            status, values, plain = "ok", None, None
            try:
                sample = self.sample(row)
                check_domain(self.preprocess.measure(sample), domain)
                plain = tuple(predict_baseline(baseline, simple_features(sample)))
                outputs = run_stages(stages, self._inputs.get(row) or self._prepare(sample))
                values = tuple(accepted(plan.labels, outputs["values"].tolist()).values())
            except SampleError as error:
                status = error.status
            predictions.append(
                HeldOut(row=row, status=status, values=values, mean=mean, baseline=plain or mean)
            )
        return predictions
