"""Copied cards, changed names, namesakes, and samples that come twice."""

import json
import shutil
from contextlib import closing

from edge_runtime.delivery.link import Incoming, Link
from edge_runtime.delivery.store import Store
from edge_runtime.errors import SampleError
from edge_runtime.messages import Topics
from edge_runtime.sources.mqtt import MqttSamples
from tests.fleet import collected, mqtt_of, numbered, station, table, vehicle
from tests.rig import DEVICE, PATIENCE_S, Client, until


def measure_unheard(folder, first, last, device=DEVICE):
    """One start of the service, of which the broker has nothing left."""
    with closing(Store(folder / "state", Topics(device))) as store:
        store.add(numbered(first, last))
        store.new_survey()
        store.delivered(store.outgoing(0, 999))


def test_a_restored_store_and_many_starts_lose_nothing(tmp_path, broker, monkeypatch):
    monkeypatch.setattr("edge_runtime.delivery.courier._STATUS_EVERY_S", 0.1)
    for n in range(30):
        measure_unheard(tmp_path, n, n + 1)
    shutil.copytree(tmp_path / "state", tmp_path / "image")
    with station(tmp_path, mqtt_of(broker)):
        for count in (35, 40):
            shutil.copytree(tmp_path / "image", tmp_path / "state", dirs_exist_ok=True)
            measure_unheard(tmp_path, count - 5, count)
            with vehicle(tmp_path, mqtt_of(broker)):
                until(lambda count=count: collected(tmp_path) == count)
    assert len({row["id"] for row in table(tmp_path)}) == 40


def test_a_renamed_device_does_not_claim_its_old_results(tmp_path, broker):
    measure_unheard(tmp_path, 0, 3, "old-name")
    measure_unheard(tmp_path, 3, 4)
    with station(tmp_path, mqtt_of(broker)), vehicle(tmp_path, mqtt_of(broker)) as outlet:
        until(lambda: collected(tmp_path))
        assert list(outlet._store.last_numbers().values()) == [1]
    assert [row["plot_id"] for row in table(tmp_path)] == ["3"]


def test_two_devices_with_one_name_are_reported(tmp_path, broker, monkeypatch):
    monkeypatch.setattr("edge_runtime.delivery.courier._STATUS_EVERY_S", 0.1)
    mqtt = mqtt_of(broker)
    with station(tmp_path, mqtt) as ground, vehicle(tmp_path, mqtt), vehicle(tmp_path / "b", mqtt):
        assert "Rename one" in until(ground.collector.problems)[0]


def test_junk_names_lock_no_device_out(tmp_path, broker):
    with station(tmp_path, mqtt_of(broker)) as ground, Client(broker) as client:
        for n in range(600):
            client.paho.publish(f"biomass/{n}/status", json.dumps({"state": "offline"}), qos=1)
        until(lambda: "599" in ground.collector.devices)
        with vehicle(tmp_path, mqtt_of(broker)) as outlet:
            outlet.add(numbered(0, 1))
            until(lambda: collected(tmp_path))
        assert len(ground.collector.devices) == 500


def take_all(samples):
    taken = []
    while True:
        with samples.next(0) as sample:
            if not sample:
                return taken
            failed = isinstance(sample.data, SampleError)
            taken.append((sample.plot_id, sample.data.status if failed else "ok"))


def test_a_new_connection_brings_no_sample_twice_nor_into_a_new_survey(tmp_path, broker):
    topics, arrived = Topics(DEVICE), []
    with closing(Store(tmp_path, topics)) as store, Client(broker) as client:
        samples = MqttSamples(topics, tmp_path / "spool", store)

        def offer(message: Incoming):
            samples.offer(message)
            arrived.append(message)

        def connection():
            return Link(mqtt_of(broker), topics.samples, offer, session="s")

        with connection() as link:
            assert link.ready.wait(PATIENCE_S)
            for name in "ab":
                client.send(name, b"x")
            until(lambda: len(arrived) == 2)
        with samples.next(0) as sample:  # Its acknowledgement goes nowhere.
            assert sample.plot_id == "a"
        with connection():
            until(lambda: len(arrived) == 4)
            assert take_all(samples) == [("b", "ok")]
            client.send("queued", b"x")
            until(lambda: len(arrived) == 5)
        client.send("waited", b"x")
        store.new_survey()
        with connection() as link:
            assert link.ready.wait(PATIENCE_S)
            client.send("new", b"x")
            until(lambda: arrived[-1].topic.endswith("new"))
        assert take_all(samples) == [("queued", "stale"), ("waited", "stale"), ("new", "ok")]
