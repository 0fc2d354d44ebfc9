"""From biomass per area to the flow into a machine."""

from edge_runtime.errors import InputError

_KG = {"mg": 1e-6, "g": 1e-3, "kg": 1.0, "t": 1e3, "Mg": 1e3, "lb": 0.45359237}
_M2 = {"m2": 1.0, "ha": 1e4, "ac": 4046.8564224, "ft2": 0.09290304}


def intake_kg_m(kg_m2: float, cut_fraction: float, moisture: float, width_m: float) -> float:
    """Fresh mass per metre driven. Times the speed, it is the flow. Fresh `kg_m2`: no moisture."""
    return kg_m2 * cut_fraction / (1 - moisture) * width_m


def kg_m2_in(unit: str, what: str) -> float:
    """One of `unit` in kg/m2."""
    mass, _, area = unit.partition("/")
    if mass not in _KG or area.lower() not in _M2:
        raise InputError(
            f"{what} is in '{unit}', and a feed rate needs mass per area, such as g/m2 or t/ha. "
            "Train with such a --unit, or with --footprint if the labels are quadrat masses."
        )
    return _KG[mass] / _M2[area.lower()]
