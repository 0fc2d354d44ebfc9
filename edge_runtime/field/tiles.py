"""Cutting a plot into pieces like a model's training samples, and combining their values."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from edge_runtime.arrays import F64, Array
from edge_runtime.bundle import ModelCard
from edge_runtime.correction import BEYOND_CUTS, correct
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.regions import Regions
from edge_runtime.formats.cloud import Cloud
from edge_runtime.labels import MASSES
from edge_runtime.messages import Estimate, Value
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.bands import BandsPreprocess
from edge_runtime.preprocess.canopy import clean
from edge_runtime.preprocess.cloud import CloudPreprocess
from edge_runtime.preprocess.ground import heights_m
from edge_runtime.preprocess.photo import Framing, resize

if TYPE_CHECKING:
    from edge_runtime.formats.image import Image

MAX_TILES = 100_000  # in one plot
MIN_COVERAGE = 0.8
_SLACK = 0.25  # of a tile's side, by which a plot can be larger before it takes one more
_LEAST_INSIDE = 0.6  # of a tile at a ragged edge
_LEAST_PICTURED = 0.9
# A gap in the data is unrelated to the crop. Leaving out other refused tiles would bias the mean.
GAPS = ("low_coverage", "low_density")
_MOST_REFUSED = 0.05
_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])

# `map`, or a pool's
Each = Callable[[Callable[[Cloud], Estimate], Iterable[Cloud]], Iterable[Estimate]]


@dataclass(frozen=True)
class Tile:
    centre: F64
    axes: F64  # rows: unit vectors along its length, and to the left of that
    size_m: tuple[float, float]  # length and width
    area_m2: float  # of the plot that it stands for

    @property
    def corners(self) -> F64:
        return np.asarray(self.centre + (_CORNERS * self.size_m) @ self.axes)


def trimmed(shapes: Array, trim_m: float) -> Array:
    """Without their edges, where the crop grows differently and a small error lets in the alley."""
    return np.asarray(shapely.buffer(shapes, -trim_m, join_style="mitre")) if trim_m else shapes


def enclosing(shape: Any) -> Tile:
    """The smallest rectangle around a polygon."""
    # GEOS loses digits at UTM northings.
    origin = np.array(shape.bounds[:2])
    box = shapely.oriented_envelope(shapely.transform(shape, lambda xy: xy - origin))
    corners = shapely.get_coordinates(box)[:4]
    short, long = sorted(np.diff(corners[:3], axis=0), key=lambda side: math.hypot(*side))
    x, y = long / math.hypot(*long) * (1 if long[0] + 1e-6 * long[1] > 0 else -1)
    size_m = (math.hypot(*long), math.hypot(*short))
    return Tile(origin + corners.mean(axis=0), np.array([[x, y], [-y, x]]), size_m, shape.area)


def footprint_m(model: ModelCard) -> tuple[float, float]:
    """The length and width of the ground that a training sample showed."""
    preprocess, sides = model.preprocess, model.footprint_m
    if isinstance(preprocess, BandsPreprocess) and preprocess.pixel_m:
        sides = (preprocess.tile * preprocess.pixel_m,) * 2
    elif isinstance(preprocess, CloudPreprocess) and not sides:
        low, high = np.array([model.domain[key].usual for key in ("width_m", "area_m2")], float).T
        width_m, area_m2 = np.sqrt(low * high).tolist()
        sides = (width_m, area_m2 / width_m)
    elif isinstance(preprocess, Framing):
        sides = sides or preprocess.extent_m
    if not sides:
        raise InputError(
            "The model does not say how much ground its photos show, so plots cannot be cut for "
            "it. Train it again with --footprint WxH."
        )
    return max(sides), min(sides)


def can_be_tiled(model: ModelCard) -> bool:
    """Not if a value belongs to one plant or one whole sample, as a bare mass does."""
    return not any(x.per in ("tree", "plant") or x.unit in MASSES for x in model.labels)


def tiles_for(model: ModelCard, shape: Any) -> list[Tile]:
    return tiles_over(shape, footprint_m(model), can_be_tiled(model))


def pictured_tiles(model: ModelCard, shape: Any) -> list[Tile]:
    """Those that show nothing but the plot, since a picture does not end at the plot's edge."""
    tiles = tiles_for(model, shape)
    if not can_be_tiled(model):
        return tiles
    boxes = shapely.polygons([tile.corners for tile in tiles])
    inside = shapely.area(shapely.intersection(boxes, shape)) / shapely.area(boxes)
    tiles = [tile for tile, share in zip(tiles, inside, strict=True) if share >= _LEAST_PICTURED]
    if sum(tile.area_m2 for tile in tiles) < shape.area / 2:
        detail = "the model's footprint of {:g} x {:g} m".format(*footprint_m(model))
        raise SampleError("out_of_range", f"{detail} does not fit in the trimmed plot")
    return tiles


