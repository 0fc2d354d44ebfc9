import io

import numpy as np
import PIL.Image
import pytest

from edge_runtime.errors import SampleError
from edge_runtime.readings import Frame
from edge_runtime.sim.wire_photo import dji_jpeg
from edge_runtime.sources.geotags import geotag_of
from edge_runtime.sources.pictures import open_picture, pixels_of
from tests.sources import feeds
from tests.sources.feeds import T0, S, of, read_all, source, turned


def photo(number=0, yaw_deg=0.0, **keys):
    place = 146.4 + number * 1e-4, -34.6, -12.5, 15.0
    return dji_jpeg(feeds.picture(seed=number), *place, yaw_deg, 80.0, T0 + number * S, **keys)


def tag(jpeg):
    return geotag_of(open_picture(jpeg))


def test_real_dji_photos(data):
    frames = read_all(source("photos", folder=data / "formats/photos"))
    assert frames[1].received_ns - frames[0].received_ns == 7 * S
    for frame, name in zip(frames, ["DJI_0024.JPG", "DJI_0025.JPG"], strict=True):
        want, geotag = feeds.expected(data, f"photos/brighton/{name}"), frame.geotag
        gps, xmp = want["gps"], want["xmp_by_regex"]
        assert (geotag.lon, geotag.lat) == pytest.approx((gps["lon"], gps["lat"]), abs=1e-12)
        assert (geotag.alt_m, geotag.above_home_m) == (gps["alt"], float(xmp["RelativeAltitude"]))
        assert list(frame.size) == want["size"] and geotag.error_m == 3
        assert frame.pixels().mean((0, 1)) == pytest.approx(want["mean_rgb"], abs=0.02)
        yaw = np.radians(float(xmp["GimbalYawDegree"]))
        lens, _, top = turned(geotag.turn, np.eye(3))
        assert lens == pytest.approx([0, 0, -1], abs=0.002)
        assert top == pytest.approx([np.sin(yaw), np.cos(yaw), 0], abs=0.002)
        # 3.61 mm over a sensor 6.317 mm wide.
        assert geotag.focal_px == pytest.approx(3.61 / 6.317 * 4000, rel=0.02)


def test_a_frame_is_as_the_sensor_saw_it(data):
    jpeg = (data / "formats/photos/orientation_6.jpg").read_bytes()
    want, pixels = feeds.expected(data, "photos/orientation_6.jpg"), pixels_of(jpeg)()
    assert list(pixels.shape[1::-1]) == want["size"] and tag(jpeg) is None
    assert pixels.mean((0, 1)) == pytest.approx(want["mean_rgb"], abs=0.02)


def test_tags_come_back_as_written():
    geotag = tag(photo(3, error_m=0.02))
    assert (geotag.lon, geotag.lat) == pytest.approx((146.4003, -34.6), abs=1e-9)
    assert (geotag.alt_m, geotag.error_m, geotag.focal_px) == (-12.5, 0.02, 80)


def test_roll_180_looking_down_is_yaw_180():
    one, other = tag(photo(roll_deg=180)), tag(photo(yaw_deg=180))
    assert turned(one.turn, np.eye(3)) == pytest.approx(turned(other.turn, np.eye(3)), abs=1e-9)


@pytest.mark.parametrize(("flag", "error_m"), [(b'"34"', 0.5), (b'"16"', 3), (b'"00"', 3)])
def test_small_deviations_are_believed_only_with_an_rtk_fix(flag, error_m):
    assert tag(photo(error_m=0.02).replace(b'"50"', flag)).error_m == error_m


def test_a_resized_photo_with_its_tags_as_elements():
    whole = PIL.Image.open(io.BytesIO(photo()))
    xmp = b"<drone-dji:CalibratedFocalLength>80</drone-dji:CalibratedFocalLength>"
    xmp += b"<drone-dji:CalibratedOpticalCenterX>48.3</drone-dji:CalibratedOpticalCenterX>"
    whole.reduce(2).save(file := io.BytesIO(), "JPEG", exif=whole.info["exif"], xmp=xmp)
    geotag = tag(file.getvalue())
    assert geotag.focal_px == pytest.approx(40, rel=0.01) and geotag.turn is None


