"""Plot files: named outlines in a known CRS."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely

from edge_runtime.arrays import F64, Array
from edge_runtime.errors import InputError
from edge_runtime.formats.features import GEOJSON_SUFFIXES, read_features
from edge_runtime.formats.plot_ids import choose_ids, listed

MAX_ID_LENGTH = 200
LON_LAT = pyproj.CRS("OGC:CRS84")
_OPTION = "--crs or the config key plots.crs, as in EPSG:32614"
_POINT, _POLYGON = shapely.GeometryType.POINT, shapely.GeometryType.POLYGON


@dataclass(frozen=True)
class Plots:
    ids: tuple[str, ...]
    shapes: Array  # valid 2-D shapely geometries; x is east or longitude
    crs: pyproj.CRS
    columns: dict[str, list[Any]] = field(default_factory=dict)  # the file's own
    id_column: str | None = "plot_id"  # None if the plots are only numbered in the file's order

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def are_points(self) -> bool:
        return bool(shapely.get_type_id(self.shapes[0]) == _POINT)

    def to_crs(self, crs: Any) -> "Plots":
        crs = pyproj.CRS(crs).to_2d()
        return replace(self, shapes=reproject(self.shapes, self.crs, crs), crs=crs)

    def subset(self, rows: Sequence[int]) -> "Plots":
        return replace(
            self,
            ids=tuple(self.ids[n] for n in rows),
            shapes=self.shapes[list(rows)],
            columns={name: [cells[n] for n in rows] for name, cells in self.columns.items()},
        )

    def centres(self) -> F64:
        """Longitude and latitude of each plot."""
        centres = reproject(shapely.centroid(self.shapes), self.crs, LON_LAT)
        return np.asarray(shapely.get_coordinates(centres))

    def areas_m2(self) -> F64:
        """On the ellipsoid, whatever the CRS."""
        lon, lat = self.centres()[0]
        equal_area = f"+proj=laea +lon_0={lon} +lat_0={lat} +datum=WGS84"
        return np.asarray(shapely.area(self.to_crs(LON_LAT).to_crs(equal_area).shapes))


def reproject(shapes: Array, source: pyproj.CRS, target: pyproj.CRS) -> Array:
    if source.equals(target, ignore_axis_order=True):
        return shapes
    try:
        move = pyproj.Transformer.from_crs(source, target, always_xy=True).transform
        return np.asarray(
            shapely.transform(
                shapes, lambda xy: np.column_stack(move(xy[:, 0], xy[:, 1], errcheck=True))
            )
        )
    except pyproj.exceptions.ProjError as error:
        raise InputError(
            f"The plots cannot be moved from {source.name} to {target.name}. Check their CRS "
            f"({_OPTION}), and that their axes are not swapped."
        ) from error


def parse_crs(text: str) -> pyproj.CRS:
    try:
        crs = pyproj.CRS(text.strip()).to_2d()
    except pyproj.exceptions.CRSError as error:
        raise InputError(f"'{text[:80]}' is not a known CRS. Give one with {_OPTION}.") from error
    if not (crs.is_projected or crs.is_geographic):
        raise InputError(f"'{crs.name}' is not a map's CRS. Give one with {_OPTION}.")
    return crs


def read_plots(
    path: Path,
    id_column: str | None = None,
    crs: str | None = None,
    points: bool = False,
    named: bool = True,
) -> Plots:
    """`crs` is for a file that states none. With `points`, tree positions are taken too.

    Unless `named`, plots are numbered, IDs may repeat, and features with no area are left out.
    """
    features = read_features(path)
    if not named:
        rows = np.flatnonzero(shapely.area(features.shapes) > 0).tolist()
        records = [features.records[n] for n in rows]
        features = replace(features, shapes=features.shapes[rows], records=records)
    if not len(features.shapes):
        raise InputError(f"{path} holds no plots.")
    names = dict.fromkeys(name for record in features.records for name in record)
    columns = {name: [record.get(name) for record in features.records] for name in names}
    ids, source = choose_ids(path, columns if named else {}, len(features.shapes), id_column)
    if len(longest := max(ids, key=len)) > MAX_ID_LENGTH:
        raise InputError(
            f"{path}: the ID '{longest[:30]}...' is over {MAX_ID_LENGTH} characters. "
            "Name another column with --id or the config key plots.id."
        )
    shapes = _outlines(path, ids, shapely.force_2d(features.shapes), points)
    plots = Plots(ids, shapes, _crs(path, shapes, features.crs, crs), columns, source)
    plots.centres()  # Coordinates that are nowhere on Earth fail here.
    return plots


def _outlines(path: Path, ids: Sequence[str], shapes: Array, points: bool) -> Array:
    def refuse(bad: Array, problem: str) -> None:
        if bad.any():
            raise InputError(
                f"{path}: {listed([ids[n] for n in np.flatnonzero(bad).tolist()])}: {problem}"
            )

    missing = shapely.is_missing(shapes) | shapely.is_empty(shapes)
    refuse(missing, "no outline. Draw one, or delete the feature.")
    xy, owners = shapely.get_coordinates(shapes, return_index=True)
    wild = np.isin(np.arange(len(ids)), owners[~(np.abs(xy) < 1e9).all(axis=1)])
    refuse(wild, "a coordinate is not a usable number. Correct it.")
    if points and (shapely.get_num_coordinates(shapes) == 1).all():
        return np.asarray(shapely.centroid(shapes))
    refuse(shapely.get_dimensions(shapes) < 2, "a point or a line. Each plot needs a polygon.")
    crossed = np.zeros(len(ids), bool)
    for row in np.flatnonzero(
        (shapely.get_type_id(shapes) != _POLYGON) | ~shapely.is_valid(shapes)
    ):
        drawn = _polygons(shapes[row])
        mended = _polygons(shapely.make_valid(drawn))
        # Mending a slip changes little. Corners in the wrong order would lose half of the plot.
        area = shapely.area(mended).sum()
        crossed[row] = not area or abs(shapely.area(drawn).sum() - area) > 0.02 * area
        shapes[row] = shapely.union_all(mended)
    refuse(crossed, "the outline crosses itself or has no area. Put its corners in order.")
    return shapes


def _polygons(shapes: Any) -> Array:
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return np.asarray(parts[shapely.get_type_id(parts) == _POLYGON])


def _crs(path: Path, shapes: Array, stated: str | None, given: str | None) -> pyproj.CRS:
    """Coordinates are degrees only if they can be: in range, and not plots 50 km across."""
    bounds = shapely.bounds(shapes)
    x, y = np.abs(bounds[:, ::2]).max(), np.abs(bounds[:, 1::2]).max()
    size = np.median((bounds[:, 2:] - bounds[:, :2]).max(axis=1))
    small = size < 0.25 if size else np.ptp(bounds[:, :2], axis=0).max() < 1
    if small and x <= 90 < y <= 180:
        raise InputError(f"{path} has its axes swapped. Longitude must come before latitude.")
    degrees = small and x <= 360 and y <= 90
    own = parse_crs(stated) if stated and "Undefined" not in stated else None
    option = parse_crs(given) if given else None
    if own and own.is_geographic != degrees:  # Writers stamp WGS 84 on files that had no CRS.
        own = None
    if option and option.is_geographic != degrees:  # It is meant for the clouds or rasters.
        option = None
    if own and option and not own.equals(option, ignore_axis_order=True):
        raise InputError(
            f"{path} states {own.name}, not {option.name}. "
            "Leave out --crs or the config key plots.crs, or correct the file."
        )
    if crs := own or option:
        return crs
    if degrees and not stated and path.suffix.lower() in GEOJSON_SUFFIXES:
        return LON_LAT
    lack = "has no .prj" if path.suffix.lower() == ".shp" and not stated else "has no CRS that fits"
    raise InputError(
        f"{path} {lack}, and its coordinates ({bounds[0, 0]:.9g}, {bounds[0, 1]:.9g}) are "
        + (
            "degrees. Give their CRS with --crs or the config key plots.crs, as in EPSG:4326."
            if degrees
            else f"projected, not degrees. Give their CRS with {_OPTION}."
        )
    )


def distinct_names(names: Sequence[str]) -> list[str]:
    """A column whose name is taken, in any letter case, becomes `name_2`."""
    given: dict[str, str] = {}
    for name in names:
        free, count = name, 1
        while free.casefold() in given:
            free = f"{name}_{(count := count + 1)}"
        given[free.casefold()] = free
    return list(given.values())


def with_ids(plots: Plots, results: dict[str, list[Any]] | None = None) -> dict[str, list[Any]]:
    """`plot_id`, any results, and then the plots' own."""
    own = dict(plots.columns)
    if (plots.id_column or "").casefold() == "plot_id":
        own.pop(plots.id_column or "", None)
    columns = [("plot_id", list(plots.ids)), *(results or {}).items(), *own.items()]
    names = distinct_names([name for name, _ in columns])
    return {name: cells for name, (_, cells) in zip(names, columns, strict=True)}


