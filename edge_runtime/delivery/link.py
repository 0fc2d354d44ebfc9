"""One MQTT connection that reconnects by itself. All knowledge of paho is here."""

import logging
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from edge_runtime.delivery.settings import Mqtt

log = logging.getLogger(__name__)
_KEEPALIVE_S = 15
_SESSION_S = 24 * 3600
# A broker drops what its own short queue cannot hold, so it may send this many ahead of our acks.
UNACKNOWLEDGED = 10_000


@dataclass(frozen=True)
class Incoming:
    topic: str
    payload: bytes
    retained: bool
    waited: bool  # It was sent before this process first connected.
    acknowledge: Callable[[], None]


def _ignore(*_: object) -> None:
    """The default for a callback."""


def _log_swallowed(_: paho.Client, __: Any, ___: int, text: str) -> None:
    if text.startswith("Caught exception"):
        log.error("%s", text)


class Link:
    """Callbacks run on the network thread, and must do no more than enqueue."""

    def __init__(
        self,
        settings: Mqtt,
        subscription: str | None = None,
        on_message: Callable[[Incoming], None] = _ignore,
        session: str = "",
        will: tuple[str, bytes] | None = None,
    ) -> None:
        """With a `session` name, the broker keeps the subscription's messages while we are away."""
        self.on_ready: Callable[[bool], None] = _ignore  # with whether the broker knew us
        self.on_delivery: Callable[[int, str | None], None] = _ignore  # message id, and any refusal
        self.ready = threading.Event()  # connected and subscribed
        self.problem: str | None = None
        self._settings, self._subscription, self._session = settings, subscription, session
        self._deliver, self._connections = on_message, 0
        self._known = self._was_ready = False
        modern = settings.version == "5"
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2,
            session,
            clean_session=None if modern else not session,
            protocol=paho.MQTTv5 if modern else paho.MQTTv311,
            manual_ack=True,
        )
        client.suppress_exceptions = True  # One would otherwise kill the network thread silently.
        client.on_log = _log_swallowed
        client.reconnect_delay_set(1, 5)
        if will:
            client.will_set(*will, qos=1, retain=True)
        client.on_socket_open = self._opened
        client.on_connect = self._connected
        client.on_connect_fail = lambda *_: self._report("it cannot be reached")
        client.on_subscribe = self._subscribed
        client.on_disconnect = self._disconnected
        client.on_message = self._received
        client.on_publish = self._published

    def __enter__(self) -> "Link":
        extras: dict[str, Any] = {}
        if self._settings.version == "5":
            properties: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum = UNACKNOWLEDGED
            properties.SessionExpiryInterval = _SESSION_S if self._session else 0
            extras = {"clean_start": not self._session, "properties": properties}
        self._client.connect_async(*self._settings.address, keepalive=_KEEPALIVE_S, **extras)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()  # First, or loop_stop blocks on a dead link.
        self._client.loop_stop()

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> int:
        """At QoS 1. Returns the id that `on_delivery` will get. paho resends after a reconnect."""
        return self._client.publish(topic, payload, qos=1, retain=retain).mid

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("No link to %s: %s. Trying again.", self._settings.url, problem)
        self.problem = problem

    def _opened(self, _: paho.Client, __: Any, sock: Any) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _connected(self, client: paho.Client, _: Any, flags: Any, reason: Any, __: Any) -> None:
        self._known = flags.session_present
        if reason.is_failure:
            self._report(f"it refused the connection ({reason})")
        elif self._subscription and self._settings.version == "5":
            client.subscribe(
                self._subscription, options=SubscribeOptions(1, retainAsPublished=True)
            )
        elif self._subscription:
            client.subscribe(self._subscription, qos=1)
        else:
            self._become_ready()

    def _subscribed(self, _: paho.Client, __: Any, ___: int, reasons: Any, ____: Any) -> None:
        if reasons[0].is_failure:
            self._report(f"it refused the subscription to {self._subscription} ({reasons[0]})")
        else:
            self._become_ready()

    def _become_ready(self) -> None:
        log.info("Connected to %s", self._settings.url)
        self.problem, self._was_ready = None, True
        self.ready.set()
        self.on_ready(self._known)

    def _disconnected(self, _: paho.Client, __: Any, ___: Any, reason: Any, ____: Any) -> None:
        self._connections += 1
        if self.ready.is_set():
            self._report(f"the connection was lost ({reason})")
        elif not self.problem:
            self._report("it closed the connection; check mqtt.version")
        self.ready.clear()

    def _received(self, client: paho.Client, _: Any, message: paho.MQTTMessage) -> None:
        connection, mid, qos = self._connections, message.mid, message.qos

        def acknowledge() -> None:
            # After a reconnect, the same id can belong to another message.
            if connection == self._connections:
                client.ack(mid, qos)

        payload, waited = bytes(message.payload), not self._was_ready
        self._deliver(Incoming(message.topic, payload, bool(message.retain), waited, acknowledge))

    def _published(self, _: paho.Client, __: Any, mid: int, reason: Any, ___: Any) -> None:
        self.on_delivery(mid, str(reason) if reason.is_failure else None)
