"""`predict --plots`: a value for each plot of a field."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import shapely

from edge_runtime.arrays import Array
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.tiles import (
    MIN_COVERAGE,
    Tile,
    combine,
    estimate_cloud,
    footprint_m,
    tiles_for,
)
from edge_runtime.formats.image import Image
from edge_runtime.formats.plots import Plots
from edge_runtime.mapping.closeup import CloseUp
from edge_runtime.mapping.field import Field, FieldFiles
from edge_runtime.mapping.opening import open_field
from edge_runtime.mapping.plane import Plane
from edge_runtime.messages import Estimate
from edge_runtime.pipeline import guarded
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.bands import BandsPreprocess
from edge_runtime.preprocess.cloud import CloudPreprocess
from edge_runtime.preprocess.photo import PhotoPreprocess
from edge_runtime.progress import Progress, silent

_WHOLE = 0.95  # Less coverage than this is flagged.


@dataclass(frozen=True)
class FieldResults:
    predictor: Predictor
    plots: Plots
    estimates: list[Estimate]  # Their `quality` has `coverage`, and `tiles` if there are several.
    plane: Plane
    outlines: Array  # on the plane and untrimmed, for drawing
    closeup: CloseUp
    problems: list[str]  # with inputs that were left out


def require_coverage(coverage: float) -> None:
    if coverage < MIN_COVERAGE:
        share = f"only {coverage:.0%}" if coverage else "none"
        raise SampleError("low_coverage", f"the input covers {share} of it")


def _covered(
    predictor: Predictor, cut: Callable[[], tuple[Any, float]], use: Callable[[Any], Estimate]
) -> Estimate:
    """Part of a plot is not the plot, however good its sample looks."""
    found: dict[str, float] = {}

    def estimate() -> Estimate:
        sample, found["coverage"] = cut()
        require_coverage(found["coverage"])
        return use(sample)

    result = guarded(predictor, estimate)
    return result.model_copy(update={"quality": result.quality | found})


def _from_cloud(predictor: Predictor, field: Field, plot: int) -> Estimate:
    preprocess = predictor.model.preprocess
    assert isinstance(preprocess, CloudPreprocess)
    ground = "none" if field.alleys else preprocess.ground_method(predictor.options)
    use = partial(estimate_cloud, predictor, field.shapes[plot], ground=ground)
    return _covered(predictor, partial(field.cloud, plot), use)


def _from_mosaic(predictor: Predictor, field: Field, plot: int) -> Estimate:
    from edge_runtime.mapping.cutouts import cut_bands, cut_photo, cut_square

    preprocess, mosaic, shape = predictor.model.preprocess, field.mosaic, field.shape(plot)
    assert mosaic and isinstance(preprocess, BandsPreprocess | PhotoPreprocess)

    def use(image: Image) -> Estimate:
        return predictor.estimate(preprocess.from_image(image, predictor.options))

    def cut(tile: Tile) -> tuple[Image, float]:
        if isinstance(preprocess, PhotoPreprocess):
            return cut_photo(mosaic, tile, shape)
        if len(tiles) == 1:
            return cut_bands(mosaic, shape, shape, preprocess.pixel_m)
        return cut_square(mosaic, tile.centre, shape, preprocess.tile, preprocess.pixel_m)

    if isinstance(preprocess, BandsPreprocess) and field.plots.are_points:
        centre = shapely.get_coordinates(shape.centroid)[0]
        crown = partial(cut_square, mosaic, centre, None, preprocess.tile, preprocess.pixel_m)
        return _covered(predictor, crown, use)
    tiles = tiles_for(predictor.model, shape)
    parts = [_covered(predictor, partial(cut, tile), use) for tile in tiles]
    whole, areas_m2 = combine(predictor, tiles, parts), [tile.area_m2 for tile in tiles]
    covered_m2 = sum(x.quality.get("coverage", 0) * a for x, a in zip(parts, areas_m2, strict=True))
    quality = whole.quality | {"coverage": covered_m2 / sum(areas_m2)}
    return whole.model_copy(update={"quality": quality})


def _check_model(predictor: Predictor, field: Field) -> None:
    """What would refuse every plot is said once."""
    preprocess, mosaic = predictor.model.preprocess, field.mosaic
    if not mosaic:
        return
    if isinstance(preprocess, CloudPreprocess):
        if not field.alleys and preprocess.ground_method(predictor.options) == "class":
            raise InputError(
                "A surface model has no classified ground. Give --ground TERRAIN.tif, "
                "alleys or estimate, or --ground none if it holds heights above the ground."
            )
        return
    from edge_runtime.formats.image import RGB

    wanted = preprocess.bands if isinstance(preprocess, BandsPreprocess) else RGB
    is_grey = len(mosaic.bands) == 1 and not getattr(preprocess, "colour", True)
    if not is_grey and (missing := [band for band in wanted if band not in mosaic.bands]):
        raise InputError(
            f"{mosaic.rasters[0].path} lacks {', '.join(missing)}: it has "
            f"{', '.join(mosaic.bands)}. If those names are wrong, give them in order with --bands."
        )


@contextmanager
def open_for(
    predictor: Predictor, files: FieldFiles, plots: Plots, progress: Progress = silent
) -> Iterator[Field]:
    """The field, read and trimmed as this model needs it."""
    preprocess, options = predictor.model.preprocess, predictor.options
    if not isinstance(preprocess, CloudPreprocess | BandsPreprocess | PhotoPreprocess):
        raise InputError("This model takes side views of single plants, so it cannot use --plots.")
    is_bands = isinstance(preprocess, BandsPreprocess)
    # A tree's tile of bands is counted in pixels, so its size on the ground need not be known.
    unknown = is_bands and plots.are_points and not getattr(preprocess, "pixel_m", None)
    side_m = 1.0 if unknown else footprint_m(predictor.model)[0]
    if isinstance(preprocess, BandsPreprocess) and not options.bands:
        options = options.model_copy(update={"bands": preprocess.unnamed_bands})
    if files.trim_m is None:
        files = replace(files, trim_m=preprocess.trim_m)
    if preprocess.alleys and not options.ground:
        files = replace(files, alleys=True)
    as_points = isinstance(preprocess, CloudPreprocess)
    with open_field(files, plots, options, as_points, side_m, progress) as field:
        _check_model(predictor, field)
        yield field


def estimate_field(
    predictor: Predictor, field: Field, progress: Progress = silent
) -> list[Estimate]:
    source = _from_cloud if predictor.model.preprocess.kind == "cloud" else _from_mosaic

    def estimate(plot: int) -> Estimate:
        found = guarded(predictor, partial(source, predictor, field, plot))
        if found.status == "low_coverage" and field.unplaced:
            detail = f"{found.detail}, perhaps because of {field.unplaced}"
            found = found.model_copy(update={"status": field.unplaced.status, "detail": detail})
        if (coverage := found.quality.get("coverage")) is None:
            return found
        is_partial = found.status == "ok" and coverage < _WHOLE
        flags = (*found.flags, "partly_covered") if is_partial else found.flags
        quality = found.quality | {"coverage": round(coverage, 3)}
        return found.model_copy(update={"flags": flags, "quality": quality})

    return field.each(estimate, "Predicting", progress)


def predict_plots(
    predictor: Predictor, files: FieldFiles, progress: Progress = silent
) -> FieldResults:
    """Every plot gets an estimate, in the plot file's order."""
    plots = files.read_plots()
    with open_for(predictor, files, plots, progress) as field:
        estimates = estimate_field(predictor, field, progress)
        if field.mosaic:
            field.closeup.read_from(field.mosaic)
    outlines = field.shapes if plots.are_points else field.plane.shapes(plots)
    return FieldResults(
        predictor, plots, estimates, field.plane, outlines, field.closeup, field.problems
    )
