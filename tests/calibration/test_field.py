import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from edge_calibration.field_fit import fit_correction, spread_over
from edge_runtime.bundle import read_bundle
from edge_runtime.composition import Composition
from edge_runtime.correction import (
    Calibration,
    Cut,
    correct,
    read_calibration,
    share_out,
    write_calibration,
)
from edge_runtime.errors import InputError
from edge_runtime.formats.las import encode_las
from edge_runtime.labels import Label
from edge_runtime.messages import Result, Value
from edge_runtime.predictor import Predictor
from edge_runtime.sim.trial import simulate_plots
from edge_runtime.station.table import to_csv, with_unfinished
from tests.rig import Client, Service

LABEL = Label(name="agb", unit="g/m2", basis="dry", seen=(20, 1500))
PINNED = Path(__file__).parents[1] / "formats"
RAW = {f"{n:03}": 100.0 + 30 * n for n in range(1, 31)}


def fitted(raw, measured):
    pairs = enumerate(zip(raw, measured, strict=True))
    return fit_correction(LABEL, [Cut(plot_id=str(n), raw=x, measured=y) for n, (x, y) in pairs])


def write(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_text())))


@pytest.fixture
def results(tmp_path, wheat):
    """A table like the collector's."""
    model = read_bundle(wheat).hash
    rows = [[x, "ok", v, v - 9, v + 9, "", "", "a", model, -34.615234567] for x, v in RAW.items()]
    rows.append(["bad", "low_coverage", "", "", "", "", "a gap", "a", model, -34.6])
    header = "plot_id,status,agb,agb_low,agb_high,flags,detail,survey,model_hash,lat"
    return write(tmp_path / "results.csv", header, rows)


@pytest.fixture
def fit(biomass, wheat, results, tmp_path):
    def run(header, rows, *options, code=0):
        sheet, out = write(tmp_path / "cuts.csv", header, rows), tmp_path / "field.json"
        command = ["calibrate", "field", "fit", wheat, results, sheet, "--out", out, *options]
        outcome = biomass(*command, code=code)
        return outcome.err if code else (read_calibration(out).corrections[0], outcome.out)

    return run


@pytest.mark.parametrize("factor", [1.25, 0.75])
def test_twelve_cuts_remove_most_of_a_shift_and_their_intervals_hold(factor):
    squares, covered = [], []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        raw = rng.uniform(150, 1400, 60)
        truth = raw * rng.normal(1, 0.15, 60)
        chosen = spread_over(raw, 12)
        correction = fitted(raw[chosen], factor * truth[chosen]).correction
        x, y = np.delete(raw, chosen), np.delete(truth, chosen)
        after = np.array([correction.apply(value) for value in x])
        squares.append([np.mean(e**2) for e in (x - y, x - factor * y, after - factor * y)])
        covered += list(np.abs(after - factor * y) <= correction.label.interval.half_width(after))
    unshifted, before, after = np.mean(squares, axis=0)
    assert (before - after) / (before - unshifted) > 0.7
    assert 0.87 < np.mean(covered) < 0.96


def test_the_correction_suits_the_number_of_cuts():
    raw = np.linspace(200, 1200, 12)
    line = fitted(raw, 0.8 * raw + 300).correction
    assert (line.scale, line.offset) == pytest.approx((0.8, 300))
    scale = fitted(raw[:9], 0.8 * raw[:9] + 300).correction
    assert scale.offset == 0
    assert scale.label.interval
    assert fitted(raw[:8], 1.3 * raw[:8]).correction.label.interval is None


def test_leave_one_out_error_never_uses_the_cut_itself():
    fit = fitted([100, 200, 300], [150, 260, 480])
    assert fit.held_out == pytest.approx([100 * 740 / 500, 200 * 630 / 400, 300 * 410 / 300])
    assert fit.rmse_before == pytest.approx(np.sqrt((50**2 + 60**2 + 180**2) / 3))


def test_a_correction_never_reverses_the_order_or_adds_error():
    raw = np.linspace(400, 900, 12)
    assert fitted(raw, raw[::-1]).correction.scale > 0
    fit = fitted(raw, raw * np.resize([1.1, 0.9, 0.9, 1.1], 12))
    assert (fit.correction.scale, fit.correction.offset) == (1, 0)
    assert fit.rmse_rejected > fit.rmse_after == fit.rmse_before


