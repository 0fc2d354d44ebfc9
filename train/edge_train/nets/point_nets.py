"""The networks that BMP_Net is compared with. docs/papers.md says how each departs from its own."""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from edge_train.nets.edge_layers import (
    ChannelMlp,
    EdgeConv,
    SetAbstraction,
    VectorAttention,
    feature_neighbours,
)
from edge_train.nets.levels import Level, levels
from edge_train.nets.network import FixedLinear
from edge_train.nets.point_layers import MaxDown, PFMixer, SetMixing, dense

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=2)]
_MOST_DYNAMIC_POINTS = 4096  # The search is quadratic in time and memory.


class PointNet(nn.Module):
    """A learned 3 x 3 alignment, a shared MLP, and the maximum."""

    @validate_call
    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.pose = nn.Sequential(dense(3, widths[0]), dense(widths[0], widths[-2]))
        self.turn = FixedLinear(widths[-2], 9)
        self.mlp = nn.Sequential(*(dense(a, b) for a, b in pairwise((3, *widths))))
        for parameter in self.turn.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        points = inputs["points"]

        def pooled(layers: nn.Module, clouds: Tensor) -> Tensor:
            rows: Tensor = layers(clouds.flatten(0, 1))
            return rows.view(len(clouds), -1, rows.shape[1]).amax(1)

        turn = self.turn(pooled(self.pose, points)).view(-1, 3, 3)
        return pooled(self.mlp, points + points @ turn)


class Dgcnn(nn.Module):
    """EdgeConv layers at full resolution. If `dynamic`, neighbours follow the features."""

    @validate_call
    def __init__(self, widths: Widths, dynamic: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EdgeConv(a, b) for a, b in pairwise((3, *widths)))
        # One linear layer over all the layers' outputs, as a sum, so each prunes by itself.
        self.joins = nn.ModuleList(nn.Linear(width, widths[-1], bias=False) for width in widths)
        self.out = nn.Sequential(nn.BatchNorm1d(widths[-1]), nn.LeakyReLU(0.2))
        self.dynamic = dynamic

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        (level,) = levels(inputs, 1)
        if self.dynamic and inputs["points"].shape[1] > _MOST_DYNAMIC_POINTS:
            raise ValueError(f"above {_MOST_DYNAMIC_POINTS} points, set dynamic=false")
        x, parts = level.points, list[Tensor]()
        for layer, join in zip(self.layers, self.joins, strict=True):
            x = layer(x, feature_neighbours(x, level) if parts and self.dynamic else level.near)
            parts.append(join(x))
        return level.pooled(self.out(sum(parts[1:], parts[0])))


class Pyramid(nn.Module):
    """A stem; at each level a block, if there is one; and a way down between the levels."""

    def __init__(self, width: int, downs: list[nn.Module], blocks: dict[int, nn.Module]) -> None:
        super().__init__()
        self.stem = dense(3, width)
        self.downs = nn.ModuleList(downs)
        self.blocks = nn.ModuleDict({str(level): block for level, block in blocks.items()})

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        hierarchy = levels(inputs, len(self.downs) + 1)
        x = self.stem(hierarchy[0].points)
        for n, level in enumerate(hierarchy):
            if n:
                x = self.downs[n - 1](x, hierarchy[n - 1], level)
            if str(n) in self.blocks:
                x = self.blocks[str(n)](x, level)
        return hierarchy[-1].pooled(x)


class InvResMlp(nn.Module):
    def __init__(self, width: int, radius: float) -> None:
        super().__init__()
        self.local = SetAbstraction(width, [width], radius)
        self.mlp = ChannelMlp(width, 4)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        return torch.relu(x + self.mlp(self.local(x, level, level)))


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before = dense(width, width)
        self.attention = VectorAttention(width)
        self.after = nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(), *dense(width, width)[:2])

    def forward(self, x: Tensor, level: Level) -> Tensor:
        return torch.relu(x + self.after(self.attention(self.before(x), level)))


class MixerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.sets = PFMixer(width, pooling=False)
        self.channels = ChannelMlp(width, 2)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        x = self.sets(x, level)
        return torch.relu(x + self.channels(x))


class MixingDown(SetMixing):
    def forward(self, x: Tensor, fine: Level, coarse: Level) -> Tensor:  # type: ignore[override]
        return super().forward(x, fine.points, coarse.points, coarse.kept(fine.near))


@validate_call
def pointnet2(widths: Widths) -> nn.Module:
    downs = [SetAbstraction(a, [a, a, b]) for a, b in pairwise(widths)]
    return Pyramid(widths[0], [*downs], {})


@validate_call
def pointnext(widths: Widths, radius: PositiveFloat) -> nn.Module:
    """Each level has a quarter of the points of the one before, and so twice the radius."""
    downs = [SetAbstraction(a, [b], radius * 2**n) for n, (a, b) in enumerate(pairwise(widths))]
    blocks = {n: InvResMlp(width, radius * 2**n) for n, width in enumerate(widths) if n}
    return Pyramid(widths[0], [*downs], {**blocks})


@validate_call
def point_transformer(widths: Widths) -> nn.Module:
    blocks = {n: TransformerBlock(width) for n, width in enumerate(widths)}
    return Pyramid(widths[0], [MaxDown(a, b) for a, b in pairwise(widths)], {**blocks})


@validate_call
def pointmixer(widths: Widths) -> nn.Module:
    blocks = {n: MixerBlock(width) for n, width in enumerate(widths[:-1])}
    return Pyramid(widths[0], [MixingDown(a, b) for a, b in pairwise(widths)], {**blocks})


ENCODERS: dict[str, Callable[..., nn.Module]] = {
    "pointnet": PointNet,
    "pointnet2": pointnet2,
    "dgcnn": Dgcnn,
    "pointmixer": pointmixer,
    "point-transformer": point_transformer,
    "pointnext": pointnext,
}
