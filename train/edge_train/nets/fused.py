"""CPU kernels, with gradients, for the operations in `gathering`."""

from typing import Any, cast

import numba
import numpy as np
import torch
from torch import Tensor

from edge_runtime.arrays import Array
from edge_runtime.preprocess.simd import Function


def _kernel(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, fastmath={"reassoc", "contract"})(function))


@_kernel
def _sum(weights: Array, x: Array, sets: Array) -> Array:
    out = np.zeros((len(sets), x.shape[1]), x.dtype)
    for i in range(len(sets)):
        for k in range(sets.shape[1]):
            j, weight = sets[i, k], weights[i, k]
            for c in range(x.shape[1]):
                out[i, c] += weight * x[j, c]
    return out


@_kernel
def _dot(queries: Array, x: Array, sets: Array) -> Array:
    out = np.empty(sets.shape, x.dtype)
    for i in range(len(sets)):
        for k in range(sets.shape[1]):
            j, total = sets[i, k], np.float32(0)
            for c in range(x.shape[1]):
                total += queries[i, c] * x[j, c]
            out[i, k] = total
    return out


@_kernel
def _spread(weights: Array, rows: Array, sets: Array, like: Array) -> Array:
    out = np.zeros_like(like)
    for i in range(len(sets)):
        for k in range(sets.shape[1]):
            j, weight = sets[i, k], weights[i, k]
            for c in range(like.shape[1]):
                out[j, c] += weight * rows[i, c]
    return out


@_kernel
def _winners(x: Array, sets: Array) -> Array:
    out = np.zeros((len(sets), x.shape[1]), np.int64)
    best = np.empty(x.shape[1], x.dtype)
    for i in range(len(sets)):
        best[:] = -np.inf
        for j in sets[i]:
            for c in range(x.shape[1]):
                better = x[j, c] > best[c]
                out[i, c] = j if better else out[i, c]
                best[c] = x[j, c] if better else best[c]
    return out


@_kernel
def _scores(weight: Array, x: Array, origins: Array, sets: Array) -> Array:
    out = np.empty(sets.shape, x.dtype)
    for i in range(len(sets)):
        for k in range(sets.shape[1]):
            j, total = sets[i, k], np.float32(0)
            for c in range(len(weight)):
                total += weight[c] * max(x[j, c] - origins[i, c], np.float32(0))
            out[i, k] = total
    return out


@_kernel
def _score_gradients(grad: Array, weight: Array, x: Array, origins: Array, sets: Array) -> Any:
    by_row, by_x, by_origin = np.zeros_like(origins), np.zeros_like(x), np.zeros_like(origins)
    for i in range(len(sets)):
        for k in range(sets.shape[1]):
            j, outer = sets[i, k], grad[i, k]
            for c in range(len(weight)):
                gap = x[j, c] - origins[i, c]
                passed = outer * np.float32(gap > 0)
                by_row[i, c] += passed * gap
                by_x[j, c] += passed * weight[c]
                by_origin[i, c] -= passed * weight[c]
    return by_row, by_x, by_origin


@_kernel
def _largest(scores: Array, count: int) -> Array:
    out = np.zeros((len(scores), count), np.int64)
    best = np.empty(count, scores.dtype)
    for i in range(len(scores)):
        best[:] = -np.inf
        for j in range(scores.shape[1]):
            score, k = scores[i, j], count - 1
            if score > best[k]:
                while k and best[k - 1] < score:
                    best[k], out[i, k] = best[k - 1], out[i, k - 1]
                    k -= 1
                best[k], out[i, k] = score, j
    return out


def _arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _run(kernel: Any, *tensors: Tensor) -> Tensor:
    return torch.from_numpy(kernel(*_arrays(*tensors)))


def winners(x: Tensor, sets: Tensor) -> Tensor:
    """For each set and channel, the row that holds the maximum."""
    return _run(_winners, x, sets)


def largest(scores: Tensor, count: int) -> Tensor:
    return torch.from_numpy(_largest(_arrays(scores)[0], count))


def apply(function: Any, *tensors: Tensor) -> Tensor:
    result: Tensor = function.apply(*tensors)
    return result


class WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        return _run(_sum, *tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        weights, x, sets = ctx.saved_tensors
        return _run(_dot, grads[0], x, sets), _run(_spread, weights, grads[0], sets, x), None


class DotProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        return _run(_dot, *tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, x, sets = ctx.saved_tensors
        return _run(_sum, grads[0], x, sets), _run(_spread, grads[0], queries, sets, x), None


class PairScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        return _run(_scores, *tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        gradients = _score_gradients(*_arrays(grads[0], *ctx.saved_tensors))
        by_row, by_x, by_origin = map(torch.from_numpy, gradients)
        return by_row.sum(0), by_x, by_origin, None
