"""`bench`: latency by stage, throughput and memory of a bundle on this device."""

import resource
import sys
import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from edge_runtime.backends.runner import run_stages
from edge_runtime.bundle import EXAMPLE
from edge_runtime.domain import check_domain
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.base import Preprocess


@dataclass(frozen=True)
class Timings:
    stages_ms: dict[str, tuple[float, float]]  # p50 and p99; the last stage is the total
    samples_per_s: float
    peak_memory_mb: float


def bench(predictor: Predictor, data: bytes | None = None, runs: int = 200) -> Timings:
    """Time one sample again and again; by default, the example in the bundle."""
    manifest = predictor.bundle.manifest
    preprocess: Preprocess = predictor.model.preprocess
    options = predictor.options
    if data is None:
        data, options = predictor.bundle.files[EXAMPLE], manifest.example_options
    else:
        check_domain(preprocess.measure(preprocess.read(data, options)), predictor.domain)
    taken_s: dict[str, list[float]] = defaultdict(list)
    for _ in range(runs):
        marks = {"start": time.perf_counter()}
        sample = preprocess.read(data, options)
        marks["decode and clean"] = time.perf_counter()
        preprocess.measure(sample)
        arrays = preprocess.prepare(sample)
        marks["preprocess"] = time.perf_counter()
        for kind, stage in zip(manifest.stages, predictor.stages, strict=True):
            arrays = run_stages([stage], arrays)
            marks[kind] = time.perf_counter()
        laps = np.diff(list(marks.values()))
        for name, seconds in zip([*list(marks)[1:], "total"], [*laps, laps.sum()], strict=True):
            taken_s[name].append(seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Timings(
        {
            name: (float(np.median(laps)) * 1000, float(np.percentile(laps, 99)) * 1000)
            for name, laps in taken_s.items()
        },
        samples_per_s=runs / float(sum(taken_s["total"])),
        peak_memory_mb=peak * (1 if sys.platform == "darwin" else 1024) / 1e6,
    )
