"""How each source is doing, for `status` and `doctor`."""

import threading
from collections import deque

from edge_runtime.messages import SourceHealth
from edge_runtime.sources.decoding import Tally
from edge_runtime.sources.inlet import Inlet
from edge_runtime.sources.packets import S

STALL_NS = 3 * S
_WINDOW_NS = 5 * S
_PROBLEM_NS = 10 * S  # how long a bad packet is spoken of


class Gauge:
    """Rates go by arrival times, so a replay shows those of the flight."""

    def __init__(self, tally: Tally) -> None:
        self._tally, self._lock = tally, threading.Lock()
        self._marks: deque[tuple[int, dict[str, int]]] = deque()

    def _rates(self, now_ns: int) -> dict[str, float]:
        counts, marks = dict(self._tally.counts), self._marks
        if self._tally.first_ns is None:
            return {}
        with self._lock:
            if not marks:
                marks.append((self._tally.first_ns, {}))
            if now_ns - marks[-1][0] >= S:
                marks.append((now_ns, counts))
            while len(marks) > 1 and now_ns - marks[1][0] >= _WINDOW_NS:
                marks.popleft()
            then_ns, before = marks[0]
        span_s = max((now_ns - then_ns) / S, 0.5)
        return {kind: round((n - before.get(kind, 0)) / span_s, 1) for kind, n in counts.items()}

    def of_file(self, ended: bool) -> SourceHealth:
        tally = self._tally
        return SourceHealth(
            state="ended" if ended else "streaming",
            detail=tally.problem,
            per_s=self._rates(tally.last_ns or 0),
            undecodable=tally.undecodable,
        )

    def of_live(self, inlet: Inlet, now_ns: int, sparse: bool) -> SourceHealth:
        """A `sparse` source is well however long it is silent."""
        tally = self._tally
        problem = inlet.problem or (
            tally.problem if now_ns - tally.problem_ns < _PROBLEM_NS else None
        )
        silent_ns = 0 if sparse else now_ns - (tally.last_ns or 0)
        well = silent_ns < STALL_NS and not inlet.problem
        if not (well or problem):
            problem = f"nothing for {silent_ns // S} s" if tally.last_ns else "nothing has come yet"
        return SourceHealth(
            state="streaming" if well else "stalled" if tally.last_ns else "connecting",
            detail=problem,
            per_s=self._rates(now_ns),
            dropped=inlet.dropped,
            undecodable=tally.undecodable,
            reconnects=inlet.reconnects,
        )
