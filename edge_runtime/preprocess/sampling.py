"""Exact farthest point sampling."""

import numpy as np

from edge_runtime.arrays import F32, I32
from edge_runtime.preprocess.buckets import Buckets, box_distance2, build, distance2
from edge_runtime.preprocess.simd import (
    LANES,
    aligned,
    equal,
    first_lane,
    inlined,
    kernel,
    largest,
    less,
    load,
    maximum,
    minimum,
    splat,
    store,
)


def farthest_points(points: F32, count: int) -> I32:
    """Rows of the first `count` farthest points, or of all distinct points if there are fewer.

    The first pick, and the winner of each tie, is the least point by (x, y, z). The points
    picked therefore do not depend on their order, and a shorter sample is a prefix of a longer.
    """
    if len(points) == 0:
        return np.empty(0, np.int32)
    capacity = int(np.clip(np.sqrt(len(points)) / 2, 64, 1024))
    return _sample(build(points, capacity), count)


@inlined
def _point(slots: F32, slot: int) -> tuple[float, float, float]:
    vector, lane = np.uint32(slot >> 4), slot & 15
    return slots[vector, 0, lane], slots[vector, 1, lane], slots[vector, 2, lane]


@kernel
def _sample(index: Buckets, count: int) -> I32:
    slots, source, starts, boxes, group_boxes = index
    # Squared distance to the nearest pick: of each slot, and the most in each bucket and group.
    gap = aligned(len(source), np.float32)
    for slot in range(len(source)):
        gap[slot] = np.inf if source[slot] >= 0 else -1
    bucket_gap = np.full(len(boxes) * LANES, -1, np.float32)
    bucket_gap[: len(starts) - 1] = np.inf
    group_gap = np.full(len(group_boxes) * LANES, -1, np.float32)
    group_gap[: len(boxes)] = np.inf

    picks = np.empty(count, np.int32)
    for n in range(count):
        widest = load(group_gap, 0)
        for row in range(1, len(group_boxes)):
            widest = maximum(widest, load(group_gap, row * LANES))
        if largest(widest) == 0:
            return picks[:n]
        widest = splat(largest(widest))

        pick = -1
        for row in range(len(group_boxes)):
            groups = equal(load(group_gap, row * LANES), widest)
            while groups:
                group = row * LANES + first_lane(groups)
                groups &= groups - 1
                buckets = equal(load(bucket_gap, group * LANES), widest)
                while buckets:
                    bucket = group * LANES + first_lane(buckets)
                    buckets &= buckets - 1
                    if pick >= 0 and boxes[group, 0, bucket & 15] > _point(slots, pick)[0]:
                        continue  # At the first pick, every point ties.
                    for vector in range(starts[bucket], starts[bucket + 1]):
                        ties = equal(load(gap, vector * LANES), widest)
                        while ties:
                            slot = vector * LANES + first_lane(ties)
                            ties &= ties - 1
                            if pick < 0 or _point(slots, slot) < _point(slots, pick):
                                pick = slot
        picks[n] = source[pick]

        # Only a box that is nearer to the pick than its own widest gap can change.
        x, y, z = _point(slots, pick)
        at = splat(x), splat(y), splat(z)
        for row in range(len(group_boxes)):
            groups = less(box_distance2(group_boxes, row, at, at), load(group_gap, row * LANES))
            while groups:
                group = row * LANES + first_lane(groups)
                groups &= groups - 1
                buckets = less(box_distance2(boxes, group, at, at), load(bucket_gap, group * LANES))
                while buckets:
                    bucket = group * LANES + first_lane(buckets)
                    buckets &= buckets - 1
                    most = splat(np.float32(0))
                    for vector in range(starts[bucket], starts[bucket + 1]):
                        nearest = distance2(slots, vector, at[0], at[1], at[2])
                        nearest = minimum(nearest, load(gap, vector * LANES))
                        store(gap, vector * LANES, nearest)
                        most = maximum(most, nearest)
                    bucket_gap[bucket] = largest(most)
                group_gap[group] = largest(load(bucket_gap, group * LANES))
    return picks
