"""The drone map, from files that the collector and `predict --plots` really wrote."""

import json
import time
from datetime import date

import numpy as np
import pytest
import shapely

from edge_runtime.errors import InputError
from edge_runtime.harvest.advisor import HEAVY
from edge_runtime.harvest.drone_map import MappedCrop
from edge_runtime.harvest.settings import DroneMap
from tests.fleet import collected, estimate, mqtt_of, outline, station, vehicle
from tests.mapping.fields import UTM, merged, moved, values, wheat_plots, write_las, write_plots
from tests.rig import until


def read(path, lon_lat, **settings):
    crop = MappedCrop(DroneMap(file=path, max_age_days=2, **settings), None, time.time)
    return crop, crop.kg_m2_at(np.array([crop.frame.metres(*place) for place in lon_lat]))


def test_the_collector_s_file(tmp_path, broker):
    """Plot 2 failed, plot 3 is past the model's range, and plot 4 is unfinished."""
    plots = [outline(n, n, 0) for n in range(5)]
    with station(tmp_path, mqtt_of(broker)), vehicle(tmp_path, mqtt_of(broker)) as outlet:
        outlet.describe(plots)
        outlet.add([estimate(0, 900.0), estimate(1, 700.0), estimate(2, status="poor_fix")])
        outlet.add([estimate(3, 2500.0, flags=("unusual_agb",))])
        outlet.add([estimate("point", lon=146.42, lat=-34.61), estimate("nowhere")])
        until(lambda: collected(tmp_path) == 6)
        outlet._store.new_survey()
        outlet.describe(plots)
        outlet.add([estimate(0, 800.0)])
        until(lambda: collected(tmp_path) == 7)
    centres = [shapely.from_geojson(json.dumps(x.geometry)).centroid.coords[0] for x in plots]
    crop, kg_m2 = read(tmp_path / "out/results.geojson", centres)
    assert (crop.basis, crop.flags) == ("dry", ("drone_map",))
    np.testing.assert_allclose(kg_m2, [0.8, 0.7, np.nan, HEAVY, np.nan])


def test_the_files_of_predict(wheat, biomass, tmp_path):
    """The crop is simulated, and the cloud misses the last plot."""
    shapes, clouds = wheat_plots()
    cloud = write_las(tmp_path / "field.laz", *merged(clouds[:3]))
    plots = write_plots(tmp_path / "plots.geojson", shapes, plot_id="ABCD")
    files = [tmp_path / name for name in ("map.geojson", "map.gpkg")]
    *g_m2, missed = values(biomass("predict", wheat, cloud, "--plots", plots).rows)
    biomass("predict", wheat, cloud, "--plots", plots, *(f"--out={path}" for path in files))
    assert missed is None
    centres = moved(shapely.get_coordinates(shapely.centroid(shapes)), UTM, "EPSG:4326")
    for path in files:
        with pytest.raises(InputError, match=r"harvester\.map\.flown"):
            read(path, centres)
        crop, kg_m2 = read(path, centres, flown=date.today())
        assert (crop.basis, crop.flags) == ("dry", ("drone_map", "simulated_model"))
        np.testing.assert_allclose(kg_m2 * 1000, [*g_m2, np.nan])
