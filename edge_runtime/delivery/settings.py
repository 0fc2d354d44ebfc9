"""The config's `mqtt` section."""

import os
import ssl
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, field_validator, model_validator

from edge_runtime.errors import InputError
from edge_runtime.files import read_text
from edge_runtime.paths import LocalPath
from edge_runtime.schema import Strict, first_problem

_PORTS = {"mqtt": 1883, "mqtts": 8883}


def _credential(name: str) -> Path | None:
    """What systemd's LoadCredential gave this process under that name, unless it is empty."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    path = Path(folder, name) if folder else None
    return path if path and path.is_file() and path.stat().st_size else None


def _is_port(text: str) -> bool:
    return text.isascii() and text.isdigit() and 0 < int(text) < 1 << 16


class Mqtt(Strict):
    url: str
    version: Literal["5", "3.1.1"] = "5"
    username: str | None = None
    password_file: LocalPath | None = None
    ca_file: LocalPath | None = None
    cert_file: LocalPath | None = None
    key_file: LocalPath | None = None
    keepalive_s: int = Field(default=10, ge=1, le=600)

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        if "@" in url:  # First, because a parser's error could quote the password.
            raise ValueError("leave the login out of it; give a username and a password file")
        parts = urlsplit(url)
        port = parts.netloc.rpartition("]")[2].partition(":")[2]
        extras = parts.path.strip("/") or parts.query or (port and not _is_port(port))
        if parts.scheme not in _PORTS or not parts.hostname or extras:
            raise ValueError("write it as mqtt://HOST:PORT, or as mqtts://HOST:PORT for TLS")
        parts.hostname.encode("idna")
        return url

    @model_validator(mode="after")
    def _complete(self) -> "Mqtt":
        if (self.ca_file or self.cert_file or self.key_file) and not self.encrypted:
            raise ValueError("certificates are for TLS, so the URL must begin with mqtts://")
        if self.key_file and not self.cert_file:
            raise ValueError("a key file needs a cert file")
        if self.password_file and not self.username:
            raise ValueError("a password file needs a username")
        return self

    @property
    def encrypted(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def private(self) -> bool:
        return self.encrypted or self.address[0] in ("localhost", "127.0.0.1", "::1")

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or _PORTS[parts.scheme]

    def password(self) -> str | None:
        path = self.password_file or _credential("mqtt-password")
        return read_text(path, 1 << 20).rstrip("\r\n") if path and self.username else None

    def tls(self) -> ssl.SSLContext | None:
        """It always verifies the broker's certificate and name."""
        if not self.encrypted:
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise InputError(f"Cannot use {self.ca_file} as a PEM CA file: {error}.") from error
        if self.cert_file:
            key = self.key_file or _credential("mqtt-key")
            try:  # With no password given, an encrypted key would wait at a prompt.
                context.load_cert_chain(self.cert_file, key, password="")
            except OSError as error:
                raise InputError(
                    f"Cannot use {self.cert_file} with the key in {key or 'it'}: {error}. "
                    "Give a PEM certificate and its unencrypted key."
                ) from error
        return context


def broker_option(url: str, **settings: Any) -> Mqtt:
    """From a command's --broker, and the options that go with it."""
    try:
        return Mqtt(url=url, **settings)
    except ValidationError as error:
        raise InputError(f"--broker {first_problem(error)[1]}.") from error
