"""A simulated flight in real time, as UDP datagrams on loopback."""

import heapq
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from edge_runtime.sim.flight import START_NS, SimulatedFlight
from edge_runtime.sim.wire_mavlink import in_order

_HOST = "127.0.0.1"


class Transmitter:
    """It works out the whole flight first, at 1 MB for each second, so that it can keep time."""

    def __init__(self, flight: SimulatedFlight) -> None:
        with ExitStack() as stack:
            probes = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(2)]
            for probe in probes:
                probe.bind((_HOST, 0))
            self._lidar, self._autopilot = (probe.getsockname()[1] for probe in probes)
        self._sweeps = [(sweep.received_ns, sweep.packets) for sweep in flight.sweeps()]
        self._telemetry = flight.telemetry()

    @property
    def sources(self) -> list[dict[str, Any]]:
        """For the config of a service that is to listen."""
        return [
            {"type": "velodyne", "bind": _HOST, "port": self._lidar},
            {"type": "mavlink", "url": f"udp://{_HOST}:{self._autopilot}", "rate_hz": 0},
        ]

    def _datagrams(self) -> Iterator[tuple[int, int, bytes]]:
        packets = (
            (time_ns, self._lidar, packet.tobytes())
            for times_ns, sweep in self._sweeps
            for time_ns, packet in zip(times_ns.tolist(), sweep, strict=True)
        )
        messages = [(ns, self._autopilot, data) for ns, data in in_order(self._telemetry)]
        return heapq.merge(packets, messages)

    def send(self, stop: threading.Event) -> None:
        datagrams = self._datagrams()
        shift_ns = time.monotonic_ns() - START_NS
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for time_ns, port, data in datagrams:
                if stop.wait(max(time_ns + shift_ns - time.monotonic_ns(), 0) / 1e9):
                    return
                sender.sendto(data, (_HOST, port))
