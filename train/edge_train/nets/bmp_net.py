"""BMP_Net's encoder."""

from itertools import pairwise

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from edge_runtime.schema import Strict
from edge_train.nets.levels import Level, levels
from edge_train.nets.point_layers import MaxDown, N2PAttention, PFMixer, TransitionDown, dense


class Options(Strict):
    """The three switches are the paper's ablations."""

    widths: tuple[PositiveInt, ...] = Field(min_length=2)  # the embedding, then each stage
    pfmixer: bool
    transition: bool
    attention: bool


class Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int, options: Options) -> None:
        super().__init__()
        self.mixer = PFMixer(inputs, pooling=options.pfmixer)
        self.down = (TransitionDown if options.transition else MaxDown)(inputs, outputs)
        self.attention = N2PAttention(outputs) if options.attention else None
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor, fine: Level, coarse: Level) -> Tensor:
        x = self.down(self.mixer(x, fine), fine, coarse)
        normed: Tensor = self.norm(self.attention(x, coarse) if self.attention else x)
        return normed


class BmpNet(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.embedding = dense(3, options.widths[0])
        self.attention = N2PAttention(options.widths[0]) if options.attention else None
        self.stages = nn.ModuleList(Stage(a, b, options) for a, b in pairwise(options.widths))

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        hierarchy = levels(inputs, len(self.stages) + 1)
        x = self.embedding(hierarchy[0].points)
        if self.attention:
            x = self.attention(x, hierarchy[0])
        for stage, (fine, coarse) in zip(self.stages, pairwise(hierarchy), strict=True):
            x = stage(x, fine, coarse)
        return hierarchy[-1].pooled(x)
