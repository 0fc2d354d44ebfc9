"""Results that were already collected: reading them, and correcting them."""

import math
from dataclasses import dataclass
from pathlib import Path

from edge_runtime.correction import (
    BEYOND_CUTS,
    CALIBRATED,
    NO_INTERVAL,
    correct,
    read_calibration,
    why_no_interval,
)
from edge_runtime.errors import InputError
from edge_runtime.formats.table import Table, format_csv, read_table
from edge_runtime.schema import nearest

_ENDS = ("", "_low", "_high", "_raw")


@dataclass(frozen=True)
class Results:
    table: Table
    rows: list[int]  # those of one model and one survey

    def raw(self, name: str) -> dict[int, float]:
        """The model's own value in each row that has one, even if the table is corrected."""
        table = self.table
        values, statuses = table.numbers(name), table.text("status")
        kept = table.numbers(f"{name}_raw") if table.has(f"{name}_raw") else values
        return {
            row: values[row] if math.isnan(kept[row]) else kept[row]
            for row in self.rows
            if statuses[row].lower() == "ok" and not math.isnan(values[row])
        }


def _is_hash(cell: str, model_hash: str) -> bool:
    """A spreadsheet that takes a hash of digits for a number drops its leading zeros."""
    return bool(cell) and cell.lower().zfill(len(model_hash)) == model_hash


def read_results(path: Path, model_hash: str, survey: str | None) -> Results:
    """A table from `predict` or `collect`."""
    table = read_table(path, "plot_id")
    if not table.has("model_hash"):
        raise InputError(
            f"{path} has no column 'model_hash', so its model is unknown. Give a table from "
            f"`predict` or `collect`. If it is of this bundle, add that column, with {model_hash}."
        )
    hashes = table.text("model_hash")
    rows = [row for row, cell in enumerate(hashes) if _is_hash(cell, model_hash)]
    if not rows:
        raise InputError(
            f"{path} has no results of the model {model_hash}, only of "
            f"{', '.join(sorted(set(hashes))[:6]) or 'none'}. Use the bundle that made them."
        )
    if survey is None and not table.has("survey"):
        return Results(table, rows)
    surveys = table.text("survey")
    known = sorted({surveys[row] for row in rows})
    if survey is None and len(known) > 1:  # The crop has grown between them.
        raise InputError(f"{path} holds the surveys {', '.join(known)}. Choose one with --survey.")
    if survey is not None and survey not in known:
        raise InputError(f"{path} has no survey '{survey}'. {nearest(survey, known)}")
    return Results(table, [row for row in rows if survey in (None, surveys[row])])


def apply_calibration(
    calibration_path: Path, results_path: Path, survey: str | None = None
) -> tuple[str, int, int]:
    """The table as the device would have given it; the rows corrected; and the rows in all."""
    calibration = read_calibration(calibration_path)
    results = read_results(results_path, calibration.model_hash, survey)
    corrections = {correction.label.name: correction for correction in calibration.corrections}
    table, whole, names = results.table, calibration.composition, list(corrections)
    if whole and corrections.keys() & set(whole.parts):
        names = list(dict.fromkeys([*names, *whole.parts, *whole.fraction_names]))
    raws = {name: results.raw(name) for name in names}
    if set(names) - set(corrections):
        _refuse_corrected_parts(
            results, [x for x in whole.parts if x not in corrections] if whole else []
        )

    blank = [math.nan] * len(table.rows)
    numbers = {
        column: table.numbers(column) if table.has(column) else list(blank)
        for column in (name + end for name in names for end in _ENDS)
    }
    flags, details = (
        table.text(column) if table.has(column) else [""] * len(blank)
        for column in ("flags", "detail")
    )
    rows = [row for row in results.rows if all(row in raws[name] for name in corrections)]
    for row in rows:
        raw = {name: column[row] for name, column in raws.items() if row in column}
        values, marks = correct(raw, corrections, whole)
        for name, x in values.items():
            for end, number in zip(_ENDS, (x.value, x.low, x.high, x.raw), strict=True):
                numbers[name + end][row] = math.nan if number is None else number
        details[row] = _detail(details[row], why_no_interval(values), set(values))
        marks += [NO_INTERVAL] * ("no interval for" in details[row])
        stale = (CALIBRATED, BEYOND_CUTS, NO_INTERVAL)
        flags[row] = " ".join([*(x for x in flags[row].split() if x not in stale), *marks])
    cells = {c: ["" if math.isnan(x) else f"{x:.8g}" for x in xs] for c, xs in numbers.items()}
    text = _with_columns(table, cells | {"flags": flags, "detail": details})
    return text, len(rows), len(table.rows)


def _refuse_corrected_parts(results: Results, parts: list[str]) -> None:
    """Fractions would mix this calibration's parts with the raw values of another's."""
    for part in parts:
        values = results.table.numbers(part)
        if any(values[row] != raw for row, raw in results.raw(part).items()):
            raise InputError(
                f"In {results.table.path}, another calibration has corrected {part}. Fit all the "
                "parts from one sheet, with a column for each, and apply that."
            )


def _detail(before: str, added: str | None, names: set[str]) -> str:
    """Drop what was said of the intervals of these labels, and add what holds now."""
    kept = []
    for sentence in filter(None, before.split("; ")):
        subject, _, cause = sentence.partition(": ")
        if not subject.startswith("no interval for "):
            kept.append(sentence)
        elif others := [
            name
            for name in subject.removeprefix("no interval for ").split(", ")
            if name not in names
        ]:
            kept.append(f"no interval for {', '.join(others)}: {cause}")
    return "; ".join([*kept, added] if added else kept)


def _with_columns(table: Table, columns: dict[str, list[str]]) -> str:
    """As CSV. A column that the table has keeps its place, and a new one goes at the end."""
    header = list(table.header)
    places = Table(table.path, header, [list(map(str, range(len(header))))], [0])
    rows = [(row + [""] * len(header))[: len(header)] for row in table.rows]
    added = {name: cells for name, cells in columns.items() if not table.has(name)}
    for name in columns.keys() - added.keys():
        place = int(places.text(name)[0])
        for row, cell in zip(rows, columns[name], strict=True):
            row[place] = cell
    for cells in added.values():
        for row, cell in zip(rows, cells, strict=True):
            row.append(cell)
    return format_csv([*header, *added], rows)
