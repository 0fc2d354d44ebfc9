"""A trial's four surveyed corners: typed, in a table, or drawn in a GIS."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import pyproj
import shapely

from edge_runtime.errors import InputError
from edge_runtime.formats.features import PLOT_SUFFIXES
from edge_runtime.formats.plots import LON_LAT, parse_crs, read_plots
from edge_runtime.formats.table import read_table

Corners = tuple[list[tuple[float, float]], pyproj.CRS]
_DEGREES = (("lon", "lat"), ("longitude", "latitude"), ("long", "lat"), ("lng", "lat"))
_PROJECTED = (("easting", "northing"), ("east", "north"), ("x", "y"))


def parse_corners(words: Sequence[str], crs: str | None) -> Corners:
    try:
        numbers = [float(word) for word in re.findall(r"[^\s,;]+", " ".join(words))]
    except ValueError:
        numbers = []
    if len(numbers) != 8:
        raise InputError("--corners needs four pairs of numbers, as in 146.4231,-34.6152.")
    return _checked(list(zip(numbers[::2], numbers[1::2], strict=True)), crs, "--corners")


def read_corners(path: Path, crs: str | None) -> Corners:
    if path.suffix.lower() in PLOT_SUFFIXES:
        drawn = read_plots(path, crs=crs, points=True)
        xy = dict.fromkeys((x, y) for x, y in shapely.get_coordinates(drawn.shapes).tolist())
        return _checked(list(xy), drawn.crs.to_wkt(), path)
    # Receivers export both kinds of coordinate. With a CRS, the projected ones are meant.
    pairs = _PROJECTED + _DEGREES if crs else _DEGREES + _PROJECTED
    table = read_table(path, *(pair[0] for pair in pairs))
    x, y = next(pair for pair in pairs if table.has(pair[0]))
    return _checked(list(zip(table.numbers(x), table.numbers(y), strict=True)), crs, path)


def _checked(corners: list[tuple[float, float]], crs: str | None, source: object) -> Corners:
    if len(corners) != 4:
        raise InputError(f"{source} has {len(corners)} entries, and must have the four corners.")
    for number, corner in enumerate(corners, 1):
        if not math.isfinite(sum(corner)):
            raise InputError(f"{source}: corner {number} lacks a coordinate.")
    system = parse_crs(crs) if crs else LON_LAT
    x, y = (max(map(abs, axis)) for axis in zip(*corners, strict=True))
    if system.is_geographic and (x > 180 or y > 90):
        swapped = x <= 90 and y <= 180
        remedy = "Longitude comes first" if swapped else "Give their CRS with --crs"
        raise InputError(f"{source}: these are not longitude and latitude. {remedy}.")
    if not system.is_geographic and math.dist(corners[0], corners[2]) < 0.1:
        raise InputError(f"{source}: these look like degrees, not {system.name}. Leave out --crs.")
    return corners, system
