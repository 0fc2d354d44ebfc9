"""The reference consumer: advice for a machine's controller, which expires by itself."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from edge_runtime.delivery.link import Incoming, Link, Subscription
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.harvest.freshness import AdviceKeeper, Current
from edge_runtime.harvest.messages import MAX_PACKET_BYTES, MachineState
from edge_runtime.messages import Topics

_HEARTBEAT_S = 0.1


class FeedRateConsumer:
    """A context manager. Ask `current()` in every control cycle, and keep no earlier answer."""

    def __init__(
        self, mqtt: Mqtt | str, device: str, on_advice: Callable[[Current], None] | None = None
    ) -> None:
        """`on_advice` is called on the network thread for each message taken, but not on expiry."""
        settings = Mqtt(url=mqtt) if isinstance(mqtt, str) else mqtt
        self._topics, self._on_advice = Topics(device), on_advice
        self._keeper, self._lock = AdviceKeeper(), threading.Lock()
        self._link = Link(
            settings,
            [Subscription(self._topics.feed_rate, qos=0)],
            self._receive,
            max_incoming_bytes=MAX_PACKET_BYTES,
        )
        self._stopping, self._stack = threading.Event(), ExitStack()

    def __enter__(self) -> "FeedRateConsumer":
        self._stack.enter_context(self._link)
        beating = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        beating.start()
        self._stack.callback(beating.join)
        self._stack.callback(self._stopping.set)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def current(self) -> Current:
        with self._lock:
            return self._keeper.current(time.monotonic())

    def report(self, **state: float | None) -> None:
        """Tell the service `header_down`, `moisture` or `speed_m_s`. None is `not available`."""
        if unknown := state.keys() - MachineState.model_fields.keys():
            raise TypeError(f"The machine's state has no {', '.join(unknown)}.")
        payload = MachineState.model_validate(state, strict=False).model_dump_json(
            exclude_unset=True
        )
        self._link.send(self._topics.machine, payload.encode(), expiry_s=1)

    @property
    def refused(self) -> int:
        """How many messages were too old, or of unknown age."""
        return self._keeper.refused

    def _beat(self) -> None:
        while not self._stopping.wait(_HEARTBEAT_S):
            with self._lock:
                payload = self._keeper.heartbeat(time.monotonic())
            self._link.send(self._topics.heartbeat, payload, expiry_s=1)

    def _receive(self, message: Incoming) -> None:
        with self._lock:
            taken = self._keeper.receive(message.payload, time.monotonic())
        if taken and self._on_advice:
            self._on_advice(self.current())
