"""Telling systemd that a process is ready, and that it is still getting somewhere."""

import os
import socket
import time
from contextlib import suppress


class Notifier:
    """It does nothing outside a unit."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._every_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 4e6
        self._fed_at = 0.0

    def tell(self, *lines: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock, suppress(OSError):
                sock.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, self._address)

    def feed(self, progress_at: float) -> None:
        """`progress_at` is when the slowest thread last went round, on the monotonic clock."""
        if self._every_s and progress_at > self._fed_at + self._every_s:
            self.tell("WATCHDOG=1")
            self._fed_at = time.monotonic()
