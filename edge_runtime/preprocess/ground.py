"""Height above ground, by the method that the user declared."""

import math
from pathlib import Path

import numpy as np

from edge_runtime.arrays import F64, Mask
from edge_runtime.errors import SampleError
from edge_runtime.formats.cloud import GROUND_CLASS, Cloud
from edge_runtime.preprocess.columns import columns, rows_where
from edge_runtime.preprocess.histogram import Histogram
from edge_runtime.preprocess.simd import kernel
from edge_runtime.preprocess.surface import Grid, cell_of, fit_plane, surface_under

Span = tuple[float, float]


def heights_m(cloud: Cloud, ground: str | Path, x: Span, y: Span) -> F64:
    """Each point's height, or NaN where the ground is unknown. `x` and `y` bound the plot."""
    xyz = cloud.xyz
    if isinstance(ground, Path):
        return xyz[:, 2] - _terrain(cloud, ground, x, y)
    if ground == "none":
        return xyz[:, 2]
    if ground == "estimate":
        return _above_visible_soil(xyz, x, y)
    marked = np.zeros(len(xyz), bool) if cloud.classes is None else cloud.classes == GROUND_CLASS
    surface = surface_under(xyz, marked, x, y)
    if surface is None:
        raise SampleError(
            "no_ground",
            "the cloud has too few points classified as ground; "
            "set the ground to none (z is height), estimate, or a terrain model",
        )
    heights = np.subtract(xyz[:, 2], surface, out=surface)
    # The median ignores the odd wrong point.
    scatter_m = float(Histogram.of(np.abs(heights.take(rows_where(marked)))).quantile(0.5))
    if scatter_m > _roughness_m(x, y):
        detail = f"the ground points lie {scatter_m:.2g} m from any surface"
        raise SampleError("out_of_range", f"{detail}; check their class, and the unit of z")
    return heights


def _roughness_m(x: Span, y: Span) -> float:
    """How far real soil can be from a smooth surface, in a plot of this size."""
    return max(0.03, 0.025 * math.sqrt((x[1] - x[0]) * (y[1] - y[0])))


def _terrain(cloud: Cloud, path: Path, x: Span, y: Span) -> F64:
    from edge_runtime.formats.terrain import terrain_elevation_m

    # A stray far outside the plot would otherwise widen the window that is read.
    xy_m = np.clip(cloud.xyz[:, :2], (x[0], y[0]), (x[1], y[1]))
    elevation_m = terrain_elevation_m(path, cloud, xy_m)
    if (missing := np.isnan(elevation_m).mean()) > 0.05:
        raise SampleError("no_ground", f"{missing:.0%} of the cloud is outside {path.name}")
    return elevation_m


@kernel
def _lowest_in_cells(xyz: F64, grid: Grid) -> F64:
    lowest = np.full((grid.columns * grid.rows, 3), np.inf)
    for n in range(xyz.shape[1]):
        x, y, z = xyz[0, n], xyz[1, n], xyz[2, n]
        cell = cell_of(grid, x, y)
        if cell >= 0 and (z, x, y) < (lowest[cell, 2], lowest[cell, 0], lowest[cell, 1]):
            lowest[cell, 0], lowest[cell, 1], lowest[cell, 2] = x, y, z
    return lowest


def _above_visible_soil(xyz: F64, x: Span, y: Span) -> F64:
    """Find the soil as a thin, dense layer at the bottom, and refuse a canopy that hides it."""
    hidden = SampleError(
        "no_ground", "too little soil is visible to estimate the ground; use a terrain model"
    )
    grid = Grid.over(x, y, 10)
    lowest = _lowest_in_cells(columns(xyz), grid)
    lowest = lowest[np.isfinite(lowest[:, 2])]
    rough_m = _roughness_m(x, y)
    weights = np.ones(len(lowest))
    for _ in range(30):  # quantile regression: a plane with 30% of the lowest points beneath it
        centre, slopes = fit_plane(lowest, weights, damping=0.02 * grid.cell_m**2)
        above = lowest[:, 2] - centre[2] - (lowest[:, :2] - centre[:2]) @ slopes
        weights = np.where(above > 0, 0.3, 0.7) / np.maximum(np.abs(above), rough_m / 20)
    if np.mean(np.abs(above) < rough_m) < 0.5:
        raise hidden

    def layer(heights: F64, low: float, high: float) -> Mask:
        return (heights > low * rough_m) & (heights <= high * rough_m)

    # The lowest points sink as density grows. The mean of the layer around them does not.
    heights: F64 = xyz[:, 2] - centre[2] - (xyz[:, :2] - centre[:2]) @ slopes
    for low, high in ((-1.0, 1.0), (-0.6, 0.6), (-0.6, 0.6)):
        surface = surface_under(xyz, layer(heights, low, high), x, y)
        if surface is None:
            raise hidden
        heights = xyz[:, 2] - surface
    soil, undergrowth = layer(heights, -0.6, 0.6).mean(), layer(heights, 0.6, 1.8).mean()
    if soil < 0.01 or soil < min(1.5 * undergrowth, 0.2):
        raise hidden
    return heights
