"""A simulated flight on disk, as a real one would be captured."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import yaml

from edge_runtime.config import load_config
from edge_runtime.errors import InputError
from edge_runtime.field.tiles import cut_cloud, tiles_over
from edge_runtime.files import write_atomically
from edge_runtime.flight import replay
from edge_runtime.formats.cloud import Cloud
from edge_runtime.formats.plots import encode_geojson
from edge_runtime.formats.sample import read_cloud
from edge_runtime.formats.table import format_csv
from edge_runtime.sim.field import BLOCK_M
from edge_runtime.sim.flight import LIDAR, SimulatedFlight
from edge_runtime.sim.wire import PcapWriter
from edge_runtime.sim.wire_mavlink import write_tlog

BUNDLE = Path(__file__).parent / "simulated-flight.bundle"
_FILES = [{"type": "velodyne", "file": "lidar.pcap"}, {"type": "mavlink", "file": "autopilot.tlog"}]


def write_trial(folder: Path, flight: SimulatedFlight, **settings: Any) -> Path:
    """The plots, their truth and a config, which it returns. `settings` replace the config's."""
    config = folder / "flight.yaml"
    if config.exists():
        raise InputError(f"{config} exists already. Remove it, or choose another --out.")
    fields = {
        "device": "simulated-drone",
        "bundle": str(BUNDLE),
        "state_dir": "state",
        "mqtt": {"url": "mqtt://127.0.0.1:1883"},
        "plots": {"file": "plots.geojson"},
        "ground": "alleys",
        "lidar": LIDAR.model_dump(mode="json", exclude_unset=True),
        "sources": _FILES,
    }
    truth = [(plot_id, round(agb, 2), "yes") for plot_id, agb in flight.truth_g_m2.items()]
    write_atomically(folder / "plots.geojson", encode_geojson(flight.plots))
    write_atomically(
        folder / "truth.csv", format_csv(["plot_id", "agb", "simulated"], truth).encode()
    )
    text = yaml.safe_dump(fields | settings, sort_keys=False, default_flow_style=None)
    write_atomically(config, text.encode())
    return config


def write_flight(folder: Path, flight: SimulatedFlight, **settings: Any) -> Path:
    """The trial, with a capture of the LiDAR and the autopilot's log."""
    config = write_trial(folder, flight, **settings)
    write_tlog(folder / _FILES[1]["file"], flight.telemetry())
    with PcapWriter(folder / _FILES[0]["file"]) as capture:
        for sweep in flight.sweeps():
            capture.write(sweep.received_ns, sweep.packets)
    return config


def flown_quadrats(count: int, seed: int) -> Iterator[tuple[Cloud, float]]:
    """A square metre of each plot of a trial, as the service saved it in flight, and its truth."""
    flight = SimulatedFlight(count, seed)
    with tempfile.TemporaryDirectory() as name:
        replay(load_config(write_flight(Path(name), flight, bundle=[], samples="samples")))
        for number, path in enumerate(sorted(Path(name).glob("samples/*/clouds/*"))):
            cloud = read_cloud(path.read_bytes())
            outline = shapely.box(*np.min(cloud.xyz[:, :2], 0), *np.max(cloud.xyz[:, :2], 0))
            tiles = tiles_over(outline, BLOCK_M)
            (quadrat,), _ = cut_cloud([tiles[number % len(tiles)]], cloud, "none")
            yield quadrat, flight.truth_g_m2[path.stem]
