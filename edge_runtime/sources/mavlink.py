"""An autopilot's position and attitude, and the requests that keep them coming."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pymavlink.dialects.v20 import common as dialect

from edge_runtime.readings import UTC, Attitude, ClockPair, Fix, Reading
from edge_runtime.sources import conventions as usual
from edge_runtime.sources.inlet import Inlet, Listener
from edge_runtime.sources.mavlink_frames import (
    ATTITUDE,
    GPS,
    GPS2,
    POSITION,
    QUATERNION,
    SYSTEM_TIME,
    TIMESYNC,
    Parser,
    logged,
)
from edge_runtime.sources.packets import DATA, LATE_NS, MS, Decoder, OwnClock, Raw, S
from edge_runtime.sources.ports import chunks
from edge_runtime.sources.settings import MavlinkSource

_AUTOPILOT = 1  # Gimbals and cameras are other components, and send attitudes of their own.
_COMPUTER = 191
# By `fix_type`, which is no ladder: 7 is a base station's entered position, and 8 is PPP.
_ERROR_M = {3: usual.SINGLE_M, 4: usual.DIFFERENTIAL_M, 5: usual.RTK_FLOAT_M}
_ERROR_M |= {6: usual.RTK_FIXED_M, 8: usual.DIFFERENTIAL_M}
_QUALITY_NS = 2 * S  # how long a receiver's word on its fix holds
_ROUND_TRIP_NS = 20 * MS
_ASK_NS = 3 * S
Fields = dict[str, Any]


def _error_m(gps: Fields) -> float | None:
    """None without a fix."""
    if gps["fix_type"] < 2:
        return None
    if gps["h_acc"] not in (0, 0xFFFFFFFF) and gps["fix_type"] in _ERROR_M:
        return usual.believed_m(gps["h_acc"] / 1000, _ERROR_M[gps["fix_type"]])
    dilution = 2.0 if gps["eph"] in (0, 0xFFFF) else max(gps["eph"] / 100, 1.0)
    return _ERROR_M.get(gps["fix_type"], usual.UNKNOWN_M) * dilution


class MavlinkDecoder(Decoder):
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__(name, options)
        self._parser, self._clock = Parser(), OwnClock(name, LATE_NS)
        self._gps = GPS if options["gps"] == 1 else GPS2
        self._systems: set[int] = set()
        self._quality: tuple[int, float | None] = (-_QUALITY_NS, None)
        self._attitude_at = ("", 0)

    def decode(self, channel: str, received_ns: int, data: bytes) -> Iterator[Reading]:
        messages = self._parser.messages(data)
        self.undecodable, self._parser.damaged = self._parser.damaged, 0
        for kind, system, component, fields in messages:
            if component == _AUTOPILOT and self._is_ours(system):
                try:
                    yield from self._readings(kind, fields, received_ns)
                except ValueError as error:  # The rest of the packet may be sound.
                    self.undecodable, self.problem = self.undecodable + 1, str(error)

    def _is_ours(self, system: int) -> bool:
        if self.options["system"]:
            return bool(system == self.options["system"])
        self._systems.add(system)
        if len(self._systems) > 1:
            systems = " and ".join(map(str, sorted(self._systems)))
            self.problem = f"vehicles {systems} share the link; choose one with `system`"
        return len(self._systems) == 1

    def _readings(self, kind: int, message: Fields, received_ns: int) -> Iterator[Reading]:
        if kind == self._gps:
            self._quality = received_ns, _error_m(message)
        elif kind == TIMESYNC:
            trip_ns = received_ns - message["ts1"]  # `ts1` is our own time of asking.
            if message["tc1"] > 0 and 0 <= trip_ns <= _ROUND_TRIP_NS:
                stamp_ns = self._clock.read(message["tc1"] + trip_ns // 2, received_ns)
                yield ClockPair(self.name, self._clock.name, stamp_ns, received_ns)
        elif kind == SYSTEM_TIME:
            if message["time_unix_usec"] > 1e15:  # Before a fix it is zero, or the time since boot.
                yield ClockPair(self.name, UTC, message["time_unix_usec"] * 1000, received_ns, True)
        elif kind in (POSITION, ATTITUDE, QUATERNION):
            stamp_ns = self._clock.read(message["time_boot_ms"] * MS, received_ns)
            at = self.name, self._clock.name, stamp_ns, received_ns
            if kind == POSITION:
                yield from self._fix(message, at)
            elif at[1:3] != self._attitude_at:  # Both forms may tell of one moment.
                if kind == ATTITUDE:
                    turn = usual.from_angles(message["roll"], message["pitch"], message["yaw"])
                else:
                    parts = message["q1"], message["q2"], message["q3"], message["q4"]
                    turn = usual.from_ned(usual.unit(*parts))
                self._attitude_at = at[1:3]
                yield Attitude(*at, turn)

    def _fix(self, message: Fields, at: tuple[str, str, int, int]) -> Iterator[Fix]:
        place = message["lon"] / 1e7, message["lat"] / 1e7, message["alt"] / 1000
        told_ns, error_m = self._quality
        if at[3] - told_ns >= _QUALITY_NS:
            error_m = usual.UNKNOWN_M
        if error_m is None or not usual.on_earth(*place):
            self.problem = "the receiver has no fix"
        else:
            yield Fix(*at, *place, error_m)


decoder = MavlinkDecoder


class Asker:
    """Asks for the autopilot's time, and for each message that comes too slowly."""

    def __init__(self, settings: MavlinkSource) -> None:
        self._parser, self._system = Parser(), settings.system
        self._link = dialect.MAVLink(None, 0, _COMPUTER)
        gps = GPS if settings.gps == 1 else GPS2
        self._wanted_hz = {POSITION: settings.rate_hz, ATTITUDE: settings.rate_hz}
        self._wanted_hz |= {gps: min(5, settings.rate_hz), SYSTEM_TIME: 1}
        self._counts = dict.fromkeys(self._wanted_hz, 0)
        self._greeted_ns = self._asked_ns = 0

    def answer(self, data: bytes, now_ns: int) -> bytes:
        link, out = self._link, []
        for kind, system, component, _ in self._parser.messages(data):
            if component == _AUTOPILOT and self._system in (None, system):
                self._system = link.srcSystem = system
                if kind in self._counts:
                    self._counts[kind] += 1
        if now_ns - self._greeted_ns >= S:
            self._greeted_ns = now_ns
            out.append(link.timesync_encode(0, now_ns))  # first, so that nothing delays it
            kinds = dialect.MAV_TYPE_ONBOARD_CONTROLLER, dialect.MAV_AUTOPILOT_INVALID
            out.append(link.heartbeat_encode(*kinds, 0, 0, dialect.MAV_STATE_ACTIVE))
        if link.srcSystem and now_ns - self._asked_ns >= _ASK_NS:
            # Rates revert at a reboot, and whenever a ground station sets its own.
            command = link.srcSystem, _AUTOPILOT, dialect.MAV_CMD_SET_MESSAGE_INTERVAL, 0
            for kind, rate_hz in self._wanted_hz.items():
                if self._counts[kind] < 0.6 * rate_hz * (now_ns - self._asked_ns) / S:
                    out.append(link.command_long_encode(*command, kind, 1e6 / rate_hz, *[0] * 5))
            self._asked_ns, self._counts = now_ns, dict.fromkeys(self._counts, 0)
        return b"".join(map(self._packed, out))

    def _packed(self, message: Any) -> bytes:
        self._link.seq = (self._link.seq + 1) % 256
        return bytes(message.pack(self._link))


def _listen(settings: MavlinkSource, inlet: Inlet) -> None:
    asker = Asker(settings) if settings.rate_hz else None
    for data, port in chunks(settings, inlet):
        if data:
            inlet.put(DATA, data)
        if asker and (answer := asker.answer(data, inlet.now_ns())):
            port.write(answer)


def listener(settings: MavlinkSource) -> Listener:
    return partial(_listen, settings)


def read(settings: MavlinkSource) -> Iterator[Raw]:
    assert settings.file
    return logged(settings.file)
