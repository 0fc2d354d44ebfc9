"""The config's `harvester` section."""

from datetime import date
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator
from typing_extensions import Self

from edge_runtime.labels import Basis
from edge_runtime.paths import LocalPath
from edge_runtime.schema import Strict

WETTEST = 0.95


class Header(Strict):
    """The cutter bar. Its middle is measured from the position antenna."""

    width_m: float = Field(ge=0.5, le=25)
    ahead_m: float = Field(ge=-15, le=15)
    left_m: float = Field(default=0, ge=-15, le=15)
    state: Literal["live", "always_down"] = "live"


class DroneMap(Strict):
    """Biomass from an earlier flight. What the file itself states need not be given."""

    file: LocalPath
    max_age_days: float = Field(gt=0, le=365)
    crs: str | None = None
    unit: str | None = None
    basis: Basis | None = None
    flown: date | None = None


class Harvester(Strict):
    target_kg_s: float = Field(gt=0, le=300)  # of crop as cut, with its water
    cut_fraction: float = Field(gt=0, le=1)  # the share of the standing mass that is taken in
    moisture: float | Literal["live"] | None = None  # water, as a share of the fresh mass
    header: Header
    min_speed_m_s: float = Field(ge=0.2, le=8)
    max_speed_m_s: float = Field(ge=0.2, le=8)
    delay_s: float = Field(default=1.0, ge=0, le=5)  # from advice to a change of speed
    brake_m_s2: float = Field(default=1.0, ge=0.2, le=5)
    accelerate_m_s2: float = Field(default=0.25, gt=0, le=2)
    antenna_height_m: float | None = Field(default=None, gt=0, le=8)  # above the soil
    view_m: float = Field(default=8, ge=2, le=40)  # how far past the header the crop is measured
    slant_deg: float | None = Field(default=None, ge=10, le=90)  # of the training scans; 90 is down
    min_coverage: float = Field(default=0.8, ge=0.3, le=1)
    max_fix_error_m: float = Field(default=0.3, gt=0, le=3)
    label: str | None = None  # of the model or the map, if it has several
    map: DroneMap | None = None

    @field_validator("moisture", mode="before")
    @classmethod
    def _share_of_water(cls, given: Any) -> Any:
        text = str(given).strip().lower()
        if given is None or text == "live":
            return given and text
        try:
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            share = -1
        if not 0 < share <= WETTEST:
            raise ValueError(
                f"write the water's share of the fresh mass, above 0 and up to {WETTEST}, "
                "as in 0.13 or 13%; or write live"
            )
        return share

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_speed_m_s >= self.max_speed_m_s:
            raise ValueError("min_speed_m_s must be below max_speed_m_s")
        if self.accelerate_m_s2 > self.brake_m_s2:
            raise ValueError("accelerate_m_s2 must not be above brake_m_s2")
        return self

    def reach_m(self, speed_m_s: float) -> float:
        """How far the machine goes before it can have stopped, once told to."""
        return speed_m_s * self.delay_s + speed_m_s**2 / (2 * self.brake_m_s2)
