"""Through each fault, with real mosquitto, the collector ends with every result exactly once."""

import json
import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from edge_runtime.delivery.link import Link
from edge_runtime.station.archive import ARCHIVE
from tests.fleet import (
    ROOT,
    Radio,
    collected,
    drained,
    estimate,
    mqtt_of,
    numbered,
    outline,
    query,
    rows_written,
    station,
    station_process,
    stored,
    table,
    vehicle,
    vehicle_process,
)
from tests.rig import Client, Mosquitto, until

COUNT, HALF = 5000, 2500


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    """What runs in this process tries again sooner, and does not linger once a test is over."""
    for name, seconds in {
        "delivery.link._RETRY_S": (0.05, 0.2),
        "delivery.limits._RETRY_S": (0.5, 1.0),
        "delivery.limits._ECHO_S": 1.0,
        "station.asking._PATIENCE_S": (0.5, 2.0),
        "service._FAREWELL_S": 0,
    }.items():
        monkeypatch.setattr(f"edge_runtime.{name}", seconds)


def assert_exactly_once(folder, count=COUNT):
    while (before := collected(folder)) < count:  # However slow the machine, while it gets on.
        until(lambda before=before: collected(folder) > before)
        time.sleep(0.05)
    until(lambda: rows_written(folder) >= count)
    rows = table(folder)
    assert sorted((int(row["plot_id"]), float(row["agb"])) for row in rows) == [
        (n, n) for n in range(count)
    ]
    on_device, on_ground = (
        sorted(query(path, "SELECT payload FROM results"))
        for path in (folder / "state/results.sqlite", folder / "out" / ARCHIVE)
    )
    assert on_ground == on_device
    assert len({row["id"] for row in rows}) == count


def test_a_broker_that_is_away_at_the_start(tmp_path):
    broker = Mosquitto(tmp_path)
    mqtt = mqtt_of(broker)
    with station(tmp_path, mqtt, wait=False), vehicle(tmp_path, mqtt) as outlet:
        outlet.add(numbered(0, HALF))
        with broker:
            outlet.add(numbered(HALF, COUNT))
            assert_exactly_once(tmp_path)
            drained(tmp_path)


def test_a_broker_that_is_up_before_the_collector(tmp_path, broker):
    with vehicle(tmp_path, mqtt_of(broker)) as outlet:
        outlet.add(numbered(0, COUNT))
        drained(tmp_path)
        # With version 3.1.1, mosquitto gives a new subscriber only 1,000 retained messages.
        with station(tmp_path, mqtt_of(broker, version="3.1.1")):
            assert_exactly_once(tmp_path)


def test_a_broker_that_is_killed_despite_persistence(tmp_path):
    settings = ["persistence true", f"persistence_location {tmp_path}/"]
    broker = Mosquitto(tmp_path, settings=settings)
    with vehicle(tmp_path, mqtt_of(broker)) as outlet:
        with broker:
            with station(tmp_path, mqtt_of(broker)):
                outlet.add(numbered(0, 1))
                until(lambda: collected(tmp_path))
            broker.process.send_signal(signal.SIGUSR1)  # It saves both sessions, and no more.
            until((tmp_path / "mosquitto.db").exists)
            outlet.add(numbered(1, COUNT))
            until(lambda: stored(tmp_path, "outbox") < HALF)
        with broker, station(tmp_path, mqtt_of(broker)):
            assert_exactly_once(tmp_path)


def test_a_service_that_is_killed_while_offline(tmp_path):
    broker = Mosquitto(tmp_path)
    with vehicle_process(tmp_path, broker, HALF):
        until(lambda: stored(tmp_path) == HALF)
    with broker, station(tmp_path, mqtt_of(broker)), vehicle_process(tmp_path, broker, COUNT):
        assert_exactly_once(tmp_path)


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_topics_that_are_denied(tmp_path, version, caplog):
    """Version 3.1.1 acknowledges them all the same."""
    with (
        Mosquitto(tmp_path, "topic readwrite biomass/+/status\n") as broker,
        station(tmp_path, mqtt_of(broker)) as ground,
        vehicle(tmp_path, mqtt_of(broker, version=version)) as outlet,
    ):
        outlet.add(numbered(0, COUNT))
        devices = until(lambda: ground.collector.devices)
        until(lambda: any("refused" in x for x in devices["drone-1"].status.problems))
        until(lambda: "refused a request" in caplog.text)
        assert not collected(tmp_path)
        (tmp_path / "acl").write_text("topic readwrite biomass/#\n")
        broker.process.send_signal(signal.SIGHUP)
        assert_exactly_once(tmp_path)


