"""Exact nearest neighbours within a cloud."""

from typing import Any

import numpy as np

from edge_runtime.arrays import F32, I32, Array
from edge_runtime.preprocess.buckets import Buckets, box_distance2, build
from edge_runtime.preprocess.simd import (
    LANES,
    aligned,
    at_most,
    first_lane,
    inlined,
    kernel,
    largest,
    less,
    load,
    maximum,
    minimum,
    pack,
    splat,
    store,
    unpack,
)

_NO_NEIGHBOUR = 0x7F800000 << 32  # an infinite distance, packed


def nearest_neighbours(points: F32, k: int) -> I32:
    """Each point's `k` nearest, itself included: nearest first, and the lower row in a tie.

    With fewer than `k` points, a point's own row fills the rest.
    """
    return _search(build(points, LANES), len(points), k)


@kernel
def inverse_neighbours(near: I32) -> I32:
    """For each point, the points that have it as a neighbour.

    A row is as wide as in `near`. It keeps those that rank the point highest, and the point's
    own row fills the rest.
    """
    count, k = near.shape
    inverse = np.empty_like(near)
    for i in range(count):
        inverse[i] = i
    found = np.zeros(count, np.int32)
    for rank in range(k):
        for i in range(count):
            j = near[i, rank]
            if found[j] < k:
                inverse[j, found[j]] = i
                found[j] += 1
    return inverse


@inlined
def _offer(best: Array, slots: F32, source: I32, first: int, last: int, at: Any) -> None:
    """Insert some vectors' points into the sorted lists of 16 queries at once."""
    worst = (len(best) - 1) * LANES
    for slot in range(first * LANES, last * LANES):
        if source[slot] < 0:
            break
        vector, lane = slot >> 4, slot & 15
        dx = at[0] - splat(slots[vector, 0, lane])
        dy = at[1] - splat(slots[vector, 1, lane])
        dz = at[2] - splat(slots[vector, 2, lane])
        key = pack(dx * dx + dy * dy + dz * dz, splat(source[slot]))
        above = load(best, worst)
        if less(key, above):
            for offset in range(worst, 0, -LANES):
                below = load(best, offset - LANES)
                store(best, offset, minimum(maximum(below, key), above))
                above = below
            store(best, 0, minimum(key, above))


@inlined
def _corner(boxes: F32, bucket: int, side: int) -> Any:
    row, lane = bucket >> 4, bucket & 15
    return (
        splat(boxes[row, side, lane]),
        splat(boxes[row, side + 1, lane]),
        splat(boxes[row, side + 2, lane]),
    )


@inlined
def _reaches(at: Any, radius: Any, boxes: F32, bucket: int) -> Any:
    """Whether any of 16 queries has a bucket's box within its radius."""
    low, high = _corner(boxes, bucket, 0), _corner(boxes, bucket, 3)
    dx = at[0] - minimum(maximum(at[0], low[0]), high[0])
    dy = at[1] - minimum(maximum(at[1], low[1]), high[1])
    dz = at[2] - minimum(maximum(at[2], low[2]), high[2])
    return at_most(dx * dx + dy * dy + dz * dz, radius)


@kernel
def _search(index: Buckets, count: int, k: int) -> I32:
    slots, source, starts, boxes, group_boxes = index
    bucket_count, worst = len(starts) - 1, (k - 1) * LANES
    near = np.empty((count, k), np.int32)
    best = aligned(k * LANES, np.int64).reshape(k, LANES)
    for home in range(bucket_count):
        low, high = _corner(boxes, home, 0), _corner(boxes, home, 3)
        for vector in range(starts[home], starts[home + 1]):
            base = vector * 3 * LANES
            at = load(slots, base), load(slots, base + LANES), load(slots, base + 2 * LANES)
            for lane in range(LANES):
                best[:, lane] = _NO_NEIGHBOUR if source[vector * LANES + lane] >= 0 else 0

            # Buckets beside this one on the curve shrink the radius before the wider search.
            first, last = max(home - 1, 0), min(home + 1, bucket_count - 1)
            for bucket in (home, first, last):
                if bucket != home or best[0, 0] == _NO_NEIGHBOUR:
                    _offer(best, slots, source, starts[bucket], starts[bucket + 1], at)
            reach = splat(largest(unpack(load(best, worst))))
            for row in range(len(group_boxes)):
                groups = at_most(box_distance2(group_boxes, row, low, high), reach)
                while groups:
                    group = row * LANES + first_lane(groups)
                    groups &= groups - 1
                    if group >= len(boxes):
                        break
                    buckets = at_most(box_distance2(boxes, group, low, high), reach)
                    while buckets:
                        bucket = group * LANES + first_lane(buckets)
                        buckets &= buckets - 1
                        if first <= bucket <= last or bucket >= bucket_count:
                            continue
                        if _reaches(at, unpack(load(best, worst)), boxes, bucket):
                            _offer(best, slots, source, starts[bucket], starts[bucket + 1], at)
                    reach = splat(largest(unpack(load(best, worst))))

            for lane in range(LANES):
                row = source[vector * LANES + lane]
                for rank in range(k if row >= 0 else 0):
                    key = best[rank, lane]
                    near[row, rank] = row if key == _NO_NEIGHBOUR else key & 0xFFFFFFFF
    return near
