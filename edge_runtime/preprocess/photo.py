"""Preprocessing for ordinary photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from typing_extensions import Self

from edge_runtime.arrays import Array, Named
from edge_runtime.domain import Range, seen_ranges
from edge_runtime.errors import SampleError
from edge_runtime.formats.sample import IMAGE_SUFFIXES, read_image
from edge_runtime.preprocess.base import Preprocess, ReadOptions

if TYPE_CHECKING:
    from edge_runtime.formats.image import Image

_BLACK, _WHITE = 12, 248


@dataclass(frozen=True)
class Photo:
    pixels: Array  # (height, width, 3), uint8 RGB at the model's size
    measures: dict[str, float]  # of the frame as it came


def resize(pixels: Array, width: int, height: int) -> Array:
    import cv2  # A LiDAR service never needs it.

    if pixels.shape[:2] == (height, width):
        return pixels
    method = cv2.INTER_AREA if pixels.shape[0] > height else cv2.INTER_LINEAR
    return np.asarray(
        cv2.resize(np.ascontiguousarray(pixels), (width, height), interpolation=method)
    )


def eight_bits(pixels: Array) -> Array:
    if pixels.dtype == np.uint16:
        return np.asarray(pixels >> 8, np.uint8)
    if pixels.dtype != np.uint8:
        raise SampleError("out_of_range", f"a photo has 8 or 16 bits, and this has {pixels.dtype}")
    return pixels


class Framing(Preprocess):
    """Decoding to one size, and the checks on exposure and shape. Other settings build on it."""

    suffixes: ClassVar[tuple[str, ...]] = IMAGE_SUFFIXES
    width: PositiveInt = 1
    height: PositiveInt = 1
    colour: bool = True
    upright: bool = False  # A view from above has no up, so its longer side is laid flat.
    extent_m: tuple[PositiveFloat, PositiveFloat] | None = None  # of plots that training cut

    def _frame(self, width: int, height: int) -> tuple[int, int]:
        """The model's size, for training photos of this size."""
        return width, height

    def declare(self, options: ReadOptions, typical: bytes) -> Self:
        image = read_image(typical)
        width, height = self._frame(*(image.size if self.upright else sorted(image.size)[::-1]))
        colour = image.pixels.shape[2] > 1
        return self.model_copy(update={"width": width, "height": height, "colour": colour})

    def read(self, data: bytes, options: ReadOptions) -> Photo:
        return self.from_image(self.decode(data), options)

    def decode(self, data: bytes) -> "Image":
        return read_image(data, (max(self.width, self.height), min(self.width, self.height)))

    def from_image(self, image: "Image", options: ReadOptions) -> Photo:
        """Clean an image that is already decoded, such as a plot cut from a frame or a mosaic."""
        from edge_runtime.formats.image import RGB

        is_grey = image.pixels.shape[2] == 1 and not self.colour
        pixels = eight_bits(image.pixels if is_grey else image.select(RGB, options.bands))
        (width, height), valid = image.size, image.valid
        if valid is not None:
            fill = pixels[valid].mean(axis=0) if valid.any() and not self.upright else 0
            pixels = np.where(valid[..., None], pixels, np.uint8(fill))
        if height > width and not self.upright:
            width, height = height, width
            pixels = np.rot90(resize(pixels, self.height, self.width))
        pixels = np.atleast_3d(resize(pixels, self.width, self.height))
        if not self.colour:
            grey = pixels if is_grey else pixels @ [[0.299], [0.587], [0.114]] + 0.5
            pixels = grey.astype(np.uint8).repeat(3, axis=2)
        shape = {
            "aspect": width / height,
            "pixels": float(width * height),
            "valid_share": 1.0 if valid is None else float(valid.mean()),
        }
        return Photo(np.ascontiguousarray(pixels), shape | self._exposure(pixels))

    def _exposure(self, pixels: Array) -> dict[str, float]:
        step = max(min(pixels.shape[:2]) // 100, 1)
        red, green, blue = np.moveaxis(pixels[::step, ::step], 2, 0)
        most, least = (
            np.maximum(np.maximum(red, green), blue),
            np.minimum(np.minimum(red, green), blue),
        )
        # A side view can be nearly all backdrop, so only the rest of the frame is judged here.
        if np.mean(most > _BLACK) < 0.002:
            raise SampleError("underexposed", "the frame is black")
        if np.mean(least < _WHITE) < 0.002:
            raise SampleError("overexposed", "the frame is blown out")
        return {
            "black_share": float(np.mean(most <= _BLACK)),
            "blown_share": float(np.mean(most >= _WHITE)),
            "brightness": float(most.mean()) / 255,
            "contrast": float(most.std()) / 255,
            "colourfulness": float((most - least).mean()) / 255,
        }

    def fit(self, samples: Sequence[Any]) -> Self:
        return self

    def measure(self, sample: Photo) -> dict[str, float]:
        return sample.measures

    def domain(self, measures: Sequence[dict[str, float]]) -> dict[str, Range]:
        seen = seen_ranges(measures)
        exposure, camera = "check the exposure", "check the lens and the camera's settings"

        def share(name: str, status: str) -> Range:
            most = seen[name][1]
            limits = (None, most + (1 - most) * 0.4)
            return Range(usual=(None, most + 0.05), limits=limits, remedy=exposure, status=status)

        def at_least(name: str, factor: float, remedy: str, status: str = "out_of_range") -> Range:
            least = seen[name][0]
            return Range(
                usual=(least * 0.8, None),
                limits=(least * factor, None),
                remedy=remedy,
                status=status,
            )

        fewest, (low, high) = min(seen["pixels"][0], self.width * self.height), seen["aspect"]
        return {
            "valid_share": at_least("valid_share", 0.6, "too much is transparent", "low_coverage"),
            "black_share": share("black_share", "underexposed"),
            "blown_share": share("blown_share", "overexposed"),
            "brightness": at_least("brightness", 0.4, exposure, "underexposed"),
            "contrast": at_least("contrast", 0.3, camera),
            "colourfulness": at_least("colourfulness", 0.2, camera),
            "aspect": Range.around((low, high), (low / 1.4, high * 1.4), "frame it as in training"),
            "pixels": Range(
                usual=(fewest * 0.8, None),
                limits=(fewest / 2, None),
                remedy="use a larger image",
                status="low_resolution",
            ),
        }

    def encode(self, sample: Photo) -> tuple[bytes, ReadOptions]:
        from edge_runtime.formats.image import encode_png

        # At the training photo's shape, so that it passes the same checks.
        width = max(round(self.height * sample.measures["aspect"]), 1)
        return encode_png(resize(sample.pixels, width, self.height)), ReadOptions()


class PhotoPreprocess(Framing):
    kind: Literal["photo"] = "photo"
    size: int = Field(default=224, ge=16, le=2048)  # the shorter side
    multiple: PositiveInt = 32  # Both sides are rounded to this.
    square: bool = False  # for networks that take nothing else

    def _frame(self, width: int, height: int) -> tuple[int, int]:
        def rounded(side: int) -> int:
            pixels = self.size if self.square else self.size * side / min(width, height)
            return max(round(pixels / self.multiple), 1) * self.multiple

        return rounded(width), rounded(height)

    def prepare(self, sample: Photo) -> Named:
        return {"image": np.ascontiguousarray(sample.pixels.transpose(2, 0, 1))}
