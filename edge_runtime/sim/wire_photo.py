"""A JPEG with the tags that a DJI drone writes."""

import io
from datetime import datetime, timezone

import PIL.Image
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from edge_runtime.arrays import Array

_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" {}/>'
    "</rdf:RDF></x:xmpmeta>"
)


def _sexagesimal(degrees: float) -> tuple[IFDRational, ...]:
    minutes, micros = divmod(round(abs(degrees) * 3600e6), 60_000_000)
    return IFDRational(minutes // 60), IFDRational(minutes % 60), IFDRational(micros, 1_000_000)


def dji_jpeg(
    pixels: Array,
    lon: float,
    lat: float,
    alt_m: float,
    above_home_m: float,
    yaw_deg: float,
    focal_px: float,
    taken_ns: int,
    pitch_deg: float = -90,
    roll_deg: float = 0,
    error_m: float | None = None,
) -> bytes:
    """Angles are the gimbal's, with yaw clockwise from north. `error_m` makes it an RTK photo."""
    picture = PIL.Image.fromarray(pixels)
    tags = {
        "AbsoluteAltitude": alt_m,
        "RelativeAltitude": above_home_m,
        "GimbalRollDegree": roll_deg,
        "GimbalPitchDegree": pitch_deg,
        "GimbalYawDegree": yaw_deg,
        "CalibratedFocalLength": focal_px,
        "CalibratedOpticalCenterX": picture.width / 2,
        "CalibratedOpticalCenterY": picture.height / 2,
    }
    words = [f'drone-dji:{key}="{value:+.4f}"' for key, value in tags.items()]
    if error_m is not None:
        words += [f'drone-dji:RtkStd{axis}="{error_m:.5f}"' for axis in ("Lon", "Lat")]
        words.append('drone-dji:RtkFlag="50"')
    moment = datetime.fromtimestamp(taken_ns // 10**9, timezone.utc)
    exif = PIL.Image.Exif()
    exif[Base.Model] = "simulated"
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: f"{moment:%Y:%m:%d %H:%M:%S}",
        Base.SubsecTimeOriginal: f"{taken_ns % 10**9 // 1000:06d}",
    }
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "S" if lat < 0 else "N",
        GPS.GPSLatitude: _sexagesimal(lat),
        GPS.GPSLongitudeRef: "W" if lon < 0 else "E",
        GPS.GPSLongitude: _sexagesimal(lon),
        GPS.GPSAltitudeRef: b"\1" if alt_m < 0 else b"\0",
        GPS.GPSAltitude: IFDRational(round(abs(alt_m) * 1000), 1000),
    }
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=92, exif=exif, xmp=_XMP.format(" ".join(words)).encode())
    return file.getvalue()
