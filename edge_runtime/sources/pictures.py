"""Pixels for frames, made when they are asked for."""

from collections.abc import Callable
from functools import partial

import numpy as np
import PIL.Image

from edge_runtime.arrays import Array
from edge_runtime.errors import bad_input
from edge_runtime.formats.image import open_photo
from edge_runtime.formats.sample import decoding, file_format


def unless_blank(pixels: Array) -> Array:
    """Cameras send black, grey or green while they start or lose their signal."""
    pixels = np.atleast_3d(pixels)
    step = max(min(pixels.shape[:2]) // 64, 1)
    if np.ptp(pixels[::step, ::step], axis=(0, 1)).max() <= 2:
        raise bad_input("the picture is blank")
    return pixels


def open_picture(data: bytes) -> PIL.Image.Image:
    """Reads the header alone."""
    name = file_format(data)
    if name not in ("JPEG", "PNG"):
        raise bad_input("the picture is not a JPEG or PNG")
    with decoding(name):
        return open_photo(data, name)


def _pixels(data: bytes) -> Array:
    picture = open_picture(data)
    with decoding(file_format(data)):
        plain = picture.mode in ("RGB", "L", "I;16")
        return unless_blank(np.asarray(picture if plain else picture.convert("RGB")))


def pixels_of(data: bytes) -> Callable[[], Array]:
    """As the sensor saw them. Looking down, a camera's guess at which way is up means nothing."""
    return partial(_pixels, data)
