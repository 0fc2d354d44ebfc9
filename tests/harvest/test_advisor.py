"""The advisor, on crops that are given as functions of position."""

import math

import numpy as np
import pytest
from pydantic import ValidationError

from edge_runtime.errors import InputError, SampleError
from edge_runtime.harvest.advisor import HEAVY, Advisor
from edge_runtime.harvest.flow import intake_kg_m, kg_m2_in
from edge_runtime.harvest.machine import Machine
from edge_runtime.harvest.messages import MachineState
from edge_runtime.harvest.motion import Bar
from edge_runtime.harvest.settings import Harvester

SETTINGS = {
    "target_kg_s": 18,
    "cut_fraction": 0.85,
    "moisture": 0.13,
    "header": {"width_m": 9, "ahead_m": 4},
    "min_speed_m_s": 0.5,
    "max_speed_m_s": 2.5,
}


class Given:
    flags, problem, most_kg_m2 = (), None, 2.4

    def __init__(self, kg_m2, basis):
        self.kg_m2, self.basis = kg_m2, basis

    def require_current(self, now_ns):
        if self.problem:
            raise self.problem

    def kg_m2_at(self, xy):
        return np.broadcast_to(self.kg_m2(*xy.T), len(xy)).astype(float)


class Driver:
    def __init__(self, kg_m2=lambda x, y: 1.6, basis="dry", **settings):
        self.crop = Given(kg_m2, basis)
        settings = Harvester(**SETTINGS | settings)
        self.advisor = Advisor(settings, self.crop, Machine(settings))
        self.xy, self.heading, self.now_ns, self.error_m = np.zeros(2), 0.0, 0, 0.02
        self.says = {"header_down": True}

    def drive(self, seconds=1.0, speed=1.2, turn=0.0, slip=0.0):
        self.log = []
        for _ in range(round(seconds * 10)):
            course = self.heading + turn / 20 + slip
            self.xy = self.xy + speed / 10 * np.array([math.cos(course), math.sin(course)])
            self.heading, self.now_ns = self.heading + turn / 10, self.now_ns + 10**8
            self.advisor.machine.hear(MachineState(**self.says), self.now_ns)
            bar = Bar(self.now_ns, self.xy, self.heading, self.error_m)
            self.log.append(self.advisor.advise(bar))
        return self.log[-1]

    def move_to(self, x, y, heading):
        self.xy, self.heading, self.now_ns = np.array([x, y], float), heading, self.now_ns + 10**10


def test_the_worked_example():
    assert intake_kg_m(1.6, 0.85, 0.13, 9) * 1.2 == pytest.approx(16.88, abs=0.005)
    advice = Driver().drive(2)
    assert (advice.status, advice.limited_by, advice.coverage) == ("ok", "flow", 1)
    assert advice.flow_now_kg_s == advice.flow_ahead_kg_s == pytest.approx(16.88, abs=0.005)
    assert advice.advised_speed_m_s == 1.279


def test_fresh_mass_takes_no_moisture_and_dry_mass_must_have_it():
    advice = Driver(basis="fresh").drive()
    assert advice.flow_now_kg_s == pytest.approx(1.6 * 0.85 * 9 * 1.2, abs=0.001)
    with pytest.raises(InputError, match=r"harvester\.moisture"):
        Driver(moisture=None)


def test_live_moisture_takes_over_and_the_config_never_stands_in_for_it():
    driver = Driver()
    driver.says["moisture"] = 0.65
    assert driver.drive().flow_now_kg_s == pytest.approx(1.6 * 0.85 * 2.857 * 9 * 1.2, rel=1e-3)
    del driver.says["moisture"]
    assert driver.drive(59).status == "ok"
    assert driver.drive(2).status == "no_moisture"


@pytest.mark.parametrize(("typed", "share"), [("13%", 0.13), (" 13 % ", 0.13), ("0.65", 0.65)])
def test_moisture_as_typed(typed, share):
    assert Harvester(**SETTINGS | {"moisture": typed}).moisture == share


