import json
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import rasterio
import shapely
import shapely.affinity

from edge_runtime.bundle import read_bundle
from edge_runtime.errors import InputError
from edge_runtime.formats.table import read_table
from edge_runtime.mapping.field import FieldFiles
from edge_train.data.field import join_labels
from tests.mapping.fields import ORIGIN, values, write_las, write_plots, write_raster

COUNT = 30
IDS = [f"{n + 1:03}" for n in range(COUNT)]
VIGOUR = np.random.default_rng(0).uniform(0.2, 1, COUNT)
AGB = (1000 * VIGOUR).round(1)
LABEL = ("--label", "agb", "--unit", "g/m2")
PHOTOS = (
    "--recipe",
    "dinov2-ridge",
    "--set",
    "size=32",
    "multiple=16",
    "model=test_vit",
    "pretrained=false",
)


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """Plots of 1 x 2 m, turned 27 degrees. Height and greenness grow with the simulated mass."""
    folder, rng = tmp_path_factory.mktemp("field"), np.random.default_rng(1)
    starts = [np.array([n % 10 * 1.5, n // 10 * 2.5]) for n in range(COUNT)]
    shapes = [
        shapely.affinity.rotate(shapely.box(*x, *x + np.array([1, 2])), 27, (0, 0)) for x in starts
    ]
    y, x = (np.mgrid[:700, :900] + 0.5) * 0.02
    x, y = x - 4, 13.5 - y
    vigour = sum(v * shapely.contains_xy(s, x, y) for v, s in zip(VIGOUR, shapes, strict=True))
    height = vigour * rng.random(x.shape) ** 2
    soil, corner = 80 + 0.02 * x, ORIGIN + np.array([-4, 13.5])
    write_raster(folder / "dsm.tif", (soil + height).astype(np.float32), corner, 0.02)
    write_raster(folder / "dtm.tif", soil.astype(np.float32), corner, 0.02)
    xyz = np.dstack([x + ORIGIN[0], y + ORIGIN[1], soil + height]).reshape(-1, 3)
    write_las(folder / "cloud.laz", xyz, np.where(height.ravel() < 0.005, 2, 1))
    colours = np.array([120 - 80 * vigour, 90 + 90 * vigour, 70 - 20 * vigour])
    write_raster(folder / "rgb.tif", rng.normal(colours, 6).clip(1, 255).astype("u1"), corner, 0.02)
    placed = shapely.transform(shapes, lambda xy: xy + ORIGIN)
    blocks = [f"B{n % 5}" for n in range(COUNT)]
    write_plots(folder / "plots.geojson", placed, "EPSG:4326", PlotID=IDS, block=blocks)
    lines = [f"{IDS[n]};{AGB[n]}".replace(".", ",") for n in range(23, -1, -1)]
    (folder / "cuts.csv").write_text("\ufeffHarvest 2027\n\nPlot ID;AGB\n" + "\n".join(lines))
    return folder


@pytest.mark.parametrize(
    ("source", "reading", "options", "tiles"),
    [
        ("cloud.laz", (), ("--trim", 0.1, "--group", "block"), 1),
        ("cloud.laz", (), ("--footprint", "0.5x0.5"), 8),
        ("dsm.tif", ("--ground", "dtm.tif"), (), 1),
        ("dsm.tif", (), ("--ground", "alleys"), 1),
        ("rgb.tif", (), ("--set", "epochs=20", "batch_size=8", "blocks=2"), 1),
        ("rgb.tif", (), PHOTOS, 1),
    ],
)
def test_train_predict_and_evaluate(field, biomass, tmp_path, source, reading, options, tiles):
    reading = ("--plots", field / "plots.geojson", *reading[:1], *(field / x for x in reading[1:]))
    inputs, bundle = ("--field", field / source, *reading), tmp_path / "m.bundle"
    trained = biomass(
        "train", field / "cuts.csv", *LABEL, *inputs, *options, "--out", tmp_path / "run"
    )
    assert "6 of 30 plots have no label: '025'" in trained.err
    biomass("export", tmp_path / "run", "--target", "cpu-fp32", "--out", bundle)
    assert read_bundle(bundle).manifest.model.samples == 24 * tiles

    rows = biomass("predict", bundle, field / source, *reading).rows
    errors = np.array(values(rows)) - AGB
    assert np.sqrt(np.mean(errors[24:] ** 2)) < 0.35 * AGB.std()
    assert {row["tiles"] for row in rows} == {str(tiles)}
    if "--trim" in options:  # The bundle remembers it.
        assert values(rows, "area_m2") == pytest.approx([0.8 * 1.8] * COUNT, rel=0.03)

    (labels := tmp_path / "all.csv").write_text(
        "plot,agb\n" + "".join(f"{x},{y}\n" for x, y in zip(IDS, AGB, strict=True))
    )
    review = json.loads(biomass("evaluate", bundle, labels, *inputs, "--json").out)
    new, seen = (part["model"] for part in review["scores"])
    assert (new["rows"], seen["rows"]) == (6, 24)
    assert new["rmse"] == pytest.approx(np.sqrt(np.mean(errors[24:] ** 2)), rel=1e-3)


@pytest.mark.parametrize("source", ["dsm.tif", "cloud.laz"])
def test_alleys_give_the_heights_of_a_terrain_model(field, biomass, source):
    command = ("inspect", field / source, "--plots", field / "plots.geojson", "--ground")
    found, wanted = (biomass(*command, ground).rows for ground in ("alleys", field / "dtm.tif"))
    assert values(found, "points") == values(wanted, "points")
    assert values(found, "mean_m") == pytest.approx(values(wanted, "mean_m"), abs=0.002)


@pytest.mark.parametrize("trained", ["terrain", "estimate", "alleys"])
def test_another_ground_method_serves_only_at_the_level_of_training(
    field, biomass, tmp_path, trained
):
    with rasterio.open(field / "dtm.tif") as raster:
        corner = raster.bounds.left, raster.bounds.top
        sunk = write_raster(tmp_path / "sunk.tif", raster.read() - np.float32(0.05), corner, 0.02)
    cut, bundle = (field / "dsm.tif", "--plots", field / "plots.geojson"), tmp_path / "m.bundle"
    options = ("--ground", sunk if trained == "terrain" else trained, "--out", tmp_path / "run")
    biomass("train", field / "cuts.csv", *LABEL, "--field", *cut, *options)
    biomass("export", tmp_path / "run", "--target", "cpu-fp32", "--out", bundle)
    level, other = (sunk, "estimate") if trained == "terrain" else (field / "dtm.tif", sunk)
    rows = biomass("predict", bundle, *cut, "--ground", level).rows
    assert {row["status"] for row in rows} == {"ok"}
    rows = biomass("predict", bundle, *cut, "--ground", other).rows
    assert {row["status"] for row in rows} == {"out_of_range"}
    assert "set the ground to" in rows[0]["detail"]


def test_a_plot_file_s_own_count_and_predictions_are_not_taken_for_labels(tmp_path):
    boxes = [shapely.Point(ORIGIN).buffer(1)] * 3
    plots = write_plots(tmp_path / "p.geojson", boxes, FID=[0, 1, 2], fresh=[7, 8, 9])
    (tmp_path / "t.csv").write_text("plot,agb\n1,5\n2,6\n")
    with pytest.raises(InputError, match="--id FID"):
        join_labels(tmp_path / "t.csv", ["agb"], [], FieldFiles([], plots))
    with pytest.raises(InputError, match="no column 'fresh'"):
        join_labels(tmp_path / "t.csv", ["fresh"], [], FieldFiles([], plots, "FID"))


def test_ids_that_fit_two_columns_are_not_guessed(tmp_path):
    boxes = [shapely.Point(ORIGIN).buffer(1)] * 3
    plots = write_plots(tmp_path / "p.geojson", boxes, plot_id=[1, 2, 3], plot=[3, 1, 2])
    (tmp_path / "t.csv").write_text("plot,agb\n1,5\n2,6\n")
    with pytest.raises(InputError, match="Say which with --id"):
        join_labels(tmp_path / "t.csv", ["agb"], [], FieldFiles([], plots))
    joined = join_labels(tmp_path / "t.csv", ["agb"], [], FieldFiles([], plots, "plot"))
    assert joined.plots.columns["plot_id"] == [2, 3]


def test_a_flight_s_samples_take_labels_by_plot_id(trial, biomass, tmp_path):
    table = read_table(trial, "path")
    flown = [f"{trial.parent / path},p{n}\n" for n, path in enumerate(table.text("path"))]
    (tmp_path / "clouds.csv").write_text("path,plot_id\n" + "".join(flown))
    cuts = [f"p{n},{agb}\n" for n, agb in enumerate(table.text("agb"))]
    (tmp_path / "cuts.csv").write_text("plot,agb\n" + "".join(cuts[:3:-1]))
    field = ("--field", tmp_path / "clouds.csv", "--out", tmp_path / "run")
    assert "on 20 samples" in biomass("train", tmp_path / "cuts.csv", *LABEL, *field).out
    saved = read_table(next((tmp_path / "samples").glob("*.csv")), "path")
    pairs = {Path(x).name: y for x, y in zip(table.text("path"), table.numbers("agb"), strict=True)}
    assert [pairs[Path(x).name] for x in saved.text("path")] == saved.numbers("agb")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("001,5\n099,6\nX,7", "lacks: '099', 'X'"),
        ("001,5\n002,6\n001,7", "duplicate IDs: '001' .*lines 2, 4"),
        ("001,5\n2,6", "'2' is not '002': leading zeros"),
        ("001,5\n,11", "line 3 has a value and no plot ID"),
    ],
)
def test_unmatched_and_duplicate_ids_are_named(field, tmp_path, rows, message):
    (tmp_path / "t.csv").write_text(f"plot_id,agb\n{rows}\n")
    with pytest.raises(InputError, match=message):
        join_labels(tmp_path / "t.csv", ["agb"], [], FieldFiles([], field / "plots.geojson"))


def test_a_workbook_typed_in_a_shed(field, tmp_path):
    book, files = openpyxl.Workbook(), FieldFiles([], field / "plots.geojson")
    book.active.append(["Notes on the weather"])
    sheet = book.create_sheet("June")
    for row in (
        ["Cuts"],
        [],
        [None, " PLOT ", "Agb"],
        [None, 7, 1.5],
        [],
        [None, "012 ", 1200],
        [None, "013"],
    ):
        sheet.append(row)
    sheet["B4"].number_format = "000"
    book.save(path := tmp_path / "cuts.xlsx")
    joined = join_labels(path, ["agb"], [], files)
    assert (joined.plots.ids, joined.table.numbers("agb")) == (("007", "012"), [1.5, 1200])
    assert joined.table.text("block") == ["B1", "B1"]
    book.copy_worksheet(sheet).title = "July"
    book.save(path)
    with pytest.raises(InputError, match="sheets June, July"):
        join_labels(path, ["agb"], [], files)
    assert len(join_labels(tmp_path / "cuts.xlsx:July", ["agb"], [], files).plots) == 2
