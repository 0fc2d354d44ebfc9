"""The input around one plot, on which to see whether the outlines fit it."""

from typing import TYPE_CHECKING

import numpy as np
import shapely

from edge_runtime.arrays import F32, F64, Array
from edge_runtime.errors import SampleError
from edge_runtime.field.tiles import Tile
from edge_runtime.preprocess.simd import kernel

if TYPE_CHECKING:
    from edge_runtime.mapping.mosaic import Mosaic

_CELLS = 300
_MOST_PIXELS = 2000  # across


@kernel
def _raise_to(
    tops: F32, xy: F64, z: Array, scaling: F64, west: float, north: float, per_m: float
) -> None:
    for n in range(len(xy)):
        column, row = (xy[n, 0] - west) * per_m, (north - xy[n, 1]) * per_m
        if 0 <= column < _CELLS and 0 <= row < _CELLS:
            cell = int(row), int(column)
            tops[cell] = max(tops[cell], z[n] * scaling[0] + scaling[1])


class CloseUp:
    def __init__(self, shapes: Array) -> None:
        """Around the most central of these plots."""
        centres = shapely.get_coordinates(shapely.centroid(shapes))
        middle = np.linalg.norm(centres - np.median(centres, axis=0), axis=1).argmin()
        self.centre = centres[middle]
        self.side_m = float(2.2 * np.ptp(shapely.get_coordinates(shapes[middle]), axis=0).max())
        self._planes = np.full((1, _CELLS, _CELLS), -np.inf, np.float32)

    def add_points(self, xy: F64, z: Array, scaling: F64) -> None:
        """`scaling` is the factor and the offset that make z metres."""
        west, north = self.centre + np.array([-0.5, 0.5]) * self.side_m
        _raise_to(self._planes[0], xy, z, scaling, west, north, _CELLS / self.side_m)

    def read_from(self, mosaic: "Mosaic") -> None:
        from edge_runtime.mapping.cutouts import cut_photo

        self.side_m = min(self.side_m, _MOST_PIXELS * mosaic.pixel_m)
        try:
            image, _ = cut_photo(mosaic, Tile(self.centre, np.eye(2), (self.side_m,) * 2, 0), None)
        except SampleError:  # The plots there will say what is wrong.
            return
        colours = [band for band in ("red", "green", "blue", "nir") if band in mosaic.bands][:3]
        pixels = image.select(colours if len(colours) == 3 else mosaic.bands[:1])
        valid = True if image.valid is None else image.valid
        self._planes = np.where(valid, np.moveaxis(pixels, 2, 0), np.float32(-np.inf))

    def pixels(self) -> Array:
        """8-bit RGB with its contrast stretched, and white where there is no data."""
        import cv2

        planes = self._planes
        if len(planes) == 1 and np.isinf(planes).mean() > 0.1:  # Close the gaps of a sparse cloud.
            planes = np.where(np.isinf(planes), cv2.dilate(planes[0], np.ones((5, 5))), planes)
        known = np.isfinite(planes)
        low, high = np.quantile(planes[known], [0.01, 0.99]) if known.any() else (0, 1)
        shades = np.where(known, ((planes - low) / ((high - low) or 1)).clip(0, 1) * 235, 255)
        return np.asarray(np.moveaxis(shades, 0, 2).repeat(3 // len(shades), 2), np.uint8)
