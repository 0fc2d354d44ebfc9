"""A simulated 2,000-plot flight through `biomass run` and mosquitto.

Arguments choose among `accuracy`, `replay`, `latency` and `memory`. What is made once stays in
runs/flight, and takes 1.3 GB. `memory` needs 11 GB more while it runs.
"""

import json
import multiprocessing
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import yaml

from edge_runtime.cli.terminal import print_table
from edge_runtime.config import load_config
from edge_runtime.field.lidar_plots import LEFT_AFTER_NS, LidarPlots
from edge_runtime.flight import replay
from edge_runtime.messages import Result
from edge_runtime.predictor import Predictor
from edge_runtime.service import run_service
from edge_runtime.sim.flight import SimulatedFlight
from edge_runtime.sim.flight_files import BUNDLE, write_flight, write_trial
from edge_runtime.sim.flight_live import Transmitter
from edge_runtime.sim.wire_mavlink import write_tlog
from tests.field.truth import current, perfect_cuts, perfect_values, rmse
from tests.rig import BIOMASS, DEVICE, Client, Mosquitto

FOLDER = Path(__file__).parents[1] / "runs/flight"
FLIGHT = SimulatedFlight(2000, seed=2000)
DURATION_S = FLIGHT.path.times_s[-1]
PCAP_RECORD = np.dtype([("second", "<u4"), ("rest", "V1260")])


def prepare():
    """The flight, and the models. They are trained on quadrats from another flight."""
    if not (FOLDER / "done").exists():
        shutil.rmtree(FOLDER, ignore_errors=True)
        write_flight(FOLDER, FLIGHT)
        np.savez(FOLDER / "perfect.npz", **perfect_cuts(FLIGHT))
        label = "--label agb --unit g/m2 --basis dry --ground none --footprint 1x1"
        for command in (
            "simulate --kind quadrats --count 60 --out quadrats",
            f"train quadrats/labels.csv {label} --recipe bmp-net --set epochs=3 --out run",
            "export run --target cpu-fp32 --out bmp-net.bundle",
        ):
            subprocess.run([*BIOMASS, *command.split()], cwd=FOLDER, check=True)
        (FOLDER / "done").touch()
    return {"height-profile": BUNDLE, "bmp-net": FOLDER / "bmp-net.bundle"}


def configured(folder, **changes):
    fields = yaml.safe_load((FOLDER / "flight.yaml").read_text())
    fields["plots"]["file"] = str(FOLDER / "plots.geojson")
    for source in fields["sources"]:
        own = folder / source["file"]
        source["file"] = str(own if own.exists() else FOLDER / source["file"])
    (folder / "flight.yaml").write_text(yaml.safe_dump(fields | changes))
    return folder / "flight.yaml"


def served(folder, bundle):
    """Seconds from launch to exit, peak megabytes, and the stored results."""
    with Mosquitto(folder) as broker:
        config = configured(folder, bundle=str(bundle), mqtt={"url": broker.url})
        started, peak_kb = time.perf_counter(), 0
        service = subprocess.Popen([*BIOMASS, "run", config], stderr=subprocess.DEVNULL)
        # wait4 would report this process's size at the fork, if that is larger.
        while service.poll() is None:
            status = Path(f"/proc/{service.pid}/status").read_text().partition("VmHWM:")[2]
            peak_kb = int(status.split()[0]) if status else peak_kb
            time.sleep(0.1)
        taken_s = time.perf_counter() - started
    assert service.returncode == 0
    with closing(sqlite3.connect(folder / "state/results.sqlite")) as db:
        rows = db.execute("SELECT payload FROM results ORDER BY seq").fetchall()
    return taken_s, peak_kb * 1024 / 1e6, [Result.model_validate_json(row) for (row,) in rows]


def accuracy(_, folder):
    lines = (FOLDER / "truth.csv").read_text().splitlines()[1:]
    truth = {line.split(",")[0]: float(line.split(",")[1]) for line in lines}
    perfect = perfect_values(Predictor(BUNDLE), np.load(FOLDER / "perfect.npz"))
    rows = current(replay(load_config(configured(folder))))
    found = {k: row.values["agb"].value for k, row in rows.items() if row.status == "ok"}
    print("RTK:", dict(Counter(row.status for row in rows.values())))
    both = {name: perfect[name] for name in found if perfect[name] is not None}
    found = {name: found[name] for name in both}
    print(f"On {len(both)} plots, RMSE {rmse(found, truth):.1f} g/m2; {rmse(both, truth):.1f} if")
    print(f"perfectly cut. The two differ by {rmse(found, both):.1f} RMS, and at most by ", end="")
    print(f"{max(abs(found[name] - both[name]) for name in both):.0f}.")
    print(f"The plots' standard deviation is {np.std(list(truth.values())):.0f}.")
    write_tlog(folder / "autopilot.tlog", replace(FLIGHT, error_m=1.5).telemetry())
    rough = current(replay(load_config(configured(folder))))
    print("1.5 m of position error:", dict(Counter(row.status for row in rough.values())))


