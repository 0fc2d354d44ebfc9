"""The cells of an xlsx workbook, as text."""

import io
import re
import warnings
import zipfile
from datetime import datetime
from pathlib import Path
from typing import Any

from edge_runtime.errors import InputError

_MOST_UNPACKED_BYTES = 256 << 20
_MOST_ROWS, _MOST_CELLS = 1 << 20, 20_000_000


def _text(cell: Any) -> str:
    value, style = cell.value, cell.number_format or ""
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool):
        if style.endswith("%"):  # As in a CSV file: 15% could be meant as 15 or as 0.15.
            return f"{value * 100:.15g}%"
        # The format 000 shows the ID 7 as 007.
        return f"{value:.15g}".zfill(len(style) if re.fullmatch("0+", style) else 0)
    return "" if value is None else str(value).strip()


def read_sheets(data: bytes, path: Path) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet."""
    import openpyxl

    too_large = InputError(f"{path} is too large for a table. Save only the rows that are needed.")
    sheets: dict[str, list[list[str]]] = {}
    cells = 0
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_UNPACKED_BYTES:
                raise too_large
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions that it skips
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # Some writers state too few rows.
                rows = sheets[sheet.title] = []
                for row in sheet.iter_rows():
                    if len(rows) >= _MOST_ROWS or (cells := cells + len(row)) > _MOST_CELLS:
                        raise too_large
                    rows.append([_text(cell) for cell in row])
    except InputError:
        raise
    except Exception as error:  # The library raises whatever the damage leads to.
        raise InputError(f"{path} is not a readable workbook. Save it as xlsx or CSV.") from error
    return sheets
