from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from edge_runtime.formats.cloud import Cloud
from edge_runtime.formats.image import encode_tiff
from edge_runtime.formats.las import encode_las
from edge_runtime.formats.sample import read_cloud, read_image
from edge_runtime.predictor import Predictor
from edge_runtime.sim import orchard
from edge_train.explain_picture import draw_png
from edge_train.explaining import explain

PINNED = Path(__file__).parents[1] / "formats/1"


def sample_of(table, rank=-3):
    """The file of one of the heaviest samples."""
    rows = [line.split(",") for line in table.read_text().splitlines()]
    column = next(n for n, name in enumerate(rows[0]) if name in ("agb", "dry", "yield"))
    return table.parent / sorted(rows[1:], key=lambda row: float(row[column]))[rank][0]


@pytest.mark.parametrize("recipe", ["height-profile", "voxel-index"])
def test_the_standing_half_of_a_plot_drives_its_value(recipe, bundle_of, trial, tmp_path):
    cloud = read_cloud(sample_of(trial).read_bytes())
    xyz, soil = cloud.xyz.copy(), np.median(cloud.xyz[cloud.classes == 2, 2])
    short = (xyz[:, 0] < np.median(xyz[:, 0])) & (cloud.classes != 2)
    xyz[short, 2] = soil + (xyz[short, 2] - soil) / 20
    (tmp_path / "half.laz").write_bytes(encode_las(Cloud(xyz, cloud.classes)))
    found = explain(Predictor(bundle_of(recipe)), tmp_path / "half.laz", cells=32)
    x, effects = found.sample.points[:, 0], found.heat
    assert effects[x > np.median(x)].mean() > 3 * abs(effects[x < np.median(x)].mean())


def test_the_plant_and_not_the_backdrop_drives_a_side_view(bundle_of, table_of):
    found = explain(Predictor(bundle_of("fractal")), sample_of(table_of("pots")), cells=36)
    green = found.sample.pixels.astype(int) @ [-1, 2, -1] >= 20
    plant = np.bincount(found.cells[green], minlength=len(found.effects))
    assert found.effects[plant.argmax()] > 2 * np.abs(found.effects[plant == 0]).max()
    assert draw_png(found, "pot").startswith(b"\x89PNG")


def test_a_tile_has_an_effect_for_each_band_and_none_where_there_is_no_data(
    bundle_of, table_of, tmp_path
):
    pixels = read_image(sample_of(table_of("orchard")).read_bytes()).pixels.astype(np.float32)
    pixels[: len(pixels) // 2 - 7] = np.nan
    (tmp_path / "t.tif").write_bytes(encode_tiff(pixels, orchard.BANDS, orchard.PIXEL_M))
    found = explain(Predictor(bundle_of("spectral-cnn")), tmp_path / "t.tif", cells=16)
    assert (found.cells[:3] == -1).all()
    assert list(found.bands) == list(orchard.BANDS)
    assert found.effects.sum() > 0  # The tree is above the mean, which fills hidden cells.


@pytest.mark.parametrize(
    ("name", "kind"),
    [("cloud", "wheat"), ("photo", "sward"), ("bands", "orchard")],
)
def test_every_kind_of_bundle_gives_a_picture(name, kind, biomass, table_of, tmp_path):
    source, out = sample_of(table_of(kind), 12), tmp_path / "out.png"
    if name == "cloud":
        source = PINNED / "plots/clouds/sim-001.laz"
    copy = tmp_path / f"$a^{{$ b{source.suffix}"
    copy.write_bytes(source.read_bytes())
    biomass("explain", PINNED / f"{name}.bundle", copy, "--cells", 8, "--out", out)
    with PIL.Image.open(out) as picture:
        assert len(picture.convert("RGB").getcolors(1 << 24)) > 256


def test_a_cloud_can_be_saved_and_mistakes_are_named(biomass, bundle_of, trial, tmp_path):
    command = ["explain", bundle_of("height-profile"), sample_of(trial), "--cells", 8]
    biomass(*command, "--out", tmp_path / "c.ply")
    assert 3500 < len(read_cloud((tmp_path / "c.ply").read_bytes()).xyz) <= 4000
    assert "Did you mean 'agb'?" in biomass(*command, "--label", "agbb", code=2).err
    assert "no value to explain" in biomass(*command[:2], trial, code=2).err
