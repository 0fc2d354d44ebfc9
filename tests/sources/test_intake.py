import hashlib
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader

from edge_runtime.errors import InputError
from edge_runtime.readings import Attitude, Fix, Frame, Scan, Tick
from edge_runtime.sim import wire_mavlink
from edge_runtime.sim.wire import PcapWriter
from edge_runtime.sim.wire_photo import dji_jpeg
from edge_runtime.sources import inlet, recording
from edge_runtime.sources.facts import stream_facts
from edge_runtime.sources.settings import Record
from tests.rig import HOST, until
from tests.sources import feeds
from tests.sources.feeds import MS, T0, S, of, plain, read_all, source, vlp16

PINNED = Path(__file__).parents[1] / "formats/recording-1"


def poses(count):
    boot_ms = 60_000 + np.arange(count) * 20
    at = T0 + np.arange(count) * 20 * MS
    return [
        (at, wire_mavlink.global_position_int(boot_ms, 146 + boot_ms * 1e-7, -34.6, 120)),
        (at, wire_mavlink.attitude_quaternion(boot_ms, [1, 0, 0, 0])),
    ]


def fly(folder, packets=200, **record):
    """A live run with three sources. Returns what its consumer took, and its health."""
    lidar, autopilot, photos = feeds.free_port(), feeds.free_port(), folder.with_name("photos")
    photos.mkdir(exist_ok=True)
    sources = (
        source("velodyne", name="lidar", bind=HOST, port=lidar),
        source("mavlink", url=f"udp://{HOST}:{autopilot}"),
        source("photos", folder=photos, watch=True),
    )
    with feeds.intake(*sources, record=Record(folder=folder, **record)) as live:
        photo = dji_jpeg(feeds.picture(), 146.4, -34.6, 120, 15, 0, 80, T0)
        (photos / f"{lidar}.jpg").write_bytes(photo)
        messages = [message for _, message in wire_mavlink.in_order(poses(20))]
        beside = threading.Thread(target=feeds.send, args=[autopilot, messages])
        beside.start()
        feeds.send(lidar, vlp16(packets)[0])
        beside.join()
        wanted = feeds.points(packets * 384), feeds.count(Attitude, 20), feeds.count(Frame, 1)
        got = feeds.take(live, lambda got: all(enough(got) for enough in wanted))
        got += feeds.take(live, feeds.count(Tick, 1))
        feeds.send(autopilot, messages)  # These come too late for the consumer.
    return got, live.health()


def in_order(readings):
    return (np.diff([reading.received_ns for reading in readings]) >= 0).all()


def test_files_are_merged_by_arrival(tmp_path):
    packets, received_ns, *_ = vlp16(400)
    with PcapWriter(tmp_path / "a.pcap") as writer:
        writer.write(received_ns, packets)
    wire_mavlink.write_tlog(tmp_path / "a.tlog", poses(600))
    files = (
        source("velodyne", file=tmp_path / "a.pcap"),
        source("mavlink", file=tmp_path / "a.tlog"),
    )
    with feeds.intake(*files, record=Record(folder=tmp_path / "none")) as opened:
        got = feeds.take(opened, lambda _: opened.finished)
        health = opened.health()
        assert not opened.live and opened.next(60) is None
    assert in_order(got) and len(feeds.cloud(got)) == 400 * 384 and len(of(Fix, got)) == 600
    assert list(map(plain, got)) == list(map(plain, read_all(*files)))
    assert {each.state for each in health.values()} == {"ended"}
    assert health["mavlink"].per_s["fixes"] == pytest.approx(50, abs=0.2)
    assert not (tmp_path / "none").exists()


def test_a_loggers_clock_that_is_set_back_does_not_stop_time(tmp_path):
    at, messages = poses(100)[0]
    wire_mavlink.write_tlog(tmp_path / "a.tlog", [(at[:50], messages[:50])])
    wire_mavlink.write_tlog(tmp_path / "a.tlog", [(at[50:] - 60 * S, messages[50:])], append=True)
    got = read_all(source("mavlink", file=tmp_path / "a.tlog"))
    assert in_order(got) and got[-1].received_ns - got[0].received_ns == 98 * 20 * MS


def test_configs_that_cannot_work_are_refused(tmp_path):
    live = source("velodyne", bind=HOST)
    with pytest.raises(InputError, match="Two sources are called 'velodyne'"):
        feeds.intake(live, live)
    with pytest.raises(InputError, match="shares no time"):
        feeds.intake(live, source("photos", folder=tmp_path))
    with pytest.raises(InputError, match=r"there is no .*a\.tlog"):
        feeds.intake(source("mavlink", file=tmp_path / "a.tlog"))
    for keys in {}, {"url": "udp://:1", "file": "a"}, {"url": "udp://a:99999"}:
        with pytest.raises(ValueError, match=r"give one of url, file|write udp://"):
            source("mavlink", **keys)


def test_a_port_in_use_is_reported_and_taken_once_it_is_free(monkeypatch):
    monkeypatch.setattr("edge_runtime.sources.health.STALL_NS", S)
    threads = set(threading.enumerate())
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other:
        other.bind((HOST, 0))
        port = other.getsockname()[1]
        with feeds.intake(source("velodyne", bind=HOST, port=port)) as live:
            feeds.take(live, lambda _: "in use" in live.health()["velodyne"].detail)
            assert live.health()["velodyne"].state == "connecting"
            other.close()
            streaming = feeds.state(live, "velodyne", "streaming")
            got = feeds.take(live, streaming, lambda: feeds.send(port, vlp16(1)[0]))
            got += feeds.take(live, feeds.state(live, "velodyne", "stalled"))
            assert "nothing for" in live.health()["velodyne"].detail
    assert of(Scan, got) and of(Tick, got) and in_order(got)
    assert set(threading.enumerate()) <= threads


