"""A simulated trial, from packets to rows."""

import csv
from collections import Counter
from contextlib import closing
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import rasterio
import shapely

from edge_runtime.config import load_config
from edge_runtime.errors import InputError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.soil import above_visible_soil
from edge_runtime.field.survey import Survey
from edge_runtime.field.tiles import enclosing
from edge_runtime.flight import Flight, read_layout, replay
from edge_runtime.messages import Track
from edge_runtime.readings import UTC, Attitude, ClockPair, Fix, Scan, Tick
from edge_runtime.sim.field import soil_m
from edge_runtime.sim.flight import START_NS, SimulatedFlight
from edge_runtime.sim.flight_files import write_flight, write_trial
from edge_runtime.work import load_predictors
from tests.field.truth import current, perfect_cuts, perfect_values, rmse
from tests.sources.feeds import read_all

FLIGHT = SimulatedFlight(24, seed=8)
S = 10**9


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return load_config(write_flight(tmp_path_factory.mktemp("flight"), FLIGHT))


@pytest.fixture(scope="module")
def readings(config):
    return read_all(*config.sources)


@pytest.fixture(scope="module")
def fly(config):
    predictors = load_predictors(config)

    def rows(readings, statuses=None, finish=True, **changes):
        changed = config.model_copy(update=changes)
        survey = Survey(changed, read_layout(changed), predictors, statuses or {})
        outputs = [output for reading in readings for output in survey.handle(reading)]
        outputs += survey.finish() if finish else []
        return [row for output in outputs if not isinstance(output, Track) for row in output]

    return rows


@pytest.fixture(scope="module")
def clean(fly, readings):
    return fly(readings)


def values(rows):
    return {k: row.values["agb"].value for k, row in current(rows).items() if row.status == "ok"}


def statuses(rows):
    found = current(rows)
    assert set(found) == set(FLIGHT.plots.ids)
    assert all((row.values["agb"].value is None) == (row.status != "ok") for row in rows)
    return Counter(row.status for row in found.values())


def changed(readings, kinds, change):
    """`change` gives a reading's replacement, or None to lose it."""
    edited = (change(x) if isinstance(x, kinds) else x for x in readings)
    return sorted(filter(None, edited), key=lambda x: x.received_ns)


def seconds(reading):
    return (reading.received_ns - START_NS) / S


def test_each_value_lands_on_its_plot_as_if_perfectly_cut(config, clean):
    perfect = perfect_values(load_predictors(config)[0], perfect_cuts(FLIGHT))
    found, truth = values(clean), FLIGHT.truth_g_m2
    assert statuses(clean) == {"ok": 24}
    assert found == pytest.approx(perfect, rel=0.05, abs=15)
    assert rmse(found, truth) < 1.1 * rmse(perfect, truth)
    assert replay(config) == clean
    row, centre = current(clean)["C01-R01"], FLIGHT.plots.shapes[0].centroid
    assert (row.lon, row.lat) == pytest.approx((centre.x, centre.y), abs=1e-7)
    assert row.coverage >= 0.9 and row.quality["tiles"] == 6


def test_plots_are_published_in_flight_and_again_after_another_pass(fly, readings):
    early = fly([x for x in readings if seconds(x) < 11], finish=False)
    assert 6 <= len(early) < 24 and {row.status for row in early} == {"ok"}
    later = [
        replace(x, received_ns=x.received_ns + 600 * S, stamp_ns=x.stamp_ns + 600 * S)
        for x in readings
    ]
    assert min(Counter(row.plot_id for row in fly([*readings, *later])).values()) >= 2


def test_a_plot_that_no_single_pass_covers_is_joined_from_two(fly, readings, clean):
    first_half = [x for x in readings if not (isinstance(x, Scan) and 4.4 < seconds(x) < 20)]
    second_half = [
        replace(x, received_ns=x.received_ns + 600 * S, stamp_ns=x.stamp_ns + 600 * S)
        for x in readings
        if not (isinstance(x, Scan) and seconds(x) < 5.4)
    ]
    alone = [current(fly(half))["C02-R02"] for half in (first_half, second_half)]
    assert [row.status for row in alone] == ["low_coverage"] * 2
    joined = values(fly([*first_half, *second_half]))
    assert joined["C02-R02"] == pytest.approx(values(clean)["C02-R02"], rel=0.08)


