"""Keeping results.csv and results.geojson current."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from edge_runtime.errors import InputError
from edge_runtime.files import write_atomically
from edge_runtime.messages import Result
from edge_runtime.station.archive import Archive
from edge_runtime.station.table import MAX_NAMES, Columns, Row, csv_file, csv_line, geojson_file

log = logging.getLogger(__name__)
CSV, GEOJSON = "results.csv", "results.geojson"
_REST_S = 0.2
_REST_PER_S = 3  # Writing takes at most a quarter of the time, however large the files grow.
_CHANGED = """SELECT plots.id, surveys.device, payload, geometry FROM plots
    JOIN results USING (seq) JOIN surveys ON surveys.id = plots.survey
    LEFT JOIN outlines ON (outlines.survey, outlines.plot_id) = (plots.survey, plots.plot_id)"""


class Exports:
    """Each row is formatted once, into a temporary table, so a rewrite is only a copy."""

    def __init__(self, folder: Path) -> None:
        self.problem: str | None = None
        self._folder, self._changed, self._leaving = folder, threading.Event(), threading.Event()
        self._columns, self._ascii, self._seq = Columns(), True, -1
        self._write_s = 0.0
        self._hashes: set[tuple[int, str]] = set()
        for draft in folder.glob(".results.*.part"):  # left by a kill
            draft.unlink()

    def wake(self) -> None:
        self._changed.set()

    def stop(self) -> None:
        self._leaving.set()
        self.wake()

    def run(self) -> None:
        with closing(Archive(self._folder)) as archive:
            archive.rows("CREATE TEMP TABLE lines (id INTEGER PRIMARY KEY, csv TEXT, feature TEXT)")
            while True:
                last = self._leaving.is_set()
                self._changed.clear()
                self._write_s = 0.0
                self._try(archive)
                if last:
                    return
                self._leaving.wait(max(_REST_S, _REST_PER_S * self._write_s))
                self._changed.wait(1)

    def _try(self, archive: Archive) -> None:
        problem = None
        try:
            with archive.transaction():
                self._update(archive)
        except (InputError, sqlite3.OperationalError) as error:
            problem, self._seq = f"The files are not current. {error}", -1
            self._write_s = 1.0
        if self._columns.overflowed:
            problem = f"Only the first {MAX_NAMES} labels and measures have columns in the files."
        if problem and problem != self.problem:
            log.error("%s", problem)
        self.problem = problem

    def _update(self, archive: Archive) -> None:
        ((seq,),) = archive.rows("SELECT ifnull(max(seq), 0) FROM plots")
        hashes = set(archive.rows("SELECT id, outlines_hash FROM surveys WHERE outlines_hash > ''"))
        if (seq, hashes) == (self._seq, self._hashes) and (self._folder / CSV).exists():
            return
        if self._format(archive, "seq > ?", self._seq):
            self._format(archive, "seq > ?", 0)
        elif self._seq > 0:
            for survey, _ in hashes - self._hashes:
                self._format(archive, "plots.survey = ?", survey)
        started, header = time.monotonic(), csv_line(self._columns.header)
        lines = chain([header], _lines(archive, "csv"))
        for name, chunks in (
            (CSV, csv_file(lines, self._ascii and header.isascii())),
            (GEOJSON, geojson_file(_lines(archive, "feature"))),
            ("results.csvt", [self._columns.csvt.encode()]),  # With it, QGIS keeps 007 as text.
        ):
            write_atomically(self._folder / name, chunks)
        self._seq, self._hashes, self._write_s = seq, hashes, time.monotonic() - started

    def _format(self, archive: Archive, condition: str, value: int) -> bool:
        """True if a new column leaves other rows out of date."""
        outdated, columns = False, self._columns
        rows = archive.db.execute(f"{_CHANGED} WHERE {condition}", [value])
        for count, (key, device, payload, geometry) in enumerate(rows):
            row = Row(device, Result.model_validate_json(payload), geometry)
            outdated |= columns.learn(row.result) and (count > 0 or self._seq > 0)
            cells = columns.cells(row)
            line = csv_line(cells)
            self._ascii &= line.isascii()
            feature = columns.feature(row, cells)
            archive.rows("INSERT OR REPLACE INTO lines VALUES (?, ?, ?)", key, line, feature)
        return outdated


def _lines(archive: Archive, column: str) -> Iterator[str]:
    query = f"SELECT {column} FROM plots JOIN lines USING (id) ORDER BY survey, plot_id, model"
    return (text for (text,) in archive.db.execute(query))
