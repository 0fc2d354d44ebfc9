"""A simulated drone: its true path, and what its autopilot believes."""

from dataclasses import dataclass

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.sim.field import soil_m

_STEP_S = 0.02
_CORNER_S = 1.5  # over which it rounds a waypoint


def turns(roll: F64, pitch: F64, yaw: F64) -> F64:
    """(n, 4) quaternions, w first, from radians."""
    (cr, cp, cy), (sr, sp, sy) = (f(np.array([roll, pitch, yaw]) / 2) for f in (np.cos, np.sin))
    return np.column_stack(
        [
            cr * cp * cy + sr * sp * sy,
            sr * cp * cy - cr * sp * sy,
            cr * sp * cy + sr * cp * sy,
            cr * cp * sy - sr * sp * cy,
        ]
    )


def _wander(times_s: F64, periods_s: tuple[float, float], rng: np.random.Generator) -> F64:
    """Smooth noise with a standard deviation of 1."""
    rates = 2 * np.pi / np.exp(rng.uniform(np.log(periods_s[0]), np.log(periods_s[1]), 8))
    return np.asarray(np.sin(np.outer(times_s, rates) + rng.uniform(0, 7, 8)).sum(axis=1) / 2)


def _smoothed(values: F64) -> F64:
    window = np.hanning(round(2 * _CORNER_S / _STEP_S) | 1)
    padded = np.pad(values, len(window) // 2, "reflect", reflect_type="odd")
    return np.convolve(padded, window / window.sum(), "valid")


@dataclass(frozen=True)
class Path:
    times_s: F64
    states: F64  # rows of x, y, altitude, roll, pitch and yaw, on the field's own axes

    @classmethod
    def through(
        cls, waypoints: F64, height_m: float, speeds_m_s: F64, rng: np.random.Generator
    ) -> "Path":
        """Nose first, nodding and swaying in a light wind. Each leg has its speed."""
        reached_s = np.r_[0, np.cumsum(np.hypot(*np.diff(waypoints, axis=0).T) / speeds_m_s)]
        times_s = np.arange(0, reached_s[-1], _STEP_S)
        x, y = (_smoothed(np.interp(times_s, reached_s, axis)) for axis in waypoints.T)
        yaw = np.unwrap(np.arctan2(np.gradient(y), np.gradient(x)))
        z = _smoothed(soil_m(x, y)) + height_m
        sway = np.column_stack([_wander(times_s, (2, 12), rng) for _ in range(6)])
        steady = np.column_stack([x, y, z, 0 * x, 0 * x + np.radians(3), yaw])
        return cls(times_s, steady + sway * (0.08, 0.08, 0.1, *np.radians([1.5, 1.0, 1.5])))

    def believed(self, error_m: float, error_deg: float, rng: np.random.Generator) -> "Path":
        """With drifting errors. That in heading is three times that in roll and pitch."""
        drift = np.column_stack([_wander(self.times_s, (8, 120), rng) for _ in range(6)])
        scale = np.array(
            [*(error_m * np.array([0.7, 0.7, 1.5])), *np.radians(error_deg) * np.array([1, 1, 3])]
        )
        jitter = rng.normal(0, (0.005, 0.005, 0.005, *np.radians([0.03] * 3)), drift.shape)
        return Path(self.times_s, self.states + drift * scale + jitter)

    def at(self, times_s: F64) -> F64:
        return np.column_stack([np.interp(times_s, self.times_s, part) for part in self.states.T])
