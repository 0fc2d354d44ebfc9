"""Ways to feed sources and to collect their readings. All traffic stays on loopback."""

import dataclasses
import json
import socket
import time
from pathlib import Path

import numpy as np
from mcap.stream_reader import StreamReader
from pydantic import TypeAdapter
from scipy.spatial.transform import Rotation

from edge_runtime.delivery.settings import Mqtt
from edge_runtime.readings import Frame, Scan
from edge_runtime.sim import wire
from edge_runtime.sources.decoding import Tally, decode_all, opening
from edge_runtime.sources.intake import Intake
from edge_runtime.sources.packets import OPEN, Packet
from edge_runtime.sources.settings import Source
from tests.rig import DEVICE, HOST, PATIENCE_S

S, MS = 10**9, 10**6
T0 = 1_800_000_000 * S


def source(kind, **keys):
    return TypeAdapter(Source).validate_python({"type": kind, **keys})


def intake(*sources, record=None, broker=None):
    return Intake(sources, record, Mqtt(url=broker.url if broker else f"mqtt://{HOST}:1"), DEVICE)


def expected(data, name):
    return json.loads((data / "formats/expected.json").read_text())[name]


def of(kind, readings):
    return [reading for reading in readings if isinstance(reading, kind)]


def read_all(*sources):
    with intake(*sources) as opened:
        return list(opened)


def take(opened, enough, meanwhile=lambda: None):
    """Readings, until `enough(readings)`."""
    readings, deadline = [], time.monotonic() + PATIENCE_S
    while not enough(readings):
        assert time.monotonic() < deadline, opened.health()
        meanwhile()
        if reading := opened.next(0.05):
            readings.append(reading)
    return readings


def count(kind, number):
    return lambda readings: len(of(kind, readings)) >= number


def points(number):
    return lambda readings: sum(len(scan.xyz) for scan in of(Scan, readings)) >= number


def state(opened, name, wanted):
    return lambda _: opened.health()[name].state == wanted


def decoded(settings, packets):
    """The readings and tally from (channel, received_ns, data)."""
    tallies = {"s": Tally()}
    raw = [Packet("s", OPEN, 0, opening(settings)), *(Packet("s", *each) for each in packets)]
    return list(decode_all(raw, tallies)), tallies["s"]


def cloud(readings):
    return np.concatenate([scan.xyz for scan in of(Scan, readings)])


def times_s(readings, since_ns):
    scans = of(Scan, readings)
    return np.concatenate([(s.stamp_ns - since_ns) / S + s.after_s.astype(float) for s in scans])


def turned(turn, vector):
    return Rotation.from_quat(turn, scalar_first=True).apply(vector)


def plain(reading):
    """Comparable with `==`."""
    fields = {field.name: getattr(reading, field.name) for field in dataclasses.fields(reading)}
    if isinstance(reading, Frame):
        fields["pixels"] = reading.pixels()
    return {k: v.tobytes() if isinstance(v, np.ndarray) else v for k, v in fields.items()}


def free_port(kind=socket.SOCK_DGRAM):
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def _unread(port):
    rows = (line.split() for line in Path("/proc/net/udp").read_text().splitlines()[1:])
    return sum(int(row[4].split(":")[1], 16) for row in rows if row[1].endswith(f":{port:04X}"))


def send(port, payloads, sender=HOST):
    """No faster than the listener reads, so that the kernel drops none on a slow machine."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind((sender, 0))
        for number, payload in enumerate(payloads):
            sock.sendto(bytes(payload), (HOST, port))
            while number % 8 == 7 and _unread(port):
                time.sleep(0.001)


def vlp16(count, clock_us=0, first=0):
    """Simulated packets, their times of arrival, and the points and times that they hold."""
    numbers = np.arange(first, first + count)
    beams = wire.vlp16_beams(numbers)
    ranges = np.random.default_rng(first).uniform(2, 40, (count, wire.BEAMS))
    xyz = beams.direction * ranges[..., None]
    xyz[..., 2] += wire.ORIGIN_Z_M
    packets = wire.vlp16_packets(numbers, ranges, clock_us)
    after_s = (beams.packet_ns[:, None] / S + beams.after_s).ravel()
    return packets, T0 + beams.packet_ns + wire.PACKET_NS, xyz.reshape(-1, 3), after_s


def picture(width=96, height=64, seed=0):
    blocks = np.random.default_rng(seed).integers(0, 256, (height // 16, width // 16, 3), np.uint8)
    return blocks.repeat(16, 0).repeat(16, 1)


def mcap_records(path):
    with path.open("rb") as file:
        return list(StreamReader(file, validate_crcs=True).records)
