"""Training and evaluating on whole fields."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.tiles import can_be_tiled, enclosing
from edge_runtime.formats.image import RGB
from edge_runtime.formats.plot_ids import listed
from edge_runtime.mapping.cloud_files import CloudFile
from edge_runtime.mapping.field import Field, FieldFiles
from edge_runtime.mapping.opening import open_field, open_inputs
from edge_runtime.mapping.predicting import estimate_field, open_for
from edge_runtime.mapping.samples import SUFFIXES, Cutting
from edge_runtime.messages import Estimate
from edge_runtime.predictor import Predictor
from edge_runtime.progress import Progress, silent
from edge_train.data.field import empty_sample, join_labels, join_samples, save_samples, save_table
from edge_train.data.meaning import per_what, read_units
from edge_train.evaluation_labels import Labelled
from edge_train.planning import SMALLEST_PHOTO
from edge_train.recipe import has_key, load_recipe
from edge_train.request import Request
from edge_train.run import RUNS, read_run

_BANDS_RECIPE = "spectral-cnn"


def _named_kind(request: Request, recipes: Sequence[str]) -> tuple[str | None, int]:
    """The kind of sample that the recipes take, if any is named, and the side of a bands tile."""

    def preprocess(name: str) -> Any:
        settings = [x for x in request.settings if x.startswith("tile=") and has_key(name, "tile")]
        return load_recipe(name, settings).preprocess

    named = [preprocess(name) for name in recipes or filter(None, [request.recipe])]
    if request.fine_tune:
        named = [read_run(request.fine_tune).record.model.preprocess]
    kinds = {x.kind for x in named} or ({"photo"} if request.masks or request.teacher else set())
    if len(kinds) > 1 or not kinds <= SUFFIXES.keys():
        raise InputError("With --plots, the recipes must all take clouds, top views, or bands.")
    sides = [x.tile for x in named if x.kind == "bands"] or [preprocess(_BANDS_RECIPE).tile]
    return next(iter(kinds), None), min(sides)


def _cutting(request: Request, field: Field, kind: str | None, side: int) -> Cutting:
    shapes, mosaic = field.shapes[~shapely.is_empty(field.shapes)], field.mosaic
    given = request.footprint_m and (max(request.footprint_m), min(request.footprint_m))
    length_m, width_m = np.median([enclosing(shape).size_m for shape in shapes], axis=0).round(3)
    if mosaic and not kind:
        is_photo = mosaic.bands == RGB and mosaic.rasters[0].type.kind == "u"
        is_large = (given[1] if given else width_m) / mosaic.pixel_m > SMALLEST_PHOTO
        kind = (
            "photo" if is_photo and is_large and (given or not field.plots.are_points) else "bands"
        )
    if kind == "bands" and mosaic:
        # Pixels are merged until the largest plot fits the tile, so that the model sees all of it.
        bounds = shapely.bounds(shapes)
        largest_m = (bounds[:, 2:] - bounds[:, :2]).max()
        needed_m = 0 if field.plots.are_points and not given else float(f"{largest_m / side:.4g}")
        return Cutting(kind, side=side, pixel_m=max(needed_m, mosaic.pixel_m))
    if field.plots.are_points and not given:
        raise InputError("Tree positions need the size of the square to cut. Give --footprint WxH.")
    if not given:
        return Cutting(
            kind or "cloud", (float(length_m), float(width_m)) if kind == "photo" else None
        )
    units = read_units(request.units, len(request.labels), given)[0]
    return Cutting(kind or "cloud", given, all(per_what(x) not in ("tree", "plant") for x in units))


def samples_folder(out: Path | None) -> Path:
    return (out.parent if out else RUNS) / "samples"


def _grouped(request: Request, table: Path, several: bool) -> Request:
    """A plot's tiles share its label, so they must share a fold."""
    group = request.group or ("plot_id" if several and not request.leave_out else None)
    return replace(request, table=table, where=(), group=group)