@pytest.mark.parametrize("typed", ["13", "0", "1", "-0.1", "nan", "0,13", "wet"])
def test_moisture_that_is_not_a_share_is_refused(typed):
    with pytest.raises(ValidationError, match=r"0\.13 or 13%"):
        Harvester(**SETTINGS | {"moisture": typed})


def test_units():
    assert 1600 * kg_m2_in("g/m2", "") == pytest.approx(16 * kg_m2_in("t/ha", ""))
    assert 1000 * kg_m2_in("lb/ac", "") == pytest.approx(0.112085, rel=1e-5)
    for unit in ("kg/tree", "g", "cm", "plants/m2", "bu/ac"):
        with pytest.raises(InputError, match="mass per area"):
            kg_m2_in(unit, "agb")


@pytest.mark.parametrize(
    ("status", "says", "motion"),
    [
        ("header_up", {"header_down": False}, {}),
        ("header_unknown", {"header_down": None}, {}),
        ("reversing", {}, {"speed": -0.8}),
        ("reversing", {"speed_m_s": -1.2}, {}),
        ("stopped", {}, {"speed": 0}),
        ("bad_speed", {}, {"speed": 12}),
        ("bad_speed", {"speed_m_s": 0}, {}),
        ("bad_speed", {"speed_m_s": 12}, {}),
        ("bad_speed", {"speed_m_s": 65.535}, {}),  # ISOBUS's "not available", scaled as a speed
        ("bad_speed", {"speed_m_s": math.nan}, {}),
        ("bad_speed", {}, {"turn": 3}),
        ("no_speed", {"speed_m_s": None}, {}),
        ("bad_heading", {}, {"slip": 1.1}),
        ("no_moisture", {"moisture": None}, {}),
        ("bad_moisture", {"moisture": 13}, {}),
        ("bad_moisture", {"moisture": 0}, {}),
        ("bad_moisture", {"moisture": math.nan}, {}),
    ],
)
def test_advice_is_withdrawn_with_the_reason_and_comes_back(status, says, motion):
    driver = Driver()
    driver.says = good = {"header_down": True, "speed_m_s": 1.2, "moisture": 0.13}
    if motion:
        del good["speed_m_s"]
    assert driver.drive().status == "ok"
    driver.says = good | says
    advice = driver.drive(**motion)
    assert (advice.status, bool(advice.detail)) == (status, True)
    assert advice.advised_speed_m_s is advice.flow_now_kg_s is advice.flow_ahead_kg_s is None
    driver.says = good
    assert driver.drive(2).status == "ok"


def test_the_header_must_be_known_to_be_down():
    driver = Driver()
    driver.drive()
    driver.says = {}
    assert driver.drive(1.2).status == "header_unknown"
    driver = Driver(header=SETTINGS["header"] | {"state": "always_down"})
    driver.says = {}
    assert driver.drive().status == "ok"


def test_a_poor_fix_a_jump_and_a_stale_crop_withdraw():
    driver = Driver()
    assert driver.drive(0.1).status == "no_speed"
    driver.error_m = 1.5
    assert driver.drive().status == "poor_fix"
    driver.error_m = 0.02
    driver.drive()
    driver.xy = driver.xy + np.array([0.6, 0])
    assert driver.drive(0.1).status == "bad_speed"
    driver.crop.problem = SampleError("blinded", "dust")
    assert driver.drive().status == "blinded"


def test_unknown_crop_is_never_taken_for_none():
    driver = Driver(lambda x, y: np.where(x < 12, 1.6, np.nan))
    assert driver.drive(12).status == "low_coverage"
    speeds = [x.advised_speed_m_s for x in driver.log if x.status == "ok"]
    assert max(speeds) == 1.279
    assert speeds[-1] < 1
    advice = Driver(lambda x, y: np.where(y < 3.7, 1.6, np.nan)).drive(2)
    assert (advice.advised_speed_m_s, advice.coverage) == (1.279, 0.911)