def test_suggested_plots_span_the_range_and_a_sheet_is_never_replaced(biomass, wheat, results):
    command = ["calibrate", "field", "suggest", wheat, results, "--out", results.parent / "s.csv"]
    biomass(*command)
    rows = rows_of(command[-1])
    values = [RAW[row["plot_id"]] for row in rows]
    assert len(set(values)) == 12
    assert min(values) < 200 < 950 < max(values)
    assert rows[0]["lat"] == "-34.615234567"
    assert "exists already" in biomass(*command, code=2).err
    assert "has no cuts" in biomass(*command[:2], "fit", wheat, results, command[-1], code=2).err


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("g_m2", lambda y: [y]),
        ("agb", lambda y: [y]),
        ("area_m2,dry_g", lambda y: [0.5, y / 2]),
        ("area_m2,fresh_g,sub_fresh_g,sub_dry_g", lambda y: [0.5, y * 2, 100, 25]),
        ("Area m2,Fresh kg,Sub fresh g,Sub dry g", lambda y: [0.5, y / 500, 100, 25]),
        ("Area (m²),Dry [kg]", lambda y: [0.5, y / 2000]),
        ("g/m²", lambda y: [y]),
    ],
)
def test_each_form_of_sheet_gives_the_same_calibration(fit, columns, cells):
    rows = [[x, *cells(1.25 * RAW[x])] for x in list(RAW)[::3]]
    correction, out = fit(f"plot_id,{columns}", [*rows, ["bad", *cells(500)], ["002"]])
    assert (correction.scale, correction.offset) == pytest.approx((1.25, 0))
    assert "Leave-one-out RMSE" in out
    assert "no result for agb: bad" in out
    assert "no agb entered: 002" in out


def test_quadrats_of_one_plot_are_one_cut(fit):
    rows = [["010", 1, 400], ["010", 0.5, 350], ["020", 1, 875], ["030", 1, 1250]]
    correction, out = fit("plot_id,area_m2,dry_g", rows)
    assert [cut.measured for cut in correction.cuts] == pytest.approx([500, 875, 1250])
    assert "the rows of 010." in out


def test_cuts_of_two_occasions_are_never_averaged(fit):
    rows = [[x, when, k * RAW[x]] for when, k in (("a", 1.25), ("b", 2)) for x in list(RAW)[:5]]
    assert "line 7: the plot has a cut of another date" in fit("plot_id,Date,g_m2", rows, code=2)
    assert "the surveys 'a', 'b'" in fit("plot_id,survey,g_m2", rows, code=2)
    assert fit("plot_id,survey,g_m2", rows, "--survey", "a")[0].scale == pytest.approx(1.25)


def test_a_sheet_may_name_plots_as_the_plot_file_does(fit, results):
    assert fit("Plot,g_m2", [[x, 1.25 * v] for x, v in RAW.items()])[0].scale == pytest.approx(1.25)
    header, *lines = results.read_text().splitlines()
    write(results, f"{header},plot", [[line, f"{30 - n:03}"] for n, line in enumerate(lines)])
    rows = [[f"{30 - n:03}", 1.25 * v] for n, v in enumerate(RAW.values())]
    correction, _ = fit("Plot,g_m2", rows)
    assert (correction.scale, correction.offset) == pytest.approx((1.25, 0))
    assert "not that of exactly one plot" in fit("Plot,g_m2", [*rows, ["99", 500]], code=2)


def test_a_workbook_gives_the_same_calibration(biomass, wheat, results, tmp_path):
    book, out = openpyxl.Workbook(), tmp_path / "field.json"
    for row in (["North field"], [], ["Plot ID", "Area m2", "Dry g"]):
        book.active.append(row)
    for x in list(RAW)[::3]:
        book.active.append([int(x), 0.5, 0.625 * RAW[x]])
        book.active.cell(book.active.max_row, 1).number_format = "000"
    book.save(tmp_path / "cuts.xlsx")
    biomass("calibrate", "field", "fit", wheat, results, tmp_path / "cuts.xlsx", "--out", out)
    (correction,) = read_calibration(out).corrections
    assert (correction.scale, len(correction.cuts)) == (pytest.approx(1.25), 10)


