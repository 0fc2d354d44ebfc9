"""The spatial index behind sampling and neighbour search.

Points are counting-sorted along a Morton curve and cut, at the curve's own splits, into
buckets. Every 16 buckets form a group, and buckets and groups have bounding boxes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from edge_runtime.arrays import F32, I32
from edge_runtime.preprocess.columns import columns
from edge_runtime.preprocess.simd import (
    BLOCK,
    LANES,
    aligned,
    inlined,
    kernel,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    splat,
)

FAR = np.float32(1e18)  # Bounds unused boxes. Its square is still finite.
_MAX_BITS = 18


class Buckets(NamedTuple):
    slots: F32  # (vectors, 3, 16): x, y and z of the sorted points; copies pad each bucket
    source: I32  # (vectors * 16,): each slot's row in the cloud, or -1
    starts: I32  # bucket b holds vectors starts[b] to starts[b + 1]
    boxes: F32  # (groups, 6, 16): the low and the high corner of each bucket
    group_boxes: F32  # the same for each group


@inlined
def distance2(slots: F32, vector: int, x: Any, y: Any, z: Any) -> Any:
    """Squared distances from one vector of slots."""
    at = vector * 3 * LANES
    dx, dy, dz = load(slots, at) - x, load(slots, at + LANES) - y, load(slots, at + 2 * LANES) - z
    return dx * dx + dy * dy + dz * dz


@inlined
def _gap(boxes: F32, at: int, low: Any, high: Any) -> Any:
    gap = maximum(load(boxes, at) - high, low - load(boxes, at + 3 * LANES))
    gap = maximum(gap, splat(np.float32(0)))
    return gap * gap


@inlined
def box_distance2(boxes: F32, row: int, low: Any, high: Any) -> Any:
    """Squared distances from 16 boxes to another. Even in rounding, none exceeds `distance2`."""
    at = row * 6 * LANES
    return (
        _gap(boxes, at, low[0], high[0])
        + _gap(boxes, at + LANES, low[1], high[1])
        + _gap(boxes, at + 2 * LANES, low[2], high[2])
    )


@kernel
def _morton_cells(xyz: F32, low: F32, high: F32, bits: int) -> I32:
    """Each point's cell. Each bit halves the longest side, so flat clouds waste none."""
    extent = (high - low).astype(np.float64) + 1e-30
    splits = np.zeros(3, np.int64)
    split_axis = np.empty(bits, np.int64)
    for bit in range(bits - 1, -1, -1):
        split_axis[bit] = np.argmax(extent / 2.0**splits)
        splits[split_axis[bit]] += 1
    codes = np.zeros((3, 1 << splits.max()), np.int32)
    filled = np.ones(3, np.int64)
    for bit in range(bits):
        axis = split_axis[bit]
        for step in range(filled[axis]):
            codes[axis, filled[axis] + step] = codes[axis, step] | (1 << bit)
        filled[axis] *= 2
    cells, steps = np.empty(xyz.shape[1], np.int32), np.empty((3, BLOCK), np.uint32)
    for start in range(0, len(cells), BLOCK):
        block = cells[start : start + BLOCK]
        for axis in range(3):
            values, origin = xyz[axis, start:], low[axis]
            scale = filled[axis] * 0.99999 / extent[axis]
            for n in range(len(block)):
                steps[axis, n] = np.int32((values[n] - origin) * scale)
        for n in range(len(block)):
            block[n] = codes[0, steps[0, n]] | codes[1, steps[1, n]] | codes[2, steps[2, n]]
    return cells


@kernel
def _cut(cells: I32, bits: int, capacity: int) -> tuple[I32, I32]:
    """The bucket of each cell, and the first vector of each bucket."""
    before = np.zeros((1 << bits) + 1, np.int32)
    for cell in cells:
        before[np.uint32(cell + 1)] += 1
    for cell in range(1 << bits):
        before[cell + 1] += before[cell]
    bucket_of = np.empty(1 << bits, np.int32)
    starts = np.zeros((1 << bits) + 1, np.int32)
    cell = buckets = 0
    while cell < 1 << bits:
        span = cell & -cell if cell else 1 << bits
        while span > 1 and before[cell + span] - before[cell] > capacity:
            span >>= 1
        count = before[cell + span] - before[cell]
        if count:
            bucket_of[cell : cell + span] = buckets
            starts[buckets + 1] = starts[buckets] + (count + LANES - 1) // LANES
            buckets += 1
        cell += span
    return bucket_of, starts[: buckets + 1]


@inlined
def _empty_boxes(count: int) -> F32:
    boxes: F32 = aligned((count + LANES - 1) // LANES * 6 * LANES, np.float32).reshape(-1, 6, LANES)
    boxes[:, :3], boxes[:, 3:] = FAR, -FAR
    return boxes


@kernel
def _bound(slots: F32, starts: I32) -> tuple[F32, F32]:
    boxes = _empty_boxes(len(starts) - 1)
    group_boxes = _empty_boxes(len(boxes))
    for bucket in range(len(starts) - 1):
        group = bucket >> 4
        for axis in range(3):
            low = high = load(slots, (starts[bucket] * 3 + axis) * LANES)
            for vector in range(starts[bucket] + 1, starts[bucket + 1]):
                values = load(slots, (vector * 3 + axis) * LANES)
                low, high = minimum(low, values), maximum(high, values)
            boxes[group, axis, bucket & 15] = smallest(low)
            boxes[group, axis + 3, bucket & 15] = largest(high)
    for group in range(len(boxes)):
        for axis in range(3):
            at = (group * 6 + axis) * LANES
            group_boxes[group >> 4, axis, group & 15] = smallest(load(boxes, at))
            group_boxes[group >> 4, axis + 3, group & 15] = largest(load(boxes, at + 3 * LANES))
    return boxes, group_boxes


@kernel
def _fill(xyz: F32, cells: I32, bucket_of: I32, starts: I32) -> tuple[F32, I32]:
    slots = aligned(starts[-1] * 3 * LANES, np.float32).reshape(-1, 3, LANES)
    source = np.empty(starts[-1] * LANES, np.int32)
    ends = (starts[:-1] * LANES).astype(np.uint32)
    for n in range(len(cells)):
        bucket = np.uint32(bucket_of[np.uint32(cells[n])])
        slot = ends[bucket]
        ends[bucket] = slot + 1
        source[slot] = n
        for axis in range(3):
            slots[np.uint32(slot >> 4), axis, np.uint32(slot & 15)] = xyz[axis, n]
    for end in ends:
        last = (end - 1) // LANES
        for lane in range(end - last * LANES, LANES):
            source[last * LANES + lane] = -1
            for axis in range(3):
                slots[last, axis, lane] = slots[last, axis, 0]
    return slots, source


def build(points: F32, capacity: int) -> Buckets:
    """Index finite points. A bucket holds at most `capacity`, unless they share one cell."""
    xyz = columns(points.astype(np.float32, copy=False))
    bits = min(_MAX_BITS, int(math.log2(len(points) / capacity + 1)) + 5)
    cells = _morton_cells(xyz, xyz.min(axis=1), xyz.max(axis=1), bits)
    bucket_of, starts = _cut(cells, bits, capacity)
    slots, source = _fill(xyz, cells, bucket_of, starts)
    return Buckets(slots, source, starts, *_bound(slots, starts))
