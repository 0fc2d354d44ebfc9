import csv
import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import torch

from edge_export.prune import prune, weights
from edge_runtime.errors import InputError
from edge_runtime.formats.image import encode_png
from edge_runtime.labels import Label
from edge_train.data.masks import GRASSCLOVER, classes_in, numbered
from edge_train.data.meaning import find_composition
from edge_train.data.table import read_labels
from edge_train.nets.backbones import COMPARISONS
from edge_train.nets.bioumixer import GlobalResponseNorm, simam
from edge_train.nets.building import build_network
from edge_train.nets.network import collate
from edge_train.planning import make_plan, recipe_name
from edge_train.recipe import load_recipe, recipe_file, recipe_names
from edge_train.request import Request
from edge_train.run import read_run
from edge_train.segmenting import mask_score
from edge_train.training import train
from edge_train.tuning import tune
from tests.conftest import QUICK


def built(recipe, example, *settings):
    return build_network(load_recipe(recipe, settings).network, example, 2, download=False)


def photo(side):
    return {"image": np.random.default_rng(0).integers(256, size=(3, side, side), dtype=np.uint8)}


@pytest.mark.parametrize("name", COMPARISONS)
def test_each_comparison_backbone_regresses(name):
    network = built("backbone", photo(224), f"model={name}")
    with torch.no_grad():
        assert network(collate([photo(224)]))["values"].shape == (1, 2)


def test_each_ablation_of_bioumixer_changes_the_network():
    names, sizes = ("feature_block", "bio_block", "u_residuals"), set()
    for switches in itertools.product([True, False], repeat=3):
        network = built("bioumixer", photo(64), *map("{}={}".format, names, switches))
        network.train()(collate([photo(64)] * 2))["values"].sum().backward()
        assert all(parameter.grad is not None for parameter in network.parameters())
        sizes.add(weights(network))
    assert len(sizes) == 8


def test_simam_and_grn_equal_their_definitions():
    torch.manual_seed(0)
    x, grn = torch.randn(2, 6, 5, 7), GlobalResponseNorm(6)
    energy = (x - x.mean((2, 3), keepdim=True)) ** 2 / (4 * (x.var((2, 3), keepdim=True) + 1e-4))
    assert torch.allclose(simam(x), x * torch.sigmoid(energy + 0.5), atol=1e-6)
    gamma, norms = (
        torch.nn.init.normal_(grn.gamma.weight).view(6, 1, 1),
        x.norm(dim=(2, 3), keepdim=True),
    )
    assert torch.allclose(grn(x), gamma * x * norms / norms.mean(1, keepdim=True) + x, atol=1e-4)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("bioumixer", []),
        ("backbone", []),
        ("dinov2-ridge", []),
        ("deeplab-forest", ["classes=grassclover"]),
        ("deeplab-forest", ["classes=[a,b]", "model=mobilenetv3", "squeeze_excite=false"]),
        ("deeplab-forest", ["classes=[a,b]", "model=xception"]),
        ("spectral-cnn", []),
    ],
)
def test_every_network_can_be_pruned(recipe, settings):
    example = photo(56 if recipe == "dinov2-ridge" else 64)
    example |= {"bands": np.ones((5, 21, 21), np.float32), "features": np.ones(14, np.float32)}
    network = built(recipe, example, *settings)
    assert weights(prune(network, example, 0.5, 8)) < 0.7 * weights(network)


@pytest.mark.parametrize("tile", [21, 41, 61])
@pytest.mark.parametrize("settings", [["blocks=3"], ["blocks=4", "pooling=max"]])
def test_the_deepest_search_points_fit_every_tile(tile, settings):
    example = {"bands": np.ones((2, tile, tile), np.float32), "features": np.ones(2, np.float32)}
    assert built("spectral-cnn", example, *settings)(collate([example]))["values"].isfinite().all()


