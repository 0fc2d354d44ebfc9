"""What every kind of preprocessing provides."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, field_validator
from typing_extensions import Self

from edge_runtime.arrays import Named
from edge_runtime.domain import Range
from edge_runtime.errors import InputError
from edge_runtime.formats.cloud import MAX_POINTS
from edge_runtime.schema import Strict
from edge_runtime.units import LengthUnit

GROUND_METHODS = ("class", "none", "estimate")


def band_names(names: Any) -> Any:
    """Band names as a list or with commas between them, in any usual spelling."""
    if names is None:
        return None
    from edge_runtime.formats.image import band_name

    names = names.split(",") if isinstance(names, str) else names
    if not isinstance(names, list | tuple):
        return names
    found = tuple(band_name(str(name)) for name in names)
    if len(set(found)) < len(found) or "" in found:
        raise ValueError("each band needs a name of its own")
    return found


class ReadOptions(Strict):
    """How to read samples. What is left out comes from the bundle."""

    ground: str | None = None  # one of GROUND_METHODS, or the path of a terrain model
    cloud_unit: LengthUnit | None = None  # for clouds that state none
    bands: tuple[str, ...] | None = None  # for images that name none, in order
    max_points: int = Field(default=MAX_POINTS, ge=1, le=MAX_POINTS)

    _names = field_validator("bands", mode="before")(band_names)

    @field_validator("ground")
    @classmethod
    def _method_or_file(cls, ground: str | None) -> str | None:
        if ground is None or ground in GROUND_METHODS or Path(ground).is_file():
            return ground
        raise ValueError(f"'{ground}' is not class, none, estimate or a terrain model file")


class Preprocess(Strict):
    """Settings that travel in the bundle, with the code that applies them."""

    suffixes: ClassVar[tuple[str, ...]]  # of the files to take from a folder
    trim_m: float | None = Field(default=None, ge=0)  # off the edges, if training cut the plots
    alleys: bool = False  # whether it then took heights above the soil around them

    @abstractmethod
    def declare(self, options: ReadOptions, typical: bytes) -> Self:
        """Record how the training samples are read, given the user's options and one of them."""

    def require(self, options: ReadOptions) -> None:
        """Raise `InputError` if no sample could be read with these options."""

    @abstractmethod
    def read(self, data: bytes, options: ReadOptions) -> Any:
        """Decode and clean one sample, or raise `SampleError`."""

    @abstractmethod
    def fit(self, samples: Sequence[Any]) -> Self:
        """Take constants, such as scale, from the training samples. It never sees a label."""

    @abstractmethod
    def measure(self, sample: Any) -> dict[str, float]:
        """What is compared with the training data, and reported beside each value."""

    @abstractmethod
    def domain(self, measures: Sequence[dict[str, float]]) -> dict[str, Range]:
        """The accepted range of each measure, from those of the training samples."""

    @abstractmethod
    def prepare(self, sample: Any) -> Named:
        """The model's inputs, without a batch axis. Their shapes depend only on the settings."""

    def resampled(self, points: int) -> Self:
        """The same settings with another number of sampled points."""
        raise InputError("--points is only for models that sample a point cloud.")

    @abstractmethod
    def encode(self, sample: Any) -> tuple[bytes, ReadOptions]:
        """A small file that `read` turns into a like sample, and the options to read it with."""
