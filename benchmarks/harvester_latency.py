"""From a scan's sending to the reference consumer, and how fast advice lapses after a fault.

The crop and sensors are simulated. `biomass run`, the model, mosquitto and the consumer are real,
and share the machine. A scan crosses the broker too, so the time includes more than its arrival.
"""

import gc
import logging
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from edge_runtime.cli.terminal import print_table
from edge_runtime.delivery.link import Link
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.delivery.store import Store
from edge_runtime.harvest.consumer import FeedRateConsumer
from edge_runtime.messages import Topics
from edge_runtime.readings import Scan
from edge_runtime.sim.harvest_field import sow
from edge_runtime.sim.harvest_live import on_wire
from edge_runtime.sim.harvest_plant import STEP_S
from edge_runtime.sim.harvest_sensors import Sensors
from edge_runtime.sim.wire_mqtt import topic
from tests import fleet
from tests.harvest.machine_rig import DEVICE, Relay, service
from tests.rig import Mosquitto, until

BACKLOG, RAYS, SPEED_M_S, MEASURED_S, LONGEST_S = 10_000, 20_000, 1.5, 30, 130


class Player:
    """Sends readings that were simulated beforehand, so that simulating takes no time."""

    def __init__(self, steps, url):
        self.sent_s, self.heard, self.stop = {}, [], threading.Event()
        self._steps, self._link = steps, Link(Mqtt(url=url))
        self.consumer = FeedRateConsumer(url, DEVICE, self._note)

    def _note(self, now):
        if now.message:
            self.heard.append((time.monotonic(), now.message.scan_stamp_ns, now.status))

    def play(self):
        with self._link, self.consumer:
            start_s = time.monotonic()
            for number, messages in enumerate(self._steps):
                if self.stop.wait(start_s + number * STEP_S - time.monotonic()):
                    return
                self.consumer.report(header_down=True)
                for stamp_ns, (kind, payload) in messages:
                    if stamp_ns:
                        self.sent_s[stamp_ns] = time.monotonic()
                    self._link.send(topic(DEVICE, kind), payload)

    def latencies_ms(self, spans):
        """Of every scan sent in these spans of time. One that got no advice counts as endless."""
        first = {stamp: at for at, stamp, _ in reversed(self.heard)}
        sent = [x for x in list(self.sent_s.items()) if any(a <= x[1] <= b for a, b in spans)]
        return np.array([(first.get(stamp, np.inf) - at) * 1000 for stamp, at in sent])


def simulate():
    sensors, steps = Sensors(sow(5, SPEED_M_S * LONGEST_S), 5, RAYS), []
    for time_s in np.arange(0, LONGEST_S, STEP_S):
        readings = sensors.read(SPEED_M_S * time_s, time_s, round((1.8e9 + time_s) * 1e9))
        steps.append([(isinstance(x, Scan) and x.stamp_ns, on_wire(x)) for x in readings])
    return steps


def row(name, player, spans):
    taken = player.latencies_ms(spans)
    heard = [x for x in player.heard if any(a <= x[0] <= b for a, b in spans)]
    per_s = len(heard) / sum(b - a for a, b in spans)
    advising = sum(status == "ok" for *_, status in heard) / len(heard)
    percentiles = np.percentile(taken, [50, 99, 100], method="higher").tolist()
    return [name, len(taken), *percentiles, per_s, advising]


def drain(store, first):
    """When a backlog that appears at once began to drain, and when it was gone."""
    store.add(fleet.numbered(first, first + BACKLOG))
    until(lambda: store.backlog() < BACKLOG)
    started_s = time.monotonic()
    while store.backlog():
        time.sleep(0.1)
    return started_s, time.monotonic()


def lapse_ms(consumer, fault):
    until(lambda: consumer.current().speed_m_s)
    fault()
    started_s = time.monotonic()
    while consumer.current().speed_m_s:
        time.sleep(0.001)
    return (time.monotonic() - started_s) * 1000


def main():
    logging.disable(logging.WARNING)  # The faults are meant.
    steps = simulate()
    gc.freeze()  # so that this process adds no pauses of its own
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Mosquitto(folder))
        store = stack.enter_context(closing(Store(folder / "state", Topics(DEVICE))))
        process, player = (
            stack.enter_context(service(folder, broker.url)),
            Player(steps, broker.url),
        )
        threading.Thread(target=player.play, daemon=True).start()
        stack.callback(player.stop.set)
        until(lambda: player.consumer.current().status == "ok")
        time.sleep(2)
        quiet, draining = [(time.monotonic(), time.monotonic() + MEASURED_S)], []
        time.sleep(MEASURED_S + 0.5)
        while sum(b - a for a, b in draining) < MEASURED_S * 2 / 3:
            draining.append(drain(store, len(draining) * BACKLOG))
        time.sleep(0.5)
        name = f"{len(draining)} backlogs of {BACKLOG:,} draining"
        rows = [row("no backlog", player, quiet), row(name, player, draining)]
        print(f"Simulated scans of {RAYS:,} points, ten a second.")
        print_table(["", "scans", "p50 ms", "p99 ms", "max ms", "messages/s", "share ok"], rows)

        def kill_broker():
            broker.process.kill()

        with Relay(broker.port) as relay, FeedRateConsumer(relay.url, DEVICE) as far:
            faults = [["link stalled", lapse_ms(far, lambda: relay.stalled.add("down"))]]
        faults.append(["broker killed", lapse_ms(player.consumer, kill_broker)])
        broker.process.wait()
        broker.__enter__()
        faults.append(["service killed", lapse_ms(player.consumer, process.kill)])
        print_table(["fault", "ms until the advice lapses"], faults)


if __name__ == "__main__":
    main()
