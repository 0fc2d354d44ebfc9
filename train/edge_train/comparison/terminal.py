"""A comparison as text."""

import math

from edge_runtime.cli.terminal import Cell, print_table
from edge_train.comparison.comparing import TABLE, Comparison
from edge_train.comparison.table import Difference, LabelTable

_MARKS = {"better": " <", "worse": " >", "cannot tell": "  "}


def _print_label(table: LabelTable) -> None:
    size = table.lines[0].score.rmse
    digits = max(2 - math.floor(math.log10(size / 2)), 0) if size else 0

    def gap(difference: Difference | None) -> str:
        if not difference:
            return ""
        value, low, high = (f"{x:+.{digits}f}" for x in (difference.value, *difference.interval))
        return f"{value} ({low} to {high}){_MARKS[difference.verdict]}"

    header = ["#", "model", "loss", "RMSE", "MAE", "MAPE %", "minus baseline"]
    header += ["other", "minus other", "refused", "ms"]
    rows: list[list[Cell]] = [
        [
            *(x.number, f"{x.model} {x.variant}".strip(), x.loss),
            "{:.{n}f} ({:.{n}f} to {:.{n}f})".format(x.score.rmse, *x.interval, n=digits),
            round(x.score.mae, digits),
            x.score.mape and round(x.score.mape, 1),
            *(gap(x.from_baseline), x.other_line, gap(x.from_other)),
            *(x.score.refused or None, x.latency_ms and round(x.latency_ms, 2)),
        ]
        for x in table.lines
    ]
    used = [n for n in range(len(header)) if any(row[n] for row in rows)]
    print_table([header[n] for n in used], [[row[n] for n in used] for row in rows])
    print(f"In brackets: 90% intervals, from resampling {table.resampled}.")


def print_comparison(comparison: Comparison) -> None:
    data = "simulated samples" if comparison.simulated else "samples"
    for table in comparison.tables:
        print(
            f"{table.label}, {table.unit}: {table.rows} {data}, scored by {comparison.validation}"
        )
        _print_label(table)
    print("Differences are in RMSE: < is better, > is worse, and no mark means cannot tell.")
    print("The best of many lines is a little optimistic, because the same rows chose it.")
    for warning in comparison.warnings:
        print(f"Warning: {warning}")
    print(f"The table is in {comparison.folder / TABLE}.")
