import numpy as np
import pytest
import rasterio
import rasterio.features
import rasterio.warp
import shapely
import shapely.affinity
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.errors import InputError
from edge_runtime.field.tiles import enclosing
from edge_runtime.formats.image import encode_tiff
from edge_runtime.mapping.cutouts import cut_bands, cut_photo
from edge_runtime.mapping.field import FieldFiles
from edge_runtime.mapping.heights import describe_plots
from edge_runtime.mapping.mosaic import inside
from edge_runtime.mapping.opening import open_field
from edge_runtime.preprocess.base import ReadOptions
from edge_runtime.sim.orchard import BANDS, PIXEL_M, TILE, render_tree
from tests.mapping.fields import ORIGIN, UTM, values, write_plots, write_raster

TREES = [render_tree(np.random.default_rng(n))[0].astype(np.float32) for n in range(4)]
ORCHARD = np.moveaxis(np.hstack(TREES), 2, 0)
SPOTS = shapely.points([ORIGIN + np.array([n + 0.5, -0.5]) * TILE * PIXEL_M for n in range(4)])


@pytest.fixture(scope="module")
def model(bundle_of):
    return bundle_of("spectral-cnn")


@pytest.fixture(scope="module")
def alone(model, biomass, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    for n, tile in enumerate(TREES):
        (folder / f"{n}.tif").write_bytes(encode_tiff(tile, BANDS, PIXEL_M))
    found = values(biomass("predict", model, folder).rows, "yield")
    assert len(set(found) - {None}) == 4
    return found


@pytest.fixture
def predict(model, biomass, tmp_path):
    trees = write_plots(tmp_path / "trees.geojson", SPOTS, "EPSG:4326")
    return lambda *args, code=0: biomass("predict", model, *args, "--plots", trees, code=code)


def test_tree_positions_give_crown_centred_tiles(predict, alone, tmp_path):
    mosaic = write_raster(tmp_path / "m.tif", ORCHARD, ORIGIN, PIXEL_M, bands=BANDS)
    assert values(predict(mosaic).rows, "yield") == alone


def test_tiles_and_single_bands_make_one_mosaic(predict, alone, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    for band, plane in zip(BANDS, ORCHARD, strict=True):
        write_raster(folder / f"west_{band}.tif", plane[:, :90], ORIGIN, PIXEL_M)
        corner = ORIGIN + np.array([90 * PIXEL_M, 0])
        write_raster(folder / f"east_{band}.tif", plane[:, 90:], corner, PIXEL_M)
    assert values(predict(folder).rows, "yield") == alone
    write_raster(folder / "later_nir.tif", ORCHARD[2], ORIGIN, PIXEL_M)
    assert "same ground" in predict(folder, code=2).err


def test_unnamed_bands_are_asked_for(predict, alone, tmp_path):
    mosaic = write_raster(tmp_path / "m.tif", ORCHARD[::-1], ORIGIN, PIXEL_M)
    assert "--bands" in predict(mosaic, code=2).err
    assert values(predict(mosaic, "--bands", ",".join(BANDS[::-1])).rows, "yield") == alone


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857"])
def test_a_finer_mosaic_in_any_crs_is_resampled(predict, alone, tmp_path, crs):
    fine = ORCHARD.repeat(5, 1).repeat(5, 2)
    with rasterio.open(write_raster(tmp_path / "m.tif", fine, ORIGIN, PIXEL_M / 5)) as raster:
        warped, place = rasterio.warp.reproject(
            fine, src_transform=raster.transform, src_crs=UTM, dst_crs=crs, dst_nodata=0
        )
    path = tmp_path / "warped.tif"
    with rasterio.open(path, "w", "GTiff", *warped.shape[::-1], crs, place, "float32") as raster:
        raster.write(warped)
        raster.descriptions = BANDS
    assert values(predict(path).rows, "yield") == pytest.approx(alone, rel=0.05)


def test_a_coarse_mosaic_and_gaps_give_no_value(predict, alone, tmp_path):
    path = write_raster(tmp_path / "m.tif", ORCHARD[:, ::2, ::2], ORIGIN, 0.6, bands=BANDS)
    assert {row["status"] for row in predict(path).rows} == {"low_resolution"}
    holed = ORCHARD[:, :, :215].copy()
    holed[:, :, 61:90] = 0  # a gap that the file does not declare
    rows = predict(write_raster(path, holed, ORIGIN, PIXEL_M, bands=BANDS)).rows
    assert [row["status"] for row in rows] == ["ok", "low_coverage"] * 2
    assert values(rows, "yield")[::2] == alone[::2]


@given(st.integers(0, 2**32))
def test_masks_equal_gdal_s(seed):
    rng = np.random.default_rng(seed)
    discs = shapely.buffer(shapely.points(rng.uniform(-5, 45, (4, 2))), rng.uniform(1, 20, 4))
    shape = shapely.union_all(discs[:3]).difference(discs[3]).union(shapely.box(1.2, 1.2, 3.1, 3.1))
    rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shape)))
    wanted = rasterio.features.geometry_mask([shape], (30, 40), rasterio.Affine.identity())
    assert (inside(list(rings), 40, 30) == ~wanted).all()


