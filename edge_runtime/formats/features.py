"""The features of a vector file, as they stand in it."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import shapely.geometry

from edge_runtime.arrays import Array
from edge_runtime.errors import InputError
from edge_runtime.files import read_text, split_part
from edge_runtime.schema import nearest

MAX_PLOTS = 250_000
MAX_GEOJSON_BYTES = 256 << 20
GEOJSON_SUFFIXES = (".geojson", ".json")
PLOT_SUFFIXES = (*GEOJSON_SUFFIXES, ".shp", ".gpkg", ".kml", ".kmz", ".zip")
# GDAL adds these fields to every KML placemark.
_KML_DRAWING = (
    "timestamp begin end altitudeMode tessellate extrude visibility drawOrder icon snippet"
)


@dataclass(frozen=True)
class Features:
    shapes: Array  # shapely geometries of any kind, or None
    records: list[dict[str, Any]]
    crs: str | None  # only if the file states one


def check_plot_count(count: int, what: object) -> None:
    if count > MAX_PLOTS:
        raise InputError(f"{what} has {count:,} plots, and the limit is {MAX_PLOTS:,}.")


def read_features(path: Path) -> Features:
    file, layer = split_part(path)
    if file.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"{file} is not a plot file. Give one of {', '.join(PLOT_SUFFIXES)}.")
    if not file.is_file():
        raise InputError(f"Cannot read {file}: there is no such file.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of open rings and odd fields, which are handled
            if file.suffix.lower() in GEOJSON_SUFFIXES:
                return _read_geojson(file)
            return _read_layers(file, layer)
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:  # The libraries raise whatever the damage leads to.
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{file} is damaged or is not a plot file ({cause}).") from error


def _read_geojson(path: Path) -> Features:
    top = json.loads(read_text(path, MAX_GEOJSON_BYTES), parse_constant=lambda _: None)
    if not isinstance(top, dict) or "type" not in top:
        raise InputError(f"{path} is JSON, but not GeoJSON. Export it as GeoJSON.")
    lone = top if top["type"] == "Feature" else {"geometry": top}
    features = top["features"] if top["type"] == "FeatureCollection" else [lone]
    check_plot_count(len(features), path)
    shapes, records = np.full(len(features), None), []
    for row, feature in enumerate(features):
        try:
            if feature.get("geometry"):
                shapes[row] = shapely.geometry.shape(feature["geometry"])
        except (ValueError, TypeError, KeyError, shapely.errors.ShapelyError) as error:
            raise InputError(f"{path}: feature {row + 1} has a bad outline ({error}).") from error
        record = dict(feature.get("properties") or {})
        if "id" in feature:
            record.setdefault("id", feature["id"])
        records.append(record)
    stated = (top.get("crs") or {}).get("properties", {})
    crs = f"EPSG:{stated['code']}" if "code" in stated else stated.get("name")
    return Features(shapes, records, crs)


def _read_layers(path: Path, layer: str | None) -> Features:
    import pyogrio
    import pyogrio.raw

    source, is_kml = str(path.resolve()), path.suffix.lower() in (".kml", ".kmz")
    if path.suffix.lower() == ".shp":
        beside = {p.suffix.lower() for p in path.parent.iterdir() if p.stem == path.stem}
        if missing := {".shx", ".dbf"} - beside:
            raise InputError(f"{path} needs its {' and '.join(sorted(missing))} beside it.")
    names = [str(name) for name, kind in pyogrio.list_layers(source) if kind]
    if layer and layer not in names:
        raise InputError(f"{path} has no layer '{layer}'. {nearest(layer, names)}")
    if not layer and len(names) > 1 and not is_kml:  # KML's layers are only folders.
        raise InputError(
            f"{path} has the layers {', '.join(names)}. Name one, as in {path}:{names[0]}."
        )
    shapes: list[Any] = []
    records, crs = [], None
    for name in [layer] if layer else names:
        count = pyogrio.read_info(source, layer=name, force_feature_count=True)["features"]
        check_plot_count(len(shapes) + count, path)
        facts, _, outlines, cells = pyogrio.raw.read(
            source, layer=name, force_2d=True, datetime_as_string=True
        )
        columns = {
            field: _values(column, kind)
            for field, column, kind in zip(facts["fields"], cells, facts["dtypes"], strict=True)
            if not (is_kml and field in _KML_DRAWING.split())
        }
        shapes += list(shapely.from_wkb(outlines, on_invalid="ignore"))
        records += [{k: v[row] for k, v in columns.items()} for row in range(len(outlines))]
        crs = facts["crs"]
    return Features(np.array(shapes, object), records, crs)


def _values(column: Array, kind: str) -> list[Any]:
    """pyogrio turns whole numbers into floats if one is missing."""
    whole = str(kind).startswith("int")
    return [None if v != v else int(v) if whole else v for v in column.tolist()]
