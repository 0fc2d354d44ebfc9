"""Tables as people save them, and as spreadsheets can safely open them."""

import csv
import functools
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edge_runtime.errors import InputError
from edge_runtime.files import read_bytes, read_text, split_part
from edge_runtime.schema import nearest

MAX_TABLE_BYTES = 64 << 20
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_HEAD_LINES = 50
_NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?"


def column_key(name: str) -> str:
    """`Plot ID`, `plot_id` and `PlotID` are one name, as are `Area (m²)` and `area_m2`."""
    return re.sub(r"[\s_()\[\]/-]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # where each row ends in the file
    delimiter: str = ","

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.header)

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def subset(self, rows: Sequence[int]) -> "Table":
        return replace(self, rows=[self.rows[n] for n in rows], lines=[self.lines[n] for n in rows])

    def with_column(self, column: str, cells: Sequence[str]) -> "Table":
        """A copy with this column added, or put in the place of the one that has its name."""
        kept = [n for n, name in enumerate(self.header) if column_key(name) != column_key(column)]
        rows = [
            [*(row[n] if n < len(row) else "" for n in kept), cell]
            for row, cell in zip(self.rows, cells, strict=True)
        ]
        return replace(self, header=[*(self.header[n] for n in kept), column], rows=rows)

    def text(self, column: str) -> list[str]:
        """A column, found whatever its letter case or spacing."""
        found = [n for n, name in enumerate(self.header) if column_key(name) == column_key(column)]
        if not found:
            raise InputError(
                f"{self.path} has no column '{column}'. {nearest(column, self.header)}"
            )
        if len(found) > 1:
            raise InputError(f"{self.path} has more than one column '{column}'. Rename one.")
        return [row[found[0]] if found[0] < len(row) else "" for row in self.rows]

    def numbers(self, column: str) -> list[float]:
        """A column of numbers, with decimal points or decimal commas. Empty cells are NaN."""
        cells = [cell.replace("\N{MINUS SIGN}", "-") for cell in self.text(column)]
        # A cell with both marks settles which is which.
        both = next((cell for cell in cells if "." in cell and "," in cell), None)
        mark = max(".,", key=both.rfind) if both else self._decimal_mark(column, cells)
        grouping = r"\s'" + (".,".replace(mark, "") if both else "")
        values = []
        for row, cell in enumerate(cells):
            if cell.lower() in _MISSING:
                values.append(math.nan)
                continue
            grouped = re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{grouping}]\d{{3}})+(\{mark}\d*)?", cell)
            plain = (re.sub(f"[{grouping}]", "", cell) if grouped else cell).replace(mark, ".")
            if not re.fullmatch(_NUMBER, plain):
                raise InputError(
                    f"{self.where(row)}: '{cell}' in column '{column}' is not a plain number. "
                    "Remove any unit, use one decimal mark throughout, or leave the cell empty."
                )
            values.append(float(plain))
        return values

    def _decimal_mark(self, column: str, cells: list[str]) -> str:
        marked = {mark: [n for n, cell in enumerate(cells) if mark in cell] for mark in ".,"}
        mark = "," if marked[","] and not marked["."] else "."
        usual = "," if self.delimiter == ";" else "."
        grouped = rf"[-+]?[1-9]\d{{0,2}}\{mark}\d{{3}}"
        rows = marked[mark]
        if mark != usual and rows and all(re.fullmatch(grouped, cells[n]) for n in rows):
            raise InputError(
                f"{self.where(rows[0])}: in '{cells[rows[0]]}' in column '{column}', the '{mark}' "
                "could mark decimals or thousands. Save the column without thousands separators, "
                f"and with '{usual}' for decimals."
            )
        return mark


def read_table(path: Path, *key_columns: str) -> Table:
    """Read CSV, TSV or xlsx. The header is the first row with a key column. Empty rows go."""
    file, sheet = split_part(path)
    if file.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{file} is a {file.suffix} file. Save it as xlsx or CSV.")
    is_workbook = file.suffix.lower() in WORKBOOK_SUFFIXES
    table = (
        _from_workbook(file, sheet, key_columns) if is_workbook else _from_text(path, key_columns)
    )
    if table is None:
        raise InputError(f"{path} has no header row with a '{key_columns[0]}' column.")
    return table


def _is_header(cells: Sequence[str], key_columns: Sequence[str]) -> bool:
    return not set(map(column_key, key_columns)).isdisjoint(map(column_key, cells))


def _from_workbook(path: Path, wanted: str | None, key_columns: Sequence[str]) -> Table | None:
    from edge_runtime.formats.sheets import read_sheets

    sheets, tables = read_sheets(read_bytes(path, MAX_TABLE_BYTES), path), {}
    if wanted and wanted not in sheets:
        raise InputError(f"{path} has no sheet '{wanted}'. {nearest(wanted, sheets)}")
    for name in [wanted] if wanted else sheets:
        rows = sheets[name]
        starts = [n for n, row in enumerate(rows[:_HEAD_LINES]) if _is_header(row, key_columns)]
        if starts:
            tables[name] = _table(path, list(enumerate(rows, 1))[starts[0] :], ",")
    if len(tables) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {', '.join(tables)}. "
            f"Name one, as in {path}:{next(iter(tables))}."
        )
    return next(iter(tables.values()), None)


def _from_text(path: Path, key_columns: Sequence[str]) -> Table | None:
    lines = io.StringIO(read_text(path, MAX_TABLE_BYTES), newline=None).readlines()
    try:
        for start, line in enumerate(lines[:_HEAD_LINES]):
            for delimiter in ",;\t|":
                header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if _is_header(header, key_columns):
                    return _split_lines(path, lines, start, delimiter)
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table: {error}.") from error
    return None


def _split_lines(path: Path, lines: list[str], start: int, delimiter: str) -> Table:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    table = _table(path, rows, delimiter)
    for number, row in enumerate(table.rows):
        if any(row[len(table.header) :]):
            raise InputError(
                f"{table.where(number)} has more cells than the header. "
                f"Put quotes around any cell that holds '{delimiter}'."
            )
    return table


def _table(path: Path, numbered: list[tuple[int, list[str]]], delimiter: str) -> Table:
    table = Table(path, numbered[0][1], [], [], delimiter)
    for line, row in numbered[1:]:
        if any(row) and not (row[0].startswith("#") and not any(row[1:])):
            table.rows.append(row)
            table.lines.append(line)
    return table


@functools.lru_cache(maxsize=4096)  # Statuses, units and flags repeat on every row.
def _safe(text: str) -> str:
    # A spreadsheet would run text that begins like a formula.
    runs = text.lstrip(" ")[:1] in tuple("=+-@\t\r\n") and not re.fullmatch(_NUMBER, text)
    # csv leaves a carriage return unquoted, and Python 3.10 cannot write a NUL.
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    return "'" * runs + lines.replace("\0", "\N{REPLACEMENT CHARACTER}")


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):
        return _safe(value)
    return "" if value is None or math.isnan(value) else f"{value:.10g}"


def format_csv(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(_cell, row) for row in (header, *rows))
    return out.getvalue()
