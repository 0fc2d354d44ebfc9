import csv
import json
import re
import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest

from edge_runtime.formats.sample import read_cloud
from edge_runtime.labels import Label
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.canopy import clean
from edge_runtime.sim.datasets import write_dataset
from edge_train.baseline import fit_baseline, predict_baseline
from edge_train.report.review import Case, judge
from edge_train.scores import score
from tests.quick import QUICK

PINNED = Path(__file__).parents[1] / "formats/1"


def relabelled(source, path, change):
    """A copy of a label table, with the cells that `change(number, row)` gives."""
    with source.open() as file:
        rows = [row | {"path": source.parent / row["path"]} for row in csv.DictReader(file)]
    rows = [row | change(number, row) for number, row in enumerate(rows)]
    with path.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("new"), "wheat", 32, 8, 4000)


@pytest.fixture
def train(biomass, tmp_path):
    def run(table, *options, unit="g/m2"):
        folder = tmp_path / "run"
        out = biomass(
            "train", table, "--label", "agb", "--unit", unit, "--out", folder, *options
        ).out
        return out, (folder / "report.html").read_text()

    return run


@pytest.fixture
def evaluate(biomass, tmp_path):
    def run(*args):
        return json.loads(biomass("evaluate", *args, "--json", "--out", tmp_path / "e.html").out)

    return run


def test_scores_match_independent_libraries():
    from scipy.stats import spearmanr
    from sklearn import linear_model, metrics, preprocessing

    rng = np.random.default_rng(0)
    measured, predicted = rng.integers(0, 9, (2, 50)).astype(float)
    found, sized = score("x", np.c_[measured, predicted, np.ones(50)], 0), measured > 0
    assert not sized.all()
    mape = metrics.mean_absolute_percentage_error(measured[sized], predicted[sized])
    assert found.mape == pytest.approx(100 * mape)
    assert found.r2 == pytest.approx(metrics.r2_score(measured, predicted))
    assert found.rank == pytest.approx(spearmanr(measured, predicted).statistic)
    flat = score("x", np.zeros((5, 3)), 0)
    assert (flat.mape, flat.r2, flat.rank) == (None, None, None)

    features = rng.normal(size=(50, 6)) + measured[:, None] / 3
    scaled = preprocessing.scale(features)
    ridge = linear_model.RidgeCV(np.logspace(-3, 5, 17)).fit(scaled, measured)
    weights = fit_baseline(features, measured[:, None])
    assert predict_baseline(weights, features)[:, 0] == pytest.approx(ridge.predict(scaled))


def test_more_tiles_of_the_same_plots_do_not_narrow_the_range():
    label, rng = Label(name="agb", unit="g/m2", seen=(0, 9)), np.random.default_rng(0)
    plots = [
        Case("", str(n % 3), "ok", 5, *rng.normal(5, 1, 3), plot_id=f"{n:02}") for n in range(15)
    ]
    once, tiled = (judge(label, "", plots * tiles, by_group=True).gap for tiles in (1, 20))
    assert tiled == pytest.approx(once)


def test_training_ends_with_a_report_that_loads_nothing_and_escapes_names(train, new, tmp_path):
    table = relabelled(new, tmp_path / "t.csv", lambda n, _: {"site": f"<script>{n % 4}"})
    out, page = train(table, "--group", "site")
    assert "report.html" in out
    assert "both sides" not in out
    for words in ("Predicted against measured", "Residuals", "by training size", "By site"):
        assert words in page
    assert page.count("<circle") == 2 * 32 + 3
    assert "&lt;script&gt;3" in page
    assert not re.search(r"<script|src=|url\(|https?:", page)


def test_a_network_has_learning_curves_by_epoch(run_of):
    page = (run_of("spectral-cnn").folder / "report.html").read_text()
    assert "Training loss" in page
    assert "Held-out error of yield" in page


