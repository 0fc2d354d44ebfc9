"""`biomass evaluate` and `biomass explain`."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from edge_runtime.cli.parsing import (
    Commands,
    add_backend,
    add_command,
    add_plot_options,
    add_read_options,
    labelled_inputs,
    read_options,
)
from edge_runtime.errors import InputError
from edge_train.cli import MANY


def register(commands: Commands) -> None:
    summary = "Score a bundle on labelled samples, and write a report"
    evaluate = add_command(commands, "evaluate", summary, _evaluate, "train")
    add = evaluate.add_argument
    add("bundle", type=Path, metavar="BUNDLE")
    add("table", type=Path, metavar="LABELS", help="a table with a path column")
    add("--label", metavar="COL", help="the columns, if not named as in training", **MANY)
    add("--unit", help="of the columns, if not as in training; one, or one per label", **MANY)
    add("--footprint", metavar="WxH", help="of the quadrats, if not as in training")
    add("--where", metavar="COL=VALUE", help="use only these rows, as in split=test", **MANY)
    add("--group", metavar="COL", help="also score each value of this column")
    add(
        "--calibration",
        type=Path,
        metavar="FILE",
        action="append",
        default=[],
        help="score what it corrects, on the plots that were not cut for it",
    )
    add("--out", type=Path, metavar="FILE", help="HTML; default: MODEL-on-LABELS.html")
    add("--json", action="store_true", help="print the scores as JSON")
    add_plot_options(evaluate, inputs=True)

    explain = add_command(commands, "explain", "Draw what drove one prediction", _explain, "train")
    add = explain.add_argument
    add("bundle", type=Path, metavar="BUNDLE")
    add("input", type=Path, metavar="INPUT", help="one cloud or image")
    add("--label", metavar="NAME", help="default: the model's first")
    add("--cells", type=int, metavar="N", help="about this many parts; more take longer")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="PNG, or PLY for a cloud; default: INPUT-explained.png",
    )
    for parser in (evaluate, explain):
        add_read_options(parser)
        add_backend(parser)


def _evaluate(args: argparse.Namespace) -> None:
    from edge_runtime.cli.terminal import progress_bars
    from edge_runtime.files import write_atomically
    from edge_runtime.predictor import Predictor
    from edge_runtime.units import parse_size
    from edge_train.evaluation import evaluate
    from edge_train.evaluation_labels import Labelled
    from edge_train.report.page import render
    from edge_train.report.summary import summarise
    from edge_train.report.terminal import print_summary

    out = args.out or Path(f"{args.bundle.stem}-on-{args.table.stem}.html")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out} must end in .html.")
    footprint_m = parse_size(args.footprint, "--footprint") if args.footprint else None
    labelled = Labelled(args.table, args.label, args.unit, footprint_m, args.where)
    predictor = Predictor(args.bundle, read_options(args), args.backend, None, args.calibration)
    with progress_bars() as progress:
        known = None
        if files := labelled_inputs(args):
            from edge_train.fields import labelled_field, samples_folder

            labelled, known, notes = labelled_field(
                predictor, labelled, files, samples_folder(None), progress
            )
            for note in notes:
                print(note, file=sys.stderr)
        review = evaluate(predictor, labelled, args.group, progress, known)
    # The table that was scored may be one made for a field's samples.
    review = replace(review, title=review.title.replace(labelled.table.name, args.table.name))
    write_atomically(out, render(review).encode(errors="replace"))
    if args.json:
        print(summarise(review).model_dump_json(indent=1))
    else:
        print_summary(summarise(review))
        print(f"The report is {out}")


def _explain(args: argparse.Namespace) -> None:
    from edge_runtime.cli.terminal import progress_bars
    from edge_runtime.files import check_outputs, write_atomically
    from edge_runtime.predictor import Predictor
    from edge_train.explain_picture import draw_png, encode_ply
    from edge_train.explaining import explain

    out = args.out or Path(f"{args.input.stem}-explained.png")
    check_outputs([out], [args.bundle, args.input])
    predictor = Predictor(args.bundle, read_options(args), args.backend)
    suffixes = [".png", ".ply"] if predictor.model.preprocess.kind == "cloud" else [".png"]
    if out.suffix.lower() not in suffixes:
        raise InputError(f"--out {out} must end in {' or '.join(suffixes)}.")
    with progress_bars() as progress:
        found = explain(predictor, args.input, args.label, args.cells, progress)
    is_cloud = out.suffix.lower() == ".ply"
    write_atomically(out, encode_ply(found) if is_cloud else draw_png(found, args.input.name))
    print(f"{found.label.name} is {found.value.value:.4g} {found.label.unit}. Wrote {out}")
