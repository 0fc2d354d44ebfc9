"""`doctor`'s checks of the sensors. They listen for a few seconds, and record nothing."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from edge_runtime.config import Config
from edge_runtime.errors import CheckError, SampleError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.layout import Layout
from edge_runtime.field.navigation import Navigator, Sighting
from edge_runtime.field.soil import terrain_m
from edge_runtime.field.survey import Survey
from edge_runtime.flight import FAR_M, read_layout
from edge_runtime.messages import SourceHealth
from edge_runtime.predictor import Predictor
from edge_runtime.readings import Attitude, Fix, Frame, Geotag, Scan
from edge_runtime.sources.intake import Intake

LISTEN_S = 5.0
_ON_THE_GROUND_M, _STEEPEST = 5.0, 0.15  # from the nearest plot's level, and more with distance
_SLOWEST_HZ: dict[type, int] = {Scan: 2, Frame: 1, Fix: 4, Attitude: 10}
_NOUNS: dict[type, str] = {Scan: "scans", Frame: "frames", Fix: "positions", Attitude: "attitudes"}


class Heard:
    """What the sources gave in their first few seconds."""

    def __init__(self, config: Config) -> None:
        self.counts, self.sightings = Counter[type](), list[Sighting]()
        self.place: Fix | Geotag | None = None
        navigator: Navigator | None = None
        times_ns: list[int] = []
        with Intake(config.sources, None, config.mqtt, config.device) as intake:
            until = time.monotonic() + LISTEN_S
            self.span_s = 0.0
            while not intake.finished and (
                time.monotonic() < until if intake.live else self.span_s < LISTEN_S
            ):
                if not (reading := intake.next(0.1)):
                    continue
                times_ns.append(reading.received_ns)
                self.span_s = (times_ns[-1] - times_ns[0]) / 1e9
                if isinstance(reading, Frame) and reading.geotag:
                    self.place = reading.geotag
                    continue
                self.counts[type(reading)] += 1
                if isinstance(reading, Fix) and not navigator:
                    here = LocalFrame(reading.lon, reading.lat)
                    navigator = Navigator(here, config.pose, config.lidar, config.camera, 2)
                self.sightings += navigator.take(reading) if navigator else []
            self.health: dict[str, SourceHealth] = intake.health()
        self.live = intake.live
        self.place = (navigator and navigator.fix) or self.place


class Preflight:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._layout: Layout | None = None
        self._survey: Survey | None = None
        self._only_photos = all(stream.type == "photos" for stream in config.streams)

    @cached_property
    def _heard(self) -> Heard:
        return Heard(self._config)

    def plan(self, predictors: Sequence[Predictor]) -> str:
        if self._config.harvester:
            from edge_runtime.harvest.job import open_lookout

            open_lookout(self._config, predictors)
            return "the harvester's settings suit its model or map"
        self._layout = layout = read_layout(self._config, predictors)
        self._survey = Survey(self._config, layout, predictors, {})
        return f"{len(layout.ids)} plots, the narrowest {layout.widths_m.min():.2g} m wide"

    def sources(self) -> str:
        health = self._heard.health
        problems = [
            f"{name}: {source.detail or f'{source.dropped} packets were dropped'}"
            for name, source in health.items()
            if source.state not in ("streaming", "ended") or source.dropped
        ]
        if problems:
            raise CheckError(f"{'; '.join(problems)}. Check the cable, and stop any other service.")
        return ", ".join(f"{name} {source.state}" for name, source in health.items())

    def rates(self) -> str:
        config, heard = self._config, self._heard
        streamed = config.camera and not any(stream.type == "photos" for stream in config.streams)
        needed: list[type] = [k for k, used in ((Scan, config.lidar), (Frame, streamed)) if used]
        needed += [Fix, Attitude] if needed or config.harvester else []
        level = all(mount.level for mount in (config.lidar, config.camera) if mount)
        rates = {kind: heard.counts[kind] / max(heard.span_s, 1) for kind in needed}
        for kind, rate in rates.items():
            least = _SLOWEST_HZ[Fix if kind is Attitude and level else kind]
            if rate < 0.8 * least:  # A count over a few seconds is rough.
                raise CheckError(
                    f"{rate:.1f} {_NOUNS[kind]} came in a second, and {least} are needed. "
                    "Raise that rate, or add a source of them."
                )
        frames = [x.reading for x in heard.sightings if isinstance(x.reading, Frame)]
        if config.camera and frames:
            from edge_runtime.field.camera import View

            View.of(frames[-1], np.eye(3, 4), config.camera)  # It refuses another size.
        listed = ", ".join(f"{rate:.0f} {_NOUNS[kind]}" for kind, rate in rates.items())
        return f"{listed} a second" if rates else "photos need no rate"

    def clocks(self) -> str:
        sightings = self._heard.sightings
        faults = [x.poses for x in sightings if isinstance(x.poses, SampleError)]
        if len(faults) > len(sightings) / 3:  # The first few can come before any pose.
            raise CheckError(f"{faults[-1].status}: {faults[-1]}.")
        return f"{len(sightings) - len(faults)} scans and frames were matched with poses"

    def _place(self) -> Fix | Geotag:
        if self._heard.place:
            return self._heard.place
        remedy = "Wait for a fix under open sky, and try again"
        if self._only_photos:  # A watched folder skips those that were taken before.
            remedy = f"Try again, and take a photo in the {LISTEN_S:g} s after the plan check"
        raise CheckError(f"No position has come. {remedy}.")

    def fix(self) -> str:
        error_m, layout = self._place().error_m, self._layout
        if layout and (fault := layout.fix_fault(int(np.argmin(layout.widths_m)), error_m)):
            raise CheckError(f"For the narrowest plot, {fault}.")
        if (
            self._survey
            and self._survey.lidar
            and (fault := self._survey.lidar.altitude_fault(error_m))
        ):
            raise CheckError(f"For the LiDAR, {fault}.")
        if (harvester := self._config.harvester) and not error_m <= harvester.max_fix_error_m:
            raise CheckError(f"The position error is {error_m:.2g} m, over max_fix_error_m.")
        return f"the position error is {error_m:.2g} m"

    def location(self) -> str:
        if not self._layout:
            return "a harvester has no plots"
        place = self._place()
        distance_m = self._layout.distance_m(place.lon, place.lat)
        if distance_m > FAR_M:
            raise CheckError(
                f"The nearest plot is {distance_m / 1000:,.0f} km away. Check the plot file, its "
                "CRS, and that longitude comes before latitude."
            )
        return f"the nearest plot is {distance_m:.0f} m away{self._above_terrain(place)}"

    def _above_terrain(self, place: Fix | Geotag) -> str:
        path, layout = Path(self._config.ground or ""), self._layout
        if not (layout and path.is_file()):
            return ""
        centres = shapely.get_coordinates(shapely.centroid(layout.shapes))
        ground_m = terrain_m(path, layout.frame, centres)
        if (outside := np.isnan(ground_m).mean()) > 0.5:
            raise CheckError(f"{outside:.0%} of the plots are outside {path}. Check its CRS.")
        away_m = np.hypot(*(centres - layout.frame.metres(place.lon, place.lat)).T)
        nearest = np.argmin(np.where(np.isnan(ground_m), np.inf, away_m))
        above_m = place.alt_m - ground_m[nearest]
        flying = isinstance(place, Geotag) or not self._heard.live
        allowed_m = _ON_THE_GROUND_M + _STEEPEST * away_m[nearest]
        if above_m < -allowed_m or (above_m > allowed_m and not flying):
            raise CheckError(
                f"The vehicle's altitude differs from {path.name} by {above_m:+.0f} m. Both must "
                "be above sea level, or both above the ellipsoid."
            )
        return f", and the vehicle is {above_m:.1f} m above its terrain"
