import json
import struct
from pathlib import Path

import laspy
import numpy as np
import PIL.Image
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.errors import InputError
from edge_runtime.formats.plots import read_plots
from edge_runtime.mapping.field import FieldFiles
from edge_runtime.mapping.heights import describe_plots
from edge_runtime.mapping.opening import open_field
from edge_runtime.preprocess.base import ReadOptions
from tests.mapping.fields import (
    ORIGIN,
    UTM,
    merged,
    moved,
    values,
    wheat_plots,
    write_las,
    write_plots,
)

IDS = ["10", "007", "2", "1"]
FEET = "+proj=utm +zone=55 +south +datum=WGS84 +units=us-ft"


@pytest.fixture(scope="module")
def alone(wheat, biomass, tmp_path_factory):
    """Each plot's value from a file of its own."""
    folder = tmp_path_factory.mktemp("alone")
    for n, cloud in enumerate(wheat_plots()[1]):
        write_las(folder / f"{n}.laz", *cloud)
    found = values(biomass("predict", wheat, folder).rows)
    assert len(set(found) - {None}) == 4
    return found


@pytest.fixture
def plots(tmp_path):
    return write_plots(tmp_path / "plots.geojson", wheat_plots()[0], plot_id=IDS)


@pytest.fixture
def cloud(tmp_path):
    return write_las(tmp_path / "field.laz", *merged(wheat_plots()[1]))


def test_fieldimager_58_each_value_stays_with_its_plot(wheat, biomass, alone, tmp_path):
    shapes, clouds = wheat_plots()
    xyz, classes = merged([clouds[0], *clouds[2:]])
    order = np.random.default_rng(0).permutation(len(xyz))
    cloud = write_las(tmp_path / "f.laz", xyz[order], classes[order], point_format=3)
    listed = [2, 1, 3, 0]
    names = [IDS[n] for n in listed]
    plots = write_plots(tmp_path / "p.geojson", [shapes[n] for n in listed], plot_id=names)
    rows = biomass("predict", wheat, cloud, "--plots", plots).rows
    assert [row["plot_id"] for row in rows] == ["2", "007", "1", "10"]
    assert values(rows) == [alone[2], None, alone[3], alone[0]]
    assert rows[1]["status"] == "low_coverage"


def test_easyidp_104_any_crs_agrees_and_swapped_axes_are_caught(
    wheat, biomass, alone, cloud, tmp_path
):
    path = write_plots(tmp_path / "p.geojson", wheat_plots()[0], "EPSG:4326", stated=False)
    assert values(biomass("predict", wheat, cloud, "--plots", path).rows) == alone
    for crs in ("EPSG:4326", UTM):
        top = json.loads(write_plots(path, wheat_plots()[0], crs).read_text())
        for feature in top["features"]:
            rings = feature["geometry"]["coordinates"]
            rings[0] = [corner[::-1] for corner in rings[0]]
        path.write_text(json.dumps(top))
        assert "swapped" in biomass("predict", wheat, cloud, "--plots", path, code=2).err


def test_laspy_318_points_5_mm_apart_stay_distinct(plots, tmp_path):
    steps = np.arange(1, 150) * 0.005
    xyz = np.column_stack([ORIGIN + steps[:, None], steps])
    files = FieldFiles([write_las(tmp_path / "f.laz", xyz)], plots)
    with open_field(files, files.read_plots(), ReadOptions(), True, 1) as field:
        assert np.abs(field.cloud(0)[0].xyz - xyz).max() < 1e-6


@pytest.mark.parametrize(
    ("crs", "unit_m", "scales"),
    [
        (FEET, 1200 / 3937, (1e-5,) * 3),
        ("EPSG:3857", 1, (1e-5,) * 3),
        ("EPSG:4326", 1, (1e-9, 1e-9, 1e-3)),
    ],
)
def test_a_cloud_in_feet_mercator_or_degrees(
    wheat, biomass, alone, plots, tmp_path, crs, unit_m, scales
):
    xyz, classes = merged(wheat_plots()[1])
    xyz = np.column_stack([moved(xyz[:, :2], UTM, crs), xyz[:, 2] / unit_m])
    cloud = write_las(tmp_path / "f.laz", xyz, classes, crs, scales=scales)
    rows = biomass("predict", wheat, cloud, "--plots", plots).rows
    assert values(rows) == pytest.approx(alone, rel=0.005)
    assert values(rows, "area_m2") == pytest.approx([1] * 4, rel=0.1)


