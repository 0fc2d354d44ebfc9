"""Which rows are held out from which fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edge_runtime.arrays import Array, Mask
from edge_runtime.errors import InputError
from edge_runtime.formats.table import Table

FOLDS = 5
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True)
class Folds:
    names: Array  # for each row: its fold, or train, validation or test
    method: str
    cross_validated: bool = True
    groups: tuple[str, ...] = ()  # of each row, if the user named any
    # The cells of the columns that group rows, as typed. Leaks are looked for in these.
    columns: dict[str, list[str]] = field(default_factory=dict)

    @property
    def test(self) -> Mask:
        return np.asarray((self.names == "test") & (not self.cross_validated))

    @property
    def final(self) -> Mask:
        """The rows that the shipped model is fitted on."""
        return np.asarray((self.names == "train") | self.cross_validated)

    def held_out(self) -> list[Mask]:
        """The rows left out of each fit that comes before the final one."""
        return [self.names == name for name in np.unique(self.names) if self.cross_validated]

    def scored(self, test: bool = False) -> list[tuple[Mask, Mask]]:
        """The fitted and the predicted rows of each fit that gives a score."""
        single = self.final, self.test if test else ~self.final & ~self.test
        return [(~rows, rows) for rows in self.held_out()] or [single]


def group_key(name: str) -> str:
    """`Site A` and `site  a` are one group."""
    return " ".join(name.casefold().split())


def _filled(table: Table, column: str) -> Array:
    cells = [group_key(cell) for cell in table.text(column)]
    if "" in cells:
        raise InputError(f"{table.where(cells.index(''))} has no '{column}'.")
    return np.array(cells, dtype=object)


def _deal(groups: Array, seed: int) -> Array:
    """Whole groups into folds of like size, largest first."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    filled, fold_of = np.zeros(FOLDS, int), np.zeros(len(sizes), int)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of[group] = filled.argmin()
        filled[fold_of[group]] += sizes[group]
    return fold_of[group_of]


def _split(table: Table, groups: Array, seed: int) -> Folds:
    names = _filled(table, "split") if table.has("split") else np.full(len(groups), "train", object)
    for row, name in enumerate(names):
        if name not in _SPLITS:
            raise InputError(f"{table.where(row)}: split '{name}' is not train, val or test.")
        names[row] = _SPLITS[name]
    training = np.flatnonzero(names == "train")
    if "validation" in names or not len(training):
        return Folds(names, "the split column", cross_validated=False)
    # Intervals and export limits need residuals, and test rows may influence nothing.
    names[training[_deal(groups[training], seed) == 0]] = "validation"
    return Folds(names, "a fifth of the training rows", cross_validated=False)


def assign_folds(
    table: Table,
    hashes: Sequence[str],
    group: str | None,
    leave_out: str | None,
    seed: int,
    once: bool = False,
) -> Folds:
    """With `once`, there is a single fit even if the table has no `split` column."""
    named = group or leave_out
    folds = _assign(table, hashes, group, leave_out, seed, once)
    return replace(folds, groups=tuple(_filled(table, named)) if named else ())


def _assign(
    table: Table,
    hashes: Sequence[str],
    group: str | None,
    leave_out: str | None,
    seed: int,
    once: bool,
) -> Folds:
    # With no groups, copies of one file still share a fold.
    groups = _filled(table, group) if group else np.array(hashes, dtype=object)
    if leave_out and table.has("split") and "test" in _split(table, groups, seed).names:
        raise InputError("--leave-out would train on the test rows. Remove the split column first.")
    if leave_out:
        return Folds(_filled(table, leave_out), f"leaving out each {leave_out}")
    if table.has("split") or once:
        return _split(table, groups, seed)
    if table.has("fold"):
        names = _filled(table, "fold")
        splits_groups = group and len(set(zip(groups, names, strict=True))) > len(set(groups))
        return Folds(names, "the fold column" + (f", and not by {group}" if splits_groups else ""))
    names = _deal(groups, seed).astype(str).astype(object)
    return Folds(names, f"folds grouped by {group}" if group else "seeded folds")
