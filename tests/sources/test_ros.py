import json
import math
import shutil
import socket
from contextlib import contextmanager

import numpy as np
import pyproj
import pytest
import zenoh
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.writer import Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from edge_runtime.errors import InputError
from edge_runtime.readings import ARRIVAL, UTC, Attitude, Fix, Frame, Scan
from edge_runtime.sources import ros
from edge_runtime.sources.facts import stream_facts
from tests.rig import HOST
from tests.sources import feeds
from tests.sources.feeds import T0, S, of, read_all, source, turned

STORE = get_typestore(Stores.ROS2_HUMBLE)
MCAP = "ros/ouster_os1_ros1profile.mcap"
CODES = {"u1": 2, "u2": 4, "u4": 6, "f4": 7, "f8": 8}
# Each field's type and offset, and the point's step.
XYZ = {"x": ("f4", 0), "y": ("f4", 4), "z": ("f4", 8)}
LAYOUTS = {
    "livox": (XYZ | {"intensity": ("f4", 12), "line": ("u1", 17), "timestamp": ("f8", 18)}, 26),
    "ouster": (XYZ | {"intensity": ("f4", 16), "t": ("u4", 20), "ring": ("u1", 26)}, 48),
    "velodyne": (XYZ | {"ring": ("u2", 16), "time": ("f4", 18)}, 22),
    "hesai": ({"timestamp": ("f8", 1), "z": ("f8", 9), "x": ("f8", 17), "y": ("f8", 25)}, 35),
}


def make(kind, *fields):
    return STORE.types[kind.replace("/", "/msg/")](*fields)


def header(stamp_ns=T0, frame="sensor"):
    return make("std_msgs/Header", make("builtin_interfaces/Time", *divmod(stamp_ns, S)), frame)


def cloud(layout, xyz, times, rows=1, padding=0, order="<", seed=0, **head):
    fields, step = LAYOUTS[layout]
    names = [str(name) for name in np.random.default_rng(seed).permutation(list(fields))]
    formats, offsets = [order + fields[n][0] for n in names], [fields[n][1] for n in names]
    table = np.zeros(
        len(xyz), {"names": names, "formats": formats, "offsets": offsets, "itemsize": step}
    )
    table["x"], table["y"], table["z"] = xyz.T
    table[next(name for name in names if name[0] == "t")] = times
    data = np.pad(table.view(np.uint8).reshape(rows, -1), [(0, 0), (0, padding)], constant_values=7)
    described = [
        make("sensor_msgs/PointField", n, fields[n][1], CODES[fields[n][0]], 1) for n in names
    ]
    shape = rows, len(xyz) // rows, described, order == ">", step, data.shape[1]
    return make("sensor_msgs/PointCloud2", header(**head), *shape, data.ravel(), False)


def fix(status=0, variance=0.0004, kind=2, stamp_ns=T0):
    status = make("sensor_msgs/NavSatStatus", status, 1)
    place = -34.6, 146.4, 120.0, np.eye(3).ravel() * variance, kind
    return make("sensor_msgs/NavSatFix", header(stamp_ns), status, *place)


def imu(xyzw, variance=0.0):
    still = [make("geometry_msgs/Vector3", 0.0, 0.0, 0.0), np.zeros(9)] * 2
    turn = make("geometry_msgs/Quaternion", *xyzw)
    return make("sensor_msgs/Imu", header(), turn, np.full(9, variance), *still)


