import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from edge_runtime.bundle import encode_bundle, read_bundle
from edge_runtime.errors import CheckError, InputError
from edge_runtime.formats.cloud import Cloud
from edge_runtime.formats.las import encode_las
from edge_runtime.formats.sample import MAX_SAMPLE_BYTES
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.base import ReadOptions
from edge_runtime.preprocess.cloud import CloudPreprocess
from edge_runtime.sim.crop import Stand, grow
from edge_runtime.sim.scanner import scan
from edge_runtime.sim.trial import simulate_plots

PLOT = next(simulate_plots(1, seed=11))


def scaled(factors):
    return encode_las(replace(PLOT.cloud, xyz=PLOT.cloud.xyz * factors))


@pytest.fixture(scope="module")
def predictor(wheat):
    return Predictor(wheat)


BAD = {
    "empty": (b"", "bad_input", "empty"),
    "truncated": (scaled(1)[:9000], "bad_input", "truncated"),
    "all NaN": (b"nan nan nan\n" * 100, "bad_input", "no finite points"),
    "photo": (b"\xff\xd8\xff\xe0" + bytes(99), "wrong_kind", "JPEG"),
    "JSON": (b'{"a": 1}', "wrong_kind", "not a PCD"),
    "millimetres": (scaled(1000), "out_of_range", "unit"),
    "feet": (scaled(1 / 0.3048), "out_of_range", "unit"),
    "z in centimetres": (scaled((1, 1, 100)), "out_of_range", "unit of z"),
    "upside down": (scaled((1, 1, -1)), "out_of_range", "base_m"),
    "sparse": (encode_las(Cloud(PLOT.cloud.xyz[::9], PLOT.cloud.classes[::9])), "low_density", ""),
    "flat": (scaled((1, 1, 0)), "bad_input", "one height"),
    "all ground": (
        encode_las(Cloud(PLOT.cloud.xyz, PLOT.cloud.classes * 0 + 2)),
        "out_of_range",
        "surface",
    ),
    "one point": (b"1 2 3\n" * 500, "no_ground", ""),
    "unclassified": (encode_las(Cloud(PLOT.cloud.xyz)), "no_ground", "classified"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_gets_a_status_and_no_number(predictor, name):
    data, status, cause = BAD[name]
    estimate = predictor.predict(data)
    assert (estimate.status, estimate.values["agb"].value) == (status, None)
    assert cause in estimate.detail


def test_options_override_what_the_bundle_recorded(wheat, predictor):
    plain = predictor.predict(scaled(1)).values["agb"].value
    converted = Predictor(wheat, ReadOptions(cloud_unit="mm")).predict(scaled(1000))
    assert converted.values["agb"].value == pytest.approx(plain, rel=0.002)
    estimated = Predictor(wheat, ReadOptions(ground="estimate")).predict(BAD["unclassified"][0])
    assert estimated.values["agb"].value == pytest.approx(plain, rel=0.01)
    assert Predictor(wheat, ReadOptions(ground="none")).predict(scaled(1)).status == "out_of_range"


def test_mild_extrapolation_keeps_its_value_and_is_flagged(predictor):
    rng = np.random.default_rng(0)
    tall = scan(grow(Stand(1, 200, 1.3, 1), (1.0, 1.0), rng), 20_000, rng)
    estimate = predictor.predict(encode_las(tall))
    assert estimate.status == "ok"
    assert estimate.values["agb"].value > 1200
    assert {"unusual_height_m", "simulated_model"} <= set(estimate.flags)


def test_the_demo_model_on_new_simulated_plots(predictor):
    plots = list(simulate_plots(100, seed=12))
    values = [predictor.predict(encode_las(plot.cloud, False)).values["agb"] for plot in plots]
    truth = np.array([plot.crop.dry_g_m2 for plot in plots])
    assert np.std([v.value for v in values] - truth) < 0.35 * truth.std()
    assert (
        0.82 <= np.mean([v.low <= t <= v.high for v, t in zip(values, truth, strict=True)]) <= 0.97
    )


def test_predict_writes_a_row_for_every_file(wheat, biomass, tmp_path):
    (tmp_path / "007.laz").write_bytes(scaled(1))
    (tmp_path / "=bad.LAZ").write_bytes(b"")
    good, bad = biomass("predict", wheat, tmp_path).rows
    assert list(good)[:5] == ["plot_id", "status", "agb", "agb_low", "agb_high"]
    assert (good["plot_id"], good["status"]) == ("007", "ok")
    assert float(good["agb_low"]) < float(good["agb"]) < float(good["agb_high"])
    assert (bad["plot_id"], bad["status"], bad["agb"]) == ("'=bad", "bad_input", "")


def test_neither_a_huge_file_nor_a_fault_ends_a_batch(wheat, biomass, tmp_path, monkeypatch):
    def read(self, data, options):
        return 1 / 0 if data == b"fault" else real(self, data, options)

    real = CloudPreprocess.read
    monkeypatch.setattr(CloudPreprocess, "read", read)
    (tmp_path / "a.laz").write_bytes(b"fault")
    with (tmp_path / "b.laz").open("wb") as sparse:
        sparse.truncate(MAX_SAMPLE_BYTES + 1)
    (tmp_path / "c.laz").write_bytes(scaled(1))
    rows = biomass("predict", wheat, tmp_path).rows
    assert [row["status"] for row in rows] == ["model_error", "too_large", "ok"]


def test_predict_never_writes_over_an_input(wheat, biomass, tmp_path):
    cloud = tmp_path / "cloud.csv"
    cloud.write_text("1,2,3\n")
    assert "one of the inputs" in biomass("predict", wheat, cloud, "--out", cloud, code=2).err
    assert cloud.read_text() == "1,2,3\n"


def rezipped(source, path, name, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for entry in old.namelist():
            new.writestr(entry, change(old.read(entry)) if entry == name else old.read(entry))
    return path


def test_a_damaged_or_newer_bundle_is_refused(wheat, tmp_path):
    path, whole = tmp_path / "x.bundle", wheat.read_bytes()
    flipped = whole[:3000] + bytes([whole[3000] ^ 1]) + whole[3001:]
    for data in (b"", whole[: len(whole) // 2], flipped):
        path.write_bytes(data)
        with pytest.raises(InputError, match="not a whole bundle"):
            read_bundle(path)
    with pytest.raises(InputError, match=r"head\.onnx does not match its hash"):
        read_bundle(rezipped(wheat, path, "head.onnx", lambda data: data + b"\0"))
    newer = rezipped(wheat, path, "manifest.json", lambda _: json.dumps({"format": 99}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        read_bundle(newer)


def test_a_model_that_misses_its_reference_outputs_does_not_serve(wheat, bundle_of, tmp_path):
    bundle, path = read_bundle(wheat), tmp_path / "x.bundle"
    other_head = read_bundle(bundle_of("height-profile")).files["head.onnx"]
    path.write_bytes(encode_bundle(bundle.manifest, bundle.files | {"head.onnx": other_head}))
    with pytest.raises(CheckError, match="reference outputs"):
        Predictor(path)


def test_changed_preprocessing_is_caught_by_the_example(wheat, tmp_path):
    def halve_scale(text):
        manifest = json.loads(text)
        manifest["model"]["preprocess"]["height_scale_m"] /= 2
        return json.dumps(manifest)

    with pytest.raises(CheckError, match="worst sample"):
        Predictor(rezipped(wheat, tmp_path / "x.bundle", "manifest.json", halve_scale))


def test_inspect_and_bench_describe_a_bundle(wheat, biomass):
    facts = json.loads(biomass("inspect", wheat, "--json").out)
    assert facts["simulated"] is True
    assert facts["preprocess"]["ground"] == "class"
    assert [facts["labels"][0][key] for key in ("unit", "basis", "per")] == ["g/m2", "dry", "area"]
    shown = biomass("bench", wheat, "--runs", 3).out
    assert all(word in shown for word in ("p99", "preprocess", "head", "samples a second", "MB"))
