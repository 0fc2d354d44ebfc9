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
        raise InputError(f"Give {option} once for all labels, or once for each of the {count}.")
    return list(given) * (count // len(given))


def _normal_unit(unit: str) -> str:
    """One spelling for g/m², g/m^2 and g m-2."""
    unit = unit.strip().translate(str.maketrans("²⁻¹", "2-1", "^"))
    unit = re.sub(r"[ .·]m-2$", "/m2", unit)
    unit = re.sub(r"[ .·](\w+)-1$", r"/\1", unit)
    return re.sub(r"\s*/\s*", "/", unit).replace("/acre", "/ac")


def describe_labels(
    names: Sequence[str],
    units: Sequence[str],
    bases: Sequence[Basis | None],
    footprint_m: tuple[float, float] | None,
    values: F64,
) -> tuple[list[Label], F64]:
    """The labels, and the factor that converts each: a footprint makes a mass a mass per area."""
    labels, factors = [], np.ones(len(names))
    units, bases = _one_each("--unit", units, len(names)), _one_each("--basis", bases, len(names))
    for column, name in enumerate(names):
        unit = _normal_unit(units[column])
        if unit in MASSES and footprint_m:
            unit, factors[column] = f"{unit}/m2", 1 / (footprint_m[0] * footprint_m[1])
        known = values[~np.isnan(values[:, column]), column] * factors[column]
        if len(set(known)) < 2:
            raise InputError(f"The label '{name}' needs at least two different training values.")
        per = _PER.get(unit.partition("/")[2].lower())
        seen = (known.min(), known.max())
        labels.append(Label(name=name, unit=unit, basis=bases[column], per=per, seen=seen))
    return labels, factors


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
