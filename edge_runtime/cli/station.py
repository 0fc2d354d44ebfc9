"""`biomass collect`, `results` and `schemas`."""

import argparse
import signal
from collections import Counter
from pathlib import Path

from edge_runtime.cli.device import on_signals, start_logging
from edge_runtime.cli.parsing import Commands, add_command
from edge_runtime.errors import InputError

_MQTT_FILES = {
    "password_file": "default: the systemd credential mqtt-password",
    "ca_file": "for mqtts://; default: the system's authorities",
    "cert_file": "a client certificate",
    "key_file": "its key; default: the systemd credential mqtt-key",
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "collect", "Gather results, and serve the live map", _collect)
    parser.add_argument("--broker", required=True, metavar="URL", help="mqtt:// or mqtts://")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--listen", metavar="[HOST:]PORT", help="default: 127.0.0.1:8080")
    parser.add_argument("--device", nargs="+", default=[], metavar="NAME", help="default: all")
    parser.add_argument("--mqtt-version", choices=("5", "3.1.1"), default="5")
    parser.add_argument("--username")
    for name, text in _MQTT_FILES.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=Path, metavar="FILE", help=text)

    summary = "Read a device's store, and list the plots to fly again"
    parser = add_command(commands, "results", summary, _results)
    parser.add_argument("config", type=Path, metavar="CONFIG")
    parser.add_argument("--survey", metavar="NAME", help="default: the current one")
    parser.add_argument("--refly", action="store_true", help="only the plots that lack a value")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--csv", action="store_true", help="print the table")
    output.add_argument("--out", type=Path, metavar="FILE", help="write it, as .csv or .geojson")

    parser = add_command(commands, "schemas", "Write the messages' JSON Schemas", _schemas)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")


def _collect(args: argparse.Namespace) -> None:
    from edge_runtime.delivery.settings import broker_option
    from edge_runtime.station.exports import CSV
    from edge_runtime.station.running import open_station

    login = {name: getattr(args, name) for name in ("username", *_MQTT_FILES)}
    mqtt = broker_option(args.broker, version=args.mqtt_version, **login)
    start_logging()
    stop = on_signals(signal.SIGTERM, signal.SIGINT)
    with open_station(mqtt, args.out, args.listen, args.device) as station:
        print(f"Map: {station.url}\nTable: {args.out / CSV}", flush=True)
        station.serve(stop)


def _results(args: argparse.Namespace) -> None:
    from edge_runtime.cli.terminal import print_table
    from edge_runtime.config import load_config
    from edge_runtime.delivery.listing import read_survey
    from edge_runtime.files import check_outputs, write_atomically
    from edge_runtime.station.table import UNFINISHED, csv_text, to_csv, to_fly_again, to_geojson

    encode = {".csv": to_csv, ".geojson": to_geojson}
    if args.out and args.out.suffix.lower() not in encode:
        raise InputError(f"--out {args.out} must end in .csv or .geojson.")
    config = load_config(args.config)
    name, rows = read_survey(config, args.survey)
    lacking = to_fly_again(rows)
    chosen = lacking if args.refly else rows
    if args.csv:
        print(csv_text(chosen), end="")
        return
    if args.out:
        check_outputs([args.out], [config.plots.file] if config.plots else [])
        write_atomically(args.out, encode[args.out.suffix.lower()](chosen))
    counts = Counter(row.result.status == UNFINISHED for row in lacking)
    finished = len({row.result.plot_id for row in rows}) - len(lacking)
    print(f"Survey {name}: {finished} ok, {counts[False]} to fly again, {counts[True]} unfinished")
    if lacking and not args.out:
        cells = [(x.plot_id, x.model, x.status, x.detail) for _, x, _ in lacking]
        print_table(["plot", "model", "status", "detail"], cells)


def _schemas(args: argparse.Namespace) -> None:
    from edge_runtime.delivery.schemas import schema_files
    from edge_runtime.files import write_atomically

    for name, text in schema_files().items():
        write_atomically(args.out / name, text.encode())
        print(args.out / name)
