"""`biomass calibrate field`: suggest, fit and apply."""

import argparse
import shlex
import sys
from pathlib import Path

from edge_runtime.cli.parsing import Commands, add_command, count
from edge_runtime.errors import InputError


def register(subcommands: Commands) -> None:
    summary = "Correct a model for a new field or season, from a dozen cut samples"
    field = subcommands.add_parser("field", help=summary, description=f"{summary}.")
    steps = field.add_subparsers(title="steps, in order", metavar="STEP", required=True)
    suggest = add_command(steps, "suggest", "Write a sheet of the plots to cut", _suggest)
    fit = add_command(steps, "fit", "Fit a calibration to the filled-in sheet", _fit)
    apply = add_command(steps, "apply", "Correct results that were already collected", _apply)
    for parser in (suggest, fit):
        parser.add_argument("bundle", type=Path, metavar="BUNDLE")
        parser.add_argument("--label", metavar="NAME", help="what is cut, if the model has several")
    apply.add_argument("calibration", type=Path, metavar="CALIBRATION")
    for parser in (suggest, fit, apply):
        add = parser.add_argument
        add("results", type=Path, metavar="RESULTS", help="a table from `predict` or `collect`")
        add("--survey", metavar="NAME", help="if the table holds several")
    suggest.add_argument("--cuts", type=count, default=12, metavar="N", help="default: 12")
    fit.add_argument("sheet", type=Path, metavar="CUTS", help="the cut sheet")
    fit.add_argument("--basis", choices=["dry", "fresh"], help="for a model that states none")
    fit.add_argument("--out", type=Path, metavar="FILE", help="default: MODEL.calibration.json")
    for parser in (suggest, apply):
        parser.add_argument(
            "--out", type=Path, metavar="FILE", help="CSV; default: standard output"
        )


def _write_table(text: str, out: Path | None) -> None:
    from edge_runtime.files import write_atomically

    if out and out.suffix.lower() != ".csv":
        raise InputError(f"--out {out} must end in .csv.")
    if out:
        write_atomically(out, text.encode())
    else:
        sys.stdout.write(text)


def _suggest(args: argparse.Namespace) -> None:
    from edge_calibration.field import suggest_cuts

    if args.out and args.out.exists():  # It may hold a day's weighing by now.
        raise InputError(f"{args.out} exists already. Remove it, or choose another --out.")
    sheet = suggest_cuts(args.bundle, args.results, args.cuts, args.label, args.survey)
    _write_table(sheet, args.out)
    words = ["biomass", "calibrate", "field", "fit", args.bundle, args.results, args.out or "CUTS"]
    for option in ("label", "survey"):
        words += [f"--{option}", value] if (value := getattr(args, option)) else []
    print(f"Cut these {args.cuts} plots and fill in the sheet. Then run:", file=sys.stderr)
    print(shlex.join(map(str, words)), file=sys.stderr)


def _fit(args: argparse.Namespace) -> None:
    from edge_calibration.field import fit_field
    from edge_runtime.cli.terminal import print_table
    from edge_runtime.correction import write_calibration

    if args.out and args.out.suffix.lower() != ".json":
        raise InputError(f"--out {args.out} must end in .json.")
    fitted = fit_field(args.bundle, args.results, args.sheet, args.label, args.basis, args.survey)
    out = args.out or Path(f"{fitted.calibration.model}.calibration.json")
    for fit in fitted.fits:
        correction, label = fit.correction, fit.correction.label
        print_table(
            ["plot_id", f"cut ({label.unit})", "raw", "corrected by the other cuts"],
            [
                [cut.plot_id, cut.measured, cut.raw, held_out]
                for cut, held_out in zip(correction.cuts, fit.held_out, strict=True)
            ],
        )
        print(f"{label.name} = {correction.formula}, from {len(correction.cuts)} cuts")
        print(
            f"Leave-one-out RMSE: {fit.rmse_before:.5g} {label.unit} before, "
            f"{fit.rmse_after:.5g} {label.unit} after."
        )
        if label.interval:
            typical = sum(fit.held_out) / len(fit.held_out)
            half_width = label.interval.half_width(typical)
            print(f"The 90% interval is now {half_width:.5g} each way, at {typical:.5g}.")
    for note in fitted.notes:
        print(note)
    write_calibration(out, fitted.calibration, replace=bool(args.out))
    print(f"Wrote {out}. Give it to `calibrate field apply`, `predict --calibration`,")
    print("or the config key `calibration`.")


def _apply(args: argparse.Namespace) -> None:
    from edge_calibration.field_results import apply_calibration

    if args.out and args.out.resolve() == args.results.resolve():
        raise InputError(f"--out {args.out} is the input. Choose another name.")
    table, corrected, rows = apply_calibration(args.calibration, args.results, args.survey)
    _write_table(table, args.out)
    others = ", and the others have no value or are of another model or survey"
    print(f"Corrected {corrected} of {rows} rows{others * (corrected < rows)}.", file=sys.stderr)
