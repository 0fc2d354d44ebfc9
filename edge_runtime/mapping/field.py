"""A field: its plots, and the clouds or rasters that cover them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import shapely

from edge_runtime.arrays import Array
from edge_runtime.errors import SampleError
from edge_runtime.formats.cloud import Cloud
from edge_runtime.formats.plots import Plots, read_plots
from edge_runtime.formats.sample import CLOUD_SUFFIXES
from edge_runtime.mapping.alleys import AlleyGround
from edge_runtime.mapping.closeup import CloseUp
from edge_runtime.mapping.clouds import PlotClouds, coverage
from edge_runtime.mapping.plane import Plane
from edge_runtime.parallel import cores, in_parallel
from edge_runtime.progress import Progress, silent
from edge_runtime.report import find_samples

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
    alleys: bool = False  # The ground is the soil around each plot, and z becomes height.

    def read_plots(self) -> Plots:
        return read_plots(self.plots, self.id_column, self.crs, points=True)

    def paths(self) -> list[Path]:
        found = find_samples(self.inputs, (*CLOUD_SUFFIXES, ".tif", ".tiff"))
        return list({path.resolve(): path for path in found}.values())


class Field:
    """Plots in metres, and the data under them."""

    def __init__(self, plots: Plots, plane: Plane, shapes: Array, closeup: CloseUp) -> None:
        self.plots, self.plane, self.shapes, self.closeup = plots, plane, shapes, closeup
        self.alleys: AlleyGround | None = None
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
            cloud, covered = self.clouds.cloud(plot), None
        else:
            from edge_runtime.mapping.cutouts import cut_surface

            assert self.mosaic
            wide = self.alleys.wide[plot] if self.alleys else shape
            cloud, covered = cut_surface(self.mosaic, self.plane, wide)
        if self.alleys:
            cloud, covered = self.alleys.levelled(plot, shape, cloud), None
        return cloud, coverage(shape, cloud.xyz) if covered is None else covered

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
