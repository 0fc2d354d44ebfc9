"""Perfectly cut plots of a simulated flight: true poses, true ground and true outlines."""

from collections import defaultdict

import numpy as np
import shapely

from edge_runtime.field.tiles import estimate_cloud
from edge_runtime.formats.cloud import Cloud
from edge_runtime.sim.field import soil_m
from edge_runtime.sim.flight import PITCH_M, PLOT_M

TRIM_M = 0.15
INNER = shapely.box(TRIM_M, TRIM_M, PLOT_M[0] - TRIM_M, PLOT_M[1] - TRIM_M)


def perfect_cuts(flight):
    """Each plot's points from every pass, within the same 30 degrees of straight down."""
    names = dict(zip(map(tuple, flight.cells.tolist()), flight.plots.ids, strict=True))
    parts = defaultdict(list)
    for sweep in flight.sweeps():
        steep = np.flatnonzero(sweep.directions[:, 2] < -np.cos(np.radians(30)))
        points = sweep.origins[steep] + sweep.directions[steep] * sweep.ranges_m[steep, None]
        points[:, 2] -= soil_m(points[:, 0], points[:, 1])
        cells, points[:, :2] = np.divmod(points[:, :2], PITCH_M)
        inside = shapely.contains_xy(INNER, points[:, 0], points[:, 1])
        keys, points = cells[inside] @ (1, 1j), points[inside].astype(np.float32)
        for key in np.unique(keys):
            if name := names.get((key.real, key.imag)):
                parts[name].append(points[keys == key])
    return {name: np.concatenate(chunks) for name, chunks in parts.items()}


def perfect_values(predictor, cuts):
    clouds = {name: Cloud(points.astype(float)) for name, points in cuts.items()}
    estimates = {n: estimate_cloud(predictor, INNER, cloud, "none") for n, cloud in clouds.items()}
    return {name: found.values["agb"].value for name, found in estimates.items()}


def current(results):
    """Each plot's row, as the store keeps it: the latest, but a failure never replaces a value."""
    rows = {}
    for row in results:
        if row.status == "ok" or row.plot_id not in rows or rows[row.plot_id].status != "ok":
            rows[row.plot_id] = row
    return rows


def rmse(values, truth):
    return float(np.sqrt(np.mean([(values[name] - truth[name]) ** 2 for name in values])))
