"""Structured pruning: whole channels go, so the network is really smaller."""

import copy
from typing import Any

import torch
import torch_pruning
from torch import Tensor, nn

from edge_runtime.arrays import Named
from edge_runtime.errors import InputError
from edge_train.nets.image_layers import ChannelFree
from edge_train.nets.network import FixedLinear, Network, collate


def _traced_outputs(network: Network, inputs: dict[str, Tensor]) -> list[Tensor]:
    """Run for tracing, with the graph cut at each softmax.

    Attention weights have no channel axis. Uncut, the tracer would tie the channels that score
    a set to the channels that are summed over it.
    """
    scores: list[Tensor] = []

    def cut(_: nn.Module, given: tuple[Tensor], weights: Tensor) -> Tensor:
        scores.append(given[0])
        return weights.detach()

    hooks = [
        m.register_forward_hook(cut)
        for m in network.modules()
        if isinstance(m, nn.Softmax | ChannelFree)
    ]
    try:
        return [network(inputs)[network.imitated[0]], *scores]
    finally:
        for hook in hooks:
            hook.remove()


def _roots(network: Network) -> tuple[list[nn.Module], set[nn.Module]]:
    """The layers whose output channels may go, and those whose outputs must keep their width."""
    kinds = nn.Linear | nn.Conv2d
    inner = {name: m for name, m in network.encoder.named_modules() if isinstance(m, kinds)}
    fixed: set[nn.Module] = {m for m in network.modules() if isinstance(m, kinds)}
    if not (fixed := fixed - set(inner.values())):  # The encoder's output is the embedding.
        fixed = {list(inner.values())[-1]}
    fixed |= {m for m in inner.values() if isinstance(m, FixedLinear)}
    # A transformer's other widths are tied to its head count and its position table.
    if any(isinstance(m, nn.LayerNorm) for m in network.encoder.modules()):
        return [
            m for name, m in inner.items() if name.endswith("fc1") and "token" not in name
        ], set()
    return [m for m in inner.values() if getattr(m, "groups", 1) == 1], fixed


def _prune(network: Network, inputs: dict[str, Tensor], ratio: float, multiple: int) -> None:
    with torch.enable_grad():
        graph = torch_pruning.DependencyGraph().build_dependency(
            network, inputs, forward_fn=_traced_outputs, verbose=False
        )
    importance: Any = torch_pruning.importance.GroupMagnitudeImportance(p=2)
    roots, fixed = _roots(network)
    widths = {layer: graph.get_out_channels(layer) for layer in roots if layer in graph.module2node}
    # Narrow layers go first, because a wide one can be a concatenation of them.
    for layer in sorted(widths, key=widths.__getitem__):
        width = graph.get_out_channels(layer)
        keep = max(round(widths[layer] * (1 - ratio) / multiple), 1) * multiple
        if keep >= width:
            continue
        remove = graph.get_pruner_of_module(layer).prune_out_channels
        group = graph.get_pruning_group(layer, remove, list(range(width)))
        if not any(
            link.target.module in fixed and graph.is_out_channel_pruning_fn(link.handler)
            for link, _ in group
        ):
            group.prune(importance(group).argsort()[: width - keep].tolist())


def prune(network: Network, example: Named, ratio: float, multiple: int) -> Network:
    """A copy without the weakest `ratio` of each encoder layer's channels.

    Widths are rounded to a `multiple` that the hardware runs well, and never go below it.
    """
    pruned, inputs = copy.deepcopy(network).eval(), collate([example])
    try:
        _prune(pruned, inputs, ratio, multiple)
        with torch.no_grad():
            before, after = network.eval()(inputs), pruned(inputs)
        if any(before[name].shape != after[name].shape for name in network.imitated):
            raise ValueError("its outputs would change shape")
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"This network cannot be pruned ({error}). Leave out --prune.") from error
    return pruned


def weights(network: Network) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
