"""`biomass predict` and `biomass inspect`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edge_runtime.cli.parsing import (
    Commands,
    add_backend,
    add_command,
    add_plot_options,
    add_read_options,
    field_files,
    read_options,
)
from edge_runtime.errors import InputError

if TYPE_CHECKING:
    from edge_runtime.mapping.field import FieldFiles
    from edge_runtime.messages import Estimate
    from edge_runtime.predictor import Predictor


def register(commands: Commands) -> None:
    summary = "Write a table of biomass for sample files, or for the plots of a field"
    parser = add_command(commands, "predict", summary, _predict)
    add = parser.add_argument
    add("bundle", type=Path, metavar="BUNDLE")
    add("inputs", type=Path, nargs="+", metavar="INPUT", help="files or folders")
    add(
        "--out",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="CSV; with --plots also .geojson, .gpkg, .tif or .png; default: standard output",
    )
    add("--masks", type=Path, metavar="DIR", help="save class masks here")
    add("--calibration", type=Path, action="append", default=[], metavar="FILE", help="apply it")
    add_read_options(parser)
    add_backend(parser)
    add_plot_options(parser)

    parser = add_command(commands, "inspect", "Show what is in any input or bundle", _inspect)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true")
    add_read_options(parser)
    add_plot_options(parser)


def _predict(args: argparse.Namespace) -> None:
    from edge_runtime.predictor import Predictor

    files, options = field_files(args, args.inputs), read_options(args)
    predictor = Predictor(args.bundle, options, args.backend, calibrations=args.calibration)
    others = [args.bundle, *args.calibration, *([Path(args.ground)] if args.ground else [])]
    if args.masks and (files or not predictor.model.classes):
        raise InputError("--masks needs single photos, and a model trained on class masks.")
    if files:
        _predict_field(predictor, files, args.out, others)
    else:
        _predict_samples(predictor, args, others)


def _predict_samples(predictor: "Predictor", args: argparse.Namespace, others: list[Path]) -> None:
    from edge_runtime.cli.terminal import progress_bars
    from edge_runtime.files import check_outputs, write_atomically
    from edge_runtime.report import find_samples, mask_paths, predict_files, results_csv

    files = find_samples(args.inputs, predictor.model.preprocess.suffixes)
    if len({path.stem for path in files}) < len(files):
        print("Some files share a plot_id. The column `file` tells them apart.", file=sys.stderr)
    for out in args.out:
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out {out} must end in .csv. Maps need --plots.")
    check_outputs(args.out, [*others, *files])
    masks = mask_paths(args.masks, files) if args.masks else None
    with progress_bars() as progress:
        estimates = predict_files(predictor, files, progress, masks)
    table = results_csv(predictor, files, estimates)
    for out in args.out:
        write_atomically(out, table.encode(errors="replace"))
    if not args.out:
        sys.stdout.write(table)
    _print_count(estimates, "samples", bool(args.out))


def _predict_field(
    predictor: "Predictor", files: "FieldFiles", outs: list[Path], others: list[Path]
) -> None:
    from edge_runtime.cli.terminal import progress_bars
    from edge_runtime.mapping.outputs import columns_of, output_paths, plots_csv, write_results
    from edge_runtime.mapping.predicting import predict_plots

    paths = output_paths(outs, [*others, files.plots, *files.paths()])
    with progress_bars() as progress:
        results = predict_plots(predictor, files, progress)
    for path in paths:
        write_results(results, path)
    if not paths:
        sys.stdout.write(plots_csv(results.plots, columns_of(results)))
    for problem in results.problems:
        print(f"Left out {problem}", file=sys.stderr)
    if not results.plots.id_column:
        note = "has no column of unique IDs, so its plots are numbered from 1 in its own order"
        print(f"{files.plots} {note}.", file=sys.stderr)
    _print_count(results.estimates, "plots", bool(paths))
    if paths:
        print(f"Wrote {', '.join(map(str, paths))}", file=sys.stderr)


def _print_count(estimates: Sequence["Estimate"], noun: str, always: bool) -> None:
    refused = sum(estimate.status != "ok" for estimate in estimates)
    if always or refused:
        note = f"; for the other {refused}, see status and detail" if refused else ""
        count = len(estimates)
        print(f"{count - refused} of {count} {noun} have a value{note}.", file=sys.stderr)


def _inspect(args: argparse.Namespace) -> None:
    import yaml

    from edge_runtime.inspection import inspect_file

    if args.plots and (files := field_files(args, [args.file])):
        _inspect_plots(files, args)
        return
    facts = inspect_file(args.file, args.id, args.crs, read_options(args))
    if args.json:
        print(json.dumps(facts, indent=1))
    else:
        print(yaml.safe_dump(facts, sort_keys=False, default_flow_style=None), end="")


def _inspect_plots(files: "FieldFiles", args: argparse.Namespace) -> None:
    from edge_runtime.cli.terminal import progress_bars
    from edge_runtime.formats.table import format_csv
    from edge_runtime.mapping.heights import describe_plots

    with progress_bars() as progress:
        rows = describe_plots(files, read_options(args), progress)
    header = list(dict.fromkeys(key for row in rows for key in row))
    table = format_csv(header, [[row.get(key) for key in header] for row in rows])
    print(json.dumps(rows, indent=1) if args.json else table.rstrip("\n"))
