"""The containers of ROS recordings: .bag, .db3, .mcap, and ROS 2's folders of them."""

import logging
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from mcap.reader import SeekingReader
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader
from rosbags import rosbag1, rosbag2

from edge_runtime.errors import InputError
from edge_runtime.files import read_text
from edge_runtime.sources.packets import opened
from edge_runtime.sources.recording import DAMAGE

log = logging.getLogger(__name__)
Entries = Iterator[tuple[str, int, bytes]]  # topic, time of logging and message


class Topic(NamedTuple):
    encoding: str  # ros1 or cdr
    kind: str  # as in ROS 2, such as sensor_msgs/msg/Imu
    messages: int


class Bag(NamedTuple):
    topics: dict[str, Topic]
    entries: Callable[[Collection[str]], Entries]  # of these topics, in order


@contextmanager
def _with_rosbags(reader: Any, encoding: str) -> Iterator[Bag]:
    def entries(topics: Collection[str]) -> Entries:
        if wanted := [each for each in reader.connections if each.topic in topics]:
            for connection, time_ns, data in reader.messages(wanted):
                yield connection.topic, time_ns, bytes(data)

    with reader:
        found = reader.topics.items()
        yield Bag(
            {name: Topic(encoding, t.msgtype or "", t.msgcount) for name, t in found}, entries
        )


@contextmanager
def _db3(path: Path) -> Iterator[Bag]:
    """rosbags opens a bare one only in releases that ouster-sdk rules out."""
    # A recorder that was cut off leaves its last messages in the log beside the file.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    uri = f"{path.resolve().as_uri()}?{mode}"
    with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as base:

        def entries(topics: Collection[str]) -> Entries:
            yield from base.execute(
                "SELECT name, timestamp, data FROM messages"
                " CROSS JOIN topics ON topics.id = topic_id"
                f" WHERE name IN ({','.join('?' * len(topics))}) ORDER BY timestamp, messages.id",
                list(topics),
            )

        counts = dict(base.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
        rows = base.execute("SELECT id, name, serialization_format, type FROM topics")
        found = {name: Topic(form, kind, counts.get(key, 0)) for key, name, form, kind in rows}
        yield Bag(found, entries)


def _unindexed(path: Path) -> Iterator[tuple[Any, Any, Any]]:
    """Each message with its schema and channel, up to where the recorder was cut off."""
    schemas: dict[int, Schema] = {}
    channels: dict[int, Channel] = {}
    with opened(path) as file, suppress(*DAMAGE):
        for record in StreamReader(file, validate_crcs=True, record_size_limit=1 << 28).records:
            if isinstance(record, Message):
                channel = channels[record.channel_id]
                yield schemas.get(channel.schema_id), channel, record
            elif isinstance(record, Channel):
                channels[record.id] = record
            elif isinstance(record, Schema):
                schemas[record.id] = record


def _topic(schema: Any, channel: Any, count: int) -> Topic:
    kind = re.sub("/(msg/)?", "/msg/", schema.name, count=1) if schema else ""
    return Topic(channel.message_encoding, kind, count)


@contextmanager
def _mcap(path: Path) -> Iterator[Bag]:
    with opened(path) as file:
        reader, summary = SeekingReader(file, validate_crcs=True), None
        with suppress(*DAMAGE):
            summary = reader.get_summary()
        indexed = bool(summary and summary.statistics and summary.chunk_indexes)
        if indexed and summary and summary.statistics:
            counts = summary.statistics.channel_message_counts
            parts: Any = (
                (summary.schemas.get(channel.schema_id), channel, counts.get(key, 0))
                for key, channel in summary.channels.items()
            )
        else:
            log.warning("%s has no index, and may be cut short.", path)
            parts = ((schema, channel, 1) for schema, channel, _ in _unindexed(path))
        topics: dict[str, Topic] = {}
        for schema, channel, count in parts:
            before = topics[channel.topic].messages if channel.topic in topics else 0
            topics[channel.topic] = _topic(schema, channel, before + count)

        def entries(wanted: Collection[str]) -> Entries:
            for _, channel, message in (
                reader.iter_messages(wanted) if indexed else _unindexed(path)
            ):
                if channel.topic in wanted:
                    yield channel.topic, message.log_time, message.data

        yield Bag(topics, entries)


def parts_of(path: Path) -> list[Path]:
    """A recording's files, in order. A compressed one is left to rosbags, whole."""
    if not path.is_dir():
        return [path]
    about = path / "metadata.yaml"
    if about.exists() and re.search(r"compression_format: *['\"]?\w", read_text(about, 1 << 26)):
        return [path]
    files = [file for file in path.iterdir() if file.suffix in (".bag", ".db3", ".mcap")]
    if not files:
        raise InputError(f"{path} holds no .bag, .db3 or .mcap file.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.name))


def _opening(path: Path) -> AbstractContextManager[Bag]:
    if path.is_dir():
        return _with_rosbags(rosbag2.Reader(path), "cdr")
    with opened(path) as file:
        head = file.read(7)
    if head == b"#ROSBAG":
        return _with_rosbags(rosbag1.Reader(path), "ros1")
    if head == b"SQLite ":
        return _db3(path)
    if head.startswith(b"\x89MCAP"):
        return _mcap(path)
    raise InputError(f"{path} is not a .bag, .db3 or .mcap file.")


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    try:
        with _opening(path) as bag:
            yield bag
    except (rosbag1.ReaderError, rosbag2.ReaderError, sqlite3.Error, *DAMAGE) as error:
        raise InputError(f"{path} cannot be read as a ROS recording: {error}") from error


def topics_of(path: Path) -> dict[str, Topic]:
    topics: dict[str, Topic] = {}
    for part in parts_of(path):
        with open_bag(part) as bag:
            for name, topic in bag.topics.items():
                before = topics[name].messages if name in topics else 0
                topics[name] = topic._replace(messages=before + topic.messages)
    return topics
