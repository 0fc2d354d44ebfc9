"""A field and labels by plot ID, turned into an ordinary label table with sample files."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from urllib.parse import quote

import numpy as np

from edge_runtime.errors import InputError, SampleError
from edge_runtime.files import write_atomically
from edge_runtime.formats.plot_ids import id_text, listed, repeated
from edge_runtime.formats.plots import Plots
from edge_runtime.formats.table import Table, column_key, format_csv, read_table
from edge_runtime.mapping.field import Field, FieldFiles
from edge_runtime.mapping.joining import match_ids, read_by_plot
from edge_runtime.mapping.samples import SUFFIXES, Cutting, plot_samples
from edge_runtime.progress import Progress
from edge_train.data.table import labelled_rows, rows_where, sample_paths


@dataclass(frozen=True)
class Joined:
    table: Table  # a row for each labelled plot, with `plot_id` and the plot file's columns
    plots: Plots  # in the order of the rows
    notes: list[str]  # for the user


def _labelled_rows(table: Table, labels: Sequence[str], where: Sequence[str]) -> Table:
    """Numbers are rewritten with decimal points, since the new table has commas between cells."""
    table = rows_where(table, where)
    columns = {name: table.numbers(name) for name in labels if table.has(name)}
    if not columns:
        table.text(labels[0])  # says which column is missing
    for name, values in columns.items():
        table = table.with_column(name, ["" if math.isnan(x) else repr(x) for x in values])
    return labelled_rows(table, labels, np.array(list(columns.values())).T)[0]


def _with_columns(table: Table, ids: Sequence[str], columns: dict[str, dict[str, str]]) -> Table:
    table = table.with_column("plot_id", ids)
    for name, cells in columns.items():
        if not table.has(name):
            table = table.with_column(name, [cells.get(plot, "") for plot in ids])
    return table


def _check_unambiguous(table: Path, ids: Sequence[str], path: Path, plots: Plots) -> None:
    """The two files name their ID columns differently, so only the IDs themselves link them."""
    if column_key(plots.id_column or "") in ("fid", "objectid"):
        raise InputError(
            f"{path} has only '{plots.id_column}', a GIS's own count, which may be one off "
            f"from the IDs in {table}. If they are the same, say so with --id {plots.id_column}."
        )
    for name, cells in plots.columns.items():
        others = tuple(map(id_text, cells))
        if others != plots.ids and set(ids) <= set(others) and not repeated(others):
            raise InputError(
                f"The IDs in {table} could be those of '{name}' in {path}, or of "
                f"'{plots.id_column}'. Say which with --id."
            )


def join_labels(
    path: Path, labels: Sequence[str], where: Sequence[str], files: FieldFiles
) -> Joined:
    plots = files.read_plots()
    if not plots.id_column:
        raise InputError(
            f"{files.plots} has no column of unique IDs to join {path} by. "
            "Add one, or name the columns that identify a plot with --id, as in block+plot."
        )
    columns = {
        name: dict(zip(plots.ids, map(id_text, cells), strict=True))
        for name, cells in plots.columns.items()
        # Labels and folds come from the label table alone: a plot file may hold predictions.
        if column_key(name) not in map(column_key, (*labels, "split", "fold", "mask"))
    }
    given, ids = read_by_plot(path, plots.id_column)
    table = _labelled_rows(_with_columns(given, ids, columns), labels, where)
    ids = table.text("plot_id")
    if not files.id_column and not all(map(given.has, plots.id_column.split("+"))):
        _check_unambiguous(path, ids, files.plots, plots)
    rows = match_ids(table, ids, plots.ids, files.plots)
    others = sorted(set(plots.ids) - set(ids))
    notes = [f"{len(others):,} of {len(plots):,} plots have no label: {listed(others)}."]
    return Joined(table, plots.subset(rows), notes if others else [])


def _saved(folder: Path, name: str, suffix: str, data: bytes) -> str:
    """Named for its content, so that no later cut replaces what a run was trained on."""
    path = folder / f"{quote(name, safe='')[:100]}.{hashlib.sha256(data).hexdigest()[:12]}{suffix}"
    if not path.exists():
        write_atomically(path, data)
    return path.name


def save_samples(
    field: Field, cutting: Cutting, folder: Path, progress: Progress, most: int | None = None
) -> list[list[str] | SampleError]:
    """The names of each plot's files, or why it has none."""

    def save(plot: int) -> list[str] | SampleError:
        name, suffix = f"plot-{field.plots.ids[plot]}", SUFFIXES[cutting.kind]
        try:
            samples = islice(plot_samples(field, plot, cutting), most)
            return [_saved(folder, name, suffix, data) for data in samples]
        except SampleError as error:
            return error

    return field.each(save, "Cutting plots", progress)


def empty_sample(folder: Path, plot_id: str) -> str:
    return _saved(folder, f"plot-{plot_id}", "", b"")


def save_table(table: Table, paths: Sequence[Sequence[str]], folder: Path) -> Path:
    """Each row, once for each of its paths."""
    rows = table.subset([row for row, own in enumerate(paths) for _ in own])
    rows = rows.with_column("path", [path for own in paths for path in own])
    text = format_csv(rows.header, rows.rows).encode(errors="replace")
    return folder / _saved(folder, table.path.stem, ".csv", text)


def join_samples(
    path: Path, labels: Sequence[str], where: Sequence[str], tables: Sequence[Path], folder: Path
) -> tuple[Path, bool]:
    """A table for samples that a flight saved, and whether any plot has several."""
    files: dict[str, list[str]] = {}
    for listing in tables:
        if listing.suffix.lower() != ".csv":
            raise InputError(f"--field {listing} needs the plot file. Give it with --plots.")
        table = read_table(listing, "path")
        for plot, sample in zip(table.text("plot_id"), sample_paths(table), strict=True):
            files.setdefault(plot, []).append(str((listing.parent / sample).resolve()))
    table = _labelled_rows(_with_columns(*read_by_plot(path, "plot_id"), {}), labels, where)
    ids = table.text("plot_id")
    match_ids(table, ids, list(files), tables[0])
    paths = [files[plot] for plot in ids]
    return save_table(table, paths, folder), any(len(own) > 1 for own in paths)
