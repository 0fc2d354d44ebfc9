"""The store's SQLite file, its formats, and the memory that stands in for a full disk."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from edge_runtime.errors import CheckError, InputError

log = logging.getLogger(__name__)
T = TypeVar("T")
# What takes a store from each format to the next.
_STEPS = (
    (
        "CREATE TABLE store (id TEXT NOT NULL)",
        "INSERT INTO store VALUES (lower(hex(randomblob(3))))",
        """CREATE TABLE surveys (
        number INTEGER PRIMARY KEY, name TEXT UNIQUE, started TEXT NOT NULL)""",
        """CREATE TABLE results (
        seq INTEGER PRIMARY KEY, survey TEXT NOT NULL, model TEXT NOT NULL, plot_id TEXT NOT NULL,
        revision INTEGER NOT NULL, status TEXT NOT NULL, topic TEXT NOT NULL,
        retain INTEGER NOT NULL, payload TEXT NOT NULL,
        UNIQUE (survey, model, plot_id, revision))""",
        """CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, payload BLOB NOT NULL,
        retain INTEGER NOT NULL)""",
    ),
    (
        "ALTER TABLE results ADD COLUMN series TEXT",
        "ALTER TABLE results ADD COLUMN number INTEGER",
        "UPDATE results SET series = (SELECT id FROM store), number = seq",
        "CREATE UNIQUE INDEX result_ids ON results (series, number)",
        "CREATE INDEX outbox_topics ON outbox (topic)",
        """CREATE TABLE outlines (
        survey TEXT NOT NULL, page INTEGER NOT NULL, plots INTEGER NOT NULL, hash TEXT NOT NULL,
        body TEXT NOT NULL, PRIMARY KEY (survey, page))""",
    ),
)
FORMAT = len(_STEPS)
COLUMNS = "survey, model, plot_id, revision, status, topic, retain, payload, series, number"
SPARE_RESULTS = 200_000


def _connect(path: Path, alone: bool) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        db.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if alone else 'NORMAL'}")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA temp_store = MEMORY")
        if db.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
            migrate(db, path, _STEPS)
    except (sqlite3.Error, InputError):
        db.close()
        raise
    return db


def migrate(db: sqlite3.Connection, path: Path, steps: Sequence[Sequence[str]]) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > len(steps):
            raise InputError(f"{path} has store format {version}. Upgrade edge-biomass.")
        for step in steps[version:]:
            for statement in step:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(steps)}")


class Database:
    """Any thread may call it. In SQL, `{home}` is where writes go now: the file, or memory."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock, self._home, self._copied = path, threading.RLock(), "main", 0
        self.problem: str | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._db = _connect(path, alone=False)
            except sqlite3.OperationalError:  # Sharing needs a file that a full disk cannot hold.
                self._db = _connect(path, alone=True)
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"Cannot open {path}: {error}. Check state_dir, its owner and its free space."
            ) from error
        self.id: str = self.rows("SELECT id FROM store")[0][0]
        self._db.execute("ATTACH ':memory:' AS spare")
        query = "SELECT name, sql FROM sqlite_master WHERE tbl_name IN (?, ?, ?) AND sql NOT NULL"
        for name, sql in self.rows(query + " ORDER BY type DESC", "results", "outbox", "outlines"):
            self._db.execute(sql.replace(name, f"spare.{name}", 1))
        self._db.execute(
            "CREATE TEMP VIEW every_result AS "
            "SELECT * FROM main.results UNION ALL SELECT * FROM spare.results"
        )

    def close(self) -> None:
        self._db.close()

    def rows(self, sql: str, *values: object) -> list[Any]:
        with self.lock:
            try:
                return self._db.execute(sql.replace("{home}", self._home), values).fetchall()
            except sqlite3.OperationalError:
                raise
            except sqlite3.DatabaseError as error:
                raise CheckError(
                    f"{self.path} is damaged: {error}. Move it away, and keep it."
                ) from error

    def many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        self._db.executemany(sql.replace("{home}", self._home), rows)

    @contextmanager
    def transaction(self, durable: bool = True) -> Iterator[None]:
        with self.lock:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._db:
                self._db.execute("BEGIN IMMEDIATE" if self._home == "main" else "BEGIN")
                yield

    def write(self, change: Callable[[], T], durable: bool = True) -> T:
        """Make the change in one commit; in memory, if the disk will not take it."""
        with self.lock:
            try:
                with self.transaction(durable):
                    return change()
            except sqlite3.OperationalError as error:
                if self._home != "main":
                    raise
                self._leave_disk(error)
            return self.write(change)

    def last_outgoing(self, home: str = "{home}") -> int:
        found = self.rows(f"SELECT seq FROM {home}.sqlite_sequence WHERE name = 'outbox'")
        return int(found[0][0]) if found else 0

    def _continue_ids(self, home: str, after: int) -> None:
        self.rows(f"DELETE FROM {home}.sqlite_sequence")
        self.rows(f"INSERT INTO {home}.sqlite_sequence VALUES ('outbox', ?)", after)

    def _leave_disk(self, error: sqlite3.Error) -> None:
        self.problem = (
            f"Cannot write to the disk: {error}. Results are still published, but are kept only "
            "in memory. Free some space before you switch off."
        )
        log.error("%s: %s", self.path, self.problem)
        self._home = "spare"
        with self.transaction():
            self.rows("INSERT INTO spare.outbox SELECT * FROM main.outbox")
            self._copied = self.last_outgoing("main")
            self._continue_ids("spare", self._copied)

    def return_to_disk(self) -> None:
        """Save what is in memory, if the disk takes it now."""
        if self._home == "main":
            return
        with self.lock:
            try:
                with self.transaction():
                    self._save_spare()
            except sqlite3.OperationalError:
                self.rows(
                    "DELETE FROM spare.results "
                    "WHERE seq <= (SELECT max(seq) FROM spare.results) - ?",
                    SPARE_RESULTS,
                )
                return
            self._home, self.problem = "main", None
        log.info("%s can be written again, and what was in memory is saved.", self.path)

    def _save_spare(self) -> None:
        self.rows("DELETE FROM main.outbox WHERE id <= ?", self._copied)
        self._continue_ids("main", max(self.last_outgoing("main"), self.last_outgoing("spare")))
        for statement in (
            "INSERT INTO main.outbox SELECT NULL, topic, payload, retain FROM spare.outbox",
            f"INSERT INTO main.results ({COLUMNS}) SELECT {COLUMNS} FROM spare.results",
            "DELETE FROM main.outlines WHERE survey IN (SELECT survey FROM spare.outlines)",
            "INSERT INTO main.outlines SELECT * FROM spare.outlines",
            *(f"DELETE FROM spare.{table}" for table in ("results", "outbox", "outlines")),
        ):
            self.rows(statement)
