"""Where the broker is, and how to prove who we are."""

import ssl
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from common.decoding import read_secret
from common.errors import UserError
from common.hosts import bracketed
from edge.settings import Settings

USES_TLS = {"mqtt": False, "tcp": False, "mqtts": True, "ssl": True, "tls": True}
PLAIN_PORT, TLS_PORT = 1883, 8883


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    username: str | None
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None
    protocol: str
    keepalive: int
    is_builtin: bool = False  # `serve` runs it

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"

    @classmethod
    def from_settings(cls, settings: Settings) -> "Broker":
        address = settings.mqtt.get_secret_value().strip()
        try:
            url = urlsplit(address if "://" in address else f"mqtt://{bracketed(address)}")
            host, port, uses_tls = url.hostname or "", url.port, USES_TLS[url.scheme]
            if not host.encode("idna") or url.path.strip("/") or url.query or url.fragment:
                raise ValueError(host)
        except (ValueError, KeyError):
            raise UserError("bad MQTT address; write mqtt://[USER:PASSWORD@]HOST[:PORT], or mqtts:// for TLS") from None
        if address.lower().partition(":")[0] == "builtin":
            return cls(
                "127.0.0.1", port or PLAIN_PORT, None, None, None, settings.mqtt_protocol, settings.mqtt_keepalive, True
            )
        if not uses_tls and (settings.mqtt_ca_file or settings.mqtt_cert_file or settings.mqtt_key_file):
            raise UserError("TLS files are set but the MQTT address is plain; begin it with mqtts://")
        username, password = unquote(url.username or "") or settings.mqtt_username, _password(url.password, settings)
        if password and not username:
            raise UserError("an MQTT password is set without a user; set mqtt_username")
        return cls(
            host=host,
            port=port or (TLS_PORT if uses_tls else PLAIN_PORT),
            username=username,
            password=password,
            tls=_tls_context(settings) if uses_tls else None,
            protocol=settings.mqtt_protocol,
            keepalive=settings.mqtt_keepalive,
        )


def _password(in_url: str | None, settings: Settings) -> str | None:
    if in_url:
        return unquote(in_url)
    if settings.mqtt_password:
        return settings.mqtt_password.get_secret_value()
    if settings.mqtt_password_file:
        return read_secret(settings.mqtt_password_file).rstrip("\r\n")
    return None


def _tls_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.mqtt_ca_file)
    except OSError as error:
        raise UserError(f"cannot load {settings.mqtt_ca_file}: {error.strerror}; give a PEM certificate") from error
    if settings.mqtt_cert_file:
        try:
            context.load_cert_chain(settings.mqtt_cert_file, settings.mqtt_key_file, password="")
        except OSError as error:
            raise UserError(
                f"cannot load {settings.mqtt_cert_file} and its key: {error.strerror}; give unencrypted PEM files"
            ) from error
    return context