def test_after_landing_every_plot_has_a_row_without_a_stop(fly, readings):
    part = [x for x in readings if seconds(x) < 6]
    rows = fly([*part, *(Tick(START_NS + t * S) for t in range(6, 80))], finish=False)
    assert set(statuses(rows)) >= {"ok", "not_flown"}
    known = {(row.model, row.plot_id): row.status for row in current(rows).values()}
    assert fly([], known) == []  # A restart repeats nothing.


def test_a_position_error_of_a_plots_width_gives_no_value(tmp_path):
    config = load_config(write_flight(tmp_path, replace(FLIGHT, error_m=1.5)))
    assert statuses(replay(config)) == {"poor_fix": 24}


@pytest.mark.parametrize("shift_m", [(1.5, 0), (0.9, 0), (-1.3, 0.7)])
def test_the_alleys_betray_a_receiver_that_is_wrong_and_claims_rtk(fly, readings, clean, shift_m):
    lon, lat = np.diff(FLIGHT.degrees(np.array([(0, 0), shift_m], float)), axis=0)[0]
    rows = fly(changed(readings, Fix, lambda x: replace(x, lon=x.lon + lon, lat=x.lat + lat)))
    assert statuses(rows)["ok"] <= 2, statuses(rows)


def test_attitude_that_comes_late_with_right_stamps_gives_the_same_result(fly, readings, clean):
    def late(readings):
        return changed(
            readings, Attitude, lambda x: replace(x, received_ns=x.received_ns + 15 * 10**8)
        )

    shared = on_utc(readings, (Scan, Fix, Attitude))
    assert fly(late(shared)) == fly(shared)
    # Separate clocks are aligned by arrival, which fewer prompt messages show a little less well.
    assert values(fly(late(readings))) == pytest.approx(values(clean), rel=0.01)


def on_utc(readings, kinds, ahead_s=0):
    offsets = {}
    for x in readings:
        lasts_ns = int(x.after_s.max(initial=0) * S) if isinstance(x, Scan) else 0
        offset = x.received_ns - x.stamp_ns - lasts_ns
        offsets[x.clock] = min(offsets.get(x.clock, offset), offset)

    def change(x):
        ahead_ns = ahead_s * S * isinstance(x, Scan)
        return replace(x, clock=UTC, stamp_ns=x.stamp_ns + offsets[x.clock] + ahead_ns)

    return changed(readings, kinds, change)


@pytest.mark.parametrize("ahead_s", [37, -18, 1])
def test_scans_stamped_on_another_time_scale_are_a_clock_error(fly, readings, clean, ahead_s):
    everything = (Scan, Fix, Attitude)
    assert values(fly(on_utc(readings, everything))) == pytest.approx(values(clean), 0.04, 10)
    rows = fly(on_utc(readings, everything, ahead_s))
    assert statuses(rows) == {"clock_error": 24} and f"{abs(ahead_s)}.0 s" in rows[0].detail
    # An autopilot on its boot clock still tells the time of day.
    told = ClockPair("mavlink", UTC, START_NS, START_NS, coarse=True)
    rows = fly([told, *on_utc(readings, Scan, ahead_s)])
    assert statuses(rows) == {"clock_error" if abs(ahead_s) > 2 else "ok": 24}


@pytest.mark.parametrize("kind", [Fix, Attitude])
def test_a_gap_in_the_poses_is_named_and_never_bridged(fly, readings, clean, kind):
    rows = fly(changed(readings, kind, lambda x: None if 3 < seconds(x) < 7.5 else x))
    found, good = statuses(rows), values(rows)
    assert found["pose_gap"] >= 3 and set(found) == {"ok", "pose_gap"}
    assert good == pytest.approx({k: values(clean)[k] for k in good}, rel=0.12, abs=15)


