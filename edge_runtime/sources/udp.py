"""One LiDAR's datagrams, from a socket or a capture."""

import socket
import sys
from collections.abc import Iterator
from contextlib import suppress

from edge_runtime.errors import InputError
from edge_runtime.sources.inlet import POLL_S, Inlet
from edge_runtime.sources.packets import DATA, Raw, S
from edge_runtime.sources.pcap import datagrams
from edge_runtime.sources.settings import Lidar

_BUFFER_BYTES = 16 << 20  # The kernel grants at most net.core.rmem_max.
_SO_RXQ_OVFL = 40  # Linux then tells how many datagrams it has dropped.


def receive(settings: Lidar, usual_port: int, size: int, inlet: Inlet) -> None:
    """`size` is that of the sensor's packets. Others go to the decoder too, which names them."""
    port = settings.port or usual_port
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        if sys.platform == "linux":
            sock.setsockopt(socket.SOL_SOCKET, _SO_RXQ_OVFL, 1)
        try:
            sock.bind((settings.bind, port))
        except OSError as error:
            raise OSError(f"cannot listen on {settings.bind}:{port}: {error.strerror}") from error
        sock.settimeout(POLL_S)
        inlet.connected()
        lost, sensor, heard_ns, muddled_ns = 0, "", 0, 0
        while not inlet.stopping.is_set():
            with suppress(TimeoutError):
                data, notes, _, (sender, _) = sock.recvmsg(65536, 64)
                for *_, count in notes:
                    total = int.from_bytes(count, sys.byteorder)
                    inlet.dropped, lost = inlet.dropped + total - lost, total
                if settings.sender and sender != settings.sender:
                    continue
                now_ns = inlet.now_ns()
                if len(data) == size:
                    if sender != sensor and now_ns - heard_ns < S:
                        both = " and ".join(sorted([sensor, sender]))
                        inlet.report(f"{both} both send to port {port}; choose one with `sender`")
                        muddled_ns = now_ns
                    sensor, heard_ns = sender, now_ns
                if now_ns - muddled_ns > S:
                    inlet.put(DATA, data)


def captured(settings: Lidar, size: int) -> Iterator[Raw]:
    """Those of this size, as a capture holds other traffic too."""
    assert settings.file
    chosen: tuple[bytes, int] | None = None
    for time_ns, sender, port, data in datagrams(settings.file):
        if len(data) != size:
            continue
        if (sender, port) != chosen:
            address = socket.inet_ntoa(sender)
            if settings.port not in (None, port) or settings.sender not in (None, address):
                continue
            if chosen:
                raise InputError(
                    f"{settings.file} holds two sensors: {socket.inet_ntoa(chosen[0])} to port "
                    f"{chosen[1]}, and {address} to port {port}. Choose with `sender` or `port`."
                )
            chosen = sender, port
        yield DATA, time_ns, data
