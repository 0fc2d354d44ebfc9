"""Biomass by position, as the model finds it in tiles ahead of the header."""

import math
from collections import deque
from typing import Any, Protocol

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.navigation import Sighting
from edge_runtime.field.poses import Poses
from edge_runtime.field.settings import Camera, Lidar
from edge_runtime.field.tiles import footprint_m
from edge_runtime.harvest.advisor import HEAVY
from edge_runtime.harvest.camera import CameraEye
from edge_runtime.harvest.cut import CutGround
from edge_runtime.harvest.flow import choose_label, is_far_above, kg_m2_in, require_basis
from edge_runtime.harvest.lattice import Lattice
from edge_runtime.harvest.lidar import LidarEye
from edge_runtime.harvest.motion import Bar, Motion
from edge_runtime.harvest.settings import Harvester
from edge_runtime.harvest.tracker import STALE_S, Soil
from edge_runtime.messages import Estimate
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.cloud import CloudPreprocess

# A tile is measured again as it comes closer, where the view and the soil's height are better.
_RETRY_NS, _REVISE_NS = 300_000_000, 700_000_000
_NEWER = 0.6
_FLATTENED = 0.75  # of the lowest usual height
_GAPS = ("low_coverage", "low_density", "low_resolution")  # These leave an earlier value standing.
_PROBES = np.array([(x, y) for x in (-0.35, 0, 0.35) for y in (-0.35, 0, 0.35)])
_KEPT_M = 50


class Eye(Protocol):
    def see(self, reading: Any, poses: Poses, bar: Bar, soil: Soil) -> None:
        """Take a scan or a frame. Raises `SampleError` if it shows nothing of the crop."""

    def sample(self, key: int, soil: Soil, predictor: Predictor) -> Any:
        """The tile as the model takes it. Raises `SampleError`."""


