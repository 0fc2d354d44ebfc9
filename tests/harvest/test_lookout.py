"""Readings in and advice out, for a LiDAR, a camera and a drone map. All crops are simulated."""

import json
import math
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import cache
from pathlib import Path

import numpy as np
import pyproj
import pytest

from edge_runtime.bundle import read_bundle
from edge_runtime.errors import InputError, SampleError
from edge_runtime.harvest.drone_map import MappedCrop
from edge_runtime.harvest.job import open_lookout
from edge_runtime.harvest.lookout import Lookout
from edge_runtime.harvest.messages import MachineState
from edge_runtime.predictor import Predictor
from edge_runtime.readings import UTC, Attitude, Fix, Frame, Scan
from edge_runtime.sim.harvest import BUNDLE, simulated_config
from edge_runtime.sim.harvest_field import sow
from edge_runtime.sim.harvest_sensors import Sensors
from edge_runtime.sources.conventions import from_angles

SPEED = 1.5


@cache
def wheat():
    return sow(41, 30)


def model(label=None, bundle=BUNDLE, **card):
    predictor = Predictor(read_bundle(bundle), simulated_config().read_options)
    labels = (predictor.model.labels[0].model_copy(update=label), *predictor.model.labels[1:])
    predictor.model = predictor.model.model_copy(update={"labels": labels, **card})
    vars(predictor).pop("outputs", None)
    return predictor


class Pass:
    def __init__(self, lookout=None, field=None):
        self.lookout = lookout or open_lookout(simulated_config(), [model()])
        self.sensors, self.steps, self.travelled_m = Sensors(field or wheat(), 1, 6000), 0, 0.0

    def readings(self, now_ns):
        return self.sensors.read(self.travelled_m, now_ns / 1e9, now_ns)

    def drive(self, seconds, fault=lambda reading: reading, speed=SPEED, down=True):
        self.log = []
        for _ in range(round(seconds * 20)):
            self.steps, self.travelled_m = self.steps + 1, self.travelled_m + speed / 20
            now_ns = self.steps * 50_000_000
            self.lookout.machine.hear(MachineState(header_down=down), now_ns)
            for reading in filter(None, map(fault, self.readings(now_ns))):
                self.lookout.take(reading)
            while self.steps % 2 == 0 and self.lookout.measure(now_ns):
                pass
            self.log.append(self.lookout.advise(now_ns))
        return self.log[-1]


def on(kind, change):
    return lambda reading: change(reading) if isinstance(reading, kind) else reading


def test_the_flow_follows_the_true_crop_on_rolling_ground():
    run, ratios = Pass(), []
    run.drive(3)
    for _ in range(14):
        advice = run.drive(0.7)
        assert (advice.status, advice.flags) == ("ok", ("simulated_model",))
        true_kg_m = wheat().intake_kg_m[round((run.travelled_m + 0.25) / 0.05)]
        ratios.append(advice.flow_now_kg_s / (true_kg_m * SPEED))
    assert np.mean(ratios) == pytest.approx(1, abs=0.12)
    assert np.std(ratios) < 0.1
    assert advice.speed_m_s == pytest.approx(SPEED, abs=0.1)


def frozen():
    first = []
    return lambda scan: replace(scan, xyz=(first.append(scan) or first[0]).xyz)


@pytest.mark.parametrize(
    ("status", "fault"),
    [
        ("stale", on(Scan, lambda scan: None)),
        ("stale", on(Fix, lambda fix: None)),
        ("stale", on(Attitude, lambda turn: None)),
        ("stale", on(Scan, frozen())),
        ("stale", on(Scan, lambda scan: replace(scan, stamp_ns=scan.stamp_ns - 10**9))),
        (
            "blinded",
            on(Scan, lambda scan: replace(scan, xyz=scan.xyz[:0], after_s=scan.after_s[:0])),
        ),
        ("blinded", on(Scan, lambda scan: replace(scan, xyz=scan.xyz * np.float32(0.2)))),  # dust
        ("blinded", on(Scan, lambda scan: replace(scan, xyz=scan.xyz * np.float32(1000)))),
        ("clock_error", on(Scan, lambda scan: replace(scan, stamp_ns=scan.stamp_ns + 37 * 10**9))),
        ("poor_fix", on(Fix, lambda fix: replace(fix, error_m=1.5))),
    ],
)
def test_a_failing_sensor_withdraws_the_advice_within_half_a_second(status, fault):
    run = Pass()
    assert run.drive(2).status == "ok"
    advice = run.drive(0.5, fault)
    assert (advice.status, advice.advised_speed_m_s) == (status, None)
    if status != "clock_error":
        assert run.drive(2).status == "ok"