def test_a_flood_is_dropped_and_counted_and_costs_no_poses(monkeypatch, tmp_path):
    monkeypatch.setattr(inlet, "WAITING_BYTES", 100_000)
    lidar, autopilot = feeds.free_port(), feeds.free_port()
    sources = (
        source("velodyne", bind=HOST, port=lidar),
        source("mavlink", url=f"udp://{HOST}:{autopilot}"),
    )
    with feeds.intake(*sources, record=Record(folder=tmp_path)) as live:
        feeds.send(lidar, vlp16(1000)[0])  # while the consumer takes nothing
        feeds.send(autopilot, poses(40)[0][1])

        def accounted(got):
            packets = sum(len(scan.xyz) for scan in of(Scan, got)) // 384
            return packets + live.health()["velodyne"].dropped == 1000 and len(of(Fix, got)) == 40

        got = feeds.take(live, accounted)
        assert live.health()["velodyne"].dropped > 500 and in_order(got)
    assert list(map(plain, read_all(source("recording", file=tmp_path)))) == list(map(plain, got))


def test_a_replay_gives_exactly_what_the_consumer_took(tmp_path):
    first, health = fly(tmp_path / "raw")
    second, _ = fly(tmp_path / "raw", packets=90)
    paths = recording.recordings(tmp_path / "raw")
    assert health["(record)"].state == "streaming" and in_order(first)
    assert list(map(plain, read_all(source("recording", file=paths[0])))) == list(map(plain, first))
    both = read_all(source("recording", file=tmp_path / "raw"))
    assert list(map(plain, both)) == list(map(plain, first + second))
    assert of(Fix, first)[0].clock != of(Fix, second)[0].clock
    assert stream_facts(paths[0])["points"] == 200 * 384
    with paths[0].open("rb") as file:
        assert len(list(make_reader(file).iter_messages("lidar/data"))) == 200


def test_a_recording_opens_up_to_any_cut(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(recording, "_CHUNK_BYTES", 20_000)
    got, _ = fly(tmp_path / "raw")
    (path,) = (tmp_path / "raw").iterdir()
    whole, counts = path.read_bytes(), []
    for size in np.linspace(len(whole) // 4, len(whole) - 1, 12).astype(int):
        for ending in b"", bytes(5000):  # A file system can leave zeros after a power cut.
            path.write_bytes(whole[:size] + ending)
            xyz = feeds.cloud(read_all(source("recording", file=path)))
            assert np.array_equal(xyz, feeds.cloud(got)[: len(xyz)])
        counts.append(len(xyz))
    assert counts == sorted(counts) and counts[0] < counts[-1] == 200 * 384
    assert "cut short" in caplog.text


def test_a_recording_reaches_the_disk_while_it_runs(tmp_path):
    port = feeds.free_port()
    settings = source("velodyne", bind=HOST, port=port)
    with feeds.intake(settings, record=Record(folder=tmp_path)) as live:
        feeds.send(port, vlp16(50)[0])

        def saved(_):
            try:
                return stream_facts(tmp_path).get("points") == 50 * 384
            except (InputError, AttributeError):
                return False

        assert not of(Fix, feeds.take(live, saved))


def test_the_quota_stops_recording_and_deletes_nothing(tmp_path, caplog):
    folder = tmp_path / "raw"
    fly(folder, packets=50)
    (old,) = folder.iterdir()
    kept, quota = old.read_bytes(), old.stat().st_size + 80_000
    got, health = fly(folder, packets=300, quota_gb=quota / 1e9)
    assert len(feeds.cloud(got)) == 300 * 384 and old.read_bytes() == kept
    assert quota - 20_000 < sum(path.stat().st_size for path in folder.iterdir()) <= quota
    assert "quota" in health["(record)"].detail and "quota" in caplog.text
    assert 50 * 384 < len(feeds.cloud(read_all(source("recording", file=folder)))) < 350 * 384


def test_recording_leaves_room_on_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_SPARE_BYTES", 1 << 60)
    settings = source("velodyne", bind=HOST, port=feeds.free_port())
    with feeds.intake(settings, record=Record(folder=tmp_path)) as live:
        until(lambda: "nearly full" in str(live.health()["(record)"].detail))
    assert not list(tmp_path.iterdir())


def test_format_1_still_replays():
    """Simulated packets, poses and a photo. Never make the file again."""
    got = read_all(source("recording", file=PINNED))
    assert feeds.cloud(got) == pytest.approx(vlp16(8)[2], abs=0.0011)
    assert [fix.lon for fix in of(Fix, got)] == pytest.approx(
        146.006 + np.arange(20) * 2e-6, abs=1e-9
    )
    assert of(Frame, got)[0].geotag.above_home_m == 15
    order = str([(type(each).__name__, each.received_ns) for each in got])
    assert hashlib.sha256(order.encode()).hexdigest()[:12] == "2673dd660645"


def test_a_newer_or_foreign_recording_is_refused(tmp_path):
    whole = next(PINNED.iterdir()).read_bytes()
    changes = {"Upgrade": (b"recording 1", b"recording 2"), "type: ros": (b"edge-", b"ros2-")}
    for cause, change in changes.items():
        (tmp_path / "a.mcap").write_bytes(whole.replace(*change, 1))
        with pytest.raises(InputError, match=cause):
            read_all(source("recording", file=tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://me:s3cret@cam/a",
        "rtsp://me:a@s3cret@cam/a",
        "rtsp://cam/a?pw=s3cret",
        "user-pw=s3cret",
    ],
)
def test_passwords_are_struck_from_problems(text):
    assert "s3cret" not in inlet.without_secrets(f"cannot open {text} now")