@pytest.mark.parametrize("name", recipe_names())
def test_every_search_space_sets_valid_values(name):
    for key, span in recipe_file(name)["search"].items():
        values = span if isinstance(span, list) else [span["low"], span["high"]]
        assert (
            len({load_recipe(name, [f"{key}={json.dumps(v)}"]).model_dump_json() for v in values})
            > 1
        )


@pytest.mark.parametrize(
    ("kind", "recipe"),
    [("wheat", "height-profile"), ("sward", "dinov2-ridge"), ("orchard", "spectral-cnn")],
)
def test_the_default_recipe_suits_the_samples(table_of, kind, recipe):
    assert recipe_name(Request(table_of(kind), ["x"], ["g"])) == recipe


@pytest.mark.parametrize("loss", ["conr", "rnc", "scdr"])
@pytest.mark.parametrize("recipe", ["bmp-net", "spectral-cnn"])
def test_any_loss_trains_any_network(run_of, recipe, loss):
    plain, other = (
        run_of(recipe, "epochs=1", f"contrast.name={name}").record for name in ("none", loss)
    )
    assert other.curve[0]["loss"] != plain.curve[0]["loss"]
    assert ("anchors" in other.curve[0]) == (loss != "rnc")


def test_species_from_masks_in_another_table(table_of, biomass, tmp_path):
    source = table_of("sward")
    shutil.copytree(source.parent / "images", tmp_path / "images")
    with source.open() as file:
        rows = [
            [r[k] for k in ("path", "agb", "grass", "clover", "weeds")]
            for r in csv.DictReader(file)
        ]
    rows[3][3] = ""
    (tmp_path / "cuts.csv").write_text(
        "".join(",".join(r) + "\n" for r in [["path", "all", "g", "c", "w"], *rows])
    )
    labels = ["--label", "all", "g", "c", "w", "--unit", "g/m2", "--masks", source]
    settings = ["--set", *QUICK["deeplab-forest"], "classes=[soil,grass,clover,weeds]"]
    shown = biomass("train", tmp_path / "cuts.csv", *labels, *settings).out
    assert all(word in shown for word in ("mIoU", "pixel accuracy", "precision", "clover"))
    biomass("export", "--target", "cpu-fp32", "--out", tmp_path / "x.bundle")

    pixels = np.asarray(PIL.Image.open(tmp_path / "images/sim-002.png"))[:, :224]
    (tmp_path / "tall.png").write_bytes(encode_png(pixels))
    (row,) = biomass(
        "predict", tmp_path / "x.bundle", tmp_path / "tall.png", "--masks", tmp_path / "out"
    ).rows
    assert "all_fraction" not in row
    assert sum(float(row[f"{part}_fraction"]) for part in "gcw") == pytest.approx(1, abs=1e-5)
    found = np.asarray(PIL.Image.open(tmp_path / "out/tall.png"))
    wanted = np.asarray(PIL.Image.open(source.parent / "masks/sim-002.png"))[:, :224]
    assert (
        np.mean((found == 0) == (wanted == 0))
        > np.mean((found[::-1, ::-1] == 0) == (wanted == 0)) + 0.03
    )
    outcome = biomass(
        "predict", tmp_path / "x.bundle", tmp_path / "tall.png", "--masks", tmp_path, code=2
    )
    assert "replace an input" in outcome.err


def test_masks_alone_give_covers_that_add_up(table_of, biomass, tmp_path):
    table = table_of("sward")
    biomass("train", table, "--label", "mask", "--set", *QUICK["deeplab-forest"])
    record = read_run().record
    assert [row.photo.fold for row in record.plan.masks] == [row.fold for row in record.plan.rows]
    assert record.scores[0].rmse < record.scores[0].mean_rmse
    biomass("export", "--target", "cpu-fp32", "--out", tmp_path / "x.bundle")
    for row in biomass("predict", tmp_path / "x.bundle", table.parent / "images").rows:
        assert sum(float(row[f"class{n}_cover"]) for n in range(4)) == pytest.approx(100, abs=0.01)


