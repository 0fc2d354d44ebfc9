"""Bringing sensors' clocks together."""

from collections import deque

from edge_runtime.errors import SampleError
from edge_runtime.readings import ARRIVAL, UTC, ClockPair, Frame, Scan, Stamped

_WINDOW_NS = 20 * 10**9  # A crystal drifts by about a millisecond in this time.
# How far scans may seem ahead of poses on their clock, or behind: delays can do that much. An error
# of one whole second is common, and moves the points by metres.
_SHARED_NS = (-9 * 10**8, 5 * 10**8)
_COARSE_NS = (-2 * 10**9, 2 * 10**9)


class _Offset:
    """Arrival less stamp, for the least delayed of the recent messages."""

    def __init__(self) -> None:
        self._rising: deque[tuple[int, int]] = deque()

    def add(self, received_ns: int, offset_ns: int) -> None:
        while self._rising and self._rising[-1][1] >= offset_ns:
            self._rising.pop()
        self._rising.append((received_ns, offset_ns))
        while self._rising[0][0] < received_ns - _WINDOW_NS:
            self._rising.popleft()

    @property
    def ns(self) -> int:
        return self._rising[0][1]


def _stream(reading: Stamped) -> tuple[str, str]:
    """One source's scans can be stamped wrongly while its poses are right."""
    if isinstance(reading, ClockPair) and reading.coarse:
        return "", "coarse"
    return reading.source, type(reading).__name__ if isinstance(reading, Scan | Frame) else "pose"


class Clocks:
    def __init__(self) -> None:
        self._offsets: dict[tuple[str, str], dict[str, _Offset]] = {}

    def observe(self, reading: Stamped, lasts_ns: int = 0) -> int:
        """Returns what to add to a stamp of this stream to get the device's time."""
        clocks = self._offsets.setdefault(_stream(reading), {})
        if reading.clock not in clocks:
            clocks[reading.clock] = _Offset()
            if len(clocks) > 1000:  # Each restart of a sensor brings a new name.
                del clocks[next(iter(clocks))]
        offset = clocks[reading.clock]
        offset.add(reading.received_ns, reading.received_ns - reading.stamp_ns - lasts_ns)
        return offset.ns

    def pose_offset_ns(self, source: str, clock: str) -> int:
        if clock not in self._offsets[source, "pose"]:
            raise SampleError("pose_gap", f"{source} keeps restarting, and gives no pose")
        return self._offsets[source, "pose"][clock].ns

    def _promptest_ns(self, clock: str) -> int:
        """One source of poses can be late without its clock being wrong."""
        streams = (clocks for (_, kind), clocks in self._offsets.items() if kind == "pose")
        return min(clocks[clock].ns for clocks in streams if clock in clocks)

    def on_pose_clock(self, reading: Stamped, offset_ns: int, source: str, clock: str) -> int:
        """The stamp on the clock of a source's poses. `offset_ns` is what `observe` gave."""
        pose_offset_ns = self.pose_offset_ns(source, clock)
        shared = reading.clock == clock != ARRIVAL
        coarse = self._offsets.get(("", "coarse"), {}).get(UTC) if reading.clock == UTC else None
        if shared or coarse:
            ahead_ns = (
                coarse.ns if coarse and not shared else self._promptest_ns(clock)
            ) - offset_ns
            least_ns, most_ns = _SHARED_NS if shared else _COARSE_NS
            if not least_ns <= ahead_ns <= most_ns:
                raise SampleError(
                    "clock_error",
                    f"the stamps of {reading.source} are {abs(ahead_ns) / 1e9:.1f} s "
                    f"{'ahead of' if ahead_ns > 0 else 'behind'} those of {source}; "
                    "set both to UTC (PTP time is 37 s ahead, and GPS time 18 s)",
                )
        return reading.stamp_ns + (0 if shared else offset_ns - pose_offset_ns)
