"""One large GeoTIFF, read by window."""

import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import rasterio
import shapely
from rasterio.windows import Window

from edge_runtime.arrays import F64, Array, Mask
from edge_runtime.errors import SampleError, bad_input
from edge_runtime.formats.image import check_size
from edge_runtime.formats.sample import decoding
from edge_runtime.formats.terrain import SENTINEL
from edge_runtime.formats.tiff import Layout, stated_pixel_m
from edge_runtime.mapping.plane import Plane, Projection

MAX_SIDE = 2_000_000  # pixels
_MOST_OPEN = 16  # in each thread


def _check_whole(raster: Any, size: int) -> None:
    """A download that broke off lacks its last block."""
    rows, columns = raster.block_shapes[0]
    check_size(columns, rows, raster.count)
    if max(raster.shape) > MAX_SIDE:
        raise SampleError("too_large", f"the raster is over {MAX_SIDE:,} pixels across")
    last = f"{(raster.width - 1) // columns}_{(raster.height - 1) // rows}"
    tags = (
        raster.get_tag_item(f"BLOCK_{x}_{last}", "TIFF", raster.count) for x in ("OFFSET", "SIZE")
    )
    if (end := sum(int(tag or 0) for tag in tags)) > size:
        raise bad_input(f"the file is truncated: it holds {size:,} of its {end:,} bytes")


class Handles:
    """Open files: GDAL needs one for each thread, and a system allows only so many."""

    def __init__(self) -> None:
        self._open: dict[int, dict[Path, Any]] = {}

    def get(self, path: Path) -> Any:
        own = self._open.setdefault(threading.get_ident(), {})
        own[path] = own.pop(path, None) or rasterio.open(path.resolve(), driver="GTiff")
        if len(own) > _MOST_OPEN:
            own.pop(next(iter(own))).close()
        return own[path]

    def close(self) -> None:
        while self._open:
            for handle in self._open.popitem()[1].values():
                handle.close()


class Raster:
    def __init__(self, path: Path) -> None:
        self.path = path
        with decoding("TIFF"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of missing georeferencing
            with rasterio.open(path.resolve(), driver="GTiff") as raster:
                _check_whole(raster, path.stat().st_size)
                self.layout, self.transform = Layout.of(raster), raster.transform
                self.width, self.height = raster.width, raster.height
                self.whole_crs = pyproj.CRS(raster.crs) if raster.crs else None
                self.crs = self.whole_crs and self.whole_crs.to_2d()
                self.value_unit, self.type = raster.units[0], np.dtype(raster.dtypes[0])
                self.block, self.stated_pixel_m = raster.block_shapes[0], stated_pixel_m(raster)
                self.pixel_bytes = raster.count * self.type.itemsize

    def place(self, crs: pyproj.CRS, plane: Plane) -> "Raster":
        """`crs` is its own, or the one that it is taken to have."""
        a, b, c, d, e, f = numbers = tuple(self.transform)[:6]
        if self.transform.is_identity or not (np.isfinite(numbers).all() and a * e - b * d):
            raise bad_input("the TIFF has no place on a map; export it as a GeoTIFF")
        self._projection, self._origin = Projection(crs, plane), np.array([c, f])
        steps = np.array([[a, d], [b, e]])
        self._per_unit = np.linalg.inv(steps)
        box = shapely.box(0, 0, self.width, self.height)
        self.outline = shapely.transform(
            box, lambda pixels: self._projection.to_plane(pixels @ steps + self._origin)
        )
        return self

    def pixels(self, xy_m: F64) -> F64:
        """Columns and rows. A pixel's centre is at 0.5."""
        return np.asarray((self._projection.from_plane(xy_m) - self._origin) @ self._per_unit)

    def read(
        self, handles: Handles, left: int, top: int, width: int, height: int
    ) -> tuple[Array, Mask]:
        """Planes, and where they hold data. The window may reach past the raster's edge."""
        x0, x1 = (min(max(x, 0), self.width) for x in (left, left + width))
        y0, y1 = (min(max(y, 0), self.height) for y in (top, top + height))
        if x0 == x1 or y0 == y1:
            kind = np.float32 if self.layout.scaling else self.type
            return np.zeros((self.layout.count, height, width), kind), np.zeros(
                (height, width), bool
            )
        with decoding(self.path.name):
            window = Window(x0, y0, x1 - x0, y1 - y0)
            planes, valid = self.layout.read(handles.get(self.path), window)
        if planes.dtype.kind != "u":
            valid &= planes[0] > SENTINEL
        if self.layout.count > 1 and not self.layout.marks_gaps:
            valid &= planes.any(axis=0)  # Its border is then black, or white.
            valid &= planes.min(axis=0) < 255 if planes.dtype == np.uint8 else True
        if valid.shape == (height, width):
            return planes, valid
        margins = (y0 - top, top + height - y1), (x0 - left, left + width - x1)
        return np.pad(planes, ((0, 0), *margins)), np.pad(valid, margins)
