import math
import os
import socket
import time
import tty

import numpy as np
import pytest
from pymavlink import mavutil
from pymavlink.dialects.v20 import ardupilotmega as mav
from scipy.spatial.transform import Rotation

from edge_runtime.readings import UTC, Attitude, ClockPair, Fix
from edge_runtime.sim import wire_mavlink
from edge_runtime.sources import mavlink
from tests.rig import HOST, PATIENCE_S
from tests.sources import feeds
from tests.sources.feeds import MS, T0, S, of, read_all, source, turned

TLOG = "mavlink/dronekit_flight.tlog"
LINK = mav.MAVLink(None)


def packed(message, system=1, component=1):
    return message.pack(mav.MAVLink(None, system, component))


def position(boot_ms=60_000, lat=-34.6, lon=146.4, **sender):
    place = round(lat * 1e7), round(lon * 1e7), 120_500
    return packed(
        LINK.global_position_int_encode(boot_ms, *place, 15_000, 0, 0, 0, 65535), **sender
    )


def gps(fix_type, eph=80, h_acc=0):
    return packed(LINK.gps_raw_int_encode(0, fix_type, 1, 1, 1, eph, 0, 0, 0, 12, h_acc=h_acc))


def attitude(boot_ms=60_000, roll=0, pitch=0, yaw=0, **sender):
    return packed(LINK.attitude_encode(boot_ms, roll, pitch, yaw, 0, 0, 0), **sender)


def decoded(*messages, **keys):
    """Each message is bytes, or seconds and bytes."""
    timed = [each if isinstance(each, tuple) else (0, each) for each in messages]
    packets = [("data", T0 + round(at_s * S), data) for at_s, data in timed]
    return feeds.decoded(source("mavlink", file="x", **keys), packets)


def assert_angles(turn, roll, pitch, yaw):
    """Against SciPy, with both frames converted by their axes."""
    ned = Rotation.from_euler("ZYX", [yaw, pitch, roll]).apply(np.diag([1, -1, -1]))
    assert turned(turn, np.eye(3)) == pytest.approx(ned[:, [1, 0, 2]] * [1, 1, -1], abs=1e-6)


def test_a_real_log(data):
    readings = read_all(source("mavlink", file=data / "formats" / TLOG))
    want, fixes, attitudes = feeds.expected(data, TLOG), of(Fix, readings), of(Attitude, readings)
    assert len(fixes) == want["positions"] - want["zero_positions"]
    assert len(attitudes) == want["attitudes"]
    for end, key in (0, "first"), (-1, "last"):
        fix, told, angles = fixes[end], want[f"{key}_fix"], want[f"{key}_attitude"]
        assert (fix.lon, fix.lat, fix.alt_m) == (told["lon"], told["lat"], told["alt"])
        assert fix.stamp_ns == told["boot_ms"] * MS
        assert fix.received_ns / S == pytest.approx(told["t"], abs=1e-6)
        assert_angles(attitudes[end].turn, angles["roll"], angles["pitch"], angles["yaw"])
    assert len({each.clock for each in fixes + attitudes}) == len(want["time_boot_ms_resets"]) + 1
    assert min(fix.error_m for fix in fixes) > 1


def test_a_real_log_sent_to_the_live_source(data):
    settings, port = source("mavlink", file=data / "formats" / TLOG), feeds.free_port()
    want = [(fix.lon, fix.lat, fix.alt_m) for fix in of(Fix, read_all(settings))]
    stream = b"".join(message for *_, message in mavlink.read(settings))
    with feeds.intake(source("mavlink", url=f"udp://{HOST}:{port}", rate_hz=0)) as live:
        feeds.send(port, (stream[at : at + 1000] for at in range(0, len(stream), 1000)))
        last = lambda got: got and isinstance(got[-1], Fix) and got[-1].stamp_ns == 816146 * MS  # noqa: E731
        fixes = of(Fix, feeds.take(live, last))
    assert [(fix.lon, fix.lat, fix.alt_m) for fix in fixes] == want


@pytest.mark.parametrize(
    ("quality", "error_m"),
    [
        (gps(6), 0.03),
        (gps(6, h_acc=14), 0.014),
        (gps(6, eph=65535), 0.06),
        (gps(5), 0.5),
        (gps(5, h_acc=14), 0.2),
        (gps(3, eph=200), 5.0),
        (gps(3, h_acc=1500), 1.5),
        (gps(2, h_acc=900), 10.0),
        (gps(7, h_acc=10), 10.0),
        (gps(8), 1.0),
        ((-5, gps(6)), 10.0),
        (b"", 10.0),
    ],
)
def test_the_error_is_never_optimistic(quality, error_m):
    (fix,), _ = decoded(quality, position())
    assert (fix.error_m, fix.alt_m) == (pytest.approx(error_m), 120.5)


