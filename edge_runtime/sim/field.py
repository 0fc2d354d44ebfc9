"""A simulated field of wheat blocks on rolling ground, and where rays meet it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_runtime.arrays import F32, F64, I32, Array
from edge_runtime.preprocess.simd import inlined, kernel
from edge_runtime.sim.crop import PATCH_M, Crop

ELEVATION_M = 140.0
BLOCK_M = (1.0, 1.0)  # A crop of this size repeats across its cell.
_VOXEL_M, _LAYER_M, _LAYERS = 0.05, 0.025, 56
_SIDE = round(BLOCK_M[0] / _VOXEL_M)
_STEP_M = 0.025
_SHALLOWEST = 0.05  # Rays that fall by less than this in a metre meet nothing.


class Field(NamedTuple):
    """Cells on a grid that starts at (0, 0). Each is sown from its corner, and the rest is soil."""

    crops: I32  # (cells along x, cells along y): the number of each cell's crop, or -1
    pitch_m: tuple[float, float]
    sown_m: tuple[float, float]
    foliage: Array  # from `foliage`, stacked
    relief: float = 1.0  # 0 is flat


def foliage(crop: Crop) -> Array:
    """How many patches of plant surface each voxel of a block holds."""
    cells = np.floor(crop.patches / (_VOXEL_M, _VOXEL_M, _LAYER_M)).astype(int)
    layers = cells[:, 2].clip(0, _LAYERS - 1)
    voxels = (cells[:, 0] % _SIDE * _SIDE + cells[:, 1] % _SIDE) * _LAYERS + layers
    counts = np.bincount(voxels, minlength=_SIDE * _SIDE * _LAYERS)
    return counts.clip(0, 255).astype(np.uint8).reshape(_SIDE, _SIDE, _LAYERS)


def stacked(crops: Sequence[Crop]) -> Array:
    return np.stack([foliage(crop) for crop in crops])


@inlined
def _soil_m(x: float, y: float, relief: float) -> float:
    waves = 0.15 * math.sin(x / 9 + y / 14) + 0.012 * math.sin(y / 1.9 - x / 2.7)
    return ELEVATION_M + relief * (0.008 * x - 0.005 * y + waves)


@kernel
def soil_m(x: F64, y: F64, relief: float = 1.0) -> F64:
    return np.array([_soil_m(x[n], y[n], relief) for n in range(len(x))])


@kernel
def cast(field: Field, origins: F64, directions: F64, chances: F32) -> F32:
    """Each ray's range, or 0 for none. `chances` are standard exponential draws, one for each.

    A ray stops in the canopy when the leaf area along it reaches its draw (Beer and Lambert).
    """
    crops, (pitch_x, pitch_y), (sown_x, sown_y), leaves, relief = field
    ranges = np.zeros(len(origins), np.float32)
    per_patch = PATCH_M**2 / (_VOXEL_M**2 * _LAYER_M) * _STEP_M
    for n in range(len(origins)):
        x0, y0, z0 = origins[n, 0], origins[n, 1], origins[n, 2]
        dx, dy, dz = directions[n, 0], directions[n, 1], directions[n, 2]
        if dz > -_SHALLOWEST:
            continue
        to_soil_m = (z0 - _soil_m(x0, y0, relief)) / -dz
        for _ in range(2):
            to_soil_m = (z0 - _soil_m(x0 + to_soil_m * dx, y0 + to_soil_m * dy, relief)) / -dz
        left, ranges[n] = chances[n], to_soil_m
        # The draw's far digits stagger the steps.
        short_m = min(_LAYERS * _LAYER_M / -dz, to_soil_m) - (left * 1000 % 1 + 1e-3) * _STEP_M
        while short_m > 0:
            x, y = x0 + (to_soil_m - short_m) * dx, y0 + (to_soil_m - short_m) * dy
            i, j = math.floor(x * (1 / pitch_x)), math.floor(y * (1 / pitch_y))
            u, v = x - i * pitch_x, y - j * pitch_y
            sown = 0 <= i < crops.shape[0] and 0 <= j < crops.shape[1] and u < sown_x and v < sown_y
            if sown and crops[i, j] >= 0:
                across, along = int(u * (1 / _VOXEL_M)) % _SIDE, int(v * (1 / _VOXEL_M)) % _SIDE
                layer = int(short_m * -dz * (1 / _LAYER_M))
                left -= leaves[crops[i, j], across, along, layer] * per_patch
                if left <= 0:
                    ranges[n] = to_soil_m - short_m
                    break
            short_m -= _STEP_M
    return ranges
