"""Geometry against pyproj, SciPy and real photos, with nothing from our simulator."""

import cv2
import laspy
import numpy as np
import pyproj
import pytest
from scipy.spatial.transform import Rotation, Slerp

from edge_runtime.field.camera import View, tagged_pose
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.navigation import Navigator
from edge_runtime.field.photos import Photos
from edge_runtime.field.placing import place
from edge_runtime.field.settings import Camera, Lidar, PoseSettings
from edge_runtime.field.tiles import Tile
from edge_runtime.readings import UTC, Attitude, Fix, Frame, Scan
from edge_runtime.sources.conventions import from_angles
from tests.sources.feeds import read_all, source

TO_EARTH = pyproj.Transformer.from_crs("EPSG:4979", "EPSG:4978", always_xy=True)
FORWARD_RIGHT_DOWN = np.array([1, -1, -1])
START_NS = 1_800_000_000 * 10**9


def north_east_down(lon, lat):
    """Its axes, as columns in earth-centred coordinates."""
    return Rotation.from_euler("ZY", [lon, -90 - lat], degrees=True).as_matrix()


@pytest.mark.parametrize(("lon", "lat"), [(146.42, -34.61), (11.99, 63.4), (179.9999, -16.8)])
def test_points_land_where_pyproj_and_scipy_put_them(lon, lat):
    """The reference works in north-east-down, and through the earth's centre."""
    rng = np.random.default_rng(0)
    times_s = np.arange(0, 0.5, 0.1)
    lons, lats = (lon + times_s * 4e-4 + 180) % 360 - 180, lat + times_s * 2e-5
    alts_m = 320 + times_s
    yaw_pitch_roll = np.array([160.0, -6, 4]) + np.outer(times_s, [90, 20, -30])  # Yaw wraps.
    lidar = Lidar(
        lever_arm_m=(0.2, -0.1, -0.3),
        mount_deg=(5, 80, -20),
        boresight_deg=(1, -2, 3),
        lag_s=0.03,
        max_angle_deg=180,
    )
    xyz = (rng.normal(0, 3, (500, 3)) + np.array([15, 0, 0])).astype(np.float32)
    after_s = rng.uniform(0, 0.2, 500).astype(np.float32)

    at_s = 0.15 + after_s.astype(float) - lidar.lag_s
    mount = Rotation.from_euler("xyz", [lidar.boresight_deg, lidar.mount_deg], degrees=True)
    body = ((mount[0] * mount[1]).apply(xyz) + lidar.lever_arm_m) * FORWARD_RIGHT_DOWN
    local = Slerp(times_s, Rotation.from_euler("ZYX", yaw_pitch_roll, degrees=True))(at_s).apply(
        body
    )
    track = TO_EARTH.transform(lons, lats, alts_m)
    earth = np.column_stack([np.interp(at_s, times_s, axis) for axis in track])
    earth += local @ north_east_down(lons[2], lats[2]).T

    frame = LocalFrame(lon - 0.004, lat + 0.002)
    navigator = Navigator(frame, PoseSettings(), lidar, None)
    for n, time_s in enumerate(times_s):
        stamps = ("autopilot", UTC, *[START_NS + round(time_s * 1e9)] * 2)
        navigator.take(Fix(*stamps, lons[n], lats[n], alts_m[n], 0.02))
        navigator.take(Attitude(*stamps, from_angles(*np.radians(yaw_pitch_roll[n, ::-1]))))
    scan = Scan("lidar", UTC, START_NS + 150_000_000, START_NS + 400_000_000, xyz, after_s)
    (sighting,) = navigator.take(scan)
    x, y, z = place(scan, sighting.poses, lidar).T
    ours = np.column_stack(TO_EARTH.transform(*frame.degrees(x, y), z))
    assert np.linalg.norm(ours - earth, axis=1).max() < 0.003