def test_no_position_without_a_fix_or_at_zero():
    readings, tally = decoded(gps(1), position(), gps(6), position(lat=0, lon=0))
    assert not readings and "no fix" in tally.problem


def test_the_second_receiver_can_be_the_one_that_counts():
    second = packed(LINK.gps2_raw_encode(0, 6, 1, 1, 1, 80, 0, 0, 0, 12, 0, 0))
    errors = [decoded(gps(3), second, position(), gps=n)[0][0].error_m for n in (1, 2)]
    assert errors == [2.5, 0.03]


@pytest.mark.parametrize("yaw", [0, 1.0, math.pi - 1e-3, -math.pi + 1e-3, 5.5])
def test_both_forms_of_attitude_agree_with_scipy(yaw):
    parts = Rotation.from_euler("ZYX", [yaw, -0.2, 0.1]).as_quat(scalar_first=True)
    quaternion = packed(LINK.attitude_quaternion_encode(60_020, *parts, 0, 0, 0))
    readings, _ = decoded(attitude(60_000, 0.1, -0.2, yaw), quaternion, attitude(60_020))
    assert len(readings) == 2
    for reading in readings:
        assert_angles(reading.turn, 0.1, -0.2, yaw)


def test_only_the_autopilots_sound_attitudes_count():
    zero = packed(LINK.attitude_quaternion_encode(60_000, 0, 0, 0, 0, 0, 0, 0))
    event = packed(LINK.camera_feedback_encode(5, 1, 0, 3, 10**8, 10**8, 9, 9, 1, 2, 3, 0, 0))
    damaged = attitude()[:-1] + b"\0"
    stream = [attitude(component=154), zero, attitude(roll=math.nan), event, damaged, position()]
    readings, tally = decoded(b"".join(stream))
    assert [type(each) for each in readings] == [Fix] and tally.undecodable == 3


def test_signed_split_and_foreign_messages_amid_noise():
    signer = mav.MAVLink(None, 1, 1)
    signer.signing.secret_key, signer.signing.sign_outgoing = bytes(32), True
    signed = LINK.attitude_encode(60_000, 0, 0, 0, 0, 0, 0).pack(signer)
    foreign, noise = packed(LINK.meminfo_encode(0xFDFD, 0xFEFE)), b"\xfe\xc8\xfd\x40"
    stream = (noise + signed + foreign + position()) * 20 + bytes(300)
    readings, _ = decoded(*(stream[at : at + 7] for at in range(0, len(stream), 7)))
    assert (len(of(Fix, readings)), len(of(Attitude, readings))) == (20, 1)


def test_two_vehicles_are_not_mixed():
    stream = [position(), position(lat=10, system=2), position(60_020)]
    readings, tally = decoded(*stream)
    assert len(readings) == 1 and "choose one with `system`" in tally.problem
    assert [fix.lat for fix in decoded(*stream, system=2)[0]] == [10]