def test_mask_values_and_scores(tmp_path):
    assert numbered(np.array([0, 1, 2, 9, 12, 7, 13]), GRASSCLOVER).tolist() == [
        0,
        255,
        1,
        2,
        3,
        4,
        255,
    ]
    for name, values in (("white", [0, 255]), ("gaps", [0, 1, 255])):
        (tmp_path / name).write_bytes(encode_png(np.array([values], np.uint8)))
    assert list(classes_in([tmp_path / "white"]).values()) == [(0,), (255,)]
    assert list(classes_in([tmp_path / "gaps"]).values()) == [(0,), (1,)]
    score = mask_score(np.array([[6, 2, 0], [1, 1, 0], [0, 0, 0]]), ["a", "b", "c"], 1)
    assert score.mean_iou == pytest.approx((6 / 9 + 1 / 4) / 2)
    assert (score.pixel_accuracy, score.precision) == (0.7, {"a": 6 / 7, "b": 1 / 3, "c": None})


def test_a_teacher_never_sees_the_rows_that_score_its_student(table_of, tmp_path):
    shutil.copytree(table_of("orchard").parent / "tiles", tmp_path / "tiles")

    def held_out(first, teacher):
        rows = (f"tiles/sim-{n + 1:03}.tif,{first if n == 0 else n},{n % 2}\n" for n in range(12))
        (tmp_path / "labels.csv").write_text("path,y,fold\n" + "".join(rows))
        request = Request(
            tmp_path / "labels.csv", ["y"], ["kg"], "spectral-cnn", ["epochs=2"], teacher=teacher
        )
        return train(request).record

    alone = held_out(1, None)
    teacher = str(read_run().folder)
    taught, changed = held_out(1, teacher), held_out(99, teacher)
    assert taught.held_out != alone.held_out
    assert taught.held_out[::2] == changed.held_out[::2]
    assert taught.held_out[1::2] != changed.held_out[1::2]


def with_split(table):
    """The same table with a third held out, so that training is one fit and not six."""
    header, *lines = table.read_text().splitlines()
    lines = [f"{line},{'train' if n % 3 else 'val'}" for n, line in enumerate(lines)]
    table.with_name("split.csv").write_text("\n".join([f"{header},split", *lines]))
    return table.with_name("split.csv")


def test_a_head_can_teach_a_network(table_of):
    table, settings = with_split(table_of("pots")), [*QUICK["backbone"], "epochs=3"]
    request = Request(table, ["dry"], ["g/plant"], settings=settings, teacher="fractal")
    (score,) = train(request).record.scores
    assert score.rmse < 0.7 * score.mean_rmse
    with pytest.raises(InputError, match="different kinds"):
        make_plan(Request(table_of("pots"), ["dry"], ["g"], teacher="voxel-index"))


def test_fractal_heads_by_growth_stage(table_of, biomass):
    labels = ["--label", "dry", "fresh", "height", "--unit", "g/plant", "g/plant", "cm"]
    labels += ["--recipe", "fractal"]
    for head in ("linear", "svr", "forest"):
        biomass("train", table_of("pots"), *labels, "--set", f"head={head}")
        assert all(score.rmse < 0.6 * score.mean_rmse for score in read_run().record.scores)
    biomass("train", table_of("pots"), *labels, "--where", "stage=Tillering")
    assert read_run().record.model.samples == table_of("pots").read_text().count("tillering")


