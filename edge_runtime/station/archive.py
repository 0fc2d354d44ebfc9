"""The station's SQLite file: every result once, and which one is current for each plot."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from edge_runtime.delivery.backfill import store_of
from edge_runtime.delivery.database import migrate
from edge_runtime.errors import InputError
from edge_runtime.messages import Result, Status
from edge_runtime.station.intake import Received
from edge_runtime.station.table import Row, with_unfinished

ARCHIVE = "station.sqlite"
_STEPS = (
    (
        "CREATE TABLE station (id TEXT NOT NULL)",
        "INSERT INTO station VALUES (lower(hex(randomblob(6))))",
        "CREATE TABLE devices (device TEXT PRIMARY KEY, status TEXT NOT NULL)",
        """CREATE TABLE series (
        device TEXT, series TEXT, received INTEGER NOT NULL, stored INTEGER NOT NULL,
        PRIMARY KEY (device, series))""",
        # A survey is settled once the device, having moved on, has confirmed its outlines.
        """CREATE TABLE surveys (
        id INTEGER PRIMARY KEY, device TEXT NOT NULL, name TEXT NOT NULL, outlines_hash TEXT,
        settled INTEGER NOT NULL DEFAULT 0, UNIQUE (device, name))""",
        """CREATE TABLE outlines (
        survey INTEGER, plot_id TEXT, geometry TEXT NOT NULL, PRIMARY KEY (survey, plot_id))""",
        """CREATE TABLE results (
        seq INTEGER PRIMARY KEY, device TEXT NOT NULL, series TEXT NOT NULL,
        number INTEGER NOT NULL, time TEXT NOT NULL, survey INTEGER NOT NULL,
        payload TEXT NOT NULL, UNIQUE (device, series, number, time))""",
        """CREATE TABLE plots (
        id INTEGER PRIMARY KEY, survey INTEGER NOT NULL, plot_id TEXT NOT NULL,
        model TEXT NOT NULL, ok INTEGER NOT NULL, store TEXT NOT NULL, revision INTEGER NOT NULL,
        time TEXT NOT NULL, seq INTEGER NOT NULL UNIQUE, UNIQUE (survey, plot_id, model))""",
    ),
)
# A value beats a failure. Then revisions decide, since clocks jump; but two stores share none.
_KEEP_CURRENT = """INSERT INTO plots VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (survey, plot_id, model) DO UPDATE
    SET (ok, store, revision, time, seq) =
        (excluded.ok, excluded.store, excluded.revision, excluded.time, excluded.seq)
    WHERE (excluded.ok, iif(excluded.store = store, excluded.revision, revision), excluded.time)
        > (ok, revision, time)"""
_COUNT = """INSERT INTO series VALUES (?, ?, ?, ?) ON CONFLICT (device, series) DO UPDATE
    SET received = received + excluded.received, stored = max(stored, excluded.stored)"""


class Archive:
    """One connection, for one thread."""

    def __init__(self, folder: Path, create: bool = False) -> None:
        path = folder / ARCHIVE
        try:
            self.db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            if create:
                self.db.execute("PRAGMA journal_mode = WAL")
                self.db.execute("PRAGMA synchronous = FULL")
                migrate(self.db, path, _STEPS)
        except sqlite3.Error as error:
            raise InputError(f"Cannot open {path}: {error}.") from error

    def close(self) -> None:
        self.db.close()

    def rows(self, sql: str, *values: object) -> list[Any]:
        return self.db.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.db:
            self.db.execute("BEGIN")
            yield

    def survey_id(self, device: str, name: str) -> int:
        found = self.rows("SELECT id FROM surveys WHERE device = ? AND name = ?", device, name)
        if not found:
            self.rows("INSERT INTO surveys (device, name) VALUES (?, ?)", device, name)
        return int(found[0][0]) if found else self.survey_id(device, name)

    def add(self, arrivals: Sequence[Received]) -> None:
        """Duplicates are passed over."""
        keys = dict.fromkeys((arrival.device, arrival.result.survey) for arrival in arrivals)
        surveys = {key: self.survey_id(*key) for key in keys}
        counts: dict[tuple[str, str], tuple[int, int]] = {}
        current = []
        for device, series, number, result, payload in arrivals:
            survey = surveys[device, result.survey]
            cursor = self.db.execute(
                "INSERT OR IGNORE INTO results VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                (device, series, number, result.time, survey, payload),
            )
            if not cursor.rowcount:
                continue
            rank = (result.status == "ok", store_of(series), result.revision, result.time)
            current.append((survey, result.plot_id, result.model, *rank, cursor.lastrowid))
            if number:
                received, last = counts.get((device, series), (0, 0))
                counts[device, series] = (received + 1, max(last, number))
        self.db.executemany(_KEEP_CURRENT, current)
        self.db.executemany(_COUNT, [(*key, *count) for key, count in counts.items()])

    def note(self, device: str, status: Status) -> None:
        self.rows("INSERT OR REPLACE INTO devices VALUES (?, ?)", device, status.payload().decode())
        self.db.executemany(_COUNT, [(device, x, 0, last) for x, last in status.stored.items()])
        if status.survey:
            self.survey_id(device, status.survey)

    def outlines_hash(self, device: str, survey: str) -> str | None:
        query = "SELECT outlines_hash FROM surveys WHERE device = ? AND name = ?"
        return next((digest for (digest,) in self.rows(query, device, survey)), None)

    def add_outlines(
        self, device: str, name: str, outlines: Sequence[tuple[str, str]], first: bool
    ) -> None:
        survey = self.survey_id(device, name)
        if first:
            self.rows("DELETE FROM outlines WHERE survey = ?", survey)
            self.rows("UPDATE surveys SET outlines_hash = NULL WHERE id = ?", survey)
        rows = [(survey, *outline) for outline in outlines]
        self.db.executemany("INSERT OR REPLACE INTO outlines VALUES (?, ?, ?)", rows)

    def end_outlines(self, device: str, name: str, digest: str | None, settled: bool) -> None:
        query = "UPDATE surveys SET outlines_hash = ?, settled = ? WHERE id = ?"
        self.rows(query, digest, settled, self.survey_id(device, name))

    def unsettled(self, device: str) -> list[str]:
        query = "SELECT name FROM surveys WHERE device = ? AND NOT settled LIMIT 2"
        return [name for (name,) in self.rows(query, device)]

    @contextmanager
    def numbers(self, device: str, series: str, after: int) -> Iterator[Iterator[int]]:
        query = "SELECT number FROM results WHERE device = ? AND series = ? AND number > ?"
        with closing(self.db.execute(query + " ORDER BY number", (device, series, after))) as rows:
            yield (number for (number,) in rows)

    def incomplete(self, device: str) -> dict[str, int]:
        """The last number of each series that has a gap, from the newest."""
        query = "SELECT series, stored FROM series WHERE device = ? AND received < stored"
        return dict(self.rows(query + " ORDER BY rowid DESC LIMIT 1000", device))

    def missing(self) -> dict[str, int]:
        """For each device, how many results it is known to have that the station lacks."""
        return dict(
            self.rows("SELECT device, total(max(stored - received, 0)) FROM series GROUP BY 1")
        )

    def survey_rows(self, survey: int, every_pass: bool = False) -> list[Row]:
        """The current results and the unfinished plots, or else each result that ever came."""
        found = self.rows("SELECT device, name FROM surveys WHERE id = ?", survey)
        if not found:
            return []
        query = "SELECT payload FROM plots JOIN results USING (seq) WHERE plots.survey = ?"
        if every_pass:
            query = "SELECT payload FROM results WHERE survey = ? ORDER BY series, number"
        results = [Result.model_validate_json(text) for (text,) in self.rows(query, survey)]
        if every_pass:
            return [Row(found[0][0], result, None) for result in results]
        outlines = self.rows("SELECT plot_id, geometry FROM outlines WHERE survey = ?", survey)
        return with_unfinished(found[0][0], found[0][1], results, dict(outlines))
