"""A batch of sampled clouds as flat rows, with the neighbours that preprocessing found."""

from dataclasses import dataclass

import torch
from torch import Tensor


def flat_rows(neighbours: Tensor) -> Tensor:
    """From rows within each cloud to rows of the batch."""
    batch, count, _ = neighbours.shape
    if batch > 1:
        neighbours = (
            neighbours + torch.arange(batch, device=neighbours.device).view(-1, 1, 1) * count
        )
    return neighbours.flatten(0, 1)


@dataclass(frozen=True)
class Level:
    batch: int
    points: Tensor  # (rows, 3)
    near: Tensor  # (rows, k)
    inverse: Tensor | None  # (rows, k): the rows that have each row as a neighbour

    def kept(self, finer: Tensor) -> Tensor:
        """This level's rows of a tensor from a finer level: a prefix of each cloud."""
        # torch-pruning would take a slice of the rows for a slice of the channels.
        rows = torch.arange(len(self.points) // self.batch, device=finer.device)
        firsts = torch.arange(0, len(finer), len(finer) // self.batch, device=finer.device)
        return finer.index_select(0, (firsts[:, None] + rows).flatten())

    def pooled(self, x: Tensor) -> Tensor:
        """The mean and the maximum over each cloud."""
        x = x.view(self.batch, -1, x.shape[1])
        return torch.cat([x.mean(1), x.amax(1)], 1)


def levels(inputs: dict[str, Tensor], count: int) -> list[Level]:
    found: list[Level] = []
    while (near := inputs.get(f"near{len(found)}")) is not None:
        inverse = inputs.get(f"inverse{len(found)}")
        points = inputs["points"][:, : near.shape[1]].flatten(0, 1)
        found.append(
            Level(
                len(near), points, flat_rows(near), None if inverse is None else flat_rows(inverse)
            )
        )
    if len(found) != count:
        raise ValueError("widths and sampling.neighbours must be equally long")
    return found
