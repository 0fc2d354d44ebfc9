"""Plots that are laid out, not read: a trial's grid, and square cells over a field."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyproj
import shapely

from edge_runtime.errors import InputError
from edge_runtime.formats.features import MAX_PLOTS, check_plot_count
from edge_runtime.formats.plots import LON_LAT, Plots

_WIDEST_TRIAL_M = 20_000


def utm_crs(plots: Plots) -> pyproj.CRS:
    lon, lat = plots.centres()[0]
    return pyproj.CRS.from_epsg((32601 if lat >= 0 else 32701) + int((lon + 180) % 360 // 6))


def square_cells(boundary: Plots, side_m: float) -> Plots:
    """Cells of the UTM grid, cut to the boundary. Those with under a quarter inside are left out.

    A cell is named for its south-west corner, so it keeps its ID when the boundary is redrawn.
    """
    if not 0.1 <= side_m <= 1000:
        raise InputError(f"A cell's side must be from 0.1 to 1000 m, not {side_m:g}.")
    crs = utm_crs(boundary)
    field = shapely.union_all(boundary.to_crs(crs).shapes)
    what = f"The field in cells of {side_m:g} m"
    check_plot_count(round(field.area / side_m**2), what)
    shapely.prepare(field)
    found: dict[str, Any] = {}
    for part in shapely.get_parts(field):  # Fields may lie far apart.
        west, south, east, north = (edge / side_m for edge in part.bounds)
        if (east - west + 1) * (north - south + 1) > 20 * MAX_PLOTS:
            raise InputError(f"{what} spreads too far. Divide it, or use larger cells.")
        x = np.arange(math.floor(west), math.ceil(east)) * side_m
        for y in np.arange(math.floor(south), math.ceil(north)) * side_m:
            cells = shapely.box(x, y, x + side_m, y + side_m)
            touching = shapely.intersects(field, cells)
            edge = touching & ~shapely.contains(field, cells)
            cells[edge] = shapely.buffer(shapely.intersection(cells[edge], field), 0)
            for column in np.flatnonzero(touching & (shapely.area(cells) >= side_m**2 / 4)):
                found[f"E{x[column]:.10g}N{y:.10g}"] = cells[column]
    if not found:
        raise InputError(f"The field is too small for cells of {side_m:g} m. Use smaller ones.")
    return Plots(tuple(found), np.array(list(found.values()), object), crs)


def corner_grid(
    corners: Sequence[tuple[float, float]],
    rows: int,
    columns: int,
    crs: pyproj.CRS = LON_LAT,
    size_m: tuple[float, float] | None = None,
    serpentine: bool = False,
    first: int = 1,
) -> Plots:
    """A trial from its four outer corners, in order around it.

    Plot `first` is at the first corner, and row 1 runs from there to the second. `size_m` is a
    plot's extent along its row and across it: the outer plots touch the trial's edges, and what
    is left is shared among the alleys. Without it, plots touch each other.
    """
    check_plot_count(rows * columns, "The grid")
    points = Plots(tuple("1234"), shapely.points(corners), crs)
    lon, lat = points.centres()[0]
    local = pyproj.CRS(f"+proj=tmerc +lon_0={lon} +lat_0={lat} +datum=WGS84")
    a, b, c, d = outer = shapely.get_coordinates(points.to_crs(LON_LAT).to_crs(local).shapes)
    outline = shapely.Polygon(outer)
    if not outline.is_valid or shapely.get_num_coordinates(outline.convex_hull) != 5:
        raise InputError("The corners must be four different points, in order around the trial.")
    if outline.length > 4 * _WIDEST_TRIAL_M:
        raise InputError("The corners are over 20 km apart. If they are not degrees, give --crs.")
    spans_m = (math.dist(a, b) + math.dist(d, c)) / 2, (math.dist(a, d) + math.dist(b, c)) / 2
    row, column = np.divmod(np.arange(rows * columns), columns)
    if serpentine:
        column = np.where(row % 2, columns - 1 - column, column)
    shares = []
    for axis, (count, index) in enumerate(((columns, column), (rows, row))):
        share = size_m[axis] / spans_m[axis] if size_m else 1 / count
        if size_m and share * count > 1.01:
            raise InputError(
                f"{count} plots of {size_m[axis]:g} m do not fit in the {spans_m[axis]:.2f} m "
                f"from the first corner to the {('second', 'fourth')[axis]}. Check the size, the "
                "order of the corners, and that longitude or easting comes first."
            )
        share = min(share, 1 / count)
        start = index * (1 - share) / (count - 1) if count > 1 else index + (1 - share) / 2
        shares.append(start[:, None] + share * np.array(((0, 1, 1, 0), (0, 0, 1, 1))[axis]))
    u, v = (share[..., None] for share in shares)
    shapes = shapely.polygons((1 - v) * ((1 - u) * a + u * b) + v * ((1 - u) * d + u * c))
    ids = tuple(str(first + n) for n in range(len(shapes)))
    places = {"row": (row + 1).tolist(), "column": (column + 1).tolist()}
    return Plots(ids, shapes, local, places).to_crs(LON_LAT).to_crs(crs)
