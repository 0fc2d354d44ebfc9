"""One MQTT connection that reconnects by itself. Only this and `bounded` know paho.

Each connection gets a new paho client, so nothing that was handed to one is replayed on the next.
"""

import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from edge_runtime.delivery.bounded import LARGEST_BYTES, BoundedClient
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.errors import InputError

log = logging.getLogger(__name__)
_SESSION_S = 24 * 3600
_RETRY_S = (0.1, 2.0)  # the first wait, and the longest
_STUCK_S = 0.5
_GOODBYE_S = 1.0
_WINDOW = 20  # paho's own limit
_LOGIN_REFUSED = (0x86, 0x87)
# A broker drops what its own short queue cannot hold, so it may send this many ahead of our acks.
UNACKNOWLEDGED = 10_000


class Subscription(NamedTuple):
    topic: str
    qos: int = 1
    required: bool = True  # The link is not ready without it.
    # In MQTT 5, `retained` then also marks a new message that its sender asked to have retained.
    as_published: bool = True


@dataclass(frozen=True)
class Incoming:
    topic: str
    payload: bytes
    retained: bool
    waited: bool  # It was sent before this connection was made.
    acknowledge: Callable[[], object]  # needed at QoS 1
    id: int = 0  # A broker that had no acknowledgement sends it again under the same id.
    repeated: bool = False
    too_large: bool = False  # for the link, which has left the payload out


def _ignore(*_: object) -> None:
    """The default for a callback."""


def _properties(packet: int, **values: int | None) -> Any:
    properties: Any = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        if value is not None:
            setattr(properties, name, value)
    return properties


def _cause(error: OSError, encrypted: bool) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        why = error.verify_message.rstrip(".")
        return f"its certificate is not trusted ({why}); check the CA file, host name and clock"
    if encrypted and isinstance(error, ssl.SSLError | ConnectionResetError):
        return f"TLS failed ({error.strerror}); check the port and the client certificate"
    return "it cannot be reached"


