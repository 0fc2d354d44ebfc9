"""From a sample's bytes to its values."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from edge_runtime.agreement import Agreement, compare, failures
from edge_runtime.arrays import Array, Named
from edge_runtime.backends.runner import run_all, run_stages
from edge_runtime.backends.select import open_stages, wants_tensorrt
from edge_runtime.bundle import EXAMPLE, Bundle, read_bundle
from edge_runtime.correction import (
    NO_INTERVAL,
    correct,
    corrections_for,
    reported,
    why_no_interval,
)
from edge_runtime.domain import Range, check_domain
from edge_runtime.errors import CheckError, InputError, SampleError, bad_input
from edge_runtime.formats.sample import read_sample
from edge_runtime.labels import Label, accepted, fraction_label
from edge_runtime.maps import class_mask
from edge_runtime.messages import Estimate
from edge_runtime.preprocess.base import ReadOptions
from edge_runtime.preprocess.cloud import CloudPreprocess
from edge_runtime.targets import Backend


class Predictor:
    """A loaded model. It exists only if it reproduces the bundle's reference outputs here."""

    def __init__(
        self,
        bundle: Bundle | Path | str,
        options: ReadOptions | None = None,
        backend: Backend = "auto",
        cache_dir: Path | None = None,
        calibrations: Sequence[Path] = (),
    ) -> None:
        """Each of the field `calibrations` must have been fitted for this very bundle."""
        self.bundle = bundle if isinstance(bundle, Bundle) else read_bundle(bundle)
        self.model = self.bundle.manifest.model
        self.corrections = corrections_for(calibrations, self.bundle.hash)
        self.options = options or ReadOptions()
        self.model.preprocess.require(self.options)
        self.stages = open_stages(self.bundle, backend, cache_dir)
        self.agreement = self._check_reference()
        if failures(self.agreement) and wants_tensorrt(self.bundle, backend):
            # A cached engine can go stale in ways that its key does not show.
            self.stages = open_stages(self.bundle, backend, cache_dir, rebuild=True)
            self.agreement = self._check_reference()
        if problems := failures(self.agreement):
            raise CheckError(
                f"The model '{self.bundle.name}' does not give its reference outputs on "
                f"{self.backend} ({'; '.join(problems)}). "
                "Export it for a more precise target, such as trt-fp32 or cpu-fp32."
            )

    @property
    def backend(self) -> str:
        return self.stages[0].name

    @cached_property
    def domain(self) -> dict[str, Range]:
        """The model's, but with no margin for the base if the ground may have another datum.

        A terrain model can lie centimetres under the visible soil, which is much of a low crop.
        """
        preprocess, domain = self.model.preprocess, self.model.domain
        if not isinstance(preprocess, CloudPreprocess):
            return domain
        has_terrain = isinstance(preprocess.ground_method(self.options), Path)
        trained = "alleys" if preprocess.alleys else preprocess.ground
        if trained not in (("estimate", "alleys") if has_terrain else ("terrain",)):
            return domain
        method = trained if has_terrain else "a terrain model"
        remedy = f"this ground is not at the level that training had; set the ground to {method}"
        usual = domain["base_m"].usual
        return domain | {"base_m": Range(usual=usual, limits=usual, remedy=remedy)}

    def _check_reference(self) -> list[Agreement]:
        """The example goes through preprocessing too, which also loads its kernels."""
        manifest, preprocess = self.bundle.manifest, self.model.preprocess
        reference = self.bundle.reference()
        expected = reference.pop("values")
        samples = [{k: stack[n] for k, stack in reference.items()} for n in range(len(expected))]
        example: Any = preprocess.read(self.bundle.files[EXAMPLE], manifest.example_options)
        outputs = run_all(self.stages, [*samples, preprocess.prepare(example)])
        expected = np.vstack([expected, manifest.example_values])
        return compare(outputs, expected, self.model.labels, manifest.limits)

    def predict_file(self, path: Path | str) -> Estimate:
        try:
            return self.predict(read_sample(Path(path)))
        except InputError as error:
            return self.refusal(error if isinstance(error, SampleError) else bad_input(str(error)))

    def predict(self, data: bytes) -> Estimate:
        """A sample that cannot be given a value gets a status that names the cause."""
        try:
            return self.estimate(self.model.preprocess.read(data, self.options))
        except SampleError as error:
            return self.refusal(error)

    def estimate(self, sample: Any) -> Estimate:
        """The same, for a sample that is already decoded and cleaned."""
        return self._estimate(sample, lambda: self._run(sample))

    def _run(self, sample: Any) -> Named:
        return run_stages(self.stages, self.model.preprocess.prepare(sample))

    def _estimate(self, sample: Any, run: Callable[[], Named]) -> Estimate:
        model, quality = self.model, self.model.preprocess.measure(sample)
        try:
            flags = check_domain(quality, self.domain)
            values = accepted(model.labels, run()["values"].tolist())
        except SampleError as error:
            return self.refusal(error, quality)
        for label in model.labels:
            # A zero can be a clipped negative output.
            if not (values[label.name] and label.seen[0] <= values[label.name] <= label.seen[1]):
                flags.append(f"unusual_{label.name}")
        values = model.composition.complete(values) if model.composition else values
        shown = {label.name: reported(label, values.get(label.name)) for label in self.outputs}
        # From the rounded values, so that correcting a table later gives the same digits.
        raw = {name: x.value for name, x in shown.items() if x.value is not None}
        corrected, marks = correct(raw, self.corrections, model.composition)
        detail = why_no_interval(shown | corrected)
        flags += [*["simulated_model"] * model.simulated, *marks, *[NO_INTERVAL] * bool(detail)]
        return Estimate(
            status="ok",
            detail=detail,
            values=shown | corrected,
            flags=tuple(flags),
            quality=_rounded(quality),
        )

    @cached_property
    def outputs(self) -> list[Label]:
        """The labels, and then the fractions that are worked out from them."""
        names = self.model.composition.fraction_names if self.model.composition else []
        return [*self.model.labels, *(self.model.fractions or map(fraction_label, names))]

    def segment(self, data: bytes) -> tuple[Estimate, Array]:
        """For a model with `classes`: the values, and each pixel's class at the photo's size.

        Raises `SampleError` if the photo cannot be read.
        """
        preprocess: Any = self.model.preprocess
        image = preprocess.decode(data)
        sample = preprocess.from_image(image, self.options)
        outputs = self._run(sample)
        mask = class_mask(outputs["class_scores"], image.size)
        return self._estimate(sample, lambda: outputs), mask

    def refusal(self, error: SampleError, quality: dict[str, float] | None = None) -> Estimate:
        return Estimate(
            status=error.status,
            detail=str(error),
            values={label.name: reported(label, None) for label in self.outputs},
            quality=_rounded(quality or {}),
        )


def _rounded(quality: dict[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.4g}") for name, value in quality.items()}
