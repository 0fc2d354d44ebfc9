import functools
import math
import operator
import socket
from datetime import datetime, timezone

import pytest

from edge_runtime.errors import InputError
from edge_runtime.readings import UTC, Attitude, Fix
from tests.rig import HOST, PATIENCE_S
from tests.sources import feeds
from tests.sources.feeds import MS, T0, S, of, read_all, source, turned

LOGS = ["nmea/hemi.log", "nmea/nmea-rtk.log", "nmea/skytraq-PX1172RH_DS.log"]


def line(body):
    return f"${body}*{functools.reduce(operator.xor, body.encode()):02X}\r\n".encode()


def gga(time="120000.00", quality=4, hdop=0.8):
    return line(f"GNGGA,{time},3436.00,S,14624.00,E,{quality},12,{hdop},120.5,M,9.0,M,,")


def rmc(time="120000.00", day="020127", knots=4.0):
    return line(f"GNRMC,{time},A,3436.00,S,14624.00,E,{knots},90.0,{day},,,R")


def decoded(*lines, **keys):
    packets = [("data", T0 + n * MS, data) for n, data in enumerate(lines)]
    return feeds.decoded(source("nmea", file="x", **keys), packets)


def heading_deg(attitude):
    east, north, _ = turned(attitude.turn, [1, 0, 0])
    return math.degrees(math.atan2(east, north)) % 360


def moment(fix):
    return datetime.fromtimestamp(fix.stamp_ns / S, timezone.utc).replace(tzinfo=None)


@pytest.mark.parametrize("name", LOGS)
def test_a_real_log(data, name):
    readings, want = (
        read_all(source("nmea", file=data / "formats" / name)),
        feeds.expected(data, name),
    )
    fixes, headings = of(Fix, readings), of(Attitude, readings)
    assert len(fixes) == want["fixes"] and {fix.clock for fix in fixes} == {UTC}
    for fix, told in (fixes[0], want["first_fix"]), (fixes[-1], want["last_fix"]):
        assert (fix.lon, fix.lat, fix.alt_m) == (told["lon"], told["lat"], told["alt_msl"])
        assert str(moment(fix).time()) == told["time"] and fix.received_ns == fix.stamp_ns
    assert sum(fix.error_m < 0.1 for fix in fixes) == want["gga_quality"].get("4", 0)
    assert len(headings) == want["hdt_with_value"]
    if headings:
        assert heading_deg(headings[0]) == pytest.approx(want["first_hdt"])
        assert headings[0].heading_only


@pytest.mark.parametrize("name", LOGS)
def test_a_real_log_served_over_tcp_twice(data, name):
    path = data / "formats" / name
    want = [(fix.lon, fix.lat, fix.error_m) for fix in of(Fix, read_all(source("nmea", file=path)))]
    with socket.create_server((HOST, 0)) as server:
        server.settimeout(PATIENCE_S)
        with feeds.intake(source("nmea", url=f"tcp://{HOST}:{server.getsockname()[1]}")) as live:
            for _ in range(2):
                with server.accept()[0] as link:
                    link.sendall(path.read_bytes())
                fixes = of(Fix, feeds.take(live, feeds.count(Fix, len(want))))
                assert [(fix.lon, fix.lat, fix.error_m) for fix in fixes] == want
            assert live.health()["nmea"].reconnects >= 1


def test_sentences_split_anywhere_among_binary_and_damage():
    stream = (
        b"\xb5b\x01$\x00" + gga() + gga("120000.10").replace(b"3436", b"3437") + gga("120000.20")
    )
    fixes, tally = decoded(*(stream[at : at + 1] for at in range(len(stream))))
    assert [(fix.lat, fix.lon) for fix in fixes] == [(-34.6, 146.4)] * 2
    assert tally.undecodable == 1


@pytest.mark.parametrize("quality", [0, 6, 7, 8])
def test_a_guess_is_no_fix(quality):
    assert not decoded(gga(quality=quality))[0]


def test_the_receivers_own_error_holds_only_while_it_is_fresh_and_of_that_fix():
    gst = line("GNGST,120000.00,0.5,0.02,0.01,0.0,0.012,0.017,0.03")
    lines = gga(), gst, gga("120000.10"), gga("120000.20", 1, 2.0), gga("120005.00")
    assert [fix.error_m for fix in decoded(*lines)[0]] == [0.03, 0.017, 5.0, 0.03]


def test_midnight_passes_before_the_first_date(tmp_path):
    path = tmp_path / "a.log"
    path.write_bytes(gga("235959.90") + gga("000000.00") + rmc("000000.00") + gga("000000.10"))
    found = [f"{moment(fix):%d %H%M%S.%f}"[:-5] for fix in read_all(source("nmea", file=path))]
    assert found == ["01 235959.9", "02 000000.0", "02 000000.1"]


def test_a_log_with_no_date_needs_one(tmp_path):
    (path := tmp_path / "a.log").write_bytes(gga())
    with pytest.raises(InputError, match="`day`"):
        read_all(source("nmea", file=path))
    (fix,) = read_all(source("nmea", file=path, day="2027-03-04"))
    assert moment(fix) == datetime(2027, 3, 4, 12)


def test_live_stamps_are_utc_once_the_date_is_known():
    before, after = decoded(gga(), rmc(), gga("120000.10"))[0]
    assert before.clock != UTC == after.clock and moment(after).date().isoformat() == "2027-01-02"


def test_course_is_a_heading_only_if_asked_for_and_under_way():
    assert not of(Attitude, decoded(gga(), rmc())[0])
    (heading,) = of(Attitude, decoded(gga(), rmc(), rmc(knots=0.1), heading_from_course=True)[0])
    assert heading_deg(heading) == pytest.approx(90)