def test_training_warns_of_a_useless_model_and_of_groups_on_both_sides(train, trial, tmp_path):
    def change(n, row):
        return {"agb": 500 + 100 * (n % 4 == 0) - n % 3, "fold": n % 4, "plot_id": n // 2}

    for text in train(relabelled(trial, tmp_path / "t.csv", change)):
        assert "no better than the mean" in text
        assert "of plot_id 0, 1, 2 and 9 more are on both sides of a split" in text


def test_a_model_that_loses_to_the_baseline_is_warned_of(train, trial, tmp_path):
    def mean_height(_, row):
        canopy = clean(read_cloud(row["path"].read_bytes()), "class")
        return {"agb": 1000 * float(canopy.points[:, 2].mean())}

    out, _ = train(relabelled(trial, tmp_path / "t.csv", mean_height), "--recipe", "voxel-index")
    assert "does not beat the simple baseline" in out


def test_evaluate_agrees_with_predict(evaluate, bundle_of, new):
    bundle = bundle_of("height-profile")
    found, predictor = evaluate(bundle, new), Predictor(bundle)
    with new.open() as file:
        rows = list(csv.DictReader(file))
    values = [predictor.predict_file(new.parent / row["path"]).values["agb"] for row in rows]
    pairs = [(x, float(row["agb"])) for x, row in zip(values, rows, strict=True)]
    mean = predictor.model.training.means[0]
    errors = np.array([(mean if x.value is None else x.value) - y for x, y in pairs])
    (scores,) = found["scores"]
    assert scores["part"] == "new samples"
    assert scores["model"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert scores["model"]["bias"] == pytest.approx(errors.mean())
    covered = [x.low <= y <= x.high for x, y in pairs if x.value is not None]
    assert scores["coverage"] == pytest.approx(np.mean(covered))
    assert scores["baseline"]["rmse"] < scores["model"]["mean_rmse"] / 2


def test_evaluate_keeps_training_samples_apart_and_names_shared_groups(
    train, biomass, evaluate, trial, new, tmp_path
):
    train(relabelled(trial, tmp_path / "t.csv", lambda n, _: {"site": n % 5}), "--group", "site")
    biomass("export", tmp_path / "run", "--target", "cpu-fp32", "--out", tmp_path / "m.bundle")

    def change(n, row):
        seen = {"path": trial.parent / f"clouds/sim-00{n + 1}.laz"} if n < 2 else {}
        return seen | {"site": 4 + n % 2}

    found = evaluate(tmp_path / "m.bundle", relabelled(new, tmp_path / "n.csv", change))
    assert [(x["part"], x["model"]["rows"]) for x in found["scores"]] == [
        ("new samples", 30),
        ("seen in training", 2),
    ]
    assert list(found["scores"][0]["groups"]) == ["4", "5"]
    assert "2 of the 32 samples were in training" in found["warnings"][0]
    assert "samples of site 4." in found["warnings"][1]


def test_evaluate_knows_a_training_plot_that_was_saved_anew(
    train, biomass, evaluate, trial, new, tmp_path
):
    train(relabelled(trial, tmp_path / "t.csv", lambda n, _: {"plot_id": n}))
    biomass("export", tmp_path / "run", "--target", "cpu-fp32", "--out", tmp_path / "m.bundle")
    with trial.open() as file:
        first = next(csv.DictReader(file))
    laspy.read(trial.parent / first["path"]).write(tmp_path / "again.las")

    def change(n, _):
        return {"plot_id": n} | ({} if n else {"path": "again.las", "agb": first["agb"]})

    found = evaluate(tmp_path / "m.bundle", relabelled(new, tmp_path / "n.csv", change))
    assert [x["model"]["rows"] for x in found["scores"]] == [31, 1]
    assert "were in training (again.las)" in found["warnings"][0]


def test_evaluate_converts_labels_as_training_did(train, biomass, evaluate, trial, new, tmp_path):
    def quadrats(_, row):
        return {"agb": float(row["agb"]) / 4, "kg_ha": float(row["agb"]) * 10}

    train(relabelled(trial, tmp_path / "t.csv", quadrats), "--footprint", "0.5x0.5", unit="g")
    bundle, table = tmp_path / "m.bundle", relabelled(new, tmp_path / "n.csv", quadrats)
    biomass("export", tmp_path / "run", "--target", "cpu-fp32", "--out", bundle)
    forms = [[table], [new, "--unit", "g/m²"], [table, "--label", "kg_ha", "--unit", "kg/ha"]]
    first, *others = (evaluate(bundle, *form)["scores"][0]["model"] for form in forms)
    assert first["r2"] > 0.7
    assert [x["rmse"] for x in others] == pytest.approx([first["rmse"]] * 2)
    assert "cannot be converted" in biomass("evaluate", bundle, new, "--unit", "cm", code=2).err


def test_evaluate_notices_a_wrong_unit_and_a_shift(biomass, evaluate, bundle_of, new, tmp_path):
    bundle, path = bundle_of("height-profile"), tmp_path / "n.csv"
    relabelled(new, path, lambda _, row: {"agb": float(row["agb"]) / 100})
    assert "--unit" in biomass("evaluate", bundle, path, code=2).err
    relabelled(new, path, lambda _, row: {"agb": float(row["agb"]) * 1.8})
    assert "calibrate field" in evaluate(bundle, path)["warnings"][-1]


def test_evaluate_leaves_out_the_plots_that_a_calibration_was_fitted_on(
    biomass, evaluate, bundle_of, new, tmp_path
):
    bundle, field = bundle_of("height-profile"), tmp_path / "field.json"
    header, *lines = relabelled(new, tmp_path / "all.csv", lambda *_: {}).read_text().splitlines()
    cuts = [f"{Path(x['path']).stem},{x['agb']}" for x in csv.DictReader([header, *lines[:10]])]
    (tmp_path / "cuts.csv").write_text("\n".join(["plot_id,agb", *cuts]))
    (tmp_path / "cut.csv").write_text("\n".join([header, *lines[:10]]))
    (tmp_path / "others.csv").write_text("\n".join([header, *lines[10:]]))
    biomass("predict", bundle, new.parent / "clouds", "--out", tmp_path / "raw.csv")
    files = [tmp_path / "raw.csv", tmp_path / "cuts.csv", "--out", field]
    biomass("calibrate", "field", "fit", bundle, *files)
    wanted = evaluate(bundle, tmp_path / "others.csv", "--calibration", field)
    assert wanted["scores"][0]["model"]["rows"] == 22

    def renamed(n, row):
        return {"path": shutil.copy(row["path"], tmp_path / f"{n}.laz")}

    def scanned_again(n, row):
        cloud = laspy.read(row["path"])
        cloud[int(n < 10) * 500 :].write(tmp_path / f"{n}.las")
        return {"path": f"{n}.las", "Plot": row["path"].stem}

    for change in (lambda *_: {}, renamed, scanned_again):
        table = relabelled(new, tmp_path / "n.csv", change)
        found = evaluate(bundle, table, "--calibration", field)
        assert found["scores"] == wanted["scores"]
        assert "leave out 10 samples" in found["warnings"][0]
    outcome = biomass("evaluate", bundle, tmp_path / "cut.csv", "--calibration", field, code=2)
    assert "none is left to score" in outcome.err


def test_evaluate_takes_a_bundle_that_records_no_training(evaluate):
    found = evaluate(PINNED / "cloud.bundle", PINNED / "plots/labels.csv")
    assert found["scores"][0]["model"]["rows"] == 8
    assert "does not record its training samples" in found["warnings"][0]


def test_evaluate_scores_a_cover_model_on_masks(biomass, evaluate, table_of, tmp_path):
    table, run, bundle = table_of("sward"), tmp_path / "run", tmp_path / "m.bundle"
    settings = [*QUICK["deeplab-forest"], "epochs=1", "size=64"]
    biomass("train", table, "--label", "mask", "--set", *settings, "--out", run)
    assert "Class masks" in (run / "report.html").read_text()
    biomass("export", run, "--target", "cpu-fp32", "--out", bundle)
    trained = json.loads((run / "report.json").read_text())["scores"][0]
    scored = evaluate(bundle, table)["scores"][0]
    for key in ("model", "baseline"):
        assert scored[key]["rmse"] == pytest.approx(trained[key]["rmse"], rel=0.01)


def test_a_stored_bundle_still_knows_its_training(evaluate):
    (scores,) = evaluate(PINNED.parent / "bundle-2.bundle", PINNED / "plots/labels.csv")["scores"]
    assert (scores["part"], scores["model"]["rows"]) == ("seen in training", 8)
    assert scores["baseline"]["rmse"] == pytest.approx(19.97, rel=1e-3)
