"""A flight's pipeline: readings in, plot results out, with no clock, socket or thread."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edge_runtime.config import Config
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field import tiles
from edge_runtime.field.layout import Layout
from edge_runtime.field.ledger import Ledger
from edge_runtime.field.lidar_plots import COVERED, Visit
from edge_runtime.field.navigation import Navigator, Sighting
from edge_runtime.field.plan import check_plan, lidar_plots_for
from edge_runtime.formats.cloud import Cloud
from edge_runtime.messages import Estimate, PlotEstimate, Track
from edge_runtime.pipeline import guarded
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.cloud import CloudPreprocess
from edge_runtime.readings import Fix, Frame, Reading

if TYPE_CHECKING:
    from edge_runtime.field.camera_plots import CameraPlots, Pictured
    from edge_runtime.field.photos import Placed
    from edge_runtime.formats.image import Image

_TRACK_EVERY_NS = 5 * 10**8
_FRAME_EVERY_NS = 15 * 10**7  # Frames that wait for poses take memory, and differ little.
_ENDED_AFTER_NS = 60 * 10**9  # with no plot in sight. The power may be pulled at any time then.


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
        each_tile: tiles.Each = map,
    ) -> None:
        check_plan(config)
        self._each_tile = each_tile
        self._config, self._layout, self.ledger = config, layout, Ledger(layout, statuses)
        self.navigator = Navigator(layout.frame, config.pose, config.lidar, config.camera)
        self._samples: list[Sample] = []
        self.use(predictors)
        self.lidar = self._photos = None
        if config.camera:
            from edge_runtime.field.photos import Photos

            self._photos = Photos(config.camera, layout.frame)
        if config.lidar:
            self.lidar = lidar_plots_for(config, layout, self._for_clouds)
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

        def tiles_of(plot: int) -> list[tiles.Tile]:
            shape = layout.inner[plot]
            return (
                tiles.pictured_tiles(predictor.model, shape)
                if predictor
                else [tiles.enclosing(shape)]
            )

        def estimate(plot: int, tile: int, image: "Image | SampleError") -> Estimate:
            found = Estimate(status="ok", values={})
            if predictor:
                found = guarded(predictor, partial(tiles.estimate_image, predictor, image))
            spoils = found.status != "ok" and predictor and self.ledger.has_value(predictor, plot)
            first = predictor is self._cameras[0][0]
            if config.samples and first and not (spoils or isinstance(image, SampleError)):
                self._samples.append(Sample(layout.ids[plot], tile, image))
            return found

        tiles_of(int(layout.widths_m.argmax()))  # If even the widest cannot be cut, say so now.
        terrain = Path(config.ground) if config.ground and Path(config.ground).is_file() else None
        return CameraPlots(layout, config.camera, terrain, tiles_of, estimate)

    @property
    def faults(self) -> list[SampleError]:
        """What was wrong with the latest scan and frame."""
        sensors = [self.lidar, *(camera for _, camera in self._cameras[:1])]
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
        if isinstance(sighting.reading, Frame):
            sighting = self._checked(sighting, sighting.reading)
            for _, camera in self._cameras:
                camera.see(sighting)
        elif self.lidar:
            self.lidar.see(sighting)

    def _checked(self, sighting: Sighting, frame: Frame) -> Sighting:
        """With a fault in place of its poses, if the camera's mount has been found wrong."""
        camera, photos, poses = self._config.camera, self._photos, sighting.poses
        assert camera and photos
        frame, known = replace(frame, pixels=cache(frame.pixels)), photos.mount_fault
        over_plots = sighting.near and self._layout.near(sighting.near, 2 * camera.flying_height_m)
        if over_plots and not isinstance(poses, SampleError):
            photos.check_mount(frame, poses.sensor(camera, np.zeros(1))[0])
        if photos.mount_fault and not known:
            self.use(self._predictors)  # The tiles cut so far are wrong too.
        return replace(sighting, reading=frame, poses=photos.mount_fault or poses)

    def _close(self, settled_ns: float) -> Iterator[Output]:
        for visit in self.lidar.left(settled_ns) if self.lidar else ():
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
            estimate = partial(
                tiles.estimate_cloud, predictor, shape, cloud, "none", self._each_tile
            )
            row = ledger.row(predictor, plot, visit.coverage, estimate)
            statuses.add(row.status)
            yield [row]
        if self.lidar and statuses.isdisjoint(tiles.GAPS):
            self.lidar.done(plot, usable=statuses <= {"ok"})
        spoils = statuses - {"ok"} and all(ledger.has_value(x, plot) for x in self._for_clouds)
        if self._config.samples and not spoils:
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
