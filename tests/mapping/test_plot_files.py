import json

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import shapely
import shapely.affinity
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.errors import InputError
from edge_runtime.formats.features import MAX_PLOTS
from edge_runtime.formats.grids import corner_grid, square_cells
from edge_runtime.formats.plots import encode_geojson, encode_geopackage, read_plots
from tests.mapping.fields import ORIGIN, UTM, moved, write_plots

BOXES = [
    shapely.box(*ORIGIN + np.array([2 * n, 0]), *ORIGIN + np.array([2 * n + 1.5, 6]))
    for n in range(3)
]
IDS = ["007", "7", "A b"]
DRIVERS = {"shp": "ESRI Shapefile", "gpkg": "GPKG", "kml": "KML"}


def write_layer(path, crs=UTM, column="plot_id", **options):
    shapes = shapely.transform(BOXES, lambda xy: moved(xy, UTM, crs))
    cells, driver = [np.array(IDS, object)], DRIVERS[path.suffix[1:]]
    options |= {"driver": driver, "crs": crs, "geometry_type": "Polygon"}
    pyogrio.raw.write(path, shapely.to_wkb(shapes), cells, [column], **options)
    return path


def assert_same(plots, shapes=BOXES):
    assert shapely.hausdorff_distance(plots.to_crs(UTM).shapes, shapes).max() < 0.002


@pytest.mark.parametrize(
    ("suffix", "crs"),
    [("shp", UTM), ("shp", "EPSG:4326"), ("gpkg", "EPSG:3857"), ("kml", "EPSG:4326")],
)
def test_each_format_and_crs_gives_the_same_plots(tmp_path, suffix, crs):
    column = "Name" if suffix == "kml" else "Plot_ID"
    plots = read_plots(write_layer(tmp_path / f"p.{suffix}", crs, column))
    assert list(plots.ids) == IDS
    assert plots.areas_m2() == pytest.approx(9, abs=0.01)
    assert_same(plots)


def test_what_is_written_reads_back(tmp_path):
    columns = {
        "plot_id": IDS,
        "fid": [5, 5, None],
        "Mass": [1.5, None, 2],
        "mass": ["a", "b", None],
    }
    plots = read_plots(write_plots(tmp_path / "p.geojson", BOXES, **columns))
    for name, encode in (("q.geojson", encode_geojson), ("q.gpkg", encode_geopackage)):
        (tmp_path / name).write_bytes(encode(plots))
        back = read_plots(tmp_path / name)
        assert list(back.columns.values()) == list(columns.values())
        assert_same(back)


def test_outlines_as_really_drawn(tmp_path):
    a, b, c, d, _ = BOXES[0].exterior.coords
    drawn = [
        [[a, b, b, c, d, a, a]],
        [[a, b, c, d]],
        [[(*corner, 120.5) for corner in (a, b, c, d, a)]],
        [[a, b, c, d, a, (a[0] + 0.3, a[1]), a]],  # a spike
    ]
    shapes = [{"type": "Polygon", "coordinates": rings} for rings in drawn]
    shapes.append({"type": "MultiPolygon", "coordinates": [drawn[0], drawn[0]]})
    pin = {"type": "Point", "coordinates": a}
    shapes.append({"type": "GeometryCollection", "geometries": [pin, shapes[0]]})
    features = [{"type": "Feature", "properties": None, "geometry": shape} for shape in shapes]
    path = tmp_path / "p.geojson"
    path.write_text("\ufeff" + json.dumps({"type": "FeatureCollection", "features": features}))
    plots = read_plots(path, crs=UTM)
    assert shapely.equals(plots.shapes, BOXES[0]).all()
    assert not shapely.has_z(plots.shapes).any()


@pytest.mark.parametrize(
    ("columns", "wanted", "ids"),
    [
        ({"FID": [0, 1, 2]}, None, "0 1 2"),
        ({"id": [None] * 3, "Plot No": [3.0, 1.0, 2.0]}, None, "3 1 2"),
        ({"id": [1, 2, 3], "Plot_num": [3, 1, 2]}, None, "3 1 2"),
        ({"Id": [0, 0, 0], "variety": ["a", "b", "c"]}, None, "1 2 3"),
        ({"row": [1, 1, 2], "col": [1, 2, 1]}, None, "1-1 1-2 2-1"),
        ({"block": ["a", "a", "b"], "plot": [1, 2, 1]}, "Block+plot", "a-1 a-2 b-1"),
    ],
)
def test_the_id_column(tmp_path, columns, wanted, ids):
    path = write_plots(tmp_path / "p.geojson", BOXES, **columns)
    assert read_plots(path, wanted).ids == tuple(ids.split())


