"""The device's store: every result for good, and an outbox of what the broker lacks."""

import hashlib
import json
import math
import secrets
import sqlite3
from collections.abc import Sequence
from datetime import datetime, timezone
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from edge_runtime.delivery.database import COLUMNS, Database
from edge_runtime.errors import CheckError, InputError
from edge_runtime.messages import Outline, PlotEstimate, Result, Survey, Topics

STORE = "results.sqlite"
MAX_SURVEY_BYTES = 512 << 10
_PAGE_BYTES = 128 << 10
# The last result that was not a failed pass over a plot with a value.
_CURRENT = """SELECT {}, max(revision) FROM every_result WHERE survey = ? AND retain
    GROUP BY model, plot_id"""


class Outgoing(NamedTuple):
    id: int
    topic: str
    payload: bytes
    retain: bool


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _pages(outlines: Sequence[Outline]) -> list[str]:
    """The outlines as JSON, parted by commas, in pieces that suit one answer to a station."""
    pages: list[list[str]] = []
    size = _PAGE_BYTES
    for text in map(Outline.model_dump_json, outlines):
        if size + len(text) > _PAGE_BYTES:
            pages.append([])
            size = 0
        pages[-1].append(text)
        size += len(text)
    return [",".join(page) for page in pages]


class Store:
    """Any thread may call it. No lock of its own is held across a network call."""

    def __init__(self, state_dir: Path, topics: Topics) -> None:
        self.db, self._topics = Database(state_dir / STORE), topics
        self.id = self.db.id
        # A number can be lost from memory, or come again from a copy of the file. A series cannot.
        self.series = f"{self.id}-{secrets.token_hex(3)}"
        query = "SELECT series, max(number), payload FROM results GROUP BY series ORDER BY seq"
        self._last: dict[str, int] = {
            series: last
            for series, last, payload in self.db.rows(query)
            if json.loads(payload)["id"] == f"{topics.device}/{series}/{last}"
        }
        if not self.surveys():
            self.new_survey(only_first=True)

    def close(self) -> None:
        self.db.return_to_disk()
        self.db.close()

    def surveys(self) -> list[str]:
        return [name for (name,) in self.db.rows("SELECT name FROM surveys ORDER BY number")]

    def survey_name(self) -> str:
        return str(self.db.rows("SELECT name FROM surveys ORDER BY number DESC LIMIT 1")[0][0])

    def survey(self, name: str | None = None) -> Survey:
        """The current survey or a named one, without its outlines."""
        name = name or self.survey_name()
        ((started,),) = self.db.rows("SELECT started FROM surveys WHERE name = ?", name)
        plots, digest = next(iter(self._outline_rows("plots, hash", name, 0, 1)), (0, None))
        return Survey(survey=name, started=started, plots=plots, outlines_hash=digest)

    def new_survey(self, name: str | None = None, only_first: bool = False) -> Survey:
        """Start a survey, and queue the clearing of the last one's retained results."""
        try:
            with self.db.transaction():
                taken = self.surveys()
                if name in taken:
                    raise InputError(f"This device already has a survey '{name}'. Choose another.")
                if not (taken and only_first):
                    self._begin_survey(name, taken)
                return self.survey()
        except sqlite3.Error as error:
            raise CheckError(f"Cannot write {self.db.path}: {error}. Check the disk.") from error

    def _begin_survey(self, name: str | None, taken: list[str]) -> None:
        self.db.rows(
            "INSERT INTO {home}.outbox (topic, payload, retain) "
            "SELECT DISTINCT topic, x'', 1 FROM every_result WHERE survey = ? AND retain",
            taken[-1] if taken else None,
        )
        started = _now()
        dated = (f"{started[:10]}-{chr(97 + n) if n < 26 else n + 1}" for n in count())
        name = name or next(x for x in dated if x not in taken)
        self.db.rows("INSERT INTO surveys VALUES (NULL, ?, ?)", name, started)
        self._queue_survey()

    def survey_is_unused(self) -> bool:
        """Whether a new survey was started, and has no result yet."""
        *earlier, name = self.surveys()
        query = "SELECT 1 FROM every_result WHERE survey = ? LIMIT 1"
        return bool(earlier) and not self.db.rows(query, name)

    def describe(self, outlines: Sequence[Outline]) -> None:
        pages = _pages(outlines)
        digest = hashlib.sha256(",".join(pages).encode()).hexdigest()[:12] if pages else None

        def replace() -> None:
            survey = self.survey()
            if survey.outlines_hash != digest:
                rows = [(survey.survey, n, len(outlines), digest, x) for n, x in enumerate(pages)]
                self.db.rows("DELETE FROM {home}.outlines WHERE survey = ?", survey.survey)
                self.db.many("INSERT INTO {home}.outlines VALUES (?, ?, ?, ?, ?)", rows)
                self._queue_survey()

        self.db.write(replace)

    def _outline_rows(self, columns: str, survey: str, first: int, limit: int) -> list[Any]:
        unsaved = self.db.rows("SELECT 1 FROM spare.outlines WHERE survey = ? LIMIT 1", survey)
        table = "spare.outlines" if unsaved else "main.outlines"
        query = f"SELECT {columns} FROM {table} WHERE survey = ? AND page >= ? ORDER BY page"
        return self.db.rows(query + " LIMIT ?", survey, first, limit)

    def survey_json(self, name: str | None = None, first_page: int = 0, pages: int = -1) -> bytes:
        """The survey with those pages of its outlines; by default, all."""
        with self.db.lock:
            survey = self.survey(name)
            rows = self._outline_rows("body", survey.survey, first_page, pages)
        head = survey.model_dump_json(by_alias=True, exclude={"outlines"})
        return f'{head[:-1]},"outlines":[{",".join(body for (body,) in rows)}]}}'.encode()

    def _queue_survey(self, outlines: bool = True) -> None:
        survey, most = self.survey(), MAX_SURVEY_BYTES // _PAGE_BYTES
        payload = self.survey_json(pages=most)
        more = self._outline_rows("page", survey.survey, most, 1)
        if more or len(payload) > MAX_SURVEY_BYTES + 1024 or not outlines:
            payload = survey.payload()
        topic = self._topics.survey
        self.db.rows("DELETE FROM {home}.outbox WHERE topic = ?", topic)
        self.db.rows("INSERT INTO {home}.outbox VALUES (NULL, ?, ?, 1)", topic, payload)

    def queue_bare_survey(self) -> None:
        """For a broker that will not take the outlines in one message."""
        self.db.write(lambda: self._queue_survey(outlines=False), durable=False)

    def add(self, estimates: Sequence[PlotEstimate]) -> list[Result]:
        """Number these and commit them, together with their places in the outbox."""

        def insert() -> list[Result]:
            survey, numbers = self.survey_name(), count(self._last.get(self.series, 0) + 1)
            return [self._insert(estimate, survey, next(numbers)) for estimate in estimates]

        if not estimates:
            return []
        with self.db.lock:
            results = self.db.write(insert)
            self._last = self._last | {self.series: self._last.get(self.series, 0) + len(results)}
        return results

    def _insert(self, estimate: PlotEstimate, survey: str, number: int) -> Result:
        key, series = (survey, estimate.model, estimate.plot_id), self.series
        # The last row tells whether any has a value: after one, no failure is retained.
        earlier = [
            row
            for home in ("main", "spare")
            for row in self.db.rows(
                f"SELECT revision, status = 'ok' OR NOT retain FROM {home}.results WHERE "
                "survey = ? AND model = ? AND plot_id = ? ORDER BY revision DESC LIMIT 1",
                *key,
            )
        ]
        revision, had_value = max(earlier, default=(0, False))
        quality = {name: x for name, x in estimate.quality.items() if math.isfinite(x)}
        fields: dict[str, Any] = dict(estimate) | {"quality": quality}
        result = Result(
            id=f"{self._topics.device}/{series}/{number}",
            survey=survey,
            revision=revision + 1,
            time=_now(),
            **fields,
        )
        current = result.status == "ok" or not had_value
        topic = (self._topics.plot if current else self._topics.rejected)(*key[1:])
        payload = result.payload()
        row = (*key, result.revision, result.status, topic, current, payload.decode())
        places = ", ".join("?" * (len(row) + 2))
        self.db.rows(
            f"INSERT INTO {{home}}.results ({COLUMNS}) VALUES ({places})", *row, series, number
        )
        self.db.rows("INSERT INTO {home}.outbox VALUES (NULL, ?, ?, ?)", topic, payload, current)
        return result

    def last_numbers(self) -> dict[str, int]:
        """For each series that was made under the device's present name, from the oldest."""
        return self._last

    def numbered(self, series: str, first: int, last: int) -> list[tuple[int, str]]:
        query = "SELECT number, payload FROM every_result WHERE series = ? AND number BETWEEN ? AND"
        return self.db.rows(query + " ? ORDER BY number", series, first, last)

    def statuses(self) -> dict[tuple[str, str], str]:
        rows = self.db.rows(_CURRENT.format("model, plot_id, status"), self.survey_name())
        return {(model, plot_id): status for model, plot_id, status, _ in rows}

    def current(self, survey: str) -> list[Result]:
        rows = self.db.rows(_CURRENT.format("payload"), survey)
        return [Result.model_validate_json(payload) for payload, _ in rows]

    def requeue_current(self) -> None:
        """Queue the survey and each plot's current result again, unless its topic is queued."""

        def queue() -> None:
            self._queue_survey()
            self.db.rows(
                "INSERT INTO {home}.outbox SELECT NULL, topic, CAST(payload AS BLOB), 1 "
                f"FROM ({_CURRENT.format('seq, topic, payload')}) "
                "WHERE topic NOT IN (SELECT topic FROM {home}.outbox) ORDER BY seq",
                self.survey_name(),
            )

        self.db.write(queue, durable=False)

    def outgoing(self, after: int, limit: int) -> list[Outgoing]:
        query = "SELECT * FROM {home}.outbox WHERE id > ? ORDER BY id LIMIT ?"
        return [Outgoing(*row) for row in self.db.rows(query, after, limit)]

    def delivered(self, messages: Sequence[Outgoing]) -> None:
        """Forget these, and any older message to the same topic, which must not come after them."""
        query, rows = "DELETE FROM {home}.outbox WHERE id <= ? AND topic = ?", messages
        # If a power cut undoes this, a message is only sent twice.
        self.db.write(lambda: self.db.many(query, [row[:2] for row in rows]), durable=False)

    def backlog(self) -> int:
        return int(self.db.rows("SELECT count(*) FROM {home}.outbox")[0][0])
