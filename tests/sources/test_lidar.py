import json
import socket
import struct
from collections import Counter

import dpkt
import numpy as np
import pytest
import velodyne_decoder

from edge_runtime.errors import InputError
from edge_runtime.readings import UTC, Scan
from edge_runtime.sim.wire import PcapWriter
from edge_runtime.sources.pcap import datagrams
from tests.rig import HOST
from tests.sources import feeds
from tests.sources.feeds import MS, T0, S, cloud, decoded, of, read_all, source, vlp16

VELODYNE = "lidar/sample_velodyne_vlp16_gps.pcap"
OUSTERS = ["lidar/OS-0-32-U1_v2.2.0_1024x10.pcap", "lidar/OS-1-32-G_v2.1.1_1024x10.pcap"]


def assert_cloud(xyz, want):
    assert len(xyz) == want["points"]
    for key, found in {"min": xyz.min(0), "max": xyz.max(0), "mean": xyz.mean(0, float)}.items():
        assert found == pytest.approx(want[key], abs=2e-4)


def capture(path, packets, received_ns, port=2368):
    with PcapWriter(path, port) as writer:
        writer.write(received_ns, packets)
    return path


def raw(packets, received_ns):
    return [("data", int(t), bytes(p)) for t, p in zip(received_ns, packets, strict=True)]


@pytest.mark.parametrize("name", [VELODYNE, *OUSTERS])
def test_every_datagram_of_a_real_capture(data, name):
    found = datagrams(data / "formats" / name)
    counts = Counter(f"port {port}, {len(payload)} B" for *_, port, payload in found)
    assert counts == feeds.expected(data, name)["udp_packets"]


def test_a_real_velodyne_capture(data):
    path = data / "formats" / VELODYNE
    scans = read_all(source("velodyne", file=path))
    want = feeds.expected(data, VELODYNE)
    assert len(scans) == want["scans"]
    assert_cloud(cloud(scans), want)
    # The expected scans end with each turn, and ours after 0.1 s. The points are the same.
    theirs = list(velodyne_decoder.read_pcap(path))
    turns = np.split(cloud(scans), np.cumsum(want["points_per_scan"])[:-1])
    for turn, (_, points) in zip(turns, theirs, strict=True):
        assert np.array_equal(turn, points[:, :3])
    assert scans[0].received_ns / S == pytest.approx(want["first_host_time"], abs=0.002)
    times = np.concatenate([stamp.device % 3600 + p[:, 4].astype(float) for stamp, p in theirs])
    assert feeds.times_s(scans, 0) == pytest.approx(times, abs=2e-6)


@pytest.mark.parametrize("name", OUSTERS)
def test_a_real_ouster_capture(data, name):
    (scan,) = read_all(source("ouster", file=data / "formats" / name))
    assert_cloud(scan.xyz, feeds.expected(data, name)["frames"][0])
    # It turns clockwise from straight back, once in 0.1 s.
    turn = (np.pi - np.arctan2(scan.xyz[:, 1], scan.xyz[:, 0])) / (2 * np.pi)
    assert np.median(np.abs(turn * 0.1 - scan.after_s)) < 0.002
    assert scan.xyz.flags.c_contiguous and scan.xyz.dtype == scan.after_s.dtype == np.float32


@pytest.mark.parametrize("name", [VELODYNE, *OUSTERS])
def test_a_real_capture_sent_to_the_live_source(data, name):
    path, port = data / "formats" / name, feeds.free_port()
    kind, keys = "velodyne", {}
    if name in OUSTERS:
        kind, keys = "ouster", {"metadata": path.with_suffix(".json")}
    want = read_all(source(kind, file=path))
    with feeds.intake(source(kind, bind=HOST, port=port, **keys)) as live:
        feeds.send(port, (payload for *_, payload in datagrams(path)))
        readings = feeds.take(live, feeds.points(len(cloud(want))))
        assert (live.health()[kind].dropped, live.health()[kind].undecodable) == (0, 0)
    assert np.array_equal(cloud(readings), cloud(want))
    assert feeds.times_s(readings, 0) == pytest.approx(feeds.times_s(want, 0), abs=1e-6)


