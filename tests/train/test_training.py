from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch

from edge_runtime.backends.onnx_cpu import CpuRunner
from edge_runtime.errors import InputError
from edge_runtime.formats.las import encode_las
from edge_runtime.formats.sample import read_cloud
from edge_runtime.preprocess.base import ReadOptions
from edge_train import training
from edge_train.heads import fit_head
from edge_train.loop import training_device
from edge_train.recipe import load_recipe
from edge_train.request import Request
from edge_train.run import read_run

TINY = ["epochs=2", "points=64", "widths=[8,8,8,8]"]


def train(*args, out=None, progress=lambda *_: None, **options):
    return training.train(Request(*args, **options), out, progress)


def held_out(run):
    return np.array([p.values for p in run.record.held_out])


def test_a_row_never_influences_its_own_prediction_and_all_rows_ship(table):
    folds = {"fold": lambda n, _: n % 3}
    plain = train(table(**folds), ["agb"], ["g/m2"])
    changed = train(
        table(agb=lambda n, agb: agb * 9 if n == 0 else agb, **folds), ["agb"], ["g/m2"]
    )
    same = (held_out(plain) == held_out(changed))[:, 0]
    assert same.tolist() == [n % 3 == 0 for n in range(24)]
    assert plain.record.fitted_rows == tuple(range(24))
    assert plain.model_files() != changed.model_files()
    errors = held_out(plain)[:, 0] - [row.labels[0] for row in plain.record.plan.rows]
    assert plain.record.model.labels[0].rmse == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_groups_stay_in_one_fold(table):
    path = table(site=lambda n, _: f"S{n % 8}" if n % 5 else f"s{n % 8} ", fold=lambda n, _: n % 2)
    assert (
        len({r.fold for r in train(path, ["agb"], ["g"], leave_out="site").record.plan.rows}) == 8
    )
    run = train(table(site=lambda n, _: n % 8), ["agb"], ["g"], group="site")
    folds = [row.fold for row in run.record.plan.rows]
    assert len(set(folds)) == 5
    assert folds[:8] == folds[8:16] == folds[16:]


@pytest.mark.parametrize("names", [["test", "train", "train"], ["Test", "val", "train"]])
def test_test_rows_influence_nothing(table, biomass, tmp_path, names):
    def bundle(factor):
        path = table(
            agb=lambda n, agb: agb if n % 3 else agb * factor, split=lambda n, _: names[n % 3]
        )
        run = train(path, ["agb"], ["g/m2"])
        biomass("export", run.folder, "--target", "cpu-fp32", "--out", tmp_path / "x.bundle")
        return (tmp_path / "x.bundle").read_bytes(), run.record.test_scores[0]

    before, score = bundle(1)
    (tmp_path / "clouds/sim-001.laz").write_bytes(b"damaged")
    after, spoiled = bundle(5)
    assert before == after
    assert (score.rows, score.refused, spoiled.rows, spoiled.refused) == (8, 0, 8, 1)
    assert spoiled.rmse > 3 * score.rmse


def test_scores_count_refused_rows(table, tmp_path):
    odd = tmp_path / "clouds/sim-002.laz"
    cloud = read_cloud(odd.read_bytes())
    odd.write_bytes(encode_las(replace(cloud, xyz=cloud.xyz * (9, 9, 1))))
    record = train(table(), ["agb"], ["g/m2"]).record
    errors = [(p.values or p.mean)[0] - record.plan.rows[p.row].labels[0] for p in record.held_out]
    assert record.held_out[1].status == "out_of_range"
    assert (record.scores[0].rows, record.scores[0].refused) == (24, 1)
    assert record.scores[0].rmse == pytest.approx(np.sqrt(np.mean(np.square(errors))))


def test_each_label_has_its_own_meaning_and_may_have_gaps(table, biomass):
    path = table(quadrat=lambda n, agb: agb / 4, tall=lambda n, agb: "" if n % 4 else agb / 10)
    labels = ["--label", "agb", "quadrat", "--label", "tall", "--unit", "g m-2", "g", "cm"]
    biomass("train", path, *labels, "--basis", "dry", "fresh", "none", "--footprint", "0.5x0.5")
    run = read_run()
    meanings = [(x.unit, x.basis, x.per) for x in run.record.model.labels]
    assert meanings == [("g/m2", "dry", "area"), ("g/m2", "fresh", "area"), ("cm", None, None)]
    assert np.allclose(*held_out(run).T[:2], rtol=1e-4)
    assert [score.rows for score in run.record.scores] == [24, 24, 6]
    per_plant = train(path, ["agb"], ["g/plant"], footprint_m=(0.5, 0.5)).record.model.labels[0]
    assert (per_plant.per, per_plant.seen) == ("plant", run.record.model.labels[0].seen)


