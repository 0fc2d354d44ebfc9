"""From a recipe to a network. Each encoder's module is imported only if it is used."""

from typing import Any

import torch
from pydantic import ValidationError
from torch import nn

from edge_runtime.arrays import Named
from edge_runtime.errors import InputError
from edge_runtime.schema import first_problem
from edge_train.nets.network import Network, Segmenter, collate
from edge_train.nets.regressor import Regressor
from edge_train.recipe import NetworkRecipe


def _encoder(name: str, options: dict[str, Any], example: Named) -> nn.Module:
    if name == "bmp-net":
        from edge_train.nets import bmp_net

        return bmp_net.BmpNet(bmp_net.Options(**options))
    if name == "bioumixer":
        from edge_train.nets import bioumixer

        return bioumixer.BioUMixer(bioumixer.Options(**options))
    if name == "deeplab":
        from edge_train.nets import deeplab

        return deeplab.DeepLab(deeplab.Options(**options))
    if name == "spectral-cnn":
        from edge_train.nets import spectral

        return spectral.SpectralCnn(spectral.Options(**options), *example["bands"].shape[:2])
    if name == "timm":
        from edge_train.nets import backbones

        return backbones.Backbone(backbones.Options(**options), example["image"].shape[1:])
    from edge_train.nets import point_nets

    if name in point_nets.ENCODERS:
        return point_nets.ENCODERS[name](**options)
    raise InputError(f"There is no network '{name}'.")


def build_network(
    recipe: NetworkRecipe, example: Named, labels: int, download: bool = True
) -> Network:
    """Without `download`, pretrained weights are not fetched: the caller has the weights."""
    options = recipe.options
    if "pretrained" in options and not download:
        options = options | {"pretrained": False}
    try:
        encoder = _encoder(recipe.name, options, example)
        with torch.no_grad():
            width = encoder.eval()(collate([example])).shape[1]
        features = len(example["features"]) if recipe.statistics else 0
    except (ValueError, KeyError, RuntimeError, AssertionError, TypeError) as error:
        problem = first_problem(error)[1] if isinstance(error, ValidationError) else repr(error)
        raise InputError(f"{recipe.name} does not work with these settings: {problem}") from error
    if recipe.task == "features":
        return Network(encoder).eval()
    if recipe.task == "masks":
        return Segmenter(encoder, width, len(recipe.classes)).eval()
    return Regressor(encoder, width, features, labels, recipe).eval()
