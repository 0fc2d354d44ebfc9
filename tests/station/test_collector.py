import http.client
import json
import shutil
import socket
import zlib
from base64 import b64encode
from contextlib import closing
from urllib.parse import urlsplit

import pyogrio
import pyogrio.raw
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.delivery.backfill import MAX_ANSWER_BYTES, MAX_RANGES, MAX_RESULTS, unpack
from edge_runtime.delivery.link import Incoming
from edge_runtime.errors import InputError
from edge_runtime.messages import Result, Value
from edge_runtime.station import intake
from edge_runtime.station.archive import ARCHIVE, Archive
from edge_runtime.station.asking import gaps
from edge_runtime.station.running import open_station
from tests.fleet import (
    ROOT,
    estimate,
    mqtt_of,
    numbered,
    outline,
    query,
    station,
    station_process,
    table,
    vehicle,
)
from tests.rig import HOST, Client, Mosquitto, peak_mb, until


def result(number, revision=1, series="abc", time="2027-01-02T09:00:00Z", **more):
    fields = {"id": f"d/{series}/{number}", "survey": "s", "revision": revision, "time": time}
    return Result(**fields, **dict(estimate(**{"plot_id": "A"} | more)))


def get(url, path, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


def test_the_files_open_in_a_spreadsheet_and_a_gis(tmp_path, broker):
    names = ["007", "7", "=SUM(A1)", "<script>", "a/#", 'é,"x"', "a\r=1"]
    values = {"time": Value(value=2.0, raw=1.5, unit="t/ha")}  # Its name is taken.
    with (
        station(tmp_path, mqtt_of(broker)),
        vehicle(tmp_path, mqtt_of(broker)) as first,
        vehicle(tmp_path, mqtt_of(broker), "two") as second,
    ):
        first.describe([outline(name, n, 0) for n, name in enumerate(names)])
        first.add([estimate(name, lon=146.4231234, lat=-34.6152987) for name in names])
        until(lambda: len(table(tmp_path)) == len(names))
        second.add([estimate("007", values=values), estimate("B", status="poor_fix")])
        until(lambda: len(table(tmp_path)) == len(names) + 2)
    rows = {(row["device"], row["plot_id"]): row for row in table(tmp_path)}
    safe = {"=SUM(A1)": "'=SUM(A1)", "a\r=1": "a\n=1"}
    assert {plot_id for _, plot_id in rows} == {safe.get(name, name) for name in (*names, "B")}
    row = rows["drone-1", "007"]
    assert list(row)[:6] == ["plot_id", "status", "agb", "time_2", "agb_low", "agb_high"]
    assert (row["agb"], row["agb_unit"], row["time_2"]) == ("500", "g/m2", "")
    assert (row["lon"], row["lat"]) == ("146.4231234", "-34.6152987")
    assert (rows["two", "007"]["time_raw"], rows["two", "B"]["agb"]) == ("1.5", "")
    assert (tmp_path / "out/results.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    for name in ("results.csv", "results.geojson"):  # GDAL is what QGIS reads them with.
        about, _, shapes, columns = pyogrio.raw.read(tmp_path / "out" / name)
        columns = dict(zip(about["fields"], columns, strict=True))
        assert {"007", "7", 'é,"x"'} <= set(columns["plot_id"])
        assert columns["agb"].dtype == float
        assert sum(shape is not None for shape in shapes) == len(names)


@settings(max_examples=30)
@given(st.permutations(range(5)))
def test_the_order_of_arrival_and_the_clock_do_not_matter(tmp_path_factory, order):
    passes = [
        result(1, 1, status="x", time="2050"),
        result(2, 2, value=1.0, time="2040"),
        result(1, 3, "abc-spare", value=2.0, time="1970"),
        result(3, 4, status="x", time="2060"),
        result(2, 2, value=1.0, time="2040"),
    ]
    with closing(Archive(tmp_path_factory.mktemp("a"), create=True)) as archive:
        archive.rows("PRAGMA synchronous = OFF")
        for n in order:
            archive.add([intake.received("d", passes[n])])
        assert [row.result for row in archive.survey_rows(1)] == [passes[2]]
        assert len(archive.survey_rows(1, every_pass=True)) == 4


@given(st.sets(st.integers(1, 3000)), st.integers(0, 3000), st.integers(0, 3000))
def test_a_request_is_for_the_first_numbers_that_are_lacking(have, after, last):
    ranges = gaps(iter(sorted(n for n in have if n > after)), after, last)
    asked = [n for first, end in ranges for n in range(first, end + 1)]
    lacking = [n for n in range(after + 1, last + 1) if n not in have]
    assert asked == lacking[: len(asked)]
    assert asked == lacking or len(asked) == MAX_RESULTS or len(ranges) == MAX_RANGES


def test_outlines_that_fit_no_message_are_fetched_and_replaced(tmp_path, broker):
    def held():
        surveys = query(
            tmp_path / "out" / ARCHIVE, "SELECT 1 FROM surveys WHERE outlines_hash > ''"
        )
        return surveys and len(query(tmp_path / "out" / ARCHIVE, "SELECT 1 FROM outlines"))

    with station(tmp_path, mqtt_of(broker)), vehicle(tmp_path, mqtt_of(broker)) as outlet:
        for count in (4000, 3000):
            outlet.describe([outline(n, n % 100, n // 100) for n in range(count)])
            until(lambda count=count: held() == count)


def test_garbage_and_floods_are_refused_in_bounded_memory(tmp_path, broker):
    good = result(1).payload()
    shape = {"plot_id": "A", "geometry": {"type": "Polygon", "coordinates": "x"}}
    junk = {
        "plots/m/A": [b"\xff", b"[" * 50_000, good.replace(b"500.0", b"NaN"), good[:-9]],
        "plots": [good.replace(b'"revision":1', b'"revision":1' + b"0" * 30)],
        "status": [
            '{"state": "online", "stored": {"m²": 1}}'.encode(),
            b'{"state": "online", "stored": {"a": -1}}',
        ],
        "survey": [json.dumps({"survey": "s", "started": "", "outlines": [shape]}).encode()],
        "track": [b'{"lon": 1, "lat": 99, "alt_m": 0, "error_m": 0}'],
        "backfill": [b'{"request": "x", "part": 0, "parts": 99999999, "data": ""}'],
    }
    with station_process(tmp_path, broker) as collector, Client(broker, "none") as client:
        url = collector.stdout.readline().decode().split()[1]

        def state():
            return json.loads(get(url, "/api/state")[1])

        def publish(level, payload):
            client.paho.publish(f"biomass/d/{level}", payload, qos=1).wait_for_publish()

        until(lambda: publish("status", b'{"state": "offline"}') or state()["devices"])
        for level, payloads in junk.items():
            for payload in payloads:
                publish(level, payload)
        until(lambda: state()["refused"] == 10)
        before = peak_mb(collector.pid)
        for size, count in ((1000, 3000), (1 << 20, 200), (3 << 19, 10), (60 << 20, 1)):
            for _ in range(count):
                client.paho.publish("biomass/d/plots/m/A", bytes(size))
        with vehicle(tmp_path, mqtt_of(broker)) as outlet:
            outlet.add(numbered(0, 3))
            publish("plots/m/A", b"the end of the flood")
            until(lambda: len(table(tmp_path)) == 3 and state()["refused"] > 200)
        assert peak_mb(collector.pid) - before < 60


def test_the_inbox_and_an_answer_are_bounded():
    inbox, acknowledged = intake.Inbox(), []
    for _ in range(100):
        inbox.offer(Incoming("t", bytes(1 << 20), False, False, lambda: acknowledged.append(1)))
    assert inbox.dropped == len(acknowledged) == 100 - 31
    with pytest.raises(ValueError, match="8 MiB"):
        unpack([b64encode(zlib.compress(bytes(MAX_ANSWER_BYTES + 1))).decode()])


def test_the_map_is_on_loopback_and_serves_only_its_own_files(tmp_path, broker):
    with open_station(mqtt_of(broker), tmp_path) as ground:
        assert ground.url.startswith(f"http://{HOST}:")
        assert get(ground.url, "/")[0] == 200
        assert get(ground.url, "/", Host="elsewhere.example")[0] == 403
        for path in (f"/{ARCHIVE}", "/../web.py", "/api"):
            assert get(ground.url, path)[0] == 404
        for path in ("/api/results?survey=1)--", "/api/outlines", f"/refly.csv?survey={10**30}"):
            assert get(ground.url, path)[0] == 400
        with pytest.raises(InputError, match="Another collector"):  # noqa: SIM117
            with open_station(mqtt_of(broker), tmp_path):
                pass


def test_mistakes_get_one_message(tmp_path, biomass):
    options = ["--broker", Mosquitto(tmp_path).url, "--out", tmp_path / "out"]
    with socket.create_server((HOST, 0)) as taken:
        for more, words in (
            (["--listen", taken.getsockname()[1]], "Cannot listen"),
            (["--listen", "a:b"], "HOST:PORT"),
            (["--username", "ann", "--password-file", tmp_path / "absent"], "Cannot read"),
        ):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("signal.signal", lambda *_: None)
                assert words in biomass("collect", *options, *more, code=2).err


def test_a_released_archive_opens_whole(tmp_path):
    (tmp_path / "out").mkdir()
    shutil.copy(ROOT / "tests/formats/station-1.sqlite", tmp_path / "out" / ARCHIVE)
    with station(tmp_path, mqtt_of(Mosquitto(tmp_path)), wait=False) as ground:
        assert get(ground.url, "/refly.csv")[1].decode().count("\n") == 3
        assert get(ground.url, "/passes.csv")[1].decode().count("\n") == 4
    assert [(x["plot_id"], x["agb"]) for x in table(tmp_path)] == [("007", "500"), ("B", "")]
