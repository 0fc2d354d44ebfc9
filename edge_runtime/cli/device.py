"""`biomass run`, `survey`, `doctor` and `bench`."""

import argparse
import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from edge_runtime.cli.parsing import (
    Commands,
    add_backend,
    add_command,
    add_read_options,
    count,
    read_options,
)
from edge_runtime.errors import CheckError


def register(commands: Commands) -> None:
    run = add_command(commands, "run", "Run the on-device service", _run)
    survey = add_command(
        commands, "survey", "Show the device's survey, or start a new one", _survey
    )
    doctor = add_command(commands, "doctor", "Check a device before it goes out", _doctor)
    for parser in (run, survey, doctor):
        parser.add_argument("config", type=Path, metavar="CONFIG")
    for parser in (run, doctor):
        add_backend(parser, default=None)
    survey.add_argument(
        "--new", nargs="?", const="", metavar="NAME", help="start one, and clear retained results"
    )

    bench = add_command(commands, "bench", "Measure a bundle's latency on this device", _bench)
    bench.add_argument("bundle", type=Path, metavar="BUNDLE")
    bench.add_argument("input", type=Path, nargs="?", metavar="INPUT", help="default: its example")
    bench.add_argument("--runs", type=count, default=200)
    add_read_options(bench)
    add_backend(bench)


def start_logging() -> None:
    logging.getLogger("edge_runtime").setLevel(logging.INFO)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")


@contextmanager
def only_errors(logger: str) -> Iterator[None]:
    """For a command whose own output says what the warnings would."""
    log = logging.getLogger(logger)
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def on_signals(*numbers: int) -> threading.Event:
    event = threading.Event()
    for number in numbers:
        signal.signal(number, lambda *_: event.set())
    return event


def _run(args: argparse.Namespace) -> None:
    from edge_runtime.config import load_config
    from edge_runtime.service import run_service

    start_logging()
    stop, reload = on_signals(signal.SIGTERM, signal.SIGINT), on_signals(signal.SIGHUP)
    run_service(load_config(args.config, args.backend), stop, reload)


def _survey(args: argparse.Namespace) -> None:
    from edge_runtime.config import load_config
    from edge_runtime.delivery.store import Store
    from edge_runtime.messages import Topics

    config = load_config(args.config)
    with closing(Store(config.state_dir, Topics(config.device))) as store:
        survey = store.survey() if args.new is None else store.new_survey(args.new or None)
    print(f"Survey {survey.survey}, started {survey.started}")


@only_errors("edge_runtime.delivery")
def _doctor(args: argparse.Namespace) -> None:
    from edge_runtime.config import load_config
    from edge_runtime.doctor import examine

    failed = []
    for finding in examine(load_config(args.config, args.backend)):
        print(f"{finding.outcome:8}{finding.check:11}{finding.detail}", flush=True)
        if finding.outcome == "failed":
            failed.append(finding.check)
    if failed:
        raise CheckError(f"Not ready: {', '.join(failed)}.")


def _bench(args: argparse.Namespace) -> None:
    from edge_runtime.bench import bench
    from edge_runtime.bundle import read_bundle
    from edge_runtime.cli.terminal import print_table
    from edge_runtime.files import read_bytes
    from edge_runtime.formats.sample import MAX_SAMPLE_BYTES
    from edge_runtime.predictor import Predictor

    data = read_bytes(args.input, MAX_SAMPLE_BYTES) if args.input else None
    bundle = read_bundle(args.bundle)
    options = read_options(args) if args.input else bundle.manifest.example_options
    predictor = Predictor(bundle, options, args.backend)
    timings = bench(predictor, data, args.runs)
    print(f"{bundle.name} ({bundle.manifest.target}) on {predictor.backend}")
    print(f"{args.runs} runs of {args.input or 'the example in the bundle'}")
    print_table(["stage", "p50 ms", "p99 ms"], [[k, *ms] for k, ms in timings.stages_ms.items()])
    print(f"{timings.samples_per_s:.1f} samples a second on one thread")
    print(f"{timings.peak_memory_mb:.0f} MB resident at the peak")
