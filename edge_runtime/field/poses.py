"""Where the vehicle and its sensors were, between the moments that were reported."""

from dataclasses import dataclass

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.field.settings import Mount
from edge_runtime.preprocess.simd import inlined, kernel


def rotation(roll_pitch_yaw_deg: tuple[float, ...]) -> F64:
    """About the fixed x, y and z axes in turn, as in a ROS robot description."""
    angles = np.radians(roll_pitch_yaw_deg)
    (cr, cp, cy), (sr, sp, sy) = np.cos(angles), np.sin(angles)
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    )


def mount_matrix(mount: Mount) -> F64:
    """(3, 4): from the sensor to the body."""
    turn = rotation(mount.boresight_deg) @ rotation(mount.mount_deg)
    return np.column_stack([turn, mount.lever_arm_m])


@kernel
def turn_matrix(w: float, x: float, y: float, z: float) -> F64:
    turn = np.empty((3, 3))
    turn[0] = 1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)
    turn[1] = 2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)
    turn[2] = 2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)
    return turn


@inlined
def _between(samples: F64, time_s: float) -> tuple[int, int, float]:
    after = min(max(int(np.searchsorted(samples[:, 0], time_s)), 1), len(samples) - 1)
    before = max(after - 1, 0)
    span_s = samples[after, 0] - samples[before, 0]
    return before, after, (time_s - samples[before, 0]) / span_s if span_s else 0.0


@kernel
def _matrices(positions: F64, turns: F64, times_s: F64, mount: F64, level: bool) -> F64:
    matrices = np.zeros((len(times_s), 3, 4))
    for n in range(len(times_s)):
        a, b, share = _between(turns, times_s[n])
        cosine = 0.0
        for part in range(1, 5):
            cosine += turns[a, part] * turns[b, part]
        angle = max(np.arccos(min(abs(cosine), 1.0)), 1e-9)
        # A quaternion and its negative are one attitude, so take the short way round.
        first = np.sin((1 - share) * angle) / np.sin(angle)
        second = np.copysign(np.sin(share * angle) / np.sin(angle), cosine)
        w = first * turns[a, 1] + second * turns[b, 1]
        x = first * turns[a, 2] + second * turns[b, 2]
        y = first * turns[a, 3] + second * turns[b, 3]
        z = first * turns[a, 4] + second * turns[b, 4]
        if level:
            yaw = np.arctan2(2 * (x * y + w * z), 1 - 2 * (y * y + z * z))
            w, x, y, z = np.cos(yaw / 2), 0.0, 0.0, np.sin(yaw / 2)
        turn = turn_matrix(w, x, y, z)
        a, b, share = _between(positions, times_s[n])
        for row in range(3):
            for column in range(4):
                for inner in range(3):
                    matrices[n, row, column] += turn[row, inner] * mount[inner, column]
            matrices[n, row, 3] += (1 - share) * positions[a, row + 1]
            matrices[n, row, 3] += share * positions[b, row + 1]
    return matrices


@dataclass(frozen=True)
class Poses:
    """The reported poses around one scan or frame. Times are seconds after its stamp."""

    positions: F64  # rows of time, x, y, z and error_m
    turns: F64  # rows of time, w, x, y and z

    @property
    def error_m(self) -> float:
        return float(self.positions[:, 4].max())

    def sensor(self, mount: Mount, after_s: F64) -> F64:
        """(n, 3, 4): from the sensor to the local map, for what it stamped at these times."""
        times_s = after_s - mount.lag_s
        return _matrices(self.positions, self.turns, times_s, mount_matrix(mount), mount.level)
