"""Samples and groups that are on both sides of a split."""

import hashlib
from collections.abc import Iterable

import numpy as np

from edge_runtime.formats.table import Table
from edge_train.data.folds import Folds, group_key
from edge_train.report.review import some_of

PLOT_COLUMN = "plot_id"  # It groups rows whether or not the user says so.
HASH_LENGTH = 16


def group_hash(name: str) -> str:
    """Of a group's name, so that a bundle gives no names away."""
    return hashlib.sha256(group_key(name).encode()).hexdigest()[:HASH_LENGTH]


def cut_hash(plot_id: str, labels: Iterable[float | None]) -> str | None:
    """A plot with the same labels is the same cut, however its sample was trimmed or saved."""
    values = np.nan_to_num(np.array(list(labels), float))
    if not plot_id or not values.any():  # Bare plots repeat from year to year.
        return None
    return group_hash(" ".join([plot_id, *(f"{x:.6g}" for x in values)]))


def group_columns(table: Table, named: Iterable[str | None]) -> dict[str, list[str]]:
    """The cells of the named columns and of the plot's, where the table has them."""
    columns = dict.fromkeys(x.casefold() for x in (*named, PLOT_COLUMN) if x and table.has(x))
    return {column: table.text(column) for column in columns}


def straddling(folds: Folds) -> list[str]:
    """A warning for each column that has a group in more than one fold or split."""
    warnings = []
    for column, groups in folds.columns.items():
        firsts: dict[str, str] = {}
        both = {
            group_key(x): x
            for x, fold in zip(groups, folds.names, strict=True)
            if x and firsts.setdefault(group_key(x), fold) != fold
        }
        if both:
            warnings.append(
                f"samples of {column} {some_of(list(both.values()))} are on both sides of a "
                f"split, which flatters the scores. Keep each {column} in one fold: use "
                f"--group {column}, with no fold or split column."
            )
    return warnings
