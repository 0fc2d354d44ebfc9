"""What a TIFF's bands are, and which of its pixels hold data. `raster` is a rasterio dataset."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
import rasterio
from rasterio.windows import Window

from edge_runtime.arrays import Array, Mask
from edge_runtime.errors import bad_input
from edge_runtime.formats.image import (
    GREY,
    ORIENTATION_TAG,
    RGB,
    Image,
    band_name,
    check_size,
    upright,
)

_PROBE = 1024  # pixels across the middle, enough to tell an alpha band from data


def _has_alpha(raster: Any) -> bool:
    """GDAL marks a fourth 8-bit band as alpha, even if it is NIR."""
    name = band_name(raster.descriptions[-1] or "")
    if raster.count == 1 or name or raster.colorinterp[-1].name != "alpha":
        return raster.count > 1 and name == "alpha"
    left, top = (max(side - _PROBE, 0) // 2 for side in (raster.width, raster.height))
    last = raster.read(raster.count, window=Window(left, top, _PROBE, _PROBE))
    return bool(np.mean((last > 0) & (last < last.max())) <= 0.25)


@dataclass(frozen=True)
class Layout:
    count: int  # of the bands with data. An alpha band follows them.
    bands: tuple[str, ...] | None
    described: bool
    is_rgb: bool
    alpha: bool
    masked: bool  # The file has a mask of its own.
    nodata: float | None
    scaling: tuple[Array, Array] | None

    @classmethod
    def of(cls, raster: Any) -> "Layout":
        if raster.subdatasets or raster.colorinterp[0].name == "palette":
            raise bad_input(
                "the TIFF has several pages or a palette; save it as one image with bands"
            )
        if "complex" in raster.dtypes[0]:
            raise bad_input("the TIFF holds complex numbers")
        alpha = _has_alpha(raster)
        count = raster.count - alpha
        names = tuple(band_name(text or "") for text in raster.descriptions[:count])
        described = all(names) and len(set(names)) == count
        # Writers mark any first three bands as colours, so only a plain colour image is believed.
        is_rgb = tuple(kind.name for kind in raster.colorinterp[:count]) == RGB
        bands = names if described else RGB if is_rgb else GREY if count == 1 else None
        masked = [flag.name for flag in raster.mask_flag_enums[0]] == ["per_dataset"]
        scales, offsets = (
            np.array(x[:count])[:, None, None] for x in (raster.scales, raster.offsets)
        )
        scaling = (scales, offsets) if (scales != 1).any() or offsets.any() else None
        return cls(count, bands, described, is_rgb, alpha, masked, raster.nodata, scaling)

    def names(self, given: Sequence[str] | None) -> tuple[str, ...]:
        """Of the bands, as for an image that is read whole."""
        empty = Image(np.empty((0, 0, self.count)), self.bands, (0, 0), described=self.described)
        return empty.names(given)

    @property
    def marks_gaps(self) -> bool:
        return self.alpha or self.masked or self.nodata is not None

    def read(self, raster: Any, window: Window | None = None) -> tuple[Array, Mask]:
        """Pixels as (bands, rows, columns), and where they are data."""
        planes = raster.read(window=window)
        pixels, is_float = planes[: self.count], planes.dtype.kind == "f"
        valid = np.isfinite(pixels).all(axis=0) if is_float else np.ones(planes.shape[1:], bool)
        if self.nodata is not None:
            with np.errstate(all="ignore"):
                nodata = np.array(self.nodata).astype(planes.dtype)
            if is_float or nodata == self.nodata:
                known = pixels != nodata
                # One colour can really be 0.
                valid &= known.any(axis=0) if self.is_rgb else known.all(axis=0)
        if self.alpha:
            valid &= planes[-1] > (127 if planes.dtype == np.uint8 else 0)
        if self.masked:
            valid &= raster.read_masks(1, window=window) > 127
        if self.scaling:
            pixels = (pixels * self.scaling[0] + self.scaling[1]).astype(np.float32)
        return pixels, valid


def stated_pixel_m(raster: Any) -> float | None:
    if not (raster.crs and raster.crs.is_projected):
        return None
    return float(math.sqrt(abs(raster.transform.determinant)) * raster.crs.linear_units_factor[1])


def read_tiff(data: bytes) -> Image:
    with warnings.catch_warnings(), rasterio.MemoryFile(data) as file:
        warnings.simplefilter("ignore")  # of missing georeferencing, and of odd EXIF
        with file.open(driver="GTiff") as raster:
            check_size(raster.width, raster.height, raster.count)
            layout, size = Layout.of(raster), (raster.width, raster.height)
            planes, valid = layout.read(raster)
            pixel_m = stated_pixel_m(raster)
        tags = PIL.Image.Exif()
        if data[2:4] in (b"*\0", b"\0*"):  # Pillow reads the tags of classic TIFF only.
            tags.load(data)
        pixels = np.moveaxis(planes, 0, -1)
        image = Image(pixels, layout.bands, size, valid, pixel_m, layout.described)
        return upright(image, tags.get(ORIENTATION_TAG))
