"""The messages between the service and a machine's controller."""

from typing import Literal

from pydantic import ConfigDict, Field

from edge_runtime.messages import Message, Versioned

VALID_MS = 400
MAX_INPUT_BYTES = 1024
MAX_PACKET_BYTES = 64 << 10  # A broker withholds larger ones, which would hold up the connection.


class Advice(Message):
    """Unless the status is `ok` or `heavy_crop`, advice is withdrawn and there is no speed."""

    model_config = ConfigDict(allow_inf_nan=False)

    status: str
    detail: str | None = None
    advised_speed_m_s: float | None = Field(default=None, gt=0)
    limited_by: Literal["flow", "min_speed", "max_speed", "acceleration", "view"] | None = None
    flow_now_kg_s: float | None = None  # at the cutter bar
    flow_ahead_kg_s: float | None = None  # in the densest strip within reach, at the present speed
    target_kg_s: float
    speed_m_s: float | None = None
    moisture: float | None = None
    coverage: float | None = None  # the measured share of the standing crop within reach
    header_fill: float | None = None  # the share of the cutter bar that meets uncut ground
    reach_m: float | None = None
    strip_m: float | None = None
    strips_kg_m: tuple[float | None, ...] = ()  # intake per metre driven, from the cutter bar on
    flags: tuple[str, ...] = ()


class Echo(Message):
    """A consumer's latest heartbeat, and how long after its arrival the advice was made."""

    token: str
    held_ms: float = Field(allow_inf_nan=False)


class FeedRate(Versioned, Advice):
    run: str  # new at each start of the service, when `seq` starts again
    seq: int
    valid_ms: int = Field(default=VALID_MS, ge=0)  # from when it was made, not from its receipt
    scan_stamp_ns: int | None = None  # of the last scan or frame used, on the sensor's clock
    echo: dict[str, Echo] = {}  # by consumer


class Heartbeat(Versioned):
    consumer: str = Field(min_length=1, max_length=64)
    token: str = Field(min_length=1, max_length=64)  # never used twice


class MachineState(Versioned):
    """What the machine knows. A key left out changes nothing, and null is `not available`."""

    model_config = ConfigDict(strict=True)

    header_down: bool | None = None
    moisture: float | None = None
    speed_m_s: float | None = None  # negative in reverse
