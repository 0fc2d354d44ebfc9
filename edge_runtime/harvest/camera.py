"""What a forward-looking camera sees of each tile."""

from typing import Any

import numpy as np

from edge_runtime.arrays import Array
from edge_runtime.errors import SampleError
from edge_runtime.field.camera import View
from edge_runtime.field.poses import Poses
from edge_runtime.field.settings import Camera
from edge_runtime.field.tiles import Tile
from edge_runtime.harvest.lattice import Lattice
from edge_runtime.harvest.motion import Bar
from edge_runtime.harvest.tracker import Soil
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.cloud import CloudPreprocess
from edge_runtime.readings import Frame

_FLAT = 2 / 255  # the spread of a picture that shows nothing


class CameraEye:
    def __init__(self, camera: Camera, lattice: Lattice) -> None:
        self._camera, self._lattice = camera, lattice
        self._latest: tuple[View, Array] | None = None
        self._last = b""

    def see(self, reading: Frame, poses: Poses, bar: Bar, soil: Soil) -> None:
        self._latest = None
        view = View.of(reading, poses.sensor(self._camera, np.zeros(1))[0], self._camera)
        pixels = reading.pixels()
        step = max(min(reading.size) // 40, 1)
        some = pixels[::step, ::step]
        if some.std(axis=(0, 1)).max() <= _FLAT * some.max():
            raise SampleError("blinded", "the picture is one flat colour; check the lens")
        before, self._last = self._last, some.tobytes()
        if before == self._last:
            raise SampleError("stale", "the camera repeats one picture")
        self._latest = view, pixels

    def sample(self, key: int, soil: Soil, predictor: Predictor) -> Any:
        preprocess = predictor.model.preprocess
        assert not isinstance(preprocess, CloudPreprocess)
        if self._latest is None:
            raise SampleError("low_coverage", "there is no usable picture")
        (view, pixels), centre = self._latest, self._lattice.centres(key)
        tile = Tile(centre, np.eye(2), self._lattice.size_m, 0)
        image = view.cut(pixels, tile, float(soil.altitude_m(centre)) + self._camera.canopy_m)
        return preprocess.from_image(image, predictor.options)
