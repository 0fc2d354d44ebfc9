"""Clouds as text: XYZ files, and the bodies of ASCII PCD and PLY."""

import io
import re
import warnings

import numpy as np

from edge_runtime.arrays import Array
from edge_runtime.errors import SampleError, bad_input
from edge_runtime.formats.cloud import Cloud, check_count, check_whole, wanted_fields
from edge_runtime.units import metres_per

_NUMBER = r'"?[-+]?(?:(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)"?'
_GAP = r"(?:\s*[,;]\s*|\s+)"
# Three numbers, perhaps after a point's name.
_ROW = re.compile(rf"(?i)\s*(?:\w[^\s,;]*{_GAP})?{_NUMBER}(?:{_GAP}{_NUMBER}){{2}}(?:[\s,;]|$)")
_ALIASES = {
    **dict.fromkeys(["easting", "east", "e"], "x"),
    **dict.fromkeys(["northing", "north", "n"], "y"),
    **dict.fromkeys(["elevation", "height", "altitude", "h"], "z"),
}
_HEAD_LINES = 50


def _columns(
    text: str, fields: list[int], delimiter: str | None, rows: int | None = None
) -> list[Array]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # numpy warns of empty lines
        table = np.loadtxt(
            io.StringIO(text, newline=None),
            delimiter=delimiter,
            usecols=fields,
            max_rows=rows,
            quotechar='"',
            ndmin=2,
        )
    return list(table.T)


def read_rows(body: bytes, names: list[str], count: int) -> list[Array]:
    """The body of a file whose header gave the field names and the number of points."""
    check_whole(min(body.count(b"\n") + 1, len(body)), count)
    columns = _columns(body.decode("ascii"), wanted_fields(names), None, count)
    check_whole(len(columns[0]), count)
    return columns


def _delimiter(row: str) -> str | None:
    if ";" in row:
        return ";"
    if "\t" in row and len(row.split()) == len(row.strip().split("\t")):
        return "\t"
    decimal_commas = len(row.split()) >= 3 and not re.search(r",\s|\s,", row)
    return "," if "," in row and not decimal_commas else None


def _cells(line: str, delimiter: str | None) -> list[str]:
    line = re.sub(r"\s+(?=[(\[])", "", line.strip().lstrip("/# "))  # "Z (m)" is one cell.
    return [cell.strip(' "').lower() for cell in line.rstrip(";,").split(delimiter)]


def _name_and_unit(cell: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.*?)[(\[](.*)[)\]]|(\w+)_(m|mm|cm|ft)", cell)
    return (match[1] or match[3] or "", match[2] or match[4] or "") if match else (cell, "")


def _layout(above: list[str], row: str, unit_m: float) -> tuple[list[int], tuple[float, float]]:
    """The columns to read, and the metres in a horizontal and in a vertical unit."""
    delimiter = _delimiter(row)
    width, unnamed = len(_cells(row, delimiter)), None
    for line in reversed(above):
        cells = _cells(line, delimiter if delimiter and delimiter in line else None)
        stated = [_name_and_unit(cell) for cell in cells]
        names = [name for name, _ in stated]
        names = [_ALIASES.get(n, n) if _ALIASES.get(n) not in names else n for n in names]
        if {"lat", "latitude"} & set(names):
            raise bad_input("the coordinates are in degrees; reproject them to a CRS in metres")
        if not {"x", "y", "z"} <= set(names):
            unnamed = unnamed or (len(cells) == width > 3 and line.strip())
            continue
        if len(names) != width:
            raise bad_input(f"the header has {len(names)} columns, and the rows have {width}")
        fields = wanted_fields(names)
        units = [stated[field][1] for field in fields[:3]]
        x_m, y_m, z_m = (metres_per(unit) if unit else unit_m for unit in units)
        if not (x_m and z_m) or x_m != y_m:
            raise bad_input(f"cannot use the header's units ({', '.join(units)})")
        return fields, (x_m, z_m)
    if unnamed:
        raise bad_input(f"the header '{unnamed[:80]}' does not name the x, y and z columns")
    return [0, 1, 2], (unit_m, unit_m)


def _check_last_row(rows: list[str], last: str) -> None:
    """A file that was cut ends, with no line break, in a row unlike its regular others."""

    def shape(row: str) -> tuple[int, ...]:
        return tuple(map(len, re.findall(r"\.\d*", row)))

    shapes = {shape(row) for row in rows}
    if last.strip() and len(rows) > 10 and len(shapes) == 1 and shape(last) not in shapes:
        raise bad_input("the file is truncated: its last row is incomplete")


def read_xyz(data: bytes, unit_m: float, limit: int) -> Cloud:
    """Rows of numbers: x, y and z first, unless a header row names their columns."""
    check_count(data.count(b"\n") - _HEAD_LINES, limit)
    try:
        text = io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError:
        text = ""
    head = [line[:1000] for line in text[:65536].split("\n")[:_HEAD_LINES]]
    start = next((n for n, line in enumerate(head) if _ROW.match(line)), None)
    if start is None:
        raise SampleError("wrong_kind", "not a PCD, PLY, LAS, LAZ or UTF-8 XYZ point cloud")
    fields, scales = _layout(head[:start], head[start], unit_m)
    _check_last_row(head[start:-1], text[text.rfind("\n") + 1 :])
    body, delimiter = text.split("\n", start)[-1], _delimiter(head[start])
    if delimiter:
        body = re.sub(rf"(?m)^[{delimiter} ]+$", "", body)  # a spreadsheet's empty rows
    columns = _columns(body if delimiter == "," else body.replace(",", "."), fields, delimiter)
    return Cloud.from_columns(columns, scales)
