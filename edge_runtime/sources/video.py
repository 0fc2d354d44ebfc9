"""RTSP, V4L2, GStreamer and video files, through PyAV. Packets stay compressed until decoded."""

import json
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import av

from edge_runtime.arrays import Array
from edge_runtime.errors import InputError
from edge_runtime.formats.image import check_size
from edge_runtime.readings import UTC, Frame
from edge_runtime.sources.gstreamer import running
from edge_runtime.sources.inlet import Inlet, Listener
from edge_runtime.sources.packets import DATA, Decoder, OwnClock, Raw, S
from edge_runtime.sources.pictures import unless_blank
from edge_runtime.sources.ports import SILENCE_S
from edge_runtime.sources.settings import VideoSource

_CODEC = "codec"
_HEAD = struct.Struct("<Qq?")  # a packet's number, its time, and whether it is a key frame
_UNTIMED = -(2**63)
_SELF_CONTAINED = ("mjpeg", "rawvideo")


class _Thinner:
    def __init__(self, max_fps: float) -> None:
        self._step_ns, self._kept_ns = 0.95 * S / max_fps, _UNTIMED

    def keeps(self, time_ns: int) -> bool:
        if 0 <= time_ns - self._kept_ns < self._step_ns:
            return False
        self._kept_ns = time_ns
        return True


def _pixels(picture: Any) -> Array:
    return unless_blank(picture.to_ndarray(format="rgb24"))


class VideoDecoder(Decoder):
    """It gives only pictures that were decoded whole, each with its own size."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__(name, options)
        self._codec: Any = None
        self._thinner, self._clock = _Thinner(options["max_fps"]), OwnClock(name, S // 2)
        self._next: int | None = None  # the packet that may follow without a key frame
        self._in_utc, self._received_ns = False, 0

    def decode(self, channel: str, received_ns: int, data: bytes) -> Iterator[Frame]:
        self._received_ns = received_ns
        if channel == _CODEC:
            self._open(json.loads(data))
            return
        number, time_ns, key = _HEAD.unpack_from(data)
        expected, self._next = self._next, None
        if number != expected:
            if not key:  # It would be drawn over the wrong picture.
                self.undecodable += 1
                return
            self._codec.flush_buffers()
        packet = av.Packet(data[_HEAD.size :])
        packet.pts = None if time_ns == _UNTIMED else time_ns
        frames = list(self._frames(self._codec.decode(packet)))
        self._next = number + 1
        yield from frames

    def _open(self, about: dict[str, Any]) -> None:
        self._codec = codec = av.CodecContext.create(about["name"], "r")
        codec.extradata = bytes.fromhex(about["extradata"]) or None
        codec.width, codec.height = about["size"]
        if about["name"] == "rawvideo":
            codec.pix_fmt = about["format"]
        codec.options = {"err_detect": "explode"}  # Otherwise damage is painted over.
        self._clock, self._next = OwnClock(self.name, S // 2), None
        self._in_utc = about["utc"]

    def _frames(self, pictures: list[Any]) -> Iterator[Frame]:
        for picture in pictures:
            if picture.is_corrupt:
                raise ValueError("a picture is damaged")
            if picture.pts is None or not self._thinner.keeps(picture.pts):
                continue
            check_size(picture.width, picture.height, 3)
            if self._in_utc:
                at = UTC, picture.pts, picture.pts
            else:
                stamp_ns = self._clock.read(picture.pts, self._received_ns)
                at = self._clock.name, stamp_ns, self._received_ns
            yield Frame(self.name, *at, (picture.width, picture.height), partial(_pixels, picture))

    def flush(self) -> Iterator[Frame]:
        if self._next is not None:
            yield from self._frames(self._codec.decode(None))


decoder = VideoDecoder


def _packets(container: Any, max_fps: float, start_ns: int | None) -> Iterator[tuple[str, bytes]]:
    if not container.streams.video or not container.streams.video[0].codec_context:
        raise InputError("it holds no video that can be decoded")
    stream = container.streams.video[0]
    codec, thinner = stream.codec_context, _Thinner(max_fps)
    about = {
        "name": codec.name,
        "extradata": (codec.extradata or b"").hex(),
        "size": [codec.width, codec.height],
        "format": codec.pix_fmt,
        "utc": start_ns is not None,
    }
    yield _CODEC, json.dumps(about).encode()
    first = (stream.start_time or 0) if start_ns is not None else 0
    for number, packet in enumerate(container.demux(stream)):
        time_ns = _UNTIMED
        if packet.pts is not None:
            time_ns = round((packet.pts - first) * stream.time_base * S) + (start_ns or 0)
        alone = codec.name in _SELF_CONTAINED
        if packet.size and not packet.is_corrupt and (not alone or thinner.keeps(time_ns)):
            yield DATA, _HEAD.pack(number, time_ns, alone or packet.is_keyframe) + bytes(packet)


def _connect(settings: VideoSource, inlet: Inlet, stack: ExitStack) -> Any:
    # A long look at the stream would make its first frames late.
    options = {"analyzeduration": "200000", "fpsprobesize": "0"}
    if settings.pipeline:
        pipe = stack.enter_context(running(settings.pipeline, settings.max_fps, inlet.stopping))
        return av.open(pipe, "r", format="matroska", options=options)
    if settings.url:
        # Over UDP, a lost packet smears the picture.
        options |= {"rtsp_transport": "tcp", "allowed_media_types": "video"}
        return av.open(settings.url, "r", options=options, timeout=SILENCE_S)
    asked = {"video_size": settings.size, "input_format": settings.format}
    options |= {key: value for key, value in asked.items() if value}
    return av.open(settings.device, "r", "v4l2", options, timeout=SILENCE_S)


def _listen(settings: VideoSource, inlet: Inlet) -> None:
    with ExitStack() as stack:
        try:
            container = stack.enter_context(_connect(settings, inlet, stack))
            inlet.connected()
            for channel, data in _packets(container, settings.max_fps, None):
                inlet.put(channel, data, wait=channel == _CODEC)
                if inlet.stopping.is_set():
                    return
        except av.ExitError:
            raise OSError(f"the camera sent nothing for {SILENCE_S:g} s") from None
        except av.FFmpegError as error:  # Its own text holds the URL, and so the password.
            raise OSError(f"the camera cannot be read: {error.strerror}") from None
        raise OSError("the stream ended")


def listener(settings: VideoSource) -> Listener:
    return partial(_listen, settings)


def read(settings: VideoSource) -> Iterator[Raw]:
    assert settings.file and settings.start
    start_ns = round(settings.start.timestamp() * 1e6) * 1000
    try:
        # A playlist in a video's clothing may not reach the network.
        with av.open(f"file:{settings.file}", options={"protocol_whitelist": "file"}) as container:
            for channel, data in _packets(container, settings.max_fps, start_ns):
                yield channel, start_ns, data
    except av.FFmpegError as error:
        raise InputError(f"{settings.file} cannot be read as video: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{settings.file}: {error}.") from error
