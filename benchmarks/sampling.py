"""Farthest point sampling against fpsample, and neighbour search against pykdtree."""

from functools import partial

import fpsample
import numpy as np
from pykdtree.kdtree import KDTree

from benchmarks.common import clouds, race, use_one_core
from edge_runtime.cli.terminal import print_table
from edge_runtime.preprocess.neighbours import nearest_neighbours
from edge_runtime.preprocess.sampling import farthest_points


def best_fpsample(points):
    """Its bucket method, at the tree height that is fastest for this cloud."""
    points = np.ascontiguousarray(points)  # as it wants them, outside its time
    heights = {
        h: partial(fpsample.bucket_fps_kdline_sampling, points, 4096, h) for h in range(4, 13)
    }
    times = race(heights, 2)
    return heights[min(times, key=times.get)]


def pykdtree_neighbours(points, leaf):
    return KDTree(points, leafsize=leaf).query(points, 16, sqr_dists=True)


def main():
    use_one_core()
    rows = []
    for name, cloud in clouds():
        points = (cloud.xyz - cloud.xyz.min(axis=0)).astype(np.float32)
        ours = partial(farthest_points, points, 4096)
        fps = race({"ours": ours, "peer": best_fpsample(points)}, 11)
        picked = points[ours()]
        peers = {leaf: partial(pykdtree_neighbours, picked, leaf) for leaf in (8, 16, 32)}
        near = race({"ours": partial(nearest_neighbours, picked, 16), **peers}, 21)
        peer = min(near[leaf] for leaf in peers)
        rows.append([name, len(points), fps["ours"], fps["peer"], fps["peer"] / fps["ours"]])
        rows[-1] += [near["ours"], peer, peer / near["ours"]]
    print("FPS to 4096 points, then 16 neighbours of each. Milliseconds on one core.")
    print_table(["cloud", "points", "FPS", "fpsample", "ratio", "kNN", "pykdtree", "ratio"], rows)


if __name__ == "__main__":
    main()