@pytest.mark.parametrize(("kind", "ahead_s"), [(Fix, 0.4), (Fix, 3600), (Attitude, 2), (Scan, 37)])
def test_one_stamp_from_the_future_is_passed_over(kind, ahead_s):
    run = Pass()
    run.drive(2)
    early = on(kind, lambda x: replace(x, stamp_ns=x.stamp_ns + round(ahead_s * 1e9)))
    assert run.drive(0.1, early).status == "ok"
    run.drive(1)
    assert {advice.status for advice in run.log} == {"ok"}


def test_a_half_covered_lidar_is_not_half_a_crop():
    def left_only(scan):
        return replace(
            scan, xyz=scan.xyz[scan.xyz[:, 1] > 0.5], after_s=scan.after_s[scan.xyz[:, 1] > 0.5]
        )

    run = Pass()
    run.drive(3, on(Scan, left_only))
    assert {advice.status for advice in run.log[20:]} == {"low_coverage"}


def test_a_crop_taller_or_heavier_than_the_model_has_seen_advises_minimum_speed():
    tall = simulated_config(harvester={"antenna_height_m": 4.9})  # All seems a metre higher.
    for lookout in (
        open_lookout(tall, [model()]),
        open_lookout(simulated_config(), [model({"seen": (200, 500)})]),
        open_lookout(simulated_config(), [model({"seen": (100, 120)})]),
    ):
        advice = Pass(lookout).drive(2)
        assert (advice.status, advice.advised_speed_m_s) == ("heavy_crop", 0.5)


def test_heights_that_make_no_sense_are_unknown_and_the_cause_is_given():
    sunk = simulated_config(harvester={"antenna_height_m": 2.5})
    advice = Pass(open_lookout(sunk, [model()])).drive(2)
    assert advice.status == "low_coverage"
    assert "base_m" in advice.detail


def test_stubble_is_left_out_once_and_the_crop_s_edge_is_seen_coming():
    fresh = Pass()
    fresh.travelled_m = 3
    whole = fresh.drive(4)
    run = Pass()
    run.drive(7)  # This cuts to 10.5 m.
    crops = wheat().field.crops.copy()
    crops[:, :26] = -1
    run.sensors = Sensors(replace(wheat(), field=wheat().field._replace(crops=crops)), 1, 6000)
    assert run.drive(5, speed=-1.5, down=False).status == "header_up"
    run.lookout.use([model()])  # It forgets the tiles, but not what is cut.
    advice = run.drive(4)
    assert (advice.status, advice.header_fill, advice.flow_now_kg_s) == ("ok", 0, 0)
    assert advice.strips_kg_m[:2] == (0, 0)
    assert advice.strips_kg_m[3:6] == pytest.approx(whole.strips_kg_m[3:6], rel=0.25)


def half_cut():
    """A pass whose left 3.5 m is bare, and the true intake per metre where the bar is."""
    crops, masses = wheat().field.crops.copy(), wheat().dry_g_m2.copy()
    crops[:11], masses[:11] = -1, 0
    field = replace(wheat(), field=wheat().field._replace(crops=crops), dry_g_m2=masses)
    run = Pass(field=field)
    return run, lambda: field.intake_kg_m[round((run.travelled_m + 0.25) / 0.05)]


def test_a_partly_filled_header_is_counted_once():
    run, truth = half_cut()
    run.drive(0.5)
    bar = run.lookout._advisor.motion.bar
    start = replace(bar, xy=bar.xy + 5.5 * bar.axes[1])
    run.lookout._advisor.cut.sweep(start, replace(start, xy=start.xy + 25 * bar.axes[0]))
    run.drive(2.5)
    ratios = [run.drive(0.7).strips_kg_m[0] / truth() for _ in range(8)]
    assert run.log[-1].header_fill == pytest.approx(5.5 / 9, abs=0.04)
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)


def test_flat_ground_that_this_machine_did_not_cut_is_unknown():
    """A lodged crop looks the same, and the model has seen neither."""
    advice = half_cut()[0].drive(4)
    assert (advice.status, advice.header_fill) == ("low_coverage", 1)
    assert "far lower" in advice.detail
    assert advice.coverage == pytest.approx(5.5 / 9, abs=0.12)


def test_a_fix_from_far_away_starts_a_new_map():
    run = Pass()
    run.drive(0.5, on(Fix, lambda fix: replace(fix, lon=10.0, lat=50.0)))
    assert run.drive(2).status == "ok"