def request_for_field(
    request: Request,
    files: FieldFiles | Sequence[Path],
    folder: Path,
    recipes: Sequence[str] = (),
    progress: Progress = silent,
) -> tuple[Request, list[str]]:
    """The same request on samples cut into `folder`, and notes for the user.

    `request.table` has plot IDs. `files` may also be tables of samples that flights saved.
    """
    if not isinstance(files, FieldFiles):
        found = join_samples(request.table, request.labels, request.where, files, folder)
        return _grouped(request, *found), []
    if files.alleys:
        request = replace(request, options=request.options.model_copy(update={"ground": "none"}))
    joined = join_labels(request.table, request.labels, request.where, files)
    (kind, side), first = _named_kind(request, recipes), open_inputs(files)[0][0]
    is_surface = not isinstance(first, CloudFile) and first.layout.count == 1
    if not kind and (isinstance(first, CloudFile) or (is_surface and request.options.ground)):
        kind = "cloud"
    if not kind and is_surface and len(files.paths()) == 1:
        raise InputError(
            f"{first.path} has one band. For a surface model give --ground, and for an index "
            f"such as NDVI give --recipe {_BANDS_RECIPE}."
        )
    crown_m = max(request.footprint_m or [1.0])
    with open_field(
        files, joined.plots, request.options, kind == "cloud", crown_m, progress
    ) as field:
        cutting = _cutting(request, field, kind, side)
        saved = save_samples(field, cutting, folder, progress)
    notes = joined.notes + [f"Left out {problem}" for problem in field.problems]
    uncut = {
        x: y for x, y in zip(joined.plots.ids, saved, strict=True) if isinstance(y, SampleError)
    }
    if uncut:
        cause = f"{listed(list(uncut))}. For the first, {next(iter(uncut.values()))}."
        if len(uncut) == len(saved):
            raise InputError(f"No labelled plot could be cut: {cause}")
        notes.append(f"Left out {len(uncut):,} labelled plots that could not be cut: {cause}")
    paths = [[] if isinstance(x, SampleError) else x for x in saved]
    table = save_table(joined.table, paths, folder)
    notes.append(f"The samples and their table are saved as {table}.")
    recorded = {"trim_m": files.trim_m, "alleys": files.alleys} | (
        {"extent_m": cutting.size_m} if cutting.kind == "photo" else {}
    )
    request = _grouped(request, table, any(len(own) > 1 for own in paths))
    if cutting.kind == "bands" and not (recipes or request.recipe or request.fine_tune):
        request = replace(request, recipe=_BANDS_RECIPE)
    return replace(request, cutting=recorded), notes


def labelled_field(
    predictor: Predictor,
    labelled: Labelled,
    files: FieldFiles | Sequence[Path],
    folder: Path,
    progress: Progress = silent,
) -> tuple[Labelled, dict[str, Estimate], list[str]]:
    """A table with a row for each plot; by its path, what `predict --plots` gives; and notes.

    A row's file is the plot's first sample, which shows whether the model was trained on it.
    """
    model = predictor.model
    labels = labelled.columns or [label.name for label in model.labels]
    if not isinstance(files, FieldFiles):
        table = join_samples(labelled.table, labels, labelled.where, files, folder)[0]
        return replace(labelled, table=table, where=()), {}, []
    joined, settings = join_labels(labelled.table, labels, labelled.where, files), model.preprocess
    size_m = model.footprint_m or getattr(settings, "extent_m", None)
    cutting = Cutting(
        settings.kind,
        size_m and (max(size_m), min(size_m)),
        bool(model.footprint_m) and can_be_tiled(model),
        getattr(settings, "tile", 0),
        getattr(settings, "pixel_m", None),
    )
    with open_for(predictor, files, joined.plots, progress) as field:
        estimates = estimate_field(predictor, field, progress)
        saved = save_samples(field, cutting, folder, progress, most=1)
    paths = [
        empty_sample(folder, plot) if isinstance(own, SampleError) else own[0]
        for plot, own in zip(joined.plots.ids, saved, strict=True)
    ]
    table = save_table(joined.table, [[path] for path in paths], folder)
    notes = joined.notes + [f"Left out {problem}" for problem in field.problems]
    return replace(labelled, table=table, where=()), dict(zip(paths, estimates, strict=True)), notes
