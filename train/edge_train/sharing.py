"""Tensors across a team.

Each process runs its share of a batch, and all compute the loss of the whole batch. A process's
backward pass reaches only its own rows, so the sum of the gradients is that of one process.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, distributed

from edge_train.team import Team


def whole_batch(team: Team, own: Tensor, count: int) -> Tensor:
    """All `count` rows, of which this process made `own`. Shares may differ in size."""
    if team.size == 1:
        return own
    share, rows = team.share(count), own.new_zeros((count, *own.shape[1:]))
    rows[share] = own.detach()
    distributed.all_reduce(rows)
    return torch.cat([rows[: share.start], own, rows[share.stop :]])


def add_gradients(team: Team, parameters: Iterable[Tensor]) -> None:
    if team.size == 1:
        return
    gradients = [p.grad for p in parameters if p.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    distributed.all_reduce(flat)
    for gradient, total in zip(
        gradients, torch.split(flat, [g.numel() for g in gradients]), strict=True
    ):
        gradient.copy_(total.view_as(gradient))


def copy_first(team: Team, tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if team.size > 1 else ():
        distributed.broadcast(tensor, 0)
