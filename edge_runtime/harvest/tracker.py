"""From positions and attitudes to the cutter bar, and to the soil that the crop hides."""

import math
from collections import deque

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.errors import SampleError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.navigation import Navigator
from edge_runtime.field.settings import Mount, PoseSettings
from edge_runtime.harvest.motion import Bar
from edge_runtime.harvest.settings import Harvester

STALE_S = 0.35  # A position, scan or frame older than this says nothing of the present.
_SETTLE_S = 1.5  # long enough to average out the machine's rocking
_LEVEL, _TILTING = Mount(mount_deg=(0, 0, 0), level=True), Mount(mount_deg=(0, 0, 0))


class Soil:
    """The plane that the wheels stand on. A slanted beam never reaches the soil under a crop."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, F64, F64]] = deque()
        self._point, self.up = np.zeros(3), np.array([0.0, 0, 1])

    def follow(self, at_ns: int, contact: F64, up: F64) -> None:
        self._recent.append((at_ns, contact, up))
        while self._recent[0][0] < at_ns - _SETTLE_S * 1e9:
            self._recent.popleft()
        _, contacts, ups = zip(*self._recent, strict=True)
        self._point, self.up = np.mean(contacts, axis=0), np.mean(ups, axis=0)

    def altitude_m(self, xy: F64) -> F64:
        slopes = -self.up[:2] / max(self.up[2], 0.5)
        return np.asarray(self._point[2] + (xy - self._point[:2]) @ slopes)


class Tracker:
    def __init__(
        self,
        frame: LocalFrame,
        settings: Harvester,
        pose: PoseSettings,
        lidar: Mount | None = None,
        camera: Mount | None = None,
    ) -> None:
        self.frame, self.soil = frame, Soil()
        self.navigator = Navigator(frame, pose, lidar, camera, patience_s=0, coast_s=STALE_S)
        self._settings, sensor = settings, lidar or camera
        self._has_sensor = sensor is not None
        self._body = _LEVEL if sensor and sensor.level else _TILTING

    def bar(self, now_ns: int) -> Bar:
        """Raises `SampleError` if the pose is unknown or old."""
        if not self._has_sensor and (attitude := self.navigator.attitude):
            self._body = _LEVEL if attitude.heading_only else _TILTING
        try:
            poses = self.navigator.poses_at(now_ns, self._body)
        except SampleError as error:
            if error.status != "pose_gap":
                raise
            detail = f"no position or no heading has come for {STALE_S} s"
            raise SampleError("stale", detail) from error
        body = poses.sensor(self._body, np.zeros(1))[0]
        header, below_m = self._settings.header, self._settings.antenna_height_m or 0
        self.soil.follow(now_ns, body @ (0, 0, -below_m, 1), body[:, 2])
        middle = body @ (header.ahead_m, header.left_m, -below_m, 1)
        return Bar(now_ns, middle[:2], math.atan2(body[1, 0], body[0, 0]), poses.error_m)