def odometry(x, y):
    point, zero = make("geometry_msgs/Point", x, y, 9.0), make("geometry_msgs/Vector3", 0, 0, 0)
    pose = make("geometry_msgs/Pose", point, make("geometry_msgs/Quaternion", 0, 0, 0, 1))
    twist = make(
        "geometry_msgs/TwistWithCovariance", make("geometry_msgs/Twist", zero, zero), np.zeros(36)
    )
    pose = make("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
    return make("nav_msgs/Odometry", header(), "base_link", pose, twist)


def cdr(message):
    return bytes(STORE.serialize_cdr(message, message.__msgtype__))


def decoded(*messages, **keys):
    packets = [(f"cdr {each.__msgtype__} /a", T0 + S, cdr(each)) for each in messages]
    return feeds.decoded(source("ros", file="x", **keys), packets)


def bag(data, name, *topics, **keys):
    return read_all(source("ros", file=data / "formats" / name, topics=topics, **keys))


@pytest.mark.parametrize(
    "name",
    [
        "nebula_vlp16/",
        "novatel_bestpos.bag",
        "novatel_bestpos.db3",
        "spot_raw.bag",
        "spot_compressed.bag",
        MCAP[4:],
    ],
)
def test_every_topic_of_a_real_bag(data, name):
    want = feeds.expected(data, f"ros/{name}")["topics"]
    found = stream_facts(data / "formats/ros" / name)["topics"]
    assert {t: found[t]["messages"] for t in found} == {t: want[t]["count"] for t in want}
    for topic, told in want.items():
        kind = told["type"].rpartition("/")[2]
        if kind not in ("NavSatFix", "Image", "CompressedImage", "PointCloud2"):
            continue
        readings = bag(data, f"ros/{name}", topic)
        assert len(readings) == told["count"]
        for reading, end in (readings[0], "first"), (readings[-1], "last"):
            facts = told[end]
            assert reading.received_ns == told[f"{end}_log_ns"]
            if kind == "NavSatFix":
                assert [reading.lat, reading.lon, reading.alt_m] == list(facts.values())[:3]
            elif kind == "PointCloud2":
                xyz = reading.xyz
                assert len(xyz) == facts["points"] - facts["all_zero_points"]
                assert [*xyz.min(0), *xyz.max(0)] == pytest.approx(
                    facts["min"] + facts["max"], abs=1e-4
                )
                assert xyz.sum(0, float) / facts["points"] == pytest.approx(facts["mean"], abs=1e-4)
                assert 0.09 < np.ptp(reading.after_s) < 0.11
            else:
                width, height = facts.get("size") or (facts["width"], facts["height"])
                bands = 3 if "rgb8" in str(facts) else 1
                assert reading.size == (width, height)
                assert reading.pixels().shape == (height, width, bands)


def test_real_velodyne_packets_in_a_bag(data):
    want = feeds.expected(data, "ros/nebula_vlp16/")["scans"]["scans"]
    for scan, told in zip(bag(data, "ros/nebula_vlp16"), want, strict=True):
        assert (len(scan.xyz), scan.received_ns) == (told["points"], told["log_ns"])
        assert [*scan.xyz.min(0), *scan.xyz.max(0)] == pytest.approx(
            told["min"] + told["max"], abs=1e-4
        )
        assert scan.after_s.min() >= 0 and 0.095 < scan.after_s.max() < 0.105


@pytest.mark.parametrize("name", ["ros/novatel_bestpos.bag", "ros/novatel_bestpos.db3"])
def test_real_odometry_on_a_map_agrees_with_the_fixes(data, name):
    keys = {"odometry_crs": "EPSG:32611", "odometry_north": "geographic"}
    readings, fixes = bag(data, name, "/novatel/oem7/odom", **keys), bag(data, name)
    places = [[(f.lon, f.lat, f.alt_m) for f in of(Fix, each)] for each in (readings, fixes)]
    assert np.array(places[0]) == pytest.approx(np.array(places[1]), abs=2e-7)
    assert len(of(Attitude, readings)) == len(fixes)
    told = feeds.expected(data, name)["topics"]["/novatel/oem7/odom"]
    to_map = pyproj.Transformer.from_crs(4326, 32611, always_xy=True)
    for place, end in (places[0][0], "first"), (places[0][-1], "last"):
        assert to_map.transform(*place) == pytest.approx(told[end]["xyz"], abs=1e-6)


def test_a_real_imu_with_zero_quaternions_gives_no_attitude(data):
    with pytest.raises(InputError, match="the IMU gives no orientation"):
        bag(data, MCAP, "/os1_cloud_node/imu")


def test_topics_must_be_clear(data):
    with pytest.raises(InputError, match="all give frames"):
        bag(data, MCAP)
    with pytest.raises(InputError, match="Did you mean '/os1_cloud_node/points'"):
        bag(data, MCAP, "/os1_cloud_node/point")
    with pytest.raises(InputError, match="needs odometry_north"):
        bag(data, "ros/novatel_bestpos.bag", "/novatel/oem7/odom")


@pytest.mark.parametrize("name", ["novatel_bestpos.bag", "novatel_bestpos.db3"])
def test_a_damaged_bag_is_named(data, tmp_path, name):
    (tmp_path / name).write_bytes((data / "formats/ros" / name).read_bytes()[:9000])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_all(source("ros", file=tmp_path / name))


def test_a_split_mcap_bag_whose_last_part_was_cut_off(tmp_path):
    for part in (9, 10):
        with (tmp_path / f"run_{part}.mcap").open("wb") as file:
            writer = Writer(file, chunk_size=1)
            writer.start("ros2")
            schema = writer.register_schema("sensor_msgs/msg/NavSatFix", "ros2msg", b"")
            channel = writer.register_channel("/fix", "cdr", schema)
            for at_ns in range(T0 + part * S, T0 + part * S + 5):
                writer.add_message(channel, at_ns, cdr(fix(stamp_ns=at_ns)), at_ns)
            cut = file.tell() - 80
            writer.finish()
            if part == 10:
                file.truncate(cut)
    stamps = [each.stamp_ns - T0 for each in read_all(source("ros", file=tmp_path))]
    assert stamps == [9 * S + n for n in range(5)] + [10 * S + n for n in range(4)]


def test_a_compressed_bag(data, tmp_path):
    import zstandard

    folder = shutil.copytree(
        data / "formats/ros/nebula_vlp16", tmp_path / "bag", copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    (part,), about = folder.glob("*.db3"), folder / "metadata.yaml"
    part.with_suffix(".db3.zstd").write_bytes(zstandard.compress(part.read_bytes()))
    part.unlink()
    text = about.read_text().replace(".db3", ".db3.zstd").replace('mode: ""', "mode: FILE")
    about.write_text(text.replace('compression_format: ""', "compression_format: zstd"))
    assert len(read_all(source("ros", file=folder))) == 4


@settings(max_examples=60)
@given(
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from([1, 2, 6]),
    st.integers(0, 13),
    st.sampled_from("<>"),
    st.integers(0, 99),
    st.sampled_from([T0 + 123_456_789, 5000 * S]),
)
def test_any_layout_of_a_point_cloud(layout, rows, padding, order, seed, stamp_ns):
    """common_interfaces 197."""
    xyz = np.random.default_rng(seed).uniform(-30, 30, (60, 3)).astype(np.float32)
    xyz[3], xyz[20, 1], xyz[31, 2] = 0, np.nan, np.inf
    after_s = np.linspace(0, 0.1, 60) - (0.1 if layout == "velodyne" else 0)
    times = {
        "livox": stamp_ns + after_s * S,
        "ouster": after_s * S,
        "hesai": stamp_ns / S + after_s,
    }
    message = cloud(
        layout, xyz, times.get(layout, after_s), rows, padding, order, seed, stamp_ns=stamp_ns
    )
    (scan,), _ = decoded(message)
    assert np.array_equal(scan.xyz, np.delete(xyz, [3, 20, 31], 0)) and scan.xyz.flags.c_contiguous
    assert scan.after_s == pytest.approx(np.delete(after_s, [3, 20, 31]), abs=1e-6)
    assert scan.stamp_ns == stamp_ns and (scan.clock == UTC) == (stamp_ns > T0)


def test_clouds_that_would_be_placed_wrongly_are_refused():
    xyz, times = np.ones((4, 3)), np.arange(4) * 0.01
    short, outside = cloud("velodyne", xyz, times), cloud("velodyne", xyz, times)
    short.width, outside.point_step = 2**31, 20
    causes = {
        "in 'map'": cloud("velodyne", xyz, times, frame="map"),
        "too far": cloud("hesai", xyz * 6e6, times),
        "not seconds or nanoseconds": cloud("velodyne", xyz, times * 1000),
        "times are not": cloud("velodyne", xyz, times * np.nan),
        "shorter": short,
        "outside": outside,
    }
    for cause, message in causes.items():
        readings, tally = decoded(message)
        assert not readings and cause in tally.problem


def test_fixes():
    messages = fix(), fix(status=-1), fix(kind=0), fix(2, variance=0), fix(stamp_ns=0)
    readings, _ = decoded(*messages)
    assert [each.error_m for each in readings] == pytest.approx([0.02, 2.5, 1.0, 0.02])
    assert (readings[-1].clock, readings[-1].stamp_ns) == (ARRIVAL, T0 + S)


def test_attitudes():
    turn = Rotation.from_euler("ZYX", [0.4, 0.2, -0.1])
    (attitude,), _ = decoded(imu(turn.as_quat()), imu([0, 0, 0, 0]), imu([0, 0, 0, 1], -1.0))
    assert turned(attitude.turn, np.eye(3)) == pytest.approx(turn.apply(np.eye(3)))
    (north,), _ = decoded(imu([0, 0, 0, 1]), orientation="ned")
    assert turned(north.turn, np.eye(3)) == pytest.approx(
        np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    )


@pytest.mark.parametrize(
    ("crs", "x", "y"), [(32611, 707_661, 5_670_746), (32755, 250_000, 6_100_000)]
)
def test_grid_north_is_not_true_north(crs, x, y):
    (_, attitude), _ = decoded(odometry(x, y), odometry_crs=f"EPSG:{crs}", odometry_north="grid")
    lons, lats = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(
        [x, x + 1], [y, y]
    )
    azimuth = pyproj.Geod(ellps="WGS84").inv(lons[0], lats[0], lons[1], lats[1])[0]
    east, north, _ = turned(attitude.turn, [1, 0, 0])
    assert abs(azimuth - 90) > 1
    assert math.degrees(math.atan2(east, north)) == pytest.approx(azimuth, abs=1e-3)


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "bgra8", "bayer_rggb8", "bayer_gbrg8"])
def test_images_with_padded_rows_come_out_as_rgb(encoding):
    rgb = feeds.picture()
    if encoding.startswith("bayer"):
        bands = np.tile(np.reshape(["rgb".index(c) for c in encoding[6:10]], (2, 2)), (32, 48))
        packed = np.take_along_axis(rgb, bands[..., None], 2)
    else:
        packed = rgb[..., ["rgb".find(c) for c in encoding[:-1]]]
    rows = np.pad(packed.reshape(64, -1), [(0, 0), (0, 5)])
    image = make("sensor_msgs/Image", header(), 64, 96, encoding, 0, rows.shape[1], rows.ravel())
    (frame,), _ = decoded(image)
    assert np.array_equal(frame.pixels()[8::16, 8::16], rgb[8::16, 8::16])


