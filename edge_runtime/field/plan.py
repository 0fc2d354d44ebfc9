"""What a flight's config must say, and how many points its plots may hold."""

import math
from collections.abc import Sequence
from typing import Any

import shapely

from edge_runtime.config import Config
from edge_runtime.errors import InputError
from edge_runtime.field.layout import Layout
from edge_runtime.field.lidar_plots import LidarPlots
from edge_runtime.field.tiles import footprint_m
from edge_runtime.predictor import Predictor
from edge_runtime.schema import nearest
from edge_runtime.sources.settings import named_streams

_FEWEST_KEPT = 100_000  # points on a plot, before any is left out to save memory
_SOIL_BLOCK_M = 3.0
_LONGEST_ARM_M = 3.0


def check_plan(config: Config) -> None:
    camera, types = config.camera, {stream.type for stream in config.streams}
    if not (config.lidar or camera):
        raise InputError("A flight needs a `lidar` or a `camera` section, with its mount.")
    if any(math.hypot(*x.lever_arm_m) > _LONGEST_ARM_M for x in (config.lidar, camera) if x):
        raise InputError(f"lever_arm_m is longer than {_LONGEST_ARM_M:g} m. Give it in metres.")
    if "recording" in types:  # Its sources are not known until it is read.
        return
    streamed = camera and "photos" not in types
    if camera and streamed and not {"mount_deg", "lag_s", "focal_px"} <= camera.model_fields_set:
        raise InputError(
            "A video's frames carry no tags, so the `camera` section needs mount_deg, lag_s, "
            "size_px and focal_px."
        )
    if camera and streamed and camera.field_alt_m == "home":
        raise InputError("Only photos give their height above home. Make field_alt_m a number.")
    names = named_streams(config.sources)
    for name in (config.pose.position, config.pose.attitude):
        if name and name not in names:
            raise InputError(f"`pose` names '{name}', which is no source. {nearest(name, names)}")


def lidar_plots_for(config: Config, layout: Layout, predictors: Sequence[Predictor]) -> LidarPlots:
    assert config.lidar
    models: list[Any] = [predictor.model.preprocess for predictor in predictors]
    areas_m2, limit = shapely.area(layout.inner), config.max_points / 2
    trained = max((model.density_m2 for model in models), default=0) * areas_m2.max()
    if trained > limit:
        raise InputError(
            f"Plot '{layout.ids[areas_m2.argmax()]}' would hold {trained:,.0f} points at the "
            "model's density, which is over half of max_points. Divide it with plots.cell_m."
        )
    most = min(max(4 * trained, _FEWEST_KEPT), limit) if models else limit
    block_m = max([_SOIL_BLOCK_M, *(footprint_m(predictor.model)[1] for predictor in predictors)])
    return LidarPlots(layout, config.lidar, config.ground, int(most), block_m)
