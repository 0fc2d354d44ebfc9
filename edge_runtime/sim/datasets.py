"""Simulated training sets on disk: samples and a label table."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from edge_runtime.errors import InputError
from edge_runtime.files import write_atomically
from edge_runtime.formats.image import encode_png, encode_tiff
from edge_runtime.formats.las import encode_las
from edge_runtime.formats.table import format_csv
from edge_runtime.sim import orchard
from edge_runtime.sim.pot import render_pot
from edge_runtime.sim.sward import render_sward
from edge_runtime.sim.trial import simulate_plots

# A file is its folder, its suffix and its bytes.
Row = dict[str, str | float | tuple[str, str, bytes]]


def _wheat(count: int, seed: int, points: int) -> Iterator[Row]:
    for plot in simulate_plots(count, points, seed):
        cloud = ("clouds", "laz", encode_las(plot.cloud))
        yield {"path": cloud, "stage": round(plot.stand.stage, 2), "agb": plot.crop.dry_g_m2}


def _quadrats(count: int, seed: int) -> Iterator[Row]:
    from edge_runtime.sim.flight_files import flown_quadrats

    for cloud, agb in flown_quadrats(count, seed):
        yield {"path": ("clouds", "laz", encode_las(cloud)), "agb": agb}


def _sward(rng: np.random.Generator) -> Row:
    sward = render_sward(rng)
    files: Row = {
        "path": ("images", "png", encode_png(sward.pixels)),
        "mask": ("masks", "png", encode_png(sward.mask)),
    }
    return {**files, "agb": sum(sward.dry_g_m2.values()), **sward.dry_g_m2}


def _orchard(rng: np.random.Generator) -> Row:
    tile, yield_kg = orchard.render_tree(rng)
    return {
        "path": ("tiles", "tif", encode_tiff(tile, orchard.BANDS, orchard.PIXEL_M)),
        "yield": yield_kg,
    }


def _pot(rng: np.random.Generator) -> Row:
    plant = render_pot(rng)
    truth = {"dry": plant.dry_g, "fresh": plant.fresh_g, "height": plant.height_cm}
    return {"path": ("images", "png", encode_png(plant.pixels)), "stage": plant.stage, **truth}


_IMAGES: dict[str, Callable[[np.random.Generator], Row]] = {
    "sward": _sward,
    "orchard": _orchard,
    "pots": _pot,
}


def write_dataset(folder: Path, kind: str, count: int, seed: int = 0, points: int = 20_000) -> Path:
    """Write wheat clouds, flown quadrats, sward photos, orchard tiles or side views of pots."""
    table = folder / "labels.csv"
    if table.exists():
        raise InputError(f"{table} exists already. Remove it, or choose another --out.")
    if kind == "wheat":
        rows = _wheat(count, seed, points)
    elif kind == "quadrats":
        rows = _quadrats(count, seed)
    else:
        rows = (_IMAGES[kind](np.random.default_rng([seed, n])) for n in range(count))
    lines: list[dict[str, str | float]] = []
    for number, row in enumerate(rows, 1):
        lines.append({})
        for column, cell in row.items():
            if isinstance(cell, tuple):
                path = f"{cell[0]}/sim-{number:03}.{cell[1]}"
                write_atomically(folder / path, cell[2])
                cell = path
            lines[-1][column] = cell if isinstance(cell, str) else round(float(cell), 2)
    cells = ([*line.values(), "yes"] for line in lines)
    write_atomically(table, format_csv([*lines[0], "simulated"], cells).encode())
    return table
