import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import pytest

from edge_runtime.errors import InputError, SampleError
from edge_runtime.readings import UTC, Frame
from edge_runtime.sources import video
from edge_runtime.sources.facts import stream_facts
from edge_runtime.sources.settings import Record
from tests.rig import HOST
from tests.sources import feeds
from tests.sources.feeds import MS, T0, of, read_all, source

PASSWORD, START = "hunter2-secret", "2027-01-15T08:00:00Z"
needs_gstreamer = pytest.mark.skipif(not shutil.which("gst-launch-1.0"), reason="needs GStreamer")


def write_video(path, codec="libx264", pix_fmt="yuv420p", count=30):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=10)
        coder = stream.codec_context
        coder.width, coder.height, coder.pix_fmt, coder.gop_size = 96, 64, pix_fmt, 10
        if codec == "libx264":
            coder.options = {"x264-params": "scenecut=0:b-adapt=0:bframes=2"}
        for number in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(feeds.picture(seed=number))))
        container.mux(stream.encode())
    return source("video", file=path, start=START)


def assert_right_pictures(frames):
    for frame in frames:
        number, rest = divmod(frame.stamp_ns - T0, 100 * MS)
        assert (frame.clock, rest, frame.size) == (UTC, 0, (96, 64))
        assert np.abs(frame.pixels() - feeds.picture(seed=number).astype(int)).mean() < 10


def assert_colour_bars(frame):
    """videotestsrc's: white, yellow, cyan, green, magenta, red and blue."""
    pixels, (width, height) = frame.pixels(), frame.size
    assert pixels.shape == (height, width, 3)
    bars = pixels[height // 4, (np.arange(7) * 2 + 1) * width // 14]
    want = [[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1]]
    assert bars == pytest.approx(np.array(want) * 255, abs=8)


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.ts", "libx264", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj422p"),  # These two are what V4L2 cameras give.
        ("a.mkv", "rawvideo", "yuyv422"),
    ],
)
def test_each_frame_of_a_file_has_its_own_time(tmp_path, name, codec, pix_fmt):
    frames = read_all(write_video(tmp_path / name, codec, pix_fmt))
    assert len(frames) == stream_facts(tmp_path / name)["frames"] == 30
    assert_right_pictures(frames)
    assert len(read_all(source("video", file=tmp_path / name, start=START, max_fps=2))) == 6


def test_after_a_dropped_packet_nothing_is_given_until_a_key_frame(tmp_path):
    settings = write_video(tmp_path / "a.mp4")
    packets = list(video.read(settings))
    frames, tally = feeds.decoded(settings, packets[:12] + packets[13:])
    assert_right_pictures(frames)
    assert 18 <= len(frames) <= 21 and tally.undecodable == 8


def test_a_file_needs_its_start_and_must_be_video(tmp_path):
    with pytest.raises(ValueError, match="give start"):
        source("video", file="a.mp4")
    (tmp_path / "a.mp4").write_text("hello")
    with pytest.raises(InputError, match="cannot be read as video"):
        read_all(source("video", file=tmp_path / "a.mp4", start=START))


def test_a_missing_v4l2_device_shows_in_health(tmp_path):
    with feeds.intake(source("video", device=str(tmp_path / "video0"), size="640x480")) as live:
        feeds.take(live, lambda _: "No such file" in live.health()["video"].detail)
        assert live.health()["video"].state == "connecting"


@needs_gstreamer
@pytest.mark.parametrize("size", [(322, 242), (1280, 720)])
def test_a_gstreamer_pipeline_is_restarted_when_it_ends(size):
    caps = "video/x-raw, format=NV12, width={}, height={}, framerate=30/1".format(*size)
    pipeline = f"videotestsrc num-buffers=13 ! {caps} ! appsink drop=true"
    with feeds.intake(source("video", pipeline=pipeline)) as live:
        got = feeds.take(live, lambda got: len({frame.clock for frame in of(Frame, got)}) == 2)
    first = of(Frame, got)[:-1]
    assert len(first) >= 3 and np.diff([f.stamp_ns for f in first]).min() >= 95 * MS
    assert first[0].size == size
    assert_colour_bars(first[0])


@needs_gstreamer
def test_black_frames_give_no_pixels():
    with feeds.intake(source("video", pipeline="videotestsrc is-live=true pattern=black")) as live:
        frame = feeds.take(live, feeds.count(Frame, 1))[-1]
    with pytest.raises(SampleError, match="blank"):
        frame.pixels()


@needs_gstreamer
def test_a_wrong_pipeline_says_why():
    with feeds.intake(source("video", pipeline="nosuchcamerasrc")) as live:
        feeds.take(live, lambda _: 'no element "nosuchcamerasrc"' in live.health()["video"].detail)


@contextmanager
def camera(port, width, height):
    script = Path(__file__).with_name("rtsp_server.py")
    command = ["/usr/bin/python3", script, *map(str, (port, width, height)), PASSWORD]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            if not server.stdout.readline():
                pytest.skip("needs python3-gi and gir1.2-gst-rtsp-server-1.0")
            yield server
        finally:
            server.kill()


@needs_gstreamer
def test_an_rtsp_stream_stalls_and_returns_at_another_size(tmp_path, caplog, capfd, monkeypatch):
    """ultralytics 15057."""
    monkeypatch.setattr(video, "SILENCE_S", 2.0)
    port = feeds.free_port(socket.SOCK_STREAM)
    settings = source("video", url=f"rtsp://pilot:{PASSWORD}@{HOST}:{port}/camera")
    with feeds.intake(settings, record=Record(folder=tmp_path)) as live:
        with camera(port, 320, 240) as server:
            got = feeds.take(live, feeds.count(Frame, 3))
            server.send_signal(signal.SIGSTOP)  # The connection stays open.
            got += feeds.take(live, lambda _: "sent nothing" in str(live.health()["video"].detail))
            stalled = live.health()["video"]
        with camera(port, 448, 256):
            got += feeds.take(live, lambda new: sum(f.size[0] > 320 for f in of(Frame, new)) == 3)
    frames = of(Frame, got)
    assert stalled.state == "stalled" and frames[0].clock != frames[-1].clock
    assert {frame.size for frame in frames} == {(320, 240), (448, 256)}
    assert len({(frame.clock, frame.stamp_ns) for frame in frames}) == len(frames)
    for frame in frames:
        assert_colour_bars(frame)
    again = read_all(source("recording", file=tmp_path))
    assert list(map(feeds.plain, again)) == list(map(feeds.plain, got))
    said = [caplog.text, *capfd.readouterr(), repr(settings), str(stalled)]
    assert PASSWORD not in "".join([*said, str(feeds.mcap_records(*tmp_path.iterdir()))])


@needs_gstreamer
def test_a_wrong_password_is_reported_and_not_repeated(caplog):
    port = feeds.free_port(socket.SOCK_STREAM)
    settings = source("video", url=f"rtsp://pilot:wrong-secret@{HOST}:{port}/camera")
    with camera(port, 320, 240), feeds.intake(settings) as live:
        feeds.take(live, lambda _: "401" in live.health()["video"].detail)
        assert "secret" not in str(live.health()) + caplog.text
