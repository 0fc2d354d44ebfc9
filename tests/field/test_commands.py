"""Flights through the command line, real sockets and a real broker."""

import json
import re
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import shapely
import yaml

from edge_runtime.formats.plots import encode_geojson
from edge_runtime.sim.flight import MISMOUNTED, SimulatedFlight
from edge_runtime.sim.flight_files import write_flight, write_trial
from edge_runtime.sim.flight_live import Transmitter
from tests.field.configs import edited
from tests.rig import BIOMASS, DEVICE, Client

FLIGHT = SimulatedFlight(6, seed=3)


def stored(state_dir):
    with closing(sqlite3.connect(state_dir / "results.sqlite")) as db:
        rows = [json.loads(row[0]) for row in db.execute("SELECT payload FROM results")]
    return [{k: v for k, v in row.items() if k not in ("id", "time", "survey")} for row in rows]


def test_a_live_flight_and_its_recording_give_the_same_results(tmp_path, broker, biomass):
    drone = Transmitter(FLIGHT)
    settings = {"device": DEVICE, "mqtt": {"url": broker.url}, "record": {"folder": "raw"}}
    config = write_trial(tmp_path, FLIGHT, sources=drone.sources, **settings)
    with Client(broker) as client:
        service = subprocess.Popen([*BIOMASS, "run", config])
        try:
            client.wait_online()
            drone.send(threading.Event())
            result = client.take("plots/simulated-flight/C01-R01")
        finally:
            service.terminate()
            assert service.wait(90) == 0
    live = stored(tmp_path / "state")
    assert result["status"] == "ok" and {row["plot_id"] for row in live} == set(FLIGHT.plots.ids)
    sources = [{"type": "recording", "file": "raw"}]
    again = edited(config, "replay.yaml", sources=sources, state_dir="again")
    subprocess.run([*BIOMASS, "run", again], check=True, timeout=90)
    assert stored(tmp_path / "again") == live
    assert "6 ok" in biomass("results", again).out


def test_doctor_checks_the_fix_the_rates_and_that_the_plots_are_near(tmp_path, broker, biomass):
    config = write_flight(tmp_path, FLIGHT, mqtt={"url": broker.url})
    assert biomass("doctor", config).out.count("ok  ") == 12

    far = shapely.transform(FLIGHT.plots.shapes, lambda xy: xy - (0.5, 0))
    (tmp_path / "far.geojson").write_bytes(encode_geojson(replace(FLIGHT.plots, shapes=far)))
    outcome = biomass("doctor", edited(config, "a.yaml", plots={"file": "far.geojson"}), code=1)
    assert "location" in outcome.err and "46 km away" in outcome.out

    blind = edited(config, "b.yaml", sources=[{"type": "mavlink", "file": "autopilot.tlog"}])
    assert "0.0 scans" in biomass("doctor", blind, code=1).out
    gaps = edited(config, "c.yaml", pose={"max_gap_s": 0.05})
    assert "pose_gap" in biomass("doctor", gaps, code=1).out

    rough = write_flight(tmp_path / "rough", replace(FLIGHT, error_m=1.5), mqtt={"url": broker.url})
    assert biomass("doctor", rough, code=1).err == "biomass: Not ready: fix.\n"


def test_doctor_names_a_silent_sensor(tmp_path, broker, biomass, monkeypatch):
    monkeypatch.setattr("edge_runtime.preflight.LISTEN_S", 0.3)
    flight = SimulatedFlight(1)
    sources = Transmitter(flight).sources
    config = write_trial(tmp_path, flight, sources=sources, mqtt={"url": broker.url})
    assert "velodyne: nothing has come" in biomass("doctor", config, code=1).out


def test_crossing_lines_give_the_boresight_and_the_lag(tmp_path, biomass, monkeypatch):
    monkeypatch.setattr("edge_calibration.lines._MOST_POINTS", 250_000)  # so that it must thin
    flight = SimulatedFlight(12, seed=6, error_deg=0.05, lidar=MISMOUNTED, crossing=True)
    out = biomass("calibrate", "mount", write_flight(tmp_path, flight)).out
    found = yaml.safe_load(out[out.index("  boresight_deg") :])
    assert np.abs(np.subtract(found["boresight_deg"], MISMOUNTED.boresight_deg)).max() < 0.25
    assert found["lag_s"] == pytest.approx(MISMOUNTED.lag_s, abs=0.01)


def test_lines_that_do_not_cross_give_no_mount(tmp_path, biomass):
    biomass("simulate", "--kind", "flight", "--count", "12", "--out", tmp_path)
    assert "No lines cross" in biomass("calibrate", "mount", tmp_path / "flight.yaml", code=2).err


def test_the_demo_needs_no_training_library(broker):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'sklearn', 'onnx', 'scipy']));"
        "import edge_runtime.__main__"
    )
    command = [sys.executable, "-c", script, "demo", "--count", "2", "--broker", broker.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Simulated" in done.stdout and re.search(r"http://127\.0\.0\.1:\d+", done.stdout)
    assert "on 2 of 2 plots" in done.stdout
