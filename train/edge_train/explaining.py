"""`explain`: what each part of a sample adds to its value, found by hiding parts.

It only runs the bundle, so it works alike for networks, heads and quantised models.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_runtime.arrays import F64, Array, Mask
from edge_runtime.backends.runner import run_stages
from edge_runtime.errors import InputError, SampleError
from edge_runtime.files import read_bytes
from edge_runtime.formats.sample import MAX_SAMPLE_BYTES
from edge_runtime.labels import Label
from edge_runtime.messages import Value
from edge_runtime.parallel import in_parallel
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.bands import BandsPreprocess, Tile
from edge_runtime.preprocess.base import Preprocess
from edge_runtime.preprocess.canopy import Canopy
from edge_runtime.preprocess.cloud import CloudPreprocess
from edge_runtime.preprocess.photo import Photo
from edge_runtime.preprocess.silhouette import SilhouettePreprocess, excess_green
from edge_runtime.progress import Progress, silent
from edge_runtime.schema import nearest

_MOST_POINTS, _CELLS, _CHEAP_CELLS, _LAYERS = 50_000, 64, 144, 4
_SOIL_SHARE = 0.07  # of the canopy's height. Lower points are as good as mown already.
_TRIALS_PER_CELL, _HIDDEN_SHARE = 4, 0.15


@dataclass(frozen=True)
class Explanation:
    label: Label
    value: Value
    sample: Any  # as the model sees it: a `Canopy`, a `Photo` or a `Tile`
    cells: Array  # for each point or pixel, the number of its cell; -1 if it was never hidden
    effects: F64  # for each cell: how much the value falls when it is hidden
    bands: dict[str, float] = field(default_factory=dict)  # the same, for whole bands

    @property
    def heat(self) -> F64:
        """The effect of each point's or pixel's cell."""
        return np.asarray(np.append(self.effects, 0)[self.cells])


def _slices(values: Array, count: int) -> Array:
    """Slices that hold equally many of the values."""
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values, "right")


def _cloud_cells(canopy: Canopy, columns: int) -> Array:
    """Columns of near-square base, each cut into layers. All hold about as many points."""
    standing = canopy.points[:, 2] > _SOIL_SHARE * canopy.heights.quantile(0.99)
    standing |= not standing.any()
    x, y, z = canopy.points[standing].T
    across = int(np.clip(round((columns * np.ptp(x) / max(np.ptp(y), 1e-6)) ** 0.5), 1, columns))
    cells, numbers = np.zeros(len(x), np.int64), np.full(len(standing), -1)
    for values, count in ((x, across), (y, round(columns / across)), (z, _LAYERS)):
        before, cells = cells, cells * count
        for cell in np.unique(before):
            cells[before == cell] += _slices(values[before == cell], count)
    numbers[standing] = cells
    return numbers


def _grid_cells(wanted: Mask, count: int) -> Array:
    """Near-square cells over the box that holds the `wanted` pixels."""
    box = tuple(slice(places.min(), places.max() + 1) for places in np.nonzero(wanted))
    shape, cells = wanted[box].shape, np.full(wanted.shape, -1)
    side = max((shape[0] * shape[1] / count) ** 0.5, 1)
    (rows, columns), (down, across) = np.indices(shape), (max(round(n / side), 1) for n in shape)
    cells[box] = rows * down // shape[0] * across + columns * across // shape[1]
    return cells


def _bare_colour(pixels: Array) -> Array:
    """The usual colour of the least green quarter: soil, litter or the backdrop."""
    colours = pixels.reshape(-1, 3)[::7].astype(np.float32)
    green = colours @ [-1, 2, -1] / (colours.sum(axis=1) + 1)
    return np.asarray(np.median(colours[green <= np.quantile(green, 0.25)], axis=0), np.uint8)


def _cells(preprocess: Preprocess, sample: Any, count: int) -> Array:
    """For each point or pixel, the number of its cell, or -1. No number is left out."""
    if isinstance(sample, Canopy):
        cells = _cloud_cells(sample, max(count // _LAYERS, 1))
    elif isinstance(sample, Tile):
        valid = ~np.isnan(sample.pixels[..., 0])
        cells = np.where(valid, _grid_cells(valid, count), -1)
    elif isinstance(preprocess, SilhouettePreprocess):
        cells = _grid_cells(excess_green(sample.pixels, preprocess.threshold), count)
    else:
        cells = _grid_cells(np.ones(sample.pixels.shape[:2], bool), count)
    return np.where(cells < 0, -1, np.searchsorted(np.unique(cells[cells >= 0]), cells))


def _hiding(preprocess: Preprocess, sample: Any) -> Callable[[Mask], Any]:
    """A function that gives the sample with some of its points or pixels hidden."""

    def mown(hidden: Mask) -> Canopy:
        """Lowered, not removed, so that the outline and the density stay as they were."""
        points = sample.points.copy()
        points[hidden, 2] = 0
        return Canopy(points)

    def painted(hidden: Mask) -> Any:
        pixels = sample.pixels.copy()
        pixels[hidden] = fill
        return replace(sample, pixels=pixels)

    if isinstance(sample, Canopy):
        return mown
    fill = (
        preprocess.means if isinstance(preprocess, BandsPreprocess) else _bare_colour(sample.pixels)
    )
    return painted


def _thinned(preprocess: CloudPreprocess, canopy: Canopy) -> Canopy:
    """Hundreds of passes over millions of points would show nothing more."""
    return Canopy(canopy.thinned(max(_MOST_POINTS / canopy.area_m2, preprocess.density_m2)))


def _without_band(tile: Tile, band: int, mean: float) -> Tile:
    pixels = tile.pixels.copy()
    pixels[~np.isnan(pixels[..., 0]), band] = mean
    return replace(tile, pixels=pixels)


def _read(predictor: Predictor, path: Path) -> tuple[Any, dict[str, Value]]:
    try:
        sample = predictor.model.preprocess.read(
            read_bytes(path, MAX_SAMPLE_BYTES), predictor.options
        )
        estimate = predictor.estimate(sample)
    except SampleError as error:
        estimate = predictor.refusal(error)
    if estimate.status != "ok":
        raise InputError(
            f"{path} has no value to explain. It is {estimate.status}: {estimate.detail}."
        )
    return sample, estimate.values


def explain(
    predictor: Predictor,
    path: Path,
    label: str | None = None,
    cells: int | None = None,
    progress: Progress = silent,
) -> Explanation:
    """Explain one label, by default the first. More `cells` give a finer picture, more slowly."""
    model, preprocess = predictor.model, predictor.model.preprocess
    names = [x.name for x in model.labels]
    if label is not None and label not in names:
        raise InputError(f"The model has no label '{label}'. {nearest(label, names)}")
    if cells is not None and not 4 <= cells <= 1024:
        raise InputError("--cells must be from 4 to 1024.")
    column, (sample, values) = names.index(label or names[0]), _read(predictor, path)
    if isinstance(preprocess, CloudPreprocess):
        sample = _thinned(preprocess, sample)
    has_network = "network" in predictor.bundle.manifest.stages
    default = _CELLS if has_network or isinstance(sample, Photo) else _CHEAP_CELLS
    numbers, hide = _cells(preprocess, sample, cells or default), _hiding(preprocess, sample)
    count = int(numbers.max()) + 1

    def value_of(changed: Any) -> float:
        return float(run_stages(predictor.stages, preprocess.prepare(changed))["values"][column])

    # A network on a photo is slow and smooth, so one cell at a time will do. Elsewhere, sampling
    # and trees make single changes noisy, and a regression over many at once averages that out.
    trials = np.eye(count, dtype=bool)
    if not (isinstance(sample, Photo) and has_network):
        draws = np.random.default_rng(0).random((_TRIALS_PER_CELL * count, count))
        trials = (draws < _HIDDEN_SHARE) | np.tile(trials, (_TRIALS_PER_CELL, 1))
    trials = np.vstack([np.zeros(count, bool), trials])
    outputs = in_parallel(
        lambda trial: value_of(hide(np.append(trial, False)[numbers])),
        list(trials),
        "Hiding parts",
        progress,
    )
    if not np.isfinite(outputs).all():
        raise InputError(f"With parts of {path} hidden, the model's output is not finite.")
    design = np.column_stack([trials, np.ones(len(trials))])
    effects = np.linalg.lstsq(design, outputs[0] - np.array(outputs), rcond=None)[0][:-1]
    bands = {}
    if isinstance(preprocess, BandsPreprocess):
        for band, (name, mean) in enumerate(zip(preprocess.bands, preprocess.means, strict=True)):
            bands[name] = outputs[0] - value_of(_without_band(sample, band, mean))
    return Explanation(model.labels[column], values[names[column]], sample, numbers, effects, bands)
