"""A flight's pipeline: readings in, plot results out, with no clock, socket or thread."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_runtime.config import Config
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field import tiles
from edge_runtime.field.layout import Layout
from edge_runtime.field.ledger import Ledger
from edge_runtime.field.lidar_plots import COVERED, LidarPlots, Visit
from edge_runtime.field.navigation import Navigator, Sighting
from edge_runtime.formats.cloud import Cloud
from edge_runtime.messages import Estimate, PlotEstimate, Track
from edge_runtime.pipeline import guarded
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.cloud import CloudPreprocess
from edge_runtime.readings import Fix, Frame, Reading, Scan

if TYPE_CHECKING:
    from edge_runtime.field.camera_plots import CameraPlots, Pictured
    from edge_runtime.field.photos import Placed
    from edge_runtime.formats.image import Image

_TRACK_EVERY_NS = 5 * 10**8
_FRAME_EVERY_NS = 15 * 10**7  # Frames that wait for poses take memory, and differ little.
_ENDED_AFTER_NS = 60 * 10**9  # with no plot in sight. The power may be pulled at any time then.
_FEWEST_KEPT = 100_000  # points on a plot, before any is left out to save memory


@dataclass(frozen=True)
class Sample:
    """What a model was shown, to be saved for training."""

    plot_id: str
    tile: int
    data: "Cloud | Image"


Output = list[PlotEstimate] | Track | Sample


class Survey:
    def __init__(
        self,
        config: Config,
        layout: Layout,
        predictors: Sequence[Predictor],
        statuses: dict[tuple[str, str], str],
    ) -> None:
        if not (config.lidar or config.camera):
            raise InputError("A flight needs a `lidar` or a `camera` section, with its mount.")
        self._config, self._layout, self.ledger = config, layout, Ledger(layout, statuses)
        self.navigator = Navigator(layout.frame, config.pose, config.lidar, config.camera)
        self._samples: list[Sample] = []
        self.use(predictors)
        self._lidar = self._photos = None
        if config.camera:
            from edge_runtime.field.photos import Photos

            self._photos = Photos(config.camera, layout.frame)
        if config.lidar:
            models: list[Any] = [predictor.model.preprocess for predictor in self._for_clouds]
            density_m2 = max((model.density_m2 for model in models), default=math.inf)
            wanted = 4 * density_m2 * max(shape.area for shape in layout.inner)
            most = int(min(max(wanted, _FEWEST_KEPT), config.max_points / 2))
            self._lidar = LidarPlots(layout, config.lidar, config.ground, most)
        self._track_ns = self._frame_ns = -math.inf
        self._ends_ns = math.inf

    def use(self, predictors: Sequence[Predictor]) -> None:
        """Points are kept through a change of models. Tiles that the old ones valued are not."""
        config = self._config
        for_clouds = [p for p in predictors if isinstance(p.model.preprocess, CloudPreprocess)]
        for_photos = [p for p in predictors if p not in for_clouds]
        for models, key in ((for_clouds, "lidar"), (for_photos, "camera")):
            if models and not getattr(config, key):
                raise InputError(f"The model '{models[0].bundle.name}' needs a `{key}` section.")
            if getattr(config, key) and not (models or config.samples):
                raise InputError(f"No bundle is for the `{key}`. Add one, or set `samples`.")
        wanted: Sequence[Predictor | None] = for_photos or [None] if config.camera else []
        self._cameras = [(predictor, self._camera_for(predictor)) for predictor in wanted]
        self._for_clouds, self._predictors = for_clouds, predictors

    def _camera_for(self, predictor: Predictor | None) -> "CameraPlots":
        from edge_runtime.field.camera_plots import CameraPlots  # OpenCV is slow to import.

        config, layout = self._config, self._layout
        assert config.camera
        if predictor:
            tiles.tiles_for(predictor.model, max(layout.inner, key=lambda shape: shape.area))

        def tiles_of(plot: int) -> list[tiles.Tile]:
            shape = layout.inner[plot]
            return (
                tiles.tiles_for(predictor.model, shape) if predictor else [tiles.enclosing(shape)]
            )

        def estimate(plot: int, tile: int, image: "Image | SampleError") -> Estimate:
            first = predictor is self._cameras[0][0]
            if config.samples and first and not isinstance(image, SampleError):
                self._samples.append(Sample(layout.ids[plot], tile, image))
            if predictor is None:
                return Estimate(status="ok", values={})
            return guarded(predictor, partial(tiles.estimate_image, predictor, image))

        terrain = Path(config.ground) if config.ground and Path(config.ground).is_file() else None
        return CameraPlots(layout, config.camera, terrain, tiles_of, estimate)

    @property
    def faults(self) -> list[SampleError]:
        """What was wrong with the latest scan and frame."""
        sensors = [self._lidar, *(camera for _, camera in self._cameras[:1])]
        return [sensor.fault for sensor in sensors if sensor and sensor.fault]

    def handle(self, reading: Reading) -> Iterator[Output]:
        now_ns = reading.received_ns
        if self._photos:
            self._see_photos(self._photos.overdue(now_ns))
        if isinstance(reading, Frame) and reading.geotag:
            self._see_photos(self._photos.take(reading) if self._photos else [])
        elif not isinstance(reading, Frame) or now_ns >= self._frame_ns + _FRAME_EVERY_NS:
            self._frame_ns = now_ns if isinstance(reading, Frame) else self._frame_ns
            for sighting in self.navigator.take(reading):
                yield from self._see(sighting)
        if reading is self.navigator.fix and now_ns >= self._track_ns + _TRACK_EVERY_NS:
            self._track_ns = now_ns
            yield self._track(reading)
        yield from self._close(self.navigator.settled_ns(now_ns))
        if now_ns >= self._ends_ns:
            self._ends_ns = math.inf
            yield self.ledger.last_rows(self._predictors)

    def finish(self) -> Iterator[Output]:
        self._see_photos(self._photos.overdue(math.inf) if self._photos else [])
        for sighting in self.navigator.flush():
            yield from self._see(sighting)
        yield from self._close(math.inf)
        yield self.ledger.last_rows(self._predictors)

    def _track(self, fix: Fix) -> Track:
        heading_deg = None
        if attitude := self.navigator.attitude:
            w, x, y, z = attitude.turn
            yaw = math.atan2(2 * (x * y + w * z), 1 - 2 * (y * y + z * z))
            heading_deg = round(90 - math.degrees(yaw), 1) % 360
        return Track(
            lon=fix.lon, lat=fix.lat, alt_m=fix.alt_m, heading_deg=heading_deg, error_m=fix.error_m
        )

    def _see_photos(self, photos: "list[Placed]") -> None:
        for (frame, pose), (_, camera) in product(photos, self._cameras):
            camera.see_tagged(frame, pose)

    def _see(self, sighting: Sighting) -> Iterator[Output]:
        # Closing first makes a pass end at the same scan, however late its poses came.
        yield from self._close(sighting.reading.received_ns)
        if not isinstance(sighting.reading, Scan):
            for _, camera in self._cameras:
                camera.see(sighting)
        elif self._lidar:
            self._lidar.see(sighting)

    def _close(self, settled_ns: float) -> Iterator[Output]:
        for visit in self._lidar.left(settled_ns) if self._lidar else ():
            self._ends_ns = settled_ns + _ENDED_AFTER_NS
            yield from self._scanned(visit)
        for predictor, camera in self._cameras:
            for pictured in camera.left(settled_ns):
                self._ends_ns = settled_ns + _ENDED_AFTER_NS
                rows = self._pictured(predictor, pictured) if predictor else []
                if pictured.coverage >= COVERED and all(row.status == "ok" for row in rows):
                    camera.done(pictured.plot)
                yield rows
        while self._samples:
            yield self._samples.pop(0)

    def _scanned(self, visit: Visit) -> Iterator[Output]:
        plot, ledger = visit.plot, self.ledger
        if visit.points is None:
            for predictor in self._for_clouds:
                yield ledger.uncovered(predictor, plot, visit.coverage, visit.fault)
            return
        shape, cloud, statuses = self._layout.inner[plot], Cloud(visit.points), set()
        for predictor in self._for_clouds:
            estimate = partial(tiles.estimate_cloud, predictor, shape, cloud, "none")
            row = ledger.row(predictor, plot, visit.coverage, estimate)
            statuses.add(row.status)
            yield [row]
        if self._lidar and statuses.isdisjoint(tiles.GAPS):
            self._lidar.done(plot, usable=statuses <= {"ok"})
        if self._config.samples:
            box = tiles.enclosing(shape)
            xy = (visit.points[:, :2] - box.centre) @ box.axes.T
            yield Sample(
                self._layout.ids[plot], 0, Cloud(np.column_stack([xy, visit.points[:, 2]]))
            )

    def _pictured(self, predictor: Predictor, seen: "Pictured") -> list[PlotEstimate]:
        if seen.coverage < COVERED or not seen.parts:
            return self.ledger.uncovered(predictor, seen.plot, seen.coverage, seen.fault)
        unseen = predictor.refusal(SampleError("low_coverage", "no frame showed it"))
        parts = [part or unseen for part in seen.parts]
        estimate = partial(tiles.combine, predictor, seen.tiles, parts)
        return [self.ledger.row(predictor, seen.plot, seen.coverage, estimate)]
