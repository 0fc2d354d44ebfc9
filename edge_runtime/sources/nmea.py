"""A GNSS receiver's sentences, parsed by pynmeagps."""

import math
import re
from collections.abc import Iterator
from datetime import date, time
from functools import partial
from pathlib import Path
from typing import Any

from pynmeagps import NMEAReader

from edge_runtime.errors import InputError
from edge_runtime.readings import ARRIVAL, UTC, Attitude, Fix, Reading
from edge_runtime.sources import conventions as usual
from edge_runtime.sources.inlet import Inlet, Listener
from edge_runtime.sources.packets import DATA, Decoder, OwnClock, Raw, S, opened
from edge_runtime.sources.ports import chunks
from edge_runtime.sources.settings import NmeaSource

SENTENCE = re.compile(rb"\$[A-Z]{2}(GGA|RMC|ZDA|GST|HDT|THS),[ -#%-)+-~]{0,150}\*[0-9A-Fa-f]{2}")
_LONGEST = 200
_DAY_NS = 86400 * S
_LOG, _NEAR = "log", "near"  # a log's text, and a moment near its start
_FRESH_NS = 3 * S // 2
# By GGA's quality. Dead reckoning, an entered position and a simulation are no fixes.
_ERROR_M = {1: usual.SINGLE_M, 2: usual.DIFFERENTIAL_M, 3: usual.SINGLE_M, 4: usual.RTK_FIXED_M}
_ERROR_M |= {5: usual.RTK_FLOAT_M, 9: usual.DIFFERENTIAL_M}
_UNDER_WAY_KNOTS = 1.0  # Below this, the course is noise.


def _of_day_ns(moment: time) -> int:
    return (moment.hour * 3600 + moment.minute * 60 + moment.second) * S + moment.microsecond * 1000


def _midnight_ns(day: date) -> int:
    return (day - date(1970, 1, 1)).days * _DAY_NS


def _dated_ns(sentence: Any) -> int | None:
    """The moment, if the sentence gives it in full. Before a fix, a receiver guesses its date."""
    if sentence.msgID == "RMC" and sentence.status == "A" and sentence.date and sentence.time:
        return _midnight_ns(sentence.date) + _of_day_ns(sentence.time)
    if sentence.msgID == "ZDA" and sentence.time and sentence.day and sentence.year > 2000:
        day = date(sentence.year, sentence.month, sentence.day)
        return _midnight_ns(day) + _of_day_ns(sentence.time)
    return None


def _parsed(found: re.Match[bytes]) -> Any:
    """None if it is damaged."""
    try:
        return NMEAReader.parse(found[0] + b"\r\n")
    except Exception:  # pynmeagps has several kinds, with no common base.
        return None


