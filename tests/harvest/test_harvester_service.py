"""`biomass run` in harvester mode, through mosquitto, to the reference consumer."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import pytest

from edge_runtime.delivery.link import Link, Subscription
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.errors import CheckError, InputError
from edge_runtime.harvest.consumer import FeedRateConsumer
from edge_runtime.harvest.job import Harvesting
from edge_runtime.messages import Topics
from edge_runtime.preflight import Preflight
from edge_runtime.sim.flight import SimulatedFlight
from edge_runtime.sim.flight_files import write_flight
from edge_runtime.sim.harvest import simulated_config
from edge_runtime.sim.harvest_field import sow
from edge_runtime.sim.harvest_sensors import Sensors
from tests.fleet import ROOT, process
from tests.harvest.machine_rig import DEVICE, Relay, driving, service
from tests.rig import BIOMASS, HOST, Mosquitto, until

TOPICS = Topics(DEVICE)


@pytest.fixture(scope="module")
def wheat():
    return sow(42, 300)


def advises(consumer):
    return until(lambda: (now := consumer.current()).status == "ok" and now)


@pytest.fixture
def rig(tmp_path, wheat):
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(tmp_path))
        running = stack.enter_context(service(tmp_path, broker.url))
        cab = stack.enter_context(driving(Sensors(wheat, 1, 4000), broker.url, 300))
        advises(cab.consumer)
        yield SimpleNamespace(broker=broker, process=running, consumer=cab.consumer, stack=stack)


def overheard(rig, topic):
    heard = []
    rig.stack.enter_context(Link(Mqtt(url=rig.broker.url), [Subscription(topic, 0)], heard.append))
    return heard


def test_advice_is_numbered_and_never_retained_and_a_stop_withdraws_it(rig, tmp_path):
    advice, status = overheard(rig, TOPICS.feed_rate), overheard(rig, TOPICS.status)
    now = advises(rig.consumer)
    assert 0.5 <= now.speed_m_s <= 2.5
    assert 0 <= now.age_s < 0.4
    assert now.message.flow_now_kg_s > 3
    send = ["mosquitto_pub", "-h", HOST, "-p", str(rig.broker.port), "-t", TOPICS.machine, "-m"]
    subprocess.run([*send, '{"header_down": "no"}'], check=True)
    until(lambda: any(b"header_down: Input should be" in x.payload for x in status))
    rig.process.terminate()
    assert rig.process.wait(60) == 0
    until(lambda: json.loads(advice[-1].payload)["status"] == "shut_down")
    numbers = [json.loads(message.payload)["seq"] for message in advice]
    assert numbers == sorted(set(numbers))
    assert not any(message.retained for message in advice)
    assert not any(b"advised" in x.read_bytes() for x in (tmp_path / "state").glob("*.*"))


def assert_lapses(consumer):
    """However slow the test's machine is, more time can only make advice older."""
    time.sleep(0.5)
    now = consumer.current()
    assert (now.speed_m_s, now.status) == (None, "expired")


def test_advice_lapses_when_the_service_or_broker_dies_and_then_returns(rig, tmp_path):
    rig.process.send_signal(signal.SIGSTOP)
    assert_lapses(rig.consumer)
    rig.process.send_signal(signal.SIGCONT)
    advises(rig.consumer)
    rig.broker.__exit__()
    assert_lapses(rig.consumer)
    rig.broker.__enter__()
    first = advises(rig.consumer).message.run
    rig.process.kill()
    assert_lapses(rig.consumer)
    rig.process.wait()
    with service(tmp_path, rig.broker.url):
        assert advises(rig.consumer).message.run != first


def test_after_a_stall_no_old_message_is_acted_on(rig):
    heard, taken = set(), []

    def note(message):
        heard.add(json.loads(message.payload)["seq"])

    def act(now):
        if now.message:
            taken.append(now.message.seq)

    direct = Link(Mqtt(url=rig.broker.url), [Subscription(TOPICS.feed_rate, 0)], note)
    with direct, Relay(rig.broker.port) as relay, FeedRateConsumer(relay.url, DEVICE, act) as far:
        for ways in ({"down"}, {"up", "down"}):
            advises(far)
            relay.stalled = ways
            time.sleep(0.05)  # for the bytes that the relay had in hand
            assert_lapses(far)
            refused, count = far.refused, len(heard)
            until(lambda count=count: len(heard) > count + 5)
            old = set(heard)
            time.sleep(0.5)
            taken.clear()
            relay.stalled = set()
            advises(far)
            assert far.refused > refused + 5
            assert until(lambda: set(taken)).isdisjoint(old)


def test_the_manual_s_first_advice(tmp_path, broker):
    page = (ROOT / "docs/harvester.md").read_text().partition("## First advice")[2]
    shell, script = (
        block.partition("\n")[2]
        for block in page.replace("1883", str(broker.port)).split("```")[1:4:2]
    )
    files, _, config = shell.partition("biomass run ")
    subprocess.run(["sh", "-ec", files], cwd=tmp_path, check=True)
    printed = tmp_path / "printed"
    with (
        printed.open("w") as out,
        process(*BIOMASS, "run", tmp_path / config.strip()),
        process(sys.executable, "-uc", script, stdout=out),
    ):
        until(lambda: re.search(r"ok 16\.88\d* 1\.279", printed.read_text()))


@pytest.mark.parametrize(("error_m", "ready"), [(0.02, True), (1.5, False)])
def test_doctor_refuses_a_fix_that_would_withdraw_advice(tmp_path, broker, error_m, ready):
    write_flight(tmp_path, SimulatedFlight(1, error_m=error_m))
    sources = [{"type": "mavlink", "file": tmp_path / "autopilot.tlog"}]
    preflight = Preflight(simulated_config(sources=sources, mqtt={"url": broker.url}))
    with nullcontext() if ready else pytest.raises(CheckError, match="max_fix_error_m"):
        assert "position error" in preflight.fix()


def test_a_recording_is_refused(tmp_path):
    (tmp_path / "old.mcap").touch()
    config = simulated_config(sources=[{"type": "recording", "file": tmp_path / "old.mcap"}])
    with pytest.raises(InputError, match="never replayed"):
        Harvesting(config, [])
