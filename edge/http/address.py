"""Where the HTTP server listens, and who may use it."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from common.decoding import read_secret
from common.errors import UserError
from common.hosts import bracketed
from edge.settings import Settings

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 11434
OFF = ("", "off", "false", "no", "none")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    token: str | None = field(repr=False)
    origins: tuple[str, ...] = ()  # of the other web pages that may ask; `*` stands for any text

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"

    @classmethod
    def from_settings(cls, settings: Settings) -> "Address":
        text = (settings.http or "").strip().removeprefix("http://").rstrip("/")
        try:
            url = urlsplit(f"//:{text}" if text.isdigit() else f"//{bracketed(text)}")
            host, port = url.hostname or DEFAULT_HOST, url.port
            if url.path or url.query or url.username or port == 0:
                raise ValueError(text)
        except ValueError:
            raise UserError("bad HTTP address; write PORT, HOST:PORT or [IPV6]:PORT") from None
        token = settings.http_token.get_secret_value() if settings.http_token else None
        if not token and settings.http_token_file:
            token = read_secret(settings.http_token_file)
        if token is not None and not token.strip():
            raise UserError("the HTTP token is empty; give it a long random value")
        if not (token or is_loopback(host)):
            raise UserError(f"others can reach {host}, so HTTP there needs a token; set http_token or http_token_file")
        return cls(host, port or DEFAULT_PORT, token and token.strip(), settings.http_origins)

    def accepts(self, authorization: str) -> bool:
        scheme, _, given = authorization.partition(" ")
        expected = (self.token or "").encode()
        is_right = hmac.compare_digest(given.strip().encode(errors="replace"), expected)
        return self.token is None or (scheme.lower() == "bearer" and is_right)

    def welcomes(self, origin: str | None) -> bool:
        patterns = (re.escape(each).replace(r"\*", ".*") for each in self.origins)
        return origin is not None and any(re.fullmatch(pattern, origin.lower()) for pattern in patterns)

    def forbids(self, host: str, origin: str | None) -> str | None:
        """A web page can reach loopback, from its own origin or through a name that it has pointed there."""
        try:
            if self.token is None and not is_loopback(urlsplit(f"//{host}").hostname or ""):
                return "without a token, only localhost is served; set http_token to use another name"
            if origin is not None and urlsplit(origin).netloc.lower() != host.lower() and not self.welcomes(origin):
                return "requests from other web pages are refused; list this one in http_origins"
        except ValueError:
            return "the Host or Origin header is malformed"
        return None


def serves_http(settings: Settings) -> bool:
    return (settings.http or "").strip().lower() not in OFF


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
