"""Working out what the station lacks of one device, and asking for it."""

import math
import secrets
from collections.abc import Iterator
from itertools import chain

from edge_runtime.delivery.backfill import (
    MAX_RANGES,
    MAX_RESULTS,
    Answer,
    Backfill,
    Resend,
    store_of,
    unpack,
)
from edge_runtime.messages import Status
from edge_runtime.station.archive import Archive

_PATIENCE_S = (2.0, 30.0)  # for the first answer, and at the most


def gaps(numbers: Iterator[int], after: int, last: int) -> list[tuple[int, int]]:
    """The first ranges up to `last` that the ascending `numbers` lack: one request's worth."""
    found: list[tuple[int, int]] = []
    room = MAX_RESULTS
    for number in chain(numbers, [last + 1]):
        end = min(number - 1, last, after + room)
        if end > after:
            found.append((after + 1, end))
            room -= end - after
        if number > last or not room or len(found) == MAX_RANGES:
            break
        after = number
    return found


class Asker:
    """One request is open at a time. A device that does not answer is asked less often."""

    def __init__(self, device: str, archive: Archive) -> None:
        self._device, self._archive = device, archive
        self._whole: dict[str, int] = {}  # for each series, a number with no gap before it
        self._pages: tuple[str, str | None, int] | None = None  # survey, hash, the next page
        self._open: Resend | None = None
        self._content_with: Status | None = None  # the status that showed nothing lacking
        self._outdated: Status | None = None  # one that is older than the outlines we hold
        self._parts: dict[int, str] = {}
        self._patience_s, self._due = _PATIENCE_S[0], -math.inf
        self.unanswered = 0

    def hurry(self) -> None:
        """The device or the broker is back."""
        self._patience_s, self._due, self.unanswered = _PATIENCE_S[0], -math.inf, 0
        self._open = self._content_with = None

    def request(self, status: Status, now: float) -> Resend | None:
        if now < self._due or (status is self._content_with and not self._open):
            return None
        if self._open:
            self.unanswered += 1
            self._patience_s = min(2 * self._patience_s, _PATIENCE_S[1])
        wanted = self._lacking_results(status) or self._lacking_outlines(status)
        if not wanted:
            self._open, self.unanswered, self._content_with = None, 0, status
            return None
        # The same question keeps its name, so a slow answer to it still counts.
        if not self._open or wanted != self._open.model_copy(update={"request": wanted.request}):
            self._open = wanted.model_copy(update={"request": secrets.token_hex(6)})
            self._parts = {}
        self._due = now + self._patience_s
        return self._open

    def _lacking_results(self, status: Status) -> Resend | None:
        incomplete, store = self._archive.incomplete(self._device), store_of(status.series or "")
        self._whole = {series: self._whole.get(series, 0) for series in incomplete}
        for series, last in incomplete.items():
            if store_of(series) == store and (after := self._whole[series]) < last:
                with self._archive.numbers(self._device, series, after) as numbers:
                    ranges = gaps(numbers, after, last)
                self._whole[series] = ranges[0][0] - 1 if ranges else last
                if ranges:
                    return Resend(request="0", series=series, ranges=tuple(ranges))
        return None

    def _lacking_outlines(self, status: Status) -> Resend | None:
        if self._pages:
            return Resend(request="0", survey=self._pages[0], page=self._pages[2])
        if not status.survey:
            return None
        held = self._archive.outlines_hash(self._device, status.survey)
        if status.outlines_hash not in (None, held) and status is not self._outdated:
            return Resend(request="0", survey=status.survey)
        earlier = [x for x in self._archive.unsettled(self._device) if x != status.survey]
        return Resend(request="0", survey=earlier[0]) if earlier else None

    def take(self, part: Backfill, now: float) -> tuple[Resend, Answer] | None:
        """The request and its answer, once that is whole. Other stations' answers are ignored."""
        request = self._open
        if not request or part.request != request.request or part.part >= part.parts:
            return None
        self._parts[part.part], self._due = part.data, now + self._patience_s
        if len(self._parts) < part.parts:
            return None
        parts, self._parts = [text for _, text in sorted(self._parts.items())], {}
        return request, Answer.model_validate_json(unpack(parts))

    def answered(self, request: Resend, answer: Answer) -> None:
        """Call once the answer is stored. What it left out of its ranges is gone for good."""
        if request.series:
            self._whole[request.series] = min(
                x[-1][1] for x in (answer.ranges, request.ranges) if x
            )
        self.hurry()

    def store_outlines(
        self, request: Resend, answer: Answer, outlines: list[tuple[str, str]], status: Status
    ) -> None:
        name, archive, pages = request.survey or "", self._archive, self._pages
        known, self._pages = archive.outlines_hash(self._device, name), None
        digest = answer.survey.outlines_hash if answer.survey else known
        if request.page and (known or not pages or pages[1] != digest):  # They changed on the way.
            return
        if outlines and (request.page or digest != known):
            archive.add_outlines(self._device, name, outlines, first=not request.page)
            self._pages = (name, digest, request.page + 1)
        else:
            archive.end_outlines(self._device, name, digest, settled=name != status.survey)
            self._outdated = status if name == status.survey else self._outdated
