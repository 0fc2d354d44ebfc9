"""Pairing each scan and frame with the poses around it, or with the reason why there are none."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.errors import SampleError
from edge_runtime.field.clocks import Clocks
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.placing import span_s
from edge_runtime.field.poses import Poses
from edge_runtime.field.settings import Mount, PoseSettings
from edge_runtime.readings import ARRIVAL, Attitude, Fix, Frame, Reading, Scan, Tick

_HISTORY = 8192  # poses: 20 s at 400 Hz
_MAX_WAITING = 256
_LONGEST_SCAN_S = 2.0
_FASTEST_M_S = 50.0
_RATE_OVER_S = 0.3


@dataclass(frozen=True)
class Sighting:
    reading: Scan | Frame
    poses: Poses | SampleError
    near: tuple[float, float] | None  # roughly where the vehicle was, even with no usable pose


class _Waiting(NamedTuple):
    reading: Scan | Frame
    mount: Mount
    offset_ns: int
    span_s: tuple[float, float]


class _Track:
    """One source's positions or attitudes, in the order of their stamps."""

    def __init__(self, what: str, source: str | None) -> None:
        self.what, self.source, self.clock = what, source, ""
        self._chosen, self.rival = source is not None, ""
        self.stamps_ns: list[int] = []
        self.rows: list[tuple[float, ...]] = []

    def add(self, reading: Fix | Attitude, row: tuple[float, ...]) -> bool:
        self.source = self.source or reading.source
        if reading.source != self.source:
            self.rival = "" if self._chosen else reading.source
            return False
        if not math.isfinite(sum(row)):
            return False
        if reading.clock != self.clock or self._went_back(reading.stamp_ns):
            self.clock, self.stamps_ns, self.rows = reading.clock, [], []
        at = bisect_left(self.stamps_ns, reading.stamp_ns)
        if self.stamps_ns[at : at + 1] != [reading.stamp_ns]:
            self.stamps_ns.insert(at, reading.stamp_ns)
            self.rows.insert(at, row)
        if len(self.rows) > 2 * _HISTORY:
            del self.stamps_ns[:_HISTORY], self.rows[:_HISTORY]
        return True

    def _went_back(self, stamp_ns: int) -> bool:
        return bool(self.rows) and stamp_ns < self.stamps_ns[-1] - 5 * 10**9

    def around(self, stamp_ns: int, first_s: float, last_s: float) -> F64:
        """Rows that begin with seconds after the stamp, from before `first_s` to past `last_s`."""
        start = max(bisect_right(self.stamps_ns, stamp_ns + round(first_s * 1e9)) - 1, 0)
        stop = bisect_left(self.stamps_ns, stamp_ns + round(last_s * 1e9)) + 1
        pairs = zip(self.stamps_ns[start:stop], self.rows[start:stop], strict=True)
        return np.array([((ns - stamp_ns) / 1e9, *row) for ns, row in pairs], float)

    def carried_on(self, stamp_ns: int, time_s: float) -> F64:
        """A row for a time past the last one. The rate is taken over a while, to calm its noise."""
        last_s = (self.stamps_ns[-1] - stamp_ns) / 1e9
        earlier, last = self.around(stamp_ns, last_s - _RATE_OVER_S, last_s)[[0, -1]]
        is_turn = self.what == "attitude"
        if is_turn and earlier[1:] @ last[1:] < 0:
            earlier[1:] *= -1
        row: F64 = last + (last - earlier) * (time_s - last_s) / max(last_s - earlier[0], 0.05)
        row[0] = time_s
        row[1:] = row[1:] / np.linalg.norm(row[1:]) if is_turn else (*row[1:4], last[4])
        return row