@contextmanager
def router(endpoint):
    off = {"enabled": False}
    scouting = {"multicast": off, "gossip": off}
    config = {"mode": "router", "listen": {"endpoints": [endpoint]}, "scouting": scouting}
    with zenoh.open(zenoh.Config.from_json5(json.dumps(config))) as session:
        yield session


def rmw_key(topic, kind, domain=0):
    package, _, name = kind.split("/")
    return f"{domain}{topic}/{package}::msg::dds_::{name}_/RIHS01_{'0' * 64}"


def test_real_messages_over_zenoh_and_a_router_that_restarts(data):
    """The keys are rmw_zenoh's, and then zenoh-bridge-ros2dds's. Neither is run."""
    recorded = source("ros", file=data / "formats/ros/nebula_vlp16")
    (channel, _, scan), *_ = ros.read(recorded)
    _, kind, topic = channel.split()
    endpoint = f"tcp/{HOST}:{feeds.free_port(socket.SOCK_STREAM)}"
    with feeds.intake(source("ros", connect=endpoint, topics=[topic, "gps/fix"])) as live:
        with router(endpoint) as session:

            def publish():
                session.put(rmw_key("/gps/fix", "sensor_msgs/msg/NavSatFix", domain=7), cdr(fix()))
                session.put(rmw_key(topic, kind), scan)

            got = feeds.take(live, feeds.count(Scan, 2), publish)
        assert np.array_equal(of(Scan, got)[0].xyz, read_all(recorded)[0].xyz) and not of(Fix, got)
        feeds.take(live, feeds.state(live, "ros", "stalled"))
        with router(endpoint) as session:
            key = f"@/{session.zid()}/@ros2_lv/MP/gps§fix/sensor_msgs§msg§NavSatFix/:1::0,10"
            with session.liveliness().declare_token(key):
                got = feeds.take(
                    live, feeds.count(Fix, 1), lambda: session.put("gps/fix", cdr(fix()))
                )
        assert got[-1].lon == 146.4 and live.health()["ros"].reconnects >= 1


def test_zenoh_can_listen():
    endpoint = f"tcp/{HOST}:{feeds.free_port(socket.SOCK_STREAM)}"
    config = {"mode": "client", "connect": {"endpoints": [endpoint], "timeout_ms": 60_000}}
    config["scouting"] = {"multicast": {"enabled": False}}
    rows = feeds.picture().reshape(64, -1)
    image = make("sensor_msgs/Image", header(), 64, 96, "rgb8", 0, 288, rows.ravel())
    with (
        feeds.intake(source("ros", listen=endpoint, topics="/image")) as live,
        zenoh.open(zenoh.Config.from_json5(json.dumps(config))) as session,
    ):
        key = rmw_key("/image", image.__msgtype__)
        frame = feeds.take(live, feeds.count(Frame, 1), lambda: session.put(key, cdr(image)))[-1]
    assert np.array_equal(frame.pixels(), feeds.picture())
