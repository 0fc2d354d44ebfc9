"""What the label columns mean: unit, basis, and whether they are per area, tree or plant."""

import re
from collections.abc import Sequence
from itertools import combinations
from typing import Literal, TypeVar

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.composition import Composition
from edge_runtime.errors import InputError
from edge_runtime.labels import MASSES, Basis, Label

_PER: dict[str, Literal["area", "tree", "plant"]] = {
    "m2": "area",
    "ha": "area",
    "ac": "area",
    "ft2": "area",
    "tree": "tree",
    "plant": "plant",
}
Option = TypeVar("Option")


def _one_each(option: str, given: Sequence[Option], count: int) -> list[Option]:
    if len(given) not in (1, count):
        each = f" for all labels, or once for each of the {count}" if count > 1 else ""
        raise InputError(f"Give {option} once{each}.")
    return list(given) * (count // len(given))


def _normal_unit(unit: str) -> str:
    """One spelling for g/m², g/m^2 and g m-2."""
    unit = unit.strip().translate(str.maketrans("²⁻¹", "2-1", "^"))
    unit = re.sub(r"[ .·]m-2$", "/m2", unit)
    unit = re.sub(r"[ .·](\w+)-1$", r"/\1", unit)
    return re.sub(r"\s*/\s*", "/", unit).replace("/acre", "/ac")


def per_what(unit: str) -> Literal["area", "tree", "plant"] | None:
    return _PER.get(unit.partition("/")[2].lower())


def read_units(
    given: Sequence[str], count: int, footprint_m: tuple[float, float] | None
) -> tuple[list[str], F64]:
    """Each label's unit, and the factor into it: a footprint makes a mass a mass per area."""
    if not given:
        raise InputError("Give the labels' unit with --unit, as in g/m2, t/ha or kg/tree.")
    units = [_normal_unit(unit) for unit in _one_each("--unit", given, count)]
    factors = np.ones(count)
    for column, unit in enumerate(units):
        if unit in MASSES and footprint_m:
            units[column], factors[column] = f"{unit}/m2", 1 / (footprint_m[0] * footprint_m[1])
    return units, factors


def describe_labels(
    names: Sequence[str], units: Sequence[str], bases: Sequence[Basis | None], values: F64
) -> list[Label]:
    """`values` are the training rows', in the `units` that `read_units` gives."""
    labels, bases = [], _one_each("--basis", bases, len(names))
    for name, unit, basis, column in zip(names, units, bases, values.T, strict=True):
        known = column[~np.isnan(column)]
        if len(set(known)) < 2:
            raise InputError(f"The label '{name}' needs at least two different training values.")
        seen = (known.min(), known.max())
        labels.append(Label(name=name, unit=unit, basis=basis, per=per_what(unit), seen=seen))
    return labels


def is_mass(label: Label) -> bool:
    return label.unit.partition("/")[0] in (*MASSES, "bu")


def find_composition(
    labels: Sequence[Label], values: F64, named: Sequence[str]
) -> Composition | None:
    """The `named` labels; else those like the first in unit and basis, less any sum of others.

    If one of those is at least the rest together in every row, it may be their total. Then there is
    no composition, because wrong fractions are worse than none.
    """
    alike = [
        n for n, x in enumerate(labels) if (x.unit, x.basis) == (labels[0].unit, labels[0].basis)
    ]

    def equal(a: F64, b: F64) -> bool:
        known = ~np.isnan(a - b)
        return bool(known.any()) and np.allclose(
            a[known], b[known], rtol=0.01, atol=0.01 * np.nanstd(b)
        )

    def is_sum(column: int) -> bool:
        others = [n for n in alike if n != column][:12]
        subsets = (s for size in range(2, len(others) + 1) for s in combinations(others, size))
        return any(equal(values[:, subset].sum(axis=1), values[:, column]) for subset in subsets)

    names = [label.name for label in labels]
    if not set(named) <= set(names):
        raise InputError(f"--set composition must list some of the labels {', '.join(names)}.")
    parts = [names.index(name) for name in named] or [n for n in alike if not is_sum(n)]
    totals = values[:, parts].sum(axis=1)
    whole = next((w for w in (1.0, 100.0) if equal(totals, np.full(len(totals), w))), None)
    known = np.nan_to_num(values[:, parts])[~np.isnan(totals)]
    dominated = (2.02 * known >= known.sum(axis=1, keepdims=True)).all(axis=0).any()
    if len(parts) < 2 or not (named or whole or (is_mass(labels[0]) and not dominated)):
        return None
    return Composition(parts=tuple(names[n] for n in parts), whole=whole)
