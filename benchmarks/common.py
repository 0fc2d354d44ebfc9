"""Timing on one core, and the clouds that are timed."""

import os
import sys
import time
from pathlib import Path

import numpy as np

from edge_runtime.formats.cloud import Cloud
from edge_runtime.formats.sample import read_cloud
from edge_runtime.sim.trial import simulate_plots

DATA = Path(os.environ.get("BIOMASS_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
_REAL = {
    "forest/clouds/ANA_000.laz": 20_000,
    "formats/las/autzen_trim.laz": 100_000,
    "formats/las/brighton_model.laz": 1_000_000,
}


def use_one_core():
    """Start again pinned, because libraries size their thread pools when they load."""
    if os.environ.get("BIOMASS_PINNED"):
        return
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    pools = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
    os.execve(sys.executable, sys.orig_argv, os.environ | pools | {"BIOMASS_PINNED": "1"})


def race(contenders, rounds):
    """Median milliseconds of each, run in turns after a warm-up."""
    taken = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            started = time.perf_counter()
            run()
            taken[name].append(time.perf_counter() - started)
    return {name: float(np.median(laps[1:])) * 1000 for name, laps in taken.items()}


def clouds():
    """Named clouds of about 20k, 100k and 1M points: real ones if they are here, and simulated."""
    if not DATA.is_dir():
        print(f"No real data in {DATA}; timing simulated clouds only.")
    for name, count in _REAL.items():
        if (DATA / name).exists():
            cloud = read_cloud((DATA / name).read_bytes())
            rows = np.sort(np.random.default_rng(0).permutation(len(cloud.xyz))[:count])
            xyz = np.ascontiguousarray(cloud.xyz[rows])  # the usual layout, which we must transpose
            yield f"real, {Path(name).stem}", Cloud(xyz, cloud.classes[rows])
        yield "simulated wheat", next(simulate_plots(1, count, seed=99)).cloud
