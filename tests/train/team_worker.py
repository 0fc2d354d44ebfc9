"""What test_team.py runs, alone and under torchrun."""

import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from edge_runtime.preprocess.canopy import clean
from edge_runtime.preprocess.photo import Photo
from edge_runtime.sim.trial import simulate_plots
from edge_train.loop import descend, new_network
from edge_train.objectives import regression, segmentation
from edge_train.recipe import load_recipe
from edge_train.request import Request
from edge_train.team import join
from edge_train.training import train

TINY = ["epochs=3", "points=64", "widths=[8,8,8,8]"]
LOSSES = ["none", "pscdr", "scdr", "conr", "rnc"]


def _step(name, network, objective, team):
    """In eval mode, BatchNorm takes no statistics from the batch. Seven rows share unevenly."""
    loss, logged = objective(list(range(7)), np.random.default_rng(1))
    descend(torch.optim.SGD(network.eval().parameters()), loss, 0, 0, team)
    found = {f"{name}/{key}": p.grad for key, p in network.named_parameters() if p.grad is not None}
    return found | {
        f"{name}/{k}": torch.tensor(v) for k, v in {"loss": loss.item(), **logged}.items()
    }


def gradients(team):
    clouds, found = [clean(plot.cloud, "class") for plot in simulate_plots(7, 1000)], {}
    labels = np.array([[1, 2, 3, 5, 8, 13, 14], [4, np.nan, 3, 1, np.nan, np.nan, 9]]).T
    for loss in LOSSES:
        recipe = load_recipe("bmp-net", [*TINY, f"contrast.name={loss}", "weight=1"])
        preprocess = recipe.preprocess.fit(clouds)
        inputs = [preprocess.prepare(cloud) for cloud in clouds]
        network = new_network(recipe.network, inputs[0], 2, 0)
        network.standardise(inputs, labels)
        objective = regression(network, recipe.network, preprocess, clouds, labels, team)
        found |= _step(loss, network, objective, team)

    small = ["model=test_efficientnet", "pretrained=false", "width=16", "classes=[a,b]"]
    recipe, rng = load_recipe("deeplab-forest", small), np.random.default_rng(0)
    photos = [Photo(rng.integers(256, size=(32, 32, 3), dtype=np.uint8), {}) for _ in range(7)]
    masks = [rng.choice(np.uint8([0, 1, 255][: 2 + n % 2]), (32, 32)) for n in range(7)]
    network = new_network(recipe.network, recipe.preprocess.prepare(photos[0]), 0, 0)
    objective = segmentation(network, recipe.preprocess, photos, masks, team)
    return found | _step("masks", network, objective, team)


def interrupt(title, done, total, note):
    if (title, done) == ("Final model", total):
        raise KeyboardInterrupt


if __name__ == "__main__":
    table, out, team = Path(sys.argv[1]), Path(sys.argv[2]), join()
    tensors = {name: tensor.contiguous() for name, tensor in gradients(team).items()}
    safetensors.torch.save_file(tensors, out / f"gradients{team.rank}.safetensors")

    # Each process is given its own folder, as machines that share no disk would have.
    request = Request(table, ["agb"], ["g/m2"], "bmp-net", TINY)
    train(request, out / f"whole{team.rank}")
    try:
        train(request, out / f"broken{team.rank}", interrupt)
    except KeyboardInterrupt:
        steps = []
        train(request, out / f"broken{team.rank}", lambda *step: steps.append(step[:2]))
        assert ("Final model", 1) not in steps
    else:
        sys.exit("The training was not interrupted.")
