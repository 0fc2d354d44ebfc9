import queue
import subprocess

import pytest
from paho.mqtt import publish
from paho.mqtt.client import MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from pydantic import ValidationError

from edge_runtime.delivery.link import Link, Subscription
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.errors import InputError
from tests.fleet import Radio, mqtt_of
from tests.rig import HOST, PATIENCE_S, Mosquitto, until


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """An authority, what it signed for a broker and a client, and an authority that is not it."""
    folder = tmp_path_factory.mktemp("keys")
    for name, signed in (("ca", False), ("other", False), ("broker", True), ("client", True)):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem "
        ) + (
            "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 "
            "-addext basicConstraints=CA:FALSE"
            if signed
            else "-addext keyUsage=keyCertSign"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def secure(keys):
    settings = [f"cafile {keys}/ca.pem", f"certfile {keys}/broker.pem"]
    settings += [f"keyfile {keys}/broker.key", "require_certificate true"]
    with Mosquitto(keys, settings=settings) as broker:
        yield broker


def tls(broker, keys, host="127.0.0.1", **changes):
    files = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"} | changes
    files = {key: keys / name for key, name in files.items() if name}
    return Mqtt(url=f"mqtts://{host}:{broker.port}", **files)


def test_tls_with_a_client_certificate(secure, keys):
    inbox, large = queue.SimpleQueue(), bytes(range(256)) * 8000
    with Link(tls(secure, keys), "a", inbox.put) as link:
        assert link.ready.wait(PATIENCE_S)
        link.publish("a", large)
        assert inbox.get(timeout=PATIENCE_S).payload == large


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ca_file": "other.pem"}, "not trusted"),
        ({"ca_file": None}, "not trusted"),
        ({"host": "localhost"}, "mismatch"),
        ({"cert_file": None, "key_file": None}, "client certificate"),
    ],
)
def test_a_tls_fault_is_named(secure, keys, changes, words):
    with Link(tls(secure, keys, **changes)) as link:
        assert words in until(lambda: link.problem)
        assert not link.ready.is_set()


def test_files_that_cannot_be_used_are_refused_at_once(secure, keys):
    for changes in ({"ca_file": "absent.pem"}, {"key_file": "other.key"}):
        with pytest.raises(InputError, match=next(iter(changes.values()))):
            Link(tls(secure, keys, **changes))


def test_a_password_and_a_key_can_be_systemd_credentials(tmp_path, monkeypatch, secure, keys):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    (tmp_path / "mqtt-password").write_text("s3cret\n")
    (tmp_path / "mqtt-key").write_bytes((keys / "client.key").read_bytes())
    assert Mqtt(url="mqtt://h", username="ann").password() == "s3cret"
    with Link(tls(secure, keys, key_file=None)) as link:
        assert link.ready.wait(PATIENCE_S)


@pytest.mark.parametrize("url", ["mqtt://ann:s3cret@h", "mqtt://ann:s3cret/x@h", "mqtt://a:s3cret"])
def test_a_password_in_a_url_is_refused_and_not_repeated(biomass, tmp_path, url):
    assert "s3cret" not in biomass("collect", "--broker", url, "--out", tmp_path, code=2).err


def test_a_certificate_never_goes_with_a_plain_url():
    with pytest.raises(ValidationError, match="mqtts://"):
        Mqtt(url="mqtt://h", ca_file="ca.pem")


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_messages_that_are_too_large_are_named_and_block_nothing(broker, monkeypatch, version):
    """There are more of them than may be unacknowledged, and their properties are too large too."""
    monkeypatch.setattr("edge_runtime.delivery.link.UNACKNOWLEDGED", 2)
    inbox, topic = queue.SimpleQueue(), "a/" + "é" * 400
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = [("note", "x" * 60_000)] * 9
    with Link(mqtt_of(broker, version=version), "a/#", inbox.put, max_incoming_bytes=999) as link:
        assert link.ready.wait(PATIENCE_S)
        for qos, size in ((1, 1000), (0, 1 << 20), (1, 1 << 20), (1, 1 << 20)):
            large = {"topic": topic, "payload": bytes(size), "qos": qos, "properties": properties}
            publish.multiple([large], HOST, broker.port, protocol=MQTTv5)
            message = inbox.get(timeout=PATIENCE_S)
            assert (message.topic, message.payload, message.too_large) == (topic, b"", True)
            message.acknowledge()
        link.publish("a/b", b"small")
        message = inbox.get(timeout=PATIENCE_S)
        assert (message.payload, message.too_large) == (b"small", False)


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_what_goes_at_qos_0_is_never_replayed(broker, version):
    inbox, wanted = queue.SimpleQueue(), [Subscription("a", 0), Subscription("b/+", 1)]
    with Radio(broker) as radio, Link(mqtt_of(broker, version=version), wanted, inbox.put) as ear:
        link = Link(mqtt_of(radio, version=version, keepalive_s=1))
        assert not link.send("a", b"before")
        with link:
            assert ear.ready.wait(PATIENCE_S) and link.ready.wait(PATIENCE_S)
            radio.swallows = True
            link.send("a", b"swallowed")
            until(lambda: not link.ready.is_set())
            assert not link.send("a", b"offline")
            radio.swallows = False
            until(lambda: link.send("b/1", b"now", expiry_s=1))
            assert inbox.get(timeout=PATIENCE_S).payload == b"now"
