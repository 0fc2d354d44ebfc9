"""Opening a field: its plots, and the clouds or rasters that cover them."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyproj
import shapely

from edge_runtime.arrays import Array
from edge_runtime.errors import InputError, SampleError, bad_input
from edge_runtime.field.tiles import trimmed
from edge_runtime.formats.cloud import Cloud
from edge_runtime.formats.plots import Plots, parse_crs, read_plots
from edge_runtime.formats.sample import CLOUD_SUFFIXES, file_format
from edge_runtime.mapping.cloud_files import CloudFile, LasFile
from edge_runtime.mapping.clouds import PlacedCloud, PlotClouds, coverage
from edge_runtime.mapping.plane import Plane
from edge_runtime.parallel import cores, in_parallel
from edge_runtime.preprocess.base import ReadOptions
from edge_runtime.progress import Progress, silent
from edge_runtime.report import find_samples
from edge_runtime.units import METRES_PER

if TYPE_CHECKING:
    from edge_runtime.mapping.mosaic import Mosaic

Outcome = TypeVar("Outcome")
_POINTS_AT_ONCE = 6_000_000  # over all threads


@dataclass(frozen=True)
class FieldFiles:
    inputs: Sequence[Path]  # clouds or GeoTIFFs, or folders of them
    plots: Path
    id_column: str | None = None
    crs: str | None = None  # for files that state none
    trim_m: float | None = None  # by default, as the model was trained

    def read_plots(self) -> Plots:
        return read_plots(self.plots, self.id_column, self.crs, points=True)

    def paths(self) -> list[Path]:
        found = find_samples(self.inputs, (*CLOUD_SUFFIXES, ".tif", ".tiff"))
        return list({path.resolve(): path for path in found}.values())


class Field:
    """Plots in metres, and the data under them."""

    def __init__(self, plots: Plots, plane: Plane, shapes: Array) -> None:
        self.plots, self.plane, self.shapes = plots, plane, shapes
        self.problems: list[str] = []  # with inputs that were left out
        self.mosaic: Mosaic | None = None
        self.clouds: PlotClouds | None = None
        self.unplaced: SampleError | None = None  # with a file whose extent is unknown
        self._spoilt: dict[int, SampleError] = {}

    def leave_out(self, path: Path, error: SampleError, outline: Any = None) -> None:
        """Plots under a bad file get no value, even if part of it was read."""
        self.problems.append(f"{path}: {error}.")
        named = SampleError(error.status, f"{path.name}: {error}")
        self.unplaced = self.unplaced if outline else named
        hit = np.flatnonzero(shapely.intersects(self.shapes, outline)).tolist()
        self._spoilt |= dict.fromkeys(hit, named)

    def shape(self, plot: int) -> Any:
        """Raises `SampleError` if the plot cannot be cut."""
        if plot in self._spoilt:
            raise self._spoilt[plot]
        if self.shapes[plot].is_empty:
            raise SampleError("low_coverage", "--trim leaves nothing of the plot")
        return self.shapes[plot]

    def cloud(self, plot: int) -> tuple[Cloud, float]:
        """The plot's points, from a cloud or a surface model, and their coverage."""
        shape = self.shape(plot)
        if self.clouds:
            cloud = self.clouds.cloud(plot)
            return cloud, coverage(shape, cloud.xyz)
        from edge_runtime.mapping.cutouts import cut_surface

        assert self.mosaic
        cloud, clip = cut_surface(self.mosaic, self.plane, shape)
        return cloud, clip.coverage

    @cached_property
    def batches(self) -> list[list[int]]:
        """Each thread works on neighbours, so that a raster's blocks are decoded once."""
        order = self.mosaic.order(self.shapes) if self.mosaic else np.arange(len(self.shapes))
        return [part.tolist() for part in np.array_split(order, 4 * cores()) if len(part)]

    def each(self, work: Callable[[int], Outcome], title: str, progress: Progress) -> list[Outcome]:
        """`work` for every plot, on all cores."""
        outcomes: dict[int, Outcome] = {}
        lock, ended = threading.Lock(), threading.Event()

        def run(batch: list[int]) -> None:
            for plot in batch:
                if ended.is_set():
                    return
                outcome = work(plot)
                with lock:
                    outcomes[plot] = outcome
                    progress(title, len(outcomes), len(self.shapes), note)

        note = "plots" if len(self.shapes) >= 500 else ""
        largest = self.clouds.counts.max() if self.clouds else 0
        workers = int(_POINTS_AT_ONCE / max(largest, 1))
        in_parallel(run, self.batches, title, silent, workers, ended.set)
        return [outcomes[plot] for plot in range(len(self.shapes))]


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


def open_inputs(files: FieldFiles) -> tuple[list[Any], dict[Path, SampleError]]:
    """Clouds or rasters, and what is wrong with each file that is neither."""
    inputs, bad = [], {}
    for path in files.paths():
        try:
            inputs.append(_open(path))
        except InputError as error:
            bad[path] = error if isinstance(error, SampleError) else bad_input(str(error))
    if not inputs:
        raise InputError(" ".join(f"{path}: {error}." for path, error in list(bad.items())[:3]))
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


def _check_overlap(field: Field, files: FieldFiles, sources: Sequence[Any]) -> None:
    outlines = [source.outline for source in sources]
    tree = shapely.STRtree(outlines)
    if tree.query(field.shapes, "intersects").size:
        return
    if shapely.is_empty(field.shapes).all():
        raise InputError("--trim leaves nothing of any plot. It is in metres, from each edge.")
    apart_km = shapely.distance(field.shapes[:, None], outlines[0]) / 1000
    try:
        flipped = shapely.transform(field.plots.shapes, lambda xy: xy[:, ::-1])
        swapped = field.plane.shapes(Plots(field.plots.ids, flipped, field.plots.crs))
    except InputError:
        swapped = field.shapes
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
    plane, shapes = _plane(systems[0], plots)
    if not plots.are_points:
        shapes = trimmed(shapes, files.trim_m or 0)
    else:
        shapes = shapely.buffer(shapes, crown_m / 2, cap_style="square")
    field = Field(plots, plane, shapes)
    for path, error in bad.items():
        field.leave_out(path, error)
    with ExitStack() as stack:
        if isinstance(sources[0], CloudFile):
            if not as_points:
                raise InputError(f"{sources[0].path} is a cloud, and the model takes images.")
            unit_m = METRES_PER[options.cloud_unit] if options.cloud_unit else None
            placed = [
                PlacedCloud(*pair, plane, unit_m) for pair in zip(sources, systems, strict=True)
            ]
            _check_overlap(field, files, placed)
            placed = [x for x in placed if shapely.intersects(shapes, x.outline).any()]
            field.clouds = PlotClouds(plane, shapes, stack.enter_context(tempfile.TemporaryFile()))
            for number, error in field.clouds.fill(placed, progress).items():
                field.leave_out(placed[number].path, error, placed[number].outline)
        else:
            from edge_runtime.mapping.mosaic import Mosaic

            for raster, crs in zip(sources, systems, strict=True):
                raster.place(crs, plane)
            _check_overlap(field, files, sources)
            field.mosaic = Mosaic(sources, options.bands, as_points)
            stack.enter_context(field.mosaic.reading())
        yield field
