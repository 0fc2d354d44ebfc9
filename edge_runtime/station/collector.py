"""The collector: from any number of devices to the archive."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote, unquote

from pydantic import ValidationError

from edge_runtime.delivery.backfill import Backfill
from edge_runtime.delivery.link import Incoming, Link, Subscription
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.messages import Result, Status, Survey, Topics
from edge_runtime.schema import first_problem
from edge_runtime.station import intake
from edge_runtime.station.archive import Archive
from edge_runtime.station.asking import Asker
from edge_runtime.station.trail import Trail

log = logging.getLogger(__name__)
_LEVELS = ("status", "survey", "track", "backfill", "plots/#", "rejected/#")
_FAREWELL_S = 5.0
_LOG_EVERY_S = 10.0
_MAX_DEVICE_NAME = 100
_TWINS_S = 600.0
_TWINS = "Two devices are called {!r}, and replace each other's plots. Rename one."


@dataclass
class Device:
    asker: Asker
    status: Status = field(default_factory=lambda: Status(state="offline"))
    heard_at: float | None = None
    earlier_series: str | None = None
    twins_until: float = 0  # Two devices seem to share this name.
    trail: Trail = field(default_factory=Trail)


class Collector:
    """`run` alone changes it. The map's threads only read."""

    def __init__(self, mqtt: Mqtt, archive: Archive, only: Sequence[str] = ()) -> None:
        self._archive, self._only, self._inbox = archive, set(only), intake.Inbox()
        query = "SELECT device, status FROM devices ORDER BY rowid DESC LIMIT ?"
        self.devices = {
            name: Device(
                Asker(name, archive),
                Status.model_validate_json(status).model_copy(update={"state": "offline"}),
            )
            for name, status in archive.rows(query, intake.MAX_DEVICES)
            if name in only or not only
        }
        self.refused, self.beat = 0, time.monotonic()
        self._arrivals: list[intake.Received] = []
        self._writes: list[Callable[[], None]] = []
        self._afterwards: list[Callable[[], object]] = []
        self._disk_problem: str | None = None
        self._refusal: str | None = None
        self._logged_at, self._reconnected = -_LOG_EVERY_S, False
        names = [quote(name, safe="") for name in only] or ["+"]
        self.link = Link(
            mqtt,
            [
                Subscription(
                    f"biomass/{name}/{level}",
                    int(level != "track"),
                    required=False,
                    as_published=False,
                )
                for level in _LEVELS
                for name in names
            ],
            self._inbox.offer,
            session=f"biomass-station-{archive.rows('SELECT id FROM station')[0][0]}",
            max_incoming_bytes=2 * intake.MAX_MESSAGE_BYTES,
        )
        self.link.on_ready, self.link.on_delivery = self._connected, self._delivered

    @property
    def dropped(self) -> int:
        return self._inbox.dropped

    def problems(self) -> list[str]:
        link = self.link.problem and f"The broker: {self.link.problem}."
        twins = [_TWINS.format(k) for k, x in self.devices.items() if x.twins_until > self.beat]
        return [*filter(None, (self._disk_problem, link, self._refusal)), *twins]

    def _connected(self, _: bool) -> None:
        self._reconnected = True

    def _delivered(self, _: int, why: str | None) -> None:
        refusal = why and f"The broker refused a request on `resend` ({why}). Check its ACL."
        if refusal and refusal != self._refusal:
            log.warning("%s", refusal)
        self._refusal = refusal

    def run(self, stop: threading.Event, stored: Callable[[], None]) -> None:
        """`stored` is called after each commit."""
        with self.link:
            while not stop.is_set():
                self._step(stop, stored)
            deadline = time.monotonic() + _FAREWELL_S
            while self._step(stop, stored) and self.beat < deadline:
                pass

    def _step(self, stop: threading.Event, stored: Callable[[], None]) -> bool:
        """False if nothing came."""
        messages = self._inbox.take(timeout_s=0.1)
        for message in messages:
            self._read(message)
        while not self._commit(stored) and not stop.wait(1):
            self.beat = time.monotonic()
        self.beat = time.monotonic()
        self._ask()
        return bool(messages)

    def _read(self, message: Incoming) -> None:
        self._afterwards.append(message.acknowledge)
        _, level, kind, *_ = message.topic.split("/")
        name = unquote(level)
        if not message.payload or (self._only and name not in self._only):
            return
        try:
            if quote(name, safe="") != level or not 0 < len(name) <= _MAX_DEVICE_NAME:
                raise ValueError("that is no device's name")
            device = self.devices.get(name) or Device(Asker(name, self._archive))
            self._handle(name, device, kind, message.payload)
        except ValueError as error:
            self._refuse(message.topic, error)
            return
        if name not in self.devices:
            devices = dict(self.devices)  # The map may be reading the old one.
            if len(devices) >= intake.MAX_DEVICES:  # Its results stay, and it can come back.
                del devices[min(devices, key=lambda x: devices[x].heard_at or 0)]
            self.devices = devices | {name: device}
        device.heard_at = device.heard_at if message.retained else self.beat

    def _refuse(self, topic: str, error: ValueError) -> None:
        self.refused += 1
        if self.beat - self._logged_at >= _LOG_EVERY_S:
            cause = first_problem(error)[1] if isinstance(error, ValidationError) else error
            log.warning("Refused a message on %.200r: %.200r", topic, str(cause))
            self._logged_at = self.beat

    def _handle(self, name: str, device: Device, kind: str, payload: bytes) -> None:
        if kind == "status":
            self._status(name, device, intake.read_status(payload))
        elif kind == "survey":
            self._survey(name, Survey.model_validate_json(payload))
        elif kind == "track":
            device.trail.add(intake.read_track(payload))
        elif kind == "backfill":
            self._backfill(name, device, Backfill.model_validate_json(payload))
        else:
            self._arrivals.append(intake.received(name, Result.model_validate_json(payload)))

    def _status(self, name: str, device: Device, status: Status) -> None:
        if status.state != device.status.state:
            log.info("%r is %s", name, status.state)
            device.asker.hurry()
        if status.state == "offline":  # A last will knows nothing else.
            stored = status.stored or device.status.stored
            status = device.status.model_copy(update={"state": "offline", "stored": stored})
        if status.series != device.status.series:  # A restart never goes back to a series.
            if status.series and status.series == device.earlier_series:
                if device.twins_until < self.beat:
                    log.error("%s", _TWINS.format(name))
                device.twins_until = self.beat + _TWINS_S
            device.earlier_series = device.status.series
        if device.status.survey not in (None, status.survey):
            device.trail = Trail()
        device.status = status
        self._writes.append(partial(self._archive.note, name, status))

    def _survey(self, name: str, survey: Survey) -> None:
        outlines = intake.geometries(survey.outlines or ())
        digest = survey.outlines_hash or str(hash(tuple(outlines)))

        def write() -> None:
            self._archive.survey_id(name, survey.survey)
            if outlines and digest != self._archive.outlines_hash(name, survey.survey):
                self._archive.add_outlines(name, survey.survey, outlines, first=True)
                self._archive.end_outlines(name, survey.survey, digest, settled=False)

        self._writes.append(write)

    def _backfill(self, name: str, device: Device, part: Backfill) -> None:
        if not (whole := device.asker.take(part, self.beat)):
            return
        request, answer = whole
        for result in answer.results:
            try:
                self._arrivals.append(intake.received(name, result))
            except ValueError as error:
                self._refuse(Topics(name).backfill, error)
        if request.survey:
            outlines = intake.geometries((answer.survey and answer.survey.outlines) or ())
            write = device.asker.store_outlines
            self._writes.append(partial(write, request, answer, outlines, device.status))
        self._afterwards.append(partial(device.asker.answered, request, answer))

    def _commit(self, stored: Callable[[], None]) -> bool:
        """Nothing is acknowledged before it is on the disk."""
        if self._arrivals or self._writes:
            try:
                with self._archive.transaction():
                    self._archive.add(self._arrivals)
                    for write in self._writes:
                        write()
            except sqlite3.OperationalError as error:
                problem = f"The station cannot write ({error}). Free some space; nothing is lost."
                if problem != self._disk_problem:
                    log.error("%s", problem)
                self._disk_problem = problem
                return False
            stored()
        for call in self._afterwards:
            call()
        self._arrivals, self._writes, self._afterwards, self._disk_problem = [], [], [], None
        return True

    def _ask(self) -> None:
        if not self.link.ready.is_set():
            return
        reconnected, self._reconnected = self._reconnected, False
        for name, device in self.devices.items():
            if reconnected:
                device.asker.hurry()
            online = device.status.state == "online"
            if online and (request := device.asker.request(device.status, self.beat)):
                self.link.publish(Topics(name).resend, request.payload())
