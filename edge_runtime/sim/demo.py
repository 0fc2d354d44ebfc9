"""The demo: simulated plots go through a broker to the real service, and its results come back."""

import queue
import secrets
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from edge_runtime.config import Config
from edge_runtime.delivery.link import Incoming, Link
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.errors import CheckError, InputError
from edge_runtime.formats.las import encode_las
from edge_runtime.messages import Result, Topics
from edge_runtime.schema import first_problem
from edge_runtime.service import run_service
from edge_runtime.sim.trial import simulate_plots
from edge_runtime.sources.settings import MqttSource

BUNDLE = Path(__file__).parent / "simulated-wheat.bundle"
_SEED = 2027  # not the seed of the bundle's training plots
_PATIENCE_S = 300  # A small board compiles the kernels slowly.


@dataclass(frozen=True)
class Session:
    url: str
    topic: str
    results: Iterator[tuple[Result, float | None]]  # each with the truth in g/m2


def _samples(count: int) -> Iterator[tuple[str, bytes, float | None]]:
    for plot in simulate_plots(count, seed=_SEED):
        yield plot.plot_id, encode_las(plot.cloud), plot.crop.dry_g_m2
    yield "cut-short", encode_las(plot.cloud)[:5000], None
    yield "in-mm", encode_las(replace(plot.cloud, xyz=plot.cloud.xyz * 1000)), None


def _broker(url: str | None, stack: ExitStack) -> Mqtt:
    if url is None:
        from edge_runtime.sim.broker import embedded_broker

        return stack.enter_context(embedded_broker())
    try:
        return Mqtt(url=url)
    except ValidationError as error:
        raise InputError(f"--broker {first_problem(error)[1]}.") from error


def _await(topic: str, inbox: "queue.SimpleQueue[Incoming]", service: "Future[None]") -> bytes:
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline and not service.done():
        try:
            message = inbox.get(timeout=0.1)
        except queue.Empty:
            continue
        message.acknowledge()
        if message.topic == topic:
            return message.payload
    if service.done():
        service.result()
    raise CheckError(f"Nothing came on {topic}. Check that the broker allows it.")


@contextmanager
def demo(count: int, url: str | None = None, pause_s: float = 0) -> Iterator[Session]:
    with ExitStack() as stack:
        mqtt = _broker(url, stack)
        # A name of its own keeps the demo apart from real devices, and from earlier demos.
        topics, inbox = Topics(f"demo-{secrets.token_hex(2)}"), queue.SimpleQueue[Incoming]()
        link = stack.enter_context(Link(mqtt, topics.everything, inbox.put))
        if not link.ready.wait(5):
            raise InputError(f"{mqtt.url}: {link.problem or 'it does not answer'}.")
        config = Config(
            device=topics.device,
            bundle=(BUNDLE,),
            state_dir=Path(stack.enter_context(tempfile.TemporaryDirectory())),
            mqtt=mqtt,
            sources=(MqttSource(type="mqtt"),),
        )
        stop = threading.Event()
        service = stack.enter_context(ThreadPoolExecutor(1)).submit(run_service, config, stop)
        stack.callback(stop.set)
        _await(topics.status, inbox, service)

        def results() -> Iterator[tuple[Result, float | None]]:
            for plot_id, data, truth in _samples(count):
                link.publish(topics.sample(plot_id), data)
                payload = _await(topics.plot(BUNDLE.stem, plot_id), inbox, service)
                yield Result.model_validate_json(payload), truth
                time.sleep(pause_s)

        yield Session(mqtt.url, topics.results, results())
