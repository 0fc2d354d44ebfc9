"""The simulated harvester, and the commands that run it."""

import csv
from xml.etree import ElementTree

import numpy as np
import pytest

from edge_runtime.cli import harvester
from edge_runtime.sim.harvest_control import Observer, Pid
from edge_runtime.sim.harvest_plant import STEP_S, Combine, Plant


def test_the_drive_lags_and_the_load_is_felt_late():
    plant = Plant(Combine(), np.full(1000, 10.0))
    speeds, loads = np.array(
        [(plant.step(1.6), plant.speed_m_s, plant.load_kg_s)[1:] for _ in range(120)]
    ).T
    assert (speeds[:4] == 1.3).all()
    assert speeds[round(0.8 / STEP_S) - 1] == pytest.approx(1.6 - 0.3 / np.e)
    assert loads[:34].mean() == pytest.approx(13, rel=0.02)
    assert loads[90:].mean() == pytest.approx(16, rel=0.02)


@pytest.mark.parametrize("controller", [Pid, Observer])
def test_each_feedback_controller_settles_after_a_step(controller):
    trace = Plant(Combine(), np.repeat([10.0, 13.0], 1000)).drive(controller(aim=1))
    assert trace.peak_kg_s > 17.5  # It cannot see the step coming.
    assert trace.flow_kg_s[-200:].mean() == pytest.approx(14, rel=0.05)


def test_advice_holds_the_flow_far_better_than_feedback(biomass, tmp_path, monkeypatch):
    monkeypatch.setattr(harvester, "_PASS_M", 60)
    command = ["simulate", "--harvester", "--out", str(tmp_path), "--seed", "43"]
    biomass(*command)
    with (tmp_path / "harvester.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if float(row["time_s"]) >= 10]

    def error(control):
        flows = np.array([float(row["flow_kg_s"]) for row in rows if row["control"] == control])
        return np.sqrt(np.mean((flows - 14) ** 2))

    assert error("advice") < 0.65 * error("feedback only") < 0.65 * error("constant speed")
    words = " ".join(ElementTree.parse(tmp_path / "harvester.svg").getroot().itertext())
    assert f"advice: RMS error {error('advice'):.2f} kg/s" in words
    assert "--out" in biomass(*command, code=2).err


def test_the_demo_ends_by_itself_with_a_plot(biomass, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(harvester, "_DEMO_M", 4)
    monkeypatch.setattr(harvester, "_DEMO_RAYS", 3000)
    monkeypatch.setattr("edge_runtime.sim.harvest_plant.SETTLING_S", 1)
    assert "valid advice for" in biomass("demo", "--harvester").out
    assert "constant speed" in (tmp_path / "harvester-demo.svg").read_text()
