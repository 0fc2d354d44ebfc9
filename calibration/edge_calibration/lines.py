"""The scans of a calibration flight, kept where lines in different directions overlap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edge_runtime.arrays import F64, Array
from edge_runtime.config import Config
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.navigation import Navigator, Sighting
from edge_runtime.field.placing import place
from edge_runtime.field.poses import Poses
from edge_runtime.field.settings import Lidar
from edge_runtime.flight import read_layout
from edge_runtime.readings import Scan
from edge_runtime.sources.intake import Intake

LAG_REACH_S = 0.3
MAX_SCANS, MAX_ACROSS_M = 6000, 300
_MOST_POINTS = 1_500_000
_WORST_FIX_M = 0.1
_CELL_M = 2.0
_STRETCH_NS = 4 * 10**9
_FEWEST_CROSSED_M2 = 40


@dataclass(frozen=True)
class Lines:
    scans: list[tuple[Scan, Poses]]

    def placed(self, lidar: Lidar) -> F64:
        """Every point, always in the same order."""
        whole = lidar.model_copy(update={"max_angle_deg": 180, "min_range_m": 0})
        return np.concatenate([place(scan, poses, whole) for scan, poses in self.scans])

    @property
    def stretches(self) -> Array:
        """For each point, the number of its few seconds of flight."""
        times_ns = np.array([scan.received_ns for scan, _ in self.scans])
        return self.each((times_ns - times_ns.min()) // _STRETCH_NS)

    def each(self, per_scan: Array) -> Array:
        return np.repeat(per_scan, [len(scan.xyz) for scan, _ in self.scans])

    def only(self, keep: Array) -> "Lines":
        parts = np.split(keep, np.cumsum([len(scan.xyz) for scan, _ in self.scans])[:-1])
        return Lines(
            [
                (replace(scan, xyz=scan.xyz[rows], after_s=scan.after_s[rows]), poses)
                for (scan, poses), rows in zip(self.scans, parts, strict=True)
                if rows.any()
            ]
        )


def _sightings(config: Config, frame: LocalFrame) -> Iterator[Sighting]:
    navigator = Navigator(frame, config.pose, config.lidar, None, margin_s=LAG_REACH_S)
    with Intake(config.sources, None, config.mqtt, config.device) as intake:
        for reading in intake:
            yield from navigator.take(reading)


def _downward(config: Config, lidar: Lidar) -> Lines:
    """Scans from over the plots, with their points that a survey would use."""
    layout, rng = read_layout(config), np.random.default_rng(0)
    scans, share, count = list[tuple[Scan, Poses]](), 1.0, 0
    fault = SampleError("no_pose", "no scan was taken over the plots")
    for sighting in _sightings(config, layout.frame):
        scan, poses = sighting.reading, sighting.poses
        if isinstance(poses, SampleError):
            fault = poses
        elif poses.error_m > _WORST_FIX_M:
            fault = SampleError("poor_fix", "it needs an RTK fix")
        elif isinstance(scan, Scan) and sighting.near and layout.near(sighting.near, 10):
            down = -poses.sensor(lidar, np.zeros(1))[0, 2, :3]
            ranges_m = np.linalg.norm(scan.xyz, axis=1)
            keep = scan.xyz @ down > ranges_m * math.cos(math.radians(lidar.max_angle_deg))
            keep &= (ranges_m >= lidar.min_range_m) & (rng.random(len(keep)) < share)
            scans += Lines([(scan, poses)]).only(keep).scans
            if (count := count + int(keep.sum())) > 4 * _MOST_POINTS:
                scans, share = Lines(scans).only(rng.random(count) < 0.5).scans, share / 2
                count = sum(len(scan.xyz) for scan, _ in scans)
        if len(scans) > MAX_SCANS:
            raise InputError(
                f"A calibration flight can have {MAX_SCANS:,} scans. Fly a short one, and give "
                "its recording alone, not a folder of several."
            )
    if not scans:
        raise InputError(f"The flight has no usable scan: {fault}.")
    return Lines(scans)


def read_lines(config: Config) -> tuple[Lines, Lidar]:
    lidar = config.lidar
    if not (lidar and config.streams and all(stream.path for stream in config.streams)):
        raise InputError("The config needs a `lidar` section, and recorded files as its sources.")
    lines = _downward(config, lidar)
    xy = lines.placed(lidar)[:, :2]
    travel = np.array([poses.positions[-1] - poses.positions[0] for _, poses in lines.scans])
    # Turns are left out, or a U-turn would pass for a crossing.
    yaws = [np.abs(poses.turns[0, 1:] @ poses.turns[-1, 1:]) for _, poses in lines.scans]
    straight = lines.each(np.array(yaws) > math.cos(math.radians(10 / 2)))
    cells = np.unique(np.floor(xy / _CELL_M) @ (1, 1j), return_inverse=True)[1]
    courses = lines.each(np.arctan2(travel[:, 2], travel[:, 1]))

    def spread(times: int) -> F64:
        """0 where all of a cell's points were taken on one course, or for 2, also its reverse."""
        sums = [np.bincount(cells, f(times * courses) * straight) for f in (np.cos, np.sin)]
        counts = np.bincount(cells, straight)
        return np.asarray((counts - np.hypot(*sums)) / counts.clip(1))

    if np.count_nonzero(spread(2) > 0.3) * _CELL_M**2 < _FEWEST_CROSSED_M2:
        raise InputError("No lines cross over the plots. Fly two or more along them and across.")
    keep = (spread(1) > 0.05)[cells] & straight
    if np.ptp(xy[keep], axis=0).max() > MAX_ACROSS_M:
        raise InputError(f"The lines overlap over more than {MAX_ACROSS_M} m. Fly a small area.")
    keep &= np.random.default_rng(0).random(len(keep)) < _MOST_POINTS / keep.sum()
    return lines.only(keep), lidar
