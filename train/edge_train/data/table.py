"""Label tables: our own form, and SGCBP, GrassClover and Image2Biomass as published."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.errors import InputError
from edge_runtime.files import read_text
from edge_runtime.formats.table import MAX_TABLE_BYTES, Table, read_table
from edge_train.data.samples import file_hash

_SGCBP_LISTS = {"train_list.txt": "train", "test_list.txt": "test"}


def is_sgcbp(path: Path) -> bool:
    return path.name.lower() in _SGCBP_LISTS


def read_labels(path: Path, label: str) -> Table:
    """A table with a `path` column. An SGCBP list's one label is given the name `label`."""
    if is_sgcbp(path):
        table = _read_sgcbp(path, label)
    else:
        table = read_table(path, "path", "image_path", "image_file_name")
    if table.has("target_name") and table.has("target"):
        table = _one_row_each(table)
    if not table.has("path"):
        table = (
            _grassclover(table)
            if table.has("image_file_name")
            else table.with_column("path", table.text("image_path"))
        )
    if not table.rows:
        raise InputError(f"{path} has no rows.")
    return table


def _one_row_each(table: Table) -> Table:
    """Image2Biomass has a row for each image and label."""
    paths = table.text("path" if table.has("path") else "image_path")
    columns: dict[str, dict[str, str]] = {}
    for row, (name, cell) in enumerate(
        zip(table.text("target_name"), table.text("target"), strict=True)
    ):
        if columns.setdefault(name, {}).setdefault(paths[row], cell) != cell:
            raise InputError(f"{table.where(row)} gives {paths[row]} a second, different {name}.")
    firsts = {path: row for row, path in reversed(list(enumerate(paths)))}
    rows = sorted(firsts.values())
    wide = table.subset(rows)
    for name, cells in columns.items():
        wide = wide.with_column(name, [cells.get(paths[row], "") for row in rows])
    return wide


def _grassclover(table: Table) -> Table:
    """In its `basic` rows, a zero for red or white clover means that they were not separated."""
    folder = "images/" if (table.path.parent / "images").is_dir() else ""
    table = table.with_column("path", [folder + name for name in table.text("image_file_name")])
    for column in ("dry_red_clover_fraction", "dry_white_clover_fraction"):
        if table.has(column) and table.has("label_type"):
            pairs = zip(table.text("label_type"), table.text(column), strict=True)
            table = table.with_column(column, ["" if kind == "basic" else x for kind, x in pairs])
    return table


def _read_sgcbp(path: Path, label: str) -> Table:
    """Either list stands for both, where both exist."""
    table = Table(path, ["path", label, "split"], [], [])
    for name, split in _SGCBP_LISTS.items():
        part = path if path.name.lower() == name else path.with_name(name)
        if part != path and not part.exists():
            continue
        for number, line in enumerate(read_text(part, MAX_TABLE_BYTES).splitlines(), 1):
            if match := re.match(r"(.+?\.pcd)\s+(\S+)", line.strip(), re.IGNORECASE):
                table.rows.append([match[1].lstrip("/\\"), match[2], split])
                table.lines.append(number)
            elif line.strip():
                raise InputError(f"{part}, line {number}: expected a .pcd path and its biomass.")
    return table


def rows_where(table: Table, conditions: Sequence[str]) -> Table:
    """The rows that meet each COLUMN=VALUE."""
    for condition in conditions:
        column, _, wanted = condition.partition("=")
        cells = [cell.casefold() for cell in table.text(column)]
        table = table.subset(
            [n for n, cell in enumerate(cells) if cell == wanted.strip().casefold()]
        )
        if not table.rows:
            raise InputError(
                f"No row has {condition}. It has: {', '.join(sorted(set(cells))[:12])}."
            )
    return table


def labelled_rows(table: Table, names: Sequence[str], values: F64) -> tuple[Table, F64]:
    """The rows that have at least one of the `values`, which hold a column for each name."""
    kept = np.flatnonzero(~np.isnan(values).all(axis=1)).tolist()
    if not kept:
        raise InputError(f"{table.path} has no values under {', '.join(names)}.")
    return table.subset(kept), values[kept]


def sample_paths(table: Table, column: str = "path") -> list[str]:
    """A column of paths, with Windows separators turned round."""
    paths = [cell.replace("\\", "/") for cell in table.text(column)]
    if "" in paths:
        raise InputError(f"{table.where(paths.index(''))} has no {column}.")
    return paths


def sample_hashes(table: Table, column: str = "path") -> list[str]:
    hashes = []
    for row, path in enumerate(sample_paths(table, column)):
        try:
            hashes.append(file_hash(table.path.parent / path))
        except InputError as error:
            raise InputError(f"{table.where(row)}: {error} Paths start at the table.") from error
    return hashes
