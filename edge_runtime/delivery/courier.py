"""Moving results to the broker: new ones first, then what a station asks for, then the backlog."""

import math
import queue
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from pydantic import ValidationError

from edge_runtime.delivery.backfill import MAX_REQUEST_BYTES, Resend, answer
from edge_runtime.delivery.limits import Ceiling, Echo, Pace, Refusals
from edge_runtime.delivery.link import Incoming, Link
from edge_runtime.delivery.store import Outgoing, Store
from edge_runtime.messages import Status, Topics

_LIVE = 64  # More than this at once are a backlog.
_REQUESTS = 8
_SERIES = 8  # In a status: this many of the latest, and as many of the rest.
_PROBLEM_CHARACTERS = 500
_STATUS_EVERY_S = 5.0
_NEWS_EVERY_S = 0.5
_POLL_S = 0.2  # Another process can start a survey.
_STALLED_S = 4.0
_YIELD_S = 0.3  # An answer carries a backlog far faster, so the station's next request is awaited.
_LARGE_ANSWER = 10  # parts; a station takes time over these, and may then want more
_LINGER_S = 0.7  # for a station to ask for what it lacks


class Courier:
    """`run` owns all state here. Other threads only put calls on its queue."""

    def __init__(
        self, store: Store, link: Link, topics: Topics, status: Callable[[], Status]
    ) -> None:
        self._store, self._link, self._topics, self._health = store, link, topics, status
        self._calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._in_flight: dict[int, tuple[Outgoing, float]] = {}  # id 0 is not from the outbox
        self._delivered: list[Outgoing] = []
        self._requests: deque[bytes] = deque(maxlen=_REQUESTS)
        self._parts: deque[bytes] = deque()
        self._pace, self._ceiling, self._echo = Pace(), Ceiling(), Echo()
        self._live_at = self._backlog_at = 0  # the last outbox id that each lane has passed
        self._told: tuple[object, float] = (None, -math.inf)  # the last status's news, and when
        self._refusals, self._retry_end, self._stop_by = Refusals(), 0, math.inf
        self._turn = 0
        self._online = self._caught_up = self._leaving = False
        self.beat = self._progress = self._disk_tried = time.monotonic()
        self._yield_until = self._busy_until = -math.inf
        link.on_ready = lambda known: self._calls.put(partial(self._connected, known))
        link.on_lost = lambda: self._calls.put(self._lost)
        link.on_delivery = lambda mid, why: self._calls.put(partial(self._answered, mid, why))

    def wake(self) -> None:
        self._calls.put(lambda: None)

    def offer(self, message: Incoming) -> None:
        """A station's request, or a result that was read back."""
        message.acknowledge()
        if message.topic != self._topics.resend:
            self._calls.put(partial(self._echoed, message.topic))
        elif not message.retained and len(message.payload) <= MAX_REQUEST_BYTES:
            idle = not self._requests
            self._requests.append(message.payload)
            if idle:
                self.wake()

    def stop(self, within_s: float = math.inf) -> None:
        """Deliver what is left while the broker takes it, and then return from `run`."""
        self._calls.put(partial(self._leave, time.monotonic() + within_s))

    def run(self) -> None:
        while not self._finished():
            self._take_calls()
            if self.beat - self._disk_tried > _STATUS_EVERY_S:
                self._store.db.return_to_disk()
                self._disk_tried = time.monotonic()
            if self._online:
                self._send()
        if self._online:  # A clean disconnect cancels the last will.
            last = Status(state="offline", stored=self._in_turn(self._store.last_numbers()))
            self._publish(Outgoing(0, self._topics.status, last.payload(), True))
            deadline = time.monotonic() + 1
            while self._in_flight and time.monotonic() < deadline:
                self._take_calls()

    def _leave(self, by: float) -> None:
        if not self._leaving:
            self._progress, self._caught_up = time.monotonic(), False
        self._leaving, self._stop_by = True, min(self._stop_by, by)

    def _finished(self) -> bool:
        if not self._leaving:
            return False
        now = time.monotonic()
        if not self._online and self._link.problem and not self._store.backlog():
            return True
        done = self._online and self._caught_up and not (self._in_flight or self._parts)
        patience_s = _LINGER_S if done and now > self._busy_until else _STALLED_S
        return now > self._stop_by or now - self._progress > patience_s

    def _take_calls(self) -> None:
        try:
            self._calls.get(timeout=_POLL_S)()
            for _ in range(self._calls.qsize()):
                self._calls.get()()
        except queue.Empty:
            pass
        self._forget_delivered()
        self.beat = time.monotonic()

    def _forget_delivered(self) -> None:
        if self._delivered:
            self._store.delivered(self._delivered)
            self._delivered = []

    def _connected(self, known: bool) -> None:
        self._forget_delivered()
        if not known or self._echo.problem:  # A broker without our session has nothing retained.
            self._store.requeue_current()
        self._online, self._pace, self._told = True, Pace(), (None, -math.inf)
        self._live_at, self._backlog_at = self._store.db.last_outgoing(), 0
        self._refusals, self._retry_end, self._caught_up = Refusals(), 0, False
        self._echo.reset()

    def _lost(self) -> None:
        self._ceiling.lost(_size(message) for message, _ in self._in_flight.values())
        self._online = False
        self._in_flight.clear()
        self._parts.clear()

    def _answered(self, mid: int, refusal: str | None) -> None:
        if mid not in self._in_flight:  # paho also reports what went at QoS 0.
            return
        message, sent_at = self._in_flight.pop(mid)
        if refusal:
            self._refused(message, refusal)
            return
        self._pace.answered(time.monotonic() - sent_at)
        self._ceiling.passed(_size(message))
        if message.topic != self._topics.status:
            self._progress = time.monotonic()
        if message.id:
            self._delivered.append(message)
            self._refusals.in_a_row = 0
        if message.topic == self._topics.survey:
            self._told = (None, self._told[1])
        if message.id and message.retain and not self._link.modern:
            if not message.payload:
                self._echo.cleared(message.topic)
            elif message.topic != self._topics.survey and self._echo.wants(message.topic):
                self._link.peek(message.topic)

    def _echoed(self, topic: str) -> None:
        if self._echo.heard(topic):
            self._store.requeue_current()

    def _refused(self, message: Outgoing, why: str) -> None:
        if message.topic == self._topics.survey and b'"outlines":[{' in message.payload:
            self._store.queue_bare_survey()
            self.wake()
            return
        self._refusals.note(message.topic, why)
        if self._refusals.hopeless:  # A retry must not fill the radio with a whole backlog.
            self._backlog_at = max(self._backlog_at, self._retry_end)

    def _publish(self, message: Outgoing) -> None:
        size = _size(message)
        fits = size <= self._link.max_packet_bytes and len(message.topic) < 1 << 16
        if not (fits and self._ceiling.allows(size)):
            self._refused(message, f"{size} bytes are too many for it")
        elif mid := self._link.publish(message.topic, message.payload, bool(message.retain)):
            self._in_flight[mid] = (message, time.monotonic())

    def _send(self) -> None:
        stored = self._store.last_numbers()  # first, so that new results go before the news
        if self._caught_up and not self._in_flight and self._refusals.retry():
            self._backlog_at, self._retry_end = 0, self._backlog_at
        newest = self._store.db.last_outgoing()
        if newest - self._live_at > _LIVE:
            self._live_at = newest
        self._send_live(newest)
        self._send_answers()
        self._caught_up = self._send_backlog() and self._live_at >= newest
        self._echo.check()
        self._send_status(stored)

    def _room(self, window: int) -> int:
        return max(min(window, self._link.window) - len(self._in_flight), 0)

    def _send_live(self, newest: int) -> None:
        if self._live_at < newest and (room := self._room(self._link.window)):
            following = self._backlog_at >= self._live_at
            messages = self._store.outgoing(self._live_at, room)
            for message in messages:
                self._publish(message)
            self._live_at = messages[-1].id if messages else newest
            self._backlog_at = self._live_at if following else self._backlog_at

    def _send_answers(self) -> None:
        for _ in range(len(self._requests)):
            if self._parts:
                break
            try:
                request = Resend.model_validate_json(self._requests.popleft())
            except ValidationError:
                continue
            self._parts.extend(answer(self._store, request))
            if len(self._parts) > _LARGE_ANSWER:
                self._busy_until = self.beat + _STALLED_S
        for _ in range(min(self._room(self._pace.window), len(self._parts))):
            self._publish(Outgoing(0, self._topics.backfill, self._parts.popleft(), False))
            self._yield_until = self.beat + _YIELD_S

    def _send_backlog(self) -> bool:
        """True once all of it has been tried."""
        room = self._room(self._pace.window) if self.beat > self._yield_until else 0
        if room and self._backlog_at < self._live_at:
            flying = {m.topic: m.id for m, _ in sorted(self._in_flight.values())}
            messages = [
                m for m in self._store.outgoing(self._backlog_at, room) if m.id <= self._live_at
            ]
            for message in messages:
                if message.id > flying.get(message.topic, 0):  # Never after a newer one.
                    self._publish(message)
            self._backlog_at = messages[-1].id if len(messages) == room else self._live_at
            if not self._in_flight:
                self.wake()
        return self._backlog_at >= self._live_at

    def _send_status(self, stored: dict[str, int]) -> None:
        link = self._link.problem and f"The broker is connected, but {self._link.problem}."
        found = (self._store.db.problem, self._refusals.problem, self._echo.problem, link)
        problems = tuple(filter(None, found))
        news, (told, told_at) = (stored, problems), self._told
        wait_s = _STATUS_EVERY_S if news == told else 0 if self._leaving else _NEWS_EVERY_S
        if self.beat - told_at < wait_s or not self._room(self._link.window):
            return
        health, survey = self._health(), self._store.survey()
        update = {
            "survey": survey.survey,
            "outlines_hash": survey.outlines_hash,
            "backlog": self._store.backlog(),
            "series": self._store.series,
            "stored": self._in_turn(stored),
            "problems": tuple(text[:_PROBLEM_CHARACTERS] for text in (*problems, *health.problems)),
        }
        payload = health.model_copy(update=update).payload()
        self._publish(Outgoing(0, self._topics.status, payload, True))
        self._told = (news, self.beat)

    def _in_turn(self, stored: dict[str, int]) -> dict[str, int]:
        every = list(stored.items())
        self._turn = self._turn + _SERIES if self._turn + 2 * _SERIES < len(every) else 0
        return dict(every[self._turn :][:_SERIES] + every[-_SERIES:])


def _size(message: Outgoing) -> int:
    return len(message.topic) + len(message.payload) + 16
