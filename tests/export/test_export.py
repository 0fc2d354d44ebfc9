import copy
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from onnx import helper, numpy_helper

from edge_calibration import int8
from edge_export import report, targets
from edge_export.cases import Casebook
from edge_export.exporting import GateError, export
from edge_export.options import ExportOptions
from edge_export.prune import prune
from edge_runtime.agreement import Limits, compare, failures
from edge_runtime.bundle import read_bundle
from edge_runtime.labels import Label
from edge_runtime.predictor import Predictor
from edge_runtime.progress import silent
from edge_train.model import Model
from edge_train.nets.network import collate
from edge_train.request import Request
from edge_train.training import train
from tests.export.tracing import trace_each_network_once  # noqa: F401

LABEL = Label(name="agb", unit="g/m2", seen=(0, 1000), rmse=100)
EXPECTED = np.linspace(0, 1000, 64)[:, None]
SIGNS = (-1) ** np.arange(64)[:, None]


@pytest.mark.parametrize(
    ("outputs", "limits", "words"),
    [
        (EXPECTED + 19 * SIGNS, {}, None),
        (EXPECTED + 21 * SIGNS, {}, "RMS difference 21 g/m2 is over 20"),
        (EXPECTED + 11, {}, "bias"),
        (EXPECTED + 80 * (EXPECTED == 0), {}, "worst sample"),
        (EXPECTED[::-1], {"rms": 7, "worst": 99}, "rank agreement"),
        (np.where(EXPECTED == 0, np.nan, EXPECTED), {}, "not finite"),
    ],
)
def test_each_limit_of_the_gate(outputs, limits, words):
    (agreement,) = found = compare(outputs, EXPECTED, [LABEL], Limits(**limits))
    assert [words in failure for failure in failures(found)] == ([True] if words else [])
    assert (agreement.strain > 1) == bool(words)


def test_a_model_scaled_by_a_fifth_fails_and_the_old_bundle_stays(
    run_of, biomass, tmp_path, monkeypatch
):
    def scaled(*args):
        model = to_fp16(*args)
        model.graph.node[-1].output[0] = "right"
        model.graph.node.append(helper.make_node("Mul", ["right", "gain"], ["values"]))
        model.graph.initializer.append(numpy_helper.from_array(np.float32([1.2]), "gain"))
        return model

    to_fp16, out = targets.to_fp16, tmp_path / "x.bundle"
    monkeypatch.setattr(targets, "to_fp16", scaled)
    out.write_bytes(b"the old bundle")
    outcome = biomass(
        "export", run_of("bmp-net").folder, "--target", "trt-fp16", "--out", out, code=1
    )
    assert "bias" in outcome.err
    assert "Try --target trt-fp32" in outcome.err
    assert "emulated" in outcome.out or "TensorRT 1" in outcome.out
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"the old bundle"]


def test_a_wrecked_int8_model_fails(run_of, tmp_path, monkeypatch):
    def wrecked(model, layers, ranges, style):
        ranges = {name: (low / 100, high / 100) for name, (low, high) in ranges.items()}
        return quantise(model, int8.quantisable(model), ranges, style)

    quantise = int8.quantise
    monkeypatch.setattr(int8, "quantise", wrecked)
    with pytest.raises(GateError, match="Try --target cpu-fp32"):
        export(run_of("bmp-net"), tmp_path / "x.bundle", ExportOptions(target="cpu-int8"))


@pytest.mark.parametrize("repair", [True, False])
def test_overflowing_activations_are_repaired_or_fail(run_of, tmp_path, monkeypatch, repair):
    def loud(*args):
        """The same function, with one layer's output a million times larger."""
        model = load(*args)
        layers = model.network.encoder.attention.feed_forward
        with torch.no_grad():
            for tensor, gain in (
                (layers[1].weight, 1e6),
                (layers[1].bias, 1e6),
                (layers[3].weight, 1e-6),
            ):
                tensor *= gain
        return model

    run, load, options = run_of("bmp-net"), Model.load, ExportOptions(target="trt-fp16")
    monkeypatch.setattr(Model, "load", loud)
    if repair:
        assert export(run, tmp_path / "x.bundle", options).steps[-1].agreements[0].rms < 1
        return
    monkeypatch.setattr("edge_export.fp16._SAFE_PEAK", (0, np.inf))
    with pytest.raises(GateError), np.errstate(over="ignore"):
        export(run, tmp_path / "x.bundle", options)


def casebook(run):
    return Casebook(run, run.record.model.preprocess, None, silent)


def test_the_check_uses_samples_that_tuning_and_searches_do_not(run_of):
    book = casebook(run_of("bmp-net"))
    tuning, search, check = map(book.rows, "tsc")
    assert sorted(tuning + search + check) == list(range(24))
    assert min(map(len, (tuning, search, check))) >= 3
    plain = book.of(book.samples).values
    assert len(book.reference.inputs) >= 16
    assert np.ptp(book.reference.values) > 0.85 * np.ptp(plain)


