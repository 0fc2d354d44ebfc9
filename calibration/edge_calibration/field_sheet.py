"""The cut sheet: from what was weighed to a value in the label's unit."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_runtime.arrays import F64, Mask
from edge_runtime.errors import InputError
from edge_runtime.formats.plot_ids import ID_COLUMNS, listed
from edge_runtime.formats.table import Table, read_table
from edge_runtime.labels import G_M2_PER, Basis, Label

_GRAMS_PER = {"g": 1.0, "kg": 1000.0}
_MASSES = ("fresh", "sub_fresh", "sub_dry", "dry")
_OCCASIONS = ("date", "year", "season")


def blank_columns(label: Label) -> list[str]:
    """The columns to fill in. A mass per area can be weighed; anything else is entered as it is."""
    if label.unit not in G_M2_PER:
        return [label.name]
    subsample = [] if label.basis == "fresh" else ["sub_fresh_g", "sub_dry_g"]
    return ["area_m2", "fresh_g", *subsample, "g_m2"]


def read_sheet(path: Path, results: Table, survey: str | None) -> Table:
    """The rows of one survey, each with the `plot_id` that its plot has in `results`."""
    table = read_table(path, "plot_id", *ID_COLUMNS)
    if table.has("model_hash"):
        raise InputError(f"{path} holds a model's results. Give the sheet of measured cuts.")
    surveys = table.text("survey") if table.has("survey") else []
    if survey in surveys:
        _refuse(table, np.array(surveys) == "", "the row has no survey")
        table = table.subset([row for row, name in enumerate(surveys) if name == survey])
    elif len(named := sorted(set(surveys) - {""})) > 1:
        raise InputError(
            f"{path} has cuts of the surveys {listed(named)}. Keep one survey's rows, or name "
            "them as the results do and choose one with --survey."
        )
    if not table.has("plot_id"):
        table = table.with_column("plot_id", _translated_ids(table, results))
    for column in filter(table.has, _OCCASIONS):  # The crop has grown between them.
        firsts: dict[str, str] = {}
        pairs = zip(table.text("plot_id"), table.text(column), strict=True)
        again = [bool(x and when) and firsts.setdefault(x, when) != when for x, when in pairs]
        problem = f"the plot has a cut of another {column} too. Keep the one nearest the survey"
        _refuse(table, np.array(again, bool), problem)
    return table


def _translated_ids(table: Table, results: Table) -> list[str]:
    """The results keep the plot file's columns, and `plot` there need not be `plot_id`."""
    column = next(filter(table.has, ID_COLUMNS))
    cells = table.text(column)
    if not results.has(column):
        return cells
    owners: dict[str, set[str]] = {}
    for cell, plot_id in zip(results.text(column), results.text("plot_id"), strict=True):
        owners.setdefault(cell, set()).add(plot_id)
    unclear = [bool(cell) and len(owners.get(cell, ())) != 1 for cell in cells]
    problem = f"its {column} is not that of exactly one plot in {results.path}. Give its plot_id"
    _refuse(table, np.array(unclear, bool), problem)
    return [cell and min(owners[cell]) for cell in cells]


def _refuse(table: Table, rows: Mask, problem: str) -> None:
    if rows.any():
        raise InputError(f"{table.where(int(rows.argmax()))}: {problem}.")


def _column(table: Table, name: str) -> F64:
    values = np.array(table.numbers(name) if table.has(name) else [math.nan] * len(table.rows))
    _refuse(table, values < 0, f"{name} is negative. Leave a cell empty if it was not measured")
    return values


def _grams(table: Table, mass: str) -> F64:
    units = [unit for unit in _GRAMS_PER if table.has(f"{mass}_{unit}")] or ["g"]
    if len(units) > 1:
        raise InputError(f"{table.path} has both {mass}_g and {mass}_kg. Keep one.")
    return _column(table, f"{mass}_{units[0]}") * _GRAMS_PER[units[0]]


def has_weights(table: Table) -> bool:
    """Whether anything is entered in the columns that name no label."""
    columns = [*(_grams(table, mass) for mass in _MASSES), _column(table, "g_m2")]
    return not np.isnan(columns).all()


def _weighed_g_m2(table: Table, basis: Basis | None) -> F64:
    area_m2 = _column(table, "area_m2")
    fresh, sub_fresh, sub_dry, dry = (_grams(table, mass) for mass in _MASSES)
    weighed = ~np.isnan([fresh, sub_fresh, sub_dry, dry]).all(axis=0)
    if weighed.any() and basis is None:
        raise InputError(
            "The model does not state whether its mass is dry or fresh. Say which with --basis."
        )
    _refuse(table, weighed & ~(area_m2 > 0), "the masses need area_m2, the area that was cut")
    _refuse(table, (sub_dry > sub_fresh) | (dry > fresh), "a dry mass is above its fresh mass")
    _refuse(table, sub_fresh > fresh, "the subsample is heavier than the cut. Check the units")
    if basis == "fresh":
        _refuse(table, weighed & np.isnan(fresh), "the model gives fresh mass, so fill in fresh_g")
        return np.asarray(fresh / np.where(weighed, area_m2, 1))
    dry_share = sub_dry / np.where(sub_fresh > 0, sub_fresh, math.nan)
    _refuse(table, dry_share < 0.02, "the subsample is under 2% dry matter. Check the units")
    grams = np.where(np.isnan(dry), np.where(fresh == 0, 0, fresh * dry_share), dry)
    _refuse(
        table,
        weighed & np.isnan(grams),
        "the model gives dry mass, so fill in fresh_g, sub_fresh_g and sub_dry_g, or else dry_g",
    )
    return np.asarray(grams / np.where(weighed, area_m2, 1))


def read_cuts(table: Table, label: Label, weighed: bool, basis: Basis | None) -> dict[str, float]:
    """Each cut plot's value. With `weighed`, the masses and `g_m2` are of this label.

    Several quadrats of one plot are averaged, by area if each has one.
    """
    sources = [_column(table, label.name)]
    if weighed:
        if label.unit not in G_M2_PER:
            raise InputError(
                f"{label.name} is in {label.unit}, which cannot be worked out from masses and "
                f"areas. Enter it under a column '{label.name}' in {table.path}."
            )
        per_area = (_column(table, "g_m2"), _weighed_g_m2(table, basis))
        sources += [g_m2 / G_M2_PER[label.unit] for g_m2 in per_area]
    values, least = np.fmax.reduce(sources), np.fmin.reduce(sources)
    _refuse(table, values > least * 1.02, f"its columns give different {label.name}. Keep one")
    plot_ids, areas_m2 = plot_ids_of(table), _column(table, "area_m2")
    _refuse(
        table,
        ~np.isnan(values) & np.array([not x for x in plot_ids], bool),
        "the cut has no plot_id",
    )
    rows_of: dict[str, list[int]] = {}
    for row in np.flatnonzero(~np.isnan(values)).tolist():
        rows_of.setdefault(plot_ids[row], []).append(row)
    return {
        plot_id: float(
            np.average(values[rows], weights=areas_m2[rows] if (areas_m2[rows] > 0).all() else None)
        )
        for plot_id, rows in rows_of.items()
    }


def plot_ids_of(table: Table) -> Sequence[str]:
    """Without the mark that keeps a spreadsheet from running text as a formula."""
    return [
        cell[1:] if cell[:2] in ("'=", "'+", "'-", "'@") else cell for cell in table.text("plot_id")
    ]
