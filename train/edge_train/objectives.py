"""What a network is trained to do: a batch of rows in, a loss out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edge_runtime.arrays import F64, Array
from edge_runtime.preprocess.base import Preprocess
from edge_runtime.preprocess.photo import Photo
from edge_train.data.masks import IGNORED
from edge_train.data.views import masked_view, view
from edge_train.losses import contrastive
from edge_train.losses.focal import focal_l1
from edge_train.losses.rank import rank_n_contrast
from edge_train.nets.network import Network, collate
from edge_train.nets.regressor import Regressor
from edge_train.recipe import Contrast, NetworkRecipe
from edge_train.sharing import whole_batch
from edge_train.team import ALONE, Team

# The loss, and other numbers to log beside it.
Objective = Callable[[list[int], np.random.Generator], tuple[Tensor, dict[str, float]]]


def _contrast(
    outputs: dict[str, Tensor], labels: Tensor, settings: Contrast
) -> tuple[Tensor, dict[str, float]]:
    if settings.name == "rnc":
        return rank_n_contrast(outputs["encoded"], labels), {}
    if settings.name == "pscdr":
        repulsion = contrastive.pscdr_repulsion(outputs["points"], settings)
    else:
        repulsion = contrastive.REPULSIONS[settings.name](settings)
    loss, anchors = contrastive.contrastive_loss(
        outputs["encoded"], outputs["standard"], labels, repulsion, settings
    )
    return loss, {"anchors": anchors}


def regression(
    network: Regressor,
    recipe: NetworkRecipe,
    preprocess: Preprocess,
    samples: Sequence[Any],
    labels: F64,
    team: Team = ALONE,
) -> Objective:
    contrast = recipe.contrast

    def objective(rows: list[int], rng: np.random.Generator) -> tuple[Tensor, dict[str, float]]:
        rows = np.repeat(rows, 2 if recipe.two_views or contrast.name != "none" else 1).tolist()
        # Every process draws every view, which is cheap, so a team sees what one process would.
        views = [view(samples[row], preprocess, rng) for row in rows][team.share(len(rows))]
        inputs = collate([preprocess.prepare(sample) for sample in views], network.device)
        own = inputs | network(inputs)
        needed = {"none": [], "pscdr": ["encoded", "points"]}.get(contrast.name, ["encoded"])
        outputs = {name: whole_batch(team, own[name], len(rows)) for name in ["standard", *needed]}
        targets = torch.tensor(labels[rows], dtype=torch.float32, device=network.device)
        targets = (targets - network.label_mean) / network.label_scale
        if recipe.loss == "mse":
            loss = (outputs["standard"] - targets)[~targets.isnan()].square().mean()
        else:
            loss = focal_l1(outputs["standard"], targets)
        if contrast.name == "none":
            return loss, {}
        extra, logged = _contrast(outputs, targets, contrast)
        return loss + contrast.weight * extra, logged

    return objective


def segmentation(
    network: Network,
    preprocess: Preprocess,
    photos: Sequence[Photo],
    masks: Sequence[Array],
    team: Team = ALONE,
) -> Objective:
    def objective(rows: list[int], rng: np.random.Generator) -> tuple[Tensor, dict[str, float]]:
        views = [masked_view(photos[row], masks[row], rng) for row in rows]
        known = sum(np.count_nonzero(mask != IGNORED) for _, mask in views)
        batch = collate(
            [
                preprocess.prepare(photo) | {"mask": mask}
                for photo, mask in views[team.share(len(rows))]
            ],
            network.device,
        )
        wanted = batch.pop("mask").long()
        scores = functional.interpolate(
            network(batch)["class_scores"], wanted.shape[1:], mode="bilinear"
        )
        loss = functional.cross_entropy(scores, wanted, ignore_index=IGNORED, reduction="sum")
        return whole_batch(team, loss[None], team.size).sum() / max(int(known), 1), {}

    return objective
