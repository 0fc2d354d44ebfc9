"""`biomass train`, `compare` and `tune`."""

import argparse
import shlex
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_runtime.cli.parsing import (
    Commands,
    add_command,
    add_plot_options,
    add_read_options,
    count,
    labelled_inputs,
    read_options,
)
from edge_runtime.progress import Progress, silent
from edge_train.team import is_first

if TYPE_CHECKING:
    from edge_train.request import Request
    from edge_train.scores import MaskScore

MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def register(commands: Commands) -> None:
    train = add_command(commands, "train", "Train a model on labelled samples", _train, "train")
    tune = add_command(commands, "tune", "Search for a recipe's best settings", _tune, "train")
    compare = add_command(commands, "compare", "Score models on the same folds", _compare, "train")
    recipes = ", ".join(
        sorted(path.stem for path in Path(__file__).with_name("recipes").glob("*.yaml"))
    )
    for parser in (train, tune, compare):
        add = parser.add_argument
        add(
            "table", type=Path, metavar="LABELS", help="with a path column, or plot IDs and --field"
        )
        add("--label", required=True, metavar="COL", help="the columns to predict", **MANY)
        add("--unit", help="such as g/m2, t/ha or kg/tree; one, or one per label", **MANY)
        add("--basis", choices=["dry", "fresh", "none"], help="one, or one per label", **MANY)
        several = MANY if parser is compare else {}
        add(
            "--recipe", metavar="NAME", help=f"{recipes}; default: by the kind of sample", **several
        )
        add("--set", metavar="KEY=VALUE", help="change the recipe, as in epochs=20", **MANY)
        add("--where", metavar="COL=VALUE", help="use only these rows, as in stage=heading", **MANY)
        add("--group", metavar="COL", help="keep rows that share this column in one fold")
        add("--leave-out", metavar="COL", help="hold out each value of this column in turn")
        add("--footprint", metavar="WxH", help="metres; turns mass per quadrat into mass per area")
        add("--masks", type=Path, metavar="TABLE", help="photos and class masks, if not in LABELS")
        add("--teacher", metavar="RECIPE|RUN", help="distil this model into the recipe's network")
        add("--fine-tune", type=Path, metavar="RUN", help="start from this run's network")
        add_read_options(parser)
        add_plot_options(parser, inputs=True)
        add("--seed", type=int, default=0)
        add(
            "--out",
            type=Path,
            metavar="DIR",
            help="default: in runs/; repeat the command to resume",
        )
    tune.add_argument("--trials", type=count, default=50)
    tune.add_argument(
        "--over", metavar="KEY=A,B", help="try each value instead; bands=subsets", **MANY
    )
    add = compare.add_argument
    add("--loss", metavar="NAME", help="focal-l1, mse, pscdr, scdr, conr or rnc", **MANY)
    add("--over", metavar="KEY=A,B", help="a line for each value, as in tau=0.1,0.5", **MANY)
    add("--ablate", action="store_true", help="also with each of a recipe's modules off")
    add("--repeats", type=count, default=1, metavar="N", help="train each model with N seeds")
    add("--test", action="store_true", help="score the test rows of the split column")


def _request(args: argparse.Namespace, progress: Progress) -> "Request":
    from edge_runtime.units import parse_size
    from edge_train.request import Request

    request = Request(
        args.table,
        args.label,
        args.unit,
        recipe=args.recipe if isinstance(args.recipe, str) else None,
        settings=args.set,
        bases=[None if basis == "none" else basis for basis in args.basis or ["none"]],
        footprint_m=parse_size(args.footprint, "--footprint") if args.footprint else None,
        options=read_options(args),
        where=args.where,
        group=args.group,
        leave_out=args.leave_out,
        masks=args.masks,
        teacher=args.teacher,
        seed=args.seed,
        fine_tune=args.fine_tune,
    )
    if not (files := labelled_inputs(args)):
        return request
    from edge_train.fields import request_for_field, samples_folder

    recipes = args.recipe if isinstance(args.recipe, list) else ()
    request, notes = request_for_field(request, files, samples_folder(args.out), recipes, progress)
    for note in notes if is_first() else ():
        print(note, file=sys.stderr)
    return request


def _print_masks(score: "MaskScore") -> None:
    from edge_runtime.cli.terminal import print_table

    print(f"On {score.masks} held-out masks: mIoU {score.mean_iou:.3f},", end=" ")
    print(f"pixel accuracy {score.pixel_accuracy:.3f}")
    print_table(
        ["class", "IoU", "precision"], [[c, x, score.precision[c]] for c, x in score.iou.items()]
    )


def _progress() -> AbstractContextManager[Progress]:
    """Of the processes that torchrun starts, only the first speaks."""
    from edge_runtime.cli.terminal import progress_bars

    return progress_bars() if is_first() else nullcontext(silent)


def _train(args: argparse.Namespace) -> None:
    from edge_train.report.terminal import print_review
    from edge_train.training import train

    with _progress() as progress:
        run = train(_request(args, progress), args.out, progress)
    if not is_first():
        return
    record, model = run.record, run.record.model
    if record.mask_score:
        _print_masks(record.mask_score)
    data = "simulated samples" if model.simulated else "samples"
    print(f"{model.recipe} on {model.samples} {data}, scored by {record.plan.validation}")
    print_review(run)
    if model.composition:
        print(f"These are taken as the parts of one whole: {', '.join(model.composition.parts)}.")
    elif record.plan.recipe.composition and len(model.labels) > 1:
        print(
            "There are no fractions: a label may be a total. Name the parts in --set composition."
        )
    print(f"The run is in {run.folder}. Next: biomass export --target cpu-fp32")


def _compare(args: argparse.Namespace) -> None:
    from edge_train.comparison.comparing import compare
    from edge_train.comparison.entries import Lineup
    from edge_train.comparison.terminal import print_comparison

    lineup = Lineup(args.recipe, args.loss, args.over, args.ablate, args.repeats, args.test)
    with _progress() as progress:
        comparison = compare(_request(args, progress), lineup, args.out, progress)
    if is_first():
        print_comparison(comparison)


def _tune(args: argparse.Namespace) -> None:
    from edge_runtime.cli.terminal import print_table
    from edge_train.tuning import tune

    with _progress() as progress:
        folder, trials = tune(_request(args, progress), args.trials, args.over, args.out, progress)
    if not is_first():
        return
    names, shown = list(trials[0].rmse), trials if args.over else trials[:10]
    print_table(
        ["settings", *(f"RMSE of {name}" for name in names)],
        [[" ".join(trial.settings), *map(trial.rmse.get, names)] for trial in shown],
    )
    print(f"All {len(trials)} trials are in {folder / 'trials.csv'}.")
    print("The best score is optimistic, because the same folds chose it. To train with it, add:")
    print(shlex.join(["--set", *trials[0].settings]))