def test_a_search_resumes_and_prints_settings_that_train(table_of, tmp_path):
    request = Request(table_of("orchard"), ["yield"], ["kg/tree"], settings=["epochs=2"])

    def interrupt(title, done, *_):
        if (title, done) == ("Trials", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(request, 3, out=tmp_path, progress=interrupt)
    started = []
    _, trials = tune(
        request, 3, out=tmp_path, progress=lambda title, done, *_: started.append((title, done))
    )
    assert [done for title, done in started if title == "Trials"] == [2]
    assert len({tuple(trial.settings) for trial in trials}) == 3
    best = train(
        Request(request.table, ["yield"], ["kg/tree"], settings=["epochs=2", *trials[0].settings])
    )
    assert best.record.scores[0].rmse == pytest.approx(trials[0].rmse["yield"])


@pytest.mark.parametrize(("study", "count"), [("bands=subsets", 15), ("tile=21,41,61,21", 3)])
def test_the_papers_studies_are_one_command(table_of, biomass, tmp_path, study, count):
    options = ["--label", "yield", "--unit", "kg/tree", "--set", "epochs=1", "blocks=1"]
    biomass("tune", with_split(table_of("orchard")), *options, "--out", tmp_path, "--over", study)
    with (tmp_path / "trials.csv").open() as file:
        assert len({row["yield_rmse"] for row in csv.DictReader(file)}) == count


def test_a_study_whose_every_trial_diverges_recommends_none(table_of, biomass):
    options = ["--label", "yield", "--unit", "kg/tree", "--set", "epochs=3", "blocks=1"]
    table = with_split(table_of("orchard"))
    assert (
        "any trial" in biomass("tune", table, *options, "--over", "learning_rate=1e30", code=1).err
    )


def test_published_tables_load(data):
    wide, long = (read_labels(data / "pasture" / name, "") for name in ("labels.csv", "train.csv"))
    for column in ("Dry_Total_g", "Dry_Clover_g"):
        pairs = [dict(zip(t.text("path"), t.numbers(column), strict=True)) for t in (wide, long)]
        assert pairs[0] == {path: pairs[1][path] for path in pairs[0]}
    clover = read_labels(data / "grassclover/biomass_train_data.csv", "")
    assert clover.text("path")[1] == "biomass_image_train_0001.jpg"
    assert clover.numbers("dry_total")[:2] == [135.3, 137.46]
    assert np.isnan(clover.numbers("dry_white_clover_fraction")[:2]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("columns", "named", "parts"),
    [
        ("abc", "", "abc"),
        ("tabc", "", "abc"),
        ("tab", "", None),
        ("ta", "", None),
        ("tab", "ab", "ab"),
    ],
)
def test_a_total_is_never_taken_for_a_part(columns, named, parts):
    masses = dict(zip("abc", np.random.default_rng(0).random((3, 30)), strict=True))
    masses["t"] = sum(masses.values())
    labels = [Label(name=name, unit="g", seen=(0, 1)) for name in columns]
    found = find_composition(labels, np.array([masses[name] for name in columns]).T, named)
    assert (found and "".join(found.parts)) == parts


def test_photos_that_are_held_out_train_no_mask_network(table_of, tmp_path):
    masks, splits = table_of("sward"), ["train", "train", "val", "test"]
    rows = [f"{masks.parent}/images/sim-{n + 1:03}.png,{n},{splits[n % 4]}\n" for n in range(24)]
    (tmp_path / "labels.csv").write_text("path,y,split\n" + "".join(rows))
    request = Request(tmp_path / "labels.csv", ["y"], ["g"], masks=masks)
    plan, _ = make_plan(request)
    assert {n % 4 for n, row in enumerate(plan.masks) if row.photo.fold == "train"} == {0, 1}
    with pytest.raises(InputError, match="Under two of the classes"):
        train(replace(request, settings=["classes={soil: [0], plant: [255]}"]))
    (tmp_path / "labels.csv").write_text(
        "path,y,split\n" + "".join(rows) + rows[0].replace("train\n", "test\n")
    )
    with pytest.raises(InputError, match="line 26 is the same sample as line 2"):
        make_plan(request)


def test_one_odd_photo_does_not_decide_the_model(table_of, tmp_path):
    shutil.copytree(table_of("sward").parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "images/sim-001.png").write_bytes(encode_png(np.full((90, 90), 99, np.uint8)))
    recipe = make_plan(Request(tmp_path / "labels.csv", ["agb"], ["g"]))[0].recipe
    assert (recipe.name, recipe.preprocess.colour) == ("dinov2-ridge", True)
