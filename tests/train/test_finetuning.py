import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch

from edge_runtime.errors import InputError
from edge_runtime.formats.las import encode_las
from edge_runtime.formats.sample import read_cloud
from edge_runtime.sim.datasets import write_dataset
from edge_train import loop
from edge_train.request import Request
from edge_train.run import read_run
from edge_train.training import train

SMALL = ["points=64", "widths=[8,16]", "statistics=false", "batch_size=4"]


def split_table(folder, kind, count, seed):
    table = write_dataset(folder, kind, count, seed, 2000)
    header, *lines = table.read_text().splitlines()
    lines = [f"{line},{'train' if n % 2 else 'val'}" for n, line in enumerate(lines)]
    table.write_text("\n".join([f"{header},split", *lines]))
    return table


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    table = split_table(tmp_path_factory.mktemp("old"), "wheat", 32, 1)
    return train(Request(table, ["agb"], ["g/m2"], "pointnet", [*SMALL, "epochs=20"]))


@pytest.fixture(scope="module")
def new(tmp_path_factory, earlier):
    table = split_table(tmp_path_factory.mktemp("new"), "wheat", 16, 2)
    return Request(table, ["agb"], ["g/m2"], settings=["epochs=1"], fine_tune=earlier.folder)


def weights(run):
    return safetensors.torch.load(run.model_files()["network.safetensors"])


def test_it_beats_the_same_schedule_from_scratch_and_stands_alone(earlier, new, biomass, tmp_path):
    copy = shutil.copytree(earlier.folder, tmp_path / "earlier")
    options = ["--label", "agb", "--unit", "g/m2", "--set", "epochs=1", "--out", tmp_path / "run"]
    biomass("train", new.table, *options, "--fine-tune", copy)
    tuned = read_run(tmp_path / "run").record
    scratch = train(Request(new.table, ["agb"], ["g/m2"], "pointnet", [*SMALL, "epochs=1"])).record
    assert tuned.scores[0].rmse < 0.7 * scratch.scores[0].rmse
    assert tuned.model.preprocess == scratch.model.preprocess != earlier.record.model.preprocess
    shutil.rmtree(copy)
    biomass("export", tmp_path / "run", "--target", "cpu-fp32", "--out", tmp_path / "x.bundle")


def test_other_labels_get_a_new_last_layer(earlier, new, tmp_path):
    header, *lines = new.table.read_text().splitlines()
    table = new.table.with_name("two.csv")
    table.write_text("\n".join([f"{header},other", *(f"{x},{n}" for n, x in enumerate(lines))]))
    still = ["epochs=1", "learning_rate=1.0e-9"]
    found = weights(train(replace(new, table=table, labels=["agb", "other"], settings=still)))
    assert len(found["output.weight"]) == 2
    assert found["label_mean"][1] == 8
    for name in ("encoder.mlp.0.0.weight", "pooled.weight"):
        assert torch.allclose(found[name], weights(earlier)[name], atol=1e-6)


def test_samples_that_any_earlier_run_saw_are_never_scored(earlier, new):
    old = Path(earlier.record.data_folder) / "labels.csv"
    swapped = old.with_name("swapped.csv")
    swapped.write_text(
        old.read_text().replace(",train", ",x").replace(",val", ",train").replace(",x", ",val")
    )
    for start in (earlier, train(new)):
        with pytest.raises(InputError, match="trained on 16 of the samples"):
            train(replace(new, table=swapped, fine_tune=start.folder))
    assert train(replace(new, table=old)).record.plan.start


def test_a_plot_that_is_cut_anew_is_still_known(table, tmp_path):
    path = table(plot_id=lambda n, _: f"P{n}", fold=lambda n, _: n % 2)
    first = train(Request(path, ["agb"], ["g/m2"], "pointnet", [*SMALL, "epochs=1"]))
    for file in (tmp_path / "clouds").iterdir():
        file.write_bytes(encode_las(read_cloud(file.read_bytes()), compress=False))
    with pytest.raises(InputError, match="trained on 24 of the samples"):
        train(Request(path, ["agb"], ["g/m2"], fine_tune=first.folder))


def test_what_cannot_be_fine_tuned_is_named(new, run_of):
    for change, words in [
        ({"settings": ["widths=[8,8]"]}, "cannot change the network's shape"),
        ({"recipe": "dgcnn"}, "Leave out --recipe"),
        ({"fine_tune": run_of("height-profile").folder}, "calibrate field"),
        ({"fine_tune": new.table.parent}, "not a finished run"),
    ]:
        with pytest.raises(InputError, match=words):
            train(replace(new, **change))


def test_a_run_of_the_first_format_can_be_fine_tuned(new):
    run = train(replace(new, fine_tune=Path(__file__).parents[1] / "formats/1/run"))
    assert (run.record.model.recipe, len(run.record.plan.start.seen)) == ("bmp-net", 8)


def test_a_stop_after_the_last_epoch_resumes_to_the_same_weights(tmp_path, monkeypatch):
    """Dropped paths make BatchNorm's last pass random, and no epoch is left to seed it."""
    settings = ["epochs=1", "size=32", "widths=[8,8]", "drop_path=0.5"]
    table = split_table(tmp_path / "sward", "sward", 10, 1)
    request = Request(table, ["agb"], ["g/m2"], "bioumixer", settings)
    whole = train(request, tmp_path / "whole")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "settle_norms", interrupt)
        train(request, tmp_path / "broken")
    assert train(request, tmp_path / "broken").record == whole.record