def tiles_over(shape: Any, size_m: tuple[float, float], several: bool = True) -> list[Tile]:
    """Tiles of exactly this length and width, spread evenly over a polygon in metres."""
    whole = enclosing(shape)
    counts = np.maximum(np.ceil(np.divide(whole.size_m, size_m) - _SLACK), 1).astype(int)
    if counts.prod() == 1 or not several:
        return [Tile(whole.centre, whole.axes, size_m, whole.area_m2)]
    if counts.prod() > MAX_TILES:
        raise SampleError(
            "too_large", f"the plot is over {MAX_TILES:,} times the model's footprint"
        )
    share_m = whole.size_m / counts
    steps = np.indices(counts.tolist()).reshape(2, -1).T - (counts - 1) / 2
    # Tiles larger than their share overlap each other, and never the plot's edge.
    inner_m = np.maximum(np.subtract(whole.size_m, size_m), 0) / np.maximum(counts - 1, 1)
    centres = steps * np.minimum(share_m, inner_m)

    def areas_inside(middles: F64, sides: Array) -> F64:
        if shape.area > 0.999 * math.prod(whole.size_m):
            return np.full(len(middles), sides.prod())
        boxes = shapely.polygons(whole.centre + (middles[:, None] + _CORNERS * sides) @ whole.axes)
        return np.asarray(shapely.area(shapely.intersection(boxes, shape)))

    inside = areas_inside(centres, np.minimum(size_m, whole.size_m))
    weights = areas_inside(steps * share_m, share_m)
    return [
        Tile(whole.centre + centres[n] @ whole.axes, whole.axes, size_m, float(weights[n]))
        for n in np.flatnonzero(inside >= _LEAST_INSIDE * inside.max())
    ]


def combine(predictor: Predictor, tiles: Sequence[Tile], parts: Sequence[Estimate]) -> Estimate:
    """The mean by area. So are the bounds, since a model's errors repeat within a plot."""
    if len(parts) == 1:
        return parts[0]
    shares: Counter[str] = Counter()
    total_m2 = sum(tile.area_m2 for tile in tiles)
    for tile, part in zip(tiles, parts, strict=True):
        shares[part.status] += tile.area_m2 / total_m2  # type: ignore[assignment]
    refused = [status for status, _ in shares.most_common() if status not in ("ok", *GAPS)]
    biased = sum(shares[status] for status in refused) > _MOST_REFUSED
    if biased or shares.get("ok", 0) < MIN_COVERAGE:
        status = refused[0] if biased else max(GAPS, key=lambda gap: shares[gap])
        detail = next(part.detail for part in parts if part.status == status)
        return predictor.refusal(
            SampleError(status, f"in {shares[status]:.0%} of the plot, {detail}")
        )
    good = [part for part in parts if part.status == "ok"]
    weights = [t.area_m2 for t, part in zip(tiles, parts, strict=True) if part.status == "ok"]

    def mean(numbers: Sequence[Any], digits: int = 6) -> Any:
        if None in numbers:
            return None
        total = sum(number * weight for number, weight in zip(numbers, weights, strict=True))
        return float(f"{total / sum(weights):.{digits}g}")

    def mean_value(values: Sequence[Value]) -> Value:
        keys = ("value", "low", "high", "raw")
        return values[0].model_copy(update={k: mean([getattr(v, k) for v in values]) for k in keys})

    values = {name: mean_value([part.values[name] for part in good]) for name in good[0].values}
    if composition := predictor.model.composition:  # A mean of fractions is not the plot's.
        masses: Any = {label.name: values[label.name].value for label in predictor.model.labels}
        fractions = composition.complete(masses)
        for name in composition.fraction_names:
            share = float(f"{fractions[name]:.6g}") if name in fractions else None
            values[name] = values[name].model_copy(update={"value": share})
    quality = {name: mean([part.quality[name] for part in good], 4) for name in good[0].quality}
    # A calibration is fitted on whole plots, and clips at zero.
    raw: Any = {name: x.value if x.raw is None else x.raw for name, x in values.items()}
    corrected, marks = correct(raw, predictor.corrections, composition)
    flags = [flag for part in good for flag in part.flags if flag != BEYOND_CUTS] + marks
    flags += ["missing_tiles"] if len(good) < len(parts) else []
    return Estimate(
        status="ok",
        detail=good[0].detail,
        values=values | corrected,
        flags=tuple(dict.fromkeys(flags)),
        quality=quality | {"tiles": len(good)},
    )


