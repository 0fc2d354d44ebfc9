"""ROS messages as readings, whether they come from ROS 1 or 2, live or from a bag."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from edge_runtime.arrays import Array
from edge_runtime.readings import Attitude, Fix, Frame, Reading, Scan
from edge_runtime.sources import conventions as usual
from edge_runtime.sources.packets import LATE_NS, Decoder, OwnClock, S
from edge_runtime.sources.pictures import open_picture, pixels_of, unless_blank
from edge_runtime.sources.points import cloud_points

ODOMETRY, VELODYNE = "nav_msgs/msg/Odometry", "velodyne_msgs/msg/VelodyneScan"
_GIVES = {
    "sensor_msgs/msg/PointCloud2": "scans",
    VELODYNE: "scans",
    "sensor_msgs/msg/Image": "frames",
    "sensor_msgs/msg/CompressedImage": "frames",
    "sensor_msgs/msg/NavSatFix": "fixes",
    "sensor_msgs/msg/Imu": "attitudes",
}
# By encoding: the type and number of a pixel's values, and OpenCV's way to RGB.
_ENCODINGS = {
    **dict.fromkeys(["mono8", "8UC1"], ("u1", 1, "")),
    **dict.fromkeys(["mono16", "16UC1"], ("u2", 1, "")),
    **dict.fromkeys(["yuv422", "uyvy"], ("u1", 2, "YUV2RGB_UYVY")),
    **dict.fromkeys(["yuv422_yuy2", "yuyv"], ("u1", 2, "YUV2RGB_YUY2")),
    "rgb8": ("u1", 3, ""),
    "bgr8": ("u1", 3, "BGR2RGB"),
    "rgba8": ("u1", 4, "RGBA2RGB"),
    "bgra8": ("u1", 4, "BGRA2RGB"),
    **{
        f"bayer_{order}8": ("u1", 1, f"Bayer{order.upper()}2RGB")
        for order in ("rggb", "bggr", "gbrg", "grbg")
    },
}
At = tuple[str, str, int, int]  # the fields of `Stamped`


def gives(kind: str, options: dict[str, Any]) -> list[str]:
    """The readings that a type of message gives. Odometry's frame can face any way, unless told."""
    if kind != ODOMETRY:
        return [_GIVES[kind]] if kind in _GIVES else []
    keys = {"odometry_north": "attitudes", "odometry_crs": "fixes"}
    return [role for key, role in keys.items() if options[key]]


def unusable(topic: str, kind: str) -> str:
    if kind == ODOMETRY:
        return f"{topic} is odometry, which needs odometry_north or odometry_crs"
    return f"{topic} is a {kind}, which is not supported"


@functools.cache
def typestore(encoding: str) -> Any:
    ros1 = encoding == "ros1"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    packet = ("time" if ros1 else "builtin_interfaces/Time") + " stamp\nuint8[1206] data"
    scan = "std_msgs/Header header\nvelodyne_msgs/VelodynePacket[] packets"
    store.register(get_types_from_msg(packet, "velodyne_msgs/msg/VelodynePacket"))
    store.register(get_types_from_msg(scan, VELODYNE))
    return store


def _ns(stamp: Any) -> int:
    return int(stamp.sec * S + stamp.nanosec)


def _image_pixels(packed: Array, conversion: str) -> Array:
    import cv2

    pixels = np.ascontiguousarray(packed, packed.dtype.newbyteorder("="))
    if conversion:
        pixels = cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion}"))
    return unless_blank(pixels)


def _image(image: Any, at: At) -> Frame:
    if image.encoding not in _ENCODINGS:
        raise ValueError(f"images encoded as {image.encoding[:40]} are not supported")
    code, bands, conversion = _ENCODINGS[image.encoding]
    kind = np.dtype((">" if image.is_bigendian else "<") + code)
    strides = image.step, bands * kind.itemsize, kind.itemsize
    if not 0 < image.width * strides[1] <= image.step <= len(image.data) / (image.height or 0.1):
        raise ValueError("the image is shorter than its width, height and step say")
    packed: Array = np.ndarray((image.height, image.width, bands), kind, image.data, 0, strides)
    pixels = functools.partial(_image_pixels, packed, conversion)
    return Frame(*at, (image.width, image.height), pixels)


def _error_m(east_m2: float, north_m2: float, otherwise_m: float) -> float:
    known = 0 < east_m2 < math.inf and 0 < north_m2 < math.inf
    return math.sqrt(max(east_m2, north_m2)) if known else otherwise_m