def test_an_autopilot_that_restarts_its_clock_loses_only_that_moment(fly, readings):
    def reboot(x):
        return replace(x, clock="again", stamp_ns=x.stamp_ns - 90 * S) if seconds(x) > 10 else x

    assert statuses(fly(changed(readings, (Fix, Attitude), reboot))) == {"ok": 24}


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        (Attitude, lambda x: None, "no attitude"),
        (Attitude, lambda x: replace(x, heading_only=True), "roll and pitch"),
        (Fix, lambda x: replace(x, source="b") if x.stamp_ns // 10**8 % 2 else x, "pose.position"),
    ],
)
def test_poses_that_cannot_place_a_scan_say_why(fly, readings, kind, change, words):
    rows = fly(changed(readings, kind, change))
    assert statuses(rows) == {"no_pose": 24} and words in rows[0].detail


def test_too_few_points_and_a_crop_unlike_training_have_their_own_status(fly, readings, config):
    def thin(x):
        return replace(x, xyz=x.xyz[::19].copy(), after_s=x.after_s[::19].copy())

    assert statuses(fly(changed(readings, Scan, thin))).most_common(1)[0][0] == "low_density"
    tiny = config.plots.model_copy(update={"trim_m": 0.65})
    assert statuses(fly(readings, plots=tiny)).most_common(1)[0][0] == "out_of_range"


def terrain(path, offset_m=0.0, from_x_m=-10):
    """The simulator's ground, in longitude and latitude."""
    frame = LocalFrame(*FLIGHT.degrees(np.zeros((1, 2)))[0])
    west, north = frame.degrees(-30, 45)
    transform = rasterio.Affine(2e-6, 0, west, 0, -2e-6, north)
    rows, columns = np.indices((280, 380)) + 0.5
    east_m, north_m = frame.metres(west + columns * 2e-6, north - rows * 2e-6)
    turned = (east_m + 1j * north_m).ravel() * np.exp(-1j * np.radians(27))
    heights = soil_m(turned.real.copy(), turned.imag.copy()) + offset_m
    heights[turned.real < from_x_m] = np.nan
    shape = {"width": 380, "height": 280, "count": 1, "dtype": "float64", "nodata": np.nan}
    with rasterio.open(path, "w", "GTiff", crs="EPSG:4326", transform=transform, **shape) as out:
        out.write(heights.reshape(1, 280, 380))
    return str(path)


def test_a_terrain_model_gives_heights_where_it_has_them(fly, readings, clean, tmp_path):
    rows = fly(readings, ground=terrain(tmp_path / "part.tif", from_x_m=1.9))
    assert {k for k, row in current(rows).items() if row.status == "no_ground"} == {
        f"C01-R0{n}" for n in (1, 2, 3)
    }
    assert len(values(rows)) >= 19 and rmse(values(rows), values(clean)) < 70


@pytest.mark.parametrize("offset_m", [0.12, -0.25])
def test_soil_that_is_seen_takes_out_an_error_in_altitude(fly, readings, clean, tmp_path, offset_m):
    rows = fly(readings, ground=terrain(tmp_path / "dtm.tif", offset_m))
    assert statuses(rows) == {"ok": 24} and rmse(values(rows), values(clean)) < 20


def test_an_even_crop_on_a_large_cell_is_not_taken_for_soil():
    rng = np.random.default_rng(0)
    heights = np.where(rng.random(400_000) < 0.3, 0, rng.uniform(0.1, 0.4, 400_000))
    crop = np.column_stack([rng.uniform(0, 20, (400_000, 2)), 140 + heights])
    found = above_visible_soil(crop, enclosing(shapely.box(0, 0, 20, 20)), 3)
    assert np.abs(found - heights).mean() < 0.01


@pytest.mark.parametrize("offset_m", [48, -48, 0.6])
def test_a_terrain_model_on_the_wrong_datum_is_caught(fly, readings, tmp_path, offset_m):
    rows = fly(readings, ground=terrain(tmp_path / "dtm.tif", offset_m))
    assert statuses(rows) == {"no_ground": 24} and "ellipsoid" in rows[0].detail


def test_cells_over_a_boundary_each_get_a_row(fly, readings, config, tmp_path):
    cells = config.plots.model_copy(update={"cell_m": 4.0})
    with pytest.raises(InputError, match="ground"):
        fly([], plots=cells, ground=None)
    rows = current(fly(readings, plots=cells, ground=terrain(tmp_path / "dtm.tif")))
    assert set(rows) == set(read_layout(config.model_copy(update={"plots": cells})).ids)
    assert sum(row.status == "ok" for row in rows.values()) > len(rows) / 3


