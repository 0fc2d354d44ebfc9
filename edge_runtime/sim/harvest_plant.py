"""A simulated harvester: a drive that lags, and a load that is felt only once it is inside."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edge_runtime.arrays import F64

STEP_S = 0.05
PROFILE_M = 0.05  # the spacing of a pass's true intake per metre
SETTLING_S = 10  # Scores leave out the start, while controllers find their level.
_LOAD_NOISE = 0.03
_BRAKE_M_S2, _ACCELERATE_M_S2 = 1.5, 0.8


@dataclass(frozen=True)
class Combine:
    target_kg_s: float = 14
    speeds_m_s: tuple[float, float] = (0.5, 2.5)
    start_m_s: float = 1.3
    dead_s: float = 0.2  # from a command to the drive's first answer
    lag_s: float = 0.6  # the drive's time constant
    transport_s: float = 1.5  # from the cutter bar to the load sensor


@dataclass(frozen=True)
class Trace:
    """One pass, at every step."""

    travelled_m: F64
    speed_m_s: F64
    flow_kg_s: F64
    target_kg_s: float

    @property
    def time_s(self) -> F64:
        return np.arange(len(self.flow_kg_s), dtype=np.float64) * STEP_S

    @property
    def _scored(self) -> slice:
        return slice(round(SETTLING_S / STEP_S), None)

    @property
    def rms_error_kg_s(self) -> float:
        return float(np.sqrt(np.mean((self.flow_kg_s[self._scored] - self.target_kg_s) ** 2)))

    @property
    def peak_kg_s(self) -> float:
        return float(self.flow_kg_s[self._scored].max())

    def ha_h(self, width_m: float) -> float:
        """Over the whole pass, so that all controllers are timed on the same ground."""
        return float(self.speed_m_s.mean() * width_m * 3600 / 1e4)


def _delay_line(seconds: float, value: float) -> deque[float]:
    steps = round(seconds / STEP_S) + 1
    return deque([value] * steps, maxlen=steps)


class Plant:
    def __init__(self, combine: Combine, intake_kg_m: F64, seed: int = 0) -> None:
        self.combine, self._intake_kg_m = combine, intake_kg_m
        self.time_s, self.travelled_m, self.speed_m_s = 0.0, 0.0, combine.start_m_s
        self.load_kg_s = float(intake_kg_m[0]) * self.speed_m_s  # what the machine feels
        self._commands = _delay_line(combine.dead_s, self.speed_m_s)
        self._flows = _delay_line(combine.transport_s, self.load_kg_s)
        self._speeds = _delay_line(combine.transport_s, self.speed_m_s)
        self._noise = np.random.default_rng(seed).normal(1, _LOAD_NOISE, 4096).tolist()
        self._rows: list[tuple[float, float, float]] = []

    @property
    def speed_then_m_s(self) -> float:
        """The speed at which the crop that is now felt was cut."""
        return self._speeds[0]

    @property
    def finished(self) -> bool:
        return self.travelled_m >= (len(self._intake_kg_m) - 1) * PROFILE_M

    def step(self, command_m_s: float) -> None:
        combine = self.combine
        self._commands.append(min(max(command_m_s, combine.speeds_m_s[0]), combine.speeds_m_s[1]))
        change = (self._commands[0] - self.speed_m_s) * -math.expm1(-STEP_S / combine.lag_s)
        self.speed_m_s += min(max(change, -_BRAKE_M_S2 * STEP_S), _ACCELERATE_M_S2 * STEP_S)
        flow_kg_s = float(self._intake_kg_m[int(self.travelled_m / PROFILE_M)]) * self.speed_m_s
        self.travelled_m += self.speed_m_s * STEP_S
        self.time_s += STEP_S
        self._flows.append(flow_kg_s)
        self._speeds.append(self.speed_m_s)
        self.load_kg_s = self._flows[0] * self._noise[len(self._rows) % len(self._noise)]
        self._rows.append((self.travelled_m, self.speed_m_s, flow_kg_s))

    def drive(self, controller: Callable[["Plant"], float]) -> Trace:
        """To the end of the pass, at the speeds that the controller asks for."""
        while not self.finished:
            self.step(controller(self))
        travelled_m, speed_m_s, flow_kg_s = np.array(self._rows).T
        return Trace(travelled_m, speed_m_s, flow_kg_s, self.combine.target_kg_s)
