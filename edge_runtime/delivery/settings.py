"""The config's `mqtt` section."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import field_validator

from edge_runtime.schema import Strict


class Mqtt(Strict):
    url: str
    version: Literal["5", "3.1.1"] = "5"

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        parts = urlsplit(url)
        extras = "@" in parts.netloc or parts.path.strip("/") or parts.query or parts.port == 0
        if parts.scheme != "mqtt" or not parts.hostname or extras:
            raise ValueError("write it as mqtt://HOST:PORT; TLS and logins are not supported")
        parts.hostname.encode("idna")
        return url

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or 1883
