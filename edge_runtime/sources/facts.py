"""What `inspect` says of captures, bags, recordings, videos, position logs and geotags."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from datetime import date, datetime, timezone
from itertools import islice
from pathlib import Path
from typing import Any

from edge_runtime.errors import InputError
from edge_runtime.readings import Fix, Frame, Reading, Scan
from edge_runtime.sources import settings as kinds
from edge_runtime.sources.decoding import Tally, decode_all, file_packets
from edge_runtime.sources.packets import S, opened
from edge_runtime.sources.pcap import CLASSIC, NEXT_GENERATION, datagrams

_SIGNATURES = {
    "capture": b"|".join(map(re.escape, [*CLASSIC, NEXT_GENERATION])),
    "recording": rb"(?s)\x89MCAP.{16}edge-biomass",
    "bag": rb"(?s)#ROSBAG|\x89MCAP|SQLite format 3.*CREATE TABLE topics",
    "tlog": rb"(?s)\x00[\x03-\x0f].{6}[\xfd\xfe]",
    "video": rb"(?s).{4}ftyp(?!hei|avi|mif)|\x1aE\xdf\xa3|RIFF.{4}AVI |(G.{187}){4}",
    "nmea": rb"(?s).*\$[A-Z]{2}GGA,[ -)+-~]{0,150}\*[0-9A-Fa-f]{2}",
}


def _kind(path: Path) -> str | None:
    if path.is_dir():
        parts = sorted(part for part in path.iterdir() if part.suffix in (".mcap", ".db3", ".bag"))
        return _kind(parts[0]) if parts else "bag" if (path / "metadata.yaml").exists() else None
    with opened(path) as file:
        head = file.read(1 << 14)
    return next((kind for kind, sign in _SIGNATURES.items() if re.match(sign, head)), None)


def _summary(readings: Iterable[Reading], tallies: dict[str, Tally]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    errors_m: Counter[float] = Counter()
    for reading in readings:
        if isinstance(reading, Fix):
            place = {"lon": reading.lon, "lat": reading.lat, "alt_m": reading.alt_m}
            facts.setdefault("first_fix", place)
            facts["last_fix"] = place
            errors_m[float(f"{reading.error_m:.2g}")] += 1
        elif isinstance(reading, Frame):
            facts["width"], facts["height"] = reading.size
        elif isinstance(reading, Scan):
            facts["clock"] = "utc" if reading.clock == "utc" else "the sensor's own"
    if errors_m:
        facts["error_m"] = [min(errors_m), max(errors_m)]
    found = [tally for tally in tallies.values() if tally.counts]
    if found:
        first_ns = min(tally.first_ns or 0 for tally in found)
        facts["duration_s"] = round((max(tally.last_ns or 0 for tally in found) - first_ns) / S, 3)
    facts["undecodable"] = sum(tally.undecodable for tally in tallies.values())
    if problems := [tally.problem for tally in tallies.values() if tally.problem]:
        facts["problems"] = problems
    return dict(sum((tally.counts for tally in found), Counter[str]())) | facts


def _decoded(settings: kinds.Stream, *always: str) -> dict[str, Any]:
    tallies: dict[str, Tally] = {}
    facts = _summary(decode_all(file_packets(settings.type, settings), tallies), tallies)
    return dict.fromkeys(always, 0) | facts


def _capture(path: Path) -> dict[str, Any]:
    sizes = {len(data) for *_, data in islice(datagrams(path), 10_000)}
    if 1206 in sizes:
        lidar: kinds.Stream = kinds.VelodyneSource(type="velodyne", file=path)
    elif path.with_suffix(".json").exists():
        lidar = kinds.OusterSource(type="ouster", file=path)
    else:
        raise InputError(
            f"{path} holds no Velodyne packets. For an Ouster, put its metadata beside it, "
            f"as {path.with_suffix('.json').name}."
        )
    return {"kind": "capture", "sensor": lidar.type} | _decoded(lidar, "points")


def _bag(path: Path) -> dict[str, Any]:
    from edge_runtime.sources.bags import topics_of
    from edge_runtime.sources.ros_messages import gives

    topics: dict[str, dict[str, Any]] = {}
    for name, topic in sorted(topics_of(path).items()):
        topics[name] = {"type": topic.kind, "messages": topic.messages}
        settings = kinds.RosSource(type="ros", file=path)
        if roles := gives(topic.kind, settings.decoding()):
            alone = settings.model_copy(update={"topics": ("/" + name.lstrip("/"),)})
            topics[name] |= _decoded(alone, *roles)
    totals = {
        key: sum(topic.get(key, 0) for topic in topics.values())
        for key in ("points", "frames", "fixes", "attitudes")
    }
    return {"kind": "bag", **totals, "topics": topics}


def _recording(path: Path) -> dict[str, Any]:
    from edge_runtime.sources.recording import replay

    tallies: dict[str, Tally] = {}
    facts = _summary(replay(path, tallies), tallies)
    return {"kind": "recording", "sources": list(tallies)} | facts


def _video(path: Path) -> dict[str, Any]:
    start = datetime.now(timezone.utc)
    settings = kinds.VideoSource(type="video", file=path, start=start, max_fps=1000)
    return {"kind": "video"} | _decoded(settings, "frames")


def stream_facts(path: Path) -> dict[str, Any] | None:
    """None, and quickly, for a file or folder of any other kind."""
    kind = _kind(path)
    if kind in ("tlog", "nmea"):
        log: kinds.Stream = kinds.MavlinkSource(type="mavlink", file=path)
        if kind == "nmea":
            log = kinds.NmeaSource(type="nmea", file=path, day=date.today())
        return {"kind": "position log", "format": log.type} | _decoded(log, "fixes")
    readers = {"capture": _capture, "bag": _bag, "recording": _recording, "video": _video}
    return readers[kind](path) if kind else None


def geotag_facts(jpeg: bytes) -> dict[str, Any] | None:
    from edge_runtime.sources.geotags import geotag_of
    from edge_runtime.sources.pictures import open_picture

    geotag = geotag_of(open_picture(jpeg))
    return asdict(geotag) if geotag else None
