"""A message's true age, without synchronised clocks. There is no clock, socket or thread here.

The consumer notes when it sends each heartbeat. The service echoes the latest one's token, with how
long it had held that when it made the advice. So the advice was made no earlier than
`sent + held`, on the consumer's own clock, however long either message was on its way.
"""

import secrets
from dataclasses import dataclass

from pydantic import ValidationError

from edge_runtime.harvest.messages import Echo, FeedRate, Heartbeat

LONGEST_S = 0.45  # No advice is kept longer, whatever it claims. It leaves 50 ms to act within 500.
MAX_CONSUMERS = 8
_ECHOED_S = 2  # A consumer that has been silent for this long is forgotten.


class Echoes:
    """The service's side."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[str, int]] = {}

    def hear(self, beat: Heartbeat, now_ns: int) -> None:
        """Newcomers past the limit are ignored, so that a flood displaces no consumer."""
        if beat.consumer in self._latest or len(self._latest) < MAX_CONSUMERS:
            self._latest[beat.consumer] = beat.token, now_ns

    def at(self, made_ns: int) -> dict[str, Echo]:
        since_ns = made_ns - _ECHOED_S * 10**9
        self._latest = {name: x for name, x in self._latest.items() if x[1] > since_ns}
        return {
            name: Echo(token=token, held_ms=(made_ns - heard_ns) // 100_000 / 10)
            for name, (token, heard_ns) in self._latest.items()
        }


@dataclass(frozen=True)
class Current:
    """What a controller may act on now."""

    speed_m_s: float | None  # None: there is no valid advice, so use the machine's own control.
    status: str  # the message's, or `no_advice` or `expired`
    age_s: float | None = None  # The advice is no older than this.
    message: FeedRate | None = None  # only while it is valid


class AdviceKeeper:
    """The consumer's side. All times are on its own monotonic clock."""

    def __init__(self) -> None:
        self.name = secrets.token_hex(6)  # Tokens of an earlier run can never match.
        self.refused = 0  # messages that were old, out of order, unreadable or of unknown age
        self._beats = 0
        self._sent_s: dict[str, float] = {}
        self._held: tuple[FeedRate, float] | None = None  # with the earliest that it was made

    def heartbeat(self, now_s: float) -> bytes:
        self._beats += 1
        self._sent_s = {t: sent for t, sent in self._sent_s.items() if now_s - sent < 2 * _ECHOED_S}
        self._sent_s[str(self._beats)] = now_s
        return Heartbeat(consumer=self.name, token=str(self._beats)).payload()

    def receive(self, payload: bytes, now_s: float) -> bool:
        """Whether the message was taken."""
        try:
            message = FeedRate.model_validate_json(payload)
            echo = message.echo[self.name]
            made_s = self._sent_s[echo.token] + echo.held_ms / 1000
        except (ValidationError, KeyError):
            self.refused += 1
            return False
        last = self._held[0] if self._held else None
        repeated = last and last.run == message.run and last.seq >= message.seq
        # A message from the future would mean that the service's clock runs fast.
        if repeated or not -0.005 < now_s - made_s < _lasts_s(message):
            self.refused += 1
            return False
        self._held = message, min(made_s, now_s)
        return True

    def current(self, now_s: float) -> Current:
        if self._held is None:
            return Current(None, "no_advice")
        message, made_s = self._held
        if now_s - made_s >= _lasts_s(message):
            return Current(None, "expired")
        advises = message.status in ("ok", "heavy_crop")
        speed_m_s = message.advised_speed_m_s if advises else None
        return Current(speed_m_s, message.status, now_s - made_s, message)


def _lasts_s(message: FeedRate) -> float:
    return min(message.valid_ms, LONGEST_S * 1000) / 1000