@pytest.mark.parametrize(("recipe", "settings"), [("height-profile", []), ("bmp-net", TINY)])
def test_labels_train_alike_in_any_unit(table, recipe, settings):
    path = table(t_ha=lambda n, agb: agb / 100, split=lambda n, _: "train" if n % 3 else "val")
    grams = train(path, ["agb"], ["g/m2"], recipe=recipe, settings=settings)
    tonnes = train(path, ["t_ha"], ["t/ha"], recipe=recipe, settings=settings)
    assert np.allclose(held_out(grams), held_out(tonnes) * 100, rtol=0.01)


def test_leaving_out_never_trains_on_test_rows(table):
    path = table(site=lambda n, _: n % 4, split=lambda n, _: "train" if n % 3 else "test")
    with pytest.raises(InputError, match="test rows"):
        train(path, ["agb"], ["g"], leave_out="site")


def test_a_corrected_terrain_model_is_a_new_run(table, tmp_path, biomass):
    def fit(soil_m):
        grid = {
            "width": 4,
            "height": 4,
            "count": 1,
            "transform": rasterio.Affine(1, 0, -1, 0, -1, 2),
        }
        with rasterio.open(tmp_path / "dtm.tif", "w", "GTiff", dtype="float32", **grid) as raster:
            raster.write(np.full((4, 4), soil_m), 1)
        return train(table(), ["agb"], ["g"], options=ReadOptions(ground=str(tmp_path / "dtm.tif")))

    wrong, right, bundle = fit(139.5), fit(140), tmp_path / "x.bundle"
    assert wrong.folder != right.folder
    assert "has changed" in biomass("export", wrong.folder, "--target", "cpu-fp32", code=2).err
    biomass("export", right.folder, "--target", "cpu-fp32", "--out", bundle)
    cloud = tmp_path / "clouds/sim-001.laz"
    assert "terrain model" in biomass("predict", bundle, cloud, code=2).err
    assert (
        biomass("predict", bundle, cloud, "--ground", tmp_path / "dtm.tif").rows[0]["status"]
        == "ok"
    )


def test_ground_must_be_declared_when_it_is_not_classified(table, tmp_path):
    for path in (tmp_path / "clouds").iterdir():
        path.write_bytes(encode_las(replace(read_cloud(path.read_bytes()), classes=None)))
    with pytest.raises(InputError, match="--ground"):
        train(table(), ["agb"], ["g/m2"])
    with pytest.raises(InputError, match="z is elevation"):
        train(table(), ["agb"], ["g/m2"], options=ReadOptions(ground="none"))
    run = train(table(), ["agb"], ["g/m2"], options=ReadOptions(ground="estimate"))
    assert run.record.model.preprocess.ground == "estimate"


def test_sgcbp_lists_are_read_in_millimetres(trial, tmp_path):
    import pypcd4

    folder, lines = tmp_path / "2019" / "Tony e-w", []
    folder.mkdir(parents=True)
    for n, path in enumerate(sorted(trial.parent.glob("clouds/*"))[:10]):
        xyz = (read_cloud(path.read_bytes()).xyz - (0, 0, 140)) * 1000
        pypcd4.PointCloud.from_xyz_points(xyz).save(folder / f"{n}-b.pcd")
        lines.append(f"/2019/Tony e-w/{n}-b.pcd {100 + n}.150000 1 1 3 \n")
    (tmp_path / "train_list.txt").write_text("".join(lines[:8]))
    (tmp_path / "test_list.txt").write_text("".join(lines[8:]))
    record = train(tmp_path / "train_list.txt", ["agb"], ["g/m2"]).record
    assert (record.plan.rows[9].labels, record.plan.rows[9].fold) == ((109.15,), "test")
    assert record.model.preprocess.width_scale_m == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("stop_in", ["Fold 2 of 2", "Final model"])
