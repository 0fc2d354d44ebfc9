"""Timing several jobs against each other."""

import time
from collections.abc import Callable, Sequence

import numpy as np


def median_ms(jobs: Sequence[Callable[[], object]], rounds: int = 21) -> list[float]:
    """Median times, taken in turns so that a busy moment slows all alike."""
    taken = np.empty((rounds, len(jobs)))
    for lap in taken:
        for n, job in enumerate(jobs):
            started = time.perf_counter()
            job()
            lap[n] = time.perf_counter() - started
    return [float(seconds) * 1000 for seconds in np.median(taken, axis=0)]
