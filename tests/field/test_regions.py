import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import affinity

from edge_runtime.correction import Correction, Cut
from edge_runtime.field.regions import Regions
from edge_runtime.field.tiles import estimate_cloud, tiles_for
from edge_runtime.formats.cloud import Cloud
from edge_runtime.predictor import Predictor
from edge_runtime.sim.trial import simulate_plots

UTM = np.array([500_000.0, 6_100_000.0])


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_points_fall_in_the_regions_that_shapely_finds(seed):
    rng = np.random.default_rng(seed)
    blobs = [
        shapely.MultiPoint(UTM + rng.uniform(0, 30, 2) + rng.normal(0, 3, (6, 2))).convex_hull
        for _ in range(12)
    ]
    holed = blobs[0].difference(blobs[0].centroid.buffer(0.7))
    shapes = np.array([holed, shapely.Polygon(), blobs[1].union(blobs[2]), *blobs[3:]])
    points = UTM + rng.uniform(-10, 40, (5000, 2))
    regions = Regions(shapes)
    found = dict(regions.group(points))
    inside = shapely.contains_xy(shapes[:, None], *points.T)
    for number, expected in enumerate(inside):
        assert list(found.get(number, [])) == list(np.flatnonzero(expected))
    assert (regions.outside(points) == ~inside.any(axis=0)).all()


def test_tiles_have_the_footprint_and_stay_inside_a_turned_plot(wheat):
    plot = affinity.rotate(shapely.box(*UTM, *(UTM + np.array([1.2, 5.7]))), 27)
    tiles = tiles_for(Predictor(wheat).model, plot)
    assert len(tiles) == 6
    assert sum(tile.area_m2 for tile in tiles) == pytest.approx(plot.area)
    for tile in tiles:
        outline = shapely.Polygon(tile.corners)
        assert outline.area == pytest.approx(1, rel=0.03) and plot.buffer(1e-6).contains(outline)


def test_a_per_plant_model_is_never_tiled(wheat):
    model = Predictor(wheat).model
    label = model.labels[0].model_copy(update={"unit": "g/plant", "per": "plant"})
    assert (
        len(tiles_for(model.model_copy(update={"labels": (label,)}), shapely.box(0, 0, 9, 9))) == 1
    )


def test_a_long_plot_gets_the_mean_of_its_tiles_whatever_their_density(wheat):
    predictor = Predictor(wheat)
    clouds = [plot.cloud for plot in simulate_plots(3, seed=3)]
    alone = [estimate_cloud(predictor, shapely.box(0, 0, 1, 1), c, "class") for c in clouds]
    strips = [(0, 0), (1, 1), (2, 2), (2, 2.0001)]  # The last third is scanned twice.
    xyz = np.vstack([clouds[n].xyz * (1, 0.96, 1) + (0, y + 0.02, 0) for n, y in strips])
    cloud = Cloud(xyz, np.concatenate([clouds[n].classes for n, _ in strips]))
    whole = estimate_cloud(predictor, shapely.box(0, 0, 1, 3), cloud, "class")
    mean = np.mean([part.values["agb"].value for part in alone])
    assert whole.values["agb"].value == pytest.approx(mean, rel=0.02)
    assert whole.quality["tiles"] == 3

    longer = estimate_cloud(predictor, shapely.box(0, 0, 1, 4), cloud, "class")
    assert (longer.status, longer.values["agb"].value) == ("low_coverage", None)


def test_a_calibration_corrects_the_plot_and_not_each_tile(wheat):
    predictor = Predictor(wheat)
    clouds = [plot.cloud for plot in simulate_plots(3, seed=3)]
    xyz = np.vstack([c.xyz * (1, 0.96, 1) + (0, n + 0.02, 0) for n, c in enumerate(clouds)])
    cloud, plot = Cloud(xyz, np.concatenate([c.classes for c in clouds])), shapely.box(0, 0, 1, 3)
    raw = estimate_cloud(predictor, plot, cloud, "class").values["agb"].value
    cuts = [Cut(plot_id="a", raw=raw, measured=10)]
    label = predictor.model.labels[0]
    predictor.corrections = {"agb": Correction(label=label, scale=1, offset=10 - raw, cuts=cuts)}
    value = estimate_cloud(predictor, plot, cloud, "class").values["agb"]
    assert (value.value, value.raw) == pytest.approx((10, raw), abs=0.01)
