"""A field's plots as sample files, cut as prediction cuts them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from edge_runtime.errors import SampleError
from edge_runtime.field.regions import Regions
from edge_runtime.field.tiles import MIN_COVERAGE, Tile, tiles_over
from edge_runtime.formats.image import RGB, encode_png, encode_tiff
from edge_runtime.formats.las import encode_placed
from edge_runtime.mapping.clouds import coverage
from edge_runtime.mapping.field import Field
from edge_runtime.mapping.predicting import require_coverage
from edge_runtime.preprocess.canopy import MIN_POINTS
from edge_runtime.preprocess.photo import eight_bits

SUFFIXES = {"cloud": ".laz", "photo": ".png", "bands": ".tif"}
_MOST_TILES = 32  # More of one plot, all with the same label, teach little.


@dataclass(frozen=True)
class Cutting:
    kind: str  # of preprocessing
    size_m: tuple[float, float] | None = None  # of a photo, or of a cloud's tiles
    several: bool = False  # whether a larger plot is divided
    side: int = 0  # of a tile of bands, in pixels
    pixel_m: float | None = None


def plot_samples(field: Field, plot: int, cutting: Cutting) -> Iterator[bytes]:
    """At least one file, or `SampleError`."""
    shape = field.shape(plot)
    if cutting.kind == "bands":
        yield _bands(field, shape, cutting)
        return
    tiles = tiles_over(shape, cutting.size_m, cutting.several) if cutting.size_m else []
    tiles = tiles[:: -(-len(tiles) // _MOST_TILES) or 1]
    samples = (
        _clouds(field, plot, tiles) if cutting.kind == "cloud" else _photos(field, shape, tiles)
    )
    if (first := next(samples, None)) is None:
        raise SampleError("low_coverage", "the input covers too little of it")
    yield first
    yield from samples


def _clouds(field: Field, plot: int, tiles: list[Tile]) -> Iterator[bytes]:
    cloud, covered = field.cloud(plot)
    require_coverage(covered)
    if len(tiles) <= 1:
        yield encode_placed(cloud)
        return
    outlines = shapely.polygons([tile.corners for tile in tiles])
    for number, rows in Regions(outlines).group(cloud.xyz):
        xyz, inside = cloud.xyz[rows], shapely.intersection(outlines[number], field.shape(plot))
        if len(rows) >= MIN_POINTS and coverage(inside, xyz) >= MIN_COVERAGE:
            classes = None if cloud.classes is None else cloud.classes[rows]
            yield encode_placed(replace(cloud, xyz=xyz, classes=classes))


def _photos(field: Field, shape: Any, tiles: list[Tile]) -> Iterator[bytes]:
    from edge_runtime.mapping.cutouts import cut_photo

    assert field.mosaic
    for tile in tiles:
        image, covered = cut_photo(field.mosaic, tile, shape)
        if covered >= MIN_COVERAGE:
            pixels = eight_bits(image.pixels if image.pixels.shape[2] == 1 else image.select(RGB))
            alpha = [] if image.valid is None else [image.valid * np.uint8(255)]
            yield encode_png(np.dstack([pixels, *alpha]).squeeze())


def _bands(field: Field, shape: Any, cutting: Cutting) -> bytes:
    from edge_runtime.mapping.cutouts import cut_bands, cut_square

    assert field.mosaic
    if field.plots.are_points:
        centre = shapely.get_coordinates(shape.centroid)[0]
        image, covered = cut_square(field.mosaic, centre, None, cutting.side, cutting.pixel_m)
    else:
        image, covered = cut_bands(field.mosaic, shape, shape, cutting.pixel_m)
    require_coverage(covered)
    valid = True if image.valid is None else image.valid[..., None]
    return encode_tiff(np.where(valid, image.pixels, np.nan), image.names(), image.pixel_m)
