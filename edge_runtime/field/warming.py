"""Compiling the LiDAR's kernels before take-off. Over the first plot, that would cost scans."""

import numpy as np
import shapely

from edge_runtime.field.coverage import Cover
from edge_runtime.field.placing import place
from edge_runtime.field.poses import Poses
from edge_runtime.field.settings import Lidar
from edge_runtime.field.soil import Alleys
from edge_runtime.field.tiles import cut_cloud, tiles_over
from edge_runtime.formats.cloud import Cloud
from edge_runtime.readings import ARRIVAL, Scan


def warm_up() -> None:
    soil = np.random.default_rng(0).uniform((-1, -1, -10), (2, 3, -9.99), (2000, 3))
    scan = Scan("", ARRIVAL, 0, 0, soil.astype(np.float32), np.zeros(len(soil), np.float32))
    still = Poses(np.zeros((1, 5)), np.array([[0.0, 1, 0, 0, 0]]))
    points, shape = place(scan, still, Lidar(mount_deg=(0, 0, 0))), shapely.box(0, 0, 1, 2)
    alleys = Alleys(np.array([shape]))
    alleys.heights(points, alleys.group(points)[0][1])
    cut_cloud(tiles_over(shape, (1, 1)), Cloud(Cover(shape).evened(points, 1000)), "none")