def test_the_service_applies_the_config_s_calibration(fit, wheat, broker, tmp_path):
    fit("plot_id,g_m2", [[x, 1.25 * RAW[x]] for x in list(RAW)[:5]])
    sample = encode_las(next(simulate_plots(1, seed=4)).cloud)
    with Client(broker) as client, Service(tmp_path, wheat, broker, "calibration: field.json\n"):
        client.wait_online()
        client.send("A", sample)
        result = client.result("A")
    raw, given = Predictor(wheat).predict(sample).values["agb"].value, result["values"]["agb"]
    assert (given["raw"], given["value"]) == pytest.approx((raw, 1.25 * raw), rel=1e-5)
    assert "calibrated" in result["flags"]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (["002", 0.5, 400, 25, 100], "line 12: a dry mass is above its fresh mass"),
        (["002", "", 400, 100, 25], "line 12: the masses need area_m2"),
        (["002", 0.5, 400, "", ""], "line 12: the model gives dry mass"),
        (["002", 0.5, 0.4, 100, 25], "line 12: the subsample is heavier"),
        (["002", 0.5, -9999, 100, 25], "line 12: fresh_g is negative"),
        (["002", 0.5, 4000, 100, 25], "The cut of plot 002 gives 2000"),
        (["2", 0.5, 400, 100, 25], "Did you mean '002'?"),
        (["", 0.5, 400, 100, 25], "line 12: the cut has no plot_id"),
    ],
)
def test_a_slip_in_the_sheet_is_named(fit, row, words):
    rows = [[x, 0.5, 2.5 * RAW[x], 100, 25] for x in list(RAW)[::3]]
    assert words in fit("plot_id,area_m2,fresh_g,sub_fresh_g,sub_dry_g", [*rows, row], code=2)


def test_a_wrong_unit_and_too_few_cuts_are_refused(fit):
    assert "too far apart" in fit("plot_id,g_m2", [[x, v / 100] for x, v in RAW.items()], code=2)
    assert "has no cuts" in fit("plot_id,g_m2", [], code=2)
    assert "takes 3 to" in fit("plot_id,g_m2", [["001", 150], ["002", 190]], code=2)


def test_applying_keeps_raw_values_and_other_cells_and_can_be_repeated(fit, biomass, results):
    fit("plot_id,g_m2", [[x, 1.25 * RAW[x]] for x in list(RAW)[:5]])
    once, twice = results.with_name("once.csv"), results.with_name("twice.csv")
    for source, out in ((results, once), (once, twice)):
        biomass(
            "calibrate", "field", "apply", results.with_name("field.json"), source, "--out", out
        )
    first, *_, last, bad = rows_of(once)
    assert (first["plot_id"], first["agb"], first["agb_raw"]) == ("001", "162.5", "130")
    assert (first["agb_low"], first["lat"]) == ("", "-34.615234567")
    assert first["detail"] == "no interval for agb: the calibration has fewer than 9 cuts"
    assert last["flags"] == "calibrated beyond_cuts no_interval"
    assert bad == rows_of(results)[-1] | {"agb_raw": ""}
    assert twice.read_text() == once.read_text()


def test_surveys_and_models_are_never_mixed(fit, biomass, results):
    lines = results.read_text().splitlines()
    later = lines[1].replace(",a,", ",b,").replace("130.0", "777")
    results.write_text("\n".join([*lines, later, "001,ok,5,4,6,,,a,feedfeedfeed,0"]))
    rows = [[x, 1.25 * RAW[x]] for x in list(RAW)[:5]]
    assert "Choose one with --survey" in fit("plot_id,g_m2", rows, code=2)
    assert fit("plot_id,g_m2", rows, "--survey", "a")[0].scale == pytest.approx(1.25)
    command = ["calibrate", "field", "apply", results.with_name("field.json"), results]
    assert [row["agb"] for row in biomass(*command, "--survey", "a").rows[-2:]] == ["777", "5"]
    results.write_text("\n".join([lines[0], "001,ok,5,4,6,,,a,feedfeedfeed,0"]))
    assert "only of feedfeedfeed" in biomass(*command, code=2).err


