"""Decoding files through `Intake`, against each format's own reader, and a live scan's delay."""

import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, race, use_one_core
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.readings import Fix, Scan
from edge_runtime.sim import wire, wire_mavlink
from edge_runtime.sources import settings
from edge_runtime.sources.intake import Intake
from edge_runtime.sources.pcap import datagrams

T0, HOST = 1_800_000_000 * 10**9, "127.0.0.1"
NO_BROKER = Mqtt(url=f"mqtt://{HOST}")
OUSTER = DATA / "formats/lidar/OS-1-32-G_v2.1.1_1024x10.pcap"


def ours(source):
    """Points, or else fixes."""
    with Intake([source], None, NO_BROKER, "bench") as intake:
        return sum(len(x.xyz) if isinstance(x, Scan) else isinstance(x, Fix) for x in intake)


def packets(count):
    numbers = np.arange(count)
    ranges = np.random.default_rng(0).uniform(5, 30, (count, wire.BEAMS))
    return T0 + numbers * wire.PACKET_NS, wire.vlp16_packets(numbers, ranges)


def velodyne(path):
    import velodyne_decoder

    source = settings.VelodyneSource(type="velodyne", file=path)
    return source, lambda: sum(len(points) for _, points in velodyne_decoder.read_pcap(path))


def mavlink(path):
    from pymavlink import mavutil

    def theirs():
        log = mavutil.mavlink_connection(str(path))
        kinds = ["GLOBAL_POSITION_INT", "GPS_RAW_INT", "ATTITUDE", "ATTITUDE_QUATERNION"]
        found = iter(lambda: log.recv_match(type=kinds), None)
        total = sum(each.get_type() == kinds[0] and each.lat != 0 for each in found)
        log.close()
        return total

    return settings.MavlinkSource(type="mavlink", file=path), theirs


def ouster(path):
    """The real frame, 100 times over."""
    from ouster.sdk import core, open_source

    rows = np.array([np.frombuffer(data, np.uint8) for *_, data in datagrams(OUSTER)])
    columns = rows.reshape(1024, -1)
    with wire.PcapWriter(path, 7502) as writer:
        for frame in range(100):
            columns[:, :8] = (columns[:, :8].copy().view("<u8") + 10**8).view(np.uint8)
            columns[:, 10:12] = np.array([frame], "<u2").view(np.uint8)
            writer.write(T0 + frame * 10**8 + np.arange(64) * 1_562_500, rows)
    path.with_suffix(".json").write_bytes(OUSTER.with_suffix(".json").read_bytes())

    def theirs():
        with open_source(str(path)) as frames:
            table, total = core.XYZLutFloat(frames.sensor_info[0]), 0
            for (frame,) in frames:
                total += len(table(frame)[frame.field("RANGE") > 0])
        return total

    return settings.OusterSource(type="ouster", file=path), theirs


def cases(folder):
    with wire.PcapWriter(folder / "a.pcap") as writer:
        writer.write(*packets(22_500))
    yield "VLP-16, simulated, 30 s", *velodyne(folder / "a.pcap")
    boot_ms = 60_000 + np.arange(9000) * 20
    at = T0 + boot_ms * 10**6
    streams = [
        (at[::10], wire_mavlink.gps_raw_int(boot_ms[::10], 146.4, -34.6, 120, 0.02)),
        (at, wire_mavlink.global_position_int(boot_ms, 146.4, -34.6, 120)),
        (at, wire_mavlink.attitude_quaternion(boot_ms, [1, 0, 0, 0])),
    ]
    wire_mavlink.write_tlog(folder / "a.tlog", streams)
    yield "tlog, simulated, 3 min", *mavlink(folder / "a.tlog")
    if DATA.is_dir():
        yield (
            "VLP-16, real, 0.4 s",
            *velodyne(DATA / "formats/lidar/sample_velodyne_vlp16_gps.pcap"),
        )
        yield "tlog, real, 17 min", *mavlink(DATA / "formats/mavlink/dronekit_flight.tlog")
        yield "OS-1-32, a real frame 100 times", *ouster(folder / "b.pcap")


def sensor(port):
    """A VLP-16 on loopback, for ten seconds."""
    stamps_ns, payloads = packets(7600)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        start_ns = time.monotonic_ns() - T0
        for stamp_ns, payload in zip(stamps_ns, payloads, strict=True):
            time.sleep(max(start_ns + stamp_ns - time.monotonic_ns(), 0) / 1e9)
            sock.sendto(payload, (HOST, port))


def live(folder):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    source, delays_ms = settings.VelodyneSource(type="velodyne", bind=HOST, port=port), []
    with Intake([source], settings.Record(folder=folder), NO_BROKER, "bench") as intake:
        sender = subprocess.Popen([sys.executable, "-m", "benchmarks.intake", str(port)])
        began_s = time.process_time()
        while sender.poll() is None:
            if isinstance(scan := intake.next(1), Scan):
                delays_ms.append((intake.now_ns() - scan.received_ns) / 1e6)
        share, dropped = (time.process_time() - began_s) / 10, intake.health()["velodyne"].dropped
    median, worst = np.percentile(delays_ms, [50, 99])
    print(
        f"Live VLP-16, recording: last packet to scan {median:.1f} ms, p99 {worst:.1f} ms; "
        f"{share:.0%} of a core; {dropped} dropped"
    )


def main():
    use_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        print("| File | Points or fixes | Intake, ms | Its own library, ms | Ratio |")
        for name, source, theirs in cases(Path(scratch)):
            total = ours(source)
            assert total == theirs()
            ms = race({"ours": lambda source=source: ours(source), "theirs": theirs}, 5)
            ratio = ms["theirs"] / ms["ours"]
            print(f"| {name} | {total:,} | {ms['ours']:.1f} | {ms['theirs']:.1f} | {ratio:.1f} |")
        live(Path(scratch, "raw"))


if __name__ == "__main__":
    sensor(int(sys.argv[1])) if sys.argv[1:] else main()
