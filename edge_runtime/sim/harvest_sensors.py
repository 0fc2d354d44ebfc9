"""A simulated combine's RTK receiver, IMU and roof LiDAR."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.poses import rotation
from edge_runtime.readings import UTC, Attitude, Fix, Reading, Scan
from edge_runtime.sim.field import cast, soil_m
from edge_runtime.sim.harvest_field import START_M, Wheat
from edge_runtime.sim.harvest_plant import STEP_S
from edge_runtime.sources.conventions import from_angles

ANTENNA_M, BAR_AHEAD_M = 3.9, 3.5  # The antenna is on the cab, over the front axle.
LIDAR: dict[str, Any] = {"lever_arm_m": (0.8, 0, -0.2), "mount_deg": (0, 26, 0)}
SLANT_DEG = 25  # at which the model's training plots are scanned
RAYS = 10_000  # in a scan, ten times a second
_FIELD_OF_VIEW_DEG = (110, 24)
_WHEELBASE_M, _TRACK_M = 3.8, 3.2
_ROCKING_DEG, _ATTITUDE_NOISE_DEG = 0.3, 0.1
_FIX_NOISE_M, RANGE_NOISE_M = (0.01, 0.01, 0.02), 0.015
_FIELD_TURN_DEG = 27  # so that the rows follow no axis of the map


class Sensors:
    def __init__(self, wheat: Wheat, seed: int, rays: int = RAYS) -> None:
        self._wheat, self._rng, self._rays = wheat, np.random.default_rng([seed, 8]), rays
        self._frame, self._to_map = LocalFrame(146.42, -34.61), rotation((0, 0, _FIELD_TURN_DEG))
        self._half: tuple[int, F64] | None = None

    def _body(self, travelled_m: float, time_s: float) -> tuple[F64, tuple[float, float, float]]:
        """The antenna's place in the field, and roll, pitch and yaw in degrees."""
        x, y = START_M[0], START_M[1] + travelled_m - BAR_AHEAD_M
        wheels = np.array([[x - _TRACK_M / 2, x + _TRACK_M / 2, x], [y, y, y - _WHEELBASE_M]])
        left, right, rear = soil_m(wheels[0], wheels[1], self._wheat.field.relief)
        front = (left + right) / 2
        roll = math.degrees((left - right) / _TRACK_M) + _ROCKING_DEG * math.sin(6.1 * time_s)
        pitch = math.degrees((rear - front) / _WHEELBASE_M) + _ROCKING_DEG * math.sin(8.3 * time_s)
        return (x, y, front) + rotation((roll, pitch, 90))[:, 2] * ANTENNA_M, (roll, pitch, 90)

    def _returns(self, antenna: F64, angles: tuple[float, float, float]) -> F64:
        rng, count, turn = self._rng, self._rays // 2, rotation(angles)
        yaw, pitch = np.radians((rng.random((count, 2)) - 0.5) * _FIELD_OF_VIEW_DEG).T
        rays = np.column_stack([np.cos(yaw), np.sin(yaw), np.tan(pitch)]) * np.cos(pitch)[:, None]
        origins = np.tile(antenna + turn @ LIDAR["lever_arm_m"], (count, 1))
        directions = rays @ (turn @ rotation(LIDAR["mount_deg"])).T
        chances = rng.standard_exponential(count, np.float32)
        ranges = cast(self._wheat.field, origins, directions, chances)
        noisy = ranges + rng.normal(0, RANGE_NOISE_M, count)
        return np.asarray((rays * noisy[:, None])[ranges > 0])

    def read(self, travelled_m: float, time_s: float, now_ns: int) -> Iterator[Reading]:
        """Call at each of the plant's steps. A pose comes every time, and a scan every other."""
        antenna, angles = self._body(travelled_m, time_s)
        east, north, alt_m = self._to_map @ antenna + self._rng.normal(0, _FIX_NOISE_M)
        lon, lat = self._frame.degrees(east, north)
        yield Fix("rtk", UTC, now_ns, now_ns, lon, lat, float(alt_m), 0.02)
        roll, pitch, yaw = self._rng.normal(angles, _ATTITUDE_NOISE_DEG)
        turn = from_angles(*np.radians([roll, -pitch, 90 - yaw - _FIELD_TURN_DEG]))
        yield Attitude("rtk", UTC, now_ns, now_ns, turn)
        xyz = self._returns(antenna, angles)
        if self._half is None:
            self._half = now_ns, xyz
            return
        (first_ns, first), self._half = self._half, None
        after_s = np.repeat(np.array([0, STEP_S], np.float32), [len(first), len(xyz)])
        yield Scan("lidar", UTC, first_ns, now_ns, np.vstack([first, xyz], dtype="f4"), after_s)
