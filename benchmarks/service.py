"""Start-up time, memory and round trip of `biomass run` with `bmp-net`, through mosquitto."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

from edge_export.exporting import export
from edge_export.options import ExportOptions
from edge_runtime.cli.terminal import print_table
from edge_runtime.formats.las import encode_las
from edge_runtime.sim.datasets import write_dataset
from edge_runtime.sim.trial import simulate_plots
from edge_train.request import Request
from edge_train.training import train
from tests.rig import Client, Mosquitto, Service, peak_mb

# The venv of `make demo`: the runtime alone, as on a device.
DEVICE_BIOMASS = Path(__file__).parents[1] / ".venv-demo/bin/biomass"


def measure(folder, bundle, points):
    folder.mkdir()  # A state folder of its own, or old results would come first.
    with Mosquitto(folder) as broker, Client(broker) as client:
        started = time.perf_counter()
        with Service(folder, bundle, broker, program=[DEVICE_BIOMASS]) as service:
            client.wait_online()
            ready_s, laps = time.perf_counter() - started, []
            for plot in simulate_plots(20, points, seed=5):
                data = encode_las(plot.cloud)
                started = time.perf_counter()
                client.send(plot.plot_id, data)
                assert client.result(plot.plot_id)["status"] == "ok"
                laps.append(time.perf_counter() - started)
            return [points, ready_s, peak_mb(service.process.pid), float(np.median(laps)) * 1000]


def main():
    with tempfile.TemporaryDirectory() as name:
        os.chdir(name)  # Training notes its latest run in the working directory.
        folder = Path(name)
        table = write_dataset(folder / "plots", "wheat", 12)
        run = train(Request(table, ["agb"], ["g/m2"], "bmp-net", ["epochs=1"]))
        export(run, folder / "wheat.bundle", ExportOptions(target="cpu-fp32"))
        rows = [
            measure(folder / str(n), folder / "wheat.bundle", n)
            for n in (20_000, 100_000, 1_000_000)
        ]
    print(
        "Simulated LAZ plots. Ready is from launch to `online`; a round trip includes the commit."
    )
    print_table(["points", "ready s", "peak MB", "round trip ms"], rows)


if __name__ == "__main__":
    main()