def speed(bundles, folder):
    packets = np.memmap(FOLDER / "lidar.pcap", np.uint8, "r", 24).reshape(-1, 1264)[::97, 58:1258]
    returns = packets.reshape(-1, 100)[:, 4:].reshape(-1, 3)[:, :2].any(axis=1).sum() * 97
    print(f"{DURATION_S:.0f} s of flight, with about {returns / 1e6:.0f} million returns.")
    table = []
    for name, bundle in bundles.items():
        (folder / name).mkdir()
        taken_s, peak_mb, rows = served(folder / name, bundle)
        tiles = sum(int(row.quality.get("tiles", 0)) for row in rows)
        table.append([name, len(rows), tiles, taken_s, DURATION_S / taken_s, peak_mb])
    print_table(["model", "results", "tiles", "s", "times real time", "peak MB"], table)


def memory(bundles, folder):
    """The flight ten times over in one capture. Both clocks restart, as at a battery change."""
    shifts_s = [lap * int(DURATION_S + 20) for lap in range(10)]
    records = np.memmap(FOLDER / "lidar.pcap", PCAP_RECORD, "r", 24)
    with (FOLDER / "lidar.pcap").open("rb") as first, (folder / "lidar.pcap").open("wb") as out:
        out.write(first.read(24))
        for shift_s in shifts_s:
            for start in range(0, len(records), 50_000):
                part = np.array(records[start : start + 50_000])
                part["second"] += shift_s
                out.write(part.data)
            shifted = [(ns + shift_s * 10**9, rows) for ns, rows in FLIGHT.telemetry()]
            write_tlog(folder / "autopilot.tlog", shifted, append=True)
    _, peak_mb, rows = served(folder, bundles["height-profile"])
    print(f"Ten times as long: {len(rows)} results, and {peak_mb:.0f} MB at the peak.")


def live_delays_ms(bundle, folder, drone, flight):
    """From the moment that a plot is due to close until a subscriber has its result."""
    due_ns, close = {}, LidarPlots._close

    def noting(self, plot, visit):
        due_ns[flight.plots.ids[plot]] = visit.last_ns + LEFT_AFTER_NS
        return close(self, plot, visit)

    def received(_, __, message):
        if (
            "/plots/" in message.topic
            and (row := json.loads(bytes(message.payload)))["status"] == "ok"
        ):
            # Arrival times are on a steady clock that is set from this one.
            delays_ms.append((time.time_ns() - due_ns[row["plot_id"]]) / 1e6)

    delays_ms, stop = [], threading.Event()
    with Mosquitto(folder) as broker, Client(broker) as client:
        settings = {"device": DEVICE, "mqtt": {"url": broker.url}, "bundle": str(bundle)}
        config = load_config(write_trial(folder, flight, sources=drone.sources, **settings))
        with mock.patch.object(LidarPlots, "_close", noting):
            service = threading.Thread(target=run_service, args=[config, stop])
            service.start()
            client.wait_online()
            client.paho.on_message = received
            sender = multiprocessing.get_context("fork").Process(
                target=drone.send, args=[threading.Event()]
            )
            sender.start()
            sender.join()
            time.sleep(2)
            found = list(delays_ms)
            stop.set()
            service.join()
    return found


def latency(bundles, folder):
    flight, table = SimulatedFlight(100, seed=77), []
    drone = Transmitter(flight)
    for name, bundle in bundles.items():
        (folder / name).mkdir()
        delays_ms = live_delays_ms(bundle, folder / name, drone, flight)
        table.append([name, len(delays_ms), *np.percentile(delays_ms, [50, 99]).tolist()])
    print_table(["model", "results", "p50 ms", "p99 ms"], table)


def main():
    bundles = prepare()
    jobs = {"accuracy": accuracy, "replay": speed, "latency": latency, "memory": memory}
    for name in sys.argv[1:] or jobs:
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            jobs[name](bundles, Path(folder))


if __name__ == "__main__":
    main()
