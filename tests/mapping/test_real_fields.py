import json

import cv2
import laspy
import numpy as np
import pytest
import rasterio
import rasterio.warp
import shapely

from edge_runtime.formats.plots import read_plots
from tests.mapping.fields import values, write_las

SOY = "ortho/pliman"


@pytest.fixture(scope="module")
def expected(data):
    return json.loads((data / "formats/expected.json").read_text())


def test_plot_files_match_an_independent_reader(data, biomass, expected):
    wanted = {name: facts for name, facts in expected.items() if "features" in facts}
    assert len(wanted) == 6
    for name, facts in wanted.items():
        command = ["inspect", data / "formats" / name, "--json"]
        if "true_crs" in facts:
            assert "--crs" in biomass(*command, code=2).err
            command += ["--crs", facts["true_crs"].split()[0]]
        found = json.loads(biomass(*command).out)
        assert found["plots"] == facts["features"]
        assert found["area_m2"] == pytest.approx(facts["geodesic_area_m2"], rel=1e-4)
        assert found["bounds"] == pytest.approx(facts["bounds"], abs=1e-7)
        assert found["bounds_lonlat"] == pytest.approx(facts["bounds_lonlat"], abs=2e-5)
        assert name.endswith("kml") or found["columns"] == facts["columns"]
    assert "--crs" in biomass("inspect", data / "tundra/plots.geojson", code=2).err


def test_rasters_match_an_independent_reader(data, biomass, expected):
    wanted = {name: facts for name, facts in expected.items() if "band_mean" in facts}
    assert len(wanted) == 4
    for name, facts in wanted.items():
        found = json.loads(biomass("inspect", data / "formats" / name, "--json").out)
        size = [found["width"], found["height"], len(found["bands"]), found["type"]]
        assert size == [facts[key] for key in ("width", "height", "bands", "dtype")]
        assert found["bounds"] == pytest.approx(facts["bounds"], abs=1e-6)
        assert found["means"] == pytest.approx(facts["band_mean"], abs=1e-3)
        assert found["valid_share"] * size[0] * size[1] == facts["valid_pixels_band1"]


@pytest.mark.parametrize(("crs", "pixel"), [(None, 0), ("EPSG:32414", 0.05), ("EPSG:4326", 4e-7)])
def test_the_soy_trial_s_heights(data, biomass, expected, tmp_path, crs, pixel):
    folder = data / "formats" / SOY
    terrain = folder / "soy_dtm.tif"
    if crs:
        with rasterio.open(terrain) as raster:
            options = {"dst_resolution": pixel, "resampling": 1, "dst_nodata": np.nan}
            cells, place = rasterio.warp.reproject(
                raster.read(), None, raster.transform, src_crs=raster.crs, dst_crs=crs, **options
            )
        terrain = tmp_path / "dtm.tif"
        with rasterio.open(terrain, "w", "GTiff", *cells.shape[::-1], crs, place, "float32") as out:
            out.write(cells)
    plots = folder / "soy_plots.DERIVED.geojson"
    rows = biomass("inspect", folder / "soy_dsm.tif", "--plots", plots, "--ground", terrain).rows
    wanted = expected[f"{SOY}/{plots.name}"]["dsm_minus_dtm_per_plot"]["plots"]
    assert [(x["plot_id"], int(x["points"])) for x in rows] == [
        (x["plot_id"], x["pixels"]) for x in wanted
    ]
    for key in ("mean_m", "p95_m", "volume_m3"):
        assert values(rows, key) == pytest.approx([x[key] for x in wanted], abs=2e-3 if crs else 0)


def test_the_soy_trial_s_estimated_ground_is_the_soil_that_its_orthomosaic_shows(data, biomass):
    folder = data / "formats" / SOY
    plots = folder / "soy_plots.DERIVED.geojson"
    rows = biomass("inspect", folder / "soy_dsm.tif", "--plots", plots, "--ground", "estimate").rows
    dsm, dtm, ortho = (rasterio.open(folder / f"soy_{x}.tif") for x in ("dsm", "dtm", "ortho"))
    with dsm, dtm, ortho:
        x, y = np.array(dsm.xy(*np.indices(dsm.shape).reshape(2, -1)))
        z, terrain, crs = dsm.read(1).ravel(), dtm.read(1).ravel(), dsm.crs
        red, green, blue = ortho.read().astype(float)
        leaf = np.uint8(2 * green - red - blue > 0.05 * (red + green + blue))
        places = np.transpose(rasterio.transform.rowcol(ortho.transform, x, y))
    bare = cv2.dilate(leaf, np.ones((3, 3)))[tuple(places.clip(0, np.array(leaf.shape) - 1).T)] == 0
    basis = np.column_stack([x - x[0], y - y[0], np.ones(len(x))])
    for row, shape in zip(rows, read_plots(plots).to_crs(crs).shapes, strict=True):
        inside = shapely.contains_xy(shape, x, y)
        soil = basis @ np.linalg.lstsq(basis[inside & bare], z[inside & bare], rcond=None)[0]
        assert float(row["mean_m"]) == pytest.approx((z - soil)[inside].mean(), abs=0.01)
        assert 0.03 < (z - terrain)[inside & bare].mean() < 0.07


def test_the_merged_tundra_clouds_give_what_shapely_s_cuts_give(data, biomass, tmp_path):
    tundra, cuts, crs = data / "tundra", tmp_path / "cuts", "EPSG:32607"
    xyz = np.concatenate([laspy.read(path).xyz for path in sorted(tundra.glob("clouds/*"))])
    field = write_las(tmp_path / "all.laz", xyz, crs=crs)
    xyz = laspy.read(field).xyz
    cuts.mkdir()
    for feature in json.loads((tundra / "plots.geojson").read_text())["features"]:
        inside = shapely.contains_xy(shapely.geometry.shape(feature["geometry"]), *xyz[:, :2].T)
        write_las(cuts / f"{feature['properties']['PlotID']}.laz", xyz[inside], crs=crs)
    label = ("--label", "agb_g_m2", "--unit", "g/m2", "--ground", "none")
    biomass("train", tundra / "labels.csv", *label, "--out", tmp_path / "run")
    bundle = tmp_path / "tundra.bundle"
    biomass("export", tmp_path / "run", "--target", "cpu-fp32", "--out", bundle)

    def predicted(*args):
        rows = biomass("predict", bundle, *args).rows
        return {row["plot_id"]: (row["status"], row["agb_g_m2"]) for row in rows}

    found = predicted(field, "--plots", tundra / "plots.geojson", "--crs", crs)
    assert found == predicted(cuts)
    assert [status for status, _ in found.values()] == ["ok"] * 36
