"""Readings in, advice out. There is no clock, socket or thread here."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from edge_runtime.config import Config
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.navigation import Sighting
from edge_runtime.harvest.advisor import Advisor
from edge_runtime.harvest.delays import Delays
from edge_runtime.harvest.drone_map import MappedCrop
from edge_runtime.harvest.machine import Machine
from edge_runtime.harvest.messages import Advice
from edge_runtime.harvest.motion import Motion
from edge_runtime.harvest.sensed import SensedCrop
from edge_runtime.harvest.tracker import Tracker
from edge_runtime.predictor import Predictor
from edge_runtime.readings import Attitude, Fix, Frame, Reading, Scan

_LATE_S, _EARLY_S = 0.5, 0.25
_FRAME_M = 10_000  # Further from its origin, a local map's north is off by a tenth of a degree.


class Lookout:
    """Give it each reading, let it `measure` while there is time, and ask for advice."""

    def __init__(
        self, config: Config, predictors: Sequence[Predictor], mapped: MappedCrop | None = None
    ) -> None:
        assert config.harvester
        self._config, self._settings, self._mapped = config, config.harvester, mapped
        self.machine = Machine(self._settings)
        self._predictors, self._delays = predictors, Delays()
        self._late: tuple[str, int] | None = None
        self._tracker: Tracker | None = None
        self._sensed: SensedCrop | None = None
        self._start(mapped.frame if mapped else None)

    def use(self, predictors: Sequence[Predictor]) -> None:
        """Go on with another model, or raise `InputError` and keep the old one."""
        if not self._mapped:
            crop = self._sense(predictors)
            self.machine.require_moisture(crop.basis)
            self._predictors, self._sensed, self._advisor.crop = predictors, crop, crop

    def _sense(self, predictors: Sequence[Predictor]) -> SensedCrop:
        config = self._config
        if len(predictors) != 1 or (config.lidar and config.camera):
            raise InputError("A harvester takes one bundle, and one of `lidar` and `camera`.")
        if self._settings.antenna_height_m is None:
            raise InputError(
                "Give harvester.antenna_height_m, the position antenna's height above the soil. "
                "The crop's height is measured from it."
            )
        return SensedCrop(predictors[0], self._settings, config.lidar, config.camera)

    def _start(self, frame: LocalFrame | None) -> None:
        """On a new local map, where nothing is known yet."""
        crop = self._mapped or self._sense(self._predictors)
        self._sensed = crop if isinstance(crop, SensedCrop) else None
        self._advisor = Advisor(self._settings, crop, self.machine)
        if frame:
            mounts = () if self._mapped else (self._config.lidar, self._config.camera)
            self._tracker = Tracker(frame, self._settings, self._config.pose, *mounts)

    def _is_on_map(self, fix: Fix) -> bool:
        if self._mapped or self._config.pose.position not in (None, fix.source):
            return True
        tracker = self._tracker
        return bool(tracker and math.hypot(*tracker.frame.metres(fix.lon, fix.lat)) < _FRAME_M)

    def take(self, reading: Reading) -> bool:
        """Whether it was a scan or a frame of the crop, which calls for new advice."""
        if isinstance(reading, Scan | Frame | Fix | Attitude):
            late_s = self._delays.late_s(reading)
            if not -_EARLY_S <= late_s <= _LATE_S:  # If taken, it would pass for a clock's offset.
                how = f"{abs(late_s):.1f} s {'late' if late_s > 0 else 'early'}"
                self._late = f"{reading.source} is {how}", reading.received_ns
                return False
        if isinstance(reading, Fix) and not self._is_on_map(reading):
            self._start(LocalFrame(reading.lon, reading.lat))
        if not self._tracker:
            return False
        for sighting in self._tracker.navigator.take(reading):
            with suppress(SampleError):  # The pose is missing, as the advice will say.
                bar = self._tracker.bar(sighting.reading.received_ns)
                if self._sensed and bar.error_m <= self._settings.max_fix_error_m:
                    self._sensed.see(self._unless_late(sighting), bar, self._tracker.soil)
                    motion = self._advisor.motion or Motion(bar, 0)
                    self._sensed.plan(replace(motion, bar=bar), self._advisor.cut)
        sensor = self._config.lidar if isinstance(reading, Scan) else self._config.camera
        return bool(self._sensed and sensor and isinstance(reading, Scan | Frame))

    def _unless_late(self, sighting: Sighting) -> Sighting:
        """Where a sensor shares the position's clock, its stamps show a delay on the way."""
        assert self._tracker
        reading, fix = sighting.reading, self._tracker.navigator.fix
        late_s = (
            (fix.stamp_ns - reading.stamp_ns) / 1e9 if fix and fix.clock == reading.clock else 0
        )
        if late_s < _LATE_S or isinstance(sighting.poses, SampleError):
            return sighting
        return replace(
            sighting, poses=SampleError("stale", f"{reading.source} is {late_s:.1f} s late")
        )

    def measure(self, now_ns: int) -> bool:
        """Run the model on one tile. False if none is waiting."""
        sensed, tracker = self._sensed, self._tracker
        return bool(sensed and tracker and sensed.measure_one(now_ns, tracker.soil))

    def advise(self, now_ns: int) -> Advice:
        try:
            if not self._tracker:
                raise SampleError("no_pose", "no position has come; check that source")
            advice = self._advisor.advise(self._tracker.bar(now_ns))
        except SampleError as error:
            advice = self._advisor.withdraw(error)
        if advice.status == "stale" and self._late and now_ns - self._late[1] < 1e9:
            return advice.model_copy(update={"detail": self._late[0]})
        if advice.status == "ok" and self._sensed:
            self._sensed.refusal = None
        if advice.status == "low_coverage" and self._sensed and self._sensed.refusal:
            detail = f"{advice.detail}; the model last said {self._sensed.refusal}"
            return advice.model_copy(update={"detail": detail})
        return advice
