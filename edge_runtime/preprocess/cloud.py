"""Preprocessing for point clouds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat, ValidationError, model_validator
from typing_extensions import Self

from edge_runtime.arrays import F32, Named
from edge_runtime.domain import Range, seen_ranges
from edge_runtime.errors import InputError, SampleError
from edge_runtime.formats.cloud import GROUND_CLASS, Cloud
from edge_runtime.formats.sample import CLOUD_SUFFIXES, read_cloud
from edge_runtime.preprocess.base import GROUND_METHODS, Preprocess, ReadOptions
from edge_runtime.preprocess.canopy import Canopy, clean
from edge_runtime.preprocess.neighbours import inverse_neighbours, nearest_neighbours
from edge_runtime.preprocess.sampling import farthest_points
from edge_runtime.preprocess.statistics import height_profile, voxel_index
from edge_runtime.schema import Strict, first_problem
from edge_runtime.units import LengthUnit

LEVEL_RATIO = 4  # Each level of a network keeps a quarter of the points of the one before.
SPARSEST = 0.25  # of the lowest training density
_TALLEST_PLANT_M = 130


class Sampling(Strict):
    points: int = Field(4096, ge=16, le=65536)
    neighbours: tuple[Annotated[int, Field(ge=1, le=64)], ...] = (8, 16, 16, 16)  # at each level

    @model_validator(mode="after")
    def _levels_divide(self) -> Self:
        if self.points % (step := LEVEL_RATIO ** max(len(self.neighbours) - 1, 0)):
            raise ValueError(f"points must be a multiple of {step}")
        return self


class CloudPreprocess(Preprocess):
    suffixes: ClassVar[tuple[str, ...]] = CLOUD_SUFFIXES
    kind: Literal["cloud"] = "cloud"
    features: Literal["heights", "voxels"] = "heights"
    sampling: Sampling | None = None
    ground: Literal["class", "none", "estimate", "terrain"] = "class"
    cloud_unit: LengthUnit = "m"
    height_scale_m: PositiveFloat = 1
    width_scale_m: PositiveFloat = 1
    density_m2: PositiveFloat = 1  # Denser clouds are thinned to this before sampling.
    voxel_density_m2: PositiveFloat = 1

    def declare(self, options: ReadOptions, typical: bytes) -> Self:
        if options.ground is None:
            classes = read_cloud(typical).classes
            if classes is None or GROUND_CLASS not in classes:
                raise InputError(
                    "The clouds have no classified ground. Declare it with --ground none "
                    "(z is already height), --ground estimate, or --ground TERRAIN.tif."
                )
        ground = options.ground or "class"
        return self.model_copy(
            update={
                "ground": ground if ground in GROUND_METHODS else "terrain",
                "cloud_unit": options.cloud_unit or "m",
            }
        )

    def require(self, options: ReadOptions) -> None:
        ground = self.ground_method(options)
        if isinstance(ground, Path):
            from edge_runtime.formats.terrain import open_terrain

            open_terrain(ground).close()

    def ground_method(self, options: ReadOptions) -> str | Path:
        if options.ground is None and self.ground == "terrain":
            raise InputError(
                "This model was trained with a terrain model. Give the one for this field, "
                "or another method, with --ground or the config key ground."
            )
        ground = options.ground or self.ground
        return ground if ground in GROUND_METHODS else Path(ground)

    def read(self, data: bytes, options: ReadOptions) -> Canopy:
        cloud = read_cloud(data, options.cloud_unit or self.cloud_unit, options.max_points)
        return clean(cloud, self.ground_method(options))

    def fit(self, samples: Sequence[Canopy]) -> Self:
        tops_m = [float(canopy.heights.quantile(0.99)) for canopy in samples]
        if max(tops_m) > _TALLEST_PLANT_M:
            raise SampleError(
                "out_of_range",
                f"Heights reach {max(tops_m):,.0f} m. Give --cloud-unit if the clouds are not in "
                "metres, or another --ground if z is elevation.",
            )
        densities = [canopy.density_m2 for canopy in samples]
        constants = {
            "height_scale_m": max(np.quantile(tops_m, 0.9), 0.01),
            "width_scale_m": np.median([np.sqrt(canopy.area_m2) for canopy in samples]),
            "density_m2": np.quantile(densities, 0.1),
            "voxel_density_m2": min(densities) * SPARSEST,
        }
        return self.model_copy(update={key: float(value) for key, value in constants.items()})

    def measure(self, sample: Canopy) -> dict[str, float]:
        base_m, top_m = sample.heights.quantile([0.01, 0.99])
        return {
            "area_m2": sample.area_m2,
            "width_m": sample.outline[2],
            "height_m": float(top_m),
            "base_m": float(base_m),
            "density_m2": sample.density_m2,
        }

    def domain(self, measures: Sequence[dict[str, float]]) -> dict[str, Range]:
        seen = seen_ranges(measures)

        def limits(name: str, factor: float) -> tuple[float, float]:
            """From the usual plots, so that a few odd ones do not open the range wide."""
            low, high = np.quantile([sample[name] for sample in measures], [0.1, 0.9])
            return min(low / factor, seen[name][0] / 1.25), max(high * factor, seen[name][1] * 1.25)

        base, density, slack_m = seen["base_m"], seen["density_m2"], max(seen["height_m"][1], 0.1)
        size = "check the cloud's unit, and that it is one plot"
        datum = "check the ground setting and the cloud's unit"
        tallest_m = max(limits("height_m", 1.75)[1], 0.1)
        return {
            "area_m2": Range.around(seen["area_m2"], limits("area_m2", 4), size),
            "width_m": Range.around(seen["width_m"], limits("width_m", 2), size),
            "height_m": Range.around(seen["height_m"], (None, tallest_m), datum),
            "base_m": Range(
                usual=(base[0] - slack_m / 30, base[1] + slack_m / 30),
                limits=(base[0] - slack_m / 10, base[1] + slack_m / 4),
                remedy=datum,
            ),
            "density_m2": Range(
                usual=(density[0] * 0.75, None),
                limits=(density[0] * SPARSEST, None),
                remedy="scan more slowly, lower, or again",
                status="low_density",
            ),
        }

    def prepare(self, sample: Canopy) -> Named:
        if self.features == "heights":
            features = height_profile(sample, self.height_scale_m)
        else:
            features = voxel_index(sample, self.voxel_density_m2)
        inputs: Named = {"features": features.astype(np.float32)}
        if self.sampling:
            points = sample.thinned(self.density_m2)
            picked = points[farthest_points(points, self.sampling.points)]
            inputs["points"] = self.scaled(sample, picked)
            inputs |= _levels(picked, self.sampling)
        return inputs

    def scaled(self, sample: Canopy, picked: F32) -> F32:
        """Centre points and scale them by the model's constants. Copies fill a short sample."""
        assert self.sampling
        scale = np.array([self.width_scale_m, self.width_scale_m, self.height_scale_m], np.float32)
        scaled = (picked - np.array([*sample.outline[:2], 0], np.float32)) / scale
        return np.resize(scaled, (self.sampling.points, 3))

    def resampled(self, points: int) -> Self:
        if not self.sampling:
            return super().resampled(points)
        try:
            sampling = Sampling(points=points, neighbours=self.sampling.neighbours)
        except ValidationError as error:
            raise InputError(f"--{first_problem(error)[1]}.") from error
        return self.model_copy(update={"sampling": sampling})

    def encode(self, sample: Canopy) -> tuple[bytes, ReadOptions]:
        from edge_runtime.formats.las import encode_las

        cloud = Cloud(sample.thinned(self.density_m2).astype(np.float64))
        return encode_las(cloud), ReadOptions(ground="none", cloud_unit="m")


def _levels(picked: F32, sampling: Sampling) -> Named:
    """Neighbour rows at each level. A level is a prefix of the farthest point order."""
    inputs: Named = {}
    for level, k in enumerate(sampling.neighbours):
        count = sampling.points // LEVEL_RATIO**level
        near = nearest_neighbours(picked[:count], k)
        inputs[f"near{level}"] = np.resize(near, (count, k))
        if level < len(sampling.neighbours) - 1:
            inputs[f"inverse{level}"] = np.resize(inverse_neighbours(near), (count, k))
    return inputs