@pytest.mark.parametrize(
    ("label", "changes", "message"),
    [
        ({"unit": "kg/tree", "per": "tree"}, {}, "mass per area"),
        ({"unit": "cm", "per": None}, {}, "mass per area"),
        ({"basis": None}, {}, "dry or fresh"),
        ({}, {"harvester": {"moisture": None}}, "harvester.moisture"),
        ({}, {"harvester": {"label": "abg"}}, "Did you mean 'agb'"),
        ({}, {"harvester": {"antenna_height_m": None}}, "antenna_height_m"),
        ({}, {"harvester": {"slant_deg": None}}, "slant_deg"),
        ({}, {"lidar": None}, "`lidar`"),
        ({}, {"ground": "estimate"}, "Remove `ground`"),
    ],
)
def test_what_cannot_give_advice_is_refused_at_the_start(label, changes, message):
    with pytest.raises(InputError, match=message):
        open_lookout(simulated_config(**changes), [model(label)])


def test_a_reload_with_an_unfit_model_keeps_the_old_one():
    run = Pass()
    run.drive(2)
    with pytest.raises(InputError):
        run.lookout.use([model({"unit": "g/plant"})])
    assert run.drive(0.1).status == "ok"


LON, LAT, GEOD = 11.3, 48.2, pyproj.Geod(ellps="WGS84")


class Northward(Pass):
    """Level, with a heading but no roll or pitch, as from a two-antenna receiver."""

    def readings(self, now_ns):
        at = ("nmea", UTC, now_ns, now_ns)
        yield Fix(*at, *GEOD.fwd(LON, LAT, 0, self.travelled_m)[:2], 503.9, 0.02)
        yield Attitude(*at, from_angles(0, 0, 0), heading_only=True)


class Filmed(Northward):
    """A level canopy that is light up to 14 m north, and dark past it, through a pinhole."""

    def readings(self, now_ns):
        yield from super().readings(now_ns)
        if self.steps % 2:
            down, tilt = (np.arange(240) - 119.5) / 150, math.radians(35)
            north_m = self.travelled_m + 3 / np.tan(np.maximum(tilt + np.arctan(down), 0.01))
            rows = np.where(north_m < 14, 160, 80)[:, None, None]
            pixels = rows + np.random.default_rng(self.steps).integers(-9, 9, (240, 480, 3))
            yield Frame("video", UTC, now_ns, now_ns, (480, 240), lambda: pixels.astype(np.uint8))


@pytest.fixture
def filmed():
    """The photo model is a mock that reads mass off brightness, so that the truth is known."""
    bundle = Path(__file__).parents[1] / "formats/1/photo.bundle"
    label = {"unit": "g/m2", "basis": "dry", "seen": (100, 3000)}
    predictor = model(label, bundle, footprint_m=(0.5, 0.5), domain={}, composition=None)
    name = predictor.model.labels[0].name

    def estimate(photo):
        blank = predictor.refusal(SampleError("ok", ""))
        value = blank.values[name].model_copy(update={"value": 2400 - 10 * photo.pixels.mean()})
        return blank.model_copy(update={"values": {name: value}})

    predictor.estimate = estimate
    camera = {"mount_deg": (0, 35, 0), "level": True, "canopy_m": 0.9, "flying_height_m": 3.9}
    camera |= {"size_px": (480, 240), "focal_px": 150}
    config = simulated_config(lidar=None, camera=camera, harvester={"label": name})
    return Filmed(open_lookout(config, [predictor]))


def test_a_camera_places_a_denser_patch_where_it_is(filmed):
    advice = filmed.drive(5.6)  # The bar is at 11.9 m.
    per_kg_m2 = 9 * 0.85 / 0.87
    assert advice.status == "ok"
    assert advice.strips_kg_m[:3] == pytest.approx([0.8 * per_kg_m2] * 3, rel=0.03)
    assert advice.strips_kg_m[5:8] == pytest.approx([1.6 * per_kg_m2] * 3, rel=0.03)


@pytest.mark.parametrize(
    ("status", "change"),
    [
        ("blinded", {"pixels": lambda: np.zeros((240, 480, 3), np.uint8)}),
        ("blinded", {"pixels": lambda: np.full((240, 480, 3), (190, 170, 120), np.uint8)}),
        (
            "stale",
            {"pixels": lambda: np.random.default_rng(1).integers(0, 99, (240, 480, 3), "u1")},
        ),
        ("camera_changed", {"size": (640, 480)}),
    ],
)
def test_a_blind_frozen_or_resized_camera_withdraws(filmed, status, change):
    assert filmed.drive(1).status == "ok"
    assert filmed.drive(0.5, on(Frame, lambda frame: replace(frame, **change))).status == status


NOW = datetime.now(timezone.utc)


