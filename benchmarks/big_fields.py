"""Large simulated fields for the whole-field benchmark, written once into a cache."""

import os
from pathlib import Path

import laspy
import numpy as np
import pyproj
import rasterio
import shapely

from edge_runtime.formats.plots import Plots, encode_geojson
from edge_runtime.formats.table import format_csv

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "edge-biomass-benchmarks"
CRS, ORIGIN = pyproj.CRS(32755), np.array([447_000.0, 6_169_000.0])
PLOT_M, PITCH_M, TURN = np.array([1.5, 6.0]), np.array([2.0, 7.0]), np.radians(27)
AXES = np.array([[np.cos(TURN), np.sin(TURN)], [-np.sin(TURN), np.cos(TURN)]])
LAYOUTS = {200: (25, 8), 2000: (80, 25)}  # columns and rows
POINTS_PER_PLOT = 50_000
BANDS = ("blue", "green", "red", "red_edge", "nir")
SOIL, LEAF = np.array([[2500, 3500, 4500, 5500, 6500], [1200, 2800, 1300, 9000, 16000]])


def _vigour(count, uv):
    """From 0.3 to 1 in the plots, and 0 in the alleys. `uv` is in metres along the trial."""
    layout = np.array(LAYOUTS[count])
    cell, rest = np.divmod(uv, PITCH_M)
    inside = ((rest < PLOT_M) & (cell >= 0) & (cell < layout)).all(axis=-1)
    number = np.where(inside, cell[..., 1] * layout[0] + cell[..., 0], 0).astype(int)
    return np.random.default_rng(count).uniform(0.3, 1, count)[number] * inside


def _corners(count):
    row, column = np.divmod(np.arange(count), LAYOUTS[count][0])
    start = np.column_stack([column, row]) * PITCH_M
    return start[:, None] + PLOT_M * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def _write_plots(path, count):
    shapes = shapely.polygons(_corners(count) @ AXES + ORIGIN)
    path.write_bytes(encode_geojson(Plots(tuple(map(str, range(count))), shapes, CRS)))


def _write_labels(path, count):
    agb = 1200 * _vigour(count, _corners(count).mean(axis=1))
    path.write_text(format_csv(["plot_id", "agb"], [(str(n), agb[n]) for n in range(60)]))


def _write_cloud(path, count, point_format):
    """In the order of a flight: lines 10 m apart, each with a swath of 20 m."""
    header = laspy.LasHeader(
        point_format=point_format, version="1.4" if point_format > 5 else "1.2"
    )
    header.scales, header.offsets = np.full(3, 0.001), [*ORIGIN, 0]
    header.add_crs(CRS)
    rng, step = np.random.default_rng(0), 1_000_000
    width, length = LAYOUTS[count] * PITCH_M
    total, lines = count * POINTS_PER_PLOT, round(width / 10)
    with laspy.open(path, "w", header=header, do_compress=True) as writer:
        for start in range(0, total, step):
            index = np.arange(start, start + step)
            line, along = np.divmod(index / total * lines, 1)
            u = (line * 10 + 5 + (index / 997 % 1 - 0.5) * 20) % width
            v = np.where(line % 2, 1 - along, along) * length
            uv = np.column_stack([u, v]) + rng.normal(0, 0.01, (step, 2))
            vigour = _vigour(count, uv)
            leaf = rng.random(step) < vigour * 0.85
            points = laspy.ScaleAwarePointRecord.zeros(step, header=header)
            points.x, points.y = (uv @ AXES + ORIGIN).T
            height = leaf * vigour * np.sqrt(rng.random(step)) + rng.normal(0, 0.008, step)
            points.z = 120 + 0.01 * uv[:, 0] + height
            points.classification = np.where(leaf, 3, 2)
            points.intensity = rng.integers(20, 60, step) + 80 * leaf
            points.gps_time = 4e8 + index / 240_000
            for colour in {"red", "green", "blue"} & set(header.point_format.dimension_names):
                points[colour] = (rng.integers(80, 110, step) + 30 * leaf) << 8
            writer.write_points(points)


def _write_mosaic(path, count):
    """Five bands of 16 bits, in deflated blocks of 512 pixels."""
    xy = _corners(count).reshape(-1, 2) @ AXES
    low, high = xy.min(axis=0) - 1, xy.max(axis=0) + 1
    pixel_m = 0.014
    width, height = ((high - low) / pixel_m).astype(int)
    place = rasterio.Affine(pixel_m, 0, low[0] + ORIGIN[0], 0, -pixel_m, high[1] + ORIGIN[1])
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "BIGTIFF": "YES"}
    layout |= {"compress": "deflate", "zlevel": 1, "crs": CRS, "transform": place, "nodata": 0}
    rng = np.random.default_rng(0)
    grain = rng.normal(0, 150, (5, 1024, 1024)).astype(np.int16)
    with rasterio.open(path, "w", "GTiff", width, height, 5, dtype="uint16", **layout) as raster:
        raster.descriptions = BANDS
        for _, window in raster.block_windows():
            rows, columns = np.mgrid[0:512:2, 0:512:2] + 1
            x, y = (columns + window.col_off) * pixel_m, (rows + window.row_off) * pixel_m
            vigour = _vigour(count, np.stack([low[0] + x, high[1] - y], axis=-1) @ AXES.T)
            cover = vigour.astype(np.float32).repeat(2, 0).repeat(2, 1)
            block = (SOIL[:, None, None] + (LEAF - SOIL)[:, None, None] * cover).astype(np.int16)
            top, left = rng.integers(0, 512, 2)
            block += grain[:, top : top + 512, left : left + 512]
            raster.write(block[:, : window.height, : window.width].view(np.uint16), window=window)


_WRITERS = {
    "plots.geojson": _write_plots,
    "labels.csv": _write_labels,
    "format6.laz": lambda path, count: _write_cloud(path, count, 6),
    "format3.laz": lambda path, count: _write_cloud(path, count, 3),
    "mosaic.tif": _write_mosaic,
}


def field_file(count, name):
    path = CACHE / f"{count}-{name}"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = path.with_stem("draft")
        _WRITERS[name](draft, count)
        draft.rename(path)
    return path


if __name__ == "__main__":
    for plots in LAYOUTS:
        for kind in _WRITERS:
            print(field_file(plots, kind))
