"""`biomass plots grid` and `biomass plots cells`."""

import argparse
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from edge_runtime.cli.parsing import Commands, add_command, count
from edge_runtime.errors import InputError

if TYPE_CHECKING:
    from edge_runtime.formats.plots import Plots


def register(commands: Commands) -> None:
    summary = "Make a plot file"
    group = commands.add_parser("plots", help=summary, description=f"{summary}.")
    kinds = group.add_subparsers(title="commands", metavar="COMMAND", required=True)

    grid = add_command(kinds, "grid", "Lay out a trial from its four outer corners", _grid)
    grid._negative_number_matcher = re.compile(r"-\d")  # Else -96.2,40.5 is taken for an option.
    add = grid.add_argument
    add(
        "--corners",
        required=True,
        nargs="+",
        metavar="X,Y",
        help="four, in order around the trial, longitude or easting first; or a file of them. "
        "Plot 1 is at the first, and row 1 runs to the second",
    )
    add("--rows", required=True, type=count)
    add("--columns", "--cols", required=True, type=count, help="plots in each row")
    add("--size", metavar="WxL", help="of a plot in metres, along the row and across it")
    add("--serpentine", action="store_true", help="number every second row backwards")
    add("--first", type=int, default=1, metavar="N", help="the first plot's number")

    cells = add_command(kinds, "cells", "Cover a field with square cells", _cells)
    cells.add_argument("boundary", type=Path, metavar="BOUNDARY", help="the field's outline")
    cells.add_argument("--side", required=True, type=float, metavar="METRES")
    for parser in (grid, cells):
        parser.add_argument("--crs", help="of coordinates that are not degrees, as in EPSG:32614")
        parser.add_argument(
            "--out", type=Path, metavar="FILE", help=".geojson or .gpkg; default: standard output"
        )


def _grid(args: argparse.Namespace) -> None:
    from edge_runtime.formats.corners import parse_corners, read_corners
    from edge_runtime.formats.grids import corner_grid
    from edge_runtime.units import parse_size

    files = [path for path in map(Path, args.corners) if path.suffix[1:].isalpha()]
    corners, crs = (
        read_corners(files[0], args.crs) if files else parse_corners(args.corners, args.crs)
    )
    size_m = parse_size(args.size, "--size") if args.size else None
    plots = corner_grid(corners, args.rows, args.columns, crs, size_m, args.serpentine, args.first)
    _write(plots, args.out, files)


def _cells(args: argparse.Namespace) -> None:
    from edge_runtime.formats.grids import square_cells
    from edge_runtime.formats.plots import read_plots

    boundary = read_plots(args.boundary, crs=args.crs)
    _write(square_cells(boundary, args.side), args.out, [args.boundary])


def _write(plots: "Plots", out: Path | None, inputs: list[Path]) -> None:
    from edge_runtime.files import check_outputs, write_atomically
    from edge_runtime.formats.plots import encode_geojson, encode_geopackage

    encoders = {".geojson": encode_geojson, ".json": encode_geojson, ".gpkg": encode_geopackage}
    if out is None:
        sys.stdout.write(encode_geojson(plots).decode())
    elif out.suffix.lower() in encoders:
        check_outputs([out], inputs)
        write_atomically(out, encoders[out.suffix.lower()](plots))
    else:
        raise InputError(f"--out {out} must end in .geojson or .gpkg.")
    (lon, lat), area_m2 = plots.centres()[0], plots.areas_m2().mean()
    print(
        f"{len(plots):,} plots of {area_m2:.4g} m2 on average. "
        f"Plot {plots.ids[0]} is at longitude {lon:.6f}, latitude {lat:.6f}.",
        file=sys.stderr,
    )