def cut_cloud(
    tiles: Sequence[Tile], cloud: Cloud, ground: str | Path
) -> tuple[list[Cloud], str | Path]:
    """Each tile's points on its own axes, and the ground method to clean them with."""
    corners = np.array([tile.corners for tile in tiles])
    xy, z = cloud.xyz[:, :2], cloud.xyz[:, 2]
    if isinstance(ground, Path):  # One look-up serves every tile.
        x, y = zip(corners.min(axis=(0, 1)), corners.max(axis=(0, 1)), strict=True)
        z, ground = heights_m(cloud, ground, x, y), "none"
    groups, clouds = dict(Regions(shapely.polygons(corners)).group(xy)), []
    for number, tile in enumerate(tiles):
        rows = groups.get(number, np.empty(0, np.int32))
        rows = rows[~np.isnan(z.take(rows))]
        xyz = np.column_stack([(xy.take(rows, 0) - tile.centre) @ tile.axes.T, z.take(rows)])
        clouds.append(Cloud(xyz, None if cloud.classes is None else cloud.classes.take(rows)))
    return clouds, ground


def estimate_cloud(
    predictor: Predictor, shape: Any, cloud: Cloud, ground: str | Path, each: Each = map
) -> Estimate:
    """A plot's value from the points inside it. `shape` is in the cloud's metres."""

    def estimate(part: Cloud, method: str | Path) -> Estimate:
        try:
            if not len(part.xyz):
                raise SampleError("low_coverage", "there are no points")
            return predictor.estimate(clean(part, method))
        except SampleError as error:
            return predictor.refusal(error)

    try:
        tiles = tiles_for(predictor.model, shape)
        usual_m2 = predictor.model.domain["area_m2"].usual[1] or 0
        if len(tiles) == 1 or shape.area <= usual_m2 or not len(cloud.xyz):
            return estimate(cloud, ground)
        parts, ground = cut_cloud(tiles, cloud, ground)
    except SampleError as error:
        return predictor.refusal(error)
    return combine(predictor, tiles, list(each(lambda part: estimate(part, ground), parts)))


def estimate_image(predictor: Predictor, image: "Image | SampleError") -> Estimate:
    """One tile's value from its picture, seen from straight above. Raises `SampleError`."""
    if isinstance(image, SampleError):
        raise image
    preprocess: Any = predictor.model.preprocess
    if isinstance(preprocess, BandsPreprocess):  # It takes pixels of one size, and never resizes.
        side = preprocess.tile
        pixel_m = max(image.pixel_m or 0, preprocess.pixel_m or 0)
        pixels = np.atleast_3d(resize(image.pixels, side, side))
        image = replace(image, pixels=pixels, size=(side, side), pixel_m=pixel_m)
    return predictor.estimate(preprocess.from_image(image, predictor.options))
