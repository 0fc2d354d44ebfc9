"""From a cloud in memory to `bmp-net`'s value, against public libraries and plain PyTorch.

All three run the same weights, unpruned and in FP32, and nothing is thinned before sampling.
The peers are given our cleaning, statistics and inverse neighbours, which they lack. The last two
are our exports of the real forest run, which passed the default gate, against the same libraries.
"""

from functools import partial

import numpy as np
import torch
from scipy.spatial import cKDTree

from benchmarks.common import DATA, clouds, race, use_one_core
from benchmarks.plain import plain_form
from benchmarks.runs import exported
from benchmarks.sampling import best_fpsample
from edge_export.graph import to_onnx
from edge_runtime.backends.onnx_cpu import CpuRunner
from edge_runtime.backends.runner import run_stages
from edge_runtime.cli.terminal import print_table
from edge_runtime.formats.cloud import GROUND_CLASS
from edge_runtime.preprocess.canopy import clean
from edge_runtime.preprocess.cloud import LEVEL_RATIO
from edge_runtime.preprocess.neighbours import inverse_neighbours
from edge_runtime.preprocess.statistics import height_profile
from edge_train.loop import reuse_memory
from edge_train.nets.building import build_network
from edge_train.nets.network import TorchRunner
from edge_train.recipe import load_recipe

GATED = {"pruned": "fp32-auto", "and 1024 points": "fp32-auto-1024"}


def torch_fps(points):
    columns = torch.from_numpy(points).T.contiguous()
    gaps, picks = torch.full((len(points),), torch.inf), [0]
    for _ in range(4095):
        gaps = torch.minimum(gaps, (columns - columns[:, picks[-1], None]).square().sum(0))
        picks.append(int(gaps.argmax()))
    return picks


def torch_neighbours(points, k):
    points = torch.from_numpy(points)
    return torch.cdist(points, points).topk(k, largest=False).indices.numpy()


def scipy_neighbours(points, k):
    return cKDTree(points).query(points, k)[1]


def ours(cloud, ground, preprocess, runner):
    canopy = clean(cloud, ground)
    preprocess.measure(canopy)
    return run_stages([runner], preprocess.prepare(canopy))["values"]


def peer(cloud, ground, preprocess, runner, sample, neighbours):
    canopy = clean(cloud, ground)
    picked = canopy.points[sample(canopy.points)]
    features = height_profile(canopy, preprocess.height_scale_m).astype(np.float32)
    inputs = {"features": features, "points": preprocess.scaled(canopy, picked)}
    for level, k in enumerate(preprocess.sampling.neighbours):
        near = neighbours(picked[: len(picked) // LEVEL_RATIO**level], k).astype(np.int32)
        inputs |= {f"near{level}": near, f"inverse{level}": inverse_neighbours(near)}
    return run_stages([runner], inputs)["values"]


def runners(recipe, example):
    """Seeded, untrained weights: their values do not change the time."""
    torch.manual_seed(0)
    network = build_network(recipe.network, example, 1)
    plain = plain_form(network)
    found = [CpuRunner(to_onnx(n, example, "values").SerializeToString()) for n in (network, plain)]
    found.append(TorchRunner(plain))
    values = [run_stages([runner], example)["values"] for runner in found]
    assert np.allclose(values, values[0], atol=1e-5), "the forms disagree"
    return found


def main():
    use_one_core()
    reuse_memory()  # This helps the peers, whose tensors are large.
    recipe, rows, networks = load_recipe("bmp-net"), [], None
    gated = {name: exported("forest-bmp-net", key) for name, key in GATED.items() if DATA.is_dir()}
    for name, cloud in clouds():
        ground = "class" if GROUND_CLASS in cloud.classes else "none"
        canopy = clean(cloud, ground)
        constants = {"height_scale_m": canopy.points[:, 2].max(), "density_m2": 1e12}
        constants["width_scale_m"] = canopy.area_m2**0.5
        preprocess = recipe.preprocess.model_copy(update=constants)
        networks = networks or runners(recipe, preprocess.prepare(canopy))
        best, given = best_fpsample(canopy.points), (cloud, ground, preprocess)

        def bucket_fps(_, best=best):
            return best()

        fast = {
            "ours": partial(ours, *given, networks[0]),
            "libraries": partial(peer, *given, networks[1], bucket_fps, scipy_neighbours),
        }
        for label, bundle in gated.items():
            resampled = preprocess.resampled(bundle.model.preprocess.sampling.points)
            fast[label] = partial(ours, cloud, ground, resampled, bundle.stages[0])
        times = race(fast, 15)
        slow = {"torch": partial(peer, *given, networks[2], torch_fps, torch_neighbours)}
        times |= race(slow, 1 if len(cloud.xyz) > 200_000 else 5)
        rows.append([name, len(cloud.xyz), times["ours"]])
        for other in ("libraries", "torch"):
            rows[-1] += [times[other], times[other] / times["ours"]]
        for label in gated:
            rows[-1] += [times[label], times["libraries"] / times[label]]
    print("From a cloud to its value. Milliseconds on one core.")
    header = ["cloud", "points", "ours", "libraries", "ratio", "PyTorch", "ratio"]
    print_table([*header, *(x for label in gated for x in (label, "ratio"))], rows)


if __name__ == "__main__":
    main()