def ouster_packets(data, later_ns=0, frame=0):
    """The legacy capture's packets, with their columns stamped later."""
    path = data / "formats" / OUSTERS[1]
    packets = []
    for time_ns, *_, payload in datagrams(path):
        columns = np.frombuffer(payload, np.uint8).reshape(16, -1).copy()
        columns[:, :8] = (columns[:, :8].copy().view("<u8") + later_ns).view(np.uint8)
        columns[:, 10:12] = (columns[:, 10:12].copy().view("<u2") + frame).view(np.uint8)
        packets.append(("data", time_ns + frame * 100 * MS, columns.tobytes()))
    return source("ouster", file=path), json.loads(path.with_suffix(".json").read_text()), packets


def described(metadata):
    return "metadata", 0, json.dumps(metadata).encode()


def test_ouster_ptp_stamps_are_passed_on_as_utc_even_37_s_ahead(data):
    settings, metadata, packets = ouster_packets(data)
    (own,), _ = decoded(settings, [described(metadata), *packets])
    ahead_ns = packets[0][1] + 37 * S
    packets = ouster_packets(data, ahead_ns - own.stamp_ns)[2]
    (scan,), _ = decoded(settings, [described(metadata), *packets])
    assert own.clock != UTC and (scan.clock, scan.stamp_ns) == (UTC, ahead_ns)


def test_ouster_metadata_of_another_mode_gives_no_points(data):
    settings, metadata, packets = ouster_packets(data)
    metadata["lidar_mode"] = "2048x10"
    metadata["data_format"] |= {"columns_per_frame": 2048, "column_window": [0, 2047]}
    scans, tally = decoded(settings, [described(metadata), *packets])
    assert not scans and "another mode" in tally.problem


def test_ouster_frames_stay_apart_when_a_last_packet_is_lost(data):
    settings, metadata, first = ouster_packets(data)
    second = ouster_packets(data, 100 * MS, frame=1)[2]
    (cut, whole), _ = decoded(settings, [described(metadata), *first[:-1], *second])
    assert len(cut.xyz) < len(whole.xyz) == 27310 and whole.stamp_ns - cut.stamp_ns == 100 * MS


def test_ouster_needs_its_metadata(tmp_path):
    with pytest.raises(ValueError, match="give metadata"):
        source("ouster")
    (tmp_path / "a.json").write_text("{}")
    with (
        pytest.raises(InputError, match="not an Ouster's metadata"),
        feeds.intake(
            source("ouster", bind=HOST, port=feeds.free_port(), metadata=tmp_path / "a.json")
        ),
    ):
        pass


def test_simulated_packets_decode_to_their_beams_across_the_top_of_the_hour(tmp_path):
    clock_us = 3_599_850_000
    packets, received_ns, xyz, after_s = vlp16(300, clock_us)
    scans = read_all(source("velodyne", file=capture(tmp_path / "a.pcap", packets, received_ns)))
    assert np.linalg.norm(cloud(scans) - xyz, axis=1).max() < 0.0011  # Ranges step by 2 mm.
    assert feeds.times_s(scans, clock_us * 1000) == pytest.approx(after_s, abs=1e-7)
    assert len({scan.clock for scan in scans}) == 1 and scans[0].clock != UTC
    assert scans[0].received_ns == received_ns[75]  # It does not wait for the next packet.


@pytest.mark.parametrize(("jump_s", "silence_s"), [(-500, 0), (900, 0), (-0.3, 0), (2, 40)])
def test_a_clock_that_jumps_gets_a_new_name(jump_s, silence_s):
    before, after = vlp16(100, 1000_000_000), vlp16(100, int((1000 + jump_s) * 1e6), first=100)
    packets = raw(*before[:2]) + raw(after[0], after[1] + silence_s * S)
    scans, _ = decoded(source("velodyne"), packets)
    clocks = [scan.clock for scan in scans]
    assert clocks[0] == clocks[1] != clocks[2] == clocks[3]
    assert len(cloud(scans[:2])) == len(cloud(scans[2:])) == 38400


