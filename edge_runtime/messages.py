"""Results, and the MQTT topics and payloads that carry them."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote

from pydantic import BaseModel, ConfigDict, Field

from edge_runtime.labels import Basis

NAME_PATTERN = r"[A-Za-z0-9_-]{1,40}"
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
Number = Annotated[int, Field(ge=1, lt=1 << 53)]


class Message(BaseModel):
    """Readers ignore unknown keys, so that later releases can add some."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

    def payload(self) -> bytes:
        return self.model_dump_json(by_alias=True).encode()


class Versioned(Message):
    version: Literal[1] = Field(default=1, alias="schema")


class Value(Message):
    value: float | None = None
    low: float | None = None
    high: float | None = None
    raw: float | None = None  # before a field calibration, if there is one
    unit: str
    basis: Basis | None = None


class Estimate(Message):
    """What a model makes of one sample. Unless the status is `ok`, every value is None."""

    status: str
    detail: str | None = None
    values: dict[str, Value]
    flags: tuple[str, ...] = ()
    quality: dict[str, float] = {}


class PlotEstimate(Estimate):
    plot_id: str
    model: str
    model_hash: str
    lon: float | None = None
    lat: float | None = None
    coverage: float | None = None


class Result(Versioned, PlotEstimate):
    id: str
    survey: str
    revision: int
    time: str


class Outline(Message):
    plot_id: str
    geometry: dict[str, Any]  # GeoJSON, in longitude and latitude


class Track(Versioned):
    lon: float
    lat: float
    alt_m: float
    heading_deg: float | None = None
    error_m: float


class SourceHealth(Message):
    state: Literal["connecting", "streaming", "stalled", "ended"]
    detail: str | None = None
    per_s: dict[str, float] = {}  # scans, frames, fixes, attitudes and points
    dropped: int = 0
    undecodable: int = 0
    reconnects: int = 0


class Survey(Versioned):
    survey: str
    started: str
    plots: int = 0  # how many have an outline
    outlines_hash: str | None = None
    outlines: tuple[Outline, ...] | None = None  # None if they are too many for one message


class Status(Versioned):
    state: Literal["online", "offline"]
    survey: str | None = None
    model: str | None = None
    model_hash: str | None = None
    backend: str | None = None
    results: int | None = None
    results_per_s: float | None = None
    dropped: int | None = None
    backlog: int | None = None
    latency_ms: float | None = None
    outlines_hash: str | None = None
    series: Name | None = None  # of the ids since this start
    # The last number in that series, and in earlier ones by turns.
    stored: dict[Name, Number] = Field(default={}, max_length=64)
    sources: dict[str, SourceHealth] = {}
    problems: tuple[str, ...] = ()  # what the operator should act on now


@dataclass(frozen=True)
class Topics:
    device: str

    def under(self, *levels: str) -> str:
        """Any topic of this device. Each level stays one level, whatever its text."""
        return "/".join(["biomass", *(quote(x, safe="") for x in (self.device, *levels))])

    @property
    def samples(self) -> str:
        return self.under("in", "plot") + "/#"

    def sample(self, plot_id: str) -> str:
        return self.under("in", "plot", plot_id)

    def plot_id_of(self, sample_topic: str) -> str:
        return unquote(sample_topic[len(self.samples) - 1 :], errors="backslashreplace")

    def plot(self, model: str, plot_id: str) -> str:
        return self.under("plots", model, plot_id)

    def rejected(self, model: str, plot_id: str) -> str:
        return self.under("rejected", model, plot_id)

    @property
    def results(self) -> str:
        return self.under("plots") + "/#"

    @property
    def everything(self) -> str:
        return self.under() + "/#"

    @property
    def probe(self) -> str:
        return self.plot("doctor", "probe")

    @property
    def survey(self) -> str:
        return self.under("survey")

    @property
    def status(self) -> str:
        return self.under("status")

    @property
    def track(self) -> str:
        return self.under("track")

    @property
    def resend(self) -> str:
        return self.under("resend")

    @property
    def backfill(self) -> str:
        return self.under("backfill")

    @property
    def feed_rate(self) -> str:
        return self.under("feed_rate")

    @property
    def heartbeat(self) -> str:
        return self.under("in", "heartbeat")

    @property
    def machine(self) -> str:
        return self.under("in", "machine")
