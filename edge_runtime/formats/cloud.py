"""A point cloud in memory."""

from dataclasses import dataclass

import numpy as np

from edge_runtime.arrays import F64, Array
from edge_runtime.errors import SampleError

MAX_POINTS = 20_000_000
GROUND_CLASS = 2
NOISE_CLASSES = (7, 18)


@dataclass(frozen=True)
class Cloud:
    xyz: F64  # (n, 3), finite, in metres, z up; quickest with contiguous columns
    classes: Array | None = None  # ASPRS classes
    crs_wkt: str | None = None
    metres_per_unit: float = 1.0  # of the file's x and y, to look up a terrain model

    @classmethod
    def from_columns(cls, columns: list[Array], scales: tuple[float, float]) -> "Cloud":
        """From x, y, z and perhaps classes, with metres per horizontal and vertical unit."""
        with np.errstate(invalid="ignore"):
            xyz = np.stack(columns[:3], dtype=np.float64).T
        return cls.from_rows(xyz, columns[3] if len(columns) > 3 else None, scales)

    @classmethod
    def from_rows(
        cls,
        xyz: F64,
        classes: Array | None,
        scales: tuple[float, float],
        crs_wkt: str | None = None,
    ) -> "Cloud":
        """Takes `xyz` over, and drops the missing returns."""
        valid, zeros = np.ones(len(xyz), bool), np.ones(len(xyz), bool)
        for column in xyz.T:
            # Besides NaN, some drivers mark a missing return with the largest float.
            valid &= (column < 1e12) & (column > -1e12)
            zeros &= column == 0
        if np.count_nonzero(zeros) > 1:  # Livox and Ouster drivers mark one with zeros.
            valid &= ~zeros
        if not valid.all():
            xyz, classes = xyz.T.compress(valid, 1).T, None if classes is None else classes[valid]
        if scales != (1, 1):
            xyz *= (scales[0], scales[0], scales[1])
        return cls(xyz, classes, crs_wkt, scales[0])


def check_count(points: int, limit: int) -> None:
    if points > limit:
        detail = f"the cloud claims {points:,} points, and the limit for one is {limit:,}"
        raise SampleError("too_large", detail)


def check_whole(found: int, claimed: int) -> None:
    if found < claimed:
        detail = f"the file is truncated: it holds {found:,} of its {claimed:,} points"
        raise SampleError("bad_input", detail)


def wanted_fields(names: list[str]) -> list[int]:
    """The positions of x, y, z and, if there is one, the class among a file's fields."""
    lower = [name.lower().removeprefix("scalar_") for name in names]
    if not {"x", "y", "z"} <= set(lower):
        raise SampleError("bad_input", f"no x, y and z among the fields {', '.join(names[:12])}")
    return [lower.index(name) for name in ("x", "y", "z", "classification") if name in lower]