def encode_geojson(plots: Plots, results: dict[str, list[Any]] | None = None) -> bytes:
    """In longitude and latitude, as RFC 7946 asks, and one feature a line."""
    columns = with_ids(plots, results)
    lines = []
    for row, shape in enumerate(shapely.to_geojson(plots.to_crs(LON_LAT).shapes)):
        cells = {name: column[row] for name, column in columns.items()}
        record = json.dumps(cells, default=str)
        lines.append(f'{{"type": "Feature", "properties": {record}, "geometry": {shape}}}')
    features = ",\n".join(lines)
    return f'{{"type": "FeatureCollection", "features": [\n{features}\n]}}\n'.encode()


def encode_geopackage(plots: Plots, results: dict[str, list[Any]] | None = None) -> bytes:
    """In the plots' own CRS."""
    import pyogrio.raw

    columns, arrays, masks = with_ids(plots, results), [], []
    for cells in columns.values():
        kinds = {type(cell) for cell in cells if cell is not None}
        masks.append(np.array([cell is None for cell in cells]))
        if kinds <= {int, float} and all(abs(cell or 0) < 2**63 for cell in cells):
            arrays.append(np.array([cell or 0 for cell in cells], int if kinds == {int} else float))
        else:
            arrays.append(np.array([str(cell) for cell in cells], object))
    # Names in a GeoPackage ignore case, and the file needs two of them for itself.
    *names, key, outline = distinct_names([*columns, "fid", "geom"])
    buffer = io.BytesIO()
    pyogrio.raw.write(
        buffer,
        shapely.to_wkb(plots.shapes),
        arrays,
        names,
        field_mask=masks,
        layer="plots",
        driver="GPKG",
        geometry_type="Point" if plots.are_points else "MultiPolygon",
        promote_to_multi=not plots.are_points,
        crs=plots.crs.to_wkt(),
        layer_options={"FID": key, "GEOMETRY_NAME": outline},
    )
    return buffer.getvalue()