def test_a_cut_shows_what_lies_on_the_ground_through_a_tilted_distorting_lens():
    distortion = (-0.25, 0.08, 0.002, -0.001, 0.0)
    camera = Camera(
        size_px=(1280, 960),
        focal_px=900,
        centre_px=(650, 470),
        distortion=distortion,
        canopy_m=0,
        flying_height_m=5,
    )
    turn = Rotation.from_euler("xyz", [4, 78, 35], degrees=True)
    position, pixels = np.array([10.0, 20, 105]), np.zeros((960, 1280, 3), np.uint8)
    tile = Tile(np.array([12.2, 20.3]), np.array([[0.6, 0.8], [-0.8, 0.6]]), (2, 1), 2)
    marks = {0: (0.7, 0.3), 1: (-0.5, 0.1), 2: (0.1, -0.35)}  # by colour: along, and to the left
    for colour, mark in marks.items():
        ahead, left, top = turn.inv().apply([*(tile.centre + mark @ tile.axes), 100] - position)
        x, y = -left / ahead, -top / ahead
        (k1, k2, p1, p2, _), r2 = distortion, x * x + y * y
        radial = 1 + k1 * r2 + k2 * r2**2
        u = 650 + 900 * (x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x))
        v = 470 + 900 * (y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y)
        pixels[round(v) - 2 : round(v) + 3, round(u) - 2 : round(u) + 3, colour] = 255
    frame = Frame("camera", UTC, 0, 0, (1280, 960), lambda: pixels)
    view = View.of(frame, np.column_stack([turn.as_matrix(), position]), camera)
    image = view.cut(pixels, tile, 100)
    height, width = image.pixels.shape[:2]
    for colour, mark in marks.items():
        row, column = np.argwhere(image.pixels[..., colour] > 127).mean(axis=0) + 0.5
        assert (2 * column / width - 1, 0.5 - row / height) == pytest.approx(mark, abs=0.008)
    assert image.pixel_m == pytest.approx(5.5 / 900, rel=0.15)


@pytest.fixture(scope="module")
def brighton(data):
    """Two real photos with their views, and the altitude of the ground."""
    frames = read_all(source("photos", folder=data / "formats/photos/brighton"))
    camera, tag = Camera(canopy_m=0, flying_height_m=40), frames[0].geotag
    local = LocalFrame(tag.lon, tag.lat)
    photos = Photos(camera, local)
    placed = [pair for frame in frames for pair in photos.take(frame)]
    views = [View.of(frame, pose, camera) for frame, pose in placed]
    return frames, views, local, tag.alt_m - tag.above_home_m


def test_two_real_photos_place_the_same_ground_within_their_gps_error(brighton):
    frames, views, _, ground_m = brighton
    greys = [cv2.cvtColor(frame.pixels()[::4, ::4], cv2.COLOR_RGB2GRAY) for frame in frames]
    found = [cv2.SIFT_create(3000).detectAndCompute(grey, None) for grey in greys]
    pairs = cv2.BFMatcher().knnMatch(found[0][1], found[1][1], k=2)
    clear = [best for best, second in pairs if best.distance < 0.6 * second.distance]
    first = views[0].on_ground(4 * np.array([found[0][0][x.queryIdx].pt for x in clear]), ground_m)
    second = views[1].on_ground(4 * np.array([found[1][0][x.trainIdx].pt for x in clear]), ground_m)
    apart_m = np.median(np.linalg.norm(first - second, axis=1))
    print(f"{len(clear)} features, {apart_m:.1f} m apart")  # for docs/flight.md
    assert len(clear) > 30 and apart_m < frames[0].geotag.error_m <= 3
    assert np.linalg.norm(views[0].position - views[1].position) > 13


def test_real_photos_stored_upside_down_match_the_sites_own_cloud_once_turned(data, brighton):
    frames, views, local, _ = brighton
    cloud = laspy.read(data / "formats/las/brighton_model.laz").points[::20]
    to_local = pyproj.Transformer.from_crs("EPSG:32615", local.crs, always_xy=True)
    points = np.column_stack([*to_local.transform(cloud.x, cloud.y), cloud.z])
    tagged = tagged_pose(frames[1].geotag, Camera(canopy_m=0, flying_height_m=40), local)

    def likeness(view):
        pixels = view.pixels_of(points)
        seen = ~np.isnan(pixels[:, 0])
        column, row = pixels[seen].astype(int).T
        return np.corrcoef(frames[1].pixels()[row, column, 2], cloud.blue[seen])[0, 1]

    as_tagged = View.of(frames[1], tagged, Camera(canopy_m=0, flying_height_m=40))
    assert likeness(views[1]) > 0.4 > 0.15 > likeness(as_tagged)
