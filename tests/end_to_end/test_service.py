import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from edge_runtime.formats.las import encode_las
from edge_runtime.predictor import Predictor
from edge_runtime.sim.trial import simulate_plots
from tests.rig import BIOMASS, Client, Mosquitto, Service, peak_mb, until, write_config

CLOUD = next(simulate_plots(1, seed=4)).cloud
GOOD = encode_las(CLOUD)


def stored(folder, table="results"):
    with closing(sqlite3.connect(folder / "state/results.sqlite")) as db:
        return [json.loads(row[0] or "{}") for row in db.execute(f"SELECT payload FROM {table}")]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_good_and_bad_samples_each_get_a_stored_result(tmp_path, wheat, broker, version):
    samples = {
        "empty": (b"", "bad_input"),
        "cut": (GOOD[:4000], "bad_input"),
        "nan": (b"nan nan nan\n" * 99, "bad_input"),
        "photo": (b"\x89PNG\r\n", "wrong_kind"),
        "mm": (encode_las(replace(CLOUD, xyz=CLOUD.xyz * 1000)), "out_of_range"),
        "007": (GOOD, "ok"),
        "a/# +é": (GOOD, "ok"),
    }
    with Client(broker) as client:
        client.send("stale", GOOD, retain=True)
        with Service(tmp_path, wheat, broker, f"  version: {version}\n") as service:
            client.wait_online()
            for plot_id, (data, status) in samples.items():
                client.send(plot_id, data)
                result = client.result(plot_id)
                assert (result["plot_id"], result["status"]) == (plot_id, status)
                assert (result["values"]["agb"]["value"] is None) == (status != "ok")
                assert result in stored(tmp_path)
            before = peak_mb(service.process.pid)
            client.send("huge", bytes(65 << 20))
            assert client.result("huge")["status"] == "too_large"
            assert peak_mb(service.process.pid) - before < 20
        assert client.take("status", state="offline")
    assert service.process.returncode == 0
    assert len(stored(tmp_path)) == len(samples) + 1
    assert result["values"]["agb"] == Predictor(wheat).predict(GOOD).values["agb"].model_dump()
    keys = "schema id survey plot_id revision status time model model_hash lon lat coverage values"
    assert set(keys.split()) <= set(result)


def test_a_survey_outlasts_a_kill_until_a_new_one_is_started(tmp_path, wheat, broker, biomass):
    with Client(broker) as client:
        with Service(tmp_path, wheat, broker) as service:
            client.wait_online()
            client.send("A", GOOD)
            first = client.result("A")
            client.send("A", b"")
            assert client.result("A", under="rejected")["status"] == "bad_input"
            until(lambda: not stored(tmp_path, "outbox"))
            service.process.send_signal(signal.SIGKILL)
            assert client.take("status", state="offline")  # the last will
        client.send("B", GOOD)  # The broker keeps it for the service's session.
        with Service(tmp_path, wheat, broker) as service:
            assert client.result("B")["survey"] == first["survey"]
            with Client(broker) as late:
                assert late.result("A") == first
            biomass("survey", service.config, "--new", "harvest")
            assert (client.result("A"), client.result("B")) == ({}, {})
            client.take("survey", survey="harvest")
            client.send("A", GOOD)
            assert client.take("plots/wheat/A", survey="harvest")["revision"] == 1
            with Client(broker) as late:
                late.send("C", GOOD)
                late.result("C")
                assert [m.topic[-1] for m in late.seen if "/plots/" in m.topic] == ["A"]