def test_a_turned_plot_is_cut_flat_and_the_alley_stays_out(tmp_path):
    """Red and green count the centimetres along and across the plot. Blue marks the alley."""
    plot = shapely.affinity.rotate(shapely.box(0, 0, 2, 1), 27, origin=(0, 0))
    y, x = (np.mgrid[:300, :300] + 0.5) * 0.01
    x, y, turn = x - 0.7, 2.4 - y, np.radians(27)
    along, across = x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)
    planes = np.array([along * 100, across * 100, 255 * ~shapely.contains_xy(plot, x, y)])
    corner = ORIGIN + np.array([-0.7, 2.4])
    mosaic = write_raster(
        tmp_path / "m.tif", planes.clip(0, 255).round().astype("u1"), corner, 0.01
    )
    plots = write_plots(tmp_path / "p.geojson", [shapely.affinity.translate(plot, *ORIGIN)])
    files = FieldFiles([mosaic], plots)
    with open_field(files, files.read_plots(), ReadOptions(), False, 1) as field:
        shape = field.shapes[0]
        photo, covered = cut_photo(field.mosaic, enclosing(shape), shape)
        coarse, _ = cut_bands(field.mosaic, shape, shape, 0.1)
    rows, columns = np.mgrid[:100, :200] + 0.5
    assert (photo.size, covered) == ((200, 100), 1)
    errors = photo.pixels[..., :2] - np.dstack([columns, 100 - rows])
    assert np.abs(errors).max() <= 1.5 and np.abs(errors.mean(axis=(0, 1))).max() < 0.1
    assert coarse.valid.sum() == pytest.approx(200, abs=8)
    assert not coarse.pixels[coarse.valid][:, 2].any()


@pytest.mark.parametrize(
    ("unit", "unit_m"), [("ft", 0.3048), ("mm", 0.001), ("", 1), ("US_survey_foot", 1200 / 3937)]
)
def test_heights_from_a_surface_model(tmp_path, biomass, wheat, unit, unit_m):
    surface = np.full((60, 60), 100.75 / unit_m, np.float32)
    surface[12, 12] = -9999
    dsm = write_raster(tmp_path / "dsm.tif", surface, ORIGIN, 0.05)
    with rasterio.open(dsm, "r+") as raster:
        raster.units = [unit]
    dtm = write_raster(tmp_path / "dtm.tif", np.full((4, 4), 100, np.float32), ORIGIN, 1)
    box = shapely.box(*ORIGIN + np.array([0.5, -1.5]), *ORIGIN + np.array([1.5, -0.5]))
    plots = write_plots(tmp_path / "p.geojson", [box])
    (row,) = biomass("inspect", dsm, "--plots", plots, "--ground", dtm).rows
    assert (row["points"], row["mean_m"]) == ("399", "0.75")
    photo = write_raster(tmp_path / "rgb.tif", np.full((3, 4, 4), 100, "u1"), ORIGIN, 1)
    assert "3 bands" in biomass("inspect", dsm, "--plots", plots, "--ground", photo, code=2).err
    assert "--ground" in biomass("predict", wheat, dsm, "--plots", plots, code=2).err


@settings(max_examples=120)
@given(st.sampled_from(["none", "deflate"]), st.integers(0, 2**32))
def test_a_damaged_mosaic_is_cut_or_refused(tmp_path_factory, compress, seed):
    folder, rng = tmp_path_factory.mktemp("damaged"), np.random.default_rng(seed)
    blocks = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": compress}
    path = write_raster(folder / "m.tif", ORCHARD[:2, :32, :32], ORIGIN, 1, **blocks)
    data = bytearray(path.read_bytes())
    for _ in range(3):
        data[int(rng.random() ** 2 * 600)] = rng.integers(256)
    path.write_bytes(data[: rng.integers(len(data))] if seed % 5 == 0 else data)
    files = FieldFiles([path], write_plots(folder / "p.geojson", [SPOTS[0].buffer(8)]))
    try:
        assert len(describe_plots(files, ReadOptions())) == 1
    except InputError as error:
        assert str(error)
