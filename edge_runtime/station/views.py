"""What the map's page asks for, as JSON."""

import json
import time
from collections.abc import Sequence
from typing import Any

from edge_runtime.station.archive import Archive
from edge_runtime.station.collector import Collector, Device

_PAGE_ROWS = 5000
_SILENT_S = 16.0  # three statuses


def _device(name: str, device: Device, missing: int, now: float, after: float) -> dict[str, Any]:
    status = device.status.model_dump(mode="json", exclude={"stored"})
    heard_s = None if device.heard_at is None else round(now - device.heard_at)
    if status["state"] == "online" and (heard_s is None or heard_s > _SILENT_S):
        status["state"] = "silent"
    if device.asker.unanswered > 2 and status["state"] == "online":
        status["problems"].append("It does not answer. Check the ACL for resend and backfill.")
    position = device.trail.position
    return status | {
        "name": name,
        "heard_s": heard_s,
        "missing": missing,
        "track": device.trail.between(after, now),
        "position": position and position.model_dump(),
    }


def state(archive: Archive, collector: Collector, problems: list[str], after: float) -> bytes:
    """The devices, with their tracks since `after`, which is an earlier reply's `now`."""
    now, missing = time.monotonic(), archive.missing()
    query = "SELECT id, device, name, outlines_hash FROM surveys ORDER BY id DESC LIMIT 2000"
    keys = ("id", "device", "name", "outlines_hash")
    reply = {
        "station": archive.rows("SELECT id FROM station")[0][0],
        "now": now,
        "problems": problems,
        "refused": collector.refused + collector.dropped,
        "surveys": [dict(zip(keys, row, strict=True)) for row in archive.rows(query)],
        "devices": [
            _device(name, device, int(missing.get(name, 0)), now, after)
            for name, device in sorted(collector.devices.items())
        ],
    }
    return json.dumps(reply).encode()


def results(archive: Archive, surveys: Sequence[int], after: int) -> bytes:
    """One page of the current results that came after `after`, an earlier reply's `next`."""
    ((newest,),) = archive.rows("SELECT ifnull(max(seq), 0) FROM plots")
    rows = archive.rows(
        "SELECT seq, plots.survey, payload FROM plots JOIN results USING (seq) WHERE seq > ? AND "
        f"+plots.survey IN ({','.join(map(str, surveys))}) ORDER BY seq LIMIT ?",
        after,
        _PAGE_ROWS,
    )
    more, last = len(rows) == _PAGE_ROWS, rows[-1][0] if rows else 0
    head = json.dumps({"next": last if more else max(last, newest), "more": more})
    items = ",".join(f"[{survey},{payload}]" for _, survey, payload in rows)
    return f'{head[:-1]},"results":[{items}]}}'.encode()


def outlines(archive: Archive, survey: int) -> bytes:
    rows = archive.rows("SELECT plot_id, geometry FROM outlines WHERE survey = ?", survey)
    return f"[{','.join(f'[{json.dumps(name)},{shape}]' for name, shape in rows)}]".encode()