def test_hovering_does_not_grow_a_plot_without_end(fly, readings, clean):
    moment = [x for x in readings if 4 <= seconds(x) < 6]
    hover = [
        replace(x, received_ns=x.received_ns + n * 2 * S, clock=f"{x.clock}/{n}")
        for n in range(12)
        for x in moment
    ]
    rows = [row for row in fly(hover, max_points=20_000) if row.status == "ok"]
    assert rows and all(row.quality["density_m2"] * 6.84 < 12_000 for row in rows)


def test_a_first_flight_with_no_model_and_cut_weights_is_a_training_set(config, tmp_path, biomass):
    assert replay(config.model_copy(update={"bundle": (), "samples": tmp_path})) == []
    table = tmp_path / "replay/clouds.csv"
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert sorted(row["plot_id"] for row in rows) == sorted(FLIGHT.plots.ids)
    cut = (f"{x['path']},{x['plot_id']},{FLIGHT.truth_g_m2[x['plot_id']]}\n" for x in rows)
    table.write_text("path,plot_id,agb\n" + "".join(cut))
    biomass("train", table, "--label", "agb", "--unit", "g/m2", "--ground", "none")
    biomass("export", "--target", "cpu-fp32", "--out", tmp_path / "own.bundle")
    found = values(replay(config.model_copy(update={"bundle": (tmp_path / "own.bundle",)})))
    assert len(found) == 24 and rmse(found, FLIGHT.truth_g_m2) < 100


def test_a_reload_cannot_bring_a_model_whose_plots_were_trimmed_otherwise(config):
    (predictor,) = load_predictors(config)
    outlet = mock.Mock(statuses=dict)
    with closing(Flight(config, load_predictors(config), outlet)) as flight:
        flight.use(load_predictors(config))
        preprocess = predictor.model.preprocess.model_copy(update={"trim_m": 0.4})
        predictor.model = predictor.model.model_copy(update={"preprocess": preprocess})
        with pytest.raises(InputError, match=r"trimmed by 0\.4 m, not 0\.15"):
            flight.use([predictor])


def test_a_flight_with_no_model_names_the_plots_that_have_no_sample(tmp_path, caplog):
    rough = SimulatedFlight(2, error_m=1.5)
    replay(load_config(write_flight(tmp_path, rough, bundle=[], samples="samples")))
    assert "2 plots with no sample: 'C01-R01', 'C02-R01'" in caplog.text


def test_a_lidar_that_faces_away_is_named_but_one_piece_of_a_scan_is_not(config, readings):
    survey = Survey(config, read_layout(config), load_predictors(config), {})

    def faults(first_s, last_s, change):
        part = [x for x in readings if first_s <= seconds(x) < last_s]
        found = set()
        for reading in changed(part, Scan, change):
            list(survey.handle(reading))
            found |= {fault.status for fault in survey.faults}
        return found

    def upward(x):
        return replace(x, xyz=-x.xyz)

    assert not faults(0, 3, lambda x: upward(x) if 2 < seconds(x) < 2.3 else x)
    assert faults(3, 5, upward) == {"no_points"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"lidar": {"mount_deg": [0, 1.5708, 0]}}, "radians"),
        ({"lidar": {"mount_deg": [0, 90, 0], "lever_arm_m": [10, 0, -5]}}, "in metres"),
        ({"pose": {"position": "mavlnk"}}, "Did you mean 'mavlink'"),
        ({"camera": {"canopy_m": 1, "flying_height_m": 9}}, "lag_s"),
        ({"camera": {"canopy_m": 60, "flying_height_m": 9}}, "canopy_m"),
        ({"camera": {"canopy_m": 1, "flying_height_m": 9, "field_alt_m": "hom"}}, "or home"),
        ({"max_points": 5000}, "cell_m"),
        ({"plots": None}, "`plots`"),
    ],
)
def test_a_slip_in_the_config_is_named_before_take_off(tmp_path, change, words):
    with pytest.raises(InputError, match=words):
        replay(load_config(write_trial(tmp_path, SimulatedFlight(1), **change)))