class Navigator:
    """A scan or frame waits up to `patience_s` for the poses after it."""

    def __init__(
        self,
        frame: LocalFrame,
        settings: PoseSettings,
        lidar: Mount | None,
        camera: Mount | None,
        patience_s: float = 3.0,
        margin_s: float = 0.0,
        coast_s: float = 0.0,
    ) -> None:
        """Scans or frames are ignored if they have no mount. `margin_s` widens each's poses.

        A caller that cannot wait lets the latest motion be carried on for up to `coast_s`.
        """
        self._coast_s = coast_s
        self._frame, self._settings, self._lidar, self._camera = frame, settings, lidar, camera
        self._patience_ns, self._margin_s = round(patience_s * 1e9), margin_s
        self._clocks = Clocks()
        self._positions = _Track("position", settings.position)
        self._turns = _Track("attitude", settings.attitude)
        self._waiting: deque[_Waiting] = deque()
        self.fix: Fix | None = None  # the latest
        self.attitude: Attitude | None = None

    def settled_ns(self, now_ns: int) -> int:
        """All that arrived before this time has been given out."""
        return self._waiting[0].reading.received_ns if self._waiting else now_ns

    def take(self, reading: Reading) -> list[Sighting]:
        if isinstance(reading, Scan | Frame):
            mount = self._lidar if isinstance(reading, Scan) else self._camera
            span = span_s(reading) if isinstance(reading, Scan) else (0.0, 0.0)
            if mount and math.isfinite(sum(span)):
                offset_ns = self._clocks.observe(reading, round(span[1] * 1e9))
                self._waiting.append(_Waiting(reading, mount, offset_ns, span))
        elif not isinstance(reading, Tick):
            self._clocks.observe(reading)
        if isinstance(reading, Fix):
            row = (*self._frame.metres(reading.lon, reading.lat), reading.alt_m, reading.error_m)
            self.fix = reading if self._positions.add(reading, row) else self.fix
        elif isinstance(reading, Attitude) and self._turns.add(reading, reading.turn):
            self.attitude = reading
        return list(self._release(reading.received_ns - self._patience_ns))

    def poses_at(self, now_ns: int, mount: Mount) -> Poses:
        """The poses around a time on the device's clock. Raises `SampleError`."""
        none = np.empty((0, 3), np.float32)
        moment = Scan("", ARRIVAL, now_ns, now_ns, none, none[:, 0])
        return self._poses(_Waiting(moment, mount, 0, (0, 0)))

    def flush(self) -> list[Sighting]:
        return list(self._release(math.inf))

    def _release(self, overdue_ns: float) -> Iterator[Sighting]:
        while self._waiting:
            waiting = self._waiting[0]
            overdue = waiting.reading.received_ns < overdue_ns or len(self._waiting) > _MAX_WAITING
            try:
                if not (overdue or self._has_poses(waiting)):
                    return
                poses: Poses | SampleError = self._poses(waiting)
            except SampleError as error:
                poses = error.with_traceback(None)
            self._waiting.popleft()
            yield Sighting(waiting.reading, poses, self._near(waiting.reading.received_ns))

    def _stamp_ns(self, waiting: _Waiting, track: _Track) -> int:
        assert track.source
        return self._clocks.on_pose_clock(
            waiting.reading, waiting.offset_ns, track.source, track.clock
        )

    def _has_poses(self, waiting: _Waiting) -> bool:
        last_ns = (waiting.span_s[1] - waiting.mount.lag_s + self._margin_s - self._coast_s) * 1e9
        return all(
            track.rows and track.stamps_ns[-1] - self._stamp_ns(waiting, track) >= last_ns
            for track in (self._positions, self._turns)
        )

    def _poses(self, waiting: _Waiting) -> Poses:
        if waiting.span_s[1] - waiting.span_s[0] > _LONGEST_SCAN_S:
            detail = f"the points of one scan span more than {_LONGEST_SCAN_S:g} s"
            raise SampleError("clock_error", f"{detail}; check the unit of their times")
        positions, turns = (self._rows(waiting, track) for track in (self._positions, self._turns))
        if self.attitude and self.attitude.heading_only and not waiting.mount.level:
            raise SampleError(
                "no_pose",
                f"{self.attitude.source} gives no roll and pitch; add a source that does, "
                "or set `level: true` for a sensor that stays level",
            )
        steps = np.diff(positions, axis=0)
        if (np.abs(steps[:, 1:4]).max(axis=1) > _FASTEST_M_S * steps[:, 0] + 0.5).any():
            raise SampleError("poor_fix", "the position jumped")
        return Poses(positions, turns)

    def _rows(self, waiting: _Waiting, track: _Track) -> F64:
        if track.rival:
            detail = f"both {track.source} and {track.rival} give the {track.what}"
            raise SampleError("no_pose", f"{detail}; name one in the config's pose.{track.what}")
        if not track.rows:
            raise SampleError("no_pose", f"no {track.what} has come; check that source")
        first_s = waiting.span_s[0] - waiting.mount.lag_s - self._margin_s
        last_s = waiting.span_s[1] - waiting.mount.lag_s + self._margin_s
        stamp_ns = self._stamp_ns(waiting, track)
        rows = track.around(stamp_ns, first_s, last_s)
        if 0 < last_s - rows[-1, 0] <= self._coast_s:
            rows = np.vstack([rows, track.carried_on(stamp_ns, last_s)])
        times_s, limit_s = rows[:, 0], self._settings.max_gap_s
        enclosed = times_s[0] <= first_s + 1e-6 and times_s[-1] >= last_s - 1e-6
        if not enclosed or np.diff(times_s).max(initial=0) > limit_s:
            detail = f"the {track.what} was missing for over {limit_s:g} s"
            raise SampleError("pose_gap", f"{detail}; check the link to {track.source}")
        return rows

    def _near(self, received_ns: int) -> tuple[float, float] | None:
        track = self._positions
        if not (track.rows and track.source):
            return None
        try:
            stamp_ns = received_ns - self._clocks.pose_offset_ns(track.source, track.clock)
        except SampleError:
            return None
        times_s, x, y = track.around(stamp_ns, 0, 0).T[:3]
        return float(np.interp(0, times_s, x)), float(np.interp(0, times_s, y))
