"""A simulated survey of 2,000 plots, most of the way through.

`python -m tests.station.trial` draws it as docs/map.png.
"""

import io
import math
import random
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from edge_runtime.messages import SourceHealth, Track
from tests.fleet import ROOT, Script, estimate, mqtt_of, outline, station, vehicle
from tests.rig import PATIENCE_S, Mosquitto, until

COLUMNS, ROWS, FLOWN = 80, 25, 21
TABLET = {"width": 1180, "height": 820}
POOR = {(column, 7) for column in range(52, 61)} | {(12, 15), (13, 15), (70, 2)}


def name(column, row):
    return f"{chr(65 + row)}-{column + 1:03}"


def centre(column, row):
    (west, south), _, (east, north), *_ = outline("", column, row).geometry["coordinates"][0]
    return {"lon": (west + east) / 2, "lat": (south + north) / 2}


def measured(column, row):
    more = {"flags": ("simulated_model",), **centre(column, row)}
    if (column, row) in POOR:
        detail = "only 41% of the plot was seen"
        return estimate(name(column, row), status="low_coverage", detail=detail, **more)
    soil = 170 * math.sin(column / 15 + row / 9) + 110 * math.cos(row / 3.5 - column / 40)
    value = 820 + soil + random.Random(column * 100 + row).gauss(0, 55)
    return estimate(name(column, row), round(value), coverage=0.98, **more)


@contextmanager
def trial(folder, broker):
    """Yields the station and the device's outlet."""
    job, mqtt = Script(), mqtt_of(broker)
    job.sources = {
        "lidar": SourceHealth(state="streaming", per_s={"scans": 10}),
        "position": SourceHealth(state="streaming", per_s={"fixes": 20}),
    }
    with station(folder, mqtt) as ground, vehicle(folder, mqtt, job=job) as outlet:
        places = [(column, row) for row in range(ROWS) for column in range(COLUMNS)]
        outlet.describe([outline(name(*place), *place) for place in places])
        outlet.add([measured(*place) for place in places[: FLOWN * COLUMNS]])
        device = until(lambda: ground.collector.devices.get("drone-1"))
        until(lambda: device.status.state == "online")
        for leg, row in enumerate(range(1, FLOWN + 3, 3)):
            for column in (-3, COLUMNS + 2)[:: -1 if leg % 2 else 1]:
                place = centre(column if row < FLOWN or column > 0 else 30, row)
                outlet.track(point := Track(alt_m=30, error_m=0.02, **place))
        until(lambda: device.trail.position == point)
        yield ground, outlet


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


def _screenshot():
    from PIL import Image
    from playwright.sync_api import expect

    with tempfile.TemporaryDirectory() as folder, Mosquitto(Path(folder)) as broker:  # noqa: SIM117
        with trial(Path(folder), broker) as (ground, _), chromium() as browser:
            page = browser.new_page(viewport=TABLET)
            page.goto(ground.url)
            expect(page.locator("#ok")).to_have_text(str(FLOWN * COLUMNS - len(POOR)))
            page.fill("#find", "K-030")
            page.click("#latest button")
            page.evaluate("document.querySelector('aside').scrollTo(0, 0)")
            picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.quantize(255, dither=Image.Dither.NONE).save(ROOT / "docs/map.png", optimize=True)


if __name__ == "__main__":
    _screenshot()
