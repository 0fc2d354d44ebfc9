"""What a model's outputs mean."""

import math
from collections.abc import Sequence
from typing import Literal

from edge_runtime.errors import SampleError
from edge_runtime.schema import Strict

Basis = Literal["dry", "fresh"]
MASSES = ("mg", "g", "kg", "t", "Mg", "lb")
FAR_ABOVE = "far above any"  # Drone maps carry these words, and a harvester slows down for them.
MIN_RESIDUALS = 9  # With fewer, even the largest covers under 90% of new errors.
# One of each unit, in g/m².
G_M2_PER = {
    "mg/m2": 0.001,
    "g/m2": 1.0,
    "kg/m2": 1000.0,
    "kg/ha": 0.1,
    "t/ha": 100.0,
    "Mg/ha": 100.0,
    "lb/ac": 453.59237 / 4046.8564224,
}


class Interval(Strict):
    """A 90% interval: the value, plus or minus `base + slope * value`."""

    base: float
    slope: float

    def half_width(self, value: float) -> float:
        return self.base + self.slope * abs(value)


class Label(Strict):
    name: str
    unit: str
    basis: Basis | None = None
    per: Literal["area", "tree", "plant"] | None = None
    seen: tuple[float, float]  # the least and the greatest training label
    rmse: float | None = None  # on held-out rows
    interval: Interval | None = None

    def accept(self, output: float) -> float:
        """The value to report for a model's output. Raises `SampleError` if it is nonsense."""
        if not math.isfinite(output):
            raise SampleError("model_error", f"the model's {self.name} is not finite")
        if self.clip(output) - output > (self.seen[1] - self.seen[0]) / 4:
            detail = f"the model gives {output:.3g} for {self.name}, which cannot be negative"
            raise SampleError("out_of_range", detail)
        if output > self.seen[1] + 2 * (self.seen[1] - self.seen[0]):
            detail = f"the model gives {output:.3g} for {self.name}, {FAR_ABOVE} training label"
            raise SampleError("out_of_range", detail)
        return self.clip(output)

    def clip(self, value: float) -> float:
        """A quantity that was never negative is not reported as negative."""
        return max(value, 0.0) if self.seen[0] >= 0 else value


def fraction_label(name: str, interval: Interval | None = None) -> Label:
    """A part's share of a composition."""
    return Label(name=name, unit="1", seen=(0, 1), interval=interval)


def accepted(labels: Sequence[Label], outputs: Sequence[float]) -> dict[str, float]:
    return {x.name: x.accept(output) for x, output in zip(labels, outputs, strict=True)}
