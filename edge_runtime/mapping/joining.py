"""Joining a table to plots by ID."""

import re
from collections.abc import Sequence
from pathlib import Path

from edge_runtime.errors import InputError
from edge_runtime.formats.plot_ids import ID_COLUMNS, listed, repeated
from edge_runtime.formats.table import Table, read_table


def read_by_plot(path: Path, id_column: str) -> tuple[Table, list[str]]:
    """A table, and each row's ID: from the plot file's own ID columns, or else a usual one."""
    parts = id_column.split("+")
    table = read_table(path, "plot_id", *parts, *ID_COLUMNS, "id")
    choices = [parts, *([name] for name in (*ID_COLUMNS, "id"))]
    names = next((names for names in choices if all(map(table.has, names))), ["plot_id"])
    return table, ["-".join(cells) for cells in zip(*map(table.text, names), strict=True)]


def _loosely(name: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)|\.0+$|\s", "", name.casefold())


def match_ids(table: Table, ids: Sequence[str], known: Sequence[str], source: object) -> list[int]:
    """Each row's place in `known`. IDs are text and must be equal: a guess could swap two plots."""
    if "" in ids:
        raise InputError(f"{table.where(ids.index(''))} has a value and no plot ID.")
    if twice := repeated(ids):
        lines = [str(line) for line, name in zip(table.lines, ids, strict=True) if name == twice[0]]
        raise InputError(
            f"{table.path} has duplicate IDs: {listed(twice)} (the first on lines "
            f"{', '.join(lines[:5])}). Keep one row a plot, or choose rows with --where."
        )
    places = {name: place for place, name in enumerate(known)}
    if unmatched := [name for name in ids if name not in places]:
        alike = {_loosely(name): name for name in known}
        near = next((name for name in unmatched if _loosely(name) in alike), None)
        remedy = (
            f"'{near}' is not '{alike[_loosely(near)]}': leading zeros and letter case count. "
            "A spreadsheet keeps zeros in a column that is formatted as text."
            if near
            else f"Its IDs are {listed(known, 3)}. Correct the table, or name the column with --id."
        )
        raise InputError(f"{table.path} has IDs that {source} lacks: {listed(unmatched)}. {remedy}")
    return [places[name] for name in ids]