BOW_TIE = shapely.Polygon(np.array(BOXES[0].exterior.coords)[[0, 1, 3, 2]])
LOCAL = shapely.transform(BOXES, lambda xy: xy - ORIGIN)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        (BOXES, {"stated": False}, "projected, not degrees.*--crs or the config key plots.crs"),
        (LOCAL, {"stated": False}, "projected, not degrees"),
        (BOXES, {"plot_id": ["a", "b", "a"]}, "duplicate IDs: 'a'.*plots.id"),
        (BOXES, {"plot_id": ["a", None, "c"]}, "feature 2 has no 'plot_id'"),
        (BOXES, {"plot_id": ["a", "b" * 201, "c"]}, "over 200 characters"),
        ([BOXES[0], BOW_TIE], {}, "'2': the outline crosses itself"),
        ([BOXES[0], BOXES[1].exterior], {}, "a point or a line|bad outline"),
        ([BOXES[0].centroid], {}, "needs a polygon"),
    ],
)
def test_an_unclear_plot_file_gets_a_message(tmp_path, shapes, options, message):
    with pytest.raises(InputError, match=message):
        read_plots(write_plots(tmp_path / "p.geojson", shapes, **options))


def test_a_missing_prj_is_asked_for_and_a_stated_crs_is_not_overruled(tmp_path):
    path = write_layer(tmp_path / "p.shp")
    with pytest.raises(InputError, match="states WGS 84 / UTM zone 55S"):
        read_plots(path, crs="EPSG:32754")
    path.with_suffix(".prj").unlink()
    with pytest.raises(InputError, match=r"no \.prj.*--crs"):
        read_plots(path)
    assert_same(read_plots(path, crs="32755"))


def test_a_map_s_ids_may_repeat_and_its_points_are_left_out(tmp_path):
    shapes = [BOXES[0], BOXES[1].centroid, BOXES[2]]
    path = write_plots(tmp_path / "p.geojson", shapes, plot_id=["a"] * 3, agb=[1, 2, 3])
    assert read_plots(path, named=False).columns["agb"] == [1, 3]


def test_one_of_several_layers_must_be_named(tmp_path):
    write_layer(tmp_path / "p.gpkg", layer="plots")
    write_layer(tmp_path / "p.gpkg", layer="blocks")
    with pytest.raises(InputError, match="layers plots, blocks"):
        read_plots(tmp_path / "p.gpkg")
    assert len(read_plots(tmp_path / "p.gpkg:plots")) == 3


@settings(max_examples=120)
@given(st.sampled_from(["geojson", "shp", "dbf", "gpkg", "kml"]), st.integers(0, 2**32))
def test_a_damaged_plot_file_is_read_or_refused(tmp_path_factory, suffix, seed):
    path = tmp_path_factory.mktemp("damaged") / f"p.{suffix.replace('dbf', 'shp')}"
    if suffix == "geojson":
        write_plots(path, BOXES, plot_id=IDS)
    else:
        write_layer(path, "EPSG:4326")
    part, rng = path.with_suffix(f".{suffix}"), np.random.default_rng(seed)
    data = bytearray(part.read_bytes())
    for at in rng.integers(len(data), size=3):
        data[at] = rng.choice(list(b'0e9-[]{},"')) if seed % 2 else rng.integers(256)
    part.write_bytes(data[: rng.integers(len(data))] if seed % 5 == 0 else data)
    try:
        assert shapely.is_valid(read_plots(path).shapes).all()
    except InputError as error:
        assert str(error)


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["type", "name", "properties"]), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(JSON, st.sampled_from(["crs", "properties", "plot_id", "mass", "id", "coordinates"]))
def test_any_json_in_a_geojson_file_is_read_or_refused(tmp_path_factory, value, key):
    path = tmp_path_factory.getbasetemp() / "any.geojson"
    top = json.loads(write_plots(path, BOXES, plot_id=IDS).read_text())
    feature = top["features"][0]
    owners = {"crs": top, "coordinates": feature["geometry"], "properties": feature, "id": feature}
    owners.get(key, feature["properties"])[key] = value
    path.write_text(json.dumps(top))
    try:
        plots = read_plots(path)
    except InputError:
        return
    assert len(json.loads(encode_geojson(plots))["features"]) == 3
    assert encode_geopackage(plots).startswith(b"SQLite")


