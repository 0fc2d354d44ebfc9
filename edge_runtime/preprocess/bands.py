"""Preprocessing for multispectral tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from pydantic import Field, field_validator
from typing_extensions import Self

from edge_runtime.arrays import F32, Named
from edge_runtime.domain import Range, seen_ranges
from edge_runtime.errors import SampleError
from edge_runtime.formats.sample import IMAGE_SUFFIXES, read_image
from edge_runtime.preprocess.base import Preprocess, ReadOptions, band_names

if TYPE_CHECKING:
    from edge_runtime.formats.image import Image


@dataclass(frozen=True)
class Tile:
    pixels: F32  # (tile, tile, bands) around the image's centre; NaN where there is no data
    pixel_m: float | None

    @property
    def values(self) -> F32:
        """(pixels with data, bands)"""
        return np.asarray(self.pixels[~np.isnan(self.pixels[..., 0])])


def centred(pixels: F32, side: int) -> F32:
    """Cut, or pad with NaN, to a square around the centre."""
    tile = np.full((side, side, pixels.shape[2]), np.nan, np.float32)
    spans = [(abs(size - side) // 2, min(size, side), size > side) for size in pixels.shape[:2]]
    source = tuple(slice(gap * cut, gap * cut + length) for gap, length, cut in spans)
    target = tuple(slice(gap * (not cut), gap * (not cut) + length) for gap, length, cut in spans)
    tile[target] = pixels[source]
    return tile


class BandsPreprocess(Preprocess):
    suffixes: ClassVar[tuple[str, ...]] = IMAGE_SUFFIXES
    kind: Literal["bands"] = "bands"
    tile: int = Field(default=21, ge=4, le=256)
    bands: tuple[str, ...] = ()  # empty: all that the training images have
    unnamed_bands: tuple[str, ...] | None = None  # the order in files that name none
    pixel_m: float | None = None
    means: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()

    _names = field_validator("bands", mode="before")(band_names)

    def declare(self, options: ReadOptions, typical: bytes) -> Self:
        image = read_image(typical)
        bands = self.bands or image.names(options.bands)
        image.select(bands, options.bands)
        found = {"bands": bands, "unnamed_bands": options.bands, "pixel_m": image.pixel_m}
        return self.model_copy(update=found)

    def read(self, data: bytes, options: ReadOptions) -> Tile:
        return self.from_image(read_image(data), options)

    def from_image(self, image: "Image", options: ReadOptions) -> Tile:
        """Clean an image that is already decoded, such as a plot cut from a mosaic."""
        pixels = centred(image.select(self.bands, options.bands or self.unnamed_bands), self.tile)
        if image.valid is not None:
            pixels[centred(image.valid[..., None].astype(np.float32), self.tile)[..., 0] == 0] = (
                np.nan
            )
        tile = Tile(pixels, image.pixel_m)
        if len(tile.values) < 4:
            raise SampleError("low_coverage", "the middle of the image has no data")
        if not tile.values.any():
            raise SampleError("underexposed", "the tile is black")
        if not np.ptp(tile.values, axis=0).any():
            raise SampleError("overexposed", "the tile is one flat value")
        return tile

    def fit(self, samples: Sequence[Tile]) -> Self:
        values = np.concatenate([tile.values for tile in samples], dtype=float)
        scales = np.maximum(values.std(axis=0), 1e-9)
        found = {"means": tuple(values.mean(axis=0).tolist()), "scales": tuple(scales.tolist())}
        return self.model_copy(update=found)

    def measure(self, sample: Tile) -> dict[str, float]:
        values = sample.values
        levels = zip(self.bands, values.mean(axis=0, dtype=float).tolist(), strict=True)
        return {
            "valid_share": len(values) / self.tile**2,
            "pixel_m": sample.pixel_m or self.pixel_m or 0,  # An unstated size is taken on trust.
            **{f"mean_{band}": level for band, level in levels},
        }

    def domain(self, measures: Sequence[dict[str, float]]) -> dict[str, Range]:
        seen = seen_ranges(measures)
        fewest, pixel_m = seen.pop("valid_share")[0], seen.pop("pixel_m")
        sizes = (pixel_m[0] / 1.5, pixel_m[1] * 1.5) if self.pixel_m else (None, None)
        radiometry = "check the order of the bands, and whether they are reflectance or raw counts"
        return {
            "valid_share": Range(
                usual=(fewest * 0.9, None),
                limits=(fewest / 2, None),
                remedy="too much of the tile has no data",
                status="low_coverage",
            ),
            "pixel_m": Range(usual=sizes, limits=sizes, remedy="resample the image"),
            **{
                name: Range.around(
                    (low, high),
                    (low / 2.5 if low > 0 else 2 * low - high, high + 1.5 * abs(high)),
                    radiometry,
                )
                for name, (low, high) in seen.items()
            },
        }

    def prepare(self, sample: Tile) -> Named:
        """Standardised bands and a last plane that marks data; and statistics of the bands."""
        standard = (sample.pixels - np.array(self.means)) / np.array(self.scales)
        valid = ~np.isnan(standard[..., :1])
        planes = np.concatenate([np.where(valid, standard, 0), valid], axis=2, dtype=np.float32)
        values, levels = standard[valid[..., 0]], sample.values.mean(axis=0, dtype=float)
        contrasts = [10 * (a - b) / (abs(a) + abs(b) + 1e-12) for a, b in combinations(levels, 2)]
        features = np.r_[values.mean(axis=0), values.std(axis=0), contrasts]
        return {
            "bands": np.ascontiguousarray(planes.transpose(2, 0, 1)),
            "features": features.astype(np.float32),
        }

    def encode(self, sample: Tile) -> tuple[bytes, ReadOptions]:
        from edge_runtime.formats.image import encode_tiff

        return encode_tiff(sample.pixels, self.bands), ReadOptions()