def test_a_collector_that_is_offline(tmp_path, broker):
    """The broker's queue for it overflows, and the plots are no longer retained."""
    with station(tmp_path, mqtt_of(broker)):
        pass
    with vehicle(tmp_path, mqtt_of(broker)) as outlet:
        outlet.describe([outline(n, n % 100, n // 100) for n in range(COUNT)])
        outlet.add(numbered(0, COUNT))
        outlet._store.new_survey("later")
        drained(tmp_path)
        with station(tmp_path, mqtt_of(broker)):
            assert_exactly_once(tmp_path)

            def shapes():
                features = json.loads((tmp_path / "out/results.geojson").read_text())["features"]
                return [(x["geometry"] or {}).get("type") for x in features]

            until(lambda: shapes() == ["Polygon"] * COUNT)


def test_a_link_that_swallows_everything(tmp_path, broker, caplog):
    with (
        Radio(broker) as radio,
        station(tmp_path, mqtt_of(broker)),
        vehicle(tmp_path, mqtt_of(radio, keepalive_s=1)) as outlet,
    ):
        outlet.add(numbered(0, HALF))
        until(lambda: collected(tmp_path))
        radio.swallows = True
        outlet.add(numbered(HALF, COUNT))
        until(lambda: "connection was lost" in caplog.text)
        assert collected(tmp_path) < COUNT
        radio.swallows = False
        assert_exactly_once(tmp_path)


def test_a_wrong_password(tmp_path, caplog):
    logins, wrong, right = (tmp_path / name for name in ("logins", "wrong", "right"))
    logins.touch()
    for user in ("drone-1", "station"):
        subprocess.run(["mosquitto_passwd", "-b", logins, user, "s3cret pass"], check=True)
    acl = (ROOT / "docs/station.md").read_text().partition("ACL is enough:")[2].split("```")[1]
    wrong.write_text("s3cret typo\n")
    right.write_text("s3cret pass\r\n")
    caplog.set_level("DEBUG")
    settings = ["allow_anonymous false", f"password_file {logins}"]
    with (
        Mosquitto(tmp_path, acl, settings) as broker,
        station(tmp_path, mqtt_of(broker, username="station", password_file=right)),
        vehicle(tmp_path, mqtt_of(broker, username="drone-1", password_file=wrong)) as outlet,
    ):
        outlet.add(numbered(0, COUNT))
        until(lambda: "refused the login" in caplog.text)
        wrong.write_text("s3cret pass")
        assert_exactly_once(tmp_path)
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize("version", ["5", "3.1.1"])
@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_messages_that_are_too_large_for_the_broker(tmp_path, version, limit):
    """It announces the limit, hangs up, refuses, or drops in silence, by version and setting."""
    noise = random.Random(1).randbytes(20_000).hex()
    with (
        Mosquitto(tmp_path, settings=[f"{limit} 2000"]) as broker,
        station(tmp_path, mqtt_of(broker)),
        vehicle(tmp_path, mqtt_of(broker, version=version)) as outlet,
    ):
        outlet.describe([outline(n, n, 0) for n in range(100)])
        outlet.add([*numbered(0, 9), estimate(9, 9.0, detail=noise), *numbered(10, COUNT)])
        assert_exactly_once(tmp_path)
        until(lambda: len(query(tmp_path / "out" / ARCHIVE, "SELECT 1 FROM outlines")) == 100)
        until(lambda: stored(tmp_path, "outbox") <= 1)


def test_a_service_that_is_killed_again_and_again(tmp_path, broker):
    with station(tmp_path, mqtt_of(broker)):
        for share in range(1, 5):
            with vehicle_process(tmp_path, broker, share * 1000 + 900):
                until(lambda share=share: stored(tmp_path) >= share * 1000)
        with vehicle_process(tmp_path, broker, COUNT):
            assert_exactly_once(tmp_path)
    assert {(row["survey"][-2:], row["revision"]) for row in table(tmp_path)} == {("-a", "1")}


def test_a_collector_that_is_killed_again_and_again(tmp_path, broker):
    with vehicle(tmp_path, mqtt_of(broker)) as outlet:
        for first in range(0, COUNT, 1250):
            with station_process(tmp_path, broker) as collector:
                collector.stdout.readline()
                outlet.add(numbered(first, first + 1250))
                until(lambda first=first: collected(tmp_path) > first + 100)
        with station_process(tmp_path, broker) as collector:
            assert_exactly_once(tmp_path)
            collector.terminate()
            assert collector.wait() == 0
    assert not list((tmp_path / "out").glob(".*"))


def test_clocks_that_jump(tmp_path, broker):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if not library:
        pytest.skip("needs Debian's libfaketime")
    clock = tmp_path / "clock"
    env = os.environ | {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_CACHE_DURATION": "0",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }

    def jump(offset):
        (tmp_path / "draft").write_text(offset)
        (tmp_path / "draft").replace(clock)

    jump("+0")
    with (
        station_process(tmp_path, broker, env=env),
        vehicle_process(tmp_path, broker, 1000, env=env) as service,
    ):
        for done, offset, more in ((1000, "-20y", b"3000\n"), (3000, "+5y", b"5000\n")):
            until(lambda done=done: collected(tmp_path) == done)
            jump(offset)
            time.sleep(1.1)  # libfaketime reads the file once a second.
            service.stdin.write(more)
        assert_exactly_once(tmp_path)
    assert len({row["time"][:4] for row in table(tmp_path)}) == 3


def test_a_backlog_of_70000_drains_and_a_new_result_overtakes_it(tmp_path):
    """paho's message ids wrap at 65,535."""
    broker, count = Mosquitto(tmp_path), 70_000
    with vehicle(tmp_path, mqtt_of(broker)) as outlet:
        outlet.add(numbered(0, count))
        with broker, Client(broker, "status", f"plots/wheat/{count}") as client:
            client.wait_online()
            outlet.add(numbered(count, count + 1))
            client.result(str(count))
            assert stored(tmp_path, "outbox")
            with station_process(tmp_path, broker):
                assert_exactly_once(tmp_path, count + 1)
            drained(tmp_path)


@pytest.mark.parametrize("seed", [1, 2])
def test_the_broker_ends_up_retaining_each_current_result(tmp_path, broker, seed):
    """New results overtake old ones for the same plots, while the connection is taken away."""
    rng = random.Random(seed)
    with vehicle(tmp_path, mqtt_of(broker)) as outlet:
        session = f"biomass-drone-1-{outlet._store.id}"
        for turn in range(120):
            plots = rng.choices(range(40), k=rng.choice([1, 1, 3, 150]))
            outlet.add([estimate(n, status=rng.choice(["ok", "poor_fix"])) for n in plots])
            time.sleep(rng.random() / 200)
            if turn % 40 == 20:
                with Link(mqtt_of(broker), session=session) as twin:
                    until(lambda twin=twin: twin.ready.is_set() or twin.problem)
            if turn == 70:
                outlet._store.new_survey()
        drained(tmp_path)
        current = outlet._store.current(outlet.survey())
    with Client(broker) as late:
        assert [late.result(x.plot_id)["id"] for x in current] == [x.id for x in current]


def test_a_station_with_a_full_disk_catches_up(tmp_path, broker):
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    with station_process(tmp_path, broker, stderr=subprocess.PIPE) as collector:
        collector.stdout.readline()
        resource.prlimit(collector.pid, resource.RLIMIT_FSIZE, (0, most))
        with vehicle(tmp_path, mqtt_of(broker)) as outlet:
            outlet.add(numbered(0, 300))
            assert any(b"Free some space" in line for line in collector.stderr)
            resource.prlimit(collector.pid, resource.RLIMIT_FSIZE, (most, most))
            assert_exactly_once(tmp_path, 300)


def test_a_full_disk_is_reported_and_stops_no_result(tmp_path, broker):
    """A limit on the size of files stands in for the disk."""
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    with station(tmp_path, mqtt_of(broker)) as ground, Client(broker, "plots/wheat/4999") as client:
        with vehicle_process(tmp_path, broker, HALF, stderr=subprocess.DEVNULL) as service:
            until(lambda: stored(tmp_path) == HALF)
            resource.prlimit(service.pid, resource.RLIMIT_FSIZE, (0, most))
            service.stdin.write(b"5000\n")
            until(lambda: collected(tmp_path) == COUNT)
            assert client.result("4999")["status"] == "ok"
            device = ground.collector.devices["drone-1"]
            until(lambda: any("Free some space" in problem for problem in device.status.problems))
            assert stored(tmp_path) == HALF
            resource.prlimit(service.pid, resource.RLIMIT_FSIZE, (most, most))
            until(lambda: stored(tmp_path) == COUNT and not device.status.problems)
        assert_exactly_once(tmp_path)
