"""A two-way stream of bytes over UDP, TCP or a serial port."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from edge_runtime.sources.inlet import POLL_S, Inlet
from edge_runtime.sources.settings import NETWORK_PORT, Receiver

SILENCE_S = 5.0  # A connection can die without a word, so a silent one is made again.


class Port(NamedTuple):
    read: Callable[[], bytes]  # empty after `POLL_S`
    write: Callable[[bytes], object]


@contextmanager
def _udp(address: tuple[str, int], calling: bool) -> Iterator[Port]:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        peer = address if calling else None
        if not calling:
            sock.bind(address)
        sock.settimeout(POLL_S)

        def read() -> bytes:
            nonlocal peer
            with suppress(TimeoutError):
                data, sender = sock.recvfrom(65536)
                peer = peer if calling else sender
                return data
            return b""

        yield Port(read, lambda data: peer and sock.sendto(data, peer))


@contextmanager
def _tcp(address: tuple[str, int]) -> Iterator[Port]:
    with socket.create_connection(address, SILENCE_S) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.settimeout(POLL_S)

        def read() -> bytes:
            with suppress(TimeoutError):
                if data := sock.recv(65536):
                    return data
                raise ConnectionError("the other end closed the connection")
            return b""

        yield Port(read, sock.sendall)


@contextmanager
def _serial(device: str, baud: int) -> Iterator[Port]:
    import serial

    with serial.Serial(device, baud, timeout=POLL_S, write_timeout=1, exclusive=True) as port:
        yield Port(lambda: bytes(port.read(port.in_waiting or 1)), port.write)


def chunks(settings: Receiver, inlet: Inlet) -> Iterator[tuple[bytes, Port]]:
    """What comes until the inlet stops, and an empty chunk for each `POLL_S` of silence."""
    assert settings.url
    found = NETWORK_PORT.fullmatch(settings.url)
    if not found:
        opening = _serial(settings.url, settings.baud)
    elif found[1] == "tcp":
        opening = _tcp((found[2], int(found[3])))
    else:
        opening = _udp((found[2], int(found[3])), found[1] == "udpout")
    connectionless = found and found[1] != "tcp"
    try:
        with opening as port:
            inlet.connected()
            heard = time.monotonic()
            while not inlet.stopping.is_set():
                if data := port.read():
                    heard = time.monotonic()
                elif time.monotonic() - heard > SILENCE_S and not connectionless:
                    raise TimeoutError(f"nothing came for {SILENCE_S:g} s")
                yield data, port
    except OSError as error:
        raise OSError(f"{settings.url}: {error.strerror or error}") from error
