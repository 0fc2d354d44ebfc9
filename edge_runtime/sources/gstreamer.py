"""A GStreamer pipeline in a process of its own, so that the system's plugins serve it."""

import math
import os
import re
import select
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from edge_runtime.sources.inlet import POLL_S
from edge_runtime.sources.ports import SILENCE_S

# JPEG keeps the pipe and recordings small, and RGB before it settles the colours' range.
_ENDING = (
    "! videorate drop-only=true max-rate={fps} ! videoconvert ! video/x-raw,format=RGB "
    "! jpegenc quality=95 ! matroskamux streamable=true ! fdsink fd={fd} sync=false"
)
_START_S = 20.0  # A first start builds GStreamer's registry.


class Pipe:
    """A stream that ends when its writer falls silent."""

    def __init__(self, fd: int, stopping: threading.Event) -> None:
        self._fd, self._stopping, self._patience_s = fd, stopping, _START_S

    def read(self, size: int) -> bytes:
        for _ in range(round(self._patience_s / POLL_S)):
            if self._stopping.is_set():
                break
            if select.select([self._fd], [], [], POLL_S)[0]:
                self._patience_s = SILENCE_S
                return os.read(self._fd, size)
        self._patience_s = 0
        return b""


@contextmanager
def running(pipeline: str, max_fps: float, stopping: threading.Event) -> Iterator[Pipe]:
    """The pipeline's pictures as Matroska. Not on stdout, where Jetson's plugins print."""
    # Pipelines written for OpenCV end in an appsink.
    words = shlex.split(re.sub(r"!\s*appsink\b[^!]*$", "", pipeline))
    with ExitStack() as stack:
        said = stack.enter_context(tempfile.TemporaryFile())
        ours, theirs = os.pipe()
        stack.callback(os.close, ours)
        ending = _ENDING.format(fps=math.ceil(max_fps), fd=theirs).split()
        try:
            process = subprocess.Popen(
                ["gst-launch-1.0", "-q", *words, *ending],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=said,
                pass_fds=[theirs],
                env=os.environ | {"LC_ALL": "C"},
            )
        except FileNotFoundError as error:
            raise OSError("gst-launch-1.0 is missing; install gstreamer1.0-tools") from error
        finally:
            os.close(theirs)
        stack.callback(process.wait)
        stack.callback(process.kill)
        try:
            yield Pipe(ours, stopping)
        except OSError as error:
            said.seek(0)
            cause = re.search(rb"(?:ERROR|erroneous pipeline): (.*)", said.read(1 << 16))
            if not cause:
                raise
            raise OSError(f"GStreamer: {cause[1].decode(errors='replace')}") from error
