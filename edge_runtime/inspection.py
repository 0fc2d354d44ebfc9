"""`inspect`: what the product sees in a file."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from edge_runtime.errors import InputError, SampleError
from edge_runtime.files import read_bytes, split_part
from edge_runtime.formats.features import PLOT_SUFFIXES
from edge_runtime.formats.plot_ids import ID_COLUMNS
from edge_runtime.formats.sample import (
    IMAGE_FORMATS,
    MAX_SAMPLE_BYTES,
    file_format,
    read_cloud,
    read_image,
)
from edge_runtime.formats.table import WORKBOOK_SUFFIXES, read_table
from edge_runtime.preprocess.base import ReadOptions
from edge_runtime.sources.facts import geotag_facts, stream_facts

# Past these, a cloud or raster is a whole field, and only its header is read.
_MOST_POINTS, _MOST_PIXELS = 5_000_000, 25_000_000


def inspect_file(
    path: Path,
    id_column: str | None = None,
    crs: str | None = None,
    options: ReadOptions | None = None,
) -> dict[str, Any]:
    """`id_column` and `crs` are for a plot file."""
    options = options or ReadOptions()
    if split_part(path)[0].suffix.lower() in PLOT_SUFFIXES and not _holds_manifest(path):
        return _plot_facts(path, id_column, crs)
    try:
        facts = stream_facts(path) or _table_facts(path) or _header_facts(path, options)
        if facts and facts.pop("is_enough", True):
            return facts
        data = read_bytes(path, MAX_SAMPLE_BYTES)
        if data.startswith(b"PK") or path.suffix == ".bundle":
            return _bundle_facts(data, path)
        found = (_image_facts if file_format(data) in IMAGE_FORMATS else _cloud_facts)(
            data, options
        )
    except SampleError as error:
        raise InputError(f"{path}: {error}.") from error
    return found | {key: fact for key, fact in (facts or {}).items() if key in ("crs", "bounds")}


def _holds_manifest(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "manifest.json" in archive.namelist()
    except (OSError, zipfile.BadZipFile, NotImplementedError, UnicodeError):
        return False


def _bundle_facts(data: bytes, path: Path) -> dict[str, Any]:
    from edge_runtime.bundle import decode_bundle

    bundle = decode_bundle(data, path)
    hidden: Any = {"example_options": True, "example_values": True, "model": {"training"}}
    facts = bundle.manifest.model_dump(mode="json", exclude=hidden)
    model = facts.pop("model")
    return {"kind": "bundle", "model": bundle.name, "model_hash": bundle.hash, **model, **facts}


def _plot_facts(path: Path, id_column: str | None, crs: str | None) -> dict[str, Any]:
    import shapely

    from edge_runtime.formats.plots import LON_LAT, read_plots

    plots = read_plots(path, id_column, crs, points=True)
    shapes, areas_m2 = plots.shapes, plots.areas_m2()
    first, second = shapely.STRtree(shapes).query(shapes, "intersects")
    first, second = first[first < second], second[first < second]
    shared = shapely.area(shapely.intersection(shapes[first], shapes[second]))
    return {
        "kind": "trees" if plots.are_points else "plots",
        "plots": len(plots),
        "area_m2": round(float(areas_m2.sum()), 3),
        "smallest_m2": round(float(areas_m2.min()), 3),
        "largest_m2": round(float(areas_m2.max()), 3),
        "overlaps": int(np.count_nonzero(shared > 0.01 * shapely.area(shapes[first]))),
        "crs": plots.crs.name,
        "bounds": shapely.total_bounds(shapes).tolist(),
        "bounds_lonlat": shapely.total_bounds(plots.to_crs(LON_LAT).shapes).round(8).tolist(),
        "id_column": plots.id_column,
        "first_ids": list(plots.ids[:5]),
        "columns": list(plots.columns),
    }


def _table_facts(path: Path) -> dict[str, Any] | None:
    """None for text that may be a cloud."""
    suffix = split_part(path)[0].suffix.lower()
    if suffix not in (".csv", ".tsv", *WORKBOOK_SUFFIXES):
        return None
    try:
        table = read_table(path, "path", *ID_COLUMNS)
    except InputError:
        if suffix in WORKBOOK_SUFFIXES:
            raise
        return None
    if suffix not in WORKBOOK_SUFFIXES and all(map(table.has, "xyz")):
        return None
    facts = {"kind": "table", "rows": len(table.rows), "columns": table.header}
    return facts | {"first_rows": table.rows[:3]}


def _header_facts(path: Path, options: ReadOptions) -> dict[str, Any] | None:
    """`is_enough` if the file is too large to read whole, or is in degrees."""
    try:
        with path.open("rb") as file:
            name = file_format(file.read(4096))
    except OSError:
        return None
    if name == "LAS":
        from edge_runtime.mapping.cloud_files import LasFile

        las = LasFile(path)
        return {
            "kind": "cloud",
            "format": name,
            "points": las.count,
            "crs": las.crs and las.crs.name,
            "bounds": las.bounds.ravel().tolist(),
            "is_enough": las.count > _MOST_POINTS or bool(las.crs and las.crs.is_geographic),
        }
    if name != "TIFF":
        return None
    from edge_runtime.mapping.rasters import Raster

    raster = Raster(path)
    layout, size = raster.layout, (raster.width, raster.height)
    box = np.array([(x, y, 1) for x in (0, size[0]) for y in (0, size[1])])
    corners = box @ np.reshape(tuple(raster.transform)[:6], (2, 3)).T
    return {
        "kind": "image",
        "format": name,
        "width": size[0],
        "height": size[1],
        "bands": list(layout.names(options.bands)),
        "type": raster.type.name,
        "pixel_m": raster.stated_pixel_m,
        "crs": raster.crs and raster.crs.name,
        "bounds": np.r_[corners.min(axis=0), corners.max(axis=0)].tolist(),
        "is_enough": size[0] * size[1] > _MOST_PIXELS,
    }


def _cloud_facts(data: bytes, options: ReadOptions) -> dict[str, Any]:
    cloud = read_cloud(data, options.cloud_unit or "m")
    facts: dict[str, Any] = {"kind": "cloud", "format": file_format(data), "points": len(cloud.xyz)}
    facts["crs"] = cloud.crs_wkt.split('"')[1] if cloud.crs_wkt else None
    facts["metres_per_unit"] = cloud.metres_per_unit
    if len(cloud.xyz):
        facts["min_m"] = cloud.xyz.min(axis=0).round(4).tolist()
        facts["max_m"] = cloud.xyz.max(axis=0).round(4).tolist()
    if cloud.classes is not None:
        classes, counts = np.unique(cloud.classes, return_counts=True)
        facts["classes"] = {f"{c:g}": int(n) for c, n in zip(classes, counts, strict=True)}
    return facts


def _image_facts(data: bytes, options: ReadOptions) -> dict[str, Any]:
    image = read_image(data)
    values = (
        image.pixels.reshape(-1, image.pixels.shape[2])
        if image.valid is None
        else image.pixels[image.valid]
    )
    return {
        "kind": "image",
        "format": file_format(data),
        "width": image.size[0],
        "height": image.size[1],
        "bands": list(image.names(options.bands)),
        "type": image.pixels.dtype.name,
        "pixel_m": image.pixel_m,
        "valid_share": round(len(values) / (image.size[0] * image.size[1]), 4),
        "means": values.mean(axis=0, dtype=float).round(4).tolist() if len(values) else None,
    } | ({"geotag": geotag_facts(data)} if file_format(data) == "JPEG" else {})