class Link:
    """Callbacks run on the network thread, and must do no more than enqueue."""

    def __init__(
        self,
        settings: Mqtt,
        subscription: str | Sequence[Subscription] | None = None,
        on_message: Callable[[Incoming], None] = _ignore,
        session: str = "",
        will: tuple[str, bytes] | None = None,
        max_incoming_bytes: int = LARGEST_BYTES,
    ) -> None:
        """With a `session` name, the broker keeps the subscription's messages while we are away.

        A message above `max_incoming_bytes` comes as `too_large`. If all subscriptions are at
        QoS 0, an MQTT 5 broker withholds it.
        """
        self.on_ready: Callable[[bool], None] = _ignore  # with whether the broker knew us
        self.on_lost: Callable[[], None] = _ignore  # What is unanswered will stay so.
        self.on_delivery: Callable[[int, str | None], None] = _ignore  # message id, and any refusal
        self.ready = threading.Event()  # connected and subscribed
        self.problem: str | None = None
        self.modern = settings.version == "5"
        self.window, self.max_packet_bytes = _WINDOW, LARGEST_BYTES  # what the broker takes
        wanted = [Subscription(subscription)] if isinstance(subscription, str) else subscription
        self._settings, self._subscriptions, self._deliver = settings, wanted or (), on_message
        self._session, self._will, self._max_incoming_bytes = session, will, max_incoming_bytes
        self._tls = settings.tls()
        if settings.password() and not settings.private:
            log.warning("The password for %s is not encrypted. Use mqtts://.", settings.url)
        self._current: tuple[paho.Client, int] | None = None  # with the base of its message ids
        self._forgotten = self._explained = False
        self._parting = ""
        self._flushed_at, self._stop = 0.0, threading.Event()
        self._thread = threading.Thread(target=self._keep_connected, name="mqtt", daemon=True)

    def __enter__(self) -> "Link":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if current := self._current:
            current[0].disconnect()
        self._thread.join(_GOODBYE_S)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> int:
        """At QoS 1, on this connection only. Returns the id that `on_delivery` will get, or 0."""
        if not (current := self._current):
            return 0
        return current[1] + current[0].publish(topic, payload, qos=1, retain=retain).mid

    def send(self, topic: str, payload: bytes, expiry_s: int | None = None) -> bool:
        """At QoS 0: now or never. False if it was dropped, because the link is down or stuck."""
        current = self._current
        if not current or len(topic) + len(payload) + 16 > self.max_packet_bytes:
            return False
        client, now = current[0], time.monotonic()
        if not client.want_write():
            self._flushed_at = now
        elif now - self._flushed_at > _STUCK_S:
            return False
        properties = None
        if expiry_s and self.modern:
            properties = _properties(PacketTypes.PUBLISH, MessageExpiryInterval=expiry_s)
        return not client.publish(topic, payload, properties=properties).rc

    def peek(self, topic: str) -> None:
        """Have the broker send what it retains on a topic."""
        if current := self._current:
            current[0].subscribe(topic, qos=0)
            current[0].unsubscribe(topic)

    def _keep_connected(self) -> None:
        wait_s, connections = _RETRY_S[0], 0
        while not self._stop.is_set():
            connections, started, self._explained = connections + 1, time.monotonic(), False
            try:
                self._converse(self._connect(connections << 16))
            except OSError as error:
                self._report(_cause(error, self._settings.encrypted))
            except InputError as error:
                self._report(str(error).rstrip("."))
            except Exception as error:  # paho raises on some packets that it does not expect.
                self._report(f"the connection failed ({error!r})")
            self._current = None
            if self.ready.is_set():
                self.ready.clear()
                self.on_lost()
            lasted = time.monotonic() - started > _RETRY_S[1]
            wait_s = _RETRY_S[0] if lasted else min(2 * wait_s, _RETRY_S[1])
            self._stop.wait(wait_s)

    def _connect(self, base: int) -> paho.Client:
        client = BoundedClient(
            CallbackAPIVersion.VERSION2,
            self._session,
            clean_session=None if self.modern else not self._session,
            userdata=base,
            protocol=paho.MQTTv5 if self.modern else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.limit_bytes = self._max_incoming_bytes
        client.username_pw_set(self._settings.username, self._settings.password())
        if self._tls:
            client.tls_set_context(self._tls)
        if self._will:
            client.will_set(*self._will, qos=1, retain=True)
        client.on_socket_open = self._opened
        client.on_socket_register_write = _ignore  # With this set, only our thread writes.
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_message, client.on_publish = self._received, self._published
        client.on_disconnect = self._disconnected
        extras: dict[str, Any] = {}
        if self.modern:
            # At QoS 1, mosquitto never frees the slot of what it withholds, and in the end stalls.
            withhold = client.limit_bytes < LARGEST_BYTES and not any(
                s.qos for s in self._subscriptions
            )
            extras["clean_start"] = not self._session
            extras["properties"] = _properties(
                PacketTypes.CONNECT,
                ReceiveMaximum=UNACKNOWLEDGED,
                SessionExpiryInterval=_SESSION_S if self._session else 0,
                MaximumPacketSize=client.limit_bytes if withhold else None,
            )
        client.connect(*self._settings.address, keepalive=self._settings.keepalive_s, **extras)
        return client

    def _converse(self, client: paho.Client) -> None:
        try:
            while not client.loop(0.25):
                if not client.want_write():
                    self._flushed_at = time.monotonic()
                if self._stop.is_set():
                    client.disconnect()
                    if time.monotonic() - self._flushed_at > _STUCK_S:
                        break
        finally:
            if sock := client.socket():
                sock.close()
        if self.ready.is_set():
            self._report(f"the connection was lost{self._parting}")
        elif not self._explained:
            doubt = "the client certificate" if self._tls else "whether it needs mqtts://"
            self._report(f"it closed the connection; check the MQTT version, and {doubt}")

    def _report(self, problem: str) -> None:
        if problem != self.problem and not self._stop.is_set():
            log.warning("No link to %s: %s. Trying again.", self._settings.url, problem)
        self.problem, self._explained = problem, True

    def _opened(self, _: paho.Client, __: int, sock: Any) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _connected(self, client: paho.Client, base: int, flags: Any, why: Any, limits: Any) -> None:
        self._forgotten |= not (flags.session_present or why.is_failure)
        self.window = min(getattr(limits, "ReceiveMaximum", _WINDOW), _WINDOW)
        self.max_packet_bytes = getattr(limits, "MaximumPacketSize", LARGEST_BYTES)
        if why.value in _LOGIN_REFUSED:
            self._report(f"it refused the login ({why}); check the username and password")
        elif why.is_failure:
            self._report(f"it refused the connection ({why})")
        elif not self._subscriptions:
            self._become_ready(client, base)
        elif self.modern:
            client.subscribe(
                [
                    (s.topic, SubscribeOptions(s.qos, retainAsPublished=s.as_published))
                    for s in self._subscriptions
                ]
            )
        else:
            client.subscribe([(s.topic, s.qos) for s in self._subscriptions])

    def _subscribed(self, client: paho.Client, base: int, _: int, reasons: Any, __: Any) -> None:
        if self.ready.is_set():  # the answer to `peek`
            return
        refused = [s for s, why in zip(self._subscriptions, reasons, strict=True) if why.is_failure]
        problem = f"it refused the subscription to {', '.join(s.topic for s in refused)}"
        if any(s.required for s in refused):
            self._report(problem)
            client.disconnect()
        else:
            self._become_ready(client, base, problem if refused else None)

    def _become_ready(self, client: paho.Client, base: int, problem: str | None = None) -> None:
        if problem:
            log.warning("Connected to %s, but %s.", self._settings.url, problem)
        else:
            log.info("Connected to %s", self._settings.url)
        self.problem, self._current, self._parting = problem, (client, base), ""
        self.ready.set()
        known, self._forgotten = not self._forgotten, False
        self.on_ready(known)

    def _disconnected(self, _: paho.Client, __: int, flags: Any, why: Any, ___: Any) -> None:
        if why.is_failure and flags.is_disconnect_packet_from_server:
            self._parting = f" ({why})"

    def _received(self, client: Any, _: int, message: paho.MQTTMessage) -> None:
        acknowledge = partial(client.ack, message.mid, message.qos)
        state = (bool(message.retain), not self.ready.is_set(), acknowledge, message.mid)
        too_large = client.too_large
        payload = b"" if too_large else bytes(message.payload)
        try:
            self._deliver(Incoming(message.topic, payload, *state, bool(message.dup), too_large))
        except Exception:  # One message must not end the connection, and then come again.
            log.exception("A message could not be handled")
            acknowledge()

    def _published(self, _: paho.Client, base: int, mid: int, reason: Any, __: Any) -> None:
        self.on_delivery(base + mid, str(reason) if reason.is_failure else None)
