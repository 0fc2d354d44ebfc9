"""Which column names the plots."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge_runtime.errors import InputError
from edge_runtime.formats.table import column_key
from edge_runtime.schema import nearest

_OPTION = "--id or the config key plots.id"
# Columns that are surely meant as IDs. A repeat in one is a mistake, and is not passed over.
ID_COLUMNS = ("plotid", "treeid", "plot", "plotname", "plotno", "plotnumber", "plotnr")
_LIKELY = (r"(plot|tree)(seq|code|label|num)", r"uniqueid|uid", r"id", r"name", r"fid|objectid")
_PLACES = (("row", "col"), ("row", "column"), ("range", "row"), ("range", "column"))


def id_text(value: Any) -> str:
    """Text is kept exactly, but for spaces around it. A GIS may store 7 as 7.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()


def listed(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + more


def repeated(ids: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(ids).items() if count > 1]


def _joined(columns: dict[str, list[Any]], names: Sequence[str]) -> tuple[str, ...]:
    parts = zip(*(map(id_text, columns[name]) for name in names), strict=True)
    return tuple("-".join(part) if all(part) else "" for part in parts)


def choose_ids(
    path: Path, columns: dict[str, list[Any]], count: int, wanted: str | None
) -> tuple[tuple[str, ...], str | None]:
    """The IDs, and where they come from. With no such column, plots are numbered from 1."""
    keys = {column_key(name): name for name in columns}
    if wanted:
        parts = [wanted] if wanted in columns else wanted.split("+")
        for part in parts:
            if column_key(part) not in keys:
                remedy = nearest(part, columns) if columns else "It has no columns."
                raise InputError(f"{path} has no column '{part}' for {_OPTION}. {remedy}")
        names = [part if part in columns else keys[column_key(part)] for part in parts]
        return _checked(path, columns, names)
    for key in ID_COLUMNS:
        if key in keys and any(_joined(columns, [keys[key]])):
            return _checked(path, columns, [keys[key]])
    likely = [[keys[key]] for pattern in _LIKELY for key in keys if re.fullmatch(pattern, key)]
    if path.suffix.lower() in (".kml", ".kmz"):  # There, `id` is only the XML element's.
        likely.sort(key=lambda names: names == ["id"])
    places = [[keys[key] for key in pair] for pair in _PLACES if set(pair) <= set(keys)]
    for names in likely + places:
        ids = _joined(columns, names)
        if all(ids) and not repeated(ids):
            return ids, "+".join(names)
    return tuple(str(n + 1) for n in range(count)), None


def _checked(
    path: Path, columns: dict[str, list[Any]], names: list[str]
) -> tuple[tuple[str, ...], str]:
    ids, source = _joined(columns, names), "+".join(names)
    remedy = f"Correct it, or name other columns with {_OPTION}, as in block+plot."
    if not all(ids):
        raise InputError(f"{path}: feature {ids.index('') + 1} has no '{source}'. {remedy}")
    if twice := repeated(ids):
        raise InputError(f"{path}: '{source}' has duplicate IDs: {listed(twice)}. {remedy}")
    return ids, source
