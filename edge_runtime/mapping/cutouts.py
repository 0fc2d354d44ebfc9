"""A model's samples from a mosaic: a photo, a tile of bands, or a surface as points."""

from typing import Any

import numpy as np
import shapely

from edge_runtime.arrays import F64, Array
from edge_runtime.errors import SampleError
from edge_runtime.field.tiles import Tile
from edge_runtime.formats.cloud import MAX_POINTS, Cloud, check_count
from edge_runtime.formats.image import Image
from edge_runtime.formats.terrain import metres_per_elevation
from edge_runtime.mapping.mosaic import Clip, Mosaic
from edge_runtime.mapping.plane import Plane

_SAME_SIZE = 0.02
_COARSEST = 1.5  # times the model's pixel


def _image(mosaic: Mosaic, planes: Any, valid: Array, pixel_m: float) -> Image:
    size = valid.shape[1], valid.shape[0]
    pixels = np.stack(list(planes), axis=-1)
    return Image(pixels, mosaic.bands, size, None if valid.all() else valid, pixel_m, True)


def cut_photo(mosaic: Mosaic, tile: Tile, plot: Any | None) -> tuple[Image, float]:
    """The tile at the mosaic's resolution with its length laid flat, and its coverage."""
    import cv2

    outline = shapely.Polygon(tile.corners)
    # A little wider than the tile, or its own turned edge would count as a gap.
    part = outline.buffer(mosaic.pixel_m, join_style="mitre")
    if plot is not None and (part := part.intersection(plot).buffer(0)).is_empty:
        raise SampleError("low_coverage", "the middle of the plot lies outside its outline")
    clip = mosaic.clip(outline, part)
    size = np.maximum(np.round(np.divide(tile.size_m, clip.pixel_m)), 1).astype(int)
    per_m = np.linalg.inv(clip.steps_m)
    steps = (tile.size_m / size * (1, -1))[:, None] * tile.axes @ per_m
    first = (tile.corners[3] - clip.origin_m) @ per_m + steps.sum(axis=0) / 2 - 0.5

    def turned(plane: Array, method: int) -> Array:
        matrix, flags = np.column_stack([*steps, first]), method | cv2.WARP_INVERSE_MAP
        plane = plane if plane.dtype in (np.uint8, np.uint16) else plane.astype(np.float32)
        return cv2.warpAffine(
            plane, matrix, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )

    planes = [turned(plane, cv2.INTER_LINEAR) for plane in clip.planes]
    valid = turned(clip.valid.view(np.uint8), cv2.INTER_NEAREST) > 0
    return _image(mosaic, planes, valid, clip.pixel_m), clip.coverage


def cut_bands(
    mosaic: Mosaic, window: Any, plot: Any | None, pixel_m: float | None
) -> tuple[Image, float]:
    """North up and masked, as a GIS clips it, with pixels of the given size. And its coverage."""
    clip = mosaic.clip(window, plot)
    factors = np.hypot(*clip.steps_m.T) / (pixel_m or clip.pixel_m)
    if factors.min() > _COARSEST:
        detail = f"the pixels are {clip.pixel_m:.3g} m, and the model's are {pixel_m:.3g} m"
        raise SampleError("low_resolution", detail)
    if np.abs(factors - 1).max() <= _SAME_SIZE:
        return _image(mosaic, clip.planes, clip.valid, clip.pixel_m), clip.coverage
    return _image(mosaic, *_resampled(clip, factors), pixel_m or clip.pixel_m), clip.coverage


def cut_square(
    mosaic: Mosaic, centre: F64, plot: Any | None, side: int, pixel_m: float | None
) -> tuple[Image, float]:
    """`side` pixels across, around the one that holds the centre."""
    own_m = mosaic.pixel_m
    is_own = abs(own_m / (pixel_m or own_m) - 1) <= _SAME_SIZE
    half_m = (side * (own_m if is_own else pixel_m or own_m) - own_m) / 2  # A clip rounds outward.
    return cut_bands(mosaic, shapely.box(*centre - half_m, *centre + half_m), plot, pixel_m)


def _resampled(clip: Clip, factors: Array) -> tuple[list[Array], Array]:
    """Means of the valid pixels alone, so that an alley does not leak into a plot's edge."""
    import cv2

    size = np.maximum(np.round(clip.valid.shape[::-1] * factors), 1).astype(int)

    def means(plane: Array) -> Array:
        masked: Array = np.zeros(plane.shape, np.float32)
        np.copyto(masked, plane, where=clip.valid, casting="unsafe")
        return cv2.resize(masked, size.tolist(), interpolation=cv2.INTER_AREA)

    shares = means(clip.valid)
    return [means(plane) / np.maximum(shares, 1e-6) for plane in clip.planes], shares >= 0.5


def cut_surface(mosaic: Mosaic, plane: Plane, plot: Any) -> tuple[Cloud, float]:
    """A point at the centre of each pixel of a surface model, and the coverage."""
    clip, raster = mosaic.clip(plot, plot), mosaic.rasters[0]
    check_count(int(np.count_nonzero(clip.valid)), MAX_POINTS)
    rows, columns = np.nonzero(clip.valid)
    xyz = np.empty((len(rows), 3))
    xyz[:, :2] = clip.origin_m + (np.column_stack([columns, rows]) + 0.5) @ clip.steps_m
    xyz[:, 2] = clip.planes[0][clip.valid]
    xyz[:, 2] *= metres_per_elevation(raster.value_unit, raster.whole_crs, plane.unit_m)
    return Cloud(xyz, None, plane.wkt, plane.unit_m), clip.coverage
