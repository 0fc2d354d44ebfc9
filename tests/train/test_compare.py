import csv
from dataclasses import replace

import numpy as np
import pytest

from edge_runtime.preprocess.canopy import clean
from edge_runtime.sim.trial import simulate_plots
from edge_train.baseline import fit_baseline, predict_baseline, simple_features
from edge_train.bootstrap import interval, resampled_rmse
from edge_train.comparison.comparing import compare
from edge_train.comparison.entries import Lineup, list_entries
from edge_train.request import Request
from edge_train.training import train

TINY = ["epochs=2", "points=64", "widths=[8,8,8,8]"]


def scores(comparison):
    return [replace(line, latency_ms=None) for line in comparison.tables[0].lines]


def test_a_line_is_what_train_scores_and_an_interruption_changes_nothing(table, tmp_path):
    request = Request(table(fold=lambda n, _: n % 2), ["agb"], ["g/m2"], settings=TINY)
    lineup, notes = Lineup(["height-profile", "pointnet"], ["focal-l1", "pscdr"]), []

    def interrupt(title, done, total, note):
        if done == total and note.startswith("pointnet pscdr, fold 2"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(request, lineup, tmp_path / "out", interrupt)
    resumed = compare(request, lineup, tmp_path / "out", lambda *step: notes.append(step))
    steps = [(done, note.partition(":")[0]) for _, done, _, note in notes if note]
    assert steps == [(n, "pointnet pscdr, fold 2 of 2") for n in (3, 4)]

    mean, baseline, simple, plain, contrasted = resumed.tables[0].lines
    run = train(replace(request, recipe="pointnet", settings=[*TINY, "contrast.name=pscdr"]))
    assert contrasted.score == run.record.scores[0]
    assert mean.score.rmse == pytest.approx(contrasted.score.mean_rmse)
    assert simple.from_other.line == mean.number
    assert simple.from_baseline.value == simple.score.rmse - baseline.score.rmse
    assert (contrasted.from_other.line, plain.from_other.line) == (plain.number, simple.number)
    assert contrasted.from_other.value == contrasted.score.rmse - plain.score.rmse != 0
    assert contrasted.latency_ms == plain.latency_ms > 0
    assert scores(compare(request, lineup, tmp_path / "out")) == scores(resumed)


def test_only_the_loss_differs_between_a_plain_and_a_contrastive_line(table):
    """At weight 0 the contrastive line must be the plain one: same views, batches and steps."""
    path = table(split=lambda n, _: "train" if n % 3 else "val")
    request = Request(path, ["agb"], ["g/m2"], settings=[*TINY, "weight=0"])
    found = compare(request, Lineup(["pointnet"], ["focal-l1", "scdr"], repeats=2))
    assert found.tables[0].lines[-1].from_other.interval == pytest.approx((0, 0), abs=1e-3)
    with (found.folder / "predictions.csv").open() as file:
        values = [row["agb_predicted"] for row in csv.DictReader(file) if row["loss"] == "scdr"]
    assert len(values) == 16
    assert values[:8] != values[8:]


def test_ablations_and_settings_go_to_the_recipes_that_have_them(trial):
    request = Request(trial, ["agb"], ["g"], settings=["pointnet:epochs=3", "epochs=2"])
    lineup = Lineup(["bmp-net", "pointnet", "voxel-index"], over=["bmp-net:tau=0.1,1"], ablate=True)
    entries, _ = list_entries(request, lineup)
    networks = [entry.plan.recipe.network for entry in entries]
    switches = [
        tuple(n.options[k] for k in ("pfmixer", "transition", "attention")) for n in networks[:5]
    ]
    assert switches == [(1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0), (0, 0, 0)]
    assert [n.contrast.tau for n in networks[:10]] == [0.1] * 5 + [1] * 5
    assert [n and n.epochs for n in networks] == [2] * 10 + [3, None]
    assert len({entry.plan.rows for entry in entries}) == 1


def test_an_ablation_trains_each_variant_and_reads_it_against_the_whole(
    table_of, biomass, tmp_path
):
    options = ["--label", "dry", "--unit", "g/plant", "--recipe", "fractal", "--set", "select=40"]
    assert (
        "fractal fractal=false"
        in biomass("compare", table_of("pots"), *options, "--ablate", "--out", tmp_path).out
    )
    with (tmp_path / "comparison.csv").open() as file:
        *_, whole, ablated = csv.DictReader(file)
    assert (ablated["variant"], ablated["other_line"]) == ("fractal=false", whole["line"])
    gap = float(ablated["rmse"]) - float(whole["rmse"])
    assert float(ablated["minus_other"]) == pytest.approx(gap, abs=1e-6)
    assert abs(gap) > 1e-3
    assert float(ablated["latency_ms"]) > 0


def test_the_command_prints_each_label_and_keeps_test_rows_out(table, biomass, tmp_path):
    def lines(factor, *options):
        path = table(
            agb=lambda n, agb: agb if n % 3 else agb * factor,
            half=lambda n, agb: "" if n == 1 else agb / 2,
            split=lambda n, _: ["test", "val", "train"][n % 3],
        )
        labels = ["--label", "agb", "half", "--unit", "g/m2", "--out", tmp_path / "out"]
        out = biomass("compare", path, *labels, "--over", "head=monotone,ridge", *options).out
        assert "simulated" not in out and "half, g/m2" in out and "head=ridge" in out
        with (tmp_path / "out/comparison.csv").open() as file:
            return [(x["label"], int(x["rows"]), float(x["rmse"])) for x in csv.DictReader(file)]

    before = lines(1)
    assert [line[:2] for line in before] == [("agb", 8)] * 4 + [("half", 7)] * 4
    assert lines(9) == before
    assert lines(9, "--test")[2][2] > 5 * lines(1, "--test")[2][2]


def test_groups_are_resampled_whole_when_there_are_enough(table):
    for count, words in ((12, "12 groups"), (6, "24 samples, so they hold for these 6 groups")):
        path = table(site=lambda n, _, count=count: n % count)
        found = compare(Request(path, ["agb"], ["g"], group="site"), Lineup())
        assert found.tables[0].resampled.startswith(words)


@pytest.mark.parametrize(("scored", "verdict"), [(9, "cannot tell"), (10, "better")])
def test_a_handful_of_samples_gives_no_verdict(table, scored, verdict):
    path = table(split=lambda n, _: "val" if n < scored else "train")
    from_mean = compare(Request(path, ["agb"], ["g"]), Lineup()).tables[0].lines[-1].from_other
    assert from_mean.interval[1] < 0
    assert from_mean.verdict == verdict


def test_a_group_on_both_sides_of_a_fold_is_named(table, biomass):
    path = table(plot_id=lambda n, _: f"P{n // 2}")
    command = "compare", path, "--label", "agb", "--unit", "g"
    assert "Warning: samples of plot_id" in biomass(*command).out
    assert "Warning" not in biomass(*command, "--group", "plot_id").out


def test_the_tiles_of_a_plot_are_resampled_together(table):
    path = table(plot_id=lambda n, _: f"P{n // 2}", row=lambda n, _: n // 6)
    found = compare(Request(path, ["agb"], ["g"], group="row"), Lineup())
    assert found.tables[0].resampled.startswith("12 plots")


def test_a_paired_interval_covers_the_true_difference():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(30), 4).astype(str)
    true, hits, blind_hits = np.sqrt(1 + 0.5**2) - 1, 0, 0
    for _ in range(100):
        shared, extra = rng.normal(size=(2, 30)).repeat(4, axis=1)
        errors = np.array([[shared + extra / 2], [shared]])
        low, high = interval([1, -1] @ resampled_rmse(errors, groups))
        hits += low <= true <= high
        low, high = interval([1, -1] @ resampled_rmse(errors))
        blind_hits += low <= true <= high
    assert 80 <= hits <= 97
    assert blind_hits < 70


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recipe", "pointnet", "--loss", "pscd"], "Did you mean 'pscdr'"),
        (["--loss", "pscdr"], "train a network"),
        (["--recipe", "pointnet", "bioumixer"], "different kinds of sample"),
        (["--recipe", "voxel-index", "pointnet", "--set", "epoch=2"], "Did you mean 'epochs'"),
        (["--recipe", "pointnet", "--set", "pointnt:epochs=2"], "Did you mean 'pointnet'"),
        (["--recipe", "pointnet", "--ablate"], "These do: bioumixer, bmp-net"),
        (["--recipe", "pointnet", "dgcnn", "--over", "dynamic=true,maybe"], "dynamic"),
        (["--masks", "masks.csv"], "masks"),
        (["--recipe", "voxel-index", "--teacher", "voxel-index"], "--teacher"),
        (["--test"], "needs a split column"),
        (["--out", "."], "is not a comparison"),
    ],
)
def test_a_mistake_gets_one_message_before_any_training(table, biomass, options, message):
    path = table()
    options = [path.parent if option == "." else option for option in options]
    err = biomass("compare", path, "--label", "agb", "--unit", "g", *options, code=2).err
    assert message in err
    assert len(err.splitlines()) == 1


def test_the_baseline_is_no_straw_man_on_a_dozen_plots():
    """The lowest percentile is nearly constant, until one closed canopy hides the soil."""
    plots = list(simulate_plots(60, 1000, seed=5))
    features = np.array([simple_features(clean(plot.cloud, "class")) for plot in plots])
    masses = np.array([[plot.crop.dry_g_m2] for plot in plots])
    for rows in np.arange(60).reshape(5, 12):
        predicted = predict_baseline(fit_baseline(features[rows], masses[rows]), features)
        assert np.sqrt(np.mean((predicted - masses) ** 2)) < 0.6 * masses.std()
