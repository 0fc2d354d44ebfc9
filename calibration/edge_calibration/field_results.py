"""Results that were already collected: reading them, and correcting them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edge_runtime.correction import (
    BEYOND_CUTS,
    CALIBRATED,
    NO_INTERVAL,
    WHY_NO_INTERVAL,
    correct,
    read_calibration,
    why_no_interval,
)
from edge_runtime.errors import InputError
from edge_runtime.formats.table import Table, column_key, format_csv, read_table
from edge_runtime.messages import Value
from edge_runtime.schema import nearest

_ENDS = {"value": "", "low": "_low", "high": "_high", "raw": "_raw"}  # of the columns of a label


@dataclass(frozen=True)
class Results:
    table: Table
    rows: list[int]  # those of one model and one survey

    def raw(self, name: str) -> dict[int, float]:
        """The model's own value in each row that has one, even if the table is corrected."""
        table = self.table
        values = table.numbers(name)
        kept = table.numbers(f"{name}_raw") if table.has(f"{name}_raw") else values
        return {
            row: values[row] if math.isnan(kept[row]) else kept[row]
            for row in self.rows
            if not math.isnan(values[row])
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


def _refuse_other_corrections(results: Results, parts: Iterable[str]) -> None:
    """Fractions would mix this calibration's parts with the raw values of another's."""
    for part in parts:
        values = results.table.numbers(part)
        if any(values[row] != raw for row, raw in results.raw(part).items()):
            raise InputError(
                f"In {results.table.path}, another calibration has corrected {part}. Fit all the "
                "parts from one sheet, with a column for each, and apply that."
            )


def _remarks(flags: str, detail: str, marks: list[str], why: str | None) -> tuple[str, str]:
    """A row's flags and detail, with what an earlier correction put there replaced."""
    kept = [flag for flag in flags.split() if flag not in (CALIBRATED, BEYOND_CUTS, NO_INTERVAL)]
    said = [x for x in detail.split("; ") if x and not x.startswith(WHY_NO_INTERVAL)]
    if why:
        marks, said = [*marks, NO_INTERVAL], [*said, why]
    return " ".join([*kept, *marks]), "; ".join(said)


def apply_calibration(
    calibration_path: Path, results_path: Path, survey: str | None = None
) -> tuple[str, int, int]:
    """The table as the device would have given it; the rows corrected; and the rows in all."""
    calibration = read_calibration(calibration_path)
    results = read_results(results_path, calibration.model_hash, survey)
    corrections = {correction.label.name: correction for correction in calibration.corrections}
    table, composition, size = results.table, calibration.composition, len(results.table.rows)
    if composition and corrections.keys() & set(composition.parts):
        _refuse_other_corrections(results, set(composition.parts) - corrections.keys())
    spelt = {column_key(name): name for name in corrections}
    names = [spelt.get(column_key(x), x) for x in table.header if table.has(f"{x}_low")]
    raws = {name: results.raw(name) for name in (*corrections, *names)}
    numbers: dict[str, list[float | None]] = {
        column: [None if math.isnan(x) else x for x in table.numbers(column)]
        if table.has(column)
        else [None] * size
        for column in (name + end for name in raws for end in _ENDS.values())
    }
    flags, details = (table.text(x) if table.has(x) else [""] * size for x in ("flags", "detail"))
    rows = [row for row in results.rows if all(row in raws[name] for name in corrections)]
    for row in rows:
        raw = {name: column[row] for name, column in raws.items() if row in column}
        values, marks = correct(raw, corrections, composition)
        for name in raws.keys() - values.keys():
            found = {key: numbers[name + end][row] for key, end in _ENDS.items()}
            values[name] = Value.model_validate(found | {"unit": ""})
        for name in raws:
            for key, end in _ENDS.items():
                numbers[name + end][row] = getattr(values[name], key)
        why = why_no_interval({name: values[name] for name in raws})
        flags[row], details[row] = _remarks(flags[row], details[row], marks, why)
    return _with_columns(table, {**numbers, "flags": flags, "detail": details}), len(rows), size


def _with_columns(table: Table, changed: Mapping[str, Sequence[str | float | None]]) -> str:
    """As CSV. A column that the table has keeps its place, and a new one goes at the end."""
    header = [*table.header, *(name for name in changed if not table.has(name))]
    by_key = {column_key(name): cells for name, cells in changed.items()}
    columns = [
        by_key.get(column_key(name)) or [row[n] if n < len(row) else "" for row in table.rows]
        for n, name in enumerate(header)
    ]
    return format_csv(header, zip(*columns, strict=True))
