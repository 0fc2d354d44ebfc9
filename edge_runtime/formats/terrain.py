"""Ground elevation from a terrain model raster."""

import functools
from pathlib import Path

import numpy as np
import pyproj
import rasterio
import rasterio.windows

from edge_runtime.arrays import F64
from edge_runtime.errors import InputError
from edge_runtime.formats.cloud import Cloud
from edge_runtime.formats.sample import decoding
from edge_runtime.preprocess.surface import bilinear
from edge_runtime.units import metres_per

SENTINEL = -9000  # Files that state no nodata use -9999, -10000, -32767 or the lowest float.


def open_terrain(path: Path) -> rasterio.DatasetReader:
    try:
        raster = rasterio.open(path, driver="GTiff")
    except rasterio.RasterioIOError as error:
        raise InputError(
            f"The ground '{path}' is not class, none, estimate or a readable GeoTIFF."
        ) from error
    if (bands := raster.count) > 2:  # A second can be alpha.
        raster.close()
        raise InputError(f"The ground '{path}' has {bands} bands, and a terrain model has one.")
    return raster


def metres_per_elevation(unit: str | None, crs: pyproj.CRS | None, default_m: float) -> float:
    """By the band's own unit, or else by the CRS."""
    if stated_m := metres_per(unit or ""):
        return stated_m
    if not crs:
        return default_m
    if crs.is_geographic and len(crs.axis_info) == 2:
        return 1.0
    return crs.axis_info[-1].unit_conversion_factor


@functools.lru_cache(maxsize=8)
def _link(cloud_wkt: str | None, own_wkt: str) -> tuple[pyproj.CRS, pyproj.Transformer | None]:
    """The terrain's CRS, and the way to it. Finding that takes longer than a look-up."""
    own = pyproj.CRS(own_wkt)
    ends = pyproj.CRS(cloud_wkt or own).to_2d(), own.to_2d()
    return own, None if ends[0] == ends[1] else pyproj.Transformer.from_crs(*ends, always_xy=True)


def terrain_elevation_m(path: Path, cloud: Cloud, xy_m: F64) -> F64:
    """The terrain under some of a cloud's points; NaN where the model has none."""
    x, y = (xy_m / cloud.metres_per_unit).T
    with open_terrain(path) as raster, decoding(path.name):
        crs, way = _link(cloud.crs_wkt, raster.crs.to_wkt()) if raster.crs else (None, None)
        if way:
            x, y = way.transform(x, y)
        a, b, c, d, e, f = tuple(~raster.transform)[:6]
        column, row = a * x + b * y + c, d * x + e * y + f
        inside = (column >= 0) & (column <= raster.width) & (row >= 0) & (row <= raster.height)
        elevation_m = np.full(len(x), np.nan)
        if not inside.any():
            return elevation_m
        column, row = column[inside], row[inside]
        left, top = max(int(column.min()) - 1, 0), max(int(row.min()) - 1, 0)
        window = rasterio.windows.Window.from_slices(
            (top, min(int(row.max()) + 2, raster.height)),
            (left, min(int(column.max()) + 2, raster.width)),
        )
        cells = raster.read(1, window=window, masked=True).astype(np.float64).filled(np.nan)
        cells[cells <= SENTINEL] = np.nan
        cells = cells * raster.scales[0] + raster.offsets[0]
        cells *= metres_per_elevation(raster.units[0], crs, cloud.metres_per_unit)
    elevation_m[inside] = bilinear(cells, row, column, top + 0.5, left + 0.5, 1.0)
    return elevation_m
