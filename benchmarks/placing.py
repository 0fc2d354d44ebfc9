"""From a scan and its poses to each plot's points, against SciPy and shapely. Simulated scans."""

import numpy as np
import shapely
from scipy.spatial.transform import Rotation, Slerp

from benchmarks.common import race, use_one_core
from edge_runtime.cli.terminal import print_table
from edge_runtime.field.layout import Layout
from edge_runtime.field.placing import place
from edge_runtime.field.poses import Poses, mount_matrix
from edge_runtime.field.regions import Regions
from edge_runtime.readings import UTC, Scan
from edge_runtime.sim.flight import LIDAR, SimulatedFlight

WHOLE = LIDAR.model_copy(update={"max_angle_deg": 180})


def compare(shapes, count):
    rng = np.random.default_rng(count)
    xyz = rng.uniform((9, -6, -4), (10, 6, 4), (count, 3)).astype(np.float32)
    scan = Scan("lidar", UTC, 0, 0, xyz, np.linspace(0, 0.1, count, dtype=np.float32))
    times_s = np.arange(-0.02, 0.13, 0.02)
    turns = Rotation.from_euler("xyz", rng.normal((0, 3, 40), 0.3, (len(times_s), 3)), degrees=True)
    track = np.array([5, 7, 150]) + np.outer(times_s, (3, 2, 0))
    poses = Poses(
        np.column_stack([times_s, track, 0 * times_s]),
        np.column_stack([times_s, turns.as_quat(scalar_first=True)]),
    )
    regions, tree, mount = Regions(shapes), shapely.STRtree(shapes), mount_matrix(LIDAR)
    bounds = shapely.bounds(shapes)
    shapely.prepare(shapes)

    def ours():
        points = place(scan, poses, WHOLE)
        return {plot: points.take(rows, 0) for plot, rows in regions.group(points)}

    def libraries():
        body = xyz @ mount[:, :3].T + mount[:, 3]
        points = Slerp(times_s, turns)(scan.after_s).apply(body)
        points += np.column_stack([np.interp(scan.after_s, times_s, axis) for axis in track.T])
        x, y, found = points[:, 0].copy(), points[:, 1].copy(), {}
        # Only the plots under the scan are tested, each with the points in its box.
        for plot in tree.query(shapely.box(x.min(), y.min(), x.max(), y.max())):
            left, bottom, right, top = bounds[plot]
            rows = np.flatnonzero((x >= left) & (x <= right) & (y >= bottom) & (y <= top))
            rows = rows[shapely.contains_xy(shapes[plot], x[rows], y[rows])]
            if len(rows):
                found[plot] = points.take(rows, 0)
        return found

    mine, theirs = ours(), libraries()
    assert all(abs(len(mine[plot]) - len(points)) <= 2 for plot, points in theirs.items())
    ms = race({"ours": ours, "libraries": libraries}, 30)
    return [
        count,
        ms["ours"],
        count / ms["ours"] / 1e3,
        ms["libraries"],
        ms["libraries"] / ms["ours"],
    ]


def main():
    use_one_core()
    shapes = Layout(SimulatedFlight(2000).plots, 0.15).inner
    rows = [compare(shapes, count) for count in (5_000, 30_000, 260_000)]
    print_table(["points in a scan", "ours ms", "million a second", "libraries ms", "ratio"], rows)


if __name__ == "__main__":
    main()
