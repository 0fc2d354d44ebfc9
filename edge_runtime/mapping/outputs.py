"""A field's results as a table, a map or a picture."""

import importlib
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from edge_runtime.errors import InputError
from edge_runtime.files import check_outputs, write_atomically
from edge_runtime.formats.plots import Plots, encode_geojson, encode_geopackage, with_ids
from edge_runtime.formats.table import format_csv
from edge_runtime.mapping.picture import draw_map
from edge_runtime.mapping.predicting import FieldResults
from edge_runtime.report import result_columns

_MAP_PIXELS = 4096  # along the longer side, at most
_ACROSS_A_PLOT = 16
_LIBRARIES = {".gpkg": "pyogrio", ".tif": "rasterio", ".tiff": "rasterio"}


def columns_of(results: FieldResults) -> dict[str, list[Any]]:
    predictor, estimates, count = results.predictor, results.estimates, len(results.plots)
    columns = result_columns(predictor, estimates)
    lon, lat = results.plots.centres().round(8).T.tolist()
    extra: dict[str, list[Any]] = {
        "coverage": [x.quality.get("coverage") for x in estimates],
        "tiles": [int(x.quality.get("tiles", 1)) if x.status == "ok" else None for x in estimates],
        "lon": lon,
        "lat": lat,
        "model_hash": [predictor.bundle.hash] * count,
    }
    for label in predictor.outputs:
        extra[f"{label.name}_unit"] = [label.unit] * count
        extra[f"{label.name}_basis"] = [label.basis or ""] * count
    return columns | {f"{key}_plot" if key in columns else key: x for key, x in extra.items()}


def plots_csv(plots: Plots, results: dict[str, list[Any]]) -> str:
    def text(cell: Any) -> str | None:
        """With all its digits, which a plot file's numbers and a longitude need."""
        return cell if cell is None or isinstance(cell, str) else json.dumps(cell, default=str)

    columns = with_ids(plots, results)
    return format_csv(list(columns), zip(*(map(text, x) for x in columns.values()), strict=True))


def _geotiff(results: FieldResults) -> bytes:
    """A band for each label and bound. Where plots overlap, the smaller one shows."""
    import rasterio
    import rasterio.features

    shapes = shapely.transform(results.outlines, lambda xy: xy / results.plane.unit_m)
    west, south, east, north = shapely.total_bounds(shapes)
    width = np.median(2 * shapely.area(shapes) / shapely.length(shapes))
    pixel = max(width / _ACROSS_A_PLOT, max(east - west, north - south) / _MAP_PIXELS)
    size = math.ceil((north - south) / pixel), math.ceil((east - west) / pixel)
    place = rasterio.Affine(pixel, 0, west, 0, -pixel, north)
    order = np.argsort(-shapely.area(shapes), kind="stable").tolist()
    numbers = rasterio.features.rasterize(
        [(shapes[n], n + 1) for n in order],
        size,
        transform=place,
        all_touched=bool(pixel > width / 2),  # or else small plots that lie far apart would vanish
        dtype="int32",
    )
    columns = result_columns(results.predictor, results.estimates)
    bands = [
        (x.name + end, x.unit) for x in results.predictor.outputs for end in ("", "_low", "_high")
    ]
    layout = {"crs": results.plane.wkt, "transform": place, "nodata": np.nan, "compress": "deflate"}
    with rasterio.MemoryFile() as file:
        with file.open(
            "GTiff", *size[::-1], len(bands), dtype="float32", interleave="band", **layout
        ) as raster:
            for band, (name, _) in enumerate(bands, 1):
                raster.write(np.array([None, *columns[name]], np.float32)[numbers], band)
            raster.descriptions, raster.units = zip(*bands, strict=True)
        return bytes(file.read())


_ENCODERS: dict[str, Callable[[FieldResults], bytes]] = {
    ".csv": lambda x: plots_csv(x.plots, columns_of(x)).encode(errors="replace"),
    ".geojson": lambda x: encode_geojson(x.plots, columns_of(x)),
    ".gpkg": lambda x: encode_geopackage(x.plots, columns_of(x)),
    ".tif": _geotiff,
    ".tiff": _geotiff,
    ".png": draw_map,
}


def output_paths(outs: Sequence[Path], inputs: Sequence[Path]) -> list[Path]:
    """Checked before the work begins. A picture is added if none is asked for."""
    for path in outs:
        if path.suffix.lower() not in _ENCODERS:
            raise InputError(f"--out {path} must end in one of {', '.join(_ENCODERS)}.")
        if library := _LIBRARIES.get(path.suffix.lower()):
            importlib.import_module(library)
    has_picture = any(path.suffix.lower() == ".png" for path in outs)
    paths = [*outs, *(path.with_suffix(".map.png") for path in outs[:1] if not has_picture)]
    check_outputs(paths, inputs)
    return paths


def write_results(results: FieldResults, path: Path) -> None:
    """In the format that the suffix names."""
    write_atomically(path, _ENCODERS[path.suffix.lower()](results))
