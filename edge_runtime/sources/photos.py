"""A folder of geotagged photos. Each is placed by its own tags, so a missing one shifts none."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from edge_runtime.errors import InputError
from edge_runtime.readings import ARRIVAL, Frame
from edge_runtime.sources.geotags import geotag_of, taken_ns
from edge_runtime.sources.inlet import POLL_S, Inlet, Listener
from edge_runtime.sources.packets import DATA, MAX_PACKET_BYTES, Decoder, Raw, opened
from edge_runtime.sources.pictures import open_picture, pixels_of
from edge_runtime.sources.settings import PhotoSource

log = logging.getLogger(__name__)
_MAX_BYTES = MAX_PACKET_BYTES - 4096
_HEADER_BYTES = 1 << 20
_PATIENCE_POLLS = 25
Version = tuple[int, int]  # a file's size and time of change


class PhotoDecoder(Decoder):
    """A packet is the file's name, a zero and its bytes."""

    def decode(self, channel: str, received_ns: int, data: bytes) -> Iterator[Frame]:
        name, _, content = data.partition(b"\0")
        try:
            if len(content) >= _MAX_BYTES:
                raise InputError(f"it is over the limit of {MAX_PACKET_BYTES >> 20} MiB")
            photo = open_picture(content)
            if not _is_whole(content):
                raise InputError("it is cut short")
            if not (geotag := geotag_of(photo)):
                raise InputError("it has no GPS position and altitude")
        except InputError as error:
            problem = f"{name.decode(errors='replace')} was left out: {error}"
            log.warning("%s.", problem)
            raise InputError(problem) from error
        at = ARRIVAL, received_ns, received_ns
        yield Frame(self.name, *at, photo.size, pixels_of(content), geotag)


decoder = PhotoDecoder


def _is_whole(jpeg: bytes) -> bool:
    """Its end is looked for after the header, whose thumbnail has an end of its own."""
    try:
        header: Any = open_picture(jpeg)
    except InputError:
        return False
    return jpeg.find(b"\xff\xd9", header.fp.tell()) > 0


def _photos(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "."]
        for name in names:
            if name[0] != "." and name.lower().endswith((".jpg", ".jpeg")):
                yield Path(root, name)


def _content(path: Path, limit: int = _MAX_BYTES) -> bytes:
    with opened(path) as file:
        return file.read(min(limit, path.stat().st_size))


def _packet(path: Path, content: bytes) -> bytes:
    return os.fsencode(path.name) + b"\0" + content


def _time_ns(path: Path) -> int:
    try:
        return taken_ns(open_picture(_content(path, _HEADER_BYTES))) or 0
    except InputError:  # The decoder will say what is wrong with it.
        return 0


def read(settings: PhotoSource) -> Iterator[Raw]:
    for time_ns, path in sorted((_time_ns(path), path) for path in _photos(settings.folder)):
        yield DATA, time_ns, _packet(path, _content(path))


def _versions(folder: Path) -> dict[Path, Version]:
    found = {}
    for path in _photos(folder):
        with suppress(OSError):  # It has gone.
            status = path.stat()
            found[path] = status.st_size, status.st_mtime_ns
    return found


class _Watcher:
    """It polls, as cards and network shares give no notice of a change."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # With sizes, as a formatted card reuses names and a geotagger rewrites files.
        self._done: dict[Path, int] | None = None
        self._waiting: dict[Path, tuple[Version, int]] = {}  # and for how many polls

    def __call__(self, inlet: Inlet) -> None:
        if self._done is None:  # What is there already may be of another day.
            self._done = {path: size for path, (size, _) in _versions(self._folder).items()}
            if self._done:
                log.warning(
                    "Skipped the %d photos already in %s. To use them, run without `watch`.",
                    len(self._done),
                    self._folder,
                )
        while True:
            present = _versions(self._folder)
            inlet.problem = None
            inlet.connected()
            waited, self._waiting = self._waiting, {}
            for path in sorted(p for p, (size, _) in present.items() if self._done.get(p) != size):
                before, polls = waited.get(path, (None, 0))
                polls = polls + 1 if present[path] == before else 0
                with suppress(OSError, InputError):  # It has gone, or is not yet ours to read.
                    if _offer(path, present[path][0], polls, inlet):
                        self._done[path] = present[path][0]
                    self._waiting[path] = present[path], polls
            if inlet.stopping.wait(POLL_S):
                return


def _offer(path: Path, size: int, polls: int, inlet: Inlet) -> bool:
    """True once it has stopped growing and is whole. If it stays cut, the decoder says so."""
    if polls not in (1, _PATIENCE_POLLS):
        return False
    content = _content(path)
    if len(content) != min(size, _MAX_BYTES):  # It has changed since the folder was listed.
        return False
    whole = _is_whole(content)
    if whole or polls > 1:
        inlet.put(DATA, _packet(path, content), wait=True)
    return whole


def listener(settings: PhotoSource) -> Listener:
    return _Watcher(settings.folder)
