"""Where live packets enter: the only place at which any are dropped."""

import logging
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable

from edge_runtime.delivery.settings import Mqtt
from edge_runtime.sources.packets import MAX_PACKET_BYTES, TICK, Packet, S

log = logging.getLogger(__name__)
WAITING_BYTES = MAX_PACKET_BYTES  # for each source, so that a flood of points costs no poses
POLL_S = 0.2  # the longest that a transport may wait before it looks at `stopping`
_OVERHEAD_BYTES = 200
_RETRY_S = 1.0
# A URL's login and query, and GStreamer's properties, can all hold passwords.
_SECRETS = re.compile(r"(?<=://)\S*@|\?\S+|(?<=pw=)\S+|(?<=password=)\S+|(?<=passphrase=)\S+")


def without_secrets(text: str) -> str:
    return _SECRETS.sub("", text)


class PacketQueue:
    """All live packets, in the order of their stamps."""

    def __init__(self) -> None:
        # Near UTC, for people who read a recording, but never stepped.
        self._epoch_ns = time.time_ns() - time.monotonic_ns()
        self._packets: deque[Packet] = deque()
        self._bytes: Counter[str] = Counter()
        self._changed = threading.Condition(threading.Lock())

    def now_ns(self) -> int:
        return time.monotonic_ns() + self._epoch_ns

    def offer(self, source: str, channel: str, data: bytes) -> bool:
        with self._changed:
            if self._bytes[source] >= WAITING_BYTES:
                return False
            self._bytes[source] += len(data) + _OVERHEAD_BYTES
            self._packets.append(Packet(source, channel, self.now_ns(), data))
            self._changed.notify()
            return True

    def take(self, until_ns: int) -> Packet:
        """The next packet that came before `until_ns`, or else a tick."""
        with self._changed:
            while not self._packets and (left_ns := until_ns - self.now_ns()) > 0:
                self._changed.wait(left_ns / S)
            if not self._packets:
                return Packet("", TICK, self.now_ns(), b"")
            if self._packets[0].received_ns > until_ns:
                return Packet("", TICK, self._packets[0].received_ns, b"")
            packet = self._packets.popleft()
            self._bytes[packet.source] -= len(packet.data) + _OVERHEAD_BYTES
            return packet


class Inlet:
    """What a transport is given. It runs until `stopping`, or raises and is called again."""

    def __init__(
        self, name: str, queue: PacketQueue, stopping: threading.Event, mqtt: Mqtt, device: str
    ) -> None:
        self.name, self.stopping, self.mqtt, self.device = name, stopping, mqtt, device
        self.now_ns = queue.now_ns
        self.tried = threading.Event()  # The first attempt to connect has ended, either way.
        self.dropped = self.reconnects = 0
        self.problem: str | None = None
        self._queue = queue

    def connected(self) -> None:
        self.tried.set()

    def put(self, channel: str, data: bytes, wait: bool = False) -> None:
        """With `wait`, for data that keeps, a full queue holds the caller up and drops nothing."""
        while len(data) > MAX_PACKET_BYTES or not self._queue.offer(self.name, channel, data):
            if len(data) > MAX_PACKET_BYTES or not wait or self.stopping.wait(POLL_S / 10):
                self.dropped += 1
                return
        self.problem = None

    def report(self, problem: str) -> None:
        problem = without_secrets(problem)
        if problem != self.problem:
            log.warning("Source %s: %s. Trying again.", self.name, problem)
        self.problem = problem

    def keep_open(self, listen: "Listener") -> None:
        while not self.stopping.is_set():
            try:
                listen(self)
            except Exception as error:  # Whatever it was, the sensor may come back.
                if not self.stopping.is_set():
                    self.report(str(error).rstrip(".") or type(error).__name__)
            self.tried.set()
            if not self.stopping.wait(_RETRY_S):
                self.reconnects += 1


Listener = Callable[[Inlet], None]