class RosDecoder(Decoder):
    """A channel is a message's encoding, type and topic, with spaces between."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__(name, options)
        self._clocks: dict[str, OwnClock] = {}  # by topic, as each may be another sensor's
        self._givers: dict[str, str] = {}

    def decode(self, channel: str, received_ns: int, data: bytes) -> Iterator[Reading]:
        encoding, kind, topic = channel.split(" ", 2)
        if not (roles := gives(kind, self.options)):
            raise ValueError(unusable(topic, kind))
        for role in roles:
            rival = self._givers.setdefault(role, topic)
            if rival != topic:
                self._givers[role] = ""
                raise ValueError(f"two topics give {role}; make each a source of its own")
        store = typestore(encoding)
        message = (store.deserialize_ros1 if encoding == "ros1" else store.deserialize_cdr)(
            data, kind
        )
        if topic not in self._clocks:
            self._clocks[topic] = OwnClock(self.name + topic, LATE_NS)
        # A Velodyne's scan is stamped at either end, by the driver's choice.
        first = message.packets[0] if kind == VELODYNE else message.header
        stamp_ns = _ns(first.stamp)
        at = (self.name, *self._clocks[topic].place(stamp_ns, received_ns), received_ns)
        match kind.rpartition("/")[2]:
            case "PointCloud2":
                yield Scan(*at, *cloud_points(message, stamp_ns))
            case "VelodyneScan":
                yield Scan(*at, *self._velodyne([p.data.tobytes() for p in message.packets]))
            case "Image":
                yield _image(message, at)
            case "CompressedImage":
                picture = message.data.tobytes()
                yield Frame(*at, open_picture(picture).size, pixels_of(picture))
            case "NavSatFix":
                yield from self._fix(message, at)
            case "Imu":
                yield from self._imu(message, at)
            case "Odometry":
                yield from self._odometry(message.pose, at)

    @functools.cached_property
    def _velodyne(self) -> Any:
        from edge_runtime.sources.velodyne import Unpacker

        return Unpacker().points

    def _fix(self, message: Any, at: At) -> Iterator[Fix]:
        place = message.longitude, message.latitude, message.altitude
        if message.status.status < 0 or not usual.on_earth(*place):
            self.problem = "the receiver has no fix"
            return
        # The best status, 2, is also given to float and differential fixes.
        error_m = usual.DIFFERENTIAL_M if message.status.status == 2 else usual.SINGLE_M
        if message.position_covariance_type:
            variances = message.position_covariance
            error_m = _error_m(variances[0], variances[4], error_m)
        yield Fix(*at, *place, error_m)

    def _imu(self, message: Any, at: At) -> Iterator[Attitude]:
        q = message.orientation
        if message.orientation_covariance[0] < 0 or not (q.w or q.x or q.y or q.z):
            self.problem = "the IMU gives no orientation"
            return
        turn = usual.unit(q.w, q.x, q.y, q.z)
        yield Attitude(*at, usual.from_ned(turn) if self.options["orientation"] == "ned" else turn)

    @functools.cached_property
    def _map(self) -> tuple[Any, Any]:
        import pyproj

        crs = pyproj.CRS(self.options["odometry_crs"])
        return pyproj.Transformer.from_crs(crs, 4326, always_xy=True), pyproj.Proj(crs)

    def _odometry(self, pose: Any, at: At) -> Iterator[Fix | Attitude]:
        point, q, grid_rad = pose.pose.position, pose.pose.orientation, 0.0
        if self.options["odometry_crs"]:
            lon, lat = self._map[0].transform(point.x, point.y)
            if not (point.x or point.y) or not usual.on_earth(lon, lat, point.z):
                raise ValueError("the odometry's position is not in odometry_crs")
            error_m = _error_m(pose.covariance[0], pose.covariance[7], usual.UNKNOWN_M)
            yield Fix(*at, lon, lat, point.z, error_m)
            if self.options["odometry_north"] == "grid":
                grid_rad = -math.radians(self._map[1].get_factors(lon, lat).meridian_convergence)
        if self.options["odometry_north"]:
            to_true = math.cos(grid_rad / 2), 0.0, 0.0, math.sin(grid_rad / 2)
            yield Attitude(*at, usual.product(to_true, usual.unit(q.w, q.x, q.y, q.z)))
