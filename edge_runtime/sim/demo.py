"""The demo: a simulated drone flies a trial, and the real service and ground station follow it."""

import queue
import secrets
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from edge_runtime.config import load_config
from edge_runtime.delivery.link import Incoming, Link
from edge_runtime.delivery.settings import Mqtt, broker_option
from edge_runtime.errors import CheckError, InputError
from edge_runtime.messages import Result, Topics
from edge_runtime.service import run_service
from edge_runtime.sim.flight import SimulatedFlight
from edge_runtime.sim.flight_files import write_trial
from edge_runtime.sim.flight_live import Transmitter
from edge_runtime.station.running import open_station

MAX_PLOTS = 500  # The flight is held in memory.
_SEED = 2027  # not the seed of the bundle's training plots
_PATIENCE_S = 300  # A small board compiles the kernels slowly.
_LANDING_S = 1.5


@dataclass(frozen=True)
class Session:
    url: str
    topic: str
    map_url: str
    flight: SimulatedFlight
    results: Iterator[Result]  # The drone takes off when the first is asked for.


def open_broker(url: str | None, stack: ExitStack) -> Mqtt:
    if url is None:
        from edge_runtime.sim.broker import embedded_broker

        return stack.enter_context(embedded_broker())
    return broker_option(url)


def _messages(inbox: "queue.SimpleQueue[Incoming]", service: "Future[None]") -> Iterator[Incoming]:
    """Until the service has ended and nothing more comes."""
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        try:
            message = inbox.get(timeout=0.5)
        except queue.Empty:
            if service.done():
                return service.result()
            continue
        message.acknowledge()
        deadline = time.monotonic() + _PATIENCE_S
        yield message
    raise CheckError("Nothing comes from the service. Check that the broker allows biomass/#.")


@contextmanager
def demo(count: int, url: str | None = None) -> Iterator[Session]:
    if count > MAX_PLOTS:
        raise InputError(f"The demo flies at most {MAX_PLOTS} plots. See `simulate --kind flight`.")
    with ExitStack() as stack:
        mqtt = open_broker(url, stack)
        # A name of its own keeps the demo apart from real devices, and from earlier demos.
        topics, inbox = Topics(f"demo-{secrets.token_hex(2)}"), queue.SimpleQueue[Incoming]()
        link = stack.enter_context(Link(mqtt, topics.everything, inbox.put))
        if not link.ready.wait(5):
            raise InputError(f"{mqtt.url}: {link.problem or 'it does not answer'}.")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        station = stack.enter_context(open_station(mqtt, folder / "station", None, [topics.device]))
        flight = SimulatedFlight(count, _SEED)
        drone = Transmitter(flight)
        settings = {"device": topics.device, "mqtt": {"url": mqtt.url, "version": mqtt.version}}
        config = load_config(write_trial(folder, flight, sources=drone.sources, **settings))
        pool, stop = stack.enter_context(ThreadPoolExecutor(2)), threading.Event()
        stack.callback(stop.set)
        messages = _messages(inbox, pool.submit(run_service, config, stop))
        next(message for message in messages if message.topic == topics.status)

        def fly() -> None:
            try:
                drone.send(stop)
                stop.wait(_LANDING_S)
            finally:
                stop.set()

        def results() -> Iterator[Result]:
            flown, seen = pool.submit(fly), set()
            for message in messages:
                if message.topic.startswith(topics.results[:-1]) and message.payload not in seen:
                    seen.add(message.payload)
                    yield Result.model_validate_json(message.payload)
            flown.result()

        yield Session(mqtt.url, topics.results, station.url, flight, results())