def test_an_interrupted_run_resumes_to_the_same_weights(table, tmp_path, stop_in):
    path, steps = table(fold=lambda n, _: n % 2), []

    def fit(out, progress):
        return train(
            path, ["agb"], ["g"], recipe="bmp-net", settings=TINY, out=out, progress=progress
        )

    def interrupt(title, done, total, _):
        if (title, done) == (stop_in, total):
            raise KeyboardInterrupt

    whole = fit(tmp_path / "whole", lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "broken", interrupt)
    with pytest.raises(InputError, match="not a finished run"):
        read_run(tmp_path / "broken")
    resumed = fit(tmp_path / "broken", lambda title, done, *_: steps.append((title, done)))
    assert resumed.record == whole.record
    assert (stop_in, 1) not in steps
    assert ("Fold 1 of 2", 1) not in steps
    assert whole.record.curve[0]["anchors"] > 0


def test_the_table_may_be_edited_while_training_runs(table):
    path = table(site=lambda n, _: n % 6)
    run = train(path, ["agb"], ["g"], group="site", progress=lambda *_: path.write_text("path\n"))
    assert len(run.record.model.training.groups["site"]) == 6


def test_training_turns_tf32_off():
    torch.backends.cudnn.allow_tf32 = True
    training_device()
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "abg"], "no column 'abg'. Did you mean 'agb'"),
        (["--recipe", "bmpnet"], "Did you mean 'bmp-net'"),
        (["--recipe", "bmp-net", "--set", "epoch=2"], "Did you mean 'epochs'"),
        (["--set", "epochs=2"], "a key of height-profile"),
        (["--recipe", "bmp-net", "--set", "points=100"], "multiple of 64"),
        (["--recipe", "bmp-net", "--set", "widths=[8,8]"], "equally long"),
        (["--unit", "a", "b"], "--unit once"),
        (["--footprint", "1"], "as in 0.5x0.5"),
        (["--ground", "dtm.tif"], "terrain model"),
        (["--group", "one"], "at least 4 are needed"),
        (["--out", "."], "is not a run"),
        (["--label", "code", "--unit", "t/ha"], "line 5: code is -9999, and a mass cannot be"),
        (["--leave-out", "one"], "at least 4 are needed"),
    ],
)
def test_a_mistake_gets_one_message(table, biomass, options, message):
    path = table(one=lambda *_: 1, code=lambda n, agb: -9999 if n == 3 else agb)
    options = [path.parent if option == "." else option for option in options]
    assert message in biomass("train", path, "--label", "agb", "--unit", "g", *options, code=2).err


def test_a_missing_unit_is_asked_for(trial, biomass):
    assert "unit with --unit" in biomass("train", trial, "--label", "agb", code=2).err


def test_a_missing_sample_or_a_finished_run_is_named(table, tmp_path):
    train(table(), ["agb"], ["g"], out=tmp_path / "run")
    with pytest.raises(InputError, match="other data or settings"):
        train(table(), ["agb"], ["g"], out=tmp_path / "run", seed=1)
    (tmp_path / "clouds/sim-003.laz").unlink()
    with pytest.raises(InputError, match=r"line 4: .*sim-003"):
        train(table(), ["agb"], ["g"])


@pytest.mark.parametrize("name", ["ridge", "monotone", "svr", "forest"])
def test_a_head_stays_sane_on_a_nearly_constant_feature(name):
    rng = np.random.default_rng(0)
    features = rng.random((60, 4), np.float32) * np.float32([1, 1, 1, 1e-6])
    labels = 100 * features[:, :1] + rng.normal(0, 3, (60, 1))
    head = CpuRunner(
        fit_head(load_recipe("voxel-index", [f"head={name}"]), features, labels, seed=0)
    )
    value = head.run({"features": np.float32([[0.5, 0.5, 0.5, 0.01]])})["values"]
    assert value.item() == pytest.approx(50, abs=12)


def test_a_run_of_format_2_still_opens_and_exports(biomass, tmp_path):
    formats = Path(__file__).parents[1] / "formats"
    record = read_run(formats / "run-2").record
    assert (record.format, len(record.fold_curves), len(record.groups)) == (2, 5, 8)
    assert record.plan.start and all(p.baseline for p in record.held_out)
    options = ["--data", formats / "1/plots", "--out", tmp_path / "x.bundle"]
    biomass("export", formats / "run-2", "--target", "cpu-fp32", *options)


def test_watching_the_held_out_error_ends_at_the_score(table):
    path = table(split=lambda n, _: "train" if n % 3 else "val")
    record = train(path, ["agb"], ["g"], recipe="bmp-net", settings=TINY).record
    first, last = (epoch["rmse:agb"] for epoch in record.fold_curves[0])
    assert first != last == record.scores[0].rmse
