"""A local map: metres east and true north of a point in the field."""

from typing import Any

import numpy as np
import pyproj
import shapely

from edge_runtime.arrays import Array


class LocalFrame:
    """Unlike UTM, its scale is 1, its north is true, and its coordinates fit float32."""

    def __init__(self, lon: float, lat: float) -> None:
        self.crs = pyproj.CRS(proj="tmerc", lon_0=lon, lat_0=lat, k=1, datum="WGS84", units="m")
        self.wkt = self.crs.to_wkt()
        self._projection = pyproj.Transformer.from_crs("EPSG:4326", self.crs, always_xy=True)

    @classmethod
    def around(cls, shapes: Array, crs: pyproj.CRS) -> "LocalFrame":
        left, bottom, right, top = shapely.total_bounds(shapes)
        to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
        return cls(*to_degrees.transform((left + right) / 2, (bottom + top) / 2))

    def metres(self, lon: Any, lat: Any) -> tuple[Any, Any]:
        return self._projection.transform(lon, lat)

    def degrees(self, x: Any, y: Any) -> tuple[Any, Any]:
        return self._projection.transform(x, y, direction="INVERSE")

    def shapes_in_degrees(self, shapes: Array) -> Array:
        return np.asarray(
            shapely.transform(shapes, lambda xy: np.column_stack(self.degrees(*xy.T)))
        )