def test_the_device_and_a_later_correction_agree(biomass, bundle_of, trial, tmp_path):
    wheat = bundle_of("height-profile")
    table, field, clouds = tmp_path / "raw.csv", tmp_path / "field.json", trial.parent / "clouds"
    biomass("predict", wheat, clouds, "--out", table)
    truth = [[Path(row["path"]).stem, 1.25 * float(row["agb"])] for row in rows_of(trial)]
    sheet = write(tmp_path / "cuts.csv", "plot_id,g_m2", truth[:14])
    biomass("calibrate", "field", "fit", wheat, table, sheet, "--out", field)
    later = biomass("calibrate", "field", "apply", field, table).rows
    assert later == biomass("predict", wheat, clouds, "--calibration", field).rows
    assert [row["agb_raw"] for row in later] == [row["agb"] for row in rows_of(table)]
    assert all(float(row["agb_low"]) < float(row["agb"]) for row in later if row["agb"])


def test_a_calibration_is_tied_to_its_bundle(fit, wheat, tmp_path):
    fit("plot_id,g_m2", [[x, 1.25 * RAW[x]] for x in list(RAW)[:5]])
    path, other = tmp_path / "field.json", tmp_path / "other.json"
    with pytest.raises(InputError, match="was fitted for the model"):
        Predictor(PINNED / "1/cloud.bundle", calibrations=[path])
    assert share_out([path], ["other", read_bundle(wheat).hash]) == [[], [path]]
    other.write_text(path.read_text().replace('"scale": 1.25', '"scale": 1.5'))
    with pytest.raises(InputError, match="both correct agb"):
        Predictor(wheat, calibrations=[path, other])
    other.write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        read_calibration(other)


def test_it_needs_no_training_libraries(wheat, results, tmp_path):
    sheet = write(tmp_path / "c.csv", "plot_id,g_m2", [[x, 1.25 * v] for x, v in RAW.items()])
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'scipy', 'sklearn']))\n"
        "from edge_runtime.cli.main import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "calibrate", "field", "fit", wheat, results, sheet]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert read_calibration(tmp_path / "simulated-wheat.calibration.json").corrections[0].scale > 1


def test_a_stored_calibration_still_gives_its_values():
    calibration = read_calibration(PINNED / "calibration-1.json")
    values, flags = correct({"agb": 500}, {"agb": calibration.corrections[0]}, None)
    x = values["agb"]
    assert (x.value, x.low, x.high, x.raw, flags) == (643.242, 612.864, 673.62, 500, ["calibrated"])
    assert Predictor(PINNED / "1/cloud.bundle", calibrations=[PINNED / "calibration-1.json"])


def test_a_stations_table_of_parts_gets_new_fractions(biomass, tmp_path):
    cuts = [Cut(plot_id=str(n), raw=10 * n, measured=20 * n) for n in range(1, 13)]
    grass = fit_correction(LABEL.model_copy(update={"name": "grass"}), cuts).correction
    whole, path = Composition(parts=("grass", "clover")), tmp_path / "field.json"
    write_calibration(
        path, Calibration(model="m", model_hash="0a", corrections=(grass,), composition=whole)
    )
    values = {"grass": 30, "clover": 20, "grass_fraction": 0.6, "clover_fraction": 0.4}
    result = Result(
        **dict.fromkeys(("id", "survey", "time", "model"), "x"),
        **{"plot_id": "=Zoë", "model_hash": "0a", "status": "ok", "revision": 1, "lat": -34.5},
        values={k: Value(value=x, low=x / 2, high=x * 1.5, unit="") for k, x in values.items()},
    )
    (tmp_path / "r.csv").write_bytes(to_csv(with_unfinished("d", "x", [result], {"B": "null"})))
    row, unfinished = biomass("calibrate", "field", "apply", path, tmp_path / "r.csv").rows
    assert [row[name] for name in values] == ["60", "20", "0.75", "0.25"]
    assert (row["grass_fraction_raw"], row["grass_fraction_low"], row["clover_low"]) == (
        "0.6",
        "",
        "10",
    )
    assert (row["plot_id"], row["lat"], unfinished["grass"]) == ("'=Zoë", "-34.5", "")
    assert row["detail"].endswith("clover_fraction: its parts were corrected")
