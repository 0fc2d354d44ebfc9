"""Each everyday command from launch to exit, and the same work from Python. Simulated inputs."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.common import race
from benchmarks.service import DEVICE_BIOMASS
from edge_runtime.cli.terminal import print_table
from edge_runtime.predictor import Predictor
from edge_runtime.sim.trial import BUNDLE
from tests.rig import BIOMASS

LABEL = "--label agb --unit g/m2 --basis dry"
SETUP = [
    "simulate --out small --count 200 --seed 41",
    "simulate --out large --count 1 --points 2000000 --seed 42",
    "simulate --kind flight --out flight --count 100 --seed 43",
]
ON_DEVICE = [
    "--help",
    f"predict {BUNDLE} small/clouds/sim-001.laz",
    f"predict {BUNDLE} large/clouds/sim-001.laz",
    f"predict {BUNDLE} small/clouds",
    "inspect small/clouds/sim-001.laz",
    "inspect flight/lidar.pcap",
    "inspect flight/autopilot.tlog",
    "inspect flight/plots.geojson",
]
ON_WORKSTATION = [
    f"train small/labels.csv {LABEL}",
    "export --target cpu-fp32 --out own.bundle",
    "evaluate own.bundle small/labels.csv",
    "explain own.bundle small/clouds/sim-001.laz",
]


def main():
    with tempfile.TemporaryDirectory() as folder:

        def run(program, command):
            if command.startswith("train"):  # or it would only find its finished run
                shutil.rmtree(Path(folder, "runs"), ignore_errors=True)
            subprocess.run(
                [*program, *command.split()], cwd=folder, check=True, capture_output=True
            )

        for command in SETUP:
            run(BIOMASS, command)
        ms = race({x: partial(run, [DEVICE_BIOMASS], x) for x in ON_DEVICE}, 3)
        ms |= race({x: partial(run, BIOMASS, x) for x in ON_WORKSTATION}, 1)
        predict = Predictor(BUNDLE).predict_file
        files = {size: Path(folder, size, "clouds/sim-001.laz") for size in ("small", "large")}
        ms |= race({f"Python: predict_file, {k}": partial(predict, x) for k, x in files.items()}, 5)
    rows = [[name.replace(str(BUNDLE), "BUNDLE"), taken / 1000] for name, taken in ms.items()]
    print_table(["command", "seconds"], rows)


if __name__ == "__main__":
    main()
