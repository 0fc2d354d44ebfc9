"""A simulated harvester on a real broker, its service as a process, and a link that can stall."""

import select
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import yaml

from edge_runtime.delivery.settings import Mqtt
from edge_runtime.sim.harvest import simulated_config
from edge_runtime.sim.harvest_live import open_cab
from edge_runtime.sim.harvest_plant import STEP_S
from tests.rig import BIOMASS, HOST

DEVICE = "combine-1"


@contextmanager
def service(folder, url, **changes):
    config = simulated_config(mqtt={"url": url}, **changes)
    fields = config.model_dump(mode="json", exclude_unset=True)
    (folder / "combine.yaml").write_text(yaml.safe_dump(fields))
    with (folder / "service.log").open("a") as log:
        process = subprocess.Popen([*BIOMASS, "run", folder / "combine.yaml"], stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def driving(sensors, url, length_m, speed_m_s=1.4):
    """A cab that goes along the pass at a steady speed, over and over."""
    stop = threading.Event()

    def drive():
        travelled_m = 0
        while not stop.is_set():
            travelled_m = (travelled_m + speed_m_s * STEP_S) % length_m
            cab.step(travelled_m)

    with open_cab(sensors, Mqtt(url=url), DEVICE) as cab:
        thread = threading.Thread(target=drive)
        thread.start()
        try:
            yield cab
        finally:
            stop.set()
            thread.join()


class Relay:
    """Passes one connection on to the broker. A stalled direction keeps its bytes for later."""

    def __init__(self, port):
        self._listener, self._port = socket.create_server((HOST, 0)), port
        self.url = f"mqtt://{HOST}:{self._listener.getsockname()[1]}"
        self.stalled, self._open = set(), True

    def _serve(self):
        with (
            suppress(OSError),
            self._listener.accept()[0] as near,
            socket.create_connection((HOST, self._port)) as far,
        ):
            ways = {"up": (near, far), "down": (far, near)}
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._open:
                flowing = dict(ways[way] for way in ways.keys() - self.stalled)
                for source in select.select(list(flowing), [], [], 0.01)[0]:
                    if not (data := source.recv(65536)):
                        return
                    flowing[source].sendall(data)

    def __enter__(self):
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._open = False
        self._listener.close()