@pytest.mark.parametrize(("ratio", "multiple", "widths"), [(0.5, 8, {8, 16}), (0.9, 16, {8, 16})])
def test_pruning_rounds_the_channels(run_of, ratio, multiple, widths):
    book = casebook(run_of("bmp-net"))
    pruned = prune(book.model.network, book.example, ratio, multiple)
    layers = [m for m in pruned.encoder.modules() if isinstance(m, torch.nn.Linear)]
    assert {layer.out_features for layer in layers} == widths | {1}
    assert pruned.encoder.embedding[0].out_features == multiple
    assert pruned(collate([book.example]))["values"].shape == (1, 1)


def test_resampling_and_pruning_are_recovered_by_fine_tuning(run_of, biomass, trial, tmp_path):
    run, out = run_of("bmp-net"), tmp_path / "x.bundle"
    options = [run.folder, "--target", "cpu-fp32", "--prune", 0.5, "--points", 128, "--out", out]
    assert "more --steps" in biomass("export", *options, "--steps", 1, code=1).err
    assert "128 points, pruned 50%" in biomass("export", *options, "--steps", 200).out
    assert read_bundle(out).reference()["points"].shape[1:] == (128, 3)
    assert {row["status"] for row in biomass("predict", out, trial.parent / "clouds").rows} == {
        "ok"
    }


def test_auto_takes_the_fastest_candidate_that_passes(run_of, tmp_path, monkeypatch):
    tuned, distil = [], targets.distil

    def spoil_the_first(student, *args):
        if tuned:
            distil(student, *args)
        tuned.append(sum(p.numel() for p in student.parameters()))

    monkeypatch.setattr(targets, "_AUTO_RATIOS", (0.75, 0.5, 0.0))
    monkeypatch.setattr(
        targets, "latencies_ms", lambda found: list(range(len(found)))
    )  # mock times
    monkeypatch.setattr(targets, "distil", spoil_the_first)
    options = ExportOptions(
        target="cpu-fp32", prune="auto", steps=200, limits=Limits(rms=0.4, bias=0.2)
    )
    found = export(run_of("bmp-net"), tmp_path / "x.bundle", options)
    assert found.steps[-1].name.startswith("pruned 50%")
    assert tuned[0] < tuned[1]


def test_a_head_is_refitted_on_changed_features(run_of, tmp_path, monkeypatch):
    def shift_embedding(student, *_):
        with torch.no_grad():
            student.mlp[1].bias += 0.3

    monkeypatch.setattr(targets, "distil", shift_embedding)
    monkeypatch.setattr(targets, "prune", lambda network, *_: copy.deepcopy(network))
    monkeypatch.setattr(targets, "weights", Mock(side_effect=[1, 2]))  # as if half had gone
    options = ExportOptions(target="cpu-fp32", prune=0.1, steps=60)
    found = export(run_of("bmp-net", "head=[ridge]"), tmp_path / "x.bundle", options)
    assert found.steps[-1].name.endswith("head refitted")
    assert len(Predictor(tmp_path / "x.bundle").stages) == 2


def test_a_slower_step_is_named():
    steps = [
        report.Step(name, 1, ms, [], []) for name, ms in (("a", 9), ("b", 5), ("c", 7), ("d", None))
    ]
    (note,) = report.slower_steps(steps)
    assert "'c' made the model slower" in note


def test_the_latest_run_is_the_default_and_its_samples_are_checked(trial, biomass, tmp_path):
    shutil.copytree(trial.parent, tmp_path / "before")
    run = train(Request(tmp_path / "before/labels.csv", ["agb"], ["g/m2"]), tmp_path / "run")
    options = ["export", "--target", "trt-int8", "--prune", "0.5", "--out", tmp_path / "x.bundle"]
    shown = biomass(*options).out
    assert f"the latest run, {run.folder}" in shown
    assert "nothing to accelerate" in shown
    (tmp_path / "before").rename(tmp_path / "after")
    assert "--data" in biomass(*options, code=2).err
    biomass(*options, "--data", tmp_path / "after")
    (tmp_path / "after/clouds/sim-001.laz").write_bytes(b"")
    assert "has changed" in biomass(*options, "--data", tmp_path / "after", code=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--prune", "50"], "ratio from 0"),
        (["--points", "1000"], "multiple of 64"),
        (["--limit", "rmse=1"], "Did you mean 'rms'"),
        (["--out", __file__], "not a .bundle"),
    ],
)
def test_a_mistake_gets_one_message(run_of, biomass, options, message):
    folder = run_of("bmp-net").folder
    assert message in biomass("export", folder, "--target", "cpu-fp32", *options, code=2).err
