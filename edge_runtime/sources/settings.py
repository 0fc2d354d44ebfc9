"""The config's `sources` and `record` sections."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, model_validator

from edge_runtime.errors import InputError
from edge_runtime.paths import LocalPath
from edge_runtime.schema import Strict

NETWORK_PORT = re.compile(r"(udp|udpin|udpout|tcp):(?://)?([\w.-]+):(\d{1,5})")
Port = Annotated[int, Field(ge=1, le=65535)]
Texts = Annotated[
    tuple[str, ...], BeforeValidator(lambda x: x if isinstance(x, list | tuple) else [x])
]


def _port_url(url: str) -> str:
    found = NETWORK_PORT.fullmatch(url)
    if not (0 < int(found[3]) < 65536 if found else url.startswith("/")):
        raise ValueError(
            "write udp://ADDRESS:PORT to listen, udpout://HOST:PORT or tcp://HOST:PORT to call, "
            "or a serial port such as /dev/ttyACM0"
        )
    return url


def _camera_url(url: str) -> str:
    if not url.startswith(("rtsp://", "rtsps://")):
        raise ValueError("write it as rtsp://HOST:PORT/PATH")
    return url


def _topics(topics: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"/?\w+(/\w+)*", topic) for topic in topics):
        raise ValueError("write each as /name or /name/name, with no wildcards")
    return tuple("/" + topic.lstrip("/") for topic in topics)


class MqttSource(Strict):
    """Finished samples. Every other source is a stream."""

    type: Literal["mqtt"]


class Stream(Strict):
    type: str
    name: str | None = Field(default=None, pattern=r"^[\w.-]{1,60}$")
    # Exactly one of these keys says where the data comes from.
    PLACES: ClassVar[tuple[str, ...]] = ()
    # What the decoder is told. Only these keys are recorded, so none may hold a password.
    DECODING: ClassVar[set[str]] = set()

    @model_validator(mode="after")
    def _one_place(self) -> "Stream":
        if self.PLACES and sum(bool(getattr(self, key)) for key in self.PLACES) != 1:
            raise ValueError(f"give one of {', '.join(self.PLACES)}")
        return self

    @property
    def path(self) -> Path | None:
        """What is replayed, or None for a live source."""
        file: Path | None = getattr(self, "file", None)
        return file

    def decoding(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include={"type", *self.DECODING})


class Lidar(Stream):
    file: LocalPath | None = None
    bind: str = "0.0.0.0"
    port: Port | None = None  # Live, the maker's usual port. In a capture, any.
    sender: str | None = None  # the sensor's IP address, where there are several


class VelodyneSource(Lidar):
    type: Literal["velodyne"]


class OusterSource(Lidar):
    type: Literal["ouster"]
    metadata: LocalPath | None = None  # By default, the JSON file named as the capture is.

    @model_validator(mode="after")
    def _has_metadata(self) -> "OusterSource":
        if not (self.file or self.metadata):
            raise ValueError("give metadata, the sensor's JSON file")
        return self


class Receiver(Stream):
    PLACES = ("url", "file")
    url: Annotated[str, AfterValidator(_port_url)] | None = None
    file: LocalPath | None = None
    baud: int = Field(default=115200, ge=1200, le=12_000_000)


class MavlinkSource(Receiver):
    DECODING = {"system", "gps"}
    type: Literal["mavlink"]
    system: int | None = Field(default=None, ge=1, le=255)
    gps: int = Field(default=1, ge=1, le=2)  # the receiver that the autopilot navigates by
    rate_hz: float = Field(default=50, ge=0, le=400)  # to ask for; at 0, nothing is ever sent


class NmeaSource(Receiver):
    DECODING = {"heading_from_course"}
    type: Literal["nmea"]
    heading_from_course: bool = False
    day: date | None = None  # in UTC, of the start of a log with no RMC or ZDA


class VideoSource(Stream):
    PLACES = ("url", "device", "pipeline", "file")
    DECODING = {"max_fps"}
    type: Literal["video"]
    url: Annotated[str, AfterValidator(_camera_url)] | None = Field(default=None, repr=False)
    device: str | None = None
    pipeline: str | None = Field(default=None, repr=False)
    file: LocalPath | None = None
    start: AwareDatetime | None = None  # when a file's first frame was taken
    size: str | None = Field(default=None, pattern=r"^\d{2,5}x\d{2,5}$")  # to ask of a device
    format: str | None = None  # to ask of a device, such as mjpeg
    max_fps: float = Field(default=10, gt=0, le=1000)

    @model_validator(mode="after")
    def _has_start(self) -> "VideoSource":
        if self.file and not self.start:
            raise ValueError("give start, the first frame's time, such as 2027-01-02T09:14:07.20Z")
        return self


class PhotoSource(Stream):
    type: Literal["photos"]
    folder: LocalPath
    watch: bool = False

    @property
    def path(self) -> Path | None:
        return None if self.watch else self.folder


class RosSource(Stream):
    PLACES = ("file", "connect", "listen")
    DECODING = {"topics", "orientation", "odometry_crs", "odometry_north"}
    type: Literal["ros"]
    file: LocalPath | None = None
    connect: Texts = ()  # Zenoh endpoints, such as tcp/127.0.0.1:7447
    listen: Texts = ()
    topics: Annotated[Texts, AfterValidator(_topics)] = Field(default=(), max_length=8)
    domain: int = Field(default=0, ge=0, le=232)
    scouting: bool = False
    orientation: Literal["enu", "ned"] = "enu"  # of Imu messages
    odometry_crs: str | None = None  # of Odometry positions, where they are on a map
    odometry_north: Literal["geographic", "grid"] | None = None  # where its frame's y axis points

    @model_validator(mode="after")
    def _is_complete(self) -> "RosSource":
        if not (self.file or self.topics):
            raise ValueError("give topics, such as [/points, /fix, /imu]")
        if self.odometry_north == "grid" and not self.odometry_crs:
            raise ValueError("grid north needs odometry_crs")
        return self


class MqttStreamSource(Stream):
    type: Literal["mqtt-stream"]
    sensor: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]{1,60}$")  # ends its topics


class RecordingSource(Stream):
    type: Literal["recording"]
    file: LocalPath


class Record(Strict):
    folder: LocalPath
    quota_gb: float = Field(default=20, gt=0)


Source = Annotated[
    MqttSource
    | VelodyneSource
    | OusterSource
    | MavlinkSource
    | NmeaSource
    | VideoSource
    | PhotoSource
    | RosSource
    | MqttStreamSource
    | RecordingSource,
    Field(discriminator="type"),
]


def named_streams(sources: Sequence[MqttSource | Stream]) -> dict[str, Stream]:
    """The streams, by the names that their readings carry. A name defaults to the type."""
    streams: dict[str, Stream] = {}
    for source in sources:
        if isinstance(source, Stream):
            name = source.name or source.type
            if name in streams:
                raise InputError(f"Two sources are called '{name}'. Give each its own `name`.")
            streams[name] = source
    return streams
