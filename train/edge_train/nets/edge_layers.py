"""Layers of the comparison networks that work on the edges from a point to its neighbours.

As in `point_layers`, the first linear layer on an edge is applied to the points, then gathered.
Edge tensors have the neighbour axis first, so that reductions run over contiguous stretches.
"""

import torch
from torch import Tensor, nn

from edge_train.nets.gathering import best_columns, gather, maximum
from edge_train.nets.levels import Level, flat_rows
from edge_train.nets.point_layers import dense


def on_edges(layers: nn.Module, edges: Tensor) -> Tensor:
    rows: Tensor = layers(edges.flatten(0, 1))
    return rows.view(len(edges), -1, rows.shape[1])


class ChannelMlp(nn.Sequential):
    """An inverted bottleneck, for the inside of a shortcut."""

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__(*dense(width, width * expansion), *dense(width * expansion, width)[:2])


class SetAbstraction(nn.Module):
    """max_j MLP(x_j, (p_j - p_i) / radius), the local step of PointNet++ and PointNeXt.

    With one layer, the maximum comes before the norm, and no tensor of edges is made.
    """

    def __init__(self, inputs: int, widths: list[int], radius: float = 1) -> None:
        super().__init__()
        self.feature = nn.Linear(inputs, widths[0], bias=False)
        self.position = nn.Linear(3, widths[0], bias=False)
        self.mlp = nn.Sequential(nn.BatchNorm1d(widths[0]), nn.ReLU())
        for n in range(1, len(widths)):
            self.mlp.extend(dense(widths[n - 1], widths[n]))
        self.radius, self.is_deep = radius, len(widths) > 1

    def forward(self, x: Tensor, fine: Level, coarse: Level) -> Tensor:
        origins = self.position(fine.points / self.radius)
        x, sets = self.feature(x) + origins, fine.near
        if coarse is not fine:
            origins, sets = coarse.kept(origins), coarse.kept(sets)
        if self.is_deep:
            return on_edges(self.mlp, gather(x, sets.T) - origins).amax(0)
        pooled: Tensor = self.mlp(maximum(x, sets) - origins)
        return pooled


class EdgeConv(nn.Module):
    """max_j θ(x_j - x_i) + φ(x_i), where `own` stands for φ - θ."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.neighbour = nn.Linear(inputs, outputs, bias=False)
        self.own = nn.Linear(inputs, outputs, bias=False)
        self.out = nn.Sequential(nn.BatchNorm1d(outputs), nn.LeakyReLU(0.2))

    def forward(self, x: Tensor, sets: Tensor) -> Tensor:
        out: Tensor = self.out(maximum(self.neighbour(x), sets) + self.own(x))
        return out


def feature_neighbours(x: Tensor, level: Level) -> Tensor:
    """Each row's nearest rows of its own cloud by features, as many as the level has by place."""
    clouds = x.detach().view(level.batch, -1, x.shape[1])
    count = min(level.near.shape[1], clouds.shape[1])
    # One cloud's distances at a time stay in the cache.
    nearest = [best_columns(torch.addmm(x.square().sum(1) / -2, x, x.T), count) for x in clouds]
    return flat_rows(torch.stack(nearest))


class VectorAttention(nn.Module):
    """Σ_j softmax_j(mlp(q_i - k_j + δ)) ⊙ (v_j + δ), where δ encodes p_i - p_j."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(width // 8, 8)
        self.query = nn.Linear(width, hidden, bias=False)
        self.key = nn.Linear(width, hidden, bias=False)
        self.value = nn.Linear(width, width)
        self.offset = dense(3, 8)
        self.key_position = nn.Linear(8, hidden, bias=False)
        self.value_position = nn.Linear(8, width, bias=False)
        self.weight = nn.Sequential(nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, width))

    def forward(self, x: Tensor, level: Level) -> Tensor:
        sets = level.near.T
        offsets = on_edges(self.offset, level.points - gather(level.points, sets))
        relations = self.query(x) - gather(self.key(x), sets) + self.key_position(offsets)
        # The softmax is written out, as onnxruntime's is ten times slower along a first axis.
        scores = on_edges(self.weight, relations)
        weights = (scores - scores.detach().amax(0)).exp()
        values: Tensor = gather(self.value(x), sets) + self.value_position(offsets)
        return (weights * values).sum(0) / weights.sum(0)
