"""The seam between transports, which fetch bytes, and decoders, which give them meaning.

A decoder sees nothing but packets, so live data, files and replays decode alike.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from edge_runtime.errors import InputError
from edge_runtime.readings import ARRIVAL, UTC, Reading

S, MS = 1_000_000_000, 1_000_000  # in nanoseconds
MAX_PACKET_BYTES = 64 << 20
EPOCH_LIKE_NS = 10**18  # 2001. No sensor has been on for so long.
DATA = "data"
OPEN = "open"  # a source's first packet: its decoder's settings, as JSON
TICK = "tick"  # of no source
PATIENCE_NS = 20 * MS  # for the rest of a scan
LATE_NS = 3 * S  # One kind of message can lag the others on its clock by this much.
Raw = tuple[str, int, bytes]  # from a file: channel, `received_ns` and data


class Packet(NamedTuple):
    source: str
    channel: str
    received_ns: int
    data: bytes


class Decoder:
    """It raises on a packet that it cannot read, and must then be fit for the next."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options = name, options
        self.due_ns: int | None = None  # when to give up waiting for the rest of what it holds
        self.problem: str | None = None  # why it gives less than it should, for now
        self.undecodable = 0

    def decode(self, channel: str, received_ns: int, data: bytes) -> Iterable[Reading]:
        raise NotImplementedError

    def flush(self) -> Iterable[Reading]:
        """What it still holds."""
        return ()


class OwnClock:
    """Names a sensor's clock, anew each time that it restarts or jumps."""

    def __init__(self, source: str, slack_ns: int, period_ns: int = 0) -> None:
        """Stamps may come `slack_ns` out of order, and wrap at `period_ns`."""
        self.name = ""
        self._source, self._slack_ns, self._period_ns = source, slack_ns, period_ns
        self._stamp_ns = self._received_ns = 0

    def read(self, stamp_ns: int, received_ns: int) -> int:
        """The stamp, unwrapped. `name` is then that of its clock."""
        gap, slack, period = received_ns - self._received_ns, self._slack_ns, self._period_ns
        step = stamp_ns - self._stamp_ns
        if period:
            step = (step - gap + period // 2) % period - period // 2 + gap
        # A late packet is no jump, unless its clock could have started during the silence.
        jumped = abs(step - gap) > slack + S // 2 and (step > slack or 0 <= stamp_ns < gap)
        if step < -slack or jumped or not self.name:
            self.name = f"{self._source}@{received_ns}"
            self._stamp_ns, self._received_ns = stamp_ns, received_ns
            return stamp_ns
        unwrapped = self._stamp_ns + step
        if step > 0:
            self._stamp_ns, self._received_ns = unwrapped, received_ns
        return unwrapped

    def place(self, stamp_ns: int, received_ns: int) -> tuple[str, int]:
        """The clock and stamp of a sensor that may give UTC, a time of its own, or zero."""
        if stamp_ns >= EPOCH_LIKE_NS:
            return UTC, stamp_ns
        if stamp_ns == 0:
            return ARRIVAL, received_ns
        stamp_ns = self.read(stamp_ns, received_ns)
        return self.name, stamp_ns


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb", buffering=1 << 20) as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