def test_eleven_events_and_ten_photos_shift_nothing(tmp_path):
    """ArduPilot 22140. The card's numbers run on, and wrap, past the exposure that failed."""
    from pymavlink.dialects.v20 import ardupilotmega as mav

    from edge_runtime.sim import wire_mavlink

    taken, link = [n for n in range(11) if n != 4], mav.MAVLink(None, 1, 1)
    for count, number in enumerate(taken):
        (tmp_path / f"DJI_{(9995 + count) % 10000:04d}.JPG").write_bytes(photo(number))
    streams = []
    for n in range(11):
        lon, at = 146.4 + n * 1e-4, np.array([T0 + n * S])
        event = link.camera_feedback_encode(n, 1, 0, n, -346 * 10**6, round(lon * 1e7), *[0] * 7)
        streams.append((at, np.frombuffer(event.pack(link), np.uint8)[None]))
        streams.append((at, wire_mavlink.global_position_int(n * 1000, lon, -34.6, 9)))
    wire_mavlink.write_tlog(tmp_path / "a.tlog", streams)
    sources = source("mavlink", file=tmp_path / "a.tlog"), source("photos", folder=tmp_path)
    for frame, number in zip(of(Frame, read_all(*sources)), taken, strict=True):
        assert frame.geotag.lon == pytest.approx(146.4 + number * 1e-4, abs=1e-9)
        assert np.abs(frame.pixels() - feeds.picture(seed=number).astype(int)).mean() < 8


def test_bad_files_are_named_and_left_out(tmp_path, caplog):
    PIL.Image.fromarray(feeds.picture()).save(tmp_path / "untagged.jpg")
    files = {"good.JPG": photo(), "cut.jpg": photo()[:-200], "empty.jpg": b"", "._good.JPG": b"x"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert len(read_all(source("photos", folder=tmp_path))) == 1
    named = {message.split()[0] for message in caplog.messages}
    assert named == {"untagged.jpg", "cut.jpg", "empty.jpg"}


def test_a_blank_photo_gives_no_pixels():
    jpeg = dji_jpeg(np.zeros((64, 96, 3), np.uint8), 146, -34, 9, 9, 0, 80, T0)
    with pytest.raises(SampleError, match="blank"):
        pixels_of(jpeg)()


def test_a_watched_folder_gives_each_new_photo_once_it_is_whole(tmp_path):
    (tmp_path / "yesterday.jpg").write_bytes(photo(9))
    with feeds.intake(source("photos", folder=tmp_path, watch=True)) as live:
        (tmp_path / "a.jpg").write_bytes(photo(1)[:-300])
        (tmp_path / "101MEDIA").mkdir()
        (tmp_path / "101MEDIA/b.jpg").write_bytes(photo(2))
        frames = of(Frame, feeds.take(live, feeds.count(Frame, 1)))
        (tmp_path / "a.jpg").write_bytes(photo(1))
        frames += of(Frame, feeds.take(live, feeds.count(Frame, 1)))
        (tmp_path / "c.jpg").write_bytes(photo(3))
        frames += of(Frame, feeds.take(live, feeds.count(Frame, 1)))
        assert live.health()["photos"].state == "streaming"
    assert [round((frame.geotag.lon - 146.4) * 1e4) for frame in frames] == [2, 1, 3]


def test_a_new_photo_under_a_name_that_was_seen_is_not_lost(tmp_path):
    """A formatted card counts from 1 again, and a geotagger rewrites a photo in place."""
    for name in "DJI_0001.JPG", "DJI_0000.JPG":
        (tmp_path / name).write_bytes(photo(8))
    with feeds.intake(source("photos", folder=tmp_path, watch=True)) as live:
        (tmp_path / "DJI_0000.JPG").touch()  # It is still yesterday's.
        (tmp_path / "DJI_0001.JPG").write_bytes(photo(1))
        frames = of(Frame, feeds.take(live, feeds.count(Frame, 1)))
        PIL.Image.fromarray(feeds.picture()).save(tmp_path / "DJI_0002.JPG")
        feeds.take(live, lambda _: live.health()["photos"].undecodable)
        (tmp_path / "DJI_0002.JPG").write_bytes(photo(2))
        frames += of(Frame, feeds.take(live, feeds.count(Frame, 1)))
    assert [round((frame.geotag.lon - 146.4) * 1e4) for frame in frames] == [1, 2]
