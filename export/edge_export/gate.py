"""The gate: how far a candidate's outputs are from the trained model's."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge_export.cases import Cases
from edge_runtime.agreement import Agreement, Limits, compare
from edge_runtime.arrays import Array
from edge_runtime.backends.runner import Runner, run_all
from edge_runtime.labels import Label

# A search stops short of the limits, because the final check is on other samples.
_SEARCH_MARGIN = 0.75


@dataclass(frozen=True)
class Gate:
    labels: Sequence[Label]
    limits: Limits

    def agreements(self, outputs: Array, cases: Cases) -> list[Agreement]:
        return compare(outputs, cases.values, self.labels, self.limits)

    def judge(self, stages: Sequence[Runner], cases: Cases) -> list[Agreement]:
        return self.agreements(run_all(stages, cases.inputs), cases)

    def strain(self, stages: Sequence[Runner], cases: Cases) -> float:
        """For searches: a candidate is good enough at 1 or less."""
        return max(agreement.strain for agreement in self.judge(stages, cases)) / _SEARCH_MARGIN
