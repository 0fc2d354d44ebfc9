"""A paho client that reads past a message that is too large, and keeps only its topic.

paho has no limit of its own, so this file, and no other, reaches into its private parts.
"""

from paho.mqtt import client as paho
from paho.mqtt.enums import MQTTErrorCode

LARGEST_BYTES = 1 << 28  # that MQTT allows
_HEAD_BYTES = 4 + (1 << 16)  # the longest topic, with its length and the message's id
_CHUNK_BYTES = 1 << 18
_QOS_BITS = 0b110


class BoundedClient(paho.Client):
    limit_bytes = LARGEST_BYTES

    @property
    def too_large(self) -> bool:
        """Of the packet that is being read or handled."""
        return self._in_packet["remaining_length"] > self.limit_bytes

    def _sock_recv(self, bufsize: int) -> bytes:
        if self.too_large:
            del self._in_packet["packet"][_HEAD_BYTES:]
            bufsize = min(bufsize, _CHUNK_BYTES)
        return super()._sock_recv(bufsize)

    def _handle_publish(self) -> MQTTErrorCode:
        if self.too_large:
            packet, has_id = self._in_packet["packet"], bool(self._in_packet["command"] & _QOS_BITS)
            # In MQTT 5 the zero says that there are no properties, which could have been cut too.
            packet[2 + int.from_bytes(packet[:2], "big") + 2 * has_id :] = b"\0"
        return super()._handle_publish()
