"""Where and when a photo was taken, from its EXIF and DJI's XMP."""

import math
import re
from contextlib import suppress
from datetime import datetime, timezone

import PIL.Image
from PIL.ExifTags import GPS, IFD, Base

from edge_runtime.readings import Geotag
from edge_runtime.sources import conventions as usual

PLAIN_ERROR_M = 3.0
# The least error to believe, by `RtkFlag`.
_RTK_M = {50: 0.01, 34: usual.RTK_FLOAT_M}
_XMP = re.compile(rb"drone-dji:(\w+)(?:\s*=\s*[\"']|>)\s*([-+]?\d+(?:\.\d*)?)\s*[\"'<]")
_ANGLES = ("GimbalRollDegree", "GimbalPitchDegree", "GimbalYawDegree")


def _degrees(parts: tuple[float, float, float], side: str) -> float:
    size = float(parts[0]) + float(parts[1]) / 60 + float(parts[2]) / 3600
    return {"N": size, "E": size, "S": -size, "W": -size}[side[:1].upper()]


def _focal_px(photo: PIL.Image.Image, dji: dict[str, float]) -> float | None:
    if (calibrated := dji.get("CalibratedFocalLength", 0)) > 0:
        scale = photo.width / (2 * dji.get("CalibratedOpticalCenterX", 0) or photo.width)
        return calibrated * (scale if abs(scale - 1) > 0.1 else 1)  # The photo was resized.
    equivalent_mm = photo.getexif().get_ifd(IFD.Exif).get(Base.FocalLengthIn35mmFilm)
    long, short = max(photo.size), min(photo.size)
    # The equivalence is by the sensor's diagonal, and a 16:9 picture is cut from a 4:3 sensor.
    diagonal = math.hypot(long, short if long / short < 1.6 else long * 3 / 4)
    return equivalent_mm * diagonal / math.hypot(36, 24) if equivalent_mm else None


def geotag_of(photo: PIL.Image.Image) -> Geotag | None:
    gps = photo.getexif().get_ifd(IFD.GPSInfo)
    try:
        lon = _degrees(gps[GPS.GPSLongitude], gps[GPS.GPSLongitudeRef])
        lat = _degrees(gps[GPS.GPSLatitude], gps[GPS.GPSLatitudeRef])
        alt_m = float(gps[GPS.GPSAltitude]) * (
            -1 if gps.get(GPS.GPSAltitudeRef) in (1, b"\1") else 1
        )
    except (LookupError, TypeError, ValueError):
        return None
    if gps.get(GPS.GPSStatus) == "V" or not usual.on_earth(lon, lat, alt_m):
        return None
    dji = {key.decode(): float(value) for key, value in _XMP.findall(photo.info.get("xmp", b""))}
    told_m = max(dji.get("RtkStdLon", 0), dji.get("RtkStdLat", 0))
    if told_m > 0:
        error_m = max(told_m, _RTK_M.get(int(dji.get("RtkFlag", 0)), PLAIN_ERROR_M))
    else:
        told_m = float(gps.get(GPS.GPSHPositioningError, 0))
        error_m = told_m if told_m > 0 else PLAIN_ERROR_M
    angles = [math.radians(dji[key]) for key in _ANGLES if key in dji]
    turn = usual.from_angles(*angles) if len(angles) == len(_ANGLES) else None
    return Geotag(
        lon, lat, alt_m, error_m, dji.get("RelativeAltitude"), turn, _focal_px(photo, dji)
    )


def taken_ns(photo: PIL.Image.Image) -> int | None:
    """Good for ordering only: the camera's clock is set by hand, and its zone is often missing."""
    exif = photo.getexif().get_ifd(IFD.Exif)
    with suppress(KeyError, TypeError, ValueError):
        moment = datetime.strptime(exif[Base.DateTimeOriginal], "%Y:%m:%d %H:%M:%S")
        fraction = float("0." + str(exif.get(Base.SubsecTimeOriginal, "")).strip("\0 ") + "0")
        return round((moment.replace(tzinfo=timezone.utc).timestamp() + fraction) * 1e6) * 1000
    return None