def write_map(folder, *rows):
    """Each row is a band across the way, from one distance north to another."""
    features = []
    for n, (south_m, north_m, changes) in enumerate(rows):
        (south, north), side = [GEOD.fwd(LON, LAT, 0, m)[1] for m in (south_m, north_m)], 2e-4
        ring = [[LON + x * side, y] for x, y in ((-1, south), (1, south), (1, north), (-1, north))]
        cells = {"plot_id": str(n), "status": "ok", "agb": 16, "agb_unit": "t/ha"}
        cells |= {"agb_basis": "dry", "time": (NOW - timedelta(days=2)).isoformat()} | changes
        geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
        features.append({"type": "Feature", "properties": cells, "geometry": geometry})
    path = folder / "flight.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def mapped(path, utc_s=NOW.timestamp, **settings):
    harvester = {"target_kg_s": 18, "map": {"file": path, "max_age_days": 7, **settings}}
    config = simulated_config(bundle=[], lidar=None, harvester=harvester)
    return Northward(Lookout(config, (), MappedCrop(config.harvester.map, None, utc_s)))


def test_the_worked_example_from_a_drone_map(tmp_path):
    advice = mapped(write_map(tmp_path, (0, 50, {}))).drive(2, speed=1.2)
    assert (advice.advised_speed_m_s, advice.flags) == (1.279, ("drone_map",))
    assert advice.flow_now_kg_s == pytest.approx(16.88, abs=0.005)


@pytest.mark.parametrize(
    ("status", "changes"),
    [
        ("low_coverage", {"status": "poor_fix"}),
        ("low_coverage", {"agb": None}),
        ("low_coverage", {"agb": 0}),
        ("low_coverage", {"agb": -9999}),
        ("low_coverage", {"time": (NOW - timedelta(days=9)).isoformat()}),
        ("heavy_crop", {"agb": 25, "flags": "unusual_agb"}),
        ("heavy_crop", {"flags": "unusual_height_m"}),
        ("heavy_crop", {"agb": None, "status": "out_of_range", "detail": "far above any label"}),
    ],
)
def test_a_gap_in_a_map_is_not_bare_ground(tmp_path, status, changes):
    run = mapped(write_map(tmp_path, (0, 10, {}), (10, 50, changes)))
    assert run.drive(1).status == "ok"
    assert run.drive(4).status == status


def test_a_map_that_is_all_past_the_model_advises_minimum_speed(tmp_path):
    rows = [(n * 20, n * 20 + 20, {"agb": 16 + n, "flags": "unusual_agb"}) for n in range(3)]
    assert mapped(write_map(tmp_path, *rows)).drive(1).status == "heavy_crop"


def test_a_lasting_delay_never_passes_for_a_clock_s_offset(tmp_path):
    run = mapped(write_map(tmp_path, (0, 90, {})))
    run.drive(2)
    advice = run.drive(30, lambda x: replace(x, stamp_ns=x.stamp_ns - 3 * 10**9))
    assert {x.status for x in run.log[10:]} == {"stale"}
    assert "3.0 s late" in advice.detail
    assert run.drive(2).status == "ok"


def test_the_latest_survey_in_a_map_counts(tmp_path):
    earlier = {"agb": 20, "time": (NOW - timedelta(days=5)).isoformat(), "plot_id": "0"}
    run = mapped(write_map(tmp_path, (0, 50, {}), (0, 50, earlier)))
    assert run.drive(2, speed=1.2).advised_speed_m_s == 1.279


def test_a_map_that_ages_or_a_clock_in_the_past_withdraws(tmp_path):
    clock = [NOW.timestamp()]
    run = mapped(write_map(tmp_path, (0, 50, {})), lambda: clock[0])
    for days, status in ((0, "ok"), (6, "stale_map"), (-20_000, "stale_map")):
        clock[0] = NOW.timestamp() + days * 86400
        assert run.drive(1).status == status


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"time": "2020-07-01T10:00:00Z"}, {}, "days old"),
        ({"time": None}, {}, "harvester.map.flown"),
        ({"time": None}, {"flown": "2020-07-01"}, "days old"),
        ({"time": "01/07/2027"}, {}, "ISO 8601"),
        ({"agb_basis": None}, {}, "harvester.map.basis"),
        ({}, {"unit": "g/m2"}, "g/m2 and t/ha"),
        ({"agb_unit": "g/m2"}, {}, "really in g/m2"),
        ({"agb_unit": "kg/tree"}, {}, "mass per area"),
        ({"status": "poor_fix"}, {}, "no plot"),
        ({"clover": 3, "clover_unit": "t/ha"}, {}, "harvester.label"),
    ],
)
def test_a_map_that_could_mislead_is_refused(tmp_path, changes, settings, message):
    with pytest.raises(InputError, match=message):
        mapped(write_map(tmp_path, (0, 50, changes)), **settings)
