"""Opening a field: bringing its plots and its inputs onto one map."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely

from edge_runtime.arrays import Array
from edge_runtime.errors import InputError, SampleError, bad_input
from edge_runtime.field.tiles import trimmed
from edge_runtime.formats.plots import Plots, parse_crs
from edge_runtime.formats.sample import file_format
from edge_runtime.mapping.alleys import AlleyGround
from edge_runtime.mapping.closeup import CloseUp
from edge_runtime.mapping.cloud_files import CloudFile, LasFile
from edge_runtime.mapping.clouds import PlacedCloud, PlotClouds, check_one_survey
from edge_runtime.mapping.field import Field, FieldFiles
from edge_runtime.mapping.plane import Plane
from edge_runtime.preprocess.base import ReadOptions
from edge_runtime.progress import Progress, silent
from edge_runtime.units import METRES_PER


def _open(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            name = file_format(file.read(4096))
    except OSError as error:
        raise bad_input(f"it cannot be read ({error.strerror})") from error
    if name in ("JPEG", "PNG"):
        raise bad_input("it is a photo, and plots are cut from a GeoTIFF or a cloud")
    if name != "TIFF":
        return LasFile(path) if name == "LAS" else CloudFile(path)
    from edge_runtime.mapping.rasters import Raster

    return Raster(path)


def _require_any(good: Sequence[Any], bad: dict[Path, SampleError]) -> None:
    if not good:
        raise InputError(" ".join(f"{path}: {error}." for path, error in list(bad.items())[:3]))


def open_inputs(files: FieldFiles) -> tuple[list[Any], dict[Path, SampleError]]:
    """Clouds or rasters, and what is wrong with each file that is neither."""
    inputs, bad = [], {}
    for path in files.paths():
        try:
            inputs.append(_open(path))
        except InputError as error:
            bad[path] = error if isinstance(error, SampleError) else bad_input(str(error))
    _require_any(inputs, bad)
    if len({isinstance(source, CloudFile) for source in inputs}) > 1:
        raise InputError("Give clouds or rasters, not both. A terrain model goes with --ground.")
    return inputs, bad


def _crs_of(source: Any, files: FieldFiles, plots: Plots) -> pyproj.CRS:
    if source.crs and (source.crs.is_projected or source.crs.is_geographic):
        return source.crs  # type: ignore[no-any-return]
    source.crs, crs = None, parse_crs(files.crs) if files.crs else plots.crs
    if not crs.is_projected:
        raise InputError(f"{source.path} states no CRS. Give it with --crs, as in EPSG:32614.")
    return crs


def _check_overlap(
    files: FieldFiles, plots: Plots, plane: Plane, shapes: Array, sources: Sequence[Any]
) -> None:
    outlines = [source.outline for source in sources]
    tree = shapely.STRtree(outlines)
    if tree.query(shapes, "intersects").size:
        return
    if shapely.is_empty(shapes).all():
        raise InputError("--trim leaves nothing of any plot. It is in metres, from each edge.")
    apart_km = shapely.distance(shapes, outlines[0]) / 1000
    try:
        flipped = shapely.transform(plots.shapes, lambda xy: xy[:, ::-1])
        swapped = plane.shapes(Plots(plots.ids, flipped, plots.crs))
    except InputError:
        swapped = shapes
    remedy = (
        "Their axes are swapped: longitude or easting must come first."
        if tree.query(swapped, "intersects").size
        else "Check the CRS of each (--crs), and that they are of the same field."
    )
    raise InputError(
        f"No plot of {files.plots} lies in {sources[0].path}: the nearest is "
        f"{np.nanmin(apart_km):,.3f} km away. {remedy}"
    )


def _plane(crs: pyproj.CRS, plots: Plots) -> tuple[Plane, Array]:
    try:
        plane = Plane.for_data(crs, plots)
    except InputError:  # The plots are far from where that CRS applies, as the next check will say.
        plane = Plane.for_data(plots.crs, plots)
    return plane, plane.shapes(plots)


@contextmanager
def open_field(
    files: FieldFiles,
    plots: Plots,
    options: ReadOptions,
    as_points: bool,
    crown_m: float,
    progress: Progress = silent,
) -> Iterator[Field]:
    """`as_points` takes rasters as surface models. `crown_m` gives trees a square of that side."""
    sources, bad = open_inputs(files)
    systems = [_crs_of(source, files, plots) for source in sources]
    plane, outlines = _plane(systems[0], plots)
    if plots.are_points:
        shapes = shapely.buffer(outlines, crown_m / 2, cap_style="square")
    else:
        shapes = trimmed(outlines, files.trim_m or 0)
    is_cloud = isinstance(sources[0], CloudFile)
    if is_cloud and not as_points:
        raise InputError(f"{sources[0].path} is a cloud, and the model takes images.")
    unit_m = METRES_PER[options.cloud_unit] if options.cloud_unit else None
    placed: list[Any] = []
    for source, crs in zip(sources, systems, strict=True):
        try:
            placed.append(
                PlacedCloud(source, crs, plane, unit_m) if is_cloud else source.place(crs, plane)
            )
        except SampleError as error:
            bad[source.path] = error
    _require_any(placed, bad)
    _check_overlap(files, plots, plane, shapes, placed)
    placed = [x for x in placed if shapely.dwithin(shapes, x.outline, 1).any()]
    near = shapely.STRtree([x.outline for x in placed]).query(shapes, "intersects")[0]
    field = Field(plots, plane, shapes, CloseUp(shapes[np.unique(near)]))
    if files.alleys and as_points:
        field.alleys = AlleyGround(outlines, plane.shapes(files.read_plots()))
    for path, problem in bad.items():
        field.leave_out(path, problem)
    if is_cloud:
        check_one_survey(placed, shapes)
        with tempfile.TemporaryFile() as spill:
            wide = field.alleys.wide if field.alleys else shapes
            field.clouds = PlotClouds(plane, wide, spill, field.closeup)
            for number, problem in field.clouds.fill(placed, progress).items():
                field.leave_out(placed[number].path, problem, placed[number].outline)
            yield field
        return
    from edge_runtime.mapping.mosaic import Mosaic

    field.mosaic = Mosaic(placed, options.bands, as_points)
    with field.mosaic.reading():
        yield field
