"""The config's `plots`, `pose`, `lidar` and `camera` sections."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator
from typing_extensions import Self

from edge_runtime.paths import LocalPath
from edge_runtime.schema import Strict

ALLEYS = "alleys"
Angle = Annotated[float, Field(ge=-360, le=360)]
Offset = Annotated[float, Field(ge=-15, le=15)]


class PlotSettings(Strict):
    file: LocalPath
    id: str | None = None  # the column
    crs: str | None = None  # for a file that states none
    trim_m: float | None = Field(default=None, ge=0)
    cell_m: PositiveFloat | None = None  # The file is then a field's boundary.

    def edge_m(self, trained_m: float | None) -> float:
        """As given, or else as the model's training plots were cut. Cells have no edge effect."""
        usual_m = 0.15 if trained_m is None else trained_m
        return (0 if self.cell_m else usual_m) if self.trim_m is None else self.trim_m


class PoseSettings(Strict):
    position: str | None = None  # the source's name, if several give one
    attitude: str | None = None
    max_gap_s: float = Field(default=0.5, gt=0, le=2)


class Mount(Strict):
    """The body's axes are forward, left and up, from the point that the position refers to."""

    lever_arm_m: tuple[Offset, Offset, Offset] = (0, 0, 0)
    mount_deg: tuple[Angle, Angle, Angle]  # roll, pitch and yaw; a pitch of 90 looks down
    boresight_deg: tuple[Angle, Angle, Angle] = (0, 0, 0)  # then these, about the body's axes
    lag_s: float = Field(default=0, ge=-2, le=2)  # how late the sensor's stamps are
    level: bool = False  # A gimbal or flat ground holds it level, so only the heading is used.
    max_angle_deg: float = Field(default=30, gt=0, le=180)  # from straight down

    @field_validator("mount_deg")
    @classmethod
    def _not_radians(cls, angles: tuple[float, ...]) -> tuple[float, ...]:
        if any(
            abs(abs(angle) - turn) < 0.005 for angle in angles for turn in (math.pi / 2, math.pi)
        ):
            raise ValueError("these look like radians; give degrees")
        return angles


class Lidar(Mount):
    min_range_m: float = Field(default=1, ge=0)  # Nearer returns are the vehicle itself.


class Camera(Mount):
    mount_deg: tuple[Angle, Angle, Angle] = (0, 90, 0)  # down, with the picture's top forward
    size_px: tuple[PositiveInt, PositiveInt] | None = None  # that the intrinsics are for
    focal_px: float | None = Field(default=None, ge=50)  # Without it, a photo's tags give it.
    centre_px: tuple[float, float] | None = None
    distortion: tuple[float, ...] = ()  # OpenCV's k1, k2, p1, p2, k3
    canopy_m: float = Field(ge=0, le=100)  # the crop's height, at which pixels are placed
    flying_height_m: PositiveFloat  # as planned, to catch a ground on the wrong datum
    field_alt_m: float | Literal["home"] | None = None  # in place of a terrain model

    @field_validator("field_alt_m", mode="wrap")
    @classmethod
    def _number_or_home(cls, given: Any, validate: Any) -> Any:
        try:
            return validate(given.lower() if isinstance(given, str) else given)
        except ValueError as error:
            raise ValueError("give a number of metres, or home") from error

    @model_validator(mode="after")
    def _whole_intrinsics(self) -> Self:
        if (self.focal_px or self.centre_px or self.distortion) and not self.size_px:
            raise ValueError("give size_px, the width and height that the intrinsics are for")
        if self.canopy_m >= self.flying_height_m:
            raise ValueError("canopy_m must be below flying_height_m; both are in metres")
        if len(self.distortion) not in (0, 4, 5, 8):
            raise ValueError("distortion has 4, 5 or 8 numbers, in OpenCV's order")
        return self