def test_a_cloud_with_no_crs(wheat, biomass, alone, plots, tmp_path):
    xyz, classes = merged(wheat_plots()[1])
    cloud = write_las(tmp_path / "f.las", xyz * 1000, classes, None, scales=(1, 1, 1))
    predict = ("predict", wheat, cloud, "--cloud-unit", "mm", "--plots")
    assert values(biomass(*predict, plots).rows) == alone
    degrees = write_plots(tmp_path / "p.geojson", wheat_plots()[0], "EPSG:4326")
    assert "--crs" in biomass(*predict, degrees, code=2).err
    assert values(biomass(*predict, degrees, "--crs", UTM).rows) == alone
    text = tmp_path / "f.xyz"
    np.savetxt(text, np.c_[xyz, classes], "%.3f", header="x y z classification", comments="")
    assert values(biomass("predict", wheat, text, "--plots", plots).rows) == alone


def test_a_plot_across_tiles_is_whole_and_a_bad_tile_spoils_only_its_own(
    wheat, biomass, alone, plots, tmp_path
):
    xyz, classes = merged(wheat_plots()[1])
    tiles, part = tmp_path / "tiles", np.digitize(xyz[:, 0] - ORIGIN[0], [2.5, 6.3])
    tiles.mkdir()
    for n in range(3):
        write_las(tiles / f"{n}.laz", xyz[part == n], classes[part == n])
    assert values(biomass("predict", wheat, tiles, "--plots", plots).rows) == alone
    (tiles / "2.laz").write_bytes((tiles / "2.laz").read_bytes()[:9000])
    outcome = biomass("predict", wheat, tiles, "--plots", plots)
    assert values(outcome.rows) == [*alone[:3], None]
    assert "2.laz: the file is truncated" in outcome.err
    assert outcome.rows[3]["status"] == "bad_input"
    assert "2.laz" in outcome.rows[3]["detail"]


@pytest.mark.parametrize(
    ("times_s", "is_one"),
    [((4e8, 4e8 + 90), True), ((4e8, 4e8 + 3e6), False), ((4e8, 4e8), False), ((50, 140), False)],
)
def test_strips_are_merged_and_surveys_are_not(
    wheat, biomass, alone, plots, cloud, tmp_path, times_s, is_one
):
    paths = [tmp_path / "a.laz", tmp_path / "b.laz"]
    for n, path in enumerate(paths):
        las = laspy.read(cloud)
        las.points = las.points[np.arange(n, len(las.points), 2)]
        las.gps_time = np.full(len(las.points), times_s[n])
        las.write(path)
    outcome = biomass("predict", wheat, *paths, "--plots", plots, code=0 if is_one else 2)
    assert values(outcome.rows) == alone if is_one else "same ground" in outcome.err


def test_half_a_plot_is_not_the_plot(wheat, biomass, plots, tmp_path):
    xyz, classes = merged(wheat_plots()[1])
    kept = xyz[:, 0] < ORIGIN[0] + 6.6
    cloud = write_las(tmp_path / "f.laz", xyz[kept], classes[kept])
    last = biomass("predict", wheat, cloud, "--plots", plots).rows[-1]
    assert (last["status"], last["agb"]) == ("low_coverage", "")
    assert float(last["coverage"]) == pytest.approx(0.6, abs=0.08)


def test_overlaps_holes_and_trimming_take_the_points_that_shapely_takes(cloud, tmp_path):
    first, second, *_ = wheat_plots()[0]
    ring = first.difference(first.centroid.buffer(0.2))
    shapes = [first, ring, shapely.MultiPolygon([first, second])]
    files = FieldFiles([cloud], write_plots(tmp_path / "p.geojson", shapes), trim_m=0.1)
    xy = merged(wheat_plots()[1])[0][:, :2].T
    inner = shapely.buffer(shapes, -0.1, join_style="mitre")
    counts = [shapely.contains_xy(shape, *xy).sum() for shape in inner]
    assert [row["points"] for row in describe_plots(files, ReadOptions())] == counts


