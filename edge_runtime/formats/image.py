"""Photos and multi-band tiles: JPEG, PNG and TIFF."""

import colorsys
import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import PIL.Image
import PIL.JpegImagePlugin
import PIL.PngImagePlugin

from edge_runtime.arrays import Array, Mask
from edge_runtime.errors import SampleError

MAX_VALUES = 400_000_000  # pixels times bands
RGB = ("red", "green", "blue")
GREY = ("grey",)
# Longer names come first, so that "red edge" is not taken for "red".
_BAND_WORDS = {
    "red_edge": r"red ?edge|^re$",
    "nir": r"\bnir\b|near ?infra ?red",
    "deep_blue": r"deep ?blue|coastal",
    "red": r"\bred\b|^r$",
    "green": r"\bgreen\b|^g$",
    "blue": r"\bblue\b|^b$",
}
ORIENTATION_TAG = 274


@dataclass(frozen=True)
class Image:
    pixels: Array  # (rows, columns, bands), upright, in the file's own type
    bands: tuple[str, ...] | None  # None if the file does not name them
    size: tuple[int, int]  # upright width and height in the file; `pixels` can be reduced
    valid: Mask | None = None  # False where transparent or nodata
    pixel_m: float | None = None
    described: bool = False  # The file spells out `bands`. Otherwise three are just taken as RGB.

    def names(self, given: Sequence[str] | None = None) -> tuple[str, ...]:
        """The file's band names; if it has none, the `given` ones, or else numbers."""
        count = self.pixels.shape[2]
        if not given or self.described:
            return self.bands or tuple(f"band{n + 1}" for n in range(count))
        if len(given) != count:
            raise SampleError(
                "missing_bands", f"the image has {count} bands, not {', '.join(given)}"
            )
        return tuple(given)

    def select(self, wanted: Sequence[str], given: Sequence[str] | None = None) -> Array:
        names = self.names(given)
        if missing := [name for name in wanted if name not in names]:
            remedy = "" if self.bands else "; name its bands with --bands or the config key bands"
            detail = f"the image lacks {', '.join(missing)}: it has {', '.join(names)}{remedy}"
            raise SampleError("missing_bands", detail)
        order = [names.index(name) for name in wanted]
        return self.pixels if order == list(range(len(names))) else self.pixels[..., order]


def _words(text: str) -> str:
    return re.sub(r"[\W_]+", " ", text.lower()).strip()


def band_in(text: str) -> str | None:
    """The usual band that a description or a file's name mentions."""
    words = _words(text)
    return next((name for name, pattern in _BAND_WORDS.items() if re.search(pattern, words)), None)


def band_name(text: str) -> str:
    return band_in(text) or _words(text).replace(" ", "_")


def check_size(width: int, height: int, bands: int) -> None:
    if width * height * bands > MAX_VALUES:
        detail = (
            f"{width} x {height} pixels in {bands} bands is over the limit of {MAX_VALUES:,} values"
        )
        raise SampleError("too_large", detail)


def upright(image: Image, orientation: Any) -> Image:
    def turn(array: Array) -> Array:
        array = array.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else array
        array = array[::-1] if orientation in (3, 4, 7, 8) else array
        return np.ascontiguousarray(array[:, ::-1] if orientation in (2, 3, 6, 7) else array)

    size = (image.size[1], image.size[0]) if orientation in (5, 6, 7, 8) else image.size
    valid = None if image.valid is None or image.valid.all() else turn(image.valid)
    return replace(image, pixels=turn(image.pixels), size=size, valid=valid)


def open_photo(data: bytes, name: str) -> PIL.Image.Image:
    """The header of a JPEG or PNG, if its size is within the limit."""
    opener = (
        PIL.JpegImagePlugin.JpegImageFile if name == "JPEG" else PIL.PngImagePlugin.PngImageFile
    )
    try:
        photo = opener(io.BytesIO(data))
    except PIL.Image.DecompressionBombError as error:
        raise SampleError("too_large", f"the {name} is over the limit of its decoder") from error
    check_size(*photo.size, len(photo.getbands()))
    return photo


def read_photo(data: bytes, name: str, at_least: tuple[int, int] | None = None) -> Image:
    """A JPEG is decoded at a half, quarter or eighth if that leaves `at_least` (long, short)."""
    photo = open_photo(data, name)
    size = photo.size
    if at_least:
        photo.draft(None, at_least if size[0] >= size[1] else at_least[::-1])
    orientation = photo.getexif().get(ORIENTATION_TAG)
    grey = PIL.Image.getmodebase(photo.mode) == "L"
    valid = np.asarray(photo.convert("RGBA"))[..., 3] > 127 if photo.has_transparency_data else None
    if photo.mode not in ("RGB", "L", "I;16"):
        photo = photo.convert("L" if grey else "RGB")
    pixels = np.atleast_3d(np.asarray(photo))
    return upright(Image(pixels, GREY if grey else RGB, size, valid), orientation)


def encode_png(pixels: Array, palette: bool = False) -> bytes:
    image, buffer = PIL.Image.fromarray(pixels), io.BytesIO()
    if palette:  # Steps of the golden ratio keep any few hues far apart.
        hues = (colorsys.hsv_to_rgb((0.08 + n * 0.618) % 1, 0.7, 230) for n in range(256))
        image.putpalette([int(part) for colour in hues for part in colour])
    image.save(buffer, "PNG")
    return buffer.getvalue()


def encode_tiff(pixels: Array, bands: Sequence[str], pixel_m: float | None = None) -> bytes:
    """Floats, with NaN for nodata. A pixel size gives it a made-up place on a map."""
    import rasterio

    height, width, count = pixels.shape
    place = (
        {"crs": "EPSG:32610", "transform": rasterio.Affine(pixel_m, 0, 5e5, 0, -pixel_m, 4e6)}
        if pixel_m
        else {}
    )
    with warnings.catch_warnings(), rasterio.MemoryFile() as file:
        warnings.simplefilter("ignore")
        with file.open("GTiff", width, height, count, dtype="float32", **place) as raster:
            raster.write(np.moveaxis(pixels, -1, 0).astype(np.float32))
            raster.descriptions = tuple(bands)
        return bytes(file.read())
