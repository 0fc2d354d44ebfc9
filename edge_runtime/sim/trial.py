"""Simulated wheat plots, scanned, with their truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_runtime.errors import InputError
from edge_runtime.formats.cloud import MAX_POINTS, Cloud
from edge_runtime.sim.crop import Crop, Stand, grow
from edge_runtime.sim.scanner import scan

PLOT_M = (1.0, 1.0)
BUNDLE = Path(__file__).parent / "simulated-wheat.bundle"  # trained on such plots


@dataclass(frozen=True)
class SimulatedPlot:
    plot_id: str
    stand: Stand
    crop: Crop
    cloud: Cloud


def simulate_plots(count: int, points: int = 20_000, seed: int = 0) -> Iterator[SimulatedPlot]:
    """The same seed grows the same crops, whatever the number of points."""
    if not 0 < points <= MAX_POINTS:
        raise InputError(f"A simulated cloud can have from 1 to {MAX_POINTS:,} points.")
    for number in range(1, count + 1):
        rng = np.random.default_rng([seed, number])
        stand = Stand.random(rng)
        crop = grow(stand, PLOT_M, rng)
        yield SimulatedPlot(f"sim-{number:03}", stand, crop, scan(crop, points, rng))
