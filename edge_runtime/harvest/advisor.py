"""From the crop ahead to a speed. There is no clock, socket or thread here."""

import math
from typing import Any, Protocol

import numpy as np

from edge_runtime.arrays import F64, Mask
from edge_runtime.errors import SampleError
from edge_runtime.harvest.cut import CELL_M, CutGround
from edge_runtime.harvest.flow import intake_kg_m
from edge_runtime.harvest.machine import Machine
from edge_runtime.harvest.messages import Advice
from edge_runtime.harvest.motion import STANDSTILL_M_S, Bar, Motion, Odometer
from edge_runtime.harvest.settings import Harvester
from edge_runtime.labels import Basis

STRIP_M = 0.5
HEAVY = math.inf  # in place of a mass: more than the model has seen
_HEAVY_SHARE = 0.25  # of a strip
_ODD_TILE = 1.25  # Below that share, such a tile counts as this many times the most that is known.
_MOST_DRIFT = 1.0  # sideways, as a share of the forward speed
_LONGEST_STEP_S = 0.5


class Crop(Protocol):
    """Biomass by position."""

    @property
    def basis(self) -> Basis: ...

    @property
    def most_kg_m2(self) -> float:
        """No value but `HEAVY` is above this."""

    @property
    def flags(self) -> tuple[str, ...]: ...

    def require_current(self, now_ns: int) -> None:
        """Raise `SampleError` if what feeds it is stale or blind."""

    def kg_m2_at(self, xy: F64) -> F64:
        """For (n, 2) places. NaN where it is unknown, and `HEAVY` past the model's range."""


def _shown(number: float) -> float | None:
    return round(float(number), 3) if math.isfinite(number) else None


def _without_odd_tiles(kg_m2: F64, standing: F64, most_kg_m2: float) -> tuple[F64, bool]:
    """Also whether any strip is heavy. One tile past the model's range is more often noise."""
    past = kg_m2 == HEAVY
    if not past.any():
        return kg_m2, False
    heavy = (standing * past).sum(axis=1) > _HEAVY_SHARE * standing.sum(axis=1)
    stand_in = np.where(heavy[:, None], HEAVY, _ODD_TILE * most_kg_m2)
    return np.where(past, stand_in, kg_m2), bool(heavy.any())


