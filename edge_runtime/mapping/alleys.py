"""Heights above the bare soil around each plot, found as in flight."""

from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from edge_runtime.arrays import Array
from edge_runtime.errors import InputError
from edge_runtime.field.regions import Regions
from edge_runtime.field.soil import ALLEY_TO_M, WIDEST_BETWEEN_ALLEYS_M, Alleys, widened
from edge_runtime.field.tiles import enclosing
from edge_runtime.formats.cloud import NOISE_CLASSES, Cloud


class AlleyGround:
    def __init__(self, outlines: Array, sown: Array) -> None:
        """Untrimmed outlines: of the plots to cut, and of all that the trial has."""
        if not shapely.area(outlines).all() or (
            max(enclosing(shape).size_m[1] for shape in outlines) > WIDEST_BETWEEN_ALLEYS_M
        ):
            raise InputError(
                f"--ground alleys is for plots up to {WIDEST_BETWEEN_ALLEYS_M:g} m wide. "
                "Give a terrain model."
            )
        self._outlines, self._sown = outlines, shapely.STRtree(sown)
        self.wide = widened(outlines, ALLEY_TO_M)

    def levelled(self, plot: int, shape: Any, around: Cloud) -> Cloud:
        """The points in `shape`, from those in the plot's wide outline, with z as height."""
        xyz = around.xyz
        if around.classes is not None:
            xyz = xyz[~np.isin(around.classes, NOISE_CLASSES)]
        crop = xyz[~Regions(np.array([shape])).outside(xyz)]
        if len(crop):
            near = self._sown.geometries[self._sown.query(self.wide[plot].buffer(ALLEY_TO_M))]
            # One for each plot, so that no result depends on the order of the work.
            alleys = Alleys(np.array([self._outlines[plot], *near]))
            crop[:, 2] = alleys.heights(crop, dict(alleys.group(xyz)).get(0, xyz[:0]))
        return replace(around, xyz=crop, classes=None)
