"""Readings that come later than their stream's usually do, as from a queue, or earlier."""

import math
from collections import deque

from edge_runtime.readings import Stamped

_DRIFT = 200e-6  # The least delay may rise this fast, which is more than any crystal drifts.
_MAX_STREAMS = 64


class Delays:
    def __init__(self) -> None:
        # The latest offsets of arrival from stamp, the least so far, and when that was last set.
        self._streams: dict[tuple[str, str, type], tuple[deque[int], float, int]] = {}

    def late_s(self, reading: Stamped) -> float:
        """Negative for a stamp from the future, until five in a row have made that the usual."""
        key, now_ns = (reading.source, reading.clock, type(reading)), reading.received_ns
        recent, least_ns, then_ns = self._streams.pop(key, (deque(maxlen=5), math.inf, now_ns))
        recent.append(now_ns - reading.stamp_ns)
        if len(recent) == recent.maxlen:  # One wrong stamp must not make all the rest look late.
            least_ns = min(least_ns + (now_ns - then_ns) * _DRIFT, max(recent))
        self._streams[key] = recent, least_ns, now_ns
        if len(self._streams) > _MAX_STREAMS:  # Each restart of a sensor brings a new clock.
            del self._streams[next(iter(self._streams))]
        return (recent[-1] - least_ns) / 1e9 if least_ns < math.inf else 0
