"""The real service and collector, fed with made-up results in place of a model's.

`python -m tests.fleet FOLDER URL COUNT` is such a service as a process. A line on its standard
input raises the count.
"""

import csv
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from edge_runtime.cli.device import on_signals, start_logging
from edge_runtime.config import Config
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.messages import Outline, PlotEstimate, Value
from edge_runtime.service import run_service
from edge_runtime.station.archive import ARCHIVE
from edge_runtime.station.running import open_station
from edge_runtime.work import Health
from tests.rig import BIOMASS, DEVICE, HOST, PATIENCE_S, until

ROOT = Path(__file__).parents[1]


def estimate(plot_id, value=500.0, status="ok", **more):
    interval = {"value": value, "low": value * 0.9, "high": value * 1.1} if status == "ok" else {}
    fields = {
        "model": "wheat",
        "model_hash": "3b1f0c52a9e4",
        "values": {"agb": Value(unit="g/m2", basis="dry", **interval)},
        "quality": {"area_m2": 7.2, "height_m": 0.82, "density_m2": 1997.0},
    }
    return PlotEstimate(plot_id=str(plot_id), status=status, **fields | more)


def numbered(first, last):
    """Plot n has the value n."""
    return [estimate(n, float(n)) for n in range(first, last)]


def outline(plot_id, column, row):
    """A plot of about 1.6 x 6 m."""
    west, south = 146.4231 + column * 2.2e-5, -34.6152 + row * 6.4e-5
    corners = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]
    ring = [[round(west + x * 1.8e-5, 8), round(south + y * 5.4e-5, 8)] for x, y in corners]
    return Outline(plot_id=str(plot_id), geometry={"type": "Polygon", "coordinates": [ring]})


def mqtt_of(broker, **settings):
    return Mqtt(url=broker.url, **settings)


def config_of(folder, mqtt, device=DEVICE):
    state_dir = folder / "state" if device == DEVICE else folder / device
    return Config.model_construct(device=device, state_dir=state_dir, mqtt=mqtt, sources=())


class Script:
    """A job that runs each of its steps on the outlet, and then ends or waits."""

    def __init__(self, steps=(), ends=False, last=()):
        self.steps, self.ends, self.last, self.sources = iter(steps), ends, last, {}
        self.opened = threading.Event()

    def open(self, config, predictors, outlet):
        self.outlet = outlet
        self.opened.set()
        return self

    def step(self, timeout_s):
        if step := next(self.steps, None):
            step(self.outlet)
        elif not self.ends:
            time.sleep(timeout_s)
        return bool(step) or not self.ends

    def use(self, predictors):
        pass

    def health(self):
        return Health(self.sources)

    def close(self):
        self.outlet.add(self.last)


@contextmanager
def vehicle(folder, mqtt, device=DEVICE, job=None):
    """The service, on a thread. Yields its outlet."""
    job, stop = job or Script(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        service = pool.submit(run_service, config_of(folder, mqtt, device), stop, None, job.open)
        try:
            until(lambda: job.opened.is_set() or service.done())
            if not job.opened.is_set():
                service.result()
            yield job.outlet
        finally:
            stop.set()
        service.result()


@contextmanager
def station(folder, mqtt, wait=True):
    with open_station(mqtt, folder / "out", f"{HOST}:0") as opened:
        assert not wait or opened.collector.link.ready.wait(PATIENCE_S)
        yield opened


@contextmanager
def process(*command, **options):
    with subprocess.Popen(list(map(str, command)), cwd=ROOT, **options) as started:
        try:
            yield started
        finally:
            started.kill()


def vehicle_process(folder, broker, count, **options):
    command = [sys.executable, "-m", "tests.fleet", folder, broker.url, count]
    return process(*command, stdin=subprocess.PIPE, bufsize=0, **options)


def station_process(folder, broker, *more, **options):
    arguments = ["--broker", broker.url, "--out", folder / "out", "--listen", "0", *more]
    return process(*BIOMASS, "collect", *arguments, stdout=subprocess.PIPE, **options)


def query(path, sql):
    """Nothing, until the file and its tables exist."""
    with suppress(sqlite3.OperationalError):  # noqa: SIM117
        with closing(sqlite3.connect(f"file:{path}?mode=rw", uri=True)) as db:
            return [row[0] for row in db.execute(sql)]
    return []


def collected(folder):
    return sum(query(folder / "out" / ARCHIVE, "SELECT ifnull(max(seq), 0) FROM results"))


def stored(folder, table="results"):
    return sum(query(folder / "state/results.sqlite", f"SELECT count(*) FROM {table}"))


def drained(folder):
    """However slow the machine, while it gets on."""
    while before := stored(folder, "outbox"):
        until(lambda before=before: stored(folder, "outbox") < before)
        time.sleep(0.1)


def rows_written(folder):
    with suppress(FileNotFoundError):
        return (folder / "out/results.csv").read_bytes().count(b"\n") - 1
    return 0


def table(folder, name="out/results.csv"):
    with (
        suppress(FileNotFoundError),
        (folder / name).open(encoding="utf-8-sig", newline="") as file,
    ):
        return list(csv.DictReader(file))
    return []


class Radio:
    """A TCP relay that can swallow all that it is given, or be slow."""

    def __init__(self, broker, bytes_per_s=None):
        self.swallows, self._broker, self._bytes_per_s = False, broker, bytes_per_s
        self._server = socket.create_server((HOST, 0))
        self.url = f"mqtt://{HOST}:{self._server.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = [
                    self._server.accept()[0],
                    socket.create_connection((HOST, self._broker.port)),
                ]
                dead = threading.Event()
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._relay, args=(*pair, dead), daemon=True).start()

    def _relay(self, source, target, dead):
        """A connection that has lost bytes stays silent, and neither end is told."""
        with source, suppress(OSError):
            while data := source.recv(512 if self._bytes_per_s else 1 << 16):
                if self.swallows:
                    dead.set()
                if self._bytes_per_s:
                    time.sleep(len(data) / self._bytes_per_s)
                if not dead.is_set():
                    target.sendall(data)
            if not dead.is_set():
                target.shutdown(socket.SHUT_WR)


def _main(folder, url, count):
    def steps():
        done = len(job.outlet.statuses())  # As a flight does, it leaves finished plots alone.
        while True:
            batch = numbered(done, min(done + 25, wanted[-1]))
            yield lambda outlet, batch=batch: outlet.add(batch)
            done += len(batch)
            threading.Event().wait(0.001 if batch else 0.05)  # libfaketime breaks time.sleep.

    def listen():
        for line in open(0):  # noqa: SIM115
            wanted.append(int(line))

    wanted = [count]
    threading.Thread(target=listen, daemon=True).start()
    job = Script(steps())
    start_logging()
    run_service(config_of(folder, Mqtt(url=url)), on_signals(signal.SIGTERM), None, job.open)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
