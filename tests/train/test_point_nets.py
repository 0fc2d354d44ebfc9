from pathlib import Path

import numpy as np
import pytest
import torch

from edge_export.cases import Casebook
from edge_export.prune import prune, weights
from edge_runtime.backends.engines import build_engine
from edge_runtime.bundle import read_bundle
from edge_runtime.errors import InputError
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.canopy import clean
from edge_runtime.progress import silent
from edge_runtime.sim.trial import simulate_plots
from edge_train.nets import gathering
from edge_train.nets.building import build_network
from edge_train.nets.edge_layers import EdgeConv, SetAbstraction, feature_neighbours
from edge_train.nets.levels import levels
from edge_train.nets.network import collate
from edge_train.recipe import load_recipe
from tests.quick import COMPARISONS


@pytest.fixture(scope="module")
def samples():
    return [clean(plot.cloud, "class") for plot in simulate_plots(3, 1000)]


def built(name, samples, *settings):
    recipe = load_recipe(name, ["points=256", "widths=[16,32,32,32]", *settings])
    inputs = [recipe.preprocess.fit(samples).prepare(sample) for sample in samples]
    torch.manual_seed(0)
    return build_network(recipe.network, inputs[0], 1), inputs


@pytest.mark.parametrize(
    ("recipe", "target"),
    list(
        zip(
            COMPARISONS,
            ["cpu-int8", "trt-int8", "trt-fp16", "cpu-fp32", "trt-fp16", "trt-fp32"],
            strict=True,
        )
    ),
)
def test_train_export_predict(recipe, target, run_of, bundle_of):
    """One target each, to keep the suite short. The layers are the same on all."""
    run, path = run_of(recipe), bundle_of(recipe, target)
    record, predictor = run.record, Predictor(path, backend="cpu")
    (label,), preprocess = record.model.labels, record.model.preprocess
    files = [(Path(record.data_folder) / row.path).read_bytes() for row in record.plan.rows]
    read = [preprocess.read(data, record.plan.options) for data in files]
    trained = Casebook(run, preprocess, None, silent).of(read).values[:, 0].clip(0)
    gaps = [predictor.predict(data).values["agb"].value for data in files] - trained
    assert record.scores[0].rmse < 0.7 * record.scores[0].mean_rmse
    assert np.sqrt(np.mean(gaps**2)) < (1e-4 if target.endswith("32") else 0.2) * label.rmse
    if target.startswith("trt-"):
        network = read_bundle(path).files["network.onnx"]
        assert len(build_engine(pytest.importorskip("tensorrt_rtx"), network)[0]) > 10_000


@pytest.mark.parametrize("name", COMPARISONS)
def test_clouds_do_not_mix_every_weight_learns_and_pruning_shrinks(name, samples):
    network, inputs = built(name, samples)
    alone = torch.cat([network(collate([sample]))["encoded"] for sample in inputs])
    assert torch.allclose(network(collate(inputs))["encoded"], alone, atol=1e-5)
    assert weights(prune(network, inputs[0], 0.5, 8).encoder) < 0.6 * weights(network.encoder)
    network.train()(collate(inputs))["values"].square().sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize("widths", [[8], [8, 6, 5]])
def test_set_abstraction_equals_an_mlp_on_every_edge(samples, widths):
    fine, coarse, *_ = levels(collate(built("pointnet2", samples)[1]), 4)
    layer, x = SetAbstraction(4, widths, 0.1).eval(), torch.randn(len(fine.points), 4)
    sets = coarse.kept(fine.near).long()
    edges = torch.cat([x[sets], (fine.points[sets] - coarse.points[:, None]) / 0.1], 2)
    first = edges @ torch.cat([layer.feature.weight, layer.position.weight], 1).T
    wanted = layer.mlp(first.flatten(0, 1)).unflatten(0, sets.shape).amax(1)
    assert torch.allclose(layer(x, fine, coarse), wanted, atol=1e-5)


@pytest.mark.parametrize("fused", [True, False])
def test_edge_conv_follows_the_nearest_features(samples, fused, monkeypatch):
    monkeypatch.setattr(gathering, "_can_fuse", lambda _: fused)
    (level,) = levels(collate(built("dgcnn", samples)[1]), 1)
    x, layer = torch.randn(3 * 256, 5, dtype=torch.double), EdgeConv(5, 7).double().eval()
    clouds = x.view(3, 256, 5)
    nearest = torch.cdist(clouds, clouds).argsort()[..., :20] + torch.arange(3).view(3, 1, 1) * 256
    sets = feature_neighbours(x, level)
    assert torch.equal(sets, nearest.flatten(0, 1))
    theta, phi = layer.neighbour.weight, layer.own.weight + layer.neighbour.weight
    edges = (x[sets] - x[:, None]) @ theta.T + (x @ phi.T)[:, None]
    wanted = layer.out(edges.flatten(0, 1)).unflatten(0, sets.shape).amax(1)
    assert torch.allclose(layer(x, sets), wanted)


def test_dgcnn_can_keep_its_first_graph(samples):
    network, inputs = built("dgcnn", samples)
    fixed = built("dgcnn", samples, "dynamic=false")[0]
    assert not torch.allclose(*(n(collate(inputs))["encoded"] for n in (network, fixed)))
    with pytest.raises(InputError, match="dynamic=false"):
        built("dgcnn", samples, "points=8192")


@pytest.mark.parametrize(
    ("name", "setting", "words"),
    [("pointnext", "widths=[8,8]", "equally long"), ("pointnet", "widths=[8,0]", "widths")],
)
def test_a_wrong_shape_gets_a_message(samples, name, setting, words):
    with pytest.raises(InputError, match=words):
        built(name, samples, setting)
