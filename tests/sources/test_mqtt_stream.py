import io

import numpy as np
import PIL.Image
import pytest
from paho.mqtt.publish import multiple

from edge_runtime.readings import ARRIVAL, UTC, Attitude, Fix, Frame, Scan
from edge_runtime.sim.wire_mqtt import frame_payload, pose_payload, scan_payload, topic
from tests.rig import DEVICE, HOST
from tests.sources import feeds
from tests.sources.feeds import T0, of, source, turned

XYZ = np.array([[1, 2, 3], [0, 0, 0], [np.nan, 1, 1], [4, 5, 6]])
PLACE = {"lon": 146.4, "lat": -34.6, "alt_m": 120.0}


def decoded(*messages):
    return feeds.decoded(source("mqtt-stream"), [(kind, T0, data) for kind, data in messages])


def test_scans_frames_and_poses_through_a_broker_that_restarts(broker):
    PIL.Image.fromarray(feeds.picture()).save(png := io.BytesIO(), "PNG")

    def publish(*messages, sensor=None, retain=False):
        sent = [(topic(DEVICE, kind, sensor), data, 1, retain) for kind, data in messages]
        multiple(sent, HOST, broker.port)

    publish(("pose", pose_payload(T0, lon=1, lat=1, alt_m=1)), retain=True)
    with feeds.intake(source("mqtt-stream"), broker=broker) as live:
        probe = "pose", pose_payload(None, heading_deg=0)
        got = feeds.take(live, feeds.count(Attitude, 1), lambda: publish(probe))
        publish(("pose", pose_payload(T0, lon=2, lat=2, alt_m=2)), sensor="other")
        publish(
            ("scan", scan_payload(T0, XYZ, np.arange(4) / 8)),
            ("pose", pose_payload(T0 + 1, **PLACE, error_m=0.02, turn=np.array([0, 1.0, 0, 0]))),
            ("frame", frame_payload(T0 + 2, png.getvalue())),
        )
        got += feeds.take(live, feeds.count(Frame, 1))
        broker.__exit__()
        feeds.take(live, lambda _: "broker" in str(live.health()["mqtt-stream"].detail))
        broker.__enter__()
        feeds.take(live, feeds.count(Attitude, 1), lambda: publish(probe))
        assert live.health()["mqtt-stream"].reconnects >= 1
    (scan,), (fix,), attitude = of(Scan, got), of(Fix, got), of(Attitude, got)[-1]
    assert scan.xyz.tolist() == [[1, 2, 3], [4, 5, 6]] and scan.after_s.tolist() == [0, 0.375]
    assert (fix.clock, fix.stamp_ns, fix.lon, fix.error_m) == (UTC, T0 + 1, 146.4, 0.02)
    assert attitude.turn == (0, 1, 0, 0) and np.array_equal(got[-1].pixels(), feeds.picture())


def test_clocks_and_defaults():
    (scan, fix, heading), _ = decoded(
        ("scan", scan_payload(5000, XYZ, clock="boot")),
        ("pose", pose_payload(6000, "boot", **PLACE)),
        ("pose", b'{\n "heading_deg": 90\n}'),
    )
    assert scan.clock == fix.clock != UTC and (scan.stamp_ns, fix.error_m) == (5000, 10)
    assert (heading.clock, heading.heading_only) == (ARRIVAL, True)
    assert turned(heading.turn, [1, 0, 0]) == pytest.approx([1, 0, 0])


@pytest.mark.parametrize(
    ("kind", "payload", "cause"),
    [
        ("scan", scan_payload(T0, XYZ)[:-4], "are not 4 points"),
        ("scan", scan_payload(T0, XYZ, np.arange(4) * 1e6), "in seconds"),
        ("scan", scan_payload(T0, XYZ * 1e6), "metres from the sensor"),
        ("scan", bytes(1 << 20), "at most 4096"),
        ("frame", frame_payload(T0, b"GIF89a"), "not a JPEG or PNG"),
        ("frame", b"\xff\xd8\xff\xe0", "JSON"),
        ("pose", pose_payload(T0 // 10**6, **PLACE), "nanoseconds since 1970"),
        ("pose", pose_payload(T0, lon=146.4, lat=-34.6), "all of lon, lat and alt_m"),
        ("pose", pose_payload(T0, lon=-34.6, lat=146.4, alt_m=1), "no place"),
        ("pose", pose_payload(T0, **PLACE, error_m=0), "error_m"),
        ("pose", pose_payload(T0, **PLACE, turn=[0, 0, 0, 0]), "length 0"),
        ("pose", pose_payload(T0, longitude=1), "unknown key"),
        ("pose", b'{"heading_deg": NaN}', "heading_deg"),
        ("pose", b'{"version": 2}', "version"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_garbage_is_refused_with_its_cause(kind, payload, cause):
    readings, tally = decoded((kind, payload))
    assert not readings and tally.undecodable == 1 and cause in tally.problem
