"""The simulated harvester's training set: plots of ripe wheat, scanned at a slant.

python -m edge_runtime.sim.harvest_training FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from edge_runtime.files import write_atomically
from edge_runtime.formats.cloud import Cloud
from edge_runtime.formats.las import encode_las
from edge_runtime.formats.table import format_csv
from edge_runtime.sim.crop import Crop, Stand, grow
from edge_runtime.sim.field import BLOCK_M, ELEVATION_M, Field, cast, stacked
from edge_runtime.sim.harvest_sensors import RANGE_NOISE_M, SLANT_DEG

_SEED = 9001  # of no field that is driven
_GROUND_ERROR_M = 0.05  # The wheels tell the soil's height ahead no better than this.


def _scan(crop: Crop, rng: np.random.Generator) -> Cloud:
    """The plot wraps at its edges, as if its neighbours were alike."""
    field = Field(np.zeros((20, 20), np.int32), BLOCK_M, BLOCK_M, stacked([crop]), 0.0)
    count = int(rng.integers(400, 2000))
    slant, bearing = np.radians(SLANT_DEG), rng.uniform(0.7, 2.4)
    ray = [np.cos(bearing) * np.cos(slant), np.sin(bearing) * np.cos(slant), -np.sin(slant)]
    origins = np.column_stack([10 + rng.random((count, 2)), np.full(count, ELEVATION_M + 2)])
    rays = np.tile(ray, (count, 1))
    ranges = cast(field, origins, rays, rng.standard_exponential(count, np.float32))
    x, y, z = (origins + rays * rng.normal(ranges, RANGE_NOISE_M)[:, None]).T
    return Cloud(np.column_stack([x % 1, y % 1, z - rng.normal(ELEVATION_M, _GROUND_ERROR_M)]))


def write_plots(folder: Path, count: int = 800) -> None:
    rng = np.random.default_rng(_SEED)
    rows: list[list[str | float]] = []
    for number in range(count):
        stand = Stand(1, rng.uniform(35, 300), rng.uniform(0.75, 1.22), rng.lognormal(0, 0.05))
        crop, path = grow(stand, BLOCK_M, rng), f"clouds/sim-{number:03}.laz"
        write_atomically(folder / path, encode_las(_scan(crop, rng)))
        rows.append([path, round(crop.dry_g_m2, 1), "yes"])
    write_atomically(folder / "labels.csv", format_csv(["path", "agb", "simulated"], rows).encode())


if __name__ == "__main__":
    write_plots(Path(sys.argv[1]))
