"""Draining a backlog, many devices at one collector, and a new result's way to a subscriber.

The results are made up. The service, mosquitto and the collector are real, and share the machine.
"""

import json
import logging
import os
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from paho.mqtt import client as paho

from edge_runtime.cli.terminal import print_table
from edge_runtime.delivery.store import Store
from edge_runtime.messages import Topics, Value
from tests import fleet
from tests.rig import DEVICE, HOST, Client, Mosquitto

BACKLOG, DEVICES, RATE_PER_S, FLEET_S = 70_000, 50, 2, 20


def varied(plot_id, rng):
    """Every figure differs from plot to plot, or the results would compress too well."""
    agb, low, high = (round(rng.uniform(200, 1500), 3) for _ in range(3))
    return fleet.estimate(
        plot_id,
        values={"agb": Value(value=agb, low=low, high=high, unit="g/m2", basis="dry")},
        quality={name: round(rng.random(), 4) for name in ("area_m2", "height_m", "density_m2")},
        lon=round(rng.uniform(146.42, 146.43), 8),
        lat=round(rng.uniform(-34.62, -34.61), 8),
        coverage=round(rng.uniform(0.9, 1), 3),
    )


def fill(folder, count):
    rng = random.Random(1)
    with closing(Store(folder / "state", Topics(DEVICE))) as store:
        store.add([varied(n, rng) for n in range(count)])


def uplink(broker, kbit_s):
    return fleet.Radio(broker, kbit_s * 125) if kbit_s else nullcontext(broker)


def wait_for(condition):
    while not condition():
        time.sleep(0.05)
    return time.perf_counter()


def drain(folder, count, kbit_s):
    """Results a second, from the device's connection until results.csv is whole, and the outbox
    empty."""
    fill(folder, count)
    with (
        Mosquitto(folder) as broker,
        uplink(broker, kbit_s) as link,
        Client(broker, "status") as client,
        fleet.station_process(folder, broker, stderr=subprocess.DEVNULL) as collector,
    ):
        collector.stdout.readline()
        with fleet.vehicle_process(folder, link, 0, stderr=subprocess.DEVNULL):
            client.wait_online()
            started = time.perf_counter()
            wait_for(lambda: fleet.collected(folder) >= count)
            whole = wait_for(lambda: fleet.rows_written(folder) == count)
            empty = wait_for(lambda: not fleet.stored(folder, "outbox"))
    return count / (whole - started), count / (empty - started)


def plain_sender(folder, port):
    """The usual disk queue: paho, 20 in flight, and each row deleted on its PUBACK."""
    db, room = sqlite3.connect(folder / "state/results.sqlite"), threading.Semaphore(20)
    db.execute("PRAGMA synchronous = NORMAL")
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_publish = lambda *_: room.release()
    client.connect(HOST, port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.loop_start()
    for key, topic, payload, _ in db.execute("SELECT * FROM outbox").fetchall():
        room.acquire()
        client.publish(topic, payload, qos=1, retain=True)
        with db:
            db.execute("DELETE FROM outbox WHERE id = ?", [key - 20])
    time.sleep(60)


def plain_drain(folder, count, kbit_s):
    """To a paho subscriber that parses each result and appends it to a file."""
    fill(folder, count)
    with (
        Mosquitto(folder, settings=["max_queued_messages 0"]) as broker,
        uplink(broker, kbit_s) as link,
        Client(broker, "plots/#") as client,
        (folder / "plain.csv").open("w") as file,
        fleet.process(sys.executable, "-m", "benchmarks.delivery", folder, urlsplit(link.url).port),
    ):
        for n in range(count):
            result = json.loads(bytes(client.inbox.get(timeout=60).payload))
            print(result["plot_id"], result["values"]["agb"]["value"], sep=",", file=file)
            if n == 0:
                started = time.perf_counter()
        return count / (time.perf_counter() - started)


def cpu_s(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def many_devices(folder):
    """Milliseconds from `add` until each result is in results.csv, and the collector's load."""
    added, lags = [], []
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(folder))
        collector = stack.enter_context(
            fleet.station_process(folder, broker, stderr=subprocess.DEVNULL)
        )
        collector.stdout.readline()
        stacks = [ExitStack() for _ in range(DEVICES)]
        outlets = [
            own.enter_context(fleet.vehicle(folder, fleet.mqtt_of(broker), f"d{n}"))
            for n, own in enumerate(stacks)
        ]
        total, started, used_s = DEVICES * RATE_PER_S * FLEET_S, time.perf_counter(), 0.0
        used_s -= cpu_s(collector.pid)
        while len(lags) < total:
            now = time.perf_counter()
            while len(added) < min((now - started) * DEVICES * RATE_PER_S, total):
                added.append(time.perf_counter())
                outlets[len(added) % DEVICES].add([fleet.estimate(len(added))])
            written = fleet.rows_written(folder)
            lags += [time.perf_counter() - at for at in added[len(lags) : written]]
            time.sleep(0.005)
        load = (used_s + cpu_s(collector.pid)) / (time.perf_counter() - started)
        assert len({row["id"] for row in fleet.table(folder)}) == total
        stopping = [threading.Thread(target=own.close) for own in stacks]
        for action in (threading.Thread.start, threading.Thread.join):
            for thread in stopping:
                action(thread)
    return [*(np.percentile(lags, [50, 99]) * 1000), load * 100]


def live(folder, backlog, kbit_s=None):
    """Milliseconds from `add`, commit included, to a plain subscriber."""
    fill(folder, backlog)
    laps = []
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(folder))
        link = stack.enter_context(uplink(broker, kbit_s))
        client = stack.enter_context(Client(broker, "status", "plots/live/#"))
        outlet = stack.enter_context(fleet.vehicle(folder, fleet.mqtt_of(link)))
        client.wait_online()
        for n in range(50 if kbit_s else 200):
            started = time.perf_counter()
            outlet.add([fleet.estimate(n, model="live")])
            client.take(f"plots/live/{n}")
            laps.append(time.perf_counter() - started)
            time.sleep(0.005)
        assert not backlog or outlet._store.backlog()
        outlet._store.db.rows("DELETE FROM outbox")  # There is no need to wait for the rest.
    return list(np.percentile(laps, [50, 99]) * 1000)


def measured(measure, *args):
    with tempfile.TemporaryDirectory() as folder:
        return measure(Path(folder), *args)


def main():
    logging.disable(logging.WARNING)
    rows = []
    for name, case in (("loopback", (BACKLOG, None)), ("256 kbit/s", (2000, 256))):
        plain, (whole, empty) = measured(plain_drain, *case), measured(drain, *case)
        rows.append([f"{case[0]}, {name}", plain, whole, whole / plain, empty])
    print_table(["results a second", "plain", "into results.csv", "ratio", "outbox empty"], rows)
    print_table(
        [f"{DEVICES} devices at {RATE_PER_S} a second", "p50 ms", "p99 ms", "% of a core"],
        [["into results.csv", *measured(many_devices)]],
    )
    cases = {
        "loopback": (0,),
        "loopback, in a backlog": (BACKLOG,),
        "256 kbit/s": (0, 256),
        "256 kbit/s, in a backlog": (5000, 256),
    }
    rows = [[name, *measured(live, *case)] for name, case in cases.items()]
    print_table(["a new result", "p50 ms", "p99 ms"], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        plain_sender(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        main()