@pytest.mark.parametrize(
    ("count", "data"), [(1500, b"small"), (60, GOOD + bytes(1 << 20))], ids=["many", "large"]
)
def test_a_burst_gives_one_result_for_each_plot(tmp_path, wheat, broker, count, data):
    """More than mosquitto queues for a client, and more than the service holds in memory."""
    with Client(broker) as client, Service(tmp_path, wheat, broker) as service:
        client.wait_online()
        service.process.send_signal(signal.SIGSTOP)
        for n in range(count):
            client.send(str(n), data)
        service.process.send_signal(signal.SIGCONT)
        client.result(str(count - 1))
    results = stored(tmp_path)
    assert [result["plot_id"] for result in results] == [str(n) for n in range(count)]
    assert {result["status"] for result in results} == {"wrong_kind" if count > 60 else "ok"}
    assert not any((tmp_path / "state/spool").iterdir())


def test_what_waited_through_a_change_of_survey_gets_no_value(tmp_path, wheat, broker, biomass):
    with Client(broker) as client:
        with Service(tmp_path, wheat, broker) as service:
            client.wait_online()
        client.send("old", GOOD)
        biomass("survey", service.config, "--new")
        with Service(tmp_path, wheat, broker):
            assert client.result("old")["status"] == "stale"
            client.wait_online()
            client.send("new", GOOD)
            assert client.result("new")["status"] == "ok"


def test_a_refused_result_is_kept_and_sent_when_a_broker_takes_it(tmp_path, wheat):
    acl = "topic readwrite biomass/+/in/#\ntopic readwrite biomass/+/status\n"
    with Mosquitto(tmp_path, acl) as strict, Client(strict) as client:  # noqa: SIM117
        with Service(tmp_path, wheat, strict) as service:
            client.wait_online()
            client.send("A", GOOD)
            until(lambda: stored(tmp_path) and "refused" in service.log.read_text())
    later = Mosquitto(tmp_path)
    with Service(tmp_path, wheat, later) as service:
        until(lambda: "cannot be reached" in service.log.read_text())
        with later, Client(later) as client:
            assert [client.result("A")] == stored(tmp_path)


def test_the_service_subscribes_again_after_the_broker_restarts(tmp_path, wheat):
    broker = Mosquitto(tmp_path)
    with Service(tmp_path, wheat, broker) as service:
        for revision in (1, 2):
            with broker, Client(broker) as client:
                client.wait_online()
                assert revision == 1 or client.take("plots/wheat/A", revision=1)  # retained again
                client.send("A", GOOD)
                assert client.take("plots/wheat/A", revision=revision)["status"] == "ok"
        second = subprocess.run([*BIOMASS, "run", service.config], capture_output=True, text=True)
    assert second.returncode == 2
    assert "Another service" in second.stderr


def test_doctor_names_each_fault(tmp_path, wheat, broker, biomass):
    assert biomass("doctor", write_config(tmp_path, wheat, broker)).out.count("ok  ") == 6
    config = write_config(tmp_path, wheat, Mosquitto(tmp_path))
    (tmp_path / "wheat.bundle").write_bytes(b"PK")
    (tmp_path / "state").touch()
    outcome = biomass("doctor", config, code=1)
    assert "bundle, disk, broker" in outcome.err
    assert all(
        x in outcome.out for x in ("export it again", "Change state_dir", "Start the broker")
    )


@pytest.mark.parametrize("version", ["5", "3.1.1"])
@pytest.mark.parametrize(("allowed", "code"), [("plots/#", 0), ("status", 1)])
def test_doctor_finds_whether_results_may_be_published(
    tmp_path, wheat, biomass, version, allowed, code
):
    acl = f"topic read biomass/+/in/#\ntopic readwrite biomass/+/{allowed}\n"
    with Mosquitto(tmp_path, acl) as broker:
        config = write_config(tmp_path, wheat, broker, f"  version: {version}\n")
        assert ("ACL" in biomass("doctor", config, code=code).out) == bool(code)


def without(packages, *args):
    """The command, in a process where those packages cannot be imported."""
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({packages})); import edge_runtime.__main__"
    )
    return subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True)


def test_a_missing_extra_gives_one_line(trial):
    done = without(["onnx"], "train", trial, "--label", "agb", "--unit", "g/m2")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "pip install '.[train]'" in done.stderr
