"""The simulated harvester in real time, with a broker between it and the real service."""

import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from edge_runtime.delivery.link import Link
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.errors import CheckError, InputError
from edge_runtime.harvest.consumer import FeedRateConsumer
from edge_runtime.harvest.freshness import Current
from edge_runtime.readings import Attitude, Fix, Reading, Scan
from edge_runtime.service import run_service
from edge_runtime.sim.demo import open_broker
from edge_runtime.sim.harvest import simulated_config
from edge_runtime.sim.harvest_plant import STEP_S
from edge_runtime.sim.harvest_sensors import Sensors
from edge_runtime.sim.wire_mqtt import pose_payload, scan_payload, topic

_PATIENCE_S = 300  # A small board compiles the kernels slowly.


def on_wire(reading: Reading) -> tuple[str, bytes]:
    """The kind of topic, and the payload."""
    if isinstance(reading, Scan):
        return "scan", scan_payload(reading.stamp_ns, reading.xyz, reading.after_s)
    if isinstance(reading, Attitude):
        return "pose", pose_payload(reading.stamp_ns, turn=reading.turn)
    assert isinstance(reading, Fix)
    place = {key: getattr(reading, key) for key in ("lon", "lat", "alt_m", "error_m")}
    return "pose", pose_payload(reading.stamp_ns, **place)


class Cab:
    """Sends what the sensors read, and listens through the reference consumer."""

    def __init__(
        self, sensors: Sensors, link: Link, consumer: FeedRateConsumer, device: str
    ) -> None:
        self._sensors, self._link, self.consumer, self._device = sensors, link, consumer, device
        self._steps, self._start_s, self._utc_s = 0, time.monotonic(), time.time()

    def step(self, travelled_m: float) -> Current:
        """Waits until the plant's next step is due."""
        self._steps += 1
        time_s = self._steps * STEP_S
        stamp_ns = round((self._utc_s + time_s) * 1e9)
        messages = list(map(on_wire, self._sensors.read(travelled_m, time_s, stamp_ns)))
        late_s = time.monotonic() - self._start_s - time_s
        if late_s > 1:  # The simulation has stalled, and its sensors' clocks have run on.
            self._start_s, self._utc_s = self._start_s + late_s, self._utc_s + late_s
        time.sleep(max(-late_s, 0))
        for kind, payload in messages:
            self._link.send(topic(self._device, kind), payload)
        self.consumer.report(header_down=True)
        return self.consumer.current()

    def wait_at_edge(self, check: Callable[[], object]) -> None:
        """Stand still until the service has kept up for two seconds. `check` may raise."""
        deadline, steady = time.monotonic() + _PATIENCE_S, 0
        while steady < 2 / STEP_S:
            check()
            now = self.step(0)
            steady = steady + 1 if now.status == "stopped" else 0
            if time.monotonic() > deadline:
                raise CheckError(
                    f"No advice comes ({now.status}). Does the broker allow biomass/#?"
                )


@contextmanager
def open_cab(sensors: Sensors, mqtt: Mqtt, device: str) -> Iterator[Cab]:
    with Link(mqtt) as link, FeedRateConsumer(mqtt, device) as consumer:
        if not link.ready.wait(5):
            raise InputError(f"{mqtt.url}: {link.problem or 'it does not answer'}.")
        yield Cab(sensors, link, consumer, device)


@contextmanager
def served(sensors: Sensors, url: str | None) -> Iterator[tuple[Cab, str, str]]:
    """A cab whose service is running and ready, with the broker's URL and the device's name."""
    with ExitStack() as stack:
        mqtt, device = open_broker(url, stack), f"demo-{secrets.token_hex(2)}"
        cab = stack.enter_context(open_cab(sensors, mqtt, device))
        folder, stop = stack.enter_context(tempfile.TemporaryDirectory()), threading.Event()
        config = simulated_config(device=device, mqtt=mqtt, state_dir=folder)
        service = stack.enter_context(ThreadPoolExecutor(1)).submit(run_service, config, stop)
        stack.callback(stop.set)
        cab.wait_at_edge(lambda: service.done() and service.result())
        yield cab, mqtt.url, device
        if service.done():
            service.result()
