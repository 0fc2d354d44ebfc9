"""Where the cutter bar is, how it moves, and the ground that it is about to sweep."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.errors import SampleError

_WINDOW_S = 0.6  # Speed and turn are fitted over this long.
_LEAST_WINDOW_S = 0.25
_FASTEST_TURN_RAD_S = 1.5
_JUMP_M = 0.25
STANDSTILL_M_S = 0.1


@dataclass(frozen=True)
class Bar:
    """The middle of the cutter bar, in a local frame in metres."""

    at_ns: int
    xy: F64
    heading: float  # radians, anticlockwise from x
    error_m: float

    @property
    def axes(self) -> F64:
        """Forward and left, as rows."""
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return np.array([[cos, sin], [-sin, cos]])

    def relative(self, xy: F64) -> F64:
        """How far ahead and to the left these places are."""
        return np.asarray((xy - self.xy) @ self.axes.T)


@dataclass(frozen=True)
class Motion:
    bar: Bar
    speed_m_s: float  # forward
    sideways_m_s: float = 0  # to the left: the bar is ahead of the axle, and swings out in a turn
    turn_rad_s: float = 0

    @property
    def _per_metre(self) -> tuple[float, float]:
        """The turn and the drift for each metre driven. At a crawl they are only noise."""
        if self.speed_m_s < 2 * STANDSTILL_M_S:
            return 0, 0
        return self.turn_rad_s / self.speed_m_s, self.sideways_m_s / self.speed_m_s

    def path(self, ahead_m: F64, left_m: F64) -> F64:
        """(ahead, left, 2): where each part of the bar will be, if the steering stays as it is."""
        curvature, drift = self._per_metre
        turned = curvature * ahead_m
        chord = ahead_m * np.sinc(turned / (2 * np.pi)) * np.exp(0.5j * turned) * (1 + 1j * drift)
        local = chord[:, None] + 1j * left_m * np.exp(1j * turned)[:, None]
        return np.asarray(self.bar.xy + np.stack([local.real, local.imag], -1) @ self.bar.axes)

    def sweep(self, left_m: F64) -> F64:
        """How fast each part of the bar meets ground, against its middle."""
        return np.maximum(1 - self._per_metre[0] * left_m, 0)


class Odometer:
    def __init__(self) -> None:
        self._last: Bar | None = None
        # Seconds, and the running sums of forward travel, sideways travel and turn.
        self._trail: deque[tuple[float, float, float, float]] = deque()

    def follow(self, bar: Bar) -> Motion:
        """Raises `SampleError` until the bar has moved plausibly for a little while."""
        last, self._last = self._last, bar
        trail, now_s = self._trail, bar.at_ns / 1e9
        while trail and trail[0][0] < now_s - _WINDOW_S:
            trail.popleft()
        if last and trail:
            turn = math.remainder(bar.heading - last.heading, math.tau)
            forward, left = (last.relative(bar.xy) - bar.relative(last.xy)) / 2
            _, *sums = trail[-1]
            trail.append((now_s, sums[0] + forward, sums[1] + left, sums[2] + turn))
        else:
            trail.append((now_s, 0, 0, 0))
        if now_s - trail[0][0] < _LEAST_WINDOW_S:
            raise SampleError("no_speed", "too few positions have come to tell the speed")
        rows = np.array(trail)
        rows -= rows.mean(axis=0)
        rates = rows[:, 0] @ rows[:, 1:] / (rows[:, 0] @ rows[:, 0])
        jump_m = np.abs(rows[:, 1:3] - rows[:, :1] * rates[:2]).max()
        if jump_m > _JUMP_M / 2 + bar.error_m or abs(rates[2]) > _FASTEST_TURN_RAD_S:
            raise SampleError("bad_speed", "the position or the heading has jumped")
        return Motion(bar, *map(float, rates))
