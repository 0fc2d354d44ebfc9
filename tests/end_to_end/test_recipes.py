"""Every recipe in edge_train/recipes joins these tests by being there, but for COMPARISONS."""

from pathlib import Path

import numpy as np
import pytest

from edge_export.cases import Casebook
from edge_runtime.backends.engines import build_engine
from edge_runtime.bundle import read_bundle
from edge_runtime.formats.cloud import Cloud
from edge_runtime.formats.las import encode_las
from edge_runtime.predictor import Predictor
from edge_runtime.progress import silent
from edge_runtime.sim.scanner import scan
from edge_runtime.sim.trial import simulate_plots
from edge_runtime.targets import TARGETS
from edge_train.recipe import load_recipe, recipe_names
from tests.export.tracing import trace_each_network_once  # noqa: F401
from tests.quick import COMPARISONS
from tests.rig import Client, Service

RECIPES = [name for name in recipe_names() if name not in COMPARISONS]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_train_export_predict(recipe, target, run_of, bundle_of, biomass):
    run, path = run_of(recipe), bundle_of(recipe, target)
    (label,), preprocess = run.record.model.labels, run.record.model.preprocess
    files = [Path(run.record.data_folder) / row.path for row in run.record.plan.rows]
    samples = [preprocess.read(file.read_bytes(), run.record.plan.options) for file in files]
    trained = Casebook(run, preprocess, None, silent).of(samples).values[:, 0].clip(0)
    rows = biomass("predict", path, *files, "--backend", "cpu").rows
    gaps = [float(row[label.name]) for row in rows] - trained
    assert run.record.scores[0].rmse < 0.7 * run.record.scores[0].mean_rmse
    assert np.sqrt(np.mean(gaps**2)) < (1e-4 if target.endswith("32") else 0.2) * label.rmse

    network = read_bundle(path).files.get("network.onnx")
    if network and target.startswith("trt-"):
        engine, _ = build_engine(pytest.importorskip("tensorrt_rtx"), network)
        assert len(engine) > 10_000


@pytest.mark.parametrize("recipe", RECIPES)
def test_over_mqtt(recipe, run_of, bundle_of, broker, tmp_path):
    record, path = run_of(recipe).record, bundle_of(recipe)
    data = (Path(record.data_folder) / record.plan.rows[0].path).read_bytes()
    with Client(broker) as client, Service(tmp_path, path, broker):
        client.wait_online()
        client.send("A", data)
        result = client.result("A")
    assert result["status"] == "ok"
    assert result["values"] == Predictor(path).predict(data).model_dump()["values"]


@pytest.mark.parametrize(
    "recipe", [n for n in RECIPES if load_recipe(n).preprocess.kind == "cloud"]
)
def test_twice_the_passes_changes_little_and_dense_is_never_refused(recipe, bundle_of):
    """Two passes are measured against each pass alone, which differ by their own scan noise."""
    settings = ["points=4096"] if recipe == "bmp-net" else []  # A short sample is noisier.
    predictor = Predictor(bundle_of(recipe, "cpu-fp32", *settings))
    rng, changes = np.random.default_rng(0), []

    def value(*passes):
        cloud = Cloud(np.vstack([p.xyz for p in passes]), np.hstack([p.classes for p in passes]))
        return predictor.predict(encode_las(cloud, compress=False)).values["agb"].value

    for plot in simulate_plots(12, seed=21):
        a, b = (scan(plot.crop, 4000, rng) for _ in range(2))
        changes.append(
            [(value(a) + value(b)) / 2, value(a, b), value(scan(plot.crop, 200_000, rng))]
        )
    single, double, dense = np.array(changes).T
    assert np.abs(double - single).mean() < 0.03 * single.mean()
    assert dense.mean() == pytest.approx(single.mean(), rel=0.03)
