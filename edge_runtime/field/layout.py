"""A survey's plots, on the local map."""

import numpy as np
import shapely

from edge_runtime.arrays import F64
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.settings import PlotSettings
from edge_runtime.field.tiles import trimmed
from edge_runtime.formats.grids import square_cells
from edge_runtime.formats.plots import Plots, read_plots
from edge_runtime.messages import Outline

MAX_ACROSS_M = 10_000  # Further out, the map's north leaves true north.
POINTING_ERROR = 0.005  # radians: 0.3 degrees, as a good autopilot knows its roll and pitch
_ERRORS_IN_WIDTH = 6  # Three standard deviations must fit in half of a plot's width.


class Layout:
    def __init__(self, plots: Plots, trim_m: float) -> None:
        self.ids = plots.ids
        self.frame = LocalFrame.around(plots.shapes, plots.crs)
        self.shapes = plots.to_crs(self.frame.crs).shapes
        self.inner = trimmed(self.shapes, trim_m)
        across_m = np.ptp(shapely.total_bounds(self.shapes).reshape(2, 2), axis=0).max()
        if not across_m <= MAX_ACROSS_M:
            raise InputError(
                f"The plots span {across_m / 1000:.0f} km, and the limit for a survey is "
                f"{MAX_ACROSS_M // 1000} km. Give each site a plot file of its own."
            )
        if (gone := shapely.is_empty(self.inner)).any():
            raise InputError(
                f"Trimming {trim_m:g} m leaves nothing of plot '{self.ids[gone.argmax()]}'. "
                "Lower plots.trim_m."
            )
        # The short side of the rectangle with the same area and perimeter.
        half_m, area_m2 = shapely.length(self.shapes) / 2, shapely.area(self.shapes)
        self.widths_m: F64 = 2 * area_m2 / (half_m + np.sqrt((half_m**2 - 4 * area_m2).clip(0)))
        centres = shapely.get_coordinates(shapely.centroid(self.shapes))
        self.lon, self.lat = np.round(self.frame.degrees(*centres.T), 8).tolist()
        self._tree = shapely.STRtree(self.shapes)

    @classmethod
    def read(cls, settings: PlotSettings, trained_trim_m: float | None) -> "Layout":
        plots = read_plots(settings.file, settings.id, settings.crs)
        cells = square_cells(plots, settings.cell_m) if settings.cell_m else plots
        return cls(cells, settings.edge_m(trained_trim_m))

    def outlines(self) -> list[Outline]:
        shapes = shapely.transform(
            self.frame.shapes_in_degrees(self.shapes), lambda xy: xy.round(8)
        )
        pairs = zip(self.ids, shapes, strict=True)
        return [Outline(plot_id=name, geometry=shape.__geo_interface__) for name, shape in pairs]

    def near(self, xy: tuple[float, float], reach_m: float) -> list[int]:
        return sorted(self._tree.query(shapely.Point(xy), "dwithin", reach_m).tolist())

    def distance_m(self, lon: float, lat: float) -> float:
        """To the nearest plot."""
        point = shapely.Point(self.frame.metres(lon, lat))
        found = self._tree.query_nearest(point, return_distance=True)[1]
        return float(found[0]) if len(found) else np.inf

    def allowed_m(self, plot: int) -> float:
        return float(self.widths_m[plot] / _ERRORS_IN_WIDTH)

    def fix_fault(self, plot: int, error_m: float) -> SampleError | None:
        """Whether a position this uncertain could put the plot's neighbour in its place."""
        limit_m = self.allowed_m(plot)
        if error_m <= limit_m:
            return None
        detail = f"the position error is {error_m:.2g} m, and this plot allows {limit_m:.2g} m"
        return SampleError("poor_fix", f"{detail}; fly it with an RTK fix, and not too high")
