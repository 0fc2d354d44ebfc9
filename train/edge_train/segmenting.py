"""Training a network on class masks, and scoring it on those held out."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_runtime.arrays import Array
from edge_runtime.backends.runner import run_stages
from edge_runtime.errors import InputError
from edge_runtime.maps import class_mask
from edge_runtime.preprocess.base import Preprocess
from edge_runtime.progress import Progress
from edge_train.data.masks import IGNORED, aligned, classes_in, numbered, read_mask
from edge_train.data.samples import read_samples
from edge_train.loop import Curve, fit_network, new_network
from edge_train.nets.network import Network, TorchRunner
from edge_train.objectives import segmentation
from edge_train.run import Plan
from edge_train.scores import MaskScore
from edge_train.team import Team


def fit_segmenter(
    plan: Plan,
    preprocess: Preprocess,
    data: Path,
    checkpoint: Path | None,
    progress: Progress,
    team: Team,
) -> tuple[Network, Curve, MaskScore]:
    recipe = plan.recipe.network
    assert recipe
    training = [row for row in plan.masks if row.photo.fold == "train"]
    validation = [row for row in plan.masks if row.photo.fold == "validation"]
    if len(training) < 2 or not validation:
        raise InputError("At least two masks are needed for training, and one for validation.")
    photos = read_samples(data, [row.photo for row in training], preprocess, plan.options, progress)
    masks = [
        aligned(data / row.mask, x, recipe.classes) for row, x in zip(training, photos, strict=True)
    ]
    if len({int(value) for mask in masks for value in np.unique(mask)} - {IGNORED}) < 2:
        held = ", ".join(classes_in([data / row.mask for row in training]))
        raise InputError(
            f"Under two of the classes are in the masks, which hold {held}. Correct `classes`."
        )
    inputs = [preprocess.prepare(photo) for photo in photos]
    network = new_network(recipe, inputs[0], 0, plan.seed, plan.start)
    objective = segmentation(network, preprocess, photos, masks, team)
    curve = fit_network(
        network, objective, recipe, inputs, plan.seed, checkpoint, progress, "Masks", team
    )

    count = len(recipe.classes)
    confusion = np.zeros((count, count), np.int64)
    photos = read_samples(
        data, [row.photo for row in validation], preprocess, plan.options, progress
    )
    for row, photo in zip(validation, photos, strict=True):
        wanted = numbered(read_mask(data / row.mask), recipe.classes)
        scores = run_stages([TorchRunner(network)], preprocess.prepare(photo))["class_scores"]
        found = class_mask(scores, (wanted.shape[1], wanted.shape[0]))
        pairs = (wanted.astype(int) * count + found)[wanted != IGNORED]
        confusion += np.bincount(pairs, minlength=count**2).reshape(count, count)
    return network, curve, mask_score(confusion, list(recipe.classes), len(validation))


def mask_score(confusion: Array, names: Sequence[str], masks: int) -> MaskScore:
    """Rows of `confusion` are the true classes. A class with no pixels has no score."""
    hits, found = confusion.diagonal(), confusion.sum(axis=0)
    unions = found + confusion.sum(axis=1) - hits

    def by_class(totals: Array) -> dict[str, float | None]:
        return {n: h / t if t else None for n, h, t in zip(names, hits, totals, strict=True)}

    return MaskScore(
        masks=masks,
        mean_iou=float(np.mean(hits[unions > 0] / unions[unions > 0])),
        pixel_accuracy=hits.sum() / confusion.sum(),
        iou=by_class(unions),
        precision=by_class(found),
    )
