"""How a ground station asks for what it lacks, and how a device answers.

An answer is compressed and cut into parts of under 1 kB. So it passes any broker that takes an
ordinary result, carries what was too large to publish, and never holds up a live message.
"""

import base64
import json
import zlib

from pydantic import Field

from edge_runtime.delivery.store import Store
from edge_runtime.messages import Message, Name, Number, Result, Survey, Versioned

MAX_REQUEST_BYTES = 16 << 10
MAX_RANGES = 200
MAX_RESULTS = 1000
MAX_ANSWER_BYTES = 8 << 20
_FULL_ANSWER_BYTES = 1 << 20
_PART_CHARACTERS = 768


class Resend(Versioned):
    """A request for results by their numbers, or for one page of a survey's outlines."""

    request: Name
    series: Name | None = None
    ranges: tuple[tuple[Number, Number], ...] = Field(default=(), max_length=MAX_RANGES)
    survey: str | None = None
    page: int = Field(default=0, ge=0, lt=1 << 31)


class Backfill(Versioned):
    """One part. The parts' `data`, joined, is an `Answer` as JSON, in zlib and then Base64."""

    request: Name
    part: int = Field(ge=0)
    parts: int = Field(ge=1, le=2 * MAX_ANSWER_BYTES // _PART_CHARACTERS)
    data: str = Field(max_length=_PART_CHARACTERS)


class Answer(Message):
    """The device has no results in `ranges` but these. With none, it has nothing asked for."""

    ranges: tuple[tuple[Number, Number], ...] = Field(default=(), max_length=MAX_RANGES)
    results: tuple[Result, ...] = Field(default=(), max_length=MAX_RESULTS)
    survey: Survey | None = None


def store_of(series: str) -> str:
    return series.partition("-")[0]


def _results(store: Store, request: Resend) -> tuple[list[str], list[tuple[int, int]]]:
    payloads: list[str] = []
    covered: list[tuple[int, int]] = []
    size, room = 0, MAX_RESULTS
    for first, last in request.ranges:
        last = min(last, first + room - 1, store.last_numbers().get(request.series or "", 0))
        for number, payload in store.numbered(request.series or "", first, last):
            payloads.append(payload)
            size += len(payload)
            if size > _FULL_ANSWER_BYTES:
                return payloads, [*covered, (first, number)]
        if first <= last:
            covered.append((first, last))
            room -= last - first + 1
    return payloads, covered


def answer(store: Store, request: Resend) -> list[bytes]:
    if request.series and store_of(request.series) != store.id:  # It is for a namesake.
        return []
    payloads, covered = _results(store, request)
    known = request.survey in store.surveys()
    survey = store.survey_json(request.survey, request.page, 1).decode() if known else "null"
    text = f'{{"ranges":{json.dumps(covered)},"results":[{",".join(payloads)}],"survey":{survey}}}'
    data = base64.b64encode(zlib.compress(text.encode(), 4)).decode()
    parts = [data[at : at + _PART_CHARACTERS] for at in range(0, len(data), _PART_CHARACTERS)]
    return [
        Backfill(request=request.request, part=n, parts=len(parts), data=part).payload()
        for n, part in enumerate(parts)
    ]


def unpack(parts: list[str]) -> bytes:
    """An answer's JSON. Raises `ValueError` if it is damaged or past the limit."""
    stream = zlib.decompressobj()
    try:
        text = stream.decompress(base64.b64decode("".join(parts)), MAX_ANSWER_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from error
    if not stream.eof:
        raise ValueError(f"an answer is cut short, or past {MAX_ANSWER_BYTES >> 20} MiB")
    return text
