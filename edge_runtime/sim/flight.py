"""A simulated wheat trial, flown by a drone with a VLP-16 and a MAVLink autopilot."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from edge_runtime.arrays import F32, F64, Array
from edge_runtime.errors import InputError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.poses import mount_matrix, turn_matrix
from edge_runtime.field.settings import Lidar
from edge_runtime.formats.plots import LON_LAT, Plots
from edge_runtime.sim import wire_mavlink as mavlink
from edge_runtime.sim.crop import Stand, grow
from edge_runtime.sim.drone import Path, turns
from edge_runtime.sim.field import BLOCK_M, Field, cast, foliage
from edge_runtime.sim.wire import BEAMS, ORIGIN_Z_M, PACKET_NS, vlp16_beams, vlp16_packets

MAX_PLOTS = 20_000
PLOT_M, PITCH_M = (1.5, 6.0), (2.2, 7.0)
LIDAR = Lidar(lever_arm_m=(0.1, 0, -0.25), mount_deg=(0, 90, 0))
MISMOUNTED = LIDAR.model_copy(update={"boresight_deg": (1.2, -0.8, 2.0), "lag_s": 0.04})
START_NS = 1_798_880_400 * 10**9
_ORIGIN = (146.4231, -34.6152)
_TURN = math.radians(27)  # of the trial's axes from east and north
_LINES_M, _OVERRUN_M = 8.0, 7.0  # The lines are out of step with the plots, so some span two.
_HEIGHT_M, _SPEED_M_S = 10.0, 3.7
_BOOT_MS = 83_000
_RANGE_NOISE_M = 0.015
_PACKETS_AT_ONCE = 1000


@dataclass(frozen=True)
class Sweep:
    """Some of the LiDAR's packets, and the truth behind them on the field's own axes."""

    received_ns: Array
    packets: Array
    origins: F64
    directions: F64
    ranges_m: F32


@dataclass(frozen=True)
class SimulatedFlight:
    count: int  # of plots
    seed: int = 1
    error_m: float = 0.02  # of the position, as the receiver also reports it
    error_deg: float = 0.3  # of roll and pitch
    lidar: Lidar = LIDAR  # as it is really mounted
    crossing: bool = False  # Lines across the trial follow those along it, at half the speed.

    def __post_init__(self) -> None:
        if not 0 < self.count <= MAX_PLOTS:
            raise InputError(f"A simulated trial can have from 1 to {MAX_PLOTS:,} plots.")

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])

    @cached_property
    def cells(self) -> Array:
        """(count, 2): each plot's column and range."""
        ranges = max(round(math.sqrt(self.count * PITCH_M[0] / PITCH_M[1])), 1)
        return np.column_stack(np.divmod(np.arange(self.count), ranges))

    @cached_property
    def _grown(self) -> tuple[Field, list[float]]:
        leaves, truth = [], []
        for number in range(self.count):
            rng = self._rng(0, number)
            crop = grow(Stand.random(rng), BLOCK_M, rng)
            leaves.append(foliage(crop))
            truth.append(crop.dry_g_m2)
        crops = np.full(self.cells.max(axis=0) + 1, -1, np.int32)
        crops[tuple(self.cells.T)] = np.arange(self.count)
        return Field(crops, PITCH_M, PLOT_M, np.stack(leaves)), truth

    @property
    def truth_g_m2(self) -> dict[str, float]:
        return dict(zip(self.plots.ids, self._grown[1], strict=True))

    def degrees(self, xy: F64) -> F64:
        """From the field's own axes to longitude and latitude."""
        cos, sin = math.cos(_TURN), math.sin(_TURN)
        east, north = (xy @ [[cos, sin], [-sin, cos]]).T
        return np.column_stack(LocalFrame(*_ORIGIN).degrees(east, north))

    @cached_property
    def plots(self) -> Plots:
        corners = self.cells * PITCH_M
        boxes = shapely.box(*corners.T, *(corners + PLOT_M).T)
        ids = tuple(f"C{column + 1:02}-R{row + 1:02}" for column, row in self.cells)
        return Plots(ids, shapely.transform(boxes, self.degrees), LON_LAT)

    @cached_property
    def path(self) -> Path:
        size_m, waypoints = self.cells.max(axis=0) * PITCH_M + PLOT_M, []
        for axis in (0, 1) if self.crossing else (0,):
            lines = max(math.ceil(size_m[axis] / _LINES_M), 2 if self.crossing else 1)
            for line in range(lines):
                at = size_m[axis] / 2 + (line - (lines - 1) / 2) * min(_LINES_M, size_m[axis] / 2)
                ends = [(at, -_OVERRUN_M), (at, size_m[1 - axis] + _OVERRUN_M)]
                waypoints += [end[:: 1 - 2 * axis] for end in ends[:: 1 - 2 * (line % 2)]]
        across = np.diff(waypoints, axis=0)[:, 1] == 0
        speeds_m_s = _SPEED_M_S / (1 + (across & self.crossing))
        return Path.through(np.array(waypoints), _HEIGHT_M, speeds_m_s, self._rng(1))

    def sweeps(self) -> Iterator[Sweep]:
        mount, rng = mount_matrix(self.lidar), self._rng(2)
        total = int((self.path.times_s[-1] - 0.4) * 1e9 / PACKET_NS)
        for first in range(0, total, _PACKETS_AT_ONCE):
            numbers = np.arange(first, min(first + _PACKETS_AT_ONCE, total))
            beams = vlp16_beams(numbers)
            fired_ns = beams.packet_ns + 2 * 10**8
            states = self.path.at((fired_ns + PACKET_NS // 2) / 1e9)
            poses = np.array([turn_matrix(*turn) for turn in turns(*states[:, 3:].T)]) @ mount
            directions: Array = (beams.direction @ poses[:, :, :3].swapaxes(1, 2)).reshape(-1, 3)
            origins = (states[:, :3] + poses[:, :, 3])[:, None] + (
                poses[:, None, :, 2] * ORIGIN_Z_M[:, None]
            )
            origins = origins.reshape(-1, 3)
            chances = rng.standard_exponential(len(origins), np.float32)
            ranges_m = cast(self._grown[0], origins, directions, chances)
            ranges_m += (
                rng.standard_normal(len(origins), np.float32) * _RANGE_NOISE_M * (ranges_m > 0)
            )
            late_ns = PACKET_NS + round(self.lidar.lag_s * 1e9) + 2 * 10**5
            received_ns = START_NS + fired_ns + late_ns + rng.integers(0, 10**6, len(numbers))
            packets = vlp16_packets(numbers, ranges_m.reshape(-1, BEAMS), 3590 * 10**6)
            yield Sweep(received_ns, packets, origins, directions, ranges_m)

    def telemetry(self) -> list[mavlink.Timed]:
        """Heartbeats, the receiver's state at 5 Hz, position at 10 Hz and attitude at 50 Hz."""
        rng = self._rng(3)
        times_ms = np.rint(self.path.times_s * 1000).astype(np.int64)
        states = self.path.believed(self.error_m, self.error_deg, rng).states
        place = (times_ms + _BOOT_MS, *self.degrees(states[:, :2]).T, states[:, 2])
        receiver = [*(x[::10] for x in place), self.error_m, 6 if self.error_m < 0.1 else 3]
        attitudes = turns(states[:, 3], states[:, 4], states[:, 5] + _TURN)
        streams = [
            (50, mavlink.heartbeat(len(times_ms[::50]))),
            (10, mavlink.gps_raw_int(*receiver)),
            (5, mavlink.global_position_int(*(x[::5] for x in place))),
            (1, mavlink.attitude_quaternion(place[0], attitudes)),
        ]
        received_ns = START_NS + times_ms * 10**6 + rng.integers(3 * 10**6, 15 * 10**6, len(states))
        return [(received_ns[::every], messages) for every, messages in streams]
