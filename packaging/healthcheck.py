"""The images' health check: asks the daemon's /health, with its token. It is run often, so it imports no edgellm."""

import http.client
import os
import sys
from pathlib import Path

DEFAULT_PORT = 11434
TIMEOUT_SECONDS = 20


def fault(address: str, token: str) -> str | None:
    """`address` is the setting `http`. A daemon that has none cannot be asked, and so passes."""
    address = address.strip().removeprefix("http://").rstrip("/")
    if address.lower() in ("", "off", "false", "no", "none"):
        return None
    host, _, port = address.rpartition(":") if address.rpartition(":")[2].isdigit() else (address, "", "")
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "::1"}.get(host, host.strip("[]"))
    connection = http.client.HTTPConnection(host, int(port or DEFAULT_PORT), timeout=TIMEOUT_SECONDS)
    try:
        connection.request("GET", "/health", headers={"Authorization": f"Bearer {token.strip()}"} if token else {})
        response = connection.getresponse()
        return None if response.status == 200 else f"{response.status} {response.read(500).decode(errors='replace')}"
    except (OSError, http.client.HTTPException) as error:
        return f"no answer from {address}: {error}"


if __name__ == "__main__":
    token_file = os.environ.get("EDGELLM_HTTP_TOKEN_FILE")
    secret = os.environ.get("EDGELLM_HTTP_TOKEN") or (Path(token_file).read_text() if token_file else "")
    sys.exit(fault(os.environ.get("EDGELLM_HTTP", ""), secret))
