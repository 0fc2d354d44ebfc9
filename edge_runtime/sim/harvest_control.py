"""The simulated harvester's controllers. Their gains were tuned on the fields of seeds 1 to 6."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from edge_runtime.harvest.messages import Advice
from edge_runtime.sim.harvest_plant import STEP_S, Plant


def _toward(value: float, goal: float, time_constant_s: float) -> float:
    return value + (goal - value) * -math.expm1(-STEP_S / time_constant_s)


def _limited(trim: float) -> float:
    return min(max(trim, -0.3), 0.3)


@dataclass
class Pid:
    """Feedback on the load's error. In logarithms, the loop's gain is the same in any crop."""

    proportional: float = 0.68
    integral_per_s: float = 0.61
    derivative_s: float = 0.56
    filter_s: float = 0.17
    aim: float = 0.965  # as a share of the target
    _error: float = 0
    _sum: float = 0

    def __call__(self, plant: Plant) -> float:
        combine, before = plant.combine, self._error
        error = math.log(self.aim * combine.target_kg_s / max(plant.load_kg_s, 0.1))
        self._error = _toward(before, error, self.filter_s)
        low, high = (math.log(speed / combine.start_m_s) for speed in combine.speeds_m_s)
        self._sum = min(max(self._sum + self.integral_per_s * error * STEP_S, low), high)
        slope = (self._error - before) / STEP_S
        push = self._sum + self.proportional * self._error + self.derivative_s * slope
        return combine.start_m_s * math.exp(push)


@dataclass
class Observer:
    """Feedback that knows its own delay exactly, as a Smith predictor does.

    The load over the speed at which it was cut is the crop's mass per metre. That is carried on
    by its trend, drawn toward its long-run mean, and turned into a speed that overdrives the lag.
    """

    filter_s: float = 0.05
    trend_s: float = 2
    trend_gain: float = 0.34
    mean_s: float = 76
    trust: float = 0.81  # in the latest crop, against the mean
    overdrive: float = 2
    aim: float = 0.965
    _levels: tuple[float, float, float] | None = None

    def __call__(self, plant: Plant) -> float:
        felt = math.log(max(plant.load_kg_s, 0.1) / plant.speed_then_m_s)
        latest, recent, mean = self._levels or (felt, felt, felt)
        self._levels = latest, recent, mean = (
            _toward(latest, felt, self.filter_s),
            _toward(recent, felt, self.trend_s),
            _toward(mean, felt, min(self.mean_s, plant.time_s + STEP_S)),
        )
        coming = mean + self.trust * (latest - mean) + self.trend_gain * (latest - recent)
        speed_m_s = self.aim * plant.combine.target_kg_s / math.exp(coming)
        return speed_m_s + self.overdrive * (speed_m_s - plant.speed_m_s)


@dataclass
class Follower:
    """Drives at the advised speed, as a machine's controller might.

    The felt load trims it, in two ways: against the flow that was announced for that crop, which
    takes out the model's local error, and slowly against the target. Without advice, the feedback
    controller takes over.
    """

    adviser: Callable[[Plant], Advice | None]
    trust: float = 0.55  # that the model's latest error holds for the crop ahead too
    filter_s: float = 0.3
    integral_per_s: float = 0.015
    overdrive: float = 0.8
    fallback: Observer = field(default_factory=Observer)
    _announced_kg_m: deque[float | None] = field(default_factory=deque)
    _error: float = 0
    _sum: float = 0

    def __call__(self, plant: Plant) -> float:
        advice, own_m_s, combine = self.adviser(plant), self.fallback(plant), plant.combine
        self._announced_kg_m.append(
            advice.strips_kg_m[0] if advice and advice.strips_kg_m else None
        )
        arrived = len(self._announced_kg_m) > round(combine.transport_s / STEP_S)
        if arrived and (kg_m := self._announced_kg_m.popleft()):
            error = math.log(kg_m * plant.speed_then_m_s / max(plant.load_kg_s, 0.1))
            self._error = _toward(self._error, _limited(error), self.filter_s)
        if advice is None or advice.advised_speed_m_s is None:
            return own_m_s
        if advice.status != "ok" or advice.limited_by == "view":
            return advice.advised_speed_m_s
        if advice.limited_by in ("flow", "acceleration"):
            short = 1 - plant.load_kg_s / combine.target_kg_s
            self._sum = _limited(self._sum + self.integral_per_s * short * STEP_S)
        speed_m_s = advice.advised_speed_m_s * math.exp(self.trust * self._error + self._sum)
        return speed_m_s + self.overdrive * (speed_m_s - plant.speed_m_s)