class Advisor:
    def __init__(self, settings: Harvester, crop: Crop, machine: Machine) -> None:
        machine.require_moisture(crop.basis)
        self.crop, self.machine = crop, machine
        self.cut = CutGround(settings.header.width_m)
        self.motion: Motion | None = None  # the latest that was plausible
        self._settings, self._odometer = settings, Odometer()
        self._cutting: Bar | None = None
        self._advised: tuple[float, int] | None = None
        width_m = settings.header.width_m
        parts = math.ceil(width_m / CELL_M)
        self._left_m = ((np.arange(parts) + 0.5) / parts - 0.5) * width_m
        strips = math.ceil(settings.reach_m(settings.max_speed_m_s) / STRIP_M)
        self._near_m = np.arange(max(strips, 2)) * STRIP_M  # each strip's near edge

    def advise(self, bar: Bar) -> Advice:
        """Call this many times a second: it also follows the machine, and notes what it cuts."""
        try:
            motion = self._follow(bar)
            self.crop.require_current(bar.at_ns)
            moisture = self.machine.moisture(bar.at_ns) if self.crop.basis == "dry" else None
            return self._from_strips(motion, moisture)
        except SampleError as error:
            return self.withdraw(error)

    def withdraw(self, error: SampleError, **known: Any) -> Advice:
        self._advised = None
        known |= {"target_kg_s": self._settings.target_kg_s, "flags": self.crop.flags}
        return Advice(status=error.status, detail=str(error), **known)

    def _follow(self, bar: Bar) -> Motion:
        before, self._cutting, self.motion = self._cutting, None, None
        if not bar.error_m <= self._settings.max_fix_error_m:
            detail = f"the position is good to {bar.error_m:.2g} m, which is over max_fix_error_m"
            raise SampleError("poor_fix", detail)
        self.motion = motion = self._odometer.follow(bar)
        self.machine.require_header_down(bar.at_ns)
        speed_m_s = self.machine.speed_m_s(motion.speed_m_s, bar.at_ns)
        if abs(motion.sideways_m_s) > _MOST_DRIFT * speed_m_s + STANDSTILL_M_S:
            raise SampleError("bad_heading", "the machine is not moving the way that it points")
        if before and bar.at_ns - before.at_ns < _LONGEST_STEP_S * 1e9:
            self.cut.sweep(before, bar)
        self._cutting = bar
        return motion

    def _from_strips(self, motion: Motion, moisture: float | None) -> Advice:
        settings, speed_m_s = self._settings, motion.speed_m_s
        places = motion.path(self._near_m + STRIP_M / 2, self._left_m)
        # Each place's weight is its share of the bar's width, or nothing if it is cut.
        uncut = ~self.cut.at(places)
        standing = uncut * motion.sweep(self._left_m) / len(self._left_m)
        kg_m2 = self.crop.kg_m2_at(places.reshape(-1, 2)).reshape(standing.shape)
        kg_m2, heavy = _without_odd_tiles(
            np.where(standing > 0, kg_m2, 0), standing, self.crop.most_kg_m2
        )
        fill, seen = standing.sum(axis=1), (standing * ~np.isnan(kg_m2)).sum(axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            # A strip's gaps take the mean of the rest, if enough of it was measured.
            mean_kg_m2 = np.where(fill > 0, np.nansum(kg_m2 * standing, axis=1) / seen, 0)
        mean_kg_m2[seen < settings.min_coverage * fill] = np.nan
        whole_kg_m = intake_kg_m(1, settings.cut_fraction, moisture or 0, settings.header.width_m)
        kg_m = mean_kg_m2 * fill * whole_kg_m

        reach_m = max(settings.reach_m(speed_m_s), 2 * STRIP_M)
        within = self._near_m < reach_m
        coverage = seen[within].sum() / fill[within].sum() if fill[within].any() else 1
        known: dict[str, Any] = {
            "speed_m_s": _shown(speed_m_s),
            "moisture": moisture,
            "coverage": _shown(coverage),
            "header_fill": _shown(uncut[0].mean()),
            "reach_m": _shown(reach_m),
        }
        status, detail = "ok", None
        if heavy:
            status, detail = "heavy_crop", "the crop ahead is heavier than the model has seen"
            wanted_m_s, limit = settings.min_speed_m_s, "min_speed"
        elif np.isnan(kg_m[self._upon(speed_m_s)]).any():
            error = SampleError("low_coverage", "too little of the crop just ahead was measured")
            return self.withdraw(error, **known)
        else:
            wanted_m_s, limit = self._fastest(kg_m, speed_m_s)
        advised_m_s, known["limited_by"] = self._eased(
            wanted_m_s, limit, speed_m_s, motion.bar.at_ns
        )
        densest = HEAVY if status == "heavy_crop" else np.nanmax(kg_m[within])
        return Advice(
            status=status,
            detail=detail,
            advised_speed_m_s=_shown(advised_m_s),
            flow_now_kg_s=_shown(kg_m[0] * speed_m_s),
            flow_ahead_kg_s=_shown(densest * speed_m_s),
            target_kg_s=settings.target_kg_s,
            strip_m=STRIP_M,
            strips_kg_m=tuple(map(_shown, kg_m)),
            flags=self.crop.flags,
            **known,
        )

    def _upon(self, speed_m_s: float) -> Mask:
        """The strips that the bar meets before any advice can act."""
        return np.asarray(self._near_m <= speed_m_s * self._settings.delay_s)

    def _fastest(self, kg_m: F64, speed_m_s: float) -> tuple[float, str]:
        """The speed from which the machine can still slow to what each strip allows."""
        settings = self._settings
        with np.errstate(divide="ignore"):
            allowed = np.where(np.isnan(kg_m), settings.min_speed_m_s, settings.target_kg_s / kg_m)
        room_m = np.maximum(self._near_m - speed_m_s * settings.delay_s, 0)
        fastest = np.sqrt(allowed**2 + 2 * settings.brake_m_s2 * room_m)
        strip = fastest.argmin()
        if fastest[strip] > settings.max_speed_m_s:
            return settings.max_speed_m_s, "max_speed"
        if fastest[strip] < settings.min_speed_m_s:
            return settings.min_speed_m_s, "min_speed"
        return float(fastest[strip]), "view" if np.isnan(kg_m[strip]) else "flow"

    def _eased(
        self, wanted_m_s: float, limit: str, speed_m_s: float, now_ns: int
    ) -> tuple[float, str]:
        """Slow at once, and speed up gently. After a withdrawal, start from the present speed."""
        settings = self._settings
        last_m_s, then_ns = self._advised or (max(speed_m_s, settings.min_speed_m_s), now_ns)
        step_s = min((now_ns - then_ns) / 1e9, _LONGEST_STEP_S)
        ceiling_m_s = last_m_s + settings.accelerate_m_s2 * step_s
        if wanted_m_s > ceiling_m_s:
            wanted_m_s, limit = ceiling_m_s, "acceleration"
        self._advised = wanted_m_s, now_ns
        return wanted_m_s, limit
