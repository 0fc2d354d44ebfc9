"""The map in headless Chromium, with 2,000 simulated plots."""

import csv
import io
import json
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

from edge_runtime.messages import SourceHealth
from tests.fleet import Script, estimate, mqtt_of, station, vehicle
from tests.rig import until
from tests.station.trial import (
    COLUMNS,
    FLOWN,
    POOR,
    ROWS,
    TABLET,
    centre,
    chromium,
    measured,
    trial,
)

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
MEASURED, UNFINISHED = FLOWN * COLUMNS - len(POOR), (ROWS - FLOWN) * COLUMNS


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """It must raise no error, and ask nothing of any other host."""
    opened, errors, asked = browser.new_page(viewport=TABLET, has_touch=True), [], []
    opened.on("pageerror", lambda error: errors.append(error))
    opened.on("request", lambda request: asked.append(request.url))
    yield opened
    opened.close()
    assert not errors
    assert {url.split(":")[1] for url in asked} == {"//127.0.0.1"}


def pixels(page, colour):
    """Where the map shows exactly that colour."""
    picture = Image.open(io.BytesIO(page.locator("#map").screenshot())).convert("RGB")
    data, width = picture.tobytes(), picture.width
    found = (n for n in range(len(data) // 3) if data[3 * n : 3 * n + 3] == bytes(colour))
    return [(n % width, n // width) for n in found]


def download(page, text):
    with page.expect_download() as started:
        page.get_by_text(text).click()
    return started.value.path().read_text()


def test_2000_plots_fill_in(tmp_path, broker, page):
    pink, yellow, orange = (255, 217, 214), (253, 231, 37), (240, 124, 0)
    with trial(tmp_path, broker) as (ground, outlet):
        page.goto(ground.url)
        expect(page.locator("#counts b")).to_have_text([f"{MEASURED}", "12", f"{UNFINISHED}"])
        expect(page.locator("#quantity")).to_have_text("agb (g/m², dry)")
        expect(page.locator("#ticks span")).to_have_text(["400", "600", "800", "1000", "≥1200"])
        expect(page.locator("#devices")).to_contain_text("lidar: streaming, 10 scans/s")
        expect(page.locator("#alerts")).to_contain_text("simulated")
        assert until(lambda: pixels(page, yellow)) and pixels(page, orange)

        x, y = pixels(page, pink)[-1]  # the southernmost
        page.locator("#map").tap(position={"x": x, "y": y - 3})
        expect(page.locator("#plot")).to_contain_text("C-071low coverageonly 41%")
        again = list(csv.DictReader(io.StringIO(download(page, "Fly again, CSV"))))
        assert len(again) == len(POOR) + UNFINISHED

        outlet.add([estimate("C-071", 700.0, **centre(70, 2))])
        expect(page.locator("#plot")).to_contain_text("agb 700 g/m² dry90% interval: 630 to 770")
        outlet.add([measured(c, row) for row in range(FLOWN, ROWS) for c in range(COLUMNS)])
        expect(page.locator("#counts b")).to_have_text(["1989", "11", "0"])
        until(lambda: len(json.loads(download(page, "Results, GeoJSON"))["features"]) == 2000)

        for width, height in ((1024, 768), (768, 1024), (390, 844)):
            page.set_viewport_size({"width": width, "height": height})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.locator("#map").bounding_box()["height"] > height / 4
            expect(page.locator("#legend")).to_be_in_viewport(ratio=1)

        outlet._store.new_survey("second")
        expect(page.locator("#counts b")).to_have_text(["0", "0", "0"])
        page.select_option("#view", index=2)
        expect(page.locator("#ok")).to_have_text("1989")
    expect(page.locator("#alerts")).to_contain_text("No contact with the station")


def test_names_stay_text(tmp_path, broker, page):
    markup = "<img src=x onerror=alert(1)><script>document.title='x'</script>"
    names, job = ["=SUM(A1)", "<script>", "a/#", "__proto__", markup], Script()
    job.sources = {markup: SourceHealth(state="stalled", detail=markup)}
    with (
        station(tmp_path, mqtt_of(broker)) as ground,
        vehicle(tmp_path, mqtt_of(broker), "<b>d/#", job) as outlet,
    ):
        outlet.add([estimate(name, model=markup, detail=markup) for name in names])
        page.goto(ground.url)
        expect(page.locator("#latest b")).to_have_text(names[::-1])
        expect(page.locator("#empty")).to_contain_text("no positions")
        page.locator("#latest button").first.click()
        expect(page.locator("#plot h2")).to_have_text(markup)
        expect(page.locator("#devices")).to_contain_text(f"{markup}: stalled")
        expect(page.locator("#devices b").first).to_have_text("<b>d/#")
        assert (page.locator("body img, body script").count(), page.title()) == (0, "Biomass")