def test_late_attitudes_and_a_stalled_link_keep_their_clock():
    stream = [position(60_000), attitude(58_500), (9, position(60_020)), (9, attitude(58_520))]
    readings, _ = decoded(*stream)
    assert [each.stamp_ns // MS for each in readings] == [60_000, 58_500, 60_020, 58_520]
    assert len({each.clock for each in readings}) == 1


@pytest.mark.parametrize("boot_ms", [20_000, 60_500, 100_000])
def test_a_reboot_renames_the_clock_even_if_it_reads_later(boot_ms):
    (before, after), _ = decoded(position(60_000), (200, position(boot_ms)))
    assert before.clock != after.clock


def test_clock_pairs():
    answer = lambda asked_ms: packed(LINK.timesync_encode(60 * S, T0 - asked_ms * MS))  # noqa: E731
    question = packed(LINK.timesync_encode(0, T0))
    unset, known = (packed(LINK.system_time_encode(us, 60_000)) for us in (0, T0 // 1000))
    (fix, fine, coarse), _ = decoded(position(), answer(300), question, answer(4), unset, known)
    assert fine == ClockPair("s", fix.clock, 60 * S + 2 * MS, T0)
    assert coarse == ClockPair("s", UTC, T0, T0, coarse=True)


def test_the_simulators_log_is_read_by_pymavlink_and_by_the_source(tmp_path):
    boot_ms, turns = 5000 + np.arange(300) * 20, Rotation.random(300, random_state=1)
    turn, lon, at = turns.as_quat(scalar_first=True), 146 + boot_ms * 1e-7, T0 + boot_ms * MS
    streams = [
        (at[:1], wire_mavlink.heartbeat()),
        (at[:1], wire_mavlink.system_time(5000, T0)),
        (at, wire_mavlink.gps_raw_int(boot_ms, lon, -34.5, 99.0, 0.02)),
        (at, wire_mavlink.global_position_int(boot_ms, lon, -34.5, 99.0)),
        (at, wire_mavlink.attitude_quaternion(boot_ms, turn)),
    ]
    path = tmp_path / "a.tlog"
    wire_mavlink.write_tlog(path, streams)
    log = mavutil.mavlink_connection(str(path))
    kinds = [message.get_type() for message in iter(log.recv_msg, None)]
    log.close()
    assert len(kinds) == 902 and "BAD_DATA" not in kinds
    whole = path.read_bytes()
    readings = read_all(source("mavlink", file=path))
    assert [fix.lon for fix in of(Fix, readings)] == pytest.approx(lon, abs=1e-9)
    assert np.array([a.turn for a in of(Attitude, readings)]) == pytest.approx(turn, abs=1e-6)
    for cut in range(9000, 9160, 3):
        path.write_bytes(whole[:cut] + whole[9333:-7])
        fixes = of(Fix, read_all(source("mavlink", file=path)))
        assert 290 < len(fixes) < 300 and fixes[-1].received_ns == at[-1]


def test_rates_are_asked_for_again_when_they_revert():
    asker = mavlink.Asker(source("mavlink", file="x"))

    def asked(at_s, per_s):
        told = asker.answer((position() + attitude()) * per_s * 3, T0 + at_s * S)
        commands = [m for m in LINK.parse_buffer(told) if m.get_type() == "COMMAND_LONG"]
        assert {(m.command, m.target_system) for m in commands} == {(511, 1)}
        return {m.param1: m.param2 for m in commands if m.param1 in (30, 33)}

    assert [asked(0, 4), asked(3, 50), asked(6, 4)] == [
        {30: 20_000, 33: 20_000},
        {},
        {30: 20_000, 33: 20_000},
    ]


@pytest.mark.parametrize("scheme", ["udpout", "tcp"])
def test_a_live_link_is_asked_for_its_time(scheme):
    kind = socket.SOCK_STREAM if scheme == "tcp" else socket.SOCK_DGRAM
    with socket.socket(socket.AF_INET, kind) as autopilot:
        autopilot.bind((HOST, 0))
        autopilot.settimeout(PATIENCE_S)
        if scheme == "tcp":
            autopilot.listen()
        url = f"{scheme}://{HOST}:{autopilot.getsockname()[1]}"
        with feeds.intake(source("mavlink", url=url)) as live:
            with autopilot.accept()[0] if scheme == "tcp" else autopilot.dup() as link:
                question, peer = link.recvfrom(4096)
                link.sendto(position(), peer) if peer else link.sendall(position())
                (fix,) = of(Fix, feeds.take(live, feeds.count(Fix, 1)))
            sync = mav.MAVLink(None).parse_buffer(question)[0]
    assert sync.tc1 == 0 and 0 < fix.received_ns - sync.ts1 < PATIENCE_S * S


def test_a_serial_port_that_is_unplugged_and_comes_back(tmp_path):
    device = tmp_path / "ttyACM0"
    with feeds.intake(source("mavlink", url=str(device), rate_hz=0)) as live:
        feeds.take(live, lambda _: "ttyACM0" in live.health()["mavlink"].detail)
        for lat in (-30, -31):
            ours, theirs = os.openpty()
            tty.setraw(theirs)
            device.symlink_to(os.ttyname(theirs))

            def write(ours=ours, lat=lat):
                os.write(ours, b"noise" + position(lat=lat))
                time.sleep(0.01)

            feeds.take(live, lambda got, lat=lat: any(f.lat == lat for f in of(Fix, got)), write)
            device.unlink()
            os.close(ours)
            os.close(theirs)
            feeds.take(live, feeds.state(live, "mavlink", "stalled"))
        assert live.health()["mavlink"].reconnects >= 2