def test_a_crop_past_the_model_advises_minimum_speed():
    advice = Driver(lambda x, y: np.where((x > 4) & (np.abs(y) < 1.5), HEAVY, 0.5)).drive()
    assert (advice.status, advice.advised_speed_m_s) == ("heavy_crop", 0.5)
    assert advice.flow_ahead_kg_s is None


def test_one_tile_past_the_model_counts_as_denser_than_any_within_it():
    advice = Driver(lambda x, y: np.where(np.abs(y) < 0.5, HEAVY, 1.6)).drive()
    assert advice.status == "ok"
    assert advice.flow_now_kg_s == pytest.approx(16.88 * (8 + 1.25 * 2.4 / 1.6) / 9, abs=0.01)


@pytest.mark.parametrize(("kg_m2", "speed", "limit"), [(0.1, 2.5, "max"), (9, 0.5, "min")])
def test_the_speed_is_clamped(kg_m2, speed, limit):
    advice = Driver(lambda x, y: kg_m2).drive(8)
    assert (advice.advised_speed_m_s, advice.limited_by) == (speed, f"{limit}_speed")


def test_it_slows_before_a_dense_strip_and_speeds_up_gently_after_it():
    driver = Driver(lambda x, y: np.where((x > 12) & (x < 14), 3.2, 1.6))
    driver.drive()
    driver.drive(15)
    x = 1.2 + 0.12 * np.arange(1, 151)
    speeds = np.array([advice.advised_speed_m_s for advice in driver.log])
    assert (speeds[(x > 11) & (x < 13.7)] == 0.64).all()
    assert speeds[x < 9].min() == speeds[-1] == 1.279
    assert np.diff(speeds).max() <= 0.026
    early = driver.log[np.searchsorted(x, 10.5)]
    assert early.flow_ahead_kg_s == pytest.approx(2 * early.flow_now_kg_s, abs=0.01)


@pytest.mark.parametrize("heading", [0, 0.47, -2.2])
def test_ground_cut_on_an_earlier_pass_is_left_out(heading):
    driver, forward = Driver(), np.array([math.cos(heading), math.sin(heading)])
    driver.move_to(0, 0, heading)
    driver.drive(20)
    driver.move_to(*(22 * forward + 6 * np.array([-forward[1], forward[0]])), heading + math.pi)
    advice = driver.drive(5)
    assert advice.header_fill == pytest.approx(2 / 3, abs=0.025)
    assert advice.flow_now_kg_s == pytest.approx(16.88 * 2 / 3, rel=0.035)


def test_cut_ground_is_forgotten_before_it_can_have_grown_back():
    driver = Driver()
    driver.drive(10)
    driver.move_to(1, 0, 0)
    assert driver.drive().header_fill < 0.03
    driver.now_ns += 4 * 86_400 * 10**9
    assert driver.drive().header_fill == 1


@pytest.mark.parametrize("says", [{"header_down": False}, {}])
def test_ground_passed_with_the_header_up_or_unknown_still_stands(says):
    driver = Driver()
    driver.says = says
    driver.drive(10)
    driver.says = {"header_down": True}
    driver.move_to(0, 0, 0)
    assert driver.drive(2).header_fill == 1


def test_in_a_turn_it_looks_along_the_curve():
    def ring(x, y):  # Only what a left turn of radius 8 m sweeps is light.
        return np.where(np.abs(np.hypot(x, y - 8) - 8) < 4.55, 1.6, 3)

    advice = Driver(ring).drive(5, turn=0.15)
    assert (advice.status, advice.advised_speed_m_s) == ("ok", 1.279)
    assert len(set(advice.strips_kg_m)) == 1
    assert len(set(Driver(ring).drive(1).strips_kg_m)) > 1


def test_in_a_turn_the_outer_end_takes_in_more():
    advice = Driver(lambda x, y: 1.6 * (np.hypot(x, y - 8) > 8)).drive(5, turn=0.15)
    ring_m2_s = 0.15 * (12.5**2 - 8**2) / 2
    assert advice.flow_now_kg_s == pytest.approx(1.6 * 0.85 / 0.87 * ring_m2_s, rel=0.03)
