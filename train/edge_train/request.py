"""What the user asks to train."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_runtime.labels import Basis
from edge_runtime.preprocess.base import ReadOptions


@dataclass(frozen=True)
class Request:
    table: Path
    labels: Sequence[str]  # columns; `mask` alone stands for the cover of each class
    units: Sequence[str]  # one for all labels, or one each
    recipe: str | None = None  # by default, the best for the kind of sample
    settings: Sequence[str] = ()  # KEY=VALUE
    bases: Sequence[Basis | None] = (None,)
    footprint_m: tuple[float, float] | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    where: Sequence[str] = ()  # COLUMN=VALUE: use only such rows
    group: str | None = None
    leave_out: str | None = None
    masks: Path | None = None  # a table with path and mask columns, if not the label table
    teacher: str | None = None  # a recipe, or a run whose recipe to use
    seed: int = 0
    fine_tune: Path | None = None  # a run whose network and settings to start from
    cutting: Mapping[str, Any] = field(default_factory=dict)  # how plots were cut from a field

    @property
    def is_cover(self) -> bool:
        return [name.lower() for name in self.labels] == ["mask"]
