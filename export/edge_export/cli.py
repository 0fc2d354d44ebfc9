"""`biomass export`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from edge_runtime.cli.parsing import Commands, add_command, count
from edge_runtime.errors import InputError
from edge_runtime.targets import TARGETS

if TYPE_CHECKING:
    from edge_export.report import Report


def register(commands: Commands) -> None:
    parser = add_command(commands, "export", "Make a checked bundle from a run", _export, "train")
    add = parser.add_argument
    add("run", type=Path, nargs="?", metavar="RUN", help="default: the latest trained from here")
    add("--target", choices=TARGETS, required=True)
    add("--prune", metavar="RATIO", help="the share of channels to remove, or auto")
    add("--points", type=count, metavar="N", help="sampled points; default: as trained")
    add("--steps", type=count, metavar="N", help="of fine-tuning; default 600")
    add("--calibration", choices=["minmax", "entropy", "percentile"], help="default: the best")
    add(
        "--limit",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="the gate: rms=0.2 bias=0.1 worst=0.75 (of the held-out RMSE) rank=0.95",
    )
    add("--data", type=Path, metavar="DIR", help="the label table's folder, if it has moved")
    add("--out", type=Path, metavar="BUNDLE", help="default: RECIPE-TARGET.bundle")


def _export(args: argparse.Namespace) -> None:
    from pydantic import ValidationError

    from edge_export.exporting import GateError, export
    from edge_export.options import ExportOptions
    from edge_runtime.cli.terminal import progress_bars
    from edge_runtime.schema import first_problem
    from edge_train.run import read_run

    given = {
        key: getattr(args, key) for key in ("target", "prune", "points", "steps", "calibration")
    }
    limits = dict(text.partition("=")[::2] for text in args.limit)
    try:
        fields = {key: value for key, value in given.items() if value is not None}
        options = ExportOptions.model_validate(fields | {"limits": limits})
    except ValidationError as error:
        where, problem = first_problem(error)
        if where[0] == "prune":
            raise InputError("--prune takes a ratio from 0 to below 1, or auto.") from error
        raise InputError(f"--limit {problem.removeprefix('limits.')}") from error
    run = read_run(args.run)
    out = args.out or Path(f"{run.record.model.recipe}-{args.target}.bundle")
    print(
        f"Exporting {'' if args.run else 'the latest run, '}{run.folder} for {args.target}",
        flush=True,
    )
    try:
        with progress_bars() as progress:
            report = export(run, out, options, args.data, progress)
    except GateError as error:
        _print_report(error.report)
        raise
    _print_report(report)
    print(f"The gate passed. Wrote {out} ({out.stat().st_size / 1e6:.2g} MB).")


def _print_report(report: "Report") -> None:
    from edge_runtime.cli.terminal import Cell, print_table

    rows: list[list[Cell]] = []
    for column, final in enumerate(report.steps[-1].agreements):
        label = f"{final.label.name} ({final.label.unit})"
        for step in report.steps:
            a = step.agreements[column]
            errors = [
                round(x, 4) for x in (a.rms, a.bias, a.worst, a.rank, step.label_rmse[column])
            ]
            rows.append([label, step.name, step.size_mb, step.latency_ms, *errors])
            label = ""
        limits = [*map(final.allowed, ("rms", "bias", "worst")), final.limits.rank]
        rows.append(["", "limit", None, None, *limits, None])
    print_table(
        ["label", "step", "MB", "CPU ms", "RMS diff", "bias", "worst", "rank", "label RMSE"], rows
    )
    print(f"Checked on {report.samples} samples and {report.views} views, with {report.backend}.")
    print("Differences are from the trained model. Label RMSE is on samples that it has seen.")
    for note in report.notes:
        print(note)