class SensedCrop:
    def __init__(
        self, predictor: Predictor, settings: Harvester, lidar: Lidar | None, camera: Camera | None
    ) -> None:
        self._predictor, self._settings = predictor, settings
        model = f"The model '{predictor.bundle.name}'"
        labels = {label.name: label for label in predictor.model.labels}
        self._label = label = labels[choose_label(list(labels), settings.label, model)]
        self._scale = kg_m2_in(label.unit, f"{model} gives {label.name}")
        self.basis = require_basis(label.basis, model, "Train it again with --basis.")
        correction = predictor.corrections.get(label.name)
        most = correction.apply(label.seen[1]) if correction else label.seen[1]
        self.most_kg_m2 = most * self._scale
        self.flags: tuple[str, ...] = ("simulated_model",) if predictor.model.simulated else ()
        self._lattice = lattice = Lattice(footprint_m(predictor.model))
        if lattice.size_m[0] > settings.view_m / 2:
            raise InputError(
                f"{model} takes {lattice.size_m[0]:.3g} m of ground at a time, which is over half "
                "of harvester.view_m. Train it on smaller samples, or look further."
            )
        self._eye: Eye
        is_cloud = isinstance(predictor.model.preprocess, CloudPreprocess)
        if is_cloud and lidar:
            self._eye, self._sensor = LidarEye(lidar, settings, lattice), "scan"
        elif camera and not is_cloud:
            self._eye, self._sensor = CameraEye(camera, lattice), "frame"
        else:
            section = "lidar" if is_cloud else "camera"
            raise InputError(f"{model} needs the config's `{section}`.")
        self._kg_m2: dict[int, float] = {}
        self._edges: dict[int, float] = {}  # partly cut tiles, with their neighbours' mean
        self._tried_ns: dict[int, int] = {}
        self._due: deque[int] = deque()
        self._seen_ns = self._came_ns = -math.inf
        self._problem: SampleError | None = None
        self.refusal: str | None = None  # why the model gave the latest such tile no value

    def see(self, sighting: Sighting, bar: Bar, soil: Soil) -> None:
        self._came_ns = sighting.reading.received_ns
        try:
            if isinstance(sighting.poses, SampleError):
                raise sighting.poses
            self._eye.see(sighting.reading, sighting.poses, bar, soil)
            self._seen_ns, self._problem = self._came_ns, None
        except SampleError as error:
            self._problem = error.with_traceback(None)

    def require_current(self, now_ns: int) -> None:
        if now_ns - self._seen_ns <= STALE_S * 1e9:
            return
        if self._problem and now_ns - self._came_ns <= STALE_S * 1e9:
            raise SampleError(self._problem.status, str(self._problem))
        raise SampleError("stale", f"no {self._sensor} has come for {STALE_S} s")

    def kg_m2_at(self, xy: F64) -> F64:
        keys = self._lattice.keys(xy).tolist()
        return np.array([self._kg_m2.get(key, self._edges.get(key, math.nan)) for key in keys])

    def plan(self, motion: Motion, cut: CutGround) -> None:
        """List the tiles on the way that are due: new ones first, and the nearest first."""
        lattice, now_ns = self._lattice, motion.bar.at_ns
        half_m = self._settings.header.width_m / 2 + 0.25
        ahead_m = np.arange(0, self._settings.view_m, 0.5)
        places = motion.path(ahead_m, np.linspace(-half_m, half_m, math.ceil(half_m * 4) + 1))
        keys = list(dict.fromkeys(lattice.keys(places).ravel().tolist()))
        probes = lattice.centres(keys)[:, None] + _PROBES * lattice.pitch_m
        new, again, self._edges = [], [], {}
        for key, partly_cut in zip(keys, map(any, cut.at(probes).tolist()), strict=True):
            known = math.isfinite(self._kg_m2.get(key, math.nan))
            waited_ns = now_ns - self._tried_ns.get(key, -math.inf)
            if partly_cut:
                # Measured with its stubble, it would lose its cut part twice.
                if near := [self._kg_m2[x] for x in lattice.around(key) if x in self._kg_m2]:
                    self._edges[key] = sum(near) / len(near)
            elif not known and waited_ns > _RETRY_NS:
                new.append(key)
            elif waited_ns > _REVISE_NS:
                again.append(key)
        self._due = deque(new + again)
        if len(self._tried_ns) > 20_000:
            self._forget_far_from(motion.bar.xy)

    def _forget_far_from(self, xy: F64) -> None:
        keys = np.array(list(self._tried_ns))
        far = np.abs(self._lattice.centres(keys) - xy).max(axis=1) > _KEPT_M
        for key in keys[far].tolist():
            del self._tried_ns[key]
            self._kg_m2.pop(key, None)

    def measure_one(self, now_ns: int, soil: Soil) -> bool:
        """False if no tile was due."""
        if not self._due or now_ns - self._seen_ns > STALE_S * 1e9:
            return False
        key = self._due.popleft()
        self._tried_ns[key] = now_ns
        try:
            estimate = self._predictor.estimate(self._eye.sample(key, soil, self._predictor))
            self._require_standing(estimate)
        except SampleError as error:
            estimate = self._predictor.refusal(error)
        if (kg_m2 := self._read(estimate)) is not None:
            before = self._kg_m2.get(key, HEAVY)
            # Each look has its own noise, and the nearer is the better.
            mean = _NEWER * kg_m2 + (1 - _NEWER) * before
            self._kg_m2[key] = mean if math.isfinite(mean) else kg_m2
        elif estimate.status not in _GAPS:
            self._kg_m2.pop(key, None)
        # Tiles at the edge of the view are always thin, and must not hide another cause.
        thin = estimate.status in _GAPS
        if kg_m2 is None and estimate.status != "low_coverage" and not (thin and self.refusal):
            self.refusal = f"{estimate.status}: {estimate.detail}"
        return True

    def _require_standing(self, estimate: Estimate) -> None:
        """It may be stubble, but a heavy crop that has lodged looks the same. So it is unknown."""
        height: Any = self._predictor.model.domain.get("height_m")
        if height and estimate.status == "ok":
            height_m = estimate.quality["height_m"]
            if height_m < _FLATTENED * height.usual[0]:
                detail = f"the crop is {height_m:.2f} m high, far lower than the model has seen"
                raise SampleError("out_of_range", detail)

    def _read(self, estimate: Estimate) -> float | None:
        label, found = self._label, estimate.values[self._label.name]
        height: Any = self._predictor.model.domain.get("height_m")
        # A tree model levels off past its training data, so its value alone would not tell.
        too_tall = height and estimate.quality.get("height_m", 0) > height.usual[1]
        if estimate.status not in _GAPS and (too_tall or is_far_above(estimate.detail)):
            return HEAVY
        if found.value is None:
            return None
        raw = found.value if found.raw is None else found.raw
        if raw > label.seen[1]:
            return HEAVY
        # Below its range too the model is guessing, and a low guess would mean more speed.
        return max(found.value, found.value - raw + label.seen[0]) * self._scale
