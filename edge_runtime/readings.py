"""What sources hand to the pipeline, in one convention whatever the sensor.

`stamp_ns` is on the clock that `clock` names. Readings that name the same clock are compared by
their stamps. Others are aligned through `received_ns`, which is on the device's steady clock and
never goes back. A source whose clock restarts gives it a new name.
"""

from collections.abc import Callable
from dataclasses import dataclass

from edge_runtime.arrays import F32, Array

UTC = "utc"  # nanoseconds since 1970
ARRIVAL = "arrival"  # The sensor gives no time, so `stamp_ns` is `received_ns`.
Quaternion = tuple[float, float, float, float]  # w, x, y, z; of unit length


@dataclass(frozen=True)
class Stamped:
    source: str
    clock: str
    stamp_ns: int
    received_ns: int  # when its last byte came


@dataclass(frozen=True)
class Scan(Stamped):
    """A LiDAR's returns over a tenth of a second or so."""

    xyz: F32  # (n, 3), C order, finite, no missing returns; metres; x forward, y left, z up
    after_s: F32  # (n,): each point's time after `stamp_ns`


@dataclass(frozen=True)
class Fix(Stamped):
    """A valid position of the vehicle, on WGS 84. Without a fix, a source gives no reading."""

    lon: float
    lat: float
    alt_m: float
    error_m: float  # horizontal, one standard deviation: the receiver's own, or by the kind of fix


@dataclass(frozen=True)
class Attitude(Stamped):
    turn: Quaternion  # from the body (forward, left, up) to east, true north and up
    heading_only: bool = False  # Roll and pitch are unknown, and given as zero.


@dataclass(frozen=True)
class Geotag:
    """What a photo says of where it was taken. Its angles are the camera's, not the vehicle's."""

    lon: float
    lat: float
    alt_m: float
    error_m: float
    above_home_m: float | None
    turn: Quaternion | None  # from the camera (lens, picture's left, picture's top), as above
    focal_px: float | None


@dataclass(frozen=True)
class Frame(Stamped):
    """A camera's picture. Few frames are used, so pixels are made only when asked for."""

    size: tuple[int, int]  # width and height
    pixels: Callable[[], Array]  # (height, width, 3 or 1), RGB or grey; may raise `SampleError`
    geotag: Geotag | None = None


@dataclass(frozen=True)
class ClockPair(Stamped):
    """The clock read `stamp_ns` at `received_ns`, with next to no delay, as TIMESYNC finds."""

    coarse: bool = False  # as from SYSTEM_TIME: good for catching a wrong clock, not for aligning


@dataclass(frozen=True)
class Tick:
    """Time has passed with nothing to read."""

    received_ns: int


Reading = Scan | Fix | Attitude | Frame | ClockPair | Tick
