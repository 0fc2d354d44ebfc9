"""From a request to a plan, before anything is fitted."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_runtime.errors import InputError, SampleError
from edge_runtime.files import read_bytes
from edge_runtime.formats.image import GREY, RGB
from edge_runtime.formats.sample import IMAGE_FORMATS, MAX_SAMPLE_BYTES, file_format, read_image
from edge_runtime.formats.table import Table
from edge_runtime.preprocess.base import GROUND_METHODS, ReadOptions
from edge_runtime.report import RESERVED_COLUMNS
from edge_train.data.checks import check_copies, check_masses, check_sizes
from edge_train.data.folds import Folds, assign_folds
from edge_train.data.mask_rows import covers, held_out_alike, mask_rows, with_masks
from edge_train.data.meaning import describe_labels, find_composition, read_units
from edge_train.data.samples import Row, file_hash
from edge_train.data.table import (
    is_sgcbp,
    labelled_rows,
    read_labels,
    rows_where,
    sample_hashes,
    sample_paths,
)
from edge_train.finetuning import check_unseen, earlier_run
from edge_train.recipe import Recipe, load_recipe, recipe_names
from edge_train.report.leaks import group_columns
from edge_train.request import Request
from edge_train.run import Plan, read_run

SMALLEST_PHOTO = 96  # pixels across. By default, a smaller image is taken as a tile.


def _table(request: Request) -> Table:
    names = request.labels
    if not names or len(set(names)) < len(names) or set(names) & set(RESERVED_COLUMNS):
        raise InputError(f"Labels must differ, and none can be {', '.join(RESERVED_COLUMNS)}.")
    return rows_where(read_labels(request.table, names[0]), request.where)


def _typical_sample(table: Table) -> tuple[Path, bytes]:
    """The training file of median size, so that one odd row decides nothing."""
    splits = table.text("split") if table.has("split") else ["train"] * len(table.rows)
    rows = [n for n, split in enumerate(splits) if split.lower().startswith("train")] or [0]
    paths = [table.path.parent / path for path in sample_paths(table)]
    rows.sort(key=lambda n: paths[n].stat().st_size if paths[n].is_file() else 0)
    row = rows[len(rows) // 2]
    sample_hashes(table.subset([row]))
    return paths[row], read_bytes(paths[row], MAX_SAMPLE_BYTES)


def recipe_name(request: Request, table: Table | None = None) -> str:
    """The recipe asked for, or the best default for the kind of sample in the request's table."""
    if request.recipe:
        return request.recipe
    if request.fine_tune:
        return read_run(request.fine_tune).record.plan.recipe.name
    if request.teacher:
        return "backbone"
    if request.masks or request.is_cover:
        return "deeplab-forest"
    path, data = _typical_sample(table or _table(request))
    if file_format(data) not in IMAGE_FORMATS:
        return "height-profile"
    try:
        image = read_image(data)
    except SampleError as error:
        raise InputError(f"{path}: {error}.") from error
    is_photo = image.bands in (RGB, GREY) and min(image.size) > SMALLEST_PHOTO
    return "dinov2-ridge" if is_photo and image.pixels.dtype.kind == "u" else "spectral-cnn"


def _read_options(request: Request) -> ReadOptions:
    options = request.options
    ground, unit = options.ground, options.cloud_unit
    if is_sgcbp(request.table):  # Its clouds are in millimetres, with the soil at zero.
        ground, unit = ground or "none", unit or "mm"
    if ground and ground not in GROUND_METHODS:
        ground = str(Path(ground).resolve())
    return options.model_copy(update={"ground": ground, "cloud_unit": unit})


def _declared(recipe: Recipe, table: Table, options: ReadOptions, request: Request) -> Recipe:
    path, data = _typical_sample(table)
    try:
        preprocess = recipe.preprocess.declare(options, data).model_copy(update=request.cutting)
    except SampleError as error:
        raise InputError(f"{path}: {error}.") from error
    return recipe.model_copy(update={"preprocess": preprocess})


def _teacher(name: str, student: Recipe) -> Recipe:
    if not student.learns_labels:
        raise InputError("--teacher is for recipes whose network is trained on the labels.")
    teacher = (
        read_run(name).record.plan.recipe
        if name not in recipe_names() and Path(name).is_dir()
        else load_recipe(name)
    )
    if teacher.preprocess.suffixes != student.preprocess.suffixes:
        raise InputError(f"{teacher.name} and {student.name} take different kinds of sample.")
    return teacher


def make_plan(request: Request) -> tuple[Plan, Folds]:
    if not 0 <= request.seed < 2**32:
        raise InputError("--seed must be from 0 to 4294967295.")
    table, options = _table(request), _read_options(request)
    name, teacher, start, like = recipe_name(request, table), None, None, None
    if request.fine_tune:
        start, like = earlier_run(request.fine_tune, name)
    recipe = load_recipe(name, request.settings, like)
    if request.teacher:
        masks, teacher = mask_rows(request, table, _teacher(request.teacher, recipe))
    else:
        masks, recipe = mask_rows(request, table, recipe)
    grouping = [request.leave_out, request.group]
    if cover := request.is_cover:
        table, recipe = with_masks(table), recipe.model_copy(update={"head": ("linear",)})
        assert recipe.network
        classes = recipe.network.classes
        names, values = [f"{name}_cover" for name in classes], covers(table, classes)
        request = replace(request, labels=names, units=["%"], bases=[None], leave_out=None)
    else:
        values = np.array([table.numbers(name) for name in request.labels]).T
        table, values = labelled_rows(table, request.labels, values)
    hashes = sample_hashes(table)
    folds = assign_folds(table, hashes, request.group, request.leave_out, request.seed, once=cover)
    folds = replace(folds, columns=group_columns(table, grouping))
    check_copies(table, hashes, folds)
    check_sizes(table, request.labels, values, folds)
    units, factors = read_units(request.units, len(request.labels), request.footprint_m)
    labels = describe_labels(request.labels, units, request.bases, values[folds.final] * factors)
    check_masses(table, labels, values)
    rows = [
        Row(
            path=path,
            sha256=sha256,
            fold=fold,
            labels=tuple(None if np.isnan(v) else v for v in row),
        )
        for path, sha256, fold, row in zip(
            sample_paths(table), hashes, folds.names, values * factors, strict=True
        )
    ]
    composition = None
    if recipe.composition:
        named = () if recipe.composition is True else recipe.composition
        composition = find_composition(labels, values[folds.final], named)
    marks = table.text("simulated") if table.has("simulated") else []
    has_terrain = options.ground and options.ground not in GROUND_METHODS
    plan = Plan(
        recipe=_declared(recipe, table, options, request),
        options=options,
        labels=tuple(labels),
        footprint_m=request.footprint_m,
        simulated=any(mark.lower() in ("yes", "true", "1") for mark in marks),
        seed=request.seed,
        validation=folds.method,
        rows=tuple(rows),
        masks=tuple(masks if folds.cross_validated else held_out_alike(masks, rows)),
        composition=composition,
        teacher=teacher and _declared(teacher, table, options, request),
        terrain_sha256=file_hash(Path(options.ground or "")) if has_terrain else None,
        start=start,
    )
    check_unseen(plan, folds)
    return plan, folds