def test_packets_that_are_merely_late_or_swapped_keep_their_clock_and_times():
    packets, received_ns, _, after_s = vlp16(200, 1000_000_000)
    packets[[76, 77]] = packets[[77, 76]]
    received_ns[120:] += 4 * S
    scans, _ = decoded(source("velodyne"), raw(packets, received_ns))
    assert len({scan.clock for scan in scans}) == 1
    assert np.sort(feeds.times_s(scans, 1000 * S)) == pytest.approx(after_s, abs=1e-7)


def test_rubbish_is_counted_and_costs_no_points():
    packets = raw(*vlp16(20)[:2])
    junk = [("data", packets[9][1], data) for data in (b"", b"\xff" * 1206, bytes(1206), b"x" * 99)]
    scans, tally = decoded(source("velodyne"), packets[:10] + junk + packets[10:])
    assert len(cloud(scans)) == 20 * 384 and tally.undecodable == 4


def fragments(payload, number, vlan):
    udp = struct.pack(">4H", 2368, 2368, len(payload) + 8, 0) + payload
    for at in (800, 0, 400, 1200):
        flags = at // 8 | (0x2000 if at < 1200 else 0)
        part, host = udp[at : at + 400], socket.inet_aton(HOST)
        ip = struct.pack(">BxHHHBBH", 0x45, len(part) + 20, number, flags, 64, 17, 0) + host * 2
        yield (bytes(12) + b"\x81\x00\0\1" * vlan + b"\x08\x00" + ip + part).ljust(60, b"\0")


@pytest.mark.parametrize(("form", "vlan"), [(dpkt.pcap, False), (dpkt.pcapng, True)])
def test_fragments_are_joined_and_a_cut_capture_opens(tmp_path, form, vlan):
    packets, received_ns, xyz, _ = vlp16(10)
    with (tmp_path / "a").open("wb") as file:
        writer = form.Writer(file)
        for frame in list(fragments(bytes(packets[9]), 0, vlan))[1:]:  # One part was lost.
            writer.writepkt(frame, T0 / S - 50)
        for number, packet in enumerate(packets):
            for frame in fragments(bytes(packet), number, vlan):
                writer.writepkt(frame, received_ns[number] / S)
        file.truncate(file.tell() - 50)
    (scan,) = read_all(source("velodyne", file=tmp_path / "a"))
    assert scan.xyz == pytest.approx(xyz[: 9 * 384], abs=0.0011)
    assert abs(scan.received_ns - received_ns[8]) < 2000


def test_two_sensors_in_a_capture_must_be_told_apart(tmp_path):
    packets, received_ns, *_ = vlp16(10)
    path = capture(tmp_path / "a.pcap", packets, received_ns)
    other = capture(tmp_path / "b.pcap", packets[:4], received_ns[:4], 2369)
    path.write_bytes(path.read_bytes() + other.read_bytes()[24:])
    with pytest.raises(InputError, match="two sensors"):
        read_all(source("velodyne", file=path))
    assert len(cloud(read_all(source("velodyne", file=path, port=2369)))) == 4 * 384


def test_two_sensors_on_one_port_are_not_mixed():
    port, (packets, *_) = feeds.free_port(), vlp16(8)
    with feeds.intake(source("velodyne", bind=HOST, port=port)) as live:
        feeds.take(
            live,
            lambda _: "choose one with `sender`" in (live.health()["velodyne"].detail or ""),
            lambda: [feeds.send(port, packets[:1], sender) for sender in (HOST, "127.0.0.2")],
        )
    with feeds.intake(source("velodyne", bind=HOST, port=port, sender="127.0.0.2")) as live:
        feeds.send(port, packets[:5])
        feeds.send(port, packets[5:], "127.0.0.2")
        scans = of(Scan, feeds.take(live, feeds.points(3 * 384)))
    assert scans[0].stamp_ns == 6635_000


@pytest.mark.parametrize("content", [b"", b"not a capture at all, but some text"])
def test_a_file_that_is_no_capture_is_named(tmp_path, content):
    (tmp_path / "a.pcap").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.pcap is not a pcap"):
        read_all(source("velodyne", file=tmp_path / "a.pcap"))


def test_a_capture_of_something_else_is_refused(tmp_path):
    path = capture(tmp_path / "a.pcap", np.zeros((3, 80), np.uint8), T0 + np.arange(3))
    with pytest.raises(InputError, match="nothing that a velodyne source can use"):
        read_all(source("velodyne", file=path))
