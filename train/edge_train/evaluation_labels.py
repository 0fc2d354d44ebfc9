"""The labels that a bundle is scored on, brought into the model's units."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.bundle import ModelCard
from edge_runtime.errors import InputError
from edge_runtime.formats.table import Table
from edge_runtime.labels import G_M2_PER, Label
from edge_train.data.checks import check_masses
from edge_train.data.mask_rows import covers, with_masks
from edge_train.data.meaning import read_units
from edge_train.data.table import labelled_rows, read_labels, rows_where

_GROSS, _FEWEST = 6, 5


@dataclass(frozen=True)
class Labelled:
    """A label table. What is left out is taken to be as it was in training."""

    table: Path
    columns: Sequence[str] = ()  # one for each of the model's labels
    units: Sequence[str] = ()  # one for all labels, or one each
    footprint_m: tuple[float, float] | None = None
    where: Sequence[str] = ()  # COLUMN=VALUE: use only such rows


def _factors(labelled: Labelled, model: ModelCard) -> F64:
    """What turns each column into its label's unit."""
    units = labelled.units or (model.training.units if model.training else ())
    if not units and model.footprint_m:
        raise InputError(
            "This model has a footprint, so the labels could be per quadrat or per area. "
            "Give their unit with --unit."
        )
    given, factors = read_units(
        units or [label.unit for label in model.labels],
        len(model.labels),
        labelled.footprint_m or model.footprint_m,
    )
    for column, (unit, label) in enumerate(zip(given, model.labels, strict=True)):
        if unit == label.unit:
            continue
        if not {unit, label.unit} <= G_M2_PER.keys():
            raise InputError(f"{label.name} is in {label.unit}, and {unit} cannot be converted.")
        factors[column] *= G_M2_PER[unit] / G_M2_PER[label.unit]
    return factors


def check_scale(labelled: Labelled, label: Label, pairs: Sequence[tuple[float, float]]) -> None:
    """Labels in another unit would give scores that look merely bad."""
    measured, predicted = np.abs(pairs).reshape(-1, 2).sum(axis=0)
    if len(pairs) < _FEWEST or labelled.units or not measured or not predicted:
        return
    if not 1 / _GROSS < measured / predicted < _GROSS:
        raise InputError(
            f"In {labelled.table}, {label.name} is {measured / predicted:.2g} times what the model "
            f"gives in {label.unit}. State the table's unit with --unit."
        )


def measured_values(labelled: Labelled, model: ModelCard) -> tuple[Table, F64]:
    """The rows that have a label, and a column for each of the model's. NaN is unmeasured."""
    names = [label.name for label in model.labels]
    columns = labelled.columns or names
    if len(columns) != len(names):
        raise InputError(f"--label needs one column for each of {', '.join(names)}.")
    table = rows_where(read_labels(labelled.table, columns[0]), labelled.where)
    if labelled.columns or any(map(table.has, columns)):
        blank = [np.nan] * len(table.rows)
        cells = [table.numbers(x) if labelled.columns or table.has(x) else blank for x in columns]
        values = np.array(cells).T * _factors(labelled, model)
    elif table.has("mask") and model.training and model.training.mask_values:
        table = with_masks(table)
        values = covers(table, model.training.mask_values).reshape(-1, len(names))
    else:
        raise InputError(
            f"{table.path} has no column {' or '.join(names)}. Name the one to use with --label."
        )
    check_masses(table, model.labels, values)
    return labelled_rows(table, columns, values)