class NmeaDecoder(Decoder):
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__(name, options)
        self._rest, self._undated = b"", OwnClock(name, S, _DAY_NS)
        self._near_ns: int | None = None
        self._epoch = (ARRIVAL, 0, 0)  # of the last fix: clock, stamp and arrival
        self._quality, self._heading_at = 0, ("", 0)
        self._error = (0, 0, 0.0)  # from GST: its time, the quality then, and metres
        self._has_heading = False

    def decode(self, channel: str, received_ns: int, data: bytes) -> Iterator[Reading]:
        if channel == _NEAR:
            self._near_ns = int(data)
            return
        text, end = self._rest + data, 0
        for found in SENTENCE.finditer(text):
            end = found.end()
            try:
                yield from self._readings(_parsed(found), None if channel == _LOG else received_ns)
            except (AttributeError, TypeError, ValueError):  # fields are missing or are no numbers
                self.undecodable += 1
        self._rest = text[end:][-_LONGEST:]

    def _readings(self, sentence: Any, received_ns: int | None) -> Iterator[Reading]:
        """A log has no times of arrival, so its stamps stand for them."""
        self._near_ns = _dated_ns(sentence) or self._near_ns
        kind, heading = sentence.msgID, ""
        if kind == "GGA":
            yield from self._fix(sentence, received_ns)
        elif kind == "GST" and sentence.stdLat and sentence.stdLong and sentence.time:
            error_m = max(sentence.stdLat, sentence.stdLong)
            self._error = _of_day_ns(sentence.time), self._quality, error_m
        elif kind == "HDT" or (kind == "THS" and sentence.mi == "A"):
            heading = sentence.headingT if kind == "HDT" else sentence.headt
            self._has_heading |= heading != ""
        elif kind == "RMC" and self.options["heading_from_course"] and not self._has_heading:
            moving = sentence.status == "A" and (sentence.spd or 0) >= _UNDER_WAY_KNOTS
            heading = sentence.cog if moving else ""
        if heading != "":
            yield from self._heading(float(heading), received_ns)

    def _fix(self, gga: Any, received_ns: int | None) -> Iterator[Fix]:
        self._quality = gga.quality
        if gga.quality not in _ERROR_M or not usual.on_earth(gga.lon, gga.lat, gga.alt):
            self.problem, self._epoch = "the receiver has no fix", (ARRIVAL, 0, 0)
            return
        of_day_ns = _of_day_ns(gga.time)
        if self._near_ns is None:
            stamp_ns, clock = self._undated.read(of_day_ns, received_ns or 0), self._undated.name
        else:
            self._near_ns += (of_day_ns - self._near_ns + _DAY_NS // 2) % _DAY_NS - _DAY_NS // 2
            stamp_ns, clock = self._near_ns, UTC
        self._epoch = clock, stamp_ns, received_ns or stamp_ns
        told_ns, quality, error_m = self._error
        if quality != gga.quality or (of_day_ns - told_ns) % _DAY_NS > _FRESH_NS:
            error_m = _ERROR_M[gga.quality] * max(gga.HDOP or 2.0, 1.0)
        error_m = usual.believed_m(error_m, _ERROR_M[gga.quality])
        yield Fix(self.name, *self._epoch, gga.lon, gga.lat, gga.alt, error_m)

    def _heading(self, degrees: float, received_ns: int | None) -> Iterator[Attitude]:
        """Its sentence has no time, so it is timed from the last fix."""
        clock, stamp_ns, fixed_ns = self._epoch
        now_ns = received_ns or fixed_ns
        at = (clock, stamp_ns + now_ns - fixed_ns)
        if now_ns - fixed_ns > _FRESH_NS:
            at = ARRIVAL, now_ns
        if now_ns and at != self._heading_at:
            self._heading_at = at
            turn = usual.from_angles(0, 0, math.radians(degrees))
            yield Attitude(self.name, *at, now_ns, turn, heading_only=True)


decoder = NmeaDecoder


def _listen(settings: NmeaSource, inlet: Inlet) -> None:
    for data, _ in chunks(settings, inlet):
        if data:
            inlet.put(DATA, data)


def listener(settings: NmeaSource) -> Listener:
    return partial(_listen, settings)


def _text(path: Path) -> Iterator[bytes]:
    with opened(path) as file:
        while text := file.read(1 << 16):
            yield text + file.readline(_LONGEST)


def _start_ns(path: Path, day: date | None) -> int:
    first: time | None = None
    for text in _text(path):
        for found in SENTENCE.finditer(text):
            if (found[1] == b"GGA" and first) or not (sentence := _parsed(found)):
                continue
            try:
                if dated_ns := _dated_ns(sentence):
                    return dated_ns
                first = first or (sentence.time if found[1] == b"GGA" else None) or None
            except (AttributeError, TypeError, ValueError):
                continue
    if first and not day:
        raise InputError(f"{path} has no RMC or ZDA to date it. Give the source a `day`.")
    return _midnight_ns(day) + _of_day_ns(first) if day and first else 0


def read(settings: NmeaSource) -> Iterator[Raw]:
    assert settings.file
    yield _NEAR, 0, str(_start_ns(settings.file, settings.day)).encode()
    for text in _text(settings.file):
        yield _LOG, 0, text
