"""From a real 20k-point cloud to each point network's value, at its recipe's full size.

The peer is fpsample, SciPy and PyTorch, with the same weights in the usual form.
"""

from functools import partial
from unittest import mock

import numpy as np
import torch

from benchmarks.cloud_to_value import ours, peer, scipy_neighbours
from benchmarks.common import clouds, race, use_one_core
from benchmarks.plain import plain_form
from benchmarks.sampling import best_fpsample
from edge_export.graph import to_onnx
from edge_export.prune import weights
from edge_runtime.backends.onnx_cpu import CpuRunner
from edge_runtime.backends.runner import run_stages
from edge_runtime.cli.terminal import print_table
from edge_runtime.preprocess.canopy import clean
from edge_train.loop import reuse_memory
from edge_train.nets import gathering
from edge_train.nets.building import build_network
from edge_train.nets.network import TorchRunner
from edge_train.recipe import load_recipe

NAMES = ["pointnet", "pointnet2", "dgcnn", "pointmixer", "point-transformer", "pointnext"]


def main():
    use_one_core()
    reuse_memory()
    (title, cloud), rows = next(clouds()), []
    canopy = clean(cloud, "class")
    best = best_fpsample(canopy.points)
    for name in NAMES:
        recipe = load_recipe(name)
        preprocess = recipe.preprocess.fit([canopy]).model_copy(update={"density_m2": 1e12})
        example, points = preprocess.prepare(canopy), preprocess.sampling.points
        torch.manual_seed(0)
        network = build_network(recipe.network, example, 1)
        fast = CpuRunner(to_onnx(network, example, "values").SerializeToString())
        usual = TorchRunner(plain_form(network))

        def sample(_, points=points):
            return best.func(best.args[0], points, *best.args[2:])

        given = cloud, "class", preprocess
        with mock.patch.object(gathering, "_can_fuse", lambda _: False):
            values = [run_stages([runner], example)["values"] for runner in (fast, usual)]
            assert np.allclose(*values, atol=1e-4), "the forms disagree"
            jobs = {
                "ours": partial(ours, *given, fast),
                "peer": partial(peer, *given, usual, sample, scipy_neighbours),
            }
            mine, other = race(jobs, 11).values()
        rows.append([name, points, weights(network), mine, other, other / mine])
    print(f"From a cloud ({title}) to its value. Milliseconds on one core.")
    print_table(["recipe", "points", "weights", "ours", "libraries", "ratio"], rows)


if __name__ == "__main__":
    main()
