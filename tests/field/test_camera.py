"""A camera over simulated swards, each one plot of two tiles."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
import shapely
import yaml

from edge_runtime.config import load_config
from edge_runtime.errors import InputError, SampleError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.survey import Survey
from edge_runtime.flight import read_layout, replay
from edge_runtime.formats.image import encode_png
from edge_runtime.formats.plots import LON_LAT, Plots, encode_geojson
from edge_runtime.predictor import Predictor
from edge_runtime.readings import UTC, Attitude, Fix, Frame
from edge_runtime.service import run_service
from edge_runtime.sim.flight import START_NS, SimulatedFlight
from edge_runtime.sim.flight_files import BUNDLE, write_flight
from edge_runtime.sim.sward import render_sward
from edge_runtime.sim.wire_photo import dji_jpeg
from edge_runtime.work import load_predictors
from tests.field.configs import edited
from tests.field.truth import current
from tests.rig import BIOMASS, DEVICE, Client

HERE = LocalFrame(8.9, 47.5)
IDS = ("1", "2", "10", "007")
PX_M, SIZE, FOCAL_PX, HEIGHT_M, CANOPY_M = 1024, (800, 600), 2048.0, 2.3, 0.3
SWARDS = [render_sward(np.random.default_rng([9, n])).pixels for n in range(8)]
# Plots of 0.5 by 0.25 m lie in a row to the east, 0.75 m apart. The top left is at (-1, 1).
GROUND = np.full((2 * PX_M, 5 * PX_M, 3), (112, 88, 66), np.uint8)
for n, sward in enumerate(SWARDS):
    left = PX_M + n // 2 * 768 + n % 2 * 256
    GROUND[768:1024, left : left + 256] = sward
STOPS_M = np.arange(-0.25, 3.3, 0.125)


def picture(east_m, north_m=0.125, turned=False):
    """Straight down, with north at the top. At 2 m, the scale is that of GROUND."""
    centre = ((east_m + 1) * PX_M - 0.5, (1 - north_m) * PX_M - 0.5)
    pixels = cv2.getRectSubPix(GROUND, SIZE, centre)
    return pixels[::-1, ::-1].copy() if turned else pixels


@pytest.fixture(scope="module")
def bundle(table_of, tmp_path_factory, biomass):
    folder = tmp_path_factory.mktemp("sward")
    small = ["size=64", "multiple=16", "model=test_vit", "pretrained=false"]
    label = ["--label", "agb", "--unit", "g/m2", "--footprint", "0.25x0.25"]
    options = ["--recipe", "dinov2-ridge", "--set", *small, "--out", folder / "run"]
    biomass("train", table_of("sward"), *label, *options)
    biomass("export", folder / "run", "--target", "cpu-fp32", "--out", folder / "sward.bundle")
    return folder / "sward.bundle"


@pytest.fixture(scope="module")
def expected(bundle):
    predictor = Predictor(bundle)
    tiles = [predictor.predict(encode_png(sward)).values["agb"].value for sward in SWARDS]
    assert np.std(tiles) > 15
    return dict(zip(IDS, np.mean(np.reshape(tiles, (4, 2)), axis=1), strict=True))


def configured(folder, bundle, **camera):
    boxes = shapely.box(0.75 * np.arange(4), 0, 0.75 * np.arange(4) + 0.5, 0.25)
    plots = Plots(IDS, HERE.shapes_in_degrees(boxes), LON_LAT)
    (folder / "plots.geojson").write_bytes(encode_geojson(plots))
    (folder / "photos").mkdir(exist_ok=True)
    fields = {
        "device": DEVICE,
        "bundle": str(bundle),
        "state_dir": "state",
        "mqtt": {"url": "mqtt://127.0.0.1:1"},
        "plots": {"file": "plots.geojson", "trim_m": 0},
        "camera": {"canopy_m": CANOPY_M, "flying_height_m": HEIGHT_M, "field_alt_m": 400, **camera},
        "sources": [{"type": "photos", "folder": "photos"}],
    }
    (folder / "c.yaml").write_text(yaml.safe_dump(fields))
    return load_config(folder / "c.yaml")


def take_photos(folder, stops_m=STOPS_M, turned=False, error_m=0.01, **angles):
    for n, east_m in enumerate(stops_m):
        place = (*HERE.degrees(east_m, 0.125), 400 + HEIGHT_M, HEIGHT_M)
        angles = {"yaw_deg": 0, **angles}
        timing = {"focal_px": FOCAL_PX, "taken_ns": START_NS + n * 2 * 10**9, "error_m": error_m}
        data = dji_jpeg(picture(east_m, turned=turned), *place, **timing, **angles)
        (folder / f"photos/DJI_{n:04}.JPG").write_bytes(data)


def values(rows):
    return {name: row.values["agb"].value for name, row in current(rows).items()}


def statuses(rows):
    return [current(rows)[name].status for name in IDS]


@pytest.mark.parametrize(
    "attitude",
    [
        {},
        {"turned": True, "yaw_deg": 180},
        {"turned": True, "roll_deg": 180},
        {"turned": True},  # stored upside down, against its tags
    ],
)
def test_each_plot_gets_the_mean_of_its_own_tiles(tmp_path, bundle, expected, attitude):
    config = configured(tmp_path, bundle, field_alt_m="home")
    take_photos(tmp_path, **attitude)
    rows = replay(config.model_copy(update={"samples": tmp_path / "samples"}))
    assert values(rows) == pytest.approx(expected, abs=5) and len(rows) == 4
    saved = cv2.imread(str(tmp_path / "samples/replay/images/007.2.png"))[..., ::-1]
    assert np.abs(saved.astype(int) - SWARDS[7]).mean() < 8


@pytest.mark.parametrize(
    ("camera", "photos", "status"),
    [
        ({}, {"error_m": None}, "poor_fix"),
        ({}, {"yaw_deg": 90}, "misaligned"),
        ({"field_alt_m": 352}, {}, "no_ground"),
        ({"size_px": [1600, 1200], "focal_px": 4096}, {}, "camera_changed"),
    ],
)
def test_photos_that_cannot_be_placed_say_why(tmp_path, bundle, camera, photos, status):
    config = configured(tmp_path, bundle, **camera)
    take_photos(tmp_path, STOPS_M[::2], **photos)
    assert statuses(replay(config)) == [status] * 4


def test_photos_taken_while_the_service_is_down_leave_their_plots_to_fly_again(
    tmp_path, bundle, expected, broker, biomass, caplog
):
    configured(tmp_path, bundle, max_angle_deg=8)
    take_photos(tmp_path)
    photos, card, path = sorted(tmp_path.glob("photos/*")), tmp_path / "card", tmp_path / "c.yaml"
    card.mkdir()

    def config(watch):
        sources = [{"type": "photos", "folder": "card", "watch": watch}]
        return load_config(edited(path, path.name, mqtt={"url": broker.url}, sources=sources))

    def fly_over(first_m, last_m):
        for photo, east_m in zip(photos, STOPS_M, strict=True):
            if first_m <= east_m < last_m:
                shutil.copy(photo, card)

    def to_fly_again():
        return sorted(row["plot_id"] for row in biomass("results", path, "--refly", "--csv").rows)

    watching, stop = config(watch=True), threading.Event()
    with Client(broker) as client, ThreadPoolExecutor(1) as pool:
        with subprocess.Popen([*BIOMASS, "run", path]) as killed:
            try:
                client.wait_online()
                fly_over(-1, 1.2)
                client.take("plots/sward/1", status="ok")
            finally:
                killed.kill()
        client.take("status", state="offline")
        client.seen.clear()
        fly_over(1.2, 2.3)
        service = pool.submit(run_service, watching, stop)
        try:
            client.wait_online()
            fly_over(2.3, 4)
            client.take("plots/sward/007", status="ok")
            assert to_fly_again() == ["10", "2"]
        finally:
            stop.set()
        service.result()
    assert to_fly_again() == ["10", "2"] and "Skipped the 21 photos" in caplog.text
    run_service(config(watch=False), threading.Event())
    found = {row["plot_id"]: float(row["agb"]) for row in biomass("results", path, "--csv").rows}
    assert found == pytest.approx(expected, abs=5)


def test_doctor_needs_a_photo_that_is_taken_while_it_listens(
    tmp_path, bundle, broker, biomass, monkeypatch
):
    monkeypatch.setattr("edge_runtime.preflight.LISTEN_S", 0.3)
    configured(tmp_path, bundle)
    take_photos(tmp_path, STOPS_M[:1])
    path = edited(tmp_path / "c.yaml", "c.yaml", mqtt={"url": broker.url})
    assert "the position error is 0.01 m" in biomass("doctor", path).out
    edited(path, "c.yaml", sources=[{"type": "photos", "folder": "photos", "watch": True}])
    assert "take a photo in the 0.3 s" in biomass("doctor", path, code=1).out


def video(edit, north_m=0.125, start_s=0):
    """Frames at 4 Hz from a vehicle that faces north and moves east, with its poses."""
    for n, east_m in enumerate(STOPS_M):
        stamps = ("ros", UTC, *[START_NS + start_s * 10**9 + n * 250_000_000] * 2)
        yield Fix(*stamps, *HERE.degrees(east_m, north_m), 400 + HEIGHT_M, 0.02)
        yield Attitude(*stamps, (0.5**0.5, 0, 0, 0.5**0.5))
        if frame := edit(east_m, Frame(*stamps, SIZE, partial(picture, east_m, north_m))):
            yield frame


def fly(config, readings):
    survey = Survey(config, read_layout(config), load_predictors(config), {})
    outputs = [*(output for x in readings for output in survey.handle(x)), *survey.finish()]
    return [row for output in outputs if isinstance(output, list) for row in output]


def test_a_stream_that_goes_black_stalls_and_returns_resized(tmp_path, bundle, expected):
    config = configured(tmp_path, bundle, size_px=list(SIZE), focal_px=FOCAL_PX)
    assert values(fly(config, video(lambda _, frame: frame))) == pytest.approx(expected, abs=5)

    def failing(east_m, frame):
        if 0.6 < east_m < 1.45:
            return replace(frame, pixels=lambda: np.zeros((600, 800, 3), np.uint8))
        if east_m > 2:
            return replace(frame, size=(400, 300), pixels=lambda: picture(east_m)[::2, ::2])
        return frame if east_m < 1.45 else None

    rows = fly(config, video(failing))
    assert statuses(rows) == ["ok", "underexposed", "camera_changed", "camera_changed"]


def test_a_video_camera_that_is_mounted_backwards_gives_no_value(tmp_path, bundle):
    config = configured(tmp_path, bundle, size_px=list(SIZE), focal_px=FOCAL_PX)
    readings = video(lambda x, frame: replace(frame, pixels=lambda: picture(x, turned=True)))
    assert statuses(fly(config, readings)) == ["misaligned"] * 4


def test_a_slanted_view_from_the_next_line_replaces_no_better_one(tmp_path, bundle):
    config = configured(tmp_path, bundle, size_px=list(SIZE), focal_px=FOCAL_PX)
    first = list(video(lambda _, frame: frame))
    assert fly(config, [*first, *video(lambda _, x: x, 0.25, 40)]) == fly(config, first)
    assert len(fly(config, [*first, *video(lambda _, x: x, 0.25, 600)])) == 8


def test_a_footprint_that_would_take_in_the_alleys_is_refused(tmp_path, bundle):
    config = configured(tmp_path, bundle)
    with pytest.raises(InputError, match="does not fit"):
        replay(
            config.model_copy(update={"plots": config.plots.model_copy(update={"trim_m": 0.05})})
        )


def test_one_damaged_frame_costs_no_plot(tmp_path, bundle, expected):
    def damaged():
        raise SampleError("bad_input", "the picture is damaged")

    config = configured(tmp_path, bundle, size_px=list(SIZE), focal_px=FOCAL_PX)
    readings = video(lambda x, frame: replace(frame, pixels=damaged) if x == 0.875 else frame)
    assert values(fly(config, readings)) == pytest.approx(expected, abs=5)


def test_a_camera_too_coarse_for_the_model_gives_no_value(tmp_path, bundle):
    def coarse(east_m, frame):
        pixels = cv2.resize(picture(east_m), (100, 75), interpolation=cv2.INTER_AREA)
        return replace(frame, size=(100, 75), pixels=lambda: pixels)

    config = configured(tmp_path, bundle, size_px=[100, 75], focal_px=FOCAL_PX / 8)
    assert statuses(fly(config, video(coarse))) == ["low_resolution"] * 4


def test_a_photo_model_with_no_footprint_is_refused_at_the_start(tmp_path, bundle_of):
    with pytest.raises(InputError, match="--footprint"):
        replay(configured(tmp_path, bundle_of("dinov2-ridge")))


def test_a_lidar_model_and_a_camera_model_share_a_service(tmp_path, bundle):
    flight = SimulatedFlight(2)
    settings = {
        "bundle": [str(BUNDLE), str(bundle)],
        "camera": {"canopy_m": 0, "flying_height_m": 8, "field_alt_m": "home"},
        "sources": [
            {"type": "velodyne", "file": "lidar.pcap"},
            {"type": "mavlink", "file": "autopilot.tlog"},
            {"type": "photos", "folder": "photos"},
        ],
    }
    (tmp_path / "photos").mkdir()
    pixels, centre = np.tile(SWARDS[0][::2, ::2], (28, 28, 1)), flight.plots.shapes[1].centroid
    photo = dji_jpeg(pixels, centre.x, centre.y, 148, 8, -27, 4096, START_NS, error_m=0.02)
    (tmp_path / "photos/DJI_0001.JPG").write_bytes(photo)
    rows = replay(load_config(write_flight(tmp_path, flight, **settings)))
    done = {(row.model, row.plot_id) for row in rows if row.status == "ok"}
    assert done == {(model, x) for model in (BUNDLE.stem, "sward") for x in flight.plots.ids}
