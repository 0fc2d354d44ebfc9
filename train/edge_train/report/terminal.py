"""Printing a review."""

from pydantic import ValidationError

from edge_runtime.cli.terminal import Cell, print_table
from edge_train.report.review import shown_bias
from edge_train.report.run_report import REPORT, SUMMARY, review_of
from edge_train.report.summary import Scores, Summary, summarise
from edge_train.run import Run


def _rounded(value: float | None, places: int) -> float | None:
    return None if value is None else round(value, places)


def _cells(scores: Scores) -> dict[str, Cell]:
    model = scores.model
    return {
        "samples": model.rows,
        "refused": model.refused,
        "RMSE": model.rmse,
        "RMSE of the baseline": scores.baseline.rmse if scores.baseline else None,
        "RMSE of the mean": model.mean_rmse,
        "MAE": model.mae,
        "MAPE, %": _rounded(model.mape, 1),
        "bias": shown_bias(model),
        "R2": _rounded(model.r2, 3),
        "rank agreement": _rounded(model.rank, 3),
        "share in the 90% interval": _rounded(scores.coverage, 3),
    }


def print_summary(summary: Summary) -> None:
    """A column for each label and set, as a terminal has no room for one for each measure."""
    columns = [_cells(scores) for scores in summary.scores]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print_table(
        ["", *(f"{x.label} ({x.unit}), {x.part}" for x in summary.scores)],
        [row for row in rows if any(cell is not None for cell in row[1:])],
    )
    for warning in summary.warnings:
        print(f"Warning: {warning}")


def print_review(run: Run) -> None:
    try:
        print_summary(Summary.model_validate_json((run.folder / SUMMARY).read_bytes()))
    except (OSError, ValidationError):  # A run is whole without it.
        print_summary(summarise(review_of(run.record)))
    if (run.folder / REPORT).exists():
        print(f"The report is {run.folder / REPORT}")
