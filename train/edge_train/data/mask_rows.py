"""Which masks a run trains on, and the labels that masks alone give."""

import os
from collections.abc import Sequence

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.errors import InputError
from edge_runtime.formats.table import Table
from edge_train.data.folds import assign_folds
from edge_train.data.masks import IGNORED, Classes, classes_in, numbered, read_mask
from edge_train.data.samples import Row
from edge_train.data.table import read_labels, sample_hashes, sample_paths
from edge_train.recipe import Recipe
from edge_train.request import Request
from edge_train.run import MaskRow


def with_masks(table: Table) -> Table:
    return table.subset([n for n, cell in enumerate(table.text("mask")) if cell])


def mask_rows(request: Request, labels: Table, recipe: Recipe) -> tuple[list[MaskRow], Recipe]:
    """The masks to train on, and the recipe with their classes."""
    if not (recipe.network and recipe.network.task == "masks"):
        if request.masks or request.is_cover:
            raise InputError(f"The recipe {recipe.name} does not learn from masks.")
        return [], recipe
    table = read_labels(request.masks, "mask") if request.masks else labels
    if not table.has("mask"):
        raise InputError(
            f"{table.path} has no mask column. Give a table that has one with --masks."
        )
    table, start = with_masks(table), labels.path.parent
    hashes, group = sample_hashes(table), request.group if table.has(request.group or "") else None
    folds = assign_folds(table, hashes, group, None, request.seed, once=True).names
    photos, masks = (
        [
            os.path.relpath(table.path.parent.resolve() / path, start.resolve())
            for path in sample_paths(table, column)
        ]
        for column in ("path", "mask")
    )
    rows = [
        MaskRow(
            photo=Row(path=photos[n], sha256=hashes[n], fold=folds[n], labels=()),
            mask=masks[n],
            sha256=sha256,
        )
        for n, sha256 in enumerate(sample_hashes(table, "mask"))
    ]
    training = [start / row.mask for row in rows if row.photo.fold == "train"]
    classes = recipe.network.classes or classes_in(training)
    network = recipe.network.model_copy(update={"classes": classes})
    return rows, recipe.model_copy(update={"network": network})


def held_out_alike(masks: Sequence[MaskRow], rows: Sequence[Row]) -> list[MaskRow]:
    """A photo that the label table holds out does not train the mask network either."""
    held = {row.sha256: row.fold for row in rows if row.fold != "train"}
    folds = (held.get(mask.photo.sha256, mask.photo.fold) for mask in masks)
    return [
        mask.model_copy(update={"photo": mask.photo.model_copy(update={"fold": fold})})
        for mask, fold in zip(masks, folds, strict=True)
    ]


def covers(table: Table, classes: Classes) -> F64:
    """For each mask, the percentage of its labelled pixels in each class."""
    shares = []
    for path in sample_paths(table, "mask"):
        mask = numbered(read_mask(table.path.parent / path), classes)
        counts = np.bincount(mask[mask != IGNORED], minlength=len(classes))
        shares.append(100 * counts / max(counts.sum(), 1))
    return np.array(shares)
