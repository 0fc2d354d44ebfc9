"""Work on all cores. Threads are enough: the decoders, kernels and models release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from edge_runtime.progress import Progress

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def cores() -> int:
    allowed = getattr(os, "sched_getaffinity", None)  # Linux only
    return len(allowed(0)) if allowed else os.cpu_count() or 1


def in_parallel(
    work: Callable[[Item], Outcome],
    items: Sequence[Item],
    title: str,
    progress: Progress,
    workers: int = 8,
    stop: Callable[[], None] = lambda: None,
) -> list[Outcome]:
    """The outcomes in order. An error or an interrupt calls `stop`, and drops the rest."""
    outcomes = []
    pool = ThreadPoolExecutor(max(min(cores(), workers), 1))
    try:
        for outcome in pool.map(work, items):
            outcomes.append(outcome)
            progress(title, len(outcomes), len(items), "")
    finally:
        stop()
        pool.shutdown(cancel_futures=True)
    return outcomes
