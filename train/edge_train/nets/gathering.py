"""Operations over each row's set of other rows.

Each is a gather and a reduction in plain torch, which is what is exported and what runs on CUDA.
On a CPU, fused kernels give the same results without the gathered tensor.
"""

import torch
from torch import Tensor, nn

from edge_train.nets import fused

# With no more values than this in a set, onnxruntime takes longer to start each of a batch of
# matrix products than to do it.
_FEW_VALUES = 128


def gather(x: Tensor, sets: Tensor) -> Tensor:
    """`x[sets]`. Plain indexing with int32 exports invalid ONNX."""
    return x.index_select(0, sets.flatten()).view(*sets.shape, -1)


def _can_fuse(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def weighted_sum(weights: Tensor, x: Tensor, sets: Tensor) -> Tensor:
    """Σ_k weights[i, k] · x[sets[i, k]]"""
    if _can_fuse(x):
        return fused.apply(fused.WeightedSum, weights, x, sets)
    if sets.shape[1] * x.shape[1] <= _FEW_VALUES:
        channels = x.index_select(0, sets.T.flatten()).T.reshape(x.shape[1], sets.shape[1], -1)
        return (channels * weights.T).sum(1).T
    return (weights.unsqueeze(1) @ gather(x, sets)).squeeze(1)


def dot_products(queries: Tensor, x: Tensor, sets: Tensor) -> Tensor:
    """queries[i] · x[sets[i, k]]"""
    if _can_fuse(x):
        return fused.apply(fused.DotProducts, queries, x, sets)
    if sets.shape[1] * x.shape[1] <= _FEW_VALUES:
        return (gather(x, sets.T) * queries).sum(2).T
    return (gather(x, sets) @ queries.unsqueeze(2)).squeeze(2)


def maximum(x: Tensor, sets: Tensor) -> Tensor:
    """max_k x[sets[i, k]]"""
    if _can_fuse(x):
        return x.gather(0, fused.winners(x, sets))
    return gather(x, sets).amax(1)


def best_columns(scores: Tensor, count: int) -> Tensor:
    """For each row, the columns of its `count` highest scores."""
    return fused.largest(scores, count) if _can_fuse(scores) else scores.topk(count).indices


def pair_scores(score: nn.Linear, x: Tensor, origins: Tensor, sets: Tensor) -> Tensor:
    """score(relu(x[sets[i, k]] - origins[i])) at [k, i], for a `score` with no bias."""
    # Pruning traces gradients in eval mode, and must see `score` being called.
    if _can_fuse(x) and (score.training or not torch.is_grad_enabled()):
        return fused.apply(fused.PairScores, score.weight[0], x, origins, sets).T
    # With the neighbour axis first, the subtraction runs over long contiguous stretches.
    scores: Tensor = score(torch.relu(gather(x, sets.T) - origins))
    return scores.squeeze(2)
