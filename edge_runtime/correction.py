"""A field calibration: the file, and the values that it corrects."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import Field, PositiveFloat, ValidationError

from edge_runtime.composition import Composition
from edge_runtime.errors import InputError
from edge_runtime.files import read_text, write_atomically
from edge_runtime.labels import MIN_RESIDUALS, Label, fraction_label
from edge_runtime.messages import Value
from edge_runtime.schema import Strict, first_problem

FORMAT = 1
MAX_CALIBRATION_BYTES = 16 << 20
CALIBRATED, BEYOND_CUTS, NO_INTERVAL = "calibrated", "beyond_cuts", "no_interval"
WHY_NO_INTERVAL = "no interval for"  # how each such remark begins


class Cut(Strict):
    plot_id: str
    raw: float
    measured: float


class Correction(Strict):
    """`scale * raw + offset`, of a whole plot. Clipping tiles at zero would raise their mean."""

    label: Label  # with the error and the interval that the cuts give
    scale: PositiveFloat
    offset: float
    cuts: tuple[Cut, ...] = Field(min_length=1)

    @property
    def formula(self) -> str:
        offset = f" {'-+'[self.offset > 0]} {abs(self.offset):.4g}" if self.offset else ""
        return f"{self.scale:.4g} x raw{offset}"

    def apply(self, raw: float) -> float:
        return self.label.clip(self.scale * raw + self.offset)

    def reaches(self, raw: float) -> bool:
        """Whether a value is among the cuts, or within half their range of them."""
        low, high = min(cut.raw for cut in self.cuts), max(cut.raw for cut in self.cuts)
        return low - (high - low) / 2 <= raw <= high + (high - low) / 2


class Calibration(Strict):
    format: int = FORMAT
    model: str
    model_hash: str
    corrections: tuple[Correction, ...] = Field(min_length=1)
    composition: Composition | None = None  # the model's, so that a table needs no bundle


def read_calibration(path: Path | str) -> Calibration:
    try:
        fields = json.loads(read_text(Path(path), MAX_CALIBRATION_BYTES))
        if fields["format"] > FORMAT:
            raise InputError(
                f"{path} has calibration format {fields['format']}, and this release reads up to "
                f"{FORMAT}. Upgrade edge-biomass."
            )
        return Calibration.model_validate(fields)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        cause = first_problem(error)[1] if isinstance(error, ValidationError) else error
        raise InputError(
            f"{path} is not a field calibration ({cause}). "
            "Make one with `biomass calibrate field fit`."
        ) from error


def write_calibration(path: Path, calibration: Calibration, replace: bool = False) -> None:
    """Without `replace`, another calibration is never overwritten: it may be another field's."""
    if not replace and path.exists() and read_calibration(path) != calibration:
        raise InputError(f"{path} holds another calibration. Name the file to write with --out.")
    write_atomically(path, calibration.model_dump_json(indent=1).encode() + b"\n")


def share_out(paths: Sequence[Path], model_hashes: Sequence[str]) -> list[list[Path]]:
    """The files that belong to each model. Raises `InputError` for one that belongs to none."""
    owners = [read_calibration(path) for path in paths]
    for path, owner in zip(paths, owners, strict=True):
        if owner.model_hash not in model_hashes:
            raise InputError(
                f"{path} was fitted for the model '{owner.model}' ({owner.model_hash}), not for "
                f"{' or '.join(model_hashes)}. Use that bundle, or fit the cuts again for this one."
            )
    return [
        [path for path, owner in zip(paths, owners, strict=True) if owner.model_hash == wanted]
        for wanted in model_hashes
    ]


def corrections_for(paths: Sequence[Path], model_hash: str) -> dict[str, Correction]:
    corrections: dict[str, Correction] = {}
    for path in share_out(paths, [model_hash])[0]:
        for correction in read_calibration(path).corrections:
            if corrections.setdefault(correction.label.name, correction) != correction:
                raise InputError(
                    f"{path} and an earlier calibration both correct {correction.label.name}. "
                    "Give only the one for this field."
                )
    return corrections


def reported(label: Label, output: float | None, raw: float | None = None) -> Value:
    """A value with its interval, rounded as it is published."""
    if output is None:
        return Value(unit=label.unit, basis=label.basis)
    value, low, high = _shown(label.clip(output)), None, None
    if label.interval:
        half_width = label.interval.half_width(value)
        most = 1 if label == fraction_label(label.name, label.interval) else math.inf
        low, high = _shown(label.clip(value - half_width)), _shown(min(value + half_width, most))
    return Value(value=value, low=low, high=high, raw=raw, unit=label.unit, basis=label.basis)


def _shown(number: float) -> float:
    return float(f"{number:.6g}")


def correct(
    raw: Mapping[str, float], corrections: Mapping[str, Correction], composition: Composition | None
) -> tuple[dict[str, Value], list[str]]:
    """The values that the corrections change, and the flags that go with them."""
    values = {
        name: reported(correction.label, correction.apply(raw[name]), raw[name])
        for name, correction in corrections.items()
    }
    if composition and corrections.keys() & set(composition.parts):
        parts = {
            name: corrections[name].apply(raw[name]) if name in corrections else raw[name]
            for name in composition.parts
        }
        shares = composition.complete(parts)
        for name in composition.fraction_names:
            values[name] = reported(fraction_label(name), shares.get(name), raw.get(name))
    beyond = not all(correction.reaches(raw[name]) for name, correction in corrections.items())
    return values, [CALIBRATED, *[BEYOND_CUTS] * beyond] if corrections else []


def why_no_interval(values: Mapping[str, Value]) -> str | None:
    """The cause, if any of these values lacks its interval."""
    causes: dict[str, list[str]] = {}
    for name, x in values.items():
        if x.value is None or x.low is not None:
            continue
        if x.raw is None:
            cause = f"the model was exported with fewer than {MIN_RESIDUALS} held-out errors of it"
        elif name.endswith("_fraction"):
            cause = "its parts were corrected"
        else:
            cause = f"the calibration has fewer than {MIN_RESIDUALS} cuts"
        causes.setdefault(cause, []).append(name)
    found = [f"{WHY_NO_INTERVAL} {', '.join(names)}: {cause}" for cause, names in causes.items()]
    return "; ".join(found) or None
