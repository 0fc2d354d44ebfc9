"""Field calibration: which plots to cut, and the calibration that their cuts give."""

from dataclasses import dataclass
from pathlib import Path

from edge_calibration.field_fit import (
    MIN_CUTS,
    MIN_CUTS_FOR_LINE,
    Fit,
    fit_correction,
    spread_over,
)
from edge_calibration.field_results import Results, read_results
from edge_calibration.field_sheet import (
    blank_columns,
    has_weights,
    plot_ids_of,
    read_cuts,
    read_sheet,
)
from edge_runtime.bundle import ModelCard, read_bundle
from edge_runtime.correction import Calibration, Cut
from edge_runtime.errors import InputError
from edge_runtime.formats.plot_ids import repeated
from edge_runtime.formats.table import format_csv
from edge_runtime.labels import MIN_RESIDUALS, Basis, Label
from edge_runtime.schema import nearest


@dataclass(frozen=True)
class FieldFit:
    calibration: Calibration
    fits: list[Fit]
    notes: list[str]


def _labels(model: ModelCard, name: str | None) -> list[Label]:
    """The label with this name, or all that can be corrected."""
    shares = model.composition.parts if model.composition and model.composition.whole else ()
    known = {label.name: label for label in model.labels if label.name not in shares}
    if name in shares or not known:
        raise InputError("Shares of a whole cannot be scaled. Calibrate a mass instead.")
    if name is not None and name not in known:
        raise InputError(f"The model has no label '{name}'. {nearest(name, known)}")
    return list(known.values()) if name is None else [known[name]]


def _rows_by_plot(results: Results, rows: list[int]) -> dict[str, list[int]]:
    plot_ids = plot_ids_of(results.table)
    found: dict[str, list[int]] = {}
    for row in rows:
        found.setdefault(plot_ids[row], []).append(row)
    return found


def suggest_cuts(
    bundle: Path,
    results: Path,
    count: int = 12,
    label: str | None = None,
    survey: str | None = None,
) -> str:
    """A blank cut sheet, as CSV, for plots that span the predicted range."""
    opened = read_bundle(bundle)
    labels = _labels(opened.manifest.model, label)
    found, first = read_results(results, opened.hash, survey), labels[0]
    raw = found.raw(first.name)
    plots = [(x, rows[0]) for x, rows in _rows_by_plot(found, list(raw)).items() if len(rows) == 1]
    if not MIN_CUTS <= count <= len(plots):
        raise InputError(
            f"--cuts must be at least {MIN_CUTS}, and at most the number of plots with one value "
            f"in {results}, which is {len(plots)}."
        )
    places = {name: found.table.text(name) for name in ("lon", "lat") if found.table.has(name)}
    blanks = blank_columns(first) if len(labels) == 1 else [x.name for x in labels]
    # In the order of the results, which is nearer the order of a walk.
    chosen = [plots[n] for n in sorted(spread_over([raw[row] for _, row in plots], count))]
    return format_csv(
        ["plot_id", *places, f"predicted_{first.name}", *blanks],
        (
            [plot_id, *(cells[row] for cells in places.values()), raw[row], *[None] * len(blanks)]
            for plot_id, row in chosen
        ),
    )


def _matched(
    measured: dict[str, float], results: Results, name: str, sheet: Path
) -> tuple[list[Cut], list[str]]:
    """The cuts with the model's values, and the cut plots for which it gave none."""
    raw, rows_of, path = results.raw(name), _rows_by_plot(results, results.rows), results.table.path
    cuts, unused = [], []
    for plot_id, value in sorted(measured.items(), key=lambda cut: rows_of.get(cut[0], [])):
        if plot_id not in rows_of:
            bare = plot_id.casefold().lstrip("0")
            alike = [x for x in rows_of if x.casefold().lstrip("0") == bare]
            hint = f"Did you mean '{alike[0]}'? " if alike else ""
            raise InputError(
                f"{sheet} has a cut of plot '{plot_id}', which is not in {path}. {hint}"
                "Plot IDs are text, and must match exactly."
            )
        values = {raw[row] for row in rows_of[plot_id] if row in raw}
        if len(values) > 1:
            raise InputError(f"{path} has different results for plot '{plot_id}'. Keep one.")
        if values:
            cuts.append(Cut(plot_id=plot_id, raw=values.pop(), measured=value))
        else:
            unused.append(plot_id)
    return cuts, unused


def _notes(fit: Fit, unused: list[str]) -> list[str]:
    correction, name = fit.correction, fit.correction.label.name
    notes = [f"Left out, with no result for {name}: {', '.join(unused)}."] if unused else []
    if fit.rmse_rejected is not None:
        notes.append(
            f"A correction would not lower the error of {name} (it gives {fit.rmse_rejected:.4g}), "
            "so the values stay as they are, and only the intervals change."
        )
    elif len(correction.cuts) < MIN_CUTS_FOR_LINE:
        notes.append(f"With under {MIN_CUTS_FOR_LINE} cuts, {name} gets a scale and no offset.")
    if not correction.label.interval:
        notes.append(f"{name} will have no interval: that needs {MIN_RESIDUALS} cuts.")
    ratio = sum(cut.measured for cut in correction.cuts) / sum(cut.raw for cut in correction.cuts)
    if not 0.5 < ratio < 2:
        notes.append(
            f"Warning: the cuts are {ratio:.2g} times the model's {name}. Check the areas, and "
            "whether the masses are dry or fresh."
        )
    return notes


def fit_field(
    bundle: Path,
    results: Path,
    sheet: Path,
    label: str | None = None,
    basis: Basis | None = None,
    survey: str | None = None,
) -> FieldFit:
    """Fit every label that the sheet has cuts of. `basis` is for a model that states none."""
    opened = read_bundle(bundle)
    model, found = opened.manifest.model, read_results(results, opened.hash, survey)
    labels, table = _labels(model, label), read_sheet(sheet, found.table, survey)
    weighed = has_weights(table)
    if weighed and len(labels) > 1:
        names = ", ".join(x.name for x in labels)
        raise InputError(f"Say with --label what the masses in {sheet} are of: {names}.")
    fits, notes = [], []
    for one in labels:
        if basis and one.basis and basis != one.basis:
            raise InputError(f"The model gives {one.basis} {one.name}. Leave out --basis {basis}.")
        if measured := read_cuts(table, one, weighed, one.basis or basis):
            cuts, unused = _matched(measured, found, one.name, sheet)
            fits.append(fit_correction(one, cuts))
            notes += _notes(fits[-1], unused)
            if empty := sorted(set(plot_ids_of(table)) - set(measured) - {""}):
                notes.append(f"Left out, with no {one.name} entered: {', '.join(empty)}.")
    if not fits:
        columns = dict.fromkeys([*blank_columns(labels[0]), labels[0].name])
        raise InputError(f"{sheet} has no cuts. Its columns can be: {', '.join(columns)}.")
    if several := repeated([x for x in plot_ids_of(table) if x]):
        notes.append(f"Averaged as quadrats of one plot: the rows of {', '.join(several)}.")
    calibration = Calibration(
        model=opened.name,
        model_hash=opened.hash,
        corrections=tuple(fit.correction for fit in fits),
        composition=model.composition,
    )
    return FieldFit(calibration, fits, notes)
