"""Real parts on loopback: mosquitto, an MQTT client, and the service as a process."""

import json
import queue
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote

from paho.mqtt import client as paho

HOST, DEVICE = "127.0.0.1", "drone-1"
BIOMASS = [sys.executable, "-m", "edge_runtime"]
PATIENCE_S = 90


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1.024e-3


class Mosquitto:
    def __init__(self, folder, acl=None, settings=()):
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"mqtt://{HOST}:{self.port}"
        lines = [f"listener {self.port} {HOST}", "set_tcp_nodelay true", "user root", *settings]
        if "allow_anonymous false" not in settings:
            lines.append("allow_anonymous true")
        if acl:
            (folder / "acl").write_text(acl)
            lines.append(f"acl_file {folder / 'acl'}")
        self.config = folder / f"mosquitto-{self.port}.conf"
        self.config.write_text("\n".join(lines) + "\n")

    def _listening(self):
        assert self.process.poll() is None, "mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def __enter__(self):
        program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        self.process = subprocess.Popen([program, "-c", self.config], stderr=subprocess.DEVNULL)
        until(self._listening)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


class Client:
    """A plain subscriber to everything that the device publishes."""

    def __init__(self, broker, *levels):
        self.broker, self.seen, self.inbox = broker, [], queue.SimpleQueue()
        self.levels = levels or ("plots/#", "rejected/#", "status", "survey")

    def __enter__(self):
        self.paho = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self.paho.on_message = lambda _, __, message: self.inbox.put(message)
        self.paho.on_subscribe = lambda *_: self.inbox.put(None)
        self.paho.connect(HOST, self.broker.port)
        self.paho.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.paho.subscribe([(f"biomass/{DEVICE}/{level}", 1) for level in self.levels])
        self.paho.loop_start()
        assert self.inbox.get(timeout=PATIENCE_S) is None
        return self

    def __exit__(self, *_):
        self.paho.disconnect()
        self.paho.loop_stop()

    def send(self, plot_id, data, **options):
        topic = f"biomass/{DEVICE}/in/plot/{quote(plot_id, safe='')}"
        self.paho.publish(topic, data, **{"qos": 1, **options}).wait_for_publish(PATIENCE_S)

    def take(self, level, **fields):
        """The first message not yet taken on that topic with those fields; {} if it is empty."""
        deadline, checked = time.monotonic() + PATIENCE_S, 0
        while True:
            if checked == len(self.seen):
                self.seen.append(self.inbox.get(timeout=max(deadline - time.monotonic(), 0)))
            message = self.seen[checked]
            if message.topic == f"biomass/{DEVICE}/{level}":
                body = json.loads(bytes(message.payload) or "{}")
                if fields.items() <= body.items():
                    del self.seen[checked]
                    return body
            checked += 1

    def result(self, plot_id, under="plots"):
        return self.take(f"{under}/wheat/{quote(plot_id, safe='')}")

    def wait_online(self):
        return self.take("status", state="online")


def write_config(folder, bundle, broker, extra=""):
    if bundle != folder / "wheat.bundle":
        shutil.copy(bundle, folder / "wheat.bundle")
    (folder / "device.yaml").write_text(
        f"device: {DEVICE}\nbundle: wheat.bundle\nstate_dir: state\n"
        f"sources:\n  - type: mqtt\nmqtt:\n  url: {broker.url}\n{extra}"
    )
    return folder / "device.yaml"


class Service:
    def __init__(self, folder, bundle, broker, extra="", program=BIOMASS):
        self.program = program
        self.config, self.log = write_config(folder, bundle, broker, extra), folder / "service.log"

    def __enter__(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*self.program, "run", self.config], stderr=log)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
