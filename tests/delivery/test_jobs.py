"""How the service runs its jobs, and what it publishes for them."""

import json
import shutil
import signal
import threading
import zipfile

import jsonschema

from edge_runtime.delivery.backfill import MAX_REQUEST_BYTES, Resend, unpack
from edge_runtime.delivery.schemas import schema_files
from edge_runtime.messages import SourceHealth, Track
from edge_runtime.service import run_service
from edge_runtime.sim.broker import embedded_broker
from tests.end_to_end.test_service import GOOD
from tests.fleet import (
    ROOT,
    Script,
    config_of,
    estimate,
    mqtt_of,
    numbered,
    outline,
    station,
    stored,
    table,
    vehicle,
)
from tests.rig import Client, Mosquitto, Service, until, write_config


def replay(folder, mqtt, count):
    job = Script([lambda outlet: outlet.add(numbered(0, 5))], True, numbered(5, count))
    run_service(config_of(folder, mqtt), threading.Event(), open_job=job.open)


def test_a_replay_ends_once_its_results_are_delivered(tmp_path):
    with embedded_broker() as mqtt, station(tmp_path, mqtt):
        replay(tmp_path, mqtt, 300)
        assert stored(tmp_path, "outbox") == 0
        until(lambda: len(table(tmp_path)) == 300)


def test_a_replay_ends_with_no_broker(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("edge_runtime.delivery.courier._STALLED_S", 0.3)
    replay(tmp_path, mqtt_of(Mosquitto(tmp_path)), 9)
    assert stored(tmp_path) == 9
    assert "are kept" in caplog.text


def test_a_stop_finishes_open_work_and_publishes_it(tmp_path, broker):
    with Client(broker) as client:
        with vehicle(tmp_path, mqtt_of(broker), job=Script(last=numbered(0, 900))):
            client.wait_online()
        assert client.result("899")["status"] == "ok"
        assert client.take("status", state="offline")["stored"].popitem()[1] == 900


def test_messages_match_their_schemas(tmp_path, broker):
    job = Script()
    job.sources = {"lidar": SourceHealth(state="stalled", dropped=3)}
    with Client(broker, "#") as client, vehicle(tmp_path, mqtt_of(broker), job=job) as outlet:
        seen = {"status": client.wait_online()}
        outlet.describe([outline("a/#", 0, 0)])
        outlet.add([estimate("a/#")])
        outlet.track(Track(lon=1, lat=2, alt_m=3, error_m=0.1))
        seen |= {"result": client.result("a/#"), "survey": client.take("survey", plots=1)}
        series = seen["result"]["id"].split("/")[1]
        request = Resend(request="r", series=series, ranges=((1, 9),))
        client.paho.publish("biomass/drone-1/resend", request.payload())
        seen |= {name: client.take(name) for name in ("track", "resend", "backfill")}
    seen["answer"] = json.loads(unpack([seen["backfill"]["data"]]))
    assert seen["answer"]["results"] == [seen["result"]]
    assert seen["survey"]["outlines"][0]["plot_id"] == "a/#"
    assert (seen["status"]["sources"]["lidar"]["state"], seen["status"]["dropped"]) == (
        "stalled",
        3,
    )
    for name, message in seen.items():
        jsonschema.validate(message, json.loads(schema_files()[f"{name}.json"]))


def test_the_committed_schemas_are_current():
    """Renew them with `biomass schemas --out docs/schemas`."""
    committed = {x.name: json.loads(x.read_text()) for x in (ROOT / "docs/schemas").iterdir()}
    assert committed == {name: json.loads(text) for name, text in schema_files().items()}


def test_a_subscriber_that_never_answers_gets_each_result_once(tmp_path, broker):
    with Client(broker, "#") as client:
        with vehicle(tmp_path, mqtt_of(broker)) as outlet:
            client.wait_online()
            outlet.add(numbered(0, 200))
            for n in range(200, 300):
                outlet.add([estimate(n)])
        client.take("status", state="offline")
    topics = [message.topic for message in client.seen if message.topic.count("/") > 2]
    assert len(topics) == len(set(topics)) == 300
    assert not [message for message in client.seen if message.topic.endswith("backfill")]


def test_bad_requests_do_not_disturb_a_device(tmp_path, broker):
    wild = {"request": "x", "survey": "none", "ranges": [[1, 2**52], [9, 1]]}
    junk = [b"", b"\xff", b"[" * 9000, bytes(MAX_REQUEST_BYTES + 1), json.dumps(wild).encode()]
    levels = ("status", "plots/#", "backfill")
    with Client(broker, *levels) as client, vehicle(tmp_path, mqtt_of(broker)) as outlet:
        client.wait_online()
        for payload in junk * 100:
            sent = client.paho.publish("biomass/drone-1/resend", payload, qos=1)
        sent.wait_for_publish()
        outlet.add([estimate("A")])
        assert client.result("A")["status"] == "ok"
        assert json.loads(unpack([client.take("backfill")["data"]]))["results"] == []


def test_only_a_sound_bundle_is_taken_on_reload(tmp_path, wheat, broker):
    bundle, other = tmp_path / "wheat.bundle", ROOT / "tests/formats/1/cloud.bundle"
    with Client(broker) as client, Service(tmp_path, wheat, broker) as service:
        old = client.wait_online()["model_hash"]
        write_off_reference(wheat, bundle)
        service.process.send_signal(signal.SIGHUP)
        until(lambda: "does not give its reference outputs" in service.log.read_text())
        client.send("A", GOOD)
        assert client.result("A")["model_hash"] == old
        until(lambda: "old model goes on" in str(client.wait_online()["problems"]))
        shutil.copy(other, bundle)
        service.process.send_signal(signal.SIGHUP)
        until(lambda: "Reloaded" in service.log.read_text())
        client.send("B", GOOD)
        assert client.result("B")["model_hash"] != old


def write_off_reference(source, target):
    """A bundle that is whole, but expects other values of its example."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name == "manifest.json":
                manifest = json.loads(data)
                manifest["example_values"] = [3 * x for x in manifest["example_values"]]
                data = json.dumps(manifest)
            new.writestr(name, data)


def test_results_are_read_from_the_store_with_what_is_left_to_fly(tmp_path, wheat, broker, biomass):
    config = write_config(tmp_path, wheat, broker)
    assert "Run the service first" in biomass("results", config, code=2).err
    with vehicle(tmp_path, mqtt_of(broker)) as outlet:
        outlet.describe([outline(name, n, 0) for n, name in enumerate("ABCD")])
        outlet.add([estimate("A"), estimate("A", status="poor_fix"), estimate("B", status="x")])
        outlet.add([estimate("B"), estimate("C", status="not_flown")])
    with vehicle(tmp_path, mqtt_of(broker)) as outlet:
        statuses = {plot_id: status for (_, plot_id), status in outlet.statuses().items()}
        assert statuses == {"A": "ok", "B": "ok", "C": "not_flown"}
        assert "2 ok, 1 to fly again, 1 unfinished" in biomass("results", config).out
    rows = biomass("results", config, "--csv").rows
    assert [(row["status"], row["agb"]) for row in rows] == [
        *[("ok", "500")] * 2,
        ("not_flown", ""),
        ("unfinished", ""),
    ]
    biomass("survey", config, "--new")
    out = tmp_path / "again.geojson"
    biomass("results", config, "--survey", rows[0]["survey"], "--refly", "--out", out)
    assert json.loads(biomass("inspect", out, "--json").out)["plots"] == 2
    assert "no survey" in biomass("results", config, "--survey", "x", code=2).err
