"""Live packets to MCAP, and back to the same readings."""

import logging
import os
import queue
import shutil
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from mcap.exceptions import McapError
from mcap.reader import SeekingReader
from mcap.records import Channel, Header, Message
from mcap.stream_reader import CRCValidationError, StreamReader
from mcap.writer import CompressionType, IndexType, Writer
from zstandard import ZstdError

from edge_runtime.errors import InputError
from edge_runtime.messages import SourceHealth
from edge_runtime.readings import Reading
from edge_runtime.sources.decoding import Tally, decode_all
from edge_runtime.sources.packets import MAX_PACKET_BYTES, Packet, opened
from edge_runtime.sources.settings import Record

log = logging.getLogger(__name__)
PROFILE, FORMAT = "edge-biomass", 1
_SAVE_S = 1.0  # the most that a power cut loses
_CHUNK_BYTES = 4 << 20
_WAITING_BYTES = 2 * MAX_PACKET_BYTES
_SPARE_BYTES = 256 << 20  # of the disk, left for results
_RECORD_BYTES = 100  # more than MCAP adds to a message
_ENDING_BYTES = 4096
# What reading a file that was cut short, or ends in rubbish, can raise.
DAMAGE = (McapError, CRCValidationError, ZstdError, struct.error, ValueError, OSError)


def _number(path: Path) -> int:
    digits = path.name.partition("-")[0]
    return int(digits) if digits.isdecimal() else 0


def recordings(path: Path) -> list[Path]:
    """In the order of their numbers, as a device may not know the date."""
    return sorted(path.glob("*.mcap"), key=lambda p: (_number(p), p)) if path.is_dir() else [path]


class Recorder:
    """Writes one file on its own thread. It deletes nothing: when out of room, it stops."""

    def __init__(self, settings: Record) -> None:
        self._settings, self._problem = settings, ""
        self._queue: queue.SimpleQueue[Packet | int] = queue.SimpleQueue()
        self._added_bytes = self._written_bytes = self._missed = self._saves = 0
        self._channels: dict[tuple[str, str], int] = {}
        try:
            settings.folder.mkdir(parents=True, exist_ok=True)
            earlier = recordings(settings.folder)
            self._room = settings.quota_gb * 1e9 - sum(path.stat().st_size for path in earlier)
            number = max(map(_number, earlier), default=0) + 1
            name = f"{number:04d}-{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}.mcap"
            self.path = settings.folder / name
            self._file = self.path.open("xb")
        except OSError as error:
            raise InputError(f"Cannot record in {settings.folder}: {error.strerror}.") from error
        self._thread = threading.Thread(target=self._run, name="record", daemon=True)
        self._thread.start()

    def add(self, packet: Packet) -> None:
        if self._added_bytes - self._written_bytes > _WAITING_BYTES:
            self._stop("the disk is too slow")  # A hole would change the replay's results.
        if self._problem:
            self._missed += bool(packet.source)
        else:
            self._added_bytes += len(packet.data) + _RECORD_BYTES
            self._queue.put(packet)

    def close(self, readings: int) -> None:
        """`readings` is how many the consumer took, and so how many a replay gives."""
        self._queue.put(readings)
        self._thread.join()

    def health(self) -> SourceHealth:
        if self._problem:
            return SourceHealth(state="stalled", detail=self._problem, dropped=self._missed)
        return SourceHealth(state="streaming")

    def _stop(self, cause: str) -> None:
        if not self._problem:
            self._problem = f"recording has stopped, as {cause}"
            log.error("The %s. Results are not affected.", self._problem)

    def _run(self) -> None:
        try:
            with self._file as file:
                writer = Writer(
                    file, _CHUNK_BYTES, CompressionType.ZSTD, IndexType.CHUNK | IndexType.METADATA
                )
                writer.start(PROFILE, f"{PROFILE} recording {FORMAT}")
                self._write(writer, file)
                writer.finish()  # type: ignore[no-untyped-call]
                file.flush()
                os.fsync(file.fileno())
            if not self._channels:
                self.path.unlink()
        except OSError as error:
            self._stop(f"{self.path} cannot be written: {error.strerror}")

    def _write(self, writer: Writer, file: BinaryIO) -> None:
        folder, saved, room = self._settings.folder, 0.0, 0.0
        while not isinstance(packet := self._queue.get(), int):
            size = len(packet.data) + _RECORD_BYTES
            if size > room or time.monotonic() - saved >= _SAVE_S:
                writer.flush()  # type: ignore[no-untyped-call]
                os.fsync(file.fileno())
                saved, self._saves = time.monotonic(), self._saves + 1
                # The index at the end grows with each chunk.
                quota = self._room - file.tell() - _ENDING_BYTES - 200 * self._saves
                room = min(quota, shutil.disk_usage(folder).free - _SPARE_BYTES)
                if size > room:
                    full = f"{folder} holds its quota of {self._settings.quota_gb:g} GB"
                    cause = full if size > quota else "the disk is nearly full"
                    self._stop(f"{cause}; move recordings away, and restart")
                    return
            key = packet.source, packet.channel
            if key not in self._channels:
                about = {"source": packet.source, "channel": packet.channel}
                self._channels[key] = writer.register_channel("/".join(key), "", 0, about)
            stamp_ns = packet.received_ns
            writer.add_message(self._channels[key], stamp_ns, packet.data, stamp_ns)
            room, self._written_bytes = room - size, self._written_bytes + size
        writer.add_metadata("end", {"readings": str(packet)})


def _check(header: Header, path: Path) -> None:
    if header.profile != PROFILE:
        raise InputError(f"{path} was not recorded by edge-biomass. For a bag, use `type: ros`.")
    if header.library != f"{PROFILE} recording {FORMAT}":
        raise InputError(f"{path} was recorded by a newer release. Upgrade edge-biomass.")


def _packets(path: Path, earliest_ns: int) -> Iterator[Packet]:
    channels: dict[int, tuple[str, str]] = {}
    shift: int | None = None
    with opened(path) as file:
        reader = StreamReader(file, validate_crcs=True, record_size_limit=2 * MAX_PACKET_BYTES)
        try:
            for record in reader.records:
                if isinstance(record, Message):
                    if shift is None:
                        shift = max(earliest_ns - record.log_time, 0)
                    yield Packet(*channels[record.channel_id], record.log_time + shift, record.data)
                elif isinstance(record, Channel):
                    channels[record.id] = record.metadata["source"], record.metadata["channel"]
                elif isinstance(record, Header):
                    _check(record, path)
        except DAMAGE:
            size = path.stat().st_size
            log.warning("%s is cut short or damaged at byte %d of %d.", path, file.tell(), size)


def _readings_taken(path: Path) -> int | None:
    with opened(path) as file, suppress(*DAMAGE):
        for metadata in SeekingReader(file, record_size_limit=1 << 20).iter_metadata():
            if metadata.name == "end":
                return int(metadata.metadata["readings"])
    return None


def replay(path: Path, tallies: dict[str, Tally]) -> Iterator[Reading]:
    """One recording, or each one in a folder."""
    latest_ns = 0
    for each in recordings(path):
        for reading in islice(
            decode_all(_packets(each, latest_ns), tallies), _readings_taken(each)
        ):
            latest_ns = reading.received_ns
            yield reading
    if not latest_ns:
        raise InputError(f"{path} holds no recording.")
