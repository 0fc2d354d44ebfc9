"""Arguments that several commands share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from edge_runtime.errors import InputError
from edge_runtime.targets import BACKENDS
from edge_runtime.units import METRES_PER

if TYPE_CHECKING:
    from edge_runtime.mapping.field import FieldFiles
    from edge_runtime.preprocess.base import ReadOptions

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Commands,
    name: str,
    summary: str,
    handler: Callable[[argparse.Namespace], None],
    extra: str | None = None,
) -> argparse.ArgumentParser:
    """`extra` is what to install if the handler cannot import a library."""
    parser = commands.add_parser(name, help=summary, description=f"{summary}.")
    parser.set_defaults(handler=handler, extra=extra)
    return parser


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_backend(parser: argparse.ArgumentParser, default: str | None = "auto") -> None:
    parser.add_argument(
        "--backend",
        choices=BACKENDS,
        default=default,
        help="cpu runs a trt-* bundle without TensorRT",
    )


def add_read_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ground",
        metavar="METHOD",
        help="class, none (z is height), estimate, a terrain GeoTIFF, or with --plots, alleys",
    )
    parser.add_argument("--cloud-unit", choices=METRES_PER, help="for clouds that have no CRS")
    parser.add_argument("--bands", metavar="A,B,...", help="in order, for images that name none")


def read_options(args: argparse.Namespace) -> "ReadOptions":
    from pydantic import ValidationError

    from edge_runtime.preprocess.base import ReadOptions
    from edge_runtime.schema import first_problem

    # The models then get heights.
    ground = "none" if args.ground == "alleys" and getattr(args, "plots", None) else args.ground
    try:
        return ReadOptions(ground=ground, cloud_unit=args.cloud_unit, bands=args.bands)
    except ValidationError as error:
        raise InputError(f"--{first_problem(error)[1]}.") from error


def metres(text: str) -> float:
    if not 0 <= (length_m := float(text.replace(",", ".").removesuffix("m"))) < 1e4:
        raise argparse.ArgumentTypeError("must be a length in metres")
    return length_m


def add_plot_options(parser: argparse.ArgumentParser, inputs: bool = False) -> None:
    """With `inputs`, for commands whose own argument is a label table."""
    add = parser.add_argument_group("whole fields").add_argument
    if inputs:
        add(
            "--field",
            type=Path,
            nargs="+",
            action="extend",
            metavar="INPUT",
            help="GeoTIFFs or clouds to cut the plots from, or a flight's table of samples; "
            "LABELS then needs plot IDs, not paths",
        )
    add("--plots", type=Path, metavar="FILE", help="GeoJSON, Shapefile, GeoPackage or KML")
    add("--id", metavar="COL", help="the plot file's ID column, or several, as in block+plot")
    add("--crs", help="for files that state none, as in EPSG:32614")
    add("--trim", type=metres, metavar="METRES", help="off each edge; default: as in training")


def field_files(args: argparse.Namespace, inputs: Sequence[Path] | None) -> "FieldFiles | None":
    """None if the command was given no plot file."""
    if not args.plots:
        if args.id or args.crs or args.trim is not None:
            raise InputError("--id, --crs and --trim are for the plot file. Give it with --plots.")
        return None
    if not inputs:
        raise InputError("--plots needs the GeoTIFFs or clouds to cut. Give them with --field.")
    from edge_runtime.mapping.field import FieldFiles

    return FieldFiles(inputs, args.plots, args.id, args.crs, args.trim, args.ground == "alleys")


def labelled_inputs(args: argparse.Namespace) -> "FieldFiles | list[Path] | None":
    """What `--field` gave: a field with its plot file, or tables of a flight's samples."""
    return field_files(args, args.field) or args.field
