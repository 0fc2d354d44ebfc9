"""Dispatch, and the translation of errors into messages and exit codes."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from edge_runtime.cli import device, files, plots, simulation, station
from edge_runtime.errors import CheckError, InputError

_MODULES = {
    "demo": "amqtt",
    "geo": "pyogrio rasterio",
    "lidar": "dpkt velodyne_decoder",
    "lidar,ros": "ouster",
    "position": "pymavlink pynmeagps serial",
    "record": "mcap",
    "ros": "rosbags zenoh",
    "video": "av",
}
_EXTRAS = {module: extra for extra, modules in _MODULES.items() for module in modules.split()}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="biomass", description="Crop biomass per plot, from LiDAR and cameras, on the vehicle."
    )
    package = metadata.distribution("edge-biomass")
    parser.add_argument("--version", action="version", version=package.version)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for entry in package.entry_points.select(group="edge_biomass.commands"):
        entry.load()(commands)
    for module in (files, plots, device, station, simulation):
        module.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Some terminals cannot show every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args.handler(args)
        sys.stdout.flush()
    except (InputError, CheckError) as error:
        print(f"biomass: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except ModuleNotFoundError as error:
        module = str(error.name).partition(".")[0]
        extra = _EXTRAS.get(module, args.extra)
        if extra is None:
            raise
        remedy = f"In the edge-biomass checkout, run: pip install '.[{extra}]'"
        if module == "ouster":  # It pins a psutil that has no wheel for aarch64.
            remedy += " && pip install --no-deps ouster-sdk==1.0.1"
        print(f"biomass: {error.name} is not installed. {remedy}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0
