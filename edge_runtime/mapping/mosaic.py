"""A field's rasters as one: a single file, tiles side by side, or a file for each band."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio
import shapely

from edge_runtime.arrays import F64, Array, Mask
from edge_runtime.errors import InputError, SampleError
from edge_runtime.formats.image import GREY, band_in, check_size
from edge_runtime.mapping.rasters import Handles, Raster
from edge_runtime.parallel import cores

_CACHE_BYTES = 256 << 20
_STEP_M = 10  # over which a projection is taken as flat


@dataclass(frozen=True)
class Clip:
    planes: Array  # (bands, rows, columns), as in the file
    valid: Mask  # inside the plot, and with data
    coverage: float  # the share of the plot's pixels that have data
    origin_m: F64  # of the top left corner
    steps_m: F64  # rows: one column on, and one row down

    @property
    def pixel_m(self) -> float:
        return math.sqrt(abs(np.linalg.det(self.steps_m)))


def inside(rings: Sequence[F64], width: int, height: int) -> Mask:
    """Pixels whose centres lie within closed rings of columns and rows, by the even-odd rule."""
    edges = np.concatenate([np.hstack([ring[:-1], ring[1:]]) for ring in rings]) - 0.5
    first, end = np.ceil(np.sort(edges[:, 1::2], axis=1)).clip(0, height).astype(int).T
    spans = end - first
    ax, ay, bx, by = edges.repeat(spans, axis=0).T
    rows = np.arange(len(ax)) + (end - spans.cumsum()).repeat(spans)
    columns = np.ceil(ax + (rows - ay) * (bx - ax) / (by - ay)).clip(0, width).astype(int)
    # In reading order, each crossing ends a run of pixels that are all outside or all inside.
    crossings = np.r_[0, np.sort(rows * width + columns), width * height]
    runs: Mask = np.arange(len(crossings) - 1) % 2 == 1
    return runs.repeat(np.diff(crossings)).reshape(height, width)


def _band_names(raster: Raster, given: Sequence[str] | None, several: bool) -> tuple[str, ...]:
    layout = raster.layout
    if layout.bands == GREY and several and (band := band_in(raster.path.stem)):
        return (band,)
    try:
        return layout.names(given)
    except SampleError as error:
        raise InputError(f"{raster.path}: {error}. Correct --bands.") from error


class Mosaic:
    def __init__(self, rasters: Sequence[Raster], given: Sequence[str] | None, is_surface: bool):
        self.rasters, self._handles = rasters, Handles()
        if is_surface and (image := next((x for x in rasters if x.layout.count > 1), None)):
            raise InputError(
                f"{image.path} has {image.layout.count} bands, and a cloud or a surface model of "
                "one band is needed."
            )
        self.pixel_m = math.sqrt(rasters[0].outline.area / (rasters[0].width * rasters[0].height))
        self._names = [
            GREY if is_surface else _band_names(raster, given, len(rasters) > 1)
            for raster in rasters
        ]
        self.bands = tuple(dict.fromkeys(name for names in self._names for name in names))
        self._outlines = np.array([raster.outline for raster in rasters])
        self._tree = shapely.STRtree(self._outlines)
        for a, b in self._tree.query(self._outlines).T.tolist():
            if a < b:
                self._check_pair(a, b)

    def _check_pair(self, a: int, b: int) -> None:
        first, second, pair = self.rasters[a], self.rasters[b], self._outlines[[a, b]]
        both = f"{first.path} and {second.path}"
        if first.type != second.type:
            raise InputError(
                f"{both} hold {first.type} and {second.type}. Give one kind at a time."
            )
        shared = set(self._names[a]) & set(self._names[b])
        if shared and shapely.intersection(*pair).area > 0.5 * shapely.area(pair).min():
            raise InputError(
                f"{both} show the same ground. Give one survey at a time, and a terrain model "
                "with --ground. A file of one band needs the band in its name, as in nir.tif."
            )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """GDAL would otherwise keep blocks until they fill a twentieth of the memory."""
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
            try:
                yield
            finally:
                self._handles.close()

    def order(self, shapes: Array) -> Array:
        """Down swaths so narrow that the blocks in use stay in the cache."""
        raster, (rows, columns) = self.rasters[0], self.rasters[0].block
        x, y = raster.pixels(np.nan_to_num(shapely.bounds(shapes)[:, [0, 3]])).T
        tall = np.nanmedian(np.diff(shapely.bounds(shapes)[:, 1::2])) / self.pixel_m + 2 * rows
        swath = max(_CACHE_BYTES / cores() / 2 / (tall * raster.pixel_bytes), columns)
        return np.lexsort((y, x // swath if columns < raster.width else 0 * x))

    def clip(self, window: Any, plot: Any | None) -> Clip:
        """The box around `window`. Pixels outside the `plot`, if there is one, are not valid."""
        near = sorted(self._tree.query(window).tolist()) or [0]
        if len(near) > 1:
            shares = shapely.area(shapely.intersection(self._outlines[near], window)) / window.area
            near = [near[n] for n in np.argsort(-shares.round(6), kind="stable")]
        raster, corners = self.rasters[near[0]], shapely.get_coordinates(window)
        pixels = raster.pixels(np.vstack([corners[0] + _STEP_M * np.eye(2), corners]))
        steps_m, pixels = _STEP_M * np.linalg.inv(pixels[:2] - pixels[2]), pixels[2:]
        start, end = np.floor(pixels.min(axis=0) + 1e-6), np.ceil(pixels.max(axis=0) - 1e-6)
        left, top, width, height = map(int, (*start, *np.maximum(end - start, 1)))
        check_size(width, height, len(self.bands))
        origin_m = corners[0] + (start - pixels[0]) @ steps_m
        planes, valid = raster.read(self._handles, left, top, width, height)
        if self._names[near[0]] != self.bands or (len(near) > 1 and not valid.all()):
            planes, valid = self._merged(near, planes, valid, origin_m, steps_m)
        count = width * height
        if plot is not None:
            rings = shapely.get_rings(shapely.get_parts(plot))
            within = inside(
                [raster.pixels(shapely.get_coordinates(r)) - start for r in rings], width, height
            )
            valid, count = valid & within, int(np.count_nonzero(within))
        coverage = int(np.count_nonzero(valid)) / max(count, 1)
        return Clip(planes, valid, coverage, origin_m, steps_m)

    def _merged(
        self, near: list[int], planes: Array, valid: Mask, origin_m: F64, steps_m: F64
    ) -> tuple[Array, Mask]:
        """Each band from the first raster that has data there, on the grid of the first."""
        merged = np.zeros((len(self.bands), *valid.shape), planes.dtype)
        known = np.zeros(merged.shape, bool)
        for number in near:
            if number != near[0]:
                planes, valid = _nearest(
                    self.rasters[number], self._handles, origin_m, steps_m, valid.shape
                )
            for name, plane in zip(self._names[number], planes, strict=True):
                band = self.bands.index(name)
                np.copyto(merged[band], plane, where=valid & ~known[band])
                known[band] |= valid
        return merged, np.asarray(known.all(axis=0))


def _nearest(
    raster: Raster, handles: Handles, origin_m: F64, steps_m: F64, shape: tuple[int, ...]
) -> tuple[Array, Mask]:
    start, across, down = raster.pixels(origin_m + np.vstack([(0, 0), steps_m]))
    v, u = (np.arange(side) + 0.5 for side in shape)
    columns, rows = (
        np.floor(start[k] + u * (across - start)[k] + v[:, None] * (down - start)[k]).astype(int)
        for k in (0, 1)
    )
    left, top, width, height = columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1
    check_size(width, height, raster.layout.count)
    planes, valid = raster.read(handles, left, top, width, height)
    return planes[:, rows - top, columns - left], valid[rows - top, columns - left]