def test_a_large_plot_is_the_mean_of_its_tiles(wheat, biomass, alone, tmp_path):
    clouds = [(xyz - (n, 0, 0), classes) for n, (xyz, classes) in enumerate(wheat_plots()[1])]
    cloud = write_las(tmp_path / "f.laz", *merged(clouds))
    plots = write_plots(tmp_path / "p.geojson", [shapely.box(*ORIGIN, *ORIGIN + np.array([4, 1]))])
    (row,) = biomass("predict", wheat, cloud, "--plots", plots).rows
    assert row["tiles"] == "4"
    assert float(row["agb"]) == pytest.approx(np.mean(alone), rel=0.03)


def test_every_output_holds_the_values_and_the_plot_file_s_columns(
    wheat, biomass, alone, cloud, tmp_path
):
    shapes = [*wheat_plots()[0], shapely.box(*ORIGIN - 3, *ORIGIN - 2)]
    own = {"plot_id": [*IDS, "=x"], "Status": list("abcde"), "gps": [6100000.125] * 5}
    plots = write_plots(tmp_path / "p.geojson", shapes, **own)
    outs = [
        x for end in ("csv", "geojson", "gpkg", "tif") for x in ("--out", tmp_path / f"r.{end}")
    ]
    biomass("predict", wheat, cloud, "--plots", plots, *outs)
    for name in ("r.geojson", "r.gpkg"):
        back = read_plots(tmp_path / name)
        assert back.columns["agb"] == [*alone, None]
        assert [back.columns[key] for key in ("plot_id", "Status_2", "gps")] == list(own.values())
        assert back.columns["agb_unit"][0] == "g/m2"
    last = (tmp_path / "r.csv").read_text().splitlines()[-1]
    assert last.startswith("'=x,low_coverage,,") and last.endswith(",e,6100000.125")
    with rasterio.open(tmp_path / "r.tif") as raster:
        found = [x[0] for x in raster.sample(shapely.get_coordinates(shapely.centroid(shapes)))]
        assert raster.descriptions == ("agb", "agb_low", "agb_high")
    assert found == pytest.approx([*alone, np.nan], nan_ok=True)
    assert PIL.Image.open(tmp_path / "r.map.png").width > 1000
    before = plots.read_bytes()
    Path("link.geojson").symlink_to(plots)
    again = biomass("predict", wheat, cloud, "--plots", plots, "--out", "link.geojson", code=2)
    assert "one of the inputs" in again.err and plots.read_bytes() == before


@pytest.mark.parametrize("name", ["f.las", "f.laz"])
def test_a_header_that_claims_more_than_the_file_holds(wheat, biomass, plots, tmp_path, name):
    data = bytearray(write_las(tmp_path / name, *wheat_plots()[1][0]).read_bytes())
    for claim, cause in ((4 * 10**9, "truncated"), (10**15, "limit")):
        struct.pack_into("<Q", data, 247, claim)
        (tmp_path / name).write_bytes(data)
        assert cause in biomass("predict", wheat, tmp_path / name, "--plots", plots, code=2).err


def test_a_laz_layer_that_claims_gigabytes(wheat, biomass, plots, cloud):
    data = bytearray(cloud.read_bytes())
    struct.pack_into("<I", data, struct.unpack_from("<I", data, 96)[0] + 8 + 30 + 4, 2**31)
    cloud.write_bytes(data)
    assert "claims more" in biomass("predict", wheat, cloud, "--plots", plots, code=2).err


@settings(max_examples=100)
@given(st.sampled_from(["f.las", "f.laz"]), st.sampled_from([1, 6]), st.integers(0, 2**32))
def test_a_damaged_cloud_is_cut_or_refused(tmp_path_factory, name, point_format, seed):
    folder, rng = tmp_path_factory.getbasetemp(), np.random.default_rng(seed)
    xyz, classes = wheat_plots()[1][0]
    path = write_las(folder / name, xyz[::100], classes[::100], None, point_format)
    data = bytearray(path.read_bytes())
    for _ in range(3):
        data[int(rng.random() ** 2 * len(data))] = rng.integers(256)
    path.write_bytes(data[: rng.integers(len(data))] if seed % 5 == 0 else data)
    files = FieldFiles([path], write_plots(folder / "p.geojson", wheat_plots()[0]))
    try:
        assert len(describe_plots(files, ReadOptions(ground="none"))) == 4
    except InputError as error:
        assert str(error)