def test_fieldimager_qgis_8_and_9_a_turned_grid_in_serpentine_order(biomass, tmp_path):
    def placed(shape):
        turned = shapely.affinity.rotate(shape, 27, origin=(0, 0))
        return shapely.affinity.translate(turned, *ORIGIN)

    outer = placed(shapely.MultiPoint([(0, 0), (7.5, 0), (7.5, 20), (0, 20)]))
    corners = moved(shapely.get_coordinates(outer), UTM, "EPSG:4326")
    table = tmp_path / "corners.csv"
    table.write_text(
        "name;Lat;Lon\n" + "".join(f"c;{y};{x}\n" for x, y in corners).replace(".", ",")
    )
    layout = ("--rows", 3, "--columns", 4, "--size", "1.5x6", "--serpentine")
    places = [(row, 3 - n if row % 2 else n) for row in range(3) for n in range(4)]
    wanted = [placed(shapely.box(2 * c, 7 * r, 2 * c + 1.5, 7 * r + 6)) for r, c in places]
    for source in ([f"{x},{y}" for x, y in corners], [table]):
        biomass("plots", "grid", "--corners", *source, *layout, "--out", tmp_path / "g.gpkg")
        plots = read_plots(tmp_path / "g.gpkg")
        assert plots.ids == tuple(str(n) for n in range(1, 13))
        assert plots.columns["column"][3:6] == [4, 4, 3]
        assert shapely.hausdorff_distance(plots.to_crs(UTM).shapes, wanted).max() < 0.004


def test_grid_takes_western_longitudes_and_names_mistakes(biomass):
    a, b, c, d = "-96.2,40.5", "-96.1999,40.5", "-96.1999,40.5001", "-96.2,40.5001"
    grid = ("plots", "grid", "--rows", 2, "--columns", 3, "--corners")
    assert len(json.loads(biomass(*grid, a, b, c, d).out)["features"]) == 6
    assert "in order around" in biomass(*grid, a, c, b, d, code=2).err
    assert "do not fit" in biomass(*grid, a, b, c, d, "--size", "6x1.5", code=2).err
    swapped = [",".join(corner.split(",")[::-1]) for corner in (a, b, c, d)]
    assert "Longitude comes first" in biomass(*grid, *swapped, code=2).err
    assert (
        "--crs" in biomass(*grid, 5e5, 4e6, 500009, 4e6, 500009, 4000009, 5e5, 4000009, code=2).err
    )
    with pytest.raises(InputError, match=f"limit is {MAX_PLOTS:,}"):
        corner_grid([(0, 0), (9, 0), (9, 9), (0, 9)], 10**6, 10**6, pyproj.CRS(UTM))


def test_cells_cover_a_field_and_keep_their_ids_when_it_is_redrawn(tmp_path):
    field = shapely.Point(ORIGIN).buffer(50).difference(shapely.Point(ORIGIN).buffer(12))
    cells = square_cells(read_plots(write_plots(tmp_path / "a.geojson", [field])), 5)
    assert shapely.area(cells.shapes).sum() == pytest.approx(field.area, rel=0.02)
    assert shapely.covers(field.buffer(1e-6), cells.shapes).all()
    wider = read_plots(write_plots(tmp_path / "b.geojson", [field.buffer(7)], "EPSG:4326"))
    again = square_cells(wider, 5)
    outlines = [again.shapes[again.ids.index(name)] for name in cells.ids]
    assert shapely.covers(shapely.buffer(outlines, 1e-6), cells.shapes).all()
    with pytest.raises(InputError, match="limit"):
        square_cells(wider, 0.1)
