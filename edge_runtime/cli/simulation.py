"""`biomass simulate` and `biomass demo`."""

import argparse
import shlex
import sys
from pathlib import Path

from edge_runtime.cli.device import only_errors
from edge_runtime.cli.harvester import demo_harvester, simulate_harvester
from edge_runtime.cli.parsing import Commands, add_command, count

# For each kind of simulated set, the options that train on it.
_LABELS = {
    "wheat": "--label agb --unit g/m2 --basis dry",
    "quadrats": "--label agb --unit g/m2 --basis dry --ground none --footprint 1x1",
    "sward": "--label grass clover weeds --unit g/m2 --basis dry --recipe deeplab-forest",
    "orchard": "--label yield --unit kg/tree",
    "pots": "--label dry fresh height --unit g/plant g/plant cm --recipe fractal",
}
_FLIGHTS = ("flight", "crossing")


def register(commands: Commands) -> None:
    summary = "Write simulated samples, or a simulated flight, with their truth"
    parser = add_command(commands, "simulate", summary, _simulate)
    parser.add_argument(
        "--kind", choices=[*_LABELS, *_FLIGHTS], default="wheat", help="default: wheat, as clouds"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--count", type=count, default=100, help="samples or plots; default 100")
    parser.add_argument("--points", type=count, default=20_000, help="for wheat; default 20000")
    parser.add_argument("--seed", type=count, default=1)
    parser.add_argument("--harvester", action="store_true", help="a combine, in a closed loop")

    parser = add_command(commands, "demo", "Fly a simulated trial through the real service", _demo)
    parser.add_argument("--broker", metavar="URL", help="default: an embedded one, on loopback")
    parser.add_argument("--count", type=count, default=30, help="plots; default 30")
    parser.add_argument("--harvester", action="store_true", help="drive a combine instead")


def _simulate(args: argparse.Namespace) -> None:
    if args.harvester:
        simulate_harvester(args.out, args.seed)
    elif args.kind in _FLIGHTS:
        _simulate_flight(args)
    else:
        _simulate_samples(args)


def _simulate_samples(args: argparse.Namespace) -> None:
    from edge_runtime.sim.datasets import write_dataset

    table = write_dataset(args.out, args.kind, args.count, args.seed, args.points)
    print(f"Simulated the samples in {args.out}. Next:")
    print(f"biomass train {shlex.quote(str(table))} {_LABELS[args.kind]}")


def _simulate_flight(args: argparse.Namespace) -> None:
    from edge_runtime.sim.flight import LIDAR, MISMOUNTED, SimulatedFlight
    from edge_runtime.sim.flight_files import write_flight

    crossing = args.kind == "crossing"
    lidar = MISMOUNTED if crossing else LIDAR
    flight = SimulatedFlight(args.count, args.seed, lidar=lidar, crossing=crossing)
    config = shlex.quote(str(write_flight(args.out, flight)))
    print(f"Simulated {flight.path.times_s[-1]:.0f} s of flight over {args.count} plots.")
    if crossing:
        print(f"The true boresight is {lidar.boresight_deg} degrees, and the lag {lidar.lag_s} s.")
    print(f"Next: biomass {'calibrate mount' if crossing else 'run'} {config}")


def _demo(args: argparse.Namespace) -> None:
    if args.harvester:
        demo_harvester(args.broker)
    else:
        _demo_flight(args)


@only_errors("edge_runtime")
def _demo_flight(args: argparse.Namespace) -> None:
    from edge_runtime.sim.demo import demo

    print("Simulated wheat, and a model trained on simulated wheat. Never use it on a real crop.")
    print("Starting the service. The first start compiles its kernels.", flush=True)
    errors = {}
    with demo(args.count, args.broker) as session:
        flight, truth = session.flight, session.flight.truth_g_m2
        print(f"\nThe live map is at {session.map_url}")
        print(f"A drone sends Velodyne and MAVLink packets for {flight.path.times_s[-1]:.0f} s.")
        print(f"A subscriber to {session.topic} at {session.url} receives:\n")
        print(f"{'plot':10}{'status':14}{'g/m2':>7}{'90% interval':>16}{'truth':>8}", flush=True)
        for result in session.results:
            agb, start = result.values["agb"], f"{result.plot_id:10}{result.status:14}"
            if agb.value is None:
                print(f"{start}{result.detail}", flush=True)
                continue
            errors[result.plot_id] = agb.value - truth[result.plot_id]
            interval = f"{agb.low:.0f} to {agb.high:.0f}"
            again = "  a later pass" if result.revision > 1 else ""
            row = f"{start}{agb.value:7.0f}{interval:>16}{truth[result.plot_id]:8.0f}{again}"
            print(row, flush=True)
        rmse = (sum(error**2 for error in errors.values()) / max(len(errors), 1)) ** 0.5
        print(f"\nRMSE {rmse:.0f} g/m2 on {len(errors)} of {args.count} plots.")
        if sys.stdin.isatty() and sys.stdout.isatty():
            print("The map stays up until you press Enter.")
            sys.stdin.readline()
