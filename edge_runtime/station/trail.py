"""Where a vehicle has been, in bounded memory."""

import time
from array import array
from bisect import bisect_right

from edge_runtime.messages import Track

_POINTS = 20_000
_STILL_DEG = 2e-6  # about 0.2 m


class Trail:
    """One thread adds, and any may read."""

    def __init__(self) -> None:
        self.position: Track | None = None
        self._points = array("d")  # when, latitude, longitude

    def add(self, position: Track) -> None:
        self.position, points = position, self._points
        if points and abs(points[-2] - position.lat) + abs(points[-1] - position.lon) < _STILL_DEG:
            return
        if len(points) >= 3 * _POINTS:  # A long day keeps its whole shape, in less detail.
            points = array("d", (x for n, x in enumerate(points) if n % 6 < 3))
        points += array("d", (time.monotonic(), position.lat, position.lon))
        self._points = points

    def between(self, after: float, until: float) -> list[list[float]]:
        points = self._points[:]
        times = points[::3]
        chosen = range(bisect_right(times, after), bisect_right(times, until))
        return [[points[3 * n + 1], points[3 * n + 2]] for n in chosen]
