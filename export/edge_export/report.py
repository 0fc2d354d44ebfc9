"""What an export measured, step by step."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edge_export.candidate import Candidate, latencies_ms
from edge_export.cases import Casebook
from edge_export.gate import Gate
from edge_runtime.agreement import Agreement
from edge_runtime.backends.runner import Runner, run_all
from edge_train.scores import rms

_SLOWER = 1.05  # Less than this is timing noise.


@dataclass(frozen=True)
class Step:
    name: str
    size_mb: float
    latency_ms: float | None  # of the stages on one CPU core; None for a TensorRT graph
    agreements: list[Agreement]  # on the check set
    label_rmse: list[float]  # on the check samples, which training has seen


@dataclass(frozen=True)
class Report:
    backend: str  # that the gate ran on
    samples: int
    views: int
    steps: list[Step]
    notes: list[str]


def measure_steps(
    chain: Sequence[Candidate], shipped: Sequence[Runner], book: Casebook, gate: Gate
) -> list[Step]:
    """`shipped` runs the last candidate, on its real back end where there is one."""
    rows = book.rows("c")
    stages = [*(candidate.stages for candidate in chain[:-1]), shipped]
    cases = [book.check_as_trained, *[book.check] * (len(chain) - 1)]
    timed = [n for n, candidate in enumerate(chain) if not candidate.emulated]
    times = latencies_ms([(chain[n].stages, cases[n].inputs[0]) for n in timed])
    steps = []
    for n, candidate in enumerate(chain):
        outputs = run_all(stages[n], cases[n].inputs)
        errors = outputs[: len(rows)] - book.labels[rows]
        steps.append(
            Step(
                candidate.step,
                size_mb=sum(map(len, candidate.files().values())) / 1e6,
                latency_ms=times[timed.index(n)] if n in timed else None,
                agreements=gate.agreements(outputs, cases[n]),
                label_rmse=[
                    rms(e[~np.isnan(e)]) if np.isfinite(e).any() else np.nan for e in errors.T
                ],
            )
        )
    return steps


def slower_steps(steps: Sequence[Step]) -> list[str]:
    return [
        f"The step '{after.name}' made the model slower on this CPU: "
        f"{before.latency_ms:.3g} ms before, {after.latency_ms:.3g} ms after."
        for before, after in pairwise(steps)
        if before.latency_ms and after.latency_ms and after.latency_ms > before.latency_ms * _SLOWER
    ]
