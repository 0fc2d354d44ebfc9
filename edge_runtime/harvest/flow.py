"""From biomass per area to the flow into a machine."""

from collections.abc import Sequence
from typing import Any

from edge_runtime.errors import InputError
from edge_runtime.labels import FAR_ABOVE, G_M2_PER, Basis
from edge_runtime.schema import nearest


def intake_kg_m(kg_m2: float, cut_fraction: float, moisture: float, width_m: float) -> float:
    """Fresh mass per metre driven. Times the speed, it is the flow. Fresh `kg_m2`: no moisture."""
    return kg_m2 * cut_fraction / (1 - moisture) * width_m


def kg_m2_in(unit: str, what: str) -> float:
    """One of `unit` in kg/m2."""
    if unit not in G_M2_PER:
        raise InputError(
            f"{what} in '{unit}', and a feed rate needs mass per area ({', '.join(G_M2_PER)}). "
            "Train with such a --unit, or with --footprint if the labels are quadrat masses."
        )
    return G_M2_PER[unit] / 1000


def require_basis(basis: Any, owner: str, remedy: str) -> Basis:
    if basis not in ("dry", "fresh"):
        raise InputError(f"{owner} does not say whether its mass is dry or fresh. {remedy}")
    return "dry" if basis == "dry" else "fresh"


def choose_label(names: Sequence[str], chosen: str | None, owner: str) -> str:
    """Never a guess among several: one species' mass would pass for the whole crop's."""
    if chosen is None and len(names) != 1:
        raise InputError(
            f"{owner} has {', '.join(names) or 'no label with a unit'}. "
            "Name the whole crop's mass in harvester.label."
        )
    if chosen is not None and chosen not in names:
        raise InputError(f"{owner} has no '{chosen}' (harvester.label). {nearest(chosen, names)}")
    return chosen or names[0]


def is_far_above(detail: object) -> bool:
    """Whether a refusal's detail is that of `Label.accept` for a value past all training labels."""
    return FAR_ABOVE in str(detail)
