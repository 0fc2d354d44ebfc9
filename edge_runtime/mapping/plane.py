"""The map in metres on which a field is cut."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyproj
import shapely

from edge_runtime.arrays import F64, Array
from edge_runtime.formats.grids import utm_crs
from edge_runtime.formats.plots import Plots


def unit_m(crs: pyproj.CRS) -> float:
    """Metres per unit of x and y. Degrees are left as they are."""
    return 1.0 if crs.is_geographic else crs.axis_info[0].unit_conversion_factor


@dataclass(frozen=True)
class Plane:
    """A projection's coordinates, times its unit."""

    crs: pyproj.CRS

    @classmethod
    def for_data(cls, crs: pyproj.CRS, plots: Plots) -> "Plane":
        """The data's own CRS, so that only the plots move, unless it distorts as Mercator does."""
        own = cls(crs)
        if crs.is_projected:
            one = plots.subset([0])
            x, y = shapely.get_coordinates(shapely.centroid(one.to_crs(crs).shapes))[0]
            side = 1 / own.unit_m
            square = Plots(("",), np.array([shapely.box(x, y, x + side, y + side)]), crs)
            if abs(square.areas_m2()[0] - 1) < 0.005:
                return own
        return cls(utm_crs(plots))

    @cached_property
    def unit_m(self) -> float:
        return unit_m(self.crs)

    @cached_property
    def wkt(self) -> str:
        return self.crs.to_wkt()

    def shapes(self, plots: Plots) -> Array:
        return np.asarray(
            shapely.transform(plots.to_crs(self.crs).shapes, lambda xy: xy * self.unit_m)
        )


class Projection:
    """Between one input's coordinates and the plane."""

    def __init__(self, crs: pyproj.CRS, plane: Plane) -> None:
        self._unit_m = plane.unit_m
        self.is_scaling = crs.equals(plane.crs, ignore_axis_order=True)
        if not self.is_scaling:
            self._transformer = pyproj.Transformer.from_crs(crs, plane.crs, always_xy=True)

    def to_plane(self, xy: F64) -> F64:
        if not self.is_scaling:
            xy = np.column_stack(self._transformer.transform(*xy.T))
        return xy * self._unit_m

    def from_plane(self, xy_m: F64) -> F64:
        x, y = (xy_m / self._unit_m).T
        if not self.is_scaling:
            x, y = self._transformer.transform(x, y, direction="INVERSE")
        return np.column_stack([x, y])
