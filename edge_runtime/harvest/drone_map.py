"""Biomass by position, from an earlier flight's results."""

import math
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

import numpy as np
import shapely
from pydantic import TypeAdapter, ValidationError

from edge_runtime.arrays import F64, Mask
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.regions import Regions
from edge_runtime.formats.plots import Plots, read_plots
from edge_runtime.harvest.advisor import HEAVY
from edge_runtime.harvest.flow import choose_label, is_far_above, kg_m2_in, require_basis
from edge_runtime.harvest.settings import DroneMap

_DAY_S = 86_400
_PLAUSIBLE_KG_M2 = (0.02, 40)  # for a field's median: from a thin sward to sugar cane


def _number(cell: Any) -> float:
    """NaN unless it is a mass. Maps mark a gap with 0 or -9999, and neither is bare ground."""
    try:
        return float(cell) if 0 < float(cell) < math.inf and cell is not True else math.nan
    except (TypeError, ValueError):
        return math.nan


def _above_range(values: F64, marks: list[str], name: str) -> Mask:
    """A flag does not say which end of the range was passed. In doubt, it is the top."""
    flagged = np.array([f"unusual_{name}" in mark for mark in marks])
    usual = values[~flagged & np.isfinite(values)]
    return np.asarray(flagged & ~(values < (np.median(usual) if len(usual) else 0)))


class MappedCrop:
    def __init__(self, settings: DroneMap, label: str | None, utc_s: Callable[[], float]) -> None:
        self._settings, self._utc_s, self._name = settings, utc_s, settings.file.name
        plots = read_plots(settings.file, crs=settings.crs, named=False)
        with_unit = [name for name in plots.columns if f"{name}_unit" in plots.columns]
        label = choose_label(list(plots.columns) if label else with_unit, label, self._name)
        masses = np.array([_number(cell) for cell in plots.columns[label]])
        statuses = plots.columns.get("status", ["ok"] * len(plots))
        masses[[status != "ok" for status in statuses]] = np.nan
        if np.isnan(masses).all():
            raise InputError(f"{self._name} has no plot with the status ok and a value of {label}.")
        masses[list(map(is_far_above, plots.columns.get("detail", [""] * len(plots))))] = HEAVY
        rows = np.flatnonzero(masses > 0).tolist()
        plots, measured = plots.subset(rows), np.isfinite(masses[rows])
        if not measured.any():
            raise InputError(f"{self._name} has only plots that are past the model's range.")
        unit = self._stated(plots, f"{label}_unit", "unit")
        self._kg_m2 = masses[rows] * kg_m2_in(str(unit), f"{self._name} gives {label}")
        self.basis = require_basis(
            self._stated(plots, f"{label}_basis", "basis"), self._name, "Write one of those."
        )
        usual = float(np.median(self._kg_m2[measured]))
        self.most_kg_m2 = float(self._kg_m2[measured].max())
        if not _PLAUSIBLE_KG_M2[0] <= usual <= _PLAUSIBLE_KG_M2[1]:
            raise InputError(
                f"{self._name}: no crop has {usual:.3g} kg/m2. Is it really in {unit}?"
            )
        marks = [str(cell) for cell in plots.columns.get("flags", [""] * len(plots))]
        heights_m = np.array(
            [_number(x) for x in plots.columns.get("height_m", [None] * len(plots))]
        )
        past = _above_range(self._kg_m2, marks, label) | _above_range(heights_m, marks, "height_m")
        self._kg_m2[past] = HEAVY
        simulated = any("simulated_model" in mark for mark in marks)
        self.flags = ("drone_map", "simulated_model") if simulated else ("drone_map",)
        self._taken_s = self._times_s(plots)
        if problem := self._too_old():
            raise InputError(f"{problem}. Fly again, or raise harvester.map.max_age_days.")
        self.frame = LocalFrame.around(plots.shapes, plots.crs)
        shapes = plots.to_crs(self.frame.crs).shapes
        self._regions = Regions(shapes)
        self.kg_m2_at(shapely.get_coordinates(shapes[0]))  # This loads the kernels.

    def _stated(self, plots: Plots, column: str, key: str) -> Any:
        """What the file says, or else the config. If both do, they must agree."""
        cells = [*plots.columns.get(column, ()), getattr(self._settings, key)]
        found = sorted({str(cell).strip() for cell in cells if cell})
        if not found:
            raise InputError(f"{self._name} has no {column}. Give it in harvester.map.{key}.")
        if len(found) > 1:
            raise InputError(
                f"{self._name} and harvester.map.{key} give {' and '.join(found[:3])} as the "
                f"{key}. There must be only one."
            )
        return found[0]

    def _times_s(self, plots: Plots) -> F64:
        flown, parse = self._settings.flown, TypeAdapter(datetime).validate_python
        cells = [str(x or flown or "") for x in plots.columns.get("time", [None] * len(plots))]
        seconds = {}
        for cell in set(cells):
            try:
                moment = parse(cell)
            except ValidationError as error:
                said = f"'{cell[:40]}' is not an ISO 8601 time" if cell else "a plot has no time"
                remedy = "Correct it" if cell else "Give the flight's date in harvester.map.flown"
                raise InputError(f"{self._name}: {said}. {remedy}.") from error
            seconds[cell] = moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
        return np.array([seconds[cell] for cell in cells])

    def _too_old(self) -> str | None:
        days = (self._utc_s() - self._taken_s.max()) / _DAY_S
        limit = self._settings.max_age_days
        return f"{self._name} is {days:.1f} days old, past {limit:g}" if days > limit else None

    def require_current(self, now_ns: int) -> None:
        if problem := self._too_old():
            raise SampleError("stale_map", problem)
        # A board with no real-time clock boots in the past, where any map would look new.
        if self._taken_s.max() > self._utc_s() + _DAY_S:
            raise SampleError("stale_map", f"{self._name} is from the future; check the clock")

    def kg_m2_at(self, xy: F64) -> F64:
        """Where plots overlap, the latest counts."""
        since_s = self._utc_s() - self._settings.max_age_days * _DAY_S
        found = np.full(len(xy), np.nan)
        groups = self._regions.group(xy)
        for plot, rows in sorted(groups, key=lambda x: (self._taken_s[x[0]], self._kg_m2[x[0]])):
            if self._taken_s[plot] >= since_s:
                found[rows] = self._kg_m2[plot]
        return found
